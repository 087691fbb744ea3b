"""`shardmill gc`."""

import dataclasses

import click

from shardmill.cli import summaries
from shardmill.cli.options import Options, command


@command()
@click.argument("reference", metavar="[DATASET]", required=False)
@click.option("--keep", type=click.IntRange(1), metavar="N", help="Keep only the latest N versions and runs. [all]")
@click.option(
    "--erase", is_flag=True, help="Erase all that DATASET's earlier versions left, in models and the cache too."
)
@click.option("--dry-run", is_flag=True, help="Only say what would be freed.")
def gc(options: Options, reference: str | None, keep: int | None, erase: bool, dry_run: bool) -> None:
    """Free what no kept version or run needs.

    The promoted model, and the version that any kept run was trained on, always stay.
    """
    from shardmill.ingest.erasure import erase_past
    from shardmill.ingest.scratch import clear_scratch
    from shardmill.storage.gc import collect

    if erase and (keep or not reference):
        raise click.UsageError("--erase takes a DATASET and no --keep: it keeps only the latest version.")
    store = options.store()
    datasets = [store.dataset(reference)] if reference else store.datasets()
    if reference and (erase or not datasets[0].folder.names()):
        store.version(reference)  # Raises, and names the datasets that there are.
    if erase:
        swept = [erase_past(options.config(), datasets[0], dry_run)]
    else:
        swept = [collect(dataset, keep, dry_run) for dataset in datasets if dataset.folder.names()]
    sweeps = [dataclasses.asdict(sweep) for sweep in swept]
    for dataset in [] if dry_run else datasets:
        clear_scratch(options.config(), dataset)
    totals = {key: sum(sweep[key] for sweep in sweeps) for key in ("files", "bytes")}
    options.print({"dry_run": dry_run, **totals, "datasets": sweeps}, summaries.sweeps)
