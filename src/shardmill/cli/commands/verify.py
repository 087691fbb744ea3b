"""`shardmill verify`."""

import click

from shardmill.cli.options import Options, command
from shardmill.cli.terminal import on_terminal


@command("workers")
@click.argument("reference", metavar="DATASET")
def verify(options: Options, reference: str) -> None:
    """Read all of DATASET, and check it against its manifest."""
    from shardmill.execution.pools import child_processes
    from shardmill.versions import verify as verifying

    with on_terminal(), child_processes(options.config().ingest.workers):
        result = verifying.verify(*options.store().version(reference))
    options.print(
        result,
        lambda r: [f"{r['dataset']}@{r['version']} is sound: {r['records']:,} records in {r['shards']:,} shards."],
    )
