"""The commands that look at datasets and use their models."""

import base64
import csv
import io
import json
import math
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from shardmill.cli import summaries
from shardmill.cli.options import Options, command
from shardmill.cli.terminal import on_terminal
from shardmill.cli.text import safe, table

if TYPE_CHECKING:
    from shardmill.storage.store import Store


def store_of(options: Options) -> "Store":
    from shardmill.config.resolve import open_store

    return open_store(options.config())


@command()
@click.argument("reference", metavar="[DATASET]", required=False)
def show(options: Options, reference: str | None) -> None:
    """List the datasets, or describe DATASET and its runs, or one run."""
    from shardmill.storage.runs import RUN_ID
    from shardmill.versions import describe

    store = store_of(options)
    if reference is None:
        options.print(describe.describe_store(store), summaries.store)
    elif RUN_ID.fullmatch(reference):
        dataset, run = store.run(reference)
        options.print(describe.describe_run(dataset, run) | {"promoted": dataset.promoted() == run.run}, summaries.run)
    else:
        options.print(describe.describe_dataset(*store.version(reference)), summaries.dataset)


@command()
@click.argument("reference", metavar="DATASET")
@click.option("--split", type=click.Choice(["train", "validation", "test"]), default="train", show_default=True)
@click.option("-n", "--count", type=click.IntRange(0), default=5, show_default=True, help="How many records.")
def head(options: Options, reference: str, split: str, count: int) -> None:
    """Print the first records of DATASET."""
    from shardmill.reports.values import shown
    from shardmill.versions.reading import pick_from_split

    dataset, manifest = store_of(options).version(reference)
    picked = pick_from_split(dataset.folder, manifest, split, range(min(count, manifest.count(split))))
    features = [f for f in manifest.layout.features if not (f.name == "source" and manifest.layout.has_source)]

    def row(source: str, record: dict[str, Any]) -> list[str]:
        cells = {feature.name: shown(record[feature.name], feature) for feature in features}
        if manifest.classes:
            cells["label"] += f" ({manifest.classes[record['label']]})"
        return [source, *cells.values()]

    result = {
        "dataset": dataset.name,
        "version": manifest.version,
        "split": split,
        "classes": manifest.classes,
        "sources": [source for source, _ in picked],
        "records": [{name: _as_json(value) for name, value in record.items()} for _, record in picked],
    }
    options.print(result, lambda _: table(["source", *(f.name for f in features)], (row(*entry) for entry in picked)))


def _as_json(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


@command()
@click.argument("a")
@click.argument("b")
def diff(options: Options, a: str, b: str) -> None:
    """Compare two versions, such as flowers@1 and flowers@2."""
    from shardmill.versions import diff as diffing

    store = store_of(options)
    options.print(diffing.diff(store.version(a), store.version(b)), summaries.difference)


@command("workers")
@click.argument("reference", metavar="DATASET")
def verify(options: Options, reference: str) -> None:
    """Read all of DATASET, and check it against its manifest."""
    from shardmill.execution.runner import Runner
    from shardmill.versions import verify as verifying

    with on_terminal(), Runner(options.config()) as runner:
        result = verifying.verify(*store_of(options).version(reference), runner)
    options.print(
        result,
        lambda r: [f"{r['dataset']}@{r['version']} is sound: {r['records']:,} records in {r['shards']:,} shards."],
    )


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
    from shardmill.execution.runner import Runner
    from shardmill.storage.local import explained
    from shardmill.training import jobs

    config, (dataset, run) = options.config(), store_of(options).run(reference)
    with on_terminal(), Runner(config) as runner:
        result = runner.with_tensorflow("Predict", jobs.predict, dataset, run.run, inputs, config)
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


def _predictions(result: dict[str, Any], style: str) -> str:
    from shardmill.reports.spreadsheet import inert

    if style == "json":
        return json.dumps(result) + "\n"
    header = ["source", "class", "probability"] if result["classes"] else ["source", "value"]
    rows = [[prediction[key] for key in header] for prediction in result["predictions"]]
    if style == "table":
        return "\n".join(table(header, rows)) + "\n"
    out = io.StringIO()
    csv.writer(out).writerows(
        [inert(cell) if isinstance(cell, str) else cell for cell in row] for row in [header, *rows]
    )
    return out.getvalue()


COMMANDS = (show, head, diff, verify, predict)
