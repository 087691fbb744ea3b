"""List a source that is at hand, once its archives are unpacked."""

import os
import re
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from shardmill.config.catalog import CATALOG
from shardmill.config.resolve import SAMPLE, cache_dir
from shardmill.records.checksums import key_of
from shardmill.schema.settings import Config
from shardmill.schema.splits import TEST, VALIDATION
from shardmill.sources.fetch.archives import is_archive, unpack
from shardmill.sources.fetch.locate import needs_download, source_uri
from shardmill.sources.files.listing import Listing, list_files
from shardmill.sources.files.paths import split_in
from shardmill.sources.files.walk import Spread
from shardmill.sources.parts import Parts
from shardmill.storage.local import explained
from shardmill.storage.locations import is_url, open_folder
from shardmill.storage.trimming import mark_used

_ARCHIVE_SUFFIX = re.compile(r"\.(zip|tgz|tar(\.\w+)?)$", re.IGNORECASE)
_TABLE_AT_TOP = re.compile(r"[^/]*\.(csv|tsv|jsonl?|txt|xml|ya?ml)", re.IGNORECASE)


def list_source(
    location: str, config: Config, settle_seconds: float, is_read_in_place: Callable[[Listing], bool], spread: Spread
) -> Listing:
    """List the source. An archive, or a folder of archives, is unpacked first, unless it `is_read_in_place`."""
    uri = source_uri(config)
    fetched = needs_download(config) or location != uri
    if config.source.is_own_class:
        return Listing(uri, open_folder("/" if is_url(uri) else uri), Parts.of([]))
    listing = list_files(location, config, 0 if fetched or uri == SAMPLE else settle_seconds, spread)
    if _is_packed(listing, config) and not is_read_in_place(listing):
        inner = list_files(_unpacked(listing, config), config, spread=spread)
        listing = replace(
            inner,
            sealed=True,
            digest=listing.digest,
            digest_on_disk=listing.digest_on_disk,
            single=len(inner.files) == 1,
            skipped=listing.skipped + inner.skipped,
            dropped=listing.dropped + inner.dropped,
            waiting=listing.waiting + inner.waiting,
        )
    classes = CATALOG[uri].classes if uri in CATALOG else ()
    listing = replace(listing, digest_on_disk=None) if fetched else listing
    return replace(listing, location=uri, sealed=listing.sealed or fetched, classes=classes)


def _is_packed(listing: Listing, config: Config) -> bool:
    """Whether it is all archives, but for smaller tables at its top, as in train.zip, test.zip and labels.csv."""
    archives = tables = 0
    for file in listing.files:
        if (listing.single or _ARCHIVE_SUFFIX.search(file.path)) and is_archive(listing.folder, file):
            archives += file.size
        elif _TABLE_AT_TOP.fullmatch(file.path) and config.source.format not in ("table", "files", "lines"):
            tables += file.size
        else:
            return False
    return archives > tables


def _unpacked(listing: Listing, config: Config) -> str:
    """The folder that a source is unpacked in. Each source has one, so a changed archive replaces its older self."""
    home = Path(cache_dir(config), "unpacked", key_of(listing.location))
    mark_used(home)
    files = list(listing.files)
    done = home / key_of(files)
    with explained("write", str(home)):
        home.mkdir(parents=True, exist_ok=True)
        with FileLock(home.with_suffix(".lock")):
            if not done.exists():
                shutil.rmtree(home)
                staging = home / "partial"
                try:
                    for file in files:
                        if not listing.single and _TABLE_AT_TOP.fullmatch(file.path):
                            open_folder(str(staging)).write(file.path, listing.folder.read(file.path), durable=False)
                            continue
                        into = staging if listing.single else staging / _ARCHIVE_SUFFIX.sub("", file.path)
                        into.mkdir(parents=True, exist_ok=True)
                        unpack(listing.folder, file, into, config.limits)
                        _unwrap(into, keep_splits=listing.single)
                    os.sync()  # A power cut must not leave empty files under the final name.
                    staging.rename(done)
                finally:
                    shutil.rmtree(staging, ignore_errors=True)
    return str(done)


def _unwrap(folder: Path, keep_splits: bool) -> None:
    """An archive of a folder reads as that folder does."""
    names = [path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX"))]
    if len(names) != 1 or not names[0].is_dir():
        return
    if keep_splits and names[0].name.isalpha() and split_in(names[0].name) in (VALIDATION, TEST):
        return
    wrapper = names[0].rename(folder / ".shardmill-wrapper")
    for path in wrapper.iterdir():
        taken = (folder / path.name).exists()
        path.rename(folder / (f"{path.name}-inner" if taken else path.name))
    wrapper.rmdir()
