"""`shardmill diff`."""

import click

from shardmill.cli import summaries
from shardmill.cli.options import Options, command


@command()
@click.argument("a")
@click.argument("b")
def diff(options: Options, a: str, b: str) -> None:
    """Compare two versions, such as flowers@1 and flowers@2."""
    from shardmill.versions import diff as diffing

    store = options.store()
    options.print(diffing.diff(store.version(a), store.version(b)), summaries.difference)
