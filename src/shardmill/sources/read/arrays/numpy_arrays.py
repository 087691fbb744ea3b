"""NumPy's .npy and .npz files. Headers and values are read directly, so nothing is ever unpickled."""

import contextlib
import math
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from tokenize import TokenError
from typing import BinaryIO, NamedTuple, cast

import numpy as np
import pyarrow as pa

from shardmill.errors import ConfigError, DataError
from shardmill.records.encode import encode_features
from shardmill.schema.features import Feature, Layout
from shardmill.schema.settings import Config, LimitSettings
from shardmill.schema.splits import NO_SPLIT
from shardmill.sources.base import ManyItemReader, Rows, Survey
from shardmill.sources.files import streams
from shardmill.sources.files.listing import Listing
from shardmill.sources.files.paths import split_in, with_splits
from shardmill.sources.media import raw_images
from shardmill.sources.parts import Part, Parts
from shardmill.sources.slabs import RawImageFile
from shardmill.sources.surveyor import Surveyor
from shardmill.storage.folder import Folder

MAGIC = b"\x93NUMPY"
_LABEL_WORDS = {"y", "label", "labels", "target", "targets", "class", "classes"}


class Array(NamedTuple):
    """One array: an .npy file, or a `member` of an .npz."""

    file: Part
    member: str
    shape: tuple[int, ...]
    dtype: np.dtype
    is_one_row: bool = False
    """Whether `shape` has an axis in front that the file lacks."""

    @property
    def name(self) -> str:
        """What the user calls it: the member's or the file's name, without `.npy`."""
        return self.member.removesuffix(".npy") or re.sub(r"\.npy.*", "", self.file.name.rpartition("/")[2])

    @property
    def words(self) -> list[str]:
        """The words and numbers of its name, in lower case."""
        return re.findall(r"[a-z]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", self.name).lower())


class _Pair(NamedTuple):
    """An array of inputs, and that of their labels."""

    inputs: Array
    labels: Array | None


class _Detail(NamedTuple):
    """What a part's reader must know: its member of an .npz, the bytes of a row, and where its labels are."""

    member: str
    row_size: int
    labels_path: str | None = None
    labels_size: int = 0
    labels_stamp: str = ""
    labels_member: str = ""
    is_one_row: bool = False


class _NpyHeader(NamedTuple):
    """What an array's header says. A `fortran` array lies column by column."""

    shape: tuple[int, ...]
    fortran: bool
    dtype: np.dtype


@contextlib.contextmanager
def _opened(folder: Folder, file: Part, member: str, limits: LimitSettings) -> Iterator[tuple[BinaryIO, _NpyHeader]]:
    """An array's header, and a stream that stands at its first value."""
    url = f"{folder.url(file.name)} {member}".strip()
    with streams.open_data(folder, file, limits) as stream, streams.unpacking(url):
        if member:
            archive = zipfile.ZipFile(stream)
            if archive.getinfo(member).file_size > streams.expansion_limit(file.size, limits):
                raise streams.too_expansive(url, limits)
            stream = cast(BinaryIO, archive.open(member))
        try:
            old = np.lib.format.read_magic(stream) == (1, 0)
            read_header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
            header = _NpyHeader(*read_header(stream))
        except (ValueError, SyntaxError, TokenError) as error:
            raise DataError(f"{url} is not a NumPy array: {error}.") from error
        if header.dtype.kind not in "biufUS":
            raise DataError(
                f"{url} holds {'pickled objects, which are never loaded' if header.dtype.hasobject else header.dtype}. "
                "Save plain arrays of numbers or strings, or a table as Parquet."
            )
        yield stream, header


@dataclass(frozen=True)
class ArrayReader(ManyItemReader):
    """Reads ranges of an array's rows, and the same rows of its labels."""

    limits: LimitSettings
    layout: Layout
    channels_first: bool

    def _blocks(self, file: Part, member: str, rows: range, is_one_row: bool = False) -> Iterator[np.ndarray]:
        with _opened(self.folder, file, member, self.limits) as (stream, (shape, fortran, dtype)):
            shape = (1, *shape) if is_one_row else shape
            size = math.prod(shape[1:]) * dtype.itemsize

            def take(count: int) -> np.ndarray:
                data = b"".join(stream.read(min(1 << 26, count * size - at)) for at in range(0, count * size, 1 << 26))
                if len(data) < count * size:
                    raise DataError(f"{self.folder.url(file.name)} is cut short. Fetch or copy it again.")
                return np.frombuffer(data, dtype).reshape((count, *shape[1:]), order="F" if fortran else "C")

            whole = take(shape[0]) if fortran else None  # Its rows are spread over the whole file.
            streams.skip(stream, 0 if fortran else rows.start * size)
            for row in rows:
                count = min(rows.step, rows.stop - row)
                yield take(count) if whole is None else whole[row : row + count]
        self.check_unchanged(file.path, file.stamp)

    def rows(self, part: Part) -> Iterator[Rows]:
        detail = part.detail_as(_Detail)
        size = detail.row_size
        rows = range(part.start // size, part.stop // size, raw_images.rows_at_once(size))
        labels: Iterator[np.ndarray | None] = (None for _ in rows)
        if detail.labels_path is not None:
            file = Part(detail.labels_path, detail.labels_size, detail.labels_stamp)
            labels = self._blocks(file, detail.labels_member, rows)
        for row, block, label in zip(
            rows, self._blocks(part, detail.member, rows, detail.is_one_row), labels, strict=True
        ):
            yield Rows(np.arange(len(block)) + row + 1, self._bodies(block), self._labels(label, part))

    def slab(self, part: Part) -> RawImageFile | None:
        if self.layout.kind != "raw_image" or part.detail_as(_Detail).member:
            return None
        with _opened(self.folder, part, "", self.limits) as (stream, (shape, fortran, _)):
            channels_first = self.channels_first and len(shape) == 4
            return (
                None
                if fortran
                else RawImageFile.at(stream, self.folder, part.path, (*shape[1:], 1)[:3], 0, channels_first)
            )

    def _bodies(self, block: np.ndarray) -> pa.Array:
        if self.layout.kind == "raw_image":
            if block.ndim == 3:
                return raw_images.raw_bodies(block[..., None])
            return raw_images.raw_bodies(block.transpose(0, 2, 3, 1) if self.channels_first else block)
        values = pa.array(block.reshape(-1).astype(block.dtype.newbyteorder("=")), from_pandas=False)
        try:
            return encode_features(self.layout.body, {"x": pa.FixedSizeListArray.from_arrays(values, block[0].size)})
        except pa.ArrowInvalid as error:
            raise DataError(f"{self.folder.url()} holds a number that int64 cannot: {error}.") from error

    def _labels(self, block: np.ndarray | None, part: Part) -> pa.Array | None:
        if block is None:
            return None
        block = block.reshape(len(block), -1)
        if block.shape[1] > 1:
            if block.dtype.kind in "US" or not (np.isin(block, (0, 1)).all() and (block.sum(axis=1) == 1).all()):
                raise DataError(f"The labels of {self.folder.url(part.name)} are neither one a row nor one-hot.")
            return pa.array(block.argmax(axis=1))
        if block.dtype.kind in "US":
            return pa.array(
                [text.decode(errors="replace") if isinstance(text, bytes) else text for text in block[:, 0].tolist()]
            )
        return pa.array(block[:, 0].astype(np.float64 if block.dtype.kind == "f" else np.int64), from_pandas=True)


def is_npz(folder: Folder, file: Part) -> bool:
    """Whether a file is a zip of nothing but arrays."""
    with contextlib.suppress(zipfile.BadZipFile, OSError), folder.open(file.path) as stream:
        names = zipfile.ZipFile(stream).namelist()
        return bool(names) and all(name.endswith(".npy") and "/" not in name for name in names)
    return file.path.lower().endswith(".npz")


def _arrays(listing: Listing, config: Config) -> Iterator[Array]:
    for file in with_splits(listing.files, listing, config):
        head, members = streams.head_of(listing.folder, file, 4096), []
        if head.startswith(MAGIC) or file.path.endswith(".npy"):
            members = [""]
        elif is_npz(listing.folder, file):
            with listing.folder.open(file.path) as stream, streams.unpacking(listing.folder.url(file.name)):
                members = zipfile.ZipFile(stream).namelist()
        for member in members:
            split = split_in(member) if config.source.splits is not False else NO_SPLIT
            with _opened(listing.folder, file, member, config.limits) as (_, header):
                placed = file if split == NO_SPLIT else file._replace(split=split)
                yield Array(placed, member, header.shape, header.dtype)


def _with_first_axis(array: Array) -> Array:
    """A model may be given a single image. No stack of grey images is as narrow as its channels are few."""
    is_one_image = array.dtype == np.uint8 and len(array.shape) == 3 and array.shape[2] in (1, 3, 4)
    return array._replace(shape=(1, *array.shape), is_one_row=True) if is_one_image else array


def _pair(arrays: list[Array], label: str | None) -> _Pair:
    """The inputs and the labels among the arrays that belong together."""
    names = ", ".join(f"{array.name} {array.shape}" for array in arrays)
    numeric = [array for array in arrays if array.shape and array.dtype.kind not in "US"]
    wanted = set(re.findall(r"[a-z]+|\d+", label.lower())) if label else set()
    labels = [a for a in arrays if a.shape and (wanted <= set(a.words) if label else _LABEL_WORDS & set(a.words))]
    inputs = max((a for a in numeric if a not in labels), key=lambda a: math.prod(a.shape), default=None)
    if inputs is None:
        raise DataError(f"{arrays[0].file.name} has no array of inputs among: {names}.")
    if not labels and not label:
        labels = [array for array in arrays if array is not inputs and array.shape[:1] == inputs.shape[:1]]
    fitting = [array for array in labels if array.shape[0] == inputs.shape[0]]
    if labels and not fitting:
        raise DataError(f"{inputs.file.name}: the inputs and the labels differ in number: {names}.")
    if len(fitting) > 1 or (label and not fitting):
        raise ConfigError(f"Name the array of labels with --label. {inputs.file.name} comes with: {names}.")
    return _Pair(inputs, next(iter(fitting), None))


def _layout(inputs: Array, labelled: bool, setting: bool | None) -> tuple[Layout, bool]:
    """The records' layout, and whether the images' colour planes come first."""
    depths, shape = (1, 3, 4), inputs.shape
    first = len(shape) == 4 and (shape[1] in depths and shape[3] not in depths if setting is None else setting)
    if inputs.dtype == np.uint8 and (len(shape) == 3 or (len(shape) == 4 and shape[1 if first else 3] in depths)):
        return raw_images.raw_layout(labelled), first
    exact = "float64" if inputs.dtype.itemsize > 4 else "float32"
    feature = Feature(name="x", type=exact if inputs.dtype.kind == "f" else "int64", repeated=True)
    return Layout(kind="table", body=(feature,), task="classification" if labelled else None), False


def _pairs(arrays: list[Array], label: str | None) -> list[_Pair]:
    """Arrays belong together if they share an .npz, or a folder and the numbers in their names, and a split."""
    together: dict[object, list[Array]] = {}
    for array in arrays:
        place = array.file.path if array.member else array.file.path.rpartition("/")[0]
        numbers = () if array.member else tuple(word for word in array.words if word.isdigit())
        together.setdefault((place, array.file.split, numbers), []).append(array)
    pairs: list[_Pair] = []
    for some in together.values():
        alike = len({(array.shape[1:], array.dtype) for array in some}) == 1 and len(some[0].shape) > 1
        unlabelled = alike and not label and not any(_LABEL_WORDS & set(array.words) for array in some)
        pairs += [_Pair(array, None) for array in some] if unlabelled else [_pair(some, label)]
    return pairs


def _parts(pair: _Pair, url: str, limits: LimitSettings) -> Iterator[Part]:
    inputs, labels = pair
    count, size = inputs.shape[0], math.prod(inputs.shape[1:]) * inputs.dtype.itemsize
    raw_images.check_record_size(url, size, limits)
    if count * size > streams.expansion_limit(inputs.file.size, limits):
        raise DataError(f"{url} is cut short, or unpacks to more than limits.expansion allows.")
    detail = _Detail(inputs.member, size, is_one_row=inputs.is_one_row)
    if labels:
        file = labels.file
        detail = detail._replace(
            labels_path=file.path, labels_size=file.size, labels_stamp=file.stamp, labels_member=labels.member
        )
    seekable = not inputs.member and inputs.file.size > count * size
    return raw_images.row_ranges(inputs.file.with_detail(detail), count, size, seekable)


def survey(listing: Listing, surveyor: Surveyor) -> Survey:
    """Survey arrays: pair inputs with labels, and tell images from rows of numbers."""
    config, arrays = surveyor.config, list(_arrays(listing, surveyor.config))
    raw_images.refuse_groups(config, "arrays")
    arrays = arrays if surveyor.needs_labels else list(map(_with_first_axis, arrays))
    pairs = _pairs(arrays, config.source.label)
    if not pairs:
        raise DataError(f"{listing.location} holds no .npy or .npz file.")

    first, labelled = pairs[0], any(pair.labels for pair in pairs)
    layout, channels_first = _layout(first.inputs, labelled, config.source.channels_first)
    parts: list[Part] = []
    for pair in pairs:
        inputs, url = pair.inputs, listing.folder.url(pair.inputs.file.name)
        if _layout(inputs, labelled, config.source.channels_first) != (layout, channels_first):
            raise DataError(f"{url}: {inputs.name} is {inputs.dtype} {inputs.shape}, unlike {first.inputs.name}.")
        parts += _parts(pair, url, config.limits)

    used = [array for pair in pairs for array in pair if array]
    notes = [f"Inputs: {first.inputs.name}. Labels: {first.labels.name if first.labels else 'none'} (--label)."]
    if unused := [array.name for array in arrays if array not in used]:
        notes.append(f"These arrays are not stored: {', '.join(unused[:20])}.")
    if layout.kind == "table":
        notes.append("Only uint8 arrays of 3 or 4 dimensions are images. These rows are stored flat, as the list x.")
    return Survey(
        ArrayReader(listing.folder, config.limits, layout, channels_first),
        Parts.of(parts),
        layout,
        numeric_task_open=True,
        skipped=listing.names_except(array.file for array in used),
        notes=tuple(notes),
    )
