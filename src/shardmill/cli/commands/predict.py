"""`shardmill predict`."""

import csv
import io
import json
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from shardmill.cli import summaries
from shardmill.cli.options import Options, command
from shardmill.cli.terminal import on_terminal
from shardmill.cli.text import safe, table
from shardmill.errors import ConfigError

if TYPE_CHECKING:
    from shardmill.targets.base import TrainableTarget


@command()
@click.argument("reference", metavar="MODEL")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option(
    "--format", "style", type=click.Choice(["table", "csv", "json"]), help="[table, or what --output ends in]"
)
@click.option("-o", "--output", metavar="FILE", help="Write the predictions to a file.")
@click.option(
    "--threshold",
    type=click.FloatRange(0, 1),
    help="The probability from which a box or a tag is given. [0.3 for boxes, 0.5 for tags]",
)
@click.option("--masks", metavar="FOLDER", help="Write each predicted mask as a PNG of class ids, into a new folder.")
def predict(
    options: Options,
    reference: str,
    inputs: tuple[str, ...],
    style: str | None,
    output: str | None,
    threshold: float | None,
    masks: str | None,
) -> None:
    """Label raw files, folders or a table.

    MODEL is a run id, or a dataset's name for its promoted model.
    """
    from shardmill.execution.pools import in_training_process
    from shardmill.execution.retries import retried
    from shardmill.inference import jobs
    from shardmill.inference.mask_files import check_mask_folder, write_masks
    from shardmill.storage.local import explained
    from shardmill.targets.registry import trainable_target_of

    config, (dataset, run) = options.config(), options.store().run(reference)
    target = trainable_target_of(dataset.manifest(run.version))
    if threshold is not None and target.threshold is None:
        raise ConfigError(f"--threshold is for boxes and tags, and the task of {run.run} is {target.task}.")
    if masks:
        check_mask_folder(masks, target, run.run)
    with on_terminal():
        arguments = (dataset, run.run, inputs, config, threshold)
        result = retried("predict", lambda: in_training_process(jobs.predict, *arguments, backend=config.train.backend))
    if masks:
        write_masks(result["predictions"], masks)
    for reject in islice(result["rejected"], 100):
        click.echo(safe(f"Warning: {reject['source']} is rejected: {reject['reason']}"), err=True)
    if output:
        with explained("write", output):
            style = style or ("json" if output.endswith(".json") else "csv")
            Path(output).write_text(
                _predictions(result, style, target), encoding="utf-8", errors="backslashreplace", newline=""
            )
        options.print(result, lambda _: [f"Wrote {len(result['predictions']):,} predictions to {output}."])
    else:
        click.echo(_predictions(result, "json" if options.as_json else style or "table", target), nl=False)
    for line in summaries.warnings(result):
        click.echo(safe(line), err=True)


def _predictions(result: dict[str, Any], style: str, target: "TrainableTarget") -> str:
    from shardmill.reports.spreadsheet import inert

    if style == "json":
        return json.dumps(result) + "\n"
    answers = [{"source": found["source"]} | row for found in result["predictions"] for row in target.rows(found)]
    header, rows = list(answers[0]), [list(answer.values()) for answer in answers]
    if style == "table":
        return "\n".join(table(header, rows)) + "\n"
    out = io.StringIO()
    csv.writer(out).writerows(
        [inert(cell) if isinstance(cell, str) else cell for cell in row] for row in [header, *rows]
    )
    return out.getvalue()
