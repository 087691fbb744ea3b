"""Readers for sources in which each file is one item: an image, a text, a recording, or a file of any kind."""

import base64
import json
import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import groupby
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from shardmill.errors import DamageError, MissingError, StoreError
from shardmill.records.arrays import BINARY, joined
from shardmill.records.encode import encode_features
from shardmill.records.hashes import as_contents
from shardmill.schema.features import Feature, Layout
from shardmill.schema.settings import AudioSettings, Config, ImageSettings, LimitSettings
from shardmill.sources.base import Batch, Known, Problem, Reader
from shardmill.sources.files.encodings import as_text, decode_text, encoding_of, with_newlines
from shardmill.sources.files.kinds import kind_of
from shardmill.sources.files.streams import head_of, raw_head
from shardmill.sources.files.text_chunks import NOT_TEXT, too_long
from shardmill.sources.media import audio, pictures
from shardmill.sources.media.pictures import BadItem
from shardmill.sources.media.raw_images import SHAPE
from shardmill.sources.parts import Part
from shardmill.storage.folder import Folder

IMAGE_BODY = (Feature(name="image", type="bytes"), *SHAPE)
TEXT_BODY = (Feature(name="text", type="string"),)


class JoinedDetail(NamedTuple):
    """The detail of a file that other entries speak of: what they add to its record.

    `features` is the record's columns, encoded and in base 64, and `key` its `source.id`. `further` refers to its
    other files.
    """

    features: str = ""
    key: str | None = None
    time: float | None = None
    further: Sequence[str | None] = ()
    annotation: str | None = None

    @classmethod
    def of(cls, part: Part) -> "JoinedDetail":
        """What a part carries."""
        return cls(*json.loads(part.detail)) if part.detail else _ALONE


TAG_SEPARATOR = "\x1f"
"""On the way to a worker, a file's tags are one text: its label."""
_MEMBER = re.compile(r"(?<=\.tar)/", re.IGNORECASE)
_ALONE = JoinedDetail()


class _Item(NamedTuple):
    """One file, read. It may have no `values` if the dataset has its body.

    `digest` also covers the `features` beside it, and `digest_alone` is what it shares with its copies.
    """

    part: int
    values: Sequence[Any] | None
    digest: bytes
    digest_alone: bytes
    features: bytes
    key: str
    time: float | None


def _digest(own: bytes, further: Sequence[tuple[str, bytes] | None]) -> bytes:
    digest = xxhash.xxh3_128_digest(own)
    for other in further:
        digest = xxhash.xxh3_128_digest(digest + (other[1] if other else b""))
    return digest


@dataclass(frozen=True)
class FileReader(Reader):
    """Reads each part as one file, and makes it one item. A kind of file is a subclass.

    `further` has the name and the reader of each other file of a record. With `stored_as`, its own file is only one
    of those. Parts may lie `in_tars`, and their labels are lists if they are `tagged`.
    """

    limits: LimitSettings
    _: KW_ONLY
    further: tuple[tuple[str, "FileReader"], ...] = ()
    stored_as: str | None = None
    in_tars: bool = False
    tagged: bool = False
    layout: ClassVar[Layout]
    essence: ClassVar[Callable[[bytes], bytes] | None] = None
    """For files that people save anew: what stays of a converted one. Those that share it are copies.

    A file with columns beside it goes by its bytes: that is its name in the store, by which it outlasts their edits.
    """

    @property
    def body(self) -> tuple[Feature, ...]:
        """The features that hold a record's files."""
        own = (self.layout.body[0].model_copy(update={"name": self.stored_as}),) if self.stored_as else self.layout.body
        return (*own, *(reader.layout.body[0].model_copy(update={"name": name}) for name, reader in self.further))

    def expects(self, part: Part) -> bool:
        """Whether the name says that this is data. Such a file is a reject if it is not; another is skipped."""
        return True

    def recognises(self, head: bytes) -> bool:
        """Whether a file's first bytes say that it is data."""
        return True

    def content(self, data: bytes) -> bytes:
        """What makes two files the same item."""
        return data

    @abstractmethod
    def convert(self, content: bytes) -> Sequence[Any]:
        """The values of the body's features. Raises BadItem."""

    def _fetch(self, part: Part) -> bytes | Problem:
        stamp = None
        try:
            if not self.expects(part) and not self.recognises(raw_head(self.folder, part, 4096)):
                return Problem(part.name, None)
            if part.size > self.limits.record_mb * 2**20:
                return Problem(part.name, too_long(self.limits))
            data, stamp = self.folder.read_stamped(part.path)
            return data
        except (MissingError, DamageError):
            return Problem(part.name, "a link to a file that does not exist")
        except StoreError as error:
            if not isinstance(error.__cause__, PermissionError):
                raise
            return Problem(part.name, "permission denied")
        finally:
            if stamp != part.stamp:
                self.check_unchanged(part.path, part.stamp)

    def fetch(self, parts: Sequence[Part]) -> Iterator[bytes | Problem]:
        """Each file's bytes, or why it is left out."""
        return self._out_of_tars(parts) if self.in_tars else self.folder.fetch_each(self._fetch, parts)

    def _out_of_tars(self, parts: Sequence[Part]) -> Iterator[bytes | Problem]:
        for (tar, stamp), members in groupby(parts, lambda part: (_MEMBER.split(part.path, 1)[0], part.stamp)):
            try:
                with self.folder.open(tar) as stream:
                    for member in members:
                        stream.seek(member.start)
                        large = member.size > self.limits.record_mb * 2**20
                        yield Problem(member.name, too_long(self.limits)) if large else stream.read(member.size)
            finally:
                self.check_unchanged(tar, stamp)

    def partner(self, reference: str, what: str) -> tuple[str, bytes]:
        """The name and the bytes of another file of a record. Raises BadItem."""
        file = Part.referred_to(reference)
        data = self._fetch(file)
        if isinstance(data, Problem):
            raise BadItem(f"its {what} cannot be read ({data.reason}): {file.name}")
        return file.name, data

    def read(self, parts: Sequence[Part], known: Known) -> Iterator[Batch | tuple[int, Problem]]:
        items = []
        for at, (part, data) in enumerate(zip(parts, self.fetch(parts), strict=True)):
            if isinstance(data, Problem):
                yield at, data
                continue
            try:
                items.append(self._item(at, part, data, known))
            except BadItem as reason:
                yield at, Problem(part.name, str(reason))
        if items:
            yield self._batch(items, [parts[item.part] for item in items])

    def _item(self, at: int, part: Part, data: bytes, known: Known) -> _Item:
        beside = JoinedDetail.of(part)
        content, features = self.content(data), base64.b64decode(beside.features)
        further = [self._further(at, reference) for at, reference in enumerate(beside.further)]
        alone = _digest(content, further)
        digest = xxhash.xxh3_128_digest(alone + features) if features else alone
        essence = None if features else type(self).essence
        values = self._converted(content, further) if essence or not known(as_contents(digest))[0] else None
        if essence and values:
            alone = _digest(essence(values[0]), further)
        return _Item(at, values, digest, alone, features, beside.key or part.name, beside.time)

    def _further(self, at: int, reference: str | None) -> tuple[str, bytes] | None:
        name, reader = self.further[at]
        return None if reference is None else reader.partner(reference, name)

    def _converted(self, content: bytes, further: Sequence[tuple[str, bytes] | None]) -> Sequence[Any]:
        values = list(self.convert(content)[: 1 if self.stored_as else None])
        for (name, reader), file in zip(self.further, further, strict=True):
            try:
                values.append(file and reader.convert(reader.content(file[1]))[0])
            except BadItem as reason:
                raise BadItem(f"its {name} cannot be used ({reason}): {file and file[0]}") from None
        return values

    def _labels(self, parts: list[Part]) -> pa.Array:
        labels = [part.label for part in parts]
        if not self.tagged:
            return pa.array(labels, pa.string())
        lists = [None if label is None else label.split(TAG_SEPARATOR) if label else [] for label in labels]
        return pa.array(lists, pa.large_list(pa.large_string()))

    def _batch(self, items: list[_Item], parts: list[Part]) -> Batch:
        bodies, inputs, times = self.bodies([item.values for item in items]), None, None
        if items[0].features:
            bodies = joined(bodies, pa.array([item.features for item in items], BINARY))
        if any(item.digest_alone != item.digest for item in items):
            inputs = as_contents(b"".join(item.digest_alone for item in items))[:, 0]
        if any(item.time is not None for item in items):
            times = np.array([item.time for item in items], np.float64)
        return Batch(
            part=np.array([item.part for item in items]),
            positions=np.zeros(len(items), int),
            bodies=bodies,
            labels=self._labels(parts),
            keys=pa.array([item.key for item in items], pa.string()),
            groups=pa.array([part.group for part in parts], pa.string()),
            contents=as_contents(b"".join(item.digest for item in items)),
            inputs=inputs,
            times=times,
        )

    def bodies(self, rows: Sequence[Sequence[Any] | None]) -> pa.Array:
        """The body of each row of values. One that was not converted gets a body of nulls, which nothing uses."""
        columns = {
            feature.name: pa.array([row and row[at] for row in rows], pa.int64() if feature.type == "int64" else BINARY)
            for at, feature in enumerate(self.body)
        }
        return encode_features(self.body, columns)


@dataclass(frozen=True)
class AnyFileReader(FileReader):
    """Stores each file as it is."""

    layout = Layout(kind="file", body=(Feature(name="data", type="bytes"),), has_source=True)

    def convert(self, content: bytes) -> Sequence[Any]:
        return (content,)


@dataclass(frozen=True)
class ImageReader(FileReader):
    """Checks and converts image files. If they are `listed`, one that is no image is a reject whatever its name."""

    settings: ImageSettings
    listed: bool = False
    layout = Layout(kind="image", body=IMAGE_BODY, has_source=True)

    def expects(self, part: Part) -> bool:
        return self.listed or kind_of(part.path) == "image"

    def recognises(self, head: bytes) -> bool:
        return pictures.is_picture(head)

    def convert(self, content: bytes) -> Sequence[Any]:
        return pictures.prepare_picture(content, self.settings, self.limits)


@dataclass(frozen=True)
class AudioReader(FileReader):
    """Checks and converts recordings. If they are `listed`, a file that is none is a reject whatever its name."""

    settings: AudioSettings
    listed: bool = False
    layout = Layout(kind="audio", body=audio.AUDIO_BODY, has_source=True)
    essence = bytes  # The stored WAV has the samples and nothing else.

    def expects(self, part: Part) -> bool:
        return self.listed or kind_of(part.path) == "audio"

    def recognises(self, head: bytes) -> bool:
        return audio.is_recording(head)

    def convert(self, content: bytes) -> Sequence[Any]:
        return audio.prepare_recording(content, self.settings, self.limits)


@dataclass(frozen=True)
class TextReader(FileReader):
    """Stores each file as UTF-8 text, with plain line ends."""

    encoding: str | None
    layout = Layout(kind="text", body=TEXT_BODY)
    essence = bytes.strip

    def expects(self, part: Part) -> bool:
        return part.path.lower().endswith(".txt")

    def recognises(self, head: bytes) -> bool:
        return as_text(head, self.encoding) is not None

    def encoding_of(self, file: Part) -> str:
        """The encoding in which a file is read."""
        return encoding_of(head_of(self.folder, file, 1 << 18), self.encoding, errors="replace")

    def content(self, data: bytes) -> bytes:
        if not self.recognises(data[:4096]):
            raise BadItem("not text")
        try:
            text = decode_text(data, self.encoding)
        except UnicodeError:
            raise BadItem(NOT_TEXT) from None
        if not text.strip():
            raise BadItem("empty file")
        return with_newlines(text).encode()

    def convert(self, content: bytes) -> Sequence[Any]:
        return (content,)


def file_reader(kind: str, folder: Folder, config: Config, listed: bool = False) -> FileReader:
    """The reader for one kind of file."""
    if kind == "image":
        return ImageReader(folder, config.limits, config.image, listed)
    if kind == "audio":
        return AudioReader(folder, config.limits, config.audio, listed)
    if kind == "text":
        return TextReader(folder, config.limits, config.source.encoding)
    return AnyFileReader(folder, config.limits)
