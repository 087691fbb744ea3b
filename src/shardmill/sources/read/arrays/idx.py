"""IDX files, as MNIST comes: an array of images and an array of labels for each split.

00 00 TYPE DIMENSIONS   a big-endian uint32 for each dimension   the values
"""

import math
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.errors import DataError
from shardmill.records.arrays import empty_bytes
from shardmill.schema.settings import Config, LimitSettings
from shardmill.sources.base import ManyItemReader, Rows, Survey
from shardmill.sources.files.listing import Listing
from shardmill.sources.files.paths import SPLIT_WORDS, with_splits, words_in
from shardmill.sources.files.streams import content_size, head_of, open_data, skip
from shardmill.sources.media import raw_images
from shardmill.sources.parts import Part, Parts
from shardmill.sources.slabs import RawImageFile
from shardmill.sources.surveyor import Surveyor
from shardmill.storage.folder import Folder

NAME = re.compile(r"idx\d[-._]?(ubyte|int)|[-._]ubyte|\.idx\d?(\.|$)", re.IGNORECASE)
_FORMAT_WORDS = ("image", "images", "idx", "ubyte", "gz", "bz", "xz", "zst")
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4"}


_Role = Literal["images", "labels"]


class _IdxFile(NamedTuple):
    """One IDX file, as its header describes it. Only a `seekable` one can be read in several parts."""

    file: Part
    role: _Role
    rows: int
    row_size: int
    row_values: int
    seekable: bool

    def parts(self) -> Iterator[Part]:
        return raw_images.row_ranges(self.file, self.rows, self.row_size, self.seekable)


_Pair = dict[_Role, _IdxFile]


class _LabelRange(NamedTuple):
    """The detail of a part of images: the file of their labels, and how many they are."""

    path: str
    size: int
    stamp: str
    rows: int


def is_idx(head: bytes) -> bool:
    """Whether a file's first bytes are an IDX header."""
    return len(head) >= 8 and head[:2] == b"\0\0" and head[2] in _TYPES and 1 <= head[3] <= 4


def read_header(stream: BinaryIO, url: str) -> tuple[np.dtype, tuple[int, ...]]:
    """The type and shape of the array that a stream starts with."""
    magic = stream.read(4)
    if len(magic) == 4 and not is_idx(magic + bytes(4)):
        raise DataError(
            f"{url} has a wrong magic number: 0x{magic.hex()}. IDX images start with 0x00000803 and labels "
            "with 0x00000801. Fetch the file again."
        )
    sizes = stream.read(4 * magic[3]) if len(magic) == 4 else b""
    if not sizes or len(sizes) < 4 * magic[3]:
        raise DataError(f"{url} is cut short: it ends inside its header. Fetch or copy it again.")
    return np.dtype(_TYPES[magic[2]]), struct.unpack(f">{magic[3]}I", sizes)


def _wrong_size(url: str, found: int, promised: int) -> DataError:
    cause = "is cut short" if found < promised else "is too long"
    return DataError(
        f"{url} {cause}: it has {found:,} bytes of data, and its header promises {promised:,}. Fetch or copy it again."
    )


@dataclass(frozen=True)
class IdxReader(ManyItemReader):
    """Reads ranges of a file of images, and the same rows of its labels."""

    limits: LimitSettings

    def rows(self, part: Part) -> Iterator[Rows]:
        labels, url = self._labels(part) if part.detail else None, self.folder.url(part.name)
        with open_data(self.folder, part, self.limits) as stream:
            _, (count, *shape) = read_header(stream, url)
            size = math.prod(shape)
            skip(stream, part.start)
            step, stop = raw_images.rows_at_once(size), part.stop // size
            for row in range(part.first - 1, stop, step):
                images = empty_bytes(min(step, stop - row) * size).reshape(-1, *[*shape, 1][:3])
                got = stream.readinto(images.reshape(-1).data)  # type: ignore[attr-defined]
                if got < images.size:
                    raise _wrong_size(url, row * size + got, count * size)
                positions = np.arange(row, row + len(images)) + 1
                some = None if labels is None else pa.array(labels[positions - part.first])
                yield Rows(positions, raw_images.raw_bodies(images), some)
            if stop == count and (extra := content_size(stream)):
                raise _wrong_size(url, count * size + extra, count * size)

    def slab(self, part: Part) -> RawImageFile | None:
        with open_data(self.folder, part, self.limits) as stream:
            _, (_, *shape) = read_header(stream, self.folder.url(part.name))
            return RawImageFile.at(stream, self.folder, part.path, (*shape, 1)[:3])

    def _labels(self, part: Part) -> np.ndarray:
        detail = part.detail_as(_LabelRange)
        file = Part(detail.path, detail.size, detail.stamp)
        with open_data(self.folder, file, self.limits) as stream:
            kind, (_, *shape) = read_header(stream, self.folder.url(file.name))
            columns = math.prod(shape)
            skip(stream, (part.first - 1) * columns * kind.itemsize)
            data = stream.read(detail.rows * columns * kind.itemsize)
        self.check_unchanged(file.path, file.stamp)
        return np.frombuffer(data, kind).reshape(-1, columns)[:, 0].astype(np.int64)


def survey(listing: Listing, surveyor: Surveyor) -> Survey:
    """Survey IDX files: pair each file of images with its file of labels."""
    config, folder = surveyor.config, listing.folder
    raw_images.refuse_groups(config, "IDX files")
    pairs = _pairs(listing, config)
    parts: list[Part] = []
    for pair in pairs:
        if surveyor.needs_labels:
            parts += _labelled_parts(pair, folder)
        elif "images" in pair:
            parts += pair["images"].parts()
    notes = []
    if surveyor.needs_labels:
        _require_one_set(pairs, listing, surveyor)
        for labels in (pair["labels"] for pair in pairs if pair["labels"].row_values > 1):
            _refuse_one_hot(labels, listing, config.limits)
            notes.append(f"{labels.file.name} has {labels.row_values} columns. The labels are the first.")
    used = [array.file for pair in pairs for array in pair.values()]
    return Survey(
        IdxReader(folder, config.limits),
        Parts.of(parts),
        raw_images.raw_layout(True),
        skipped=listing.names_except(used),
        notes=tuple(notes),
    )


def _pairs(listing: Listing, config: Config) -> list[_Pair]:
    """Files belong together if their names differ only in the words for their role and format."""
    found = [file for file in listing.files if NAME.search(file.path) or is_idx(head_of(listing.folder, file, 4096))]
    pairs: dict[str, _Pair] = {}
    for file in with_splits(found, listing, config):
        array = _measure(listing, file, config.limits)
        stem = re.sub(r"images?|labels?|idx\d?([-._]?int)?|ubyte|\.(gz|bz2|xz|zst)$|[-._]", "", file.path.lower())
        pair = pairs.setdefault(stem, {})
        if array.role in pair:
            _require_twins(listing, pair[array.role].file, file, config.limits)
        else:
            pair[array.role] = array
    return list(pairs.values())


def _labelled_parts(pair: _Pair, folder: Folder) -> Iterator[Part]:
    if len(pair) < 2:
        (alone,) = pair.values()
        missing = "labels" if alone.role == "images" else "images"
        raise DataError(
            f"{folder.url(alone.file.name)} has no file of {missing} to go with it. "
            "Give the folder that holds both, named like train-images-idx3-ubyte and train-labels-idx1-ubyte."
        )
    images, labels = pair["images"], pair["labels"]
    if images.rows != labels.rows:
        raise DataError(
            f"{folder.url(images.file.name)} has {images.rows:,} images, but {folder.url(labels.file.name)} has "
            f"{labels.rows:,} labels. The counts must be equal: check that the files belong together."
        )
    for part in images.parts():
        rows = (part.stop - part.start) // images.row_size
        yield part.with_detail(_LabelRange(labels.file.path, labels.file.size, labels.file.stamp, rows))


def _require_one_set(pairs: list[_Pair], listing: Listing, surveyor: Surveyor) -> None:
    """Refuse pairs whose names differ in more than a split and a number: each set numbers its own classes."""
    sets: dict[tuple[str, ...], list[_Pair]] = {}
    for pair in pairs:
        name = tuple(word for word in words_in(pair["images"].file.path) if word not in (*SPLIT_WORDS, *_FORMAT_WORDS))
        sets.setdefault(name, []).append(pair)
    if len(sets) < 2:
        return
    limits = surveyor.config.limits
    labels = {
        frozenset(label for pair in some for label in np.unique(_all_labels(pair["labels"], listing, limits)[:, 0]))
        for some in sets.values()
    }
    whole = sum(len({pair["images"].file.split for pair in some}) > 1 for some in sets.values())
    # Arrivals such as monday and tuesday have the same labels. So have MNIST and Fashion-MNIST, but each has splits.
    if len(labels) == 1 and (whole < 2 or surveyor.earlier):
        return
    names = " and ".join("-".join(name) or some[0]["images"].file.name for name, some in sets.items())
    raise DataError(
        f"{listing.location} holds {len(sets)} sets of IDX files, {names}, whose labels may stand for different "
        "classes. Choose one with a glob, or drop the others with source.exclude. If they do share their classes, "
        "name them alike but for a number."
    )


def _refuse_one_hot(labels: _IdxFile, listing: Listing, limits: LimitSettings) -> None:
    values = _all_labels(labels, listing, limits)
    if len(values) and np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all():
        raise DataError(
            f"{listing.folder.url(labels.file.name)} holds one-hot labels. Save the class of each image as one number."
        )


def _all_labels(labels: _IdxFile, listing: Listing, limits: LimitSettings) -> np.ndarray:
    with open_data(listing.folder, labels.file, limits) as stream:
        kind, _ = read_header(stream, listing.folder.url(labels.file.name))
        return np.frombuffer(stream.read(), kind).reshape(-1, labels.row_values)


def _measure(listing: Listing, file: Part, limits: LimitSettings) -> _IdxFile:
    url = listing.folder.url(file.name)
    with open_data(listing.folder, file, limits) as stream:
        kind, (count, *shape) = read_header(stream, url)
        name = file.path.rpartition("/")[2].lower()
        wide_labels = len(shape) == 1 and "label" in name
        role: _Role = "images" if (shape and not wide_labels) or "idx3" in name else "labels"
        pixels = kind == np.uint8 and len(shape) >= 2 and shape[2:] in ([], [1], [3], [4])
        if role == "images" and not pixels:
            raise DataError(
                f"{url} has a wrong magic number for images: it holds {kind.name} values of shape "
                f"{(count, *shape)}. Images are uint8, of shape (count, height, width)."
            )
        size = math.prod(shape) * kind.itemsize
        raw_images.check_record_size(url, size, limits)
        # Compressed images are measured as they are read, so that they are unpacked only once.
        if (stream.seekable() or role == "labels" or not count) and (found := content_size(stream)) != count * size:
            raise _wrong_size(url, found, count * size)
        return _IdxFile(file, role, count, size, math.prod(shape), stream.seekable())


def _require_twins(listing: Listing, one: Part, other: Part, limits: LimitSettings) -> None:
    """People unpack a file and keep the packed one too. That is one file, not twice the data."""
    with open_data(listing.folder, one, limits) as left, open_data(listing.folder, other, limits) as right:
        while (block := left.read(1 << 20)) == right.read(1 << 20):
            if not block:
                return
    raise DataError(
        f"{listing.folder.url(one.name)} and {other.name} stand for the same file but differ. "
        "Remove one, or drop it with source.exclude."
    )
