"""From `source.uri` to where its data lies."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote, urlsplit

from shardmill.config.catalog import CATALOG
from shardmill.config.resolve import SAMPLE, cache_dir, dataset_name, mirror
from shardmill.errors import DataError
from shardmill.records.checksums import key_of
from shardmill.schema.secrets import as_mirror, is_http, set_secrets_aside, with_secrets, without_secrets
from shardmill.schema.settings import Config
from shardmill.storage.local import on_disk
from shardmill.storage.locations import open_folder, open_source
from shardmill.storage.manifest import Manifest
from shardmill.storage.trimming import mark_used


def source_uri(config: Config) -> str:
    """The source that was given, else the bundled sample."""
    return config.source.uri or SAMPLE


def needs_download(config: Config) -> bool:
    """Whether the source is a URL or a name in the catalog."""
    uri = source_uri(config)
    return not config.source.is_own_class and (uri in CATALOG or is_http(uri))


def fetch(config: Config, latest: Manifest | None = None) -> str:
    """Download the source if it is behind a URL or in the catalog, and read a database. Returns where the data lies.

    A cursor goes on from the dataset's `latest` version.
    """
    from shardmill.sources.fetch.databases.snapshot import database_at, take_snapshot

    location, source = _downloaded(config), config.source
    if source.is_own_class or source.format == "files" or not (database := database_at(location)):
        return location
    home = Path(cache_dir(config), "downloads", key_of(source_uri(config)))  # Where an erasure looks.
    owner = [config.store, dataset_name(config)] if source.cursor else []
    folder = home / key_of(source.query, source.cursor, *owner)
    return take_snapshot(database, source, folder, latest, afresh=config.ingest.rebuild)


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
