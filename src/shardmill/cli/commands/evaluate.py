"""`shardmill evaluate`."""

from pathlib import Path
from typing import Any

import click

from shardmill.cli import summaries
from shardmill.cli.options import Options, command
from shardmill.cli.terminal import on_terminal
from shardmill.cli.text import table
from shardmill.reports.sections import cell_text, span_text


@command("label", "workers")
@click.argument("reference", metavar="MODEL")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.option("--query", metavar="SQL", help="The rows to score on, or a table's name, where INPUT is a database.")
@click.option("--slice", "slices", metavar="COLUMN", multiple=True, help="Score each of its values too. Repeatable.")
@click.option("-o", "--output", metavar="FILE", help="Write the report here too.")
def evaluate(
    options: Options, reference: str, inputs: tuple[str, ...], query: str | None, slices: tuple[str, ...], output: str
) -> None:
    """Score a model on labelled raw data, less what it trained on.

    MODEL is a run id, or a dataset's name for its promoted model.
    """
    from shardmill.config.load import changed
    from shardmill.inference.evaluate import evaluate_input
    from shardmill.storage.local import explained
    from shardmill.watch.summaries import keep

    given = {"predict.model": reference, "predict.inputs": list(inputs), "predict.query": query}
    with on_terminal():
        found = evaluate_input(changed(options.config(), given | ({"retrain.slices": slices} if slices else {})), keep)
    if output:
        with explained("write", output):
            Path(output).write_bytes(found.page)
    options.print(found.result, _summary)


def _summary(result: dict[str, Any]) -> list[str]:
    scores = [
        [metric, cell_text(score), span_text(result["intervals"].get(metric)), cell_text(result["baseline"][metric])]
        for metric, score in result["metrics"].items()
    ]
    lines = [f"{result['run']} on {result['count']:,} records", ""]
    lines += table(["metric", "score", "95% interval", "constant guess"], scores)
    slices = [
        [
            one["column"],
            one["value"],
            one["records"],
            one["metric"],
            cell_text(one["score"]),
            span_text(one["interval"]),
        ]
        for one in result["slices"]
    ]
    lines += ["", *table(["column", "value", "records", "metric", "score", "95% interval"], slices)] if slices else []
    return [*lines, "", *([f"Report: {result['report']}"] if result["report"] else []), *summaries.warnings(result)]
