"""Find that a source has not changed, from the names, sizes and times of its files alone.

For a remote source on an empty cache, a scan would look into some files to tell the format, read the tables of labels,
and download archives whole. For a folder on a disk, it would spend most of its time on imports, so this module has
none that loads NumPy or Arrow.
"""

import contextlib
import glob
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from shardmill.config.load import changed
from shardmill.config.resolve import dataset_name, inherited, located, open_store
from shardmill.errors import ConfigError
from shardmill.ingest.publish.version import Version
from shardmill.ingest.scratch import READER_VERSION, local_scratch
from shardmill.records.checksums import key_of
from shardmill.schema.notice import WarningCode
from shardmill.schema.settings import Config
from shardmill.sources.fetch.locate import needs_download, source_uri, tag_at_server
from shardmill.sources.files.entries import all_files_in, digest_of_all, entries_at
from shardmill.storage.fingerprints import load_fingerprints
from shardmill.storage.folder import Folder
from shardmill.storage.locations import is_url
from shardmill.storage.manifest import Manifest
from shardmill.storage.trimming import mark_used

if TYPE_CHECKING:
    from shardmill.ingest.corrections.sheet import Row
    from shardmill.ingest.read.scan import Scan

_DECISIVE = {"source", "split", "image", "audio", "shards", "quality", "limits"}
_PASSING = (WarningCode.LINKS_PENDING, WarningCode.LAPSED_CORRECTIONS)
"""The next ingest may not find these again, though nothing has changed."""
_MOST_FILES_ON_DISK = 100_000  # More take longer to list here, on one core, than the imports do.


def starts_cold(config: Config) -> bool:
    """Whether the source is remote, and this machine has no receipts for it."""
    config = located(config)
    if not (needs_download(config) or is_url(source_uri(config))):
        return False
    return not local_scratch(config, open_store(config).dataset(dataset_name(config))).names("scans")


def unchanged_on_disk(config: Config) -> Version | None:
    """`unchanged_version`, if the source is a folder on a disk."""
    config = located(config)
    version = unchanged_version(config) if os.path.isdir(source_uri(config)) else None
    if version:
        mark_used(Path(local_scratch(config, version.dataset).url()))  # Its receipts will serve the next change.
    return version


def unchanged_version(config: Config) -> Version | None:
    """The latest version, if the source's listing and the settings are those of the ingest that left it."""
    config = located(config)
    dataset = open_store(config).dataset(dataset_name(config))
    stored = None if config.ingest.rebuild or config.ingest.guess_again else load_fingerprints(dataset)
    latest = dataset.latest() if stored and stored.whole else None
    if not (stored and latest):
        return None
    config = inherited(changed(config, {"source.uri": source_uri(config)}), latest)
    with contextlib.suppress(ConfigError):  # The scan will say what is wrong.
        if _whole(_digests_now(config, stored.around), _sheet(config), config, latest) == stored.whole:
            found = latest.model_copy(update=dict(stored.findings))
            return Version(dataset, found) if _is_all_there(dataset.folder, found) else None
    return None


def whole_fingerprint(scan: "Scan", sheet: "Sequence[Row]", manifest: Manifest) -> tuple[str | None, bool]:
    """`Fingerprints.whole` and `around` for the ingest that gave `manifest`. None, if more than a listing decides."""
    listing, source = scan.listing, scan.config.source
    digest = listing.digest or _digest_on_disk(scan)
    around = listing.has_looked_around and scan.survey.format not in ("table", "urls")
    is_partial = listing.folder.remote and (listing.single or glob.has_magic(listing.location))
    has_users_code = source.transform or source.is_own_class
    is_pending = scan.waiting or any(notice.code in _PASSING for notice in manifest.warnings)
    if not digest or has_users_code or is_pending or (source.labels and is_partial and not around):
        return None, False
    config = inherited(scan.config, manifest)
    others = [digest_of_all(listing.folder, listing.around.values(), config)] if around else []
    return _whole([digest, *others], sheet, config, manifest), around


def _is_all_there(folder: Folder, manifest: Manifest) -> bool:
    """Else the whole flow is to write the file again, or to tell of its loss."""
    tops = {path.partition("/")[0] for path in manifest.paths}
    sizes = {entry.path: entry.size for top in tops for entry in folder.walk(top)}
    return manifest.paths <= sizes.keys() and all(shard.is_among(sizes) for shard in manifest.shards)


def _digest_on_disk(scan: "Scan") -> str | None:
    """That of a folder which holds all that was read. An entry with no pattern may name files anywhere on a disk."""
    recipe = scan.survey.recipe
    is_within = recipe and all(entry.patterns for entry in recipe.read) and not scan.survey.links
    return scan.listing.digest_on_disk if is_within and len(scan.listing.files) <= _MOST_FILES_ON_DISK else None


def _digests_now(config: Config, around: bool) -> list[str | None]:
    if needs_download(config):
        return [tag_at_server(config)]
    folder, picked, _ = entries_at(source_uri(config), config)
    listings = [folder.walk() if picked is None else picked, *([all_files_in(folder)] if around else [])]
    return [digest_of_all(folder, entries, config) for entries in listings]


def _sheet(config: Config) -> "Sequence[Row]":
    if not config.ingest.corrections:
        return []
    from shardmill.ingest.corrections.sheet import read_sheet

    return read_sheet(config.ingest.corrections)


def _whole(digests: list[str | None], sheet: "Sequence[Row]", config: Config, manifest: Manifest) -> str:
    settings = config.model_dump(mode="json", include=_DECISIVE)
    settings |= {"recipe": manifest.recipe, "corrections": [config.ingest.corrections, *sheet]}
    return key_of(READER_VERSION, digests, settings, manifest.version, manifest.created)
