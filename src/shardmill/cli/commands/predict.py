"""`shardmill predict`."""

import contextlib
import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

import click

from shardmill.cli import summaries
from shardmill.cli.options import Options, command
from shardmill.cli.terminal import on_terminal
from shardmill.cli.text import echo, safe, safe_lines, table

if TYPE_CHECKING:
    from shardmill.inference.answers import Answers
    from shardmill.schema.settings import Config

_ALIGNED_AT_ONCE = 10_000
_OF_ONE_JOB = ("inputs", "query", "split", "output", "format", "masks", "submission")


@command()
@click.argument("reference", metavar="MODEL")
@click.argument("inputs", metavar="[INPUT...]", nargs=-1)
@click.option(
    "--format",
    "style",
    type=click.Choice(["table", "csv", "json", "parquet"]),
    help="[table, or what --output ends in]",
)
@click.option("-o", "--output", metavar="FILE", help="Write the predictions to a file, or to s3://bucket/key.")
@click.option(
    "--threshold",
    type=click.FloatRange(0, 1),
    help="The probability from which a box, a tag or one of two classes is given. [0.3, 0.5, the model's own]",
)
@click.option("--masks", metavar="FOLDER", help="Write each predicted mask as a PNG of class ids, into a new folder.")
@click.option("--query", metavar="SQL", help="The rows to label, or a table's name, where INPUT is a database.")
@click.option("--split", metavar="NAME", help="Label a stored split, such as unlabelled or test@3, in place of INPUT.")
@click.option("--probabilities", is_flag=True, help="Add a column for each class.")
@click.option("--explain", is_flag=True, help="Add the columns that weighed most in each answer.")
@click.option("--submission", metavar="SAMPLE", help="Write the columns and ids of a competition's sample submission.")
def predict(options: Options, reference: str, inputs: tuple[str, ...], style: str | None, **flags: Any) -> None:
    """Label raw files, folders, a table or a stored split.

    MODEL is a run id, or a dataset's name for its promoted model.
    """
    from shardmill.execution.retries import retried
    from shardmill.inference.output import json_pieces, staged, write_text
    from shardmill.inference.predict import Predicting

    flags |= {"model": reference, "inputs": list(inputs), "format": None if style == "table" else style}
    config = _config(options, flags)
    request, settings = Predicting(config), config.predict
    aligned = not settings.submission and (style == "table" or not (settings.format or request.output))

    with contextlib.ExitStack() as stack:
        with on_terminal():
            answers = retried("predict", lambda: stack.enter_context(request.answers()))
        if request.output and aligned:
            with staged(request.output, answers.folder) as file:
                write_text(_aligned(answers), file)
        elif request.output:
            request.write(answers)
        if options.as_json:
            _print(json_pieces(answers))
        elif request.output:
            echo([f"Wrote {answers.count:,} predictions to {request.output}."])
        else:
            _print(_aligned(answers) if aligned else request.text(answers))
    for line in summaries.warnings(answers.summary):  # The last of them names the first reject.
        click.echo(safe(line), err=True)
    for reject in islice(answers.rejected, 1, 100):
        click.echo(safe(f"Warning: {reject['source']} is rejected too: {reject['reason']}"), err=True)


def _config(options: Options, flags: dict[str, Any]) -> "Config":
    """A config file's [predict] may be a scheduled job's. Other input must not end up in that job's output."""
    from shardmill.config.load import assigned, validated

    values, typed = options.config_for_input().model_dump(exclude_unset=True), assigned(options.assignments)
    section = values.get("predict", {})
    if flags["inputs"] or flags["split"]:
        section = {key: section[key] for key in section if key not in _OF_ONE_JOB or f"predict.{key}" in typed}
    given = {key: value for key, value in flags.items() if value or type(value) is float}
    if not (section | given).keys() & {"inputs", "split"}:
        raise click.UsageError("Give the INPUT to label, or a stored split with --split.")
    return validated(values | {"predict": section | given})


def _aligned(answers: "Answers") -> Iterator[str]:
    from shardmill.inference.output import text_rows

    rows, skipped = text_rows(answers.tables()), 0
    header = next(rows)
    while some := list(islice(rows, _ALIGNED_AT_ONCE)):
        yield "\n".join(table(header, some)[skipped:]) + "\n"
        skipped = 1


def _print(pieces: Iterable[str]) -> None:
    """Not through click, which would cut escape sequences out of the names that go to a pipe or a file."""
    if sys.stdout.isatty():
        pieces = map(_for_a_terminal, pieces)
    sys.stdout.writelines(pieces)
    sys.stdout.flush()


def _for_a_terminal(piece: str) -> str:
    return safe_lines(piece.replace("\r\n", "\n"))
