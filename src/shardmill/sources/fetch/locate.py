"""From `source.uri` to a listing of files that can be read."""

import os
import re
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from filelock import FileLock

from shardmill.config.catalog import CATALOG
from shardmill.config.resolve import SAMPLE, cache_dir, mirror
from shardmill.errors import DataError
from shardmill.records.hashes import key_of
from shardmill.schema.secrets import as_mirror, is_http, set_secrets_aside, with_secrets, without_secrets
from shardmill.schema.settings import Config
from shardmill.schema.splits import TEST, VALIDATION
from shardmill.sources.fetch.archives import is_archive, unpack
from shardmill.sources.fetch.databases.snapshot import database_at, take_snapshot
from shardmill.sources.files.listing import Listing, list_files
from shardmill.sources.files.paths import split_in
from shardmill.sources.files.walk import Spread
from shardmill.sources.parts import Parts
from shardmill.storage.local import explained, on_disk
from shardmill.storage.locations import is_url, open_folder, open_source
from shardmill.storage.trimming import mark_used

_ARCHIVE_SUFFIX = re.compile(r"\.(zip|tgz|tar(\.\w+)?)$", re.IGNORECASE)
_TABLE_AT_TOP = re.compile(r"[^/]*\.(csv|tsv|jsonl?|txt|xml|ya?ml)", re.IGNORECASE)


def source_uri(config: Config) -> str:
    """The source that was given, else the bundled sample."""
    return config.source.uri or SAMPLE


def needs_download(config: Config) -> bool:
    """Whether the source is a URL or a name in the catalog."""
    uri = source_uri(config)
    return not config.source.is_own_class and (uri in CATALOG or is_http(uri))


def fetch(config: Config) -> str:
    """Download the source if it is behind a URL or in the catalog, and read a database. Returns where the data lies."""
    location, source = _downloaded(config), config.source
    if source.is_own_class or source.format == "files" or not (database := database_at(location)):
        return location
    home = Path(cache_dir(config), "downloads", key_of(source_uri(config)))  # Where an erasure looks.
    return take_snapshot(database, source.query, source.cursor, home, afresh=config.ingest.rebuild)


def _downloaded(config: Config) -> str:
    uri = source_uri(config)
    if not needs_download(config):
        return uri
    if uri in CATALOG:
        return _fetch_listed(uri, config)
    _take_deployed_query(uri)
    return download_url(uri, config.download.sha256, config)


def download_url(uri: str, sha256: str | None, config: Config) -> str:
    """Download one file into the cache, and return its path."""
    from shardmill.sources.fetch.download import download

    last = without_secrets(uri).rstrip("/").rpartition("/")[2]
    name = re.sub(r"[^\w.+ -]", "_", unquote(last)).lstrip(".")[-100:] or "download"
    # The query is left out of the folder's name: a signed URL has a new one each time.
    target = Path(cache_dir(config), "downloads", key_of(uri), on_disk(name))
    mark_used(target.parent)
    download(uri, target, sha256, config.download)
    return str(target)


def _take_deployed_query(uri: str) -> None:
    if with_secrets(uri) == uri and (query := os.environ.get("SHARDMILL_SOURCE_QUERY")):
        set_secrets_aside(f"{uri}?{query.lstrip('?')}")


def tag_in_cache(config: Config, location: str) -> str | None:
    """What tells the content that `fetch` has left at `location` from any other, if it is a download."""
    if not needs_download(config):
        return None
    from shardmill.sources.fetch.download import etag_kept

    return _tag(config, lambda uri: etag_kept(uri, Path(location)))


def tag_at_server(config: Config) -> str | None:
    """What `tag_in_cache` would be after a download, without making one."""
    from shardmill.sources.fetch.download import etag_served

    return _tag(config, lambda uri: etag_served(uri, config.download))


def _tag(config: Config, etag_of: Callable[[str], str | None]) -> str | None:
    uri = source_uri(config)
    if uri in CATALOG:
        return key_of(CATALOG[uri].files)
    if config.download.sha256:
        return config.download.sha256.lower()
    _take_deployed_query(uri)
    etag = etag_of(uri)
    return etag and key_of(etag, urlsplit(with_secrets(uri)).query)  # Another query may mean another file.


def _fetch_listed(name: str, config: Config) -> str:
    """Download a listed dataset, and return where it lies.

    A mirror holds the files in a folder for each dataset, or all side by side.
    """
    from shardmill.sources.fetch.download import NotFound, download, sha256_of

    listed, base = CATALOG[name], as_mirror(mirror(config) or "").rstrip("/")
    folder = Path(cache_dir(config), "downloads", name)
    mark_used(folder)
    for file, sha256 in listed.files.items():
        if base and not base.startswith("http"):
            source = open_source(base, config.download.requester_pays)
            path = f"{name}/{file}" if source.stat(f"{name}/{file}") else file
            if not (folder / file).exists() or sha256_of(folder / file) != sha256:
                open_folder(str(folder)).write(file, source.read(path))
            if sha256_of(folder / file) != sha256:
                (folder / file).unlink()
                raise DataError(
                    f"{source.url(path)} fails its checksum. To use it anyway, give its folder as the source."
                )
            continue
        try:
            download(
                f"{base}/{name}/{file}" if base else f"{listed.base}/{file}", folder / file, sha256, config.download
            )
        except NotFound:
            if not base:
                raise
            download(f"{base}/{file}", folder / file, sha256, config.download)
    return str(folder / next(iter(listed.files)) if len(listed.files) == 1 else folder)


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
            single=len(inner.files) == 1,
            skipped=listing.skipped + inner.skipped,
            dropped=listing.dropped + inner.dropped,
            waiting=listing.waiting + inner.waiting,
        )
    classes = CATALOG[uri].classes if uri in CATALOG else ()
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
