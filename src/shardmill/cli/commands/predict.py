"""`shardmill predict`."""

import csv
import io
import json
from itertools import islice
from pathlib import Path
from typing import Any

import click

from shardmill.cli import summaries
from shardmill.cli.options import Options, command
from shardmill.cli.terminal import on_terminal
from shardmill.cli.text import safe, table


@command()
@click.argument("reference", metavar="MODEL")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option(
    "--format", "style", type=click.Choice(["table", "csv", "json"]), help="[table, or what --output ends in]"
)
@click.option("-o", "--output", metavar="FILE", help="Write the predictions to a file.")
def predict(options: Options, reference: str, inputs: tuple[str, ...], style: str | None, output: str | None) -> None:
    """Label raw files, folders or a table.

    MODEL is a run id, or a dataset's name for its promoted model.
    """
    from shardmill.execution.pools import in_training_process
    from shardmill.execution.retries import retried
    from shardmill.inference import jobs
    from shardmill.storage.local import explained

    config, (dataset, run) = options.config(), options.store().run(reference)
    with on_terminal():
        result = retried(
            "predict",
            lambda: in_training_process(jobs.predict, dataset, run.run, inputs, config, backend=config.train.backend),
        )
    for reject in islice(result["rejected"], 100):
        click.echo(safe(f"Warning: {reject['source']} is rejected: {reject['reason']}"), err=True)
    if output:
        with explained("write", output):
            style = style or ("json" if output.endswith(".json") else "csv")
            Path(output).write_text(
                _predictions(result, style), encoding="utf-8", errors="backslashreplace", newline=""
            )
        options.print(result, lambda _: [f"Wrote {len(result['predictions']):,} predictions to {output}."])
    else:
        click.echo(_predictions(result, "json" if options.as_json else style or "table"), nl=False)
    for line in summaries.warnings(result):
        click.echo(safe(line), err=True)


def _cells(prediction: dict[str, Any]) -> dict[str, Any]:
    """A prediction as a row. Tags share a cell, and so do their probabilities."""
    if "tags" not in prediction:
        return {key: value for key, value in prediction.items() if key != "probabilities"}
    tags = prediction["tags"]
    probabilities = "|".join(str(prediction["probabilities"][tag]) for tag in tags)
    return {"source": prediction["source"], "tags": "|".join(tags), "probabilities": probabilities}


def _predictions(result: dict[str, Any], style: str) -> str:
    from shardmill.reports.spreadsheet import inert

    if style == "json":
        return json.dumps(result) + "\n"
    answers = list(map(_cells, result["predictions"]))
    header, rows = list(answers[0]), [list(answer.values()) for answer in answers]
    if style == "table":
        return "\n".join(table(header, rows)) + "\n"
    out = io.StringIO()
    csv.writer(out).writerows(
        [inert(cell) if isinstance(cell, str) else cell for cell in row] for row in [header, *rows]
    )
    return out.getvalue()
