"""`shardmill show`."""

import click

from shardmill.cli import summaries
from shardmill.cli.options import Options, command


@command()
@click.argument("reference", metavar="[DATASET]", required=False)
def show(options: Options, reference: str | None) -> None:
    """List the datasets, or describe DATASET and its runs, or one run."""
    from shardmill.storage.runs import RUN_ID
    from shardmill.versions import describe

    store = options.store()
    if reference is None:
        options.print(describe.describe_store(store), summaries.store)
    elif RUN_ID.fullmatch(reference):
        options.print(describe.describe_run_in_full(*store.run(reference)), summaries.run)
    else:
        options.print(describe.describe_dataset(*store.version(reference)), summaries.dataset)
