"""What is kept of links in an ingest's scratch folder, and the reader of it.

links/KEY.bin    an image's bytes and their checksum. KEY is the link's, and is its part's stamp
links/KEY.json   the reasons of one batch's dead links, by their keys
"""

import contextlib
import json
from dataclasses import dataclass, field
from typing import NamedTuple

from shardmill.errors import MissingError, StaleError
from shardmill.records.checksums import checksum, key_of
from shardmill.sources.base import Problem
from shardmill.sources.media.whole_files import ImageReader
from shardmill.sources.parts import Part
from shardmill.storage.folder import Folder

_CHECKSUM_BYTES = 32


class LinkFailure(NamedTuple):
    """Why a link gave nothing. One that is `lasting` is not asked for again."""

    reason: str
    lasting: bool = False


def download_path(key: str) -> str:
    """Where a link's image is kept."""
    return f"links/{key}.bin"


def keep_download(folder: Folder, key: str, data: bytes) -> None:
    """Keep a link's image. It is not synced, so a checksum tells what a power cut has garbled."""
    folder.write(download_path(key), data, checksum(data).encode(), durable=False)


def keep_dead_links(folder: Folder, reasons: dict[str, str]) -> None:
    """Remember links that are not to be asked for again."""
    if reasons:
        folder.write(f"links/{key_of(reasons)}.json", json.dumps(reasons).encode(), durable=False)


def dead_link_files(folder: Folder) -> list[str]:
    """The files that `keep_dead_links` wrote."""
    return [f"links/{name}" for name in folder.names("links") if name.endswith(".json")]


def dead_links(folder: Folder) -> dict[str, str]:
    """Each dead link's reason, by its key."""
    reasons: dict[str, str] = {}
    for path in dead_link_files(folder):
        with contextlib.suppress(MissingError, ValueError):
            reasons |= json.loads(folder.read(path))
    return reasons


@dataclass(frozen=True)
class LinkReader(ImageReader):
    """A reader of downloaded images. Where they lie differs by machine, and so is no part of a fingerprint."""

    folder: Folder = field(repr=False)

    def _fetch(self, part: Part) -> bytes | Problem:
        with contextlib.suppress(MissingError):
            kept = self.folder.read(download_path(part.stamp))
            data = kept[:-_CHECKSUM_BYTES]
            if kept[-_CHECKSUM_BYTES:] == checksum(data).encode():
                return data
        self.folder.delete([download_path(part.stamp)])
        raise StaleError("A downloaded image was cleared or damaged.")
