"""NumPy's .npy and .npz files. Headers and values are read directly, so nothing is ever unpickled."""

import contextlib
import json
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
from shardmill.sources import raw_images, streams
from shardmill.sources.base import RowReader, Rows, Survey, Surveyor
from shardmill.sources.listing import Listing
from shardmill.sources.parts import Part, Parts
from shardmill.sources.paths import split_in, with_splits
from shardmill.storage.folder import Folder

MAGIC = b"\x93NUMPY"
_LABEL_WORDS = {"y", "label", "labels", "target", "targets", "class", "classes"}


class Array(NamedTuple):
    file: Part
    member: str
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def name(self) -> str:
        return self.member.removesuffix(".npy") or re.sub(r"\.npy.*", "", self.file.name.rpartition("/")[2])

    @property
    def words(self) -> list[str]:
        return re.findall(r"[a-z]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", self.name).lower())


@contextlib.contextmanager
def _opened(
    folder: Folder, file: Part, member: str, limits: LimitSettings
) -> Iterator[tuple[BinaryIO, tuple[int, ...], bool, np.dtype]]:
    url = f"{folder.url(file.name)} {member}".strip()
    with streams.open_data(folder, file, limits) as stream, streams.unpacking(url):
        if member:
            archive = zipfile.ZipFile(stream)
            if archive.getinfo(member).file_size > streams.expansion_limit(file.size, limits):
                raise streams.too_expansive(url, limits)
            stream = cast(BinaryIO, archive.open(member))
        try:
            old = np.lib.format.read_magic(stream) == (1, 0)
            header = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(stream)
        except (ValueError, SyntaxError, TokenError) as error:
            raise DataError(f"{url} is not a NumPy array: {error}.") from error
        if header[2].kind not in "biufUS":
            raise DataError(
                f"{url} holds {'pickled objects, which are never loaded' if header[2].hasobject else header[2]}. "
                "Save plain arrays of numbers or strings, or a table as Parquet."
            )
        yield stream, *header


@dataclass(frozen=True)
class ArrayReader(RowReader):
    limits: LimitSettings
    layout: Layout
    channels_first: bool

    def _slabs(self, file: Part, member: str, rows: range) -> Iterator[np.ndarray]:
        with _opened(self.folder, file, member, self.limits) as (stream, shape, fortran, dtype):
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
        member, size, label_file, label_member = json.loads(part.detail)
        rows = range(part.start // size, part.stop // size, raw_images.rows_at_once(size))
        labels = self._slabs(Part(*label_file), label_member, rows) if label_file else (None for _ in rows)
        for row, slab, label in zip(rows, self._slabs(part, member, rows), labels, strict=True):
            yield Rows(np.arange(len(slab)) + row + 1, self._bodies(slab), self._labels(label, part))

    def _bodies(self, slab: np.ndarray) -> pa.Array:
        if self.layout.kind == "raw_image":
            slab = slab[..., None] if slab.ndim == 3 else slab.transpose(0, 2, 3, 1) if self.channels_first else slab
            return raw_images.raw_bodies(slab)
        values = pa.array(slab.reshape(-1).astype(slab.dtype.newbyteorder("=")), from_pandas=False)
        try:
            return encode_features(self.layout.body, {"x": pa.FixedSizeListArray.from_arrays(values, slab[0].size)})
        except pa.ArrowInvalid as error:
            raise DataError(f"{self.folder.url()} holds a number that int64 cannot: {error}.") from error

    def _labels(self, slab: np.ndarray | None, part: Part) -> pa.Array | None:
        if slab is None:
            return None
        slab = slab.reshape(len(slab), -1)
        if slab.shape[1] > 1:
            if slab.dtype.kind in "US" or not (np.isin(slab, (0, 1)).all() and (slab.sum(axis=1) == 1).all()):
                raise DataError(f"The labels of {self.folder.url(part.name)} are neither one a row nor one-hot.")
            return pa.array(slab.argmax(axis=1))
        if slab.dtype.kind in "US":
            return pa.array(
                [text.decode(errors="replace") if isinstance(text, bytes) else text for text in slab[:, 0].tolist()]
            )
        return pa.array(slab[:, 0].astype(np.float64 if slab.dtype.kind == "f" else np.int64), from_pandas=True)


def is_npz(folder: Folder, file: Part) -> bool:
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
            with _opened(listing.folder, file, member, config.limits) as (_, shape, _, dtype):
                yield Array(file if split == NO_SPLIT else file._replace(split=split), member, shape, dtype)


def _pair(arrays: list[Array], label: str | None) -> tuple[Array, Array | None]:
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
    return inputs, next(iter(fitting), None)


def _layout(inputs: Array, labelled: bool, setting: bool | None) -> tuple[Layout, bool]:
    depths, shape = (1, 3, 4), inputs.shape
    first = len(shape) == 4 and (shape[1] in depths and shape[3] not in depths if setting is None else setting)
    if inputs.dtype == np.uint8 and (len(shape) == 3 or (len(shape) == 4 and shape[1 if first else 3] in depths)):
        return raw_images.raw_layout(labelled), first
    exact = "float64" if inputs.dtype.itemsize > 4 else "float32"
    feature = Feature(name="x", type=exact if inputs.dtype.kind == "f" else "int64", repeated=True)
    return Layout(kind="table", body=(feature,), task="classification" if labelled else None), False


def survey(listing: Listing, surveyor: Surveyor) -> Survey:
    config, arrays = surveyor.config, list(_arrays(listing, surveyor.config))
    raw_images.refuse_groups(config, "arrays")
    together: dict[object, list[Array]] = {}
    for array in arrays:
        place = array.file.path if array.member else array.file.path.rpartition("/")[0]
        numbers = () if array.member else tuple(word for word in array.words if word.isdigit())
        together.setdefault((place, array.file.split, numbers), []).append(array)
    pairs: list[tuple[Array, Array | None]] = []
    for some in together.values():
        alike = len({(array.shape[1:], array.dtype) for array in some}) == 1 and len(some[0].shape) > 1
        unlabelled = alike and not config.source.label and not any(_LABEL_WORDS & set(a.words) for a in some)
        pairs += [(array, None) for array in some] if unlabelled else [_pair(some, config.source.label)]
    if not pairs:
        raise DataError(f"{listing.location} holds no .npy or .npz file.")

    labelled = any(labels for _, labels in pairs)
    layout, channels_first = _layout(pairs[0][0], labelled, config.source.channels_first)
    parts: list[Part] = []
    for inputs, labels in pairs:
        url, size = listing.folder.url(inputs.file.name), math.prod(inputs.shape[1:]) * inputs.dtype.itemsize
        if _layout(inputs, labelled, config.source.channels_first) != (layout, channels_first):
            raise DataError(f"{url}: {inputs.name} is {inputs.dtype} {inputs.shape}, unlike {pairs[0][0].name}.")
        raw_images.check_record_size(url, size, config.limits)
        if inputs.shape[0] * size > streams.expansion_limit(inputs.file.size, config.limits):
            raise DataError(f"{url} is cut short, or unpacks to more than limits.expansion allows.")
        detail = json.dumps([inputs.member, size, labels and labels.file[:3], labels and labels.member])
        plain = not inputs.member and inputs.file.size > inputs.shape[0] * size
        parts += raw_images.row_ranges(inputs.file._replace(detail=detail), inputs.shape[0], size, plain)

    used = [array for pair in pairs for array in pair if array]
    notes = [f"Inputs: {pairs[0][0].name}. Labels: {pairs[0][1].name if pairs[0][1] else 'none'} (--label)."]
    if unused := [array.name for array in arrays if array not in used]:
        notes.append(f"These arrays are not stored: {', '.join(unused[:20])}.")
    if layout.kind == "table":
        notes.append("Only uint8 arrays of 3 or 4 dimensions are images. These rows are stored flat, as the list x.")
    return Survey(
        ArrayReader(listing.folder, config.limits, layout, channels_first),
        Parts.of(parts),
        layout,
        raw_images.declared_classes(listing),
        numeric_task_open=True,
        skipped=listing.names_except(array.file for array in used),
        notes=tuple(notes),
    )
