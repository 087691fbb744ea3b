"""From the text of a location to the folder that it names."""

import os

from shardmill.errors import ConfigError
from shardmill.storage.drivers import DriverFolder
from shardmill.storage.folder import Folder
from shardmill.storage.local import LocalFolder
from shardmill.storage.platforms import refuse_windows


def is_url(location: str) -> bool:
    """Whether a location is not a path."""
    return "://" in location


def absolute(location: str, base: str = "") -> str:
    """A location that means the same from any working directory."""
    location = location.removeprefix("file://")
    if is_url(location):
        return location
    return os.path.abspath(os.path.join(base, os.path.expanduser(location)))


def open_folder(location: str) -> Folder:
    """The folder at a path or an s3:// URL. It need not exist yet."""
    refuse_windows()
    location = absolute(location)
    if location.startswith("s3://"):
        return _bucket(location)
    if is_url(location):
        scheme = location.partition("://")[0]
        raise ConfigError(f"{scheme}:// can only be a source. To write, use a path or s3://bucket/prefix.")
    return LocalFolder(location)


def open_source(location: str, requester_pays: bool = False) -> Folder:
    """A folder that is only read: a path, or any URL that fsspec has a driver for."""
    location = absolute(location)
    if location.startswith("s3://"):
        return _bucket(location, requester_pays)
    return DriverFolder(location, requester_pays) if is_url(location) else open_folder(location)


def _bucket(location: str, requester_pays: bool = False) -> Folder:
    from shardmill.storage.s3 import S3Folder  # Work on a disk need not wait for asyncio and TLS to load.

    return S3Folder(location, requester_pays)
