"""The step of a scan that downloads a table's links: those that no receipt covers, and that are not known as dead."""

from collections.abc import Callable

from shardmill.ingest.receipts import Receipts
from shardmill.schema.settings import Config
from shardmill.sources.base import Survey
from shardmill.sources.fetch.links.downloads import RunBatches, download_links, downloading_into, without_failed
from shardmill.sources.fetch.links.files import Failure, dead_link_files, dead_links, download_path
from shardmill.storage.folder import Folder


def with_downloads(
    survey: Survey, config: Config, scratch: Folder, recall: Callable[[Survey], Receipts], download: RunBatches
) -> tuple[Survey, Receipts]:
    """The survey without the links that fail, and its receipts. Every part that is unread then has its image."""
    if config.ingest.rebuild:
        scratch.delete(dead_link_files(scratch))
    dead = {key: Failure(reason, lasting=True) for key, reason in dead_links(scratch).items()}
    whole = downloading_into(scratch, survey)
    survey = without_failed(whole, dead)
    receipts = recall(survey)
    if failures := download_links(survey, survey.parts.take(receipts.unread()), config, download):
        survey = without_failed(whole, dead | failures)
        receipts = recall(survey)
    return survey, receipts


def link_files(survey: Survey, scratch: Folder) -> set[str]:
    """The scratch files that spare the next ingest a request. An image is read again when its row changes."""
    return {*map(download_path, survey.links), *dead_link_files(scratch)} if survey.links else set()
