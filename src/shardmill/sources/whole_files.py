"""Sources in which each file is one item: images, texts and files of any kind, in class folders or flat."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import xxhash

from shardmill.errors import ConfigError, DamageError, MissingError, StoreError
from shardmill.records.arrays import BINARY
from shardmill.records.encode import encode_features
from shardmill.records.hashes import as_contents
from shardmill.schema.features import Feature, Layout
from shardmill.schema.settings import Config, ImageSettings, LimitSettings
from shardmill.sources import pictures
from shardmill.sources.base import Batch, Known, Problem, Reader, Survey, Surveyor
from shardmill.sources.encodings import as_text, decode_text
from shardmill.sources.listing import Listing
from shardmill.sources.parts import Part
from shardmill.sources.paths import group_of, read_tree, with_named_splits
from shardmill.sources.pictures import BadItem
from shardmill.sources.raw_images import SHAPE
from shardmill.sources.streams import raw_head
from shardmill.sources.text_chunks import NOT_TEXT, too_long
from shardmill.storage.folder import Folder

IMAGE_BODY = (Feature(name="image", type="bytes"), *SHAPE)
TEXT_BODY = (Feature(name="text", type="string"),)


@dataclass(frozen=True)
class FileReader(Reader):
    limits: LimitSettings
    layout: ClassVar[Layout]

    def expects(self, part: Part) -> bool:
        """Whether the name says that this is data. Such a file is a reject if it is not; another is skipped."""
        return True

    def recognises(self, head: bytes) -> bool:
        return True

    def content(self, data: bytes) -> bytes:
        """What makes two files the same item."""
        return data

    @abstractmethod
    def convert(self, content: bytes) -> Sequence[Any]:
        """The values of the body's features. Raises BadItem."""

    def _fetch(self, part: Part) -> bytes | Problem:
        try:
            if not self.expects(part) and not self.recognises(raw_head(self.folder, part, 4096)):
                return Problem(part.name, None)
            if part.size > self.limits.record_mb * 2**20:
                return Problem(part.name, too_long(self.limits))
            return self.folder.read(part.path)
        except (MissingError, DamageError):
            return Problem(part.name, "a link to a file that does not exist")
        except StoreError as error:
            if not isinstance(error.__cause__, PermissionError):
                raise
            return Problem(part.name, "permission denied")
        finally:
            self.check_unchanged(part.path, part.stamp)

    def read(self, parts: Sequence[Part], known: Known) -> Iterator[Batch | tuple[int, Problem]]:
        taken, digests, rows = [], [], []
        for at, data in enumerate(self.folder.fetch_each(self._fetch, parts)):
            if isinstance(data, Problem):
                yield at, data
                continue
            try:
                content = self.content(data)
                digest = xxhash.xxh3_128_digest(content)
                rows.append(None if known(as_contents(digest))[0] else self.convert(content))
            except BadItem as reason:
                yield at, Problem(parts[at].name, str(reason))
            else:
                taken.append(at)
                digests.append(digest)
        if taken:
            labels, keys, groups = (
                pa.array([getattr(parts[at], field) for at in taken], pa.string())
                for field in ("label", "name", "group")
            )
            positions, contents = np.zeros(len(taken), int), as_contents(b"".join(digests))
            yield Batch(np.array(taken), positions, self.bodies(rows), labels, keys, groups, contents)

    def bodies(self, rows: Sequence[Sequence[Any] | None]) -> pa.Array:
        """Rows that were not converted get a body of nulls, which nothing uses."""
        columns = {
            feature.name: pa.array([row and row[at] for row in rows], pa.int64() if feature.type == "int64" else BINARY)
            for at, feature in enumerate(self.layout.body)
        }
        return encode_features(self.layout.body, columns)


@dataclass(frozen=True)
class AnyFileReader(FileReader):
    layout = Layout(kind="file", body=(Feature(name="data", type="bytes"),), has_source=True)

    def convert(self, content: bytes) -> Sequence[Any]:
        return (content,)


@dataclass(frozen=True)
class ImageReader(FileReader):
    settings: ImageSettings
    listed: bool = False
    layout = Layout(kind="image", body=IMAGE_BODY, has_source=True)

    def expects(self, part: Part) -> bool:
        return self.listed or bool(pictures.SUFFIX.search(part.path))

    def recognises(self, head: bytes) -> bool:
        return pictures.is_picture(head)

    def convert(self, content: bytes) -> Sequence[Any]:
        return pictures.prepare_picture(content, self.settings, self.limits)


@dataclass(frozen=True)
class TextReader(FileReader):
    encoding: str | None
    layout = Layout(kind="text", body=TEXT_BODY)

    def expects(self, part: Part) -> bool:
        return part.path.lower().endswith(".txt")

    def recognises(self, head: bytes) -> bool:
        return as_text(head, self.encoding) is not None

    def content(self, data: bytes) -> bytes:
        if not self.recognises(data[:4096]):
            raise BadItem("not text")
        try:
            text = decode_text(data, self.encoding)
        except UnicodeError:
            raise BadItem(NOT_TEXT) from None
        if not text.strip():
            raise BadItem("empty file")
        return text.replace("\r\n", "\n").replace("\r", "\n").encode()

    def convert(self, content: bytes) -> Sequence[Any]:
        return (content,)


def file_reader(kind: str, folder: Folder, config: Config, listed: bool = False) -> FileReader:
    if kind == "images":
        return ImageReader(folder, config.limits, config.image, listed)
    if kind == "texts":
        return TextReader(folder, config.limits, config.source.encoding)
    return AnyFileReader(folder, config.limits)


def survey(kind: str, listing: Listing, surveyor: Surveyor) -> Survey:
    reader = file_reader(kind, listing.folder, surveyor.config)
    every, expected, bare = set(), set(), set()
    for file in listing.files:
        folder, _, name = file.path.rpartition("/")
        every.add(folder)
        if folder not in expected and reader.expects(file):
            expected.add(folder)
        if "." not in name:
            bare.add(folder)
    # A folder of annotations must not decide the tree, but a class may hold only files with no extension.
    tree = read_tree(expected | (bare - {""}) if expected else every, surveyor.config)
    if tree.group and not any(group_of(file, tree.group) for file in listing.files):
        raise ConfigError(f"split.group: the regular expression {tree.group.pattern} matches no file's path.")
    layout = reader.layout.model_copy(update={"task": "classification" if tree.labelled else None})
    labels = "Each folder is a class." if tree.labelled else "There are no class folders, so there are no labels."
    parts = listing.files.updated(tree.placed(listing.files), "label", "split", "group")
    return Survey(reader, with_named_splits(parts, surveyor.config), layout, notes=(f"{tree.note} {labels}".strip(),))
