"""`shardmill init`."""

from typing import Any

import click

from shardmill.cli.options import Options, command
from shardmill.cli.terminal import on_terminal


@command("name", "label")
@click.argument("source", required=False)
@click.option("--force", is_flag=True, help="Replace an existing shardmill.toml.")
def init(options: Options, source: str | None, force: bool) -> None:
    """Write a commented shardmill.toml with a recipe for SOURCE."""
    from shardmill.ingest.starter import write_starter

    with on_terminal():
        result = write_starter(options.config(source), options.flags["store"], force)
    options.print(result, _summary)


def _summary(result: dict[str, Any]) -> list[str]:
    if not result["doubts"]:
        return [f"Wrote {result['config']}. `shardmill run` in this folder now uses it."]
    return [
        f"Wrote {result['config']}, with a draft of the recipe. This is still open:",
        *(f"  {line}" for doubt in result["doubts"] for line in doubt.split("\n")),
        "Edit its [[source.read]] entries, and check them with `shardmill ingest --dry-run`.",
    ]
