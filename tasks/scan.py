"""The task that finds out what a source holds."""

from shardmill.execution.parallel import gathered, on_threads
from shardmill.execution.pools import child_processes, on_worker
from shardmill.ingest.read.scan import Scan, list_items, scan_source
from shardmill.ingest.read.source import LocatedSource
from shardmill.ingest.read.surveyor import Inspection
from shardmill.orchestration.cluster import check_workers_see, for_each
from shardmill.orchestration.decorators import task
from shardmill.orchestration.deployment import is_scheduled, settle_seconds
from shardmill.sources.fetch.links.downloads import BATCHES_AT_ONCE, LinkBatch
from shardmill.sources.fetch.links.files import LinkFailure
from shardmill.sources.files.listing import waited_for


@task("scan")
def scan(source: LocatedSource) -> Scan:
    """List the source, detect its format, and cut what was not read before into batches for `encode`."""
    with child_processes(source.config.ingest.workers):
        listed = list_items(source, settle_seconds(source.config))
        if listed.listing.waiting and not is_scheduled() and waited_for(listed.listing):
            listed = list_items(source, listed.listing.settle_seconds)
        first = next(iter(listed.listing.files), None)
        check_workers_see(source.dataset.folder, listed.listing.folder, first.path if first else None)
        return scan_source(listed, lambda title, inspections: for_each(inspections, inspect, title=title), _download)


def _download(batches: list[LinkBatch]) -> list[dict[str, LinkFailure]]:
    """Download in this process, also where there is a cluster, so that the limit for each host holds for all links."""
    return gathered("Download links", len(batches), on_threads(download_links, batches, threads=BATCHES_AT_ONCE))


@task("download links {batch.name}")
def download_links(batch: LinkBatch) -> dict[str, LinkFailure]:
    """Download some of the images that a table's URLs name, for `scan`."""
    return batch.run()


@task("inspect {inspection.name}")
def inspect(inspection: Inspection) -> list[object]:
    """Look into some files for `scan`: measure them, or infer their columns' types."""
    return on_worker(Inspection.run, inspection)
