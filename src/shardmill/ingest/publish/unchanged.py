"""Find that a remote source has not changed, on a machine whose cache is empty, without reading any of its files.

A scan would look into some files to tell the format, read the tables of labels, and download archives whole.
"""

import contextlib
import glob
from collections.abc import Sequence

from shardmill.config.load import changed
from shardmill.config.resolve import dataset_name, inherited, located, open_store
from shardmill.errors import ConfigError
from shardmill.ingest.corrections.sheet import Row, read_sheet
from shardmill.ingest.read.scan import Scan
from shardmill.ingest.scratch import READER_VERSION, local_scratch
from shardmill.records.hashes import key_of
from shardmill.schema.notice import WarningCode
from shardmill.schema.settings import Config
from shardmill.sources.fetch.locate import needs_download, source_uri, tag_at_server
from shardmill.sources.files.listing import Listing, digest_around, list_files
from shardmill.storage.fingerprints import load_fingerprints
from shardmill.storage.locations import is_url
from shardmill.storage.manifest import Manifest
from shardmill.storage.store import DatasetStore

_DECISIVE = {"source", "split", "image", "audio", "shards", "quality", "limits"}


def starts_cold(config: Config) -> bool:
    """Whether the source is remote, and this machine has no receipts for it."""
    config = located(config)
    if not (needs_download(config) or is_url(source_uri(config))):
        return False
    return not local_scratch(config, open_store(config).dataset(dataset_name(config))).names("scans")


def unchanged_version(config: Config) -> tuple[DatasetStore, Manifest] | None:
    """The latest version, if the source's listing and the settings are those of the ingest that left it."""
    config = located(config)
    dataset = open_store(config).dataset(dataset_name(config))
    stored = None if config.ingest.rebuild else load_fingerprints(dataset)
    latest = dataset.latest() if stored and stored.whole else None
    if not (stored and latest):
        return None
    config = inherited(changed(config, {"source.uri": source_uri(config)}), latest)
    with contextlib.suppress(ConfigError):  # The scan will say what is wrong.
        if needs_download(config):
            digests = [tag_at_server(config)]
        else:
            digests = _digests(list_files(source_uri(config), config), stored.around, config)
        sheet = read_sheet(config.ingest.corrections) if config.ingest.corrections else []
        if _whole(digests, sheet, config, latest) == stored.whole:
            return dataset, latest.model_copy(update=dict(stored.findings))
    return None


def whole_fingerprint(scan: Scan, sheet: Sequence[Row], manifest: Manifest) -> tuple[str | None, bool]:
    """`Fingerprints.whole` and `around` for the ingest that gave `manifest`. None, if more than a listing decides."""
    listing, source = scan.listing, scan.config.source
    around = listing.has_looked_around and scan.survey.format not in ("table", "urls")
    is_partial = listing.folder.remote and (listing.single or glob.has_magic(listing.location))
    has_users_code = source.transform or source.is_own_class
    is_pending = scan.waiting or any(notice.code == WarningCode.LINKS_PENDING for notice in scan.survey.warnings)
    if not listing.digest or has_users_code or is_pending or (source.labels and is_partial and not around):
        return None, False
    config = inherited(scan.config, manifest)
    return _whole(_digests(listing, around, config), sheet, config, manifest), around


def _digests(listing: Listing, around: bool, config: Config) -> list[str | None]:
    return [listing.digest, *([digest_around(listing, config)] if around else [])]


def _whole(digests: list[str | None], sheet: Sequence[Row], config: Config, manifest: Manifest) -> str:
    settings = config.model_dump(mode="json", include=_DECISIVE)
    settings |= {"recipe": manifest.recipe, "corrections": [config.ingest.corrections, *sheet]}
    return key_of(READER_VERSION, digests, settings, manifest.version, manifest.created)
