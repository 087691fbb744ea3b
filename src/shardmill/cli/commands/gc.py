"""`shardmill gc`."""

import dataclasses
import functools
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from shardmill.cli import summaries
from shardmill.cli.options import Options, command
from shardmill.cli.tell_prefect import tell_prefect
from shardmill.cli.text import safe

if TYPE_CHECKING:
    from shardmill.storage.gc import Sweep
    from shardmill.storage.trimming import Trimmed


@command()
@click.argument("reference", metavar="[DATASET]", required=False)
@click.option("--keep", type=click.IntRange(1), metavar="N", help="Keep only the latest N versions and runs. [all]")
@click.option(
    "--cache-days", type=click.IntRange(1), metavar="N", help="Free what has lain in the cache unused for N days. [30]"
)
@click.option(
    "--erase", is_flag=True, help="Erase all that DATASET's earlier versions left, in models and the cache too."
)
@click.option("--yes", is_flag=True, help="Erase without asking first.")
@click.option("--dry-run", is_flag=True, help="Only say what would be freed.")
def gc(
    options: Options,
    reference: str | None,
    keep: int | None,
    cache_days: int | None,
    erase: bool,
    yes: bool,
    dry_run: bool,
) -> None:
    """Free what no kept version or run needs, and trim the cache.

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
        if sys.stdin.isatty() and not (yes or dry_run):
            _ask(erase_past(options.config(), datasets[0], dry_run=True))
        swept = [erase_past(options.config(), datasets[0], dry_run)]
    else:
        swept = [collect(dataset, keep, dry_run) for dataset in datasets if dataset.folder.names()]
    sweeps = [dataclasses.asdict(sweep) for sweep in swept]
    cache = dataclasses.asdict(_trim(options, cache_days, dry_run))
    for dataset in [] if dry_run else datasets:
        clear_scratch(options.config(), dataset)
    totals = {key: sum(sweep[key] for sweep in sweeps) for key in ("files", "bytes")}
    options.print({"dry_run": dry_run, **totals, "datasets": sweeps, "cache": cache}, _summary)
    if not (dry_run or options.direct) and (freed := {sweep.dataset for sweep in swept if sweep.runs}):
        tell_prefect([dataset for dataset in datasets if dataset.name in freed])


def _ask(plan: "Sweep") -> None:
    lines = [
        f"This erases {plan.files:,} files of {plan.dataset} for good, and its part of this machine's cache.",
        f"  Versions: {', '.join(map(str, plan.versions)) or 'none'}",
        f"  Models: {', '.join(plan.runs) or 'none'}",
    ]
    click.echo("\n".join(map(safe, lines)), err=True)
    click.confirm("Erase them?", abort=True, err=True)


def _trim(options: Options, days: int | None, dry_run: bool) -> "Trimmed":
    from shardmill.config.resolve import cache_dir
    from shardmill.records.checksums import key_of
    from shardmill.storage.trimming import UNUSED_DAYS, trim_cache

    @functools.cache
    def needed() -> set[str]:
        """A dataset's own download may be the last copy of its source. One from the catalog goes by its name."""
        sources = {latest.source for dataset in options.store().datasets() if (latest := dataset.latest())}
        return sources | set(map(key_of, sources))

    return trim_cache(Path(cache_dir(options.config())), days or UNUSED_DAYS, needed, dry_run)


def _summary(result: dict[str, Any]) -> list[str]:
    lines, cache = summaries.sweeps(result), result["cache"]
    if cache["busy"]:
        lines.append("The cache is left alone, since an ingest is running.")
    elif cache["files"]:
        verb = "Would free" if result["dry_run"] else "Freed"
        lines.append(f"{verb} {cache['bytes'] / 1e6:,.1f} MB in {cache['files']:,} files of the cache.")
    return lines
