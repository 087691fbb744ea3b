"""Unpack zip and tar archives. Only plain files are written, and only inside the target folder."""

import contextlib
import os
import posixpath
import shutil
import stat
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from shardmill.errors import DataError
from shardmill.execution.progress import advance
from shardmill.schema.settings import LimitSettings
from shardmill.sources.files import streams
from shardmill.sources.files.streams import StrictHeader
from shardmill.sources.parts import Part, printable
from shardmill.sources.read.arrays.numpy_arrays import is_npz
from shardmill.sources.tables.formats.workbook import Workbook
from shardmill.sources.tables.frames import FileStart
from shardmill.storage.folder import Folder
from shardmill.storage.local import explained, on_disk

_COST_OF_A_FILE = 512  # So that a million empty files count as expansion too.
_UTF8_NAME = 0x800
_UNICODE_PATH = 0x7075


def is_archive(folder: Folder, file: Part) -> bool:
    """Whether a file is a zip or tar of other files, and no data format that happens to be a zip."""
    head = streams.head_of(folder, file, 4096)
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        if Workbook.recognises(FileStart(file.path, head, None)):
            return False
        if b"[Content_Types].xml" in head:
            raise DataError(f"{folder.url(file.name)} is an office document, and no workbook. Save its table as CSV.")
        return not is_npz(folder, file)
    return head[257:262] == b"ustar"


def unpack(folder: Folder, file: Part, target: Path, limits: LimitSettings) -> None:
    """Write an archive's files under `target`, within `limits.expansion`."""
    url, left = folder.url(file.name), streams.expansion_limit(file.size, limits)
    count = 0
    for count, (name, size, content) in enumerate(_members(folder, file, limits), start=1):
        left -= size + _COST_OF_A_FILE
        if left < 0:
            raise streams.too_expansive(url, limits)
        path = target / on_disk(_inside(name, url))
        if os.path.lexists(path) or any(parent.is_file() for parent in path.parents):
            raise DataError(f"{url} holds {printable(name)} twice. Unpack it yourself, and give the folder.")
        with explained("write", str(path)):
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, str):
                _copy_link(target, content, path)
                left -= path.stat().st_size if path.exists() else 0
                continue
            with path.open("wb") as out:
                while data := _read(content, url):
                    out.write(data)
        advance(f"Unpack {file.name}", count, None)
    advance(f"Unpack {file.name}", count, count)


def _read(content: IO[bytes], url: str) -> bytes:
    with streams.unpacking(url):
        try:
            return content.read(1 << 20)
        except tarfile.TarError as error:
            raise EOFError(error) from error


def _inside(name: str, url: str) -> str:
    path = posixpath.normpath(name.replace("\\", "/"))
    if path.startswith(("/", "../")) or path in (".", "..") or "\0" in path:
        raise DataError(f"{url} holds a path that leads outside its folder: {printable(name)}. It is refused.")
    return path


def _copy_link(target: Path, name: str, path: Path) -> None:
    """A link to an earlier member becomes a copy. Any other leads nowhere, and is rejected when it is read."""
    name = posixpath.normpath(name)
    if not name.startswith(("/", "..")) and (target / name).is_file():
        shutil.copyfile(target / name, path)
    else:
        path.symlink_to(".link-to-nothing")


def _members(folder: Folder, file: Part, limits: LimitSettings) -> Iterator[tuple[str, int, IO[bytes] | str]]:
    """Each member's name and size, and its content or what it links to."""
    url = folder.url(file.name)
    with streams.open_data(folder, file, limits) as stream, streams.unpacking(url):
        try:
            if streams.head_of(folder, file, 4096).startswith(b"PK"):
                yield from _zip_members(
                    zipfile.ZipFile(stream), streams.expansion_limit(file.size, limits), url, limits
                )
                return
            with tarfile.open(fileobj=stream, mode="r|", tarinfo=StrictHeader) as tar:
                for member in tar:
                    if member.issym():
                        yield member.name, 0, posixpath.join(posixpath.dirname(member.name), member.linkname)
                    elif member.islnk():
                        yield member.name, 0, member.linkname
                    elif member.isfile() and (content := tar.extractfile(member)):
                        yield member.name, member.size, content
            streams.content_size(stream)  # A compressed stream's checksum comes at its very end.
        except (tarfile.TarError, RuntimeError, NotImplementedError) as error:
            raise DataError(f"{url} cannot be unpacked: {error}. It is cut short, damaged or encrypted.") from error


def _zip_members(
    archive: zipfile.ZipFile, limit: int, url: str, limits: LimitSettings
) -> Iterator[tuple[str, int, IO[bytes] | str]]:
    members = [member for member in archive.infolist() if not member.filename.endswith(("/", "\\"))]
    if sum(member.file_size for member in members) > limit:
        raise streams.too_expansive(url, limits)
    for member in members:
        name = _zip_name(member)
        with archive.open(member) as content:
            if stat.S_ISLNK(member.external_attr >> 16):
                yield (name, 0, posixpath.join(posixpath.dirname(name), content.read(4096).decode(errors="replace")))
            else:
                yield name, member.file_size, content


def _zip_name(member: zipfile.ZipInfo) -> str:
    """A member's name. Its `filename` will not do: Python 3.12 reads the Unicode-path field into it, 3.11 does not."""
    if member.flag_bits & _UTF8_NAME:
        return member.orig_filename
    stored = member.orig_filename.encode("cp437")
    for spelling in (*_unicode_paths(member.extra, stored), stored):  # Many programs write UTF-8 without saying so.
        with contextlib.suppress(UnicodeDecodeError):
            return spelling.decode()
    return member.orig_filename


def _unicode_paths(extra: bytes, stored: bytes) -> Iterator[bytes]:
    """The names in a member's extra fields: 75 70, size, version 1, the CRC of the stored name, the name in UTF-8.

    Another CRC means that a program has renamed the member since, and left the field as it was.
    """
    start = b"\x01" + struct.pack("<I", zlib.crc32(stored))
    while len(extra) >= 4:
        kind, size = struct.unpack_from("<HH", extra)
        field, extra = extra[4 : 4 + size], extra[4 + size :]
        if kind == _UNICODE_PATH and field.startswith(start) and len(field) > len(start):
            yield field.removeprefix(start)
