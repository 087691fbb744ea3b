"""A record's further images, masks and recordings, which are decoded when `columns` names them.

A version's statistics know only how many bytes such files have. So their size, depth and rate are taken from its
first records, which are the same for every worker.
"""

import io
import math
from collections import Counter
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
from PIL import Image

from shardmill.errors import ConfigError
from shardmill.feed.augment import Draws
from shardmill.feed.decoding import parts
from shardmill.feed.geometry import covering_areas, padded_sizes
from shardmill.feed.pixels import ImageAreas, Painter
from shardmill.feed.request import Request
from shardmill.feed.tensors import Arrays, Decoded, PendingBatch, Spec, Tensors
from shardmill.modalities.audio import waveform
from shardmill.modalities.base import AudioShape, ImageShape
from shardmill.modalities.pictures import stored_shape
from shardmill.modalities.registry import modality_of
from shardmill.modalities.table import MISSING_SUFFIX
from shardmill.records.png import png_pixels
from shardmill.records.tables import tables_of
from shardmill.schema.features import Layout
from shardmill.schema.splits import SPLITS
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest, Shard
from shardmill.targets.masks import IGNORED

_SAMPLED = 64  # Records.
_JOB_FILES = 16


def with_named_files(tensors: Tensors, folder: Folder, manifest: Manifest, request: Request) -> Tensors:
    """A version's usual inputs, and the files among the request's `columns` that need decoding."""
    if not manifest.reading.files:
        return tensors
    splits = SPLITS if request.split in SPLITS else [request.split]  # Unlabelled records have another layout.
    shards = tuple(shard for split in splits for shard in manifest.splits[split])
    files: dict[str, _ImageFeature | _AudioFeature] = {}
    for name in request.columns:
        sample = partial(_sample, folder, shards, manifest.layout, name)
        if (kind := manifest.reading.files.get(name)) == "audio":
            files[name] = _AudioFeature(name, manifest, request, sample(_sound_shape))
        elif kind in ("image", "mask"):
            files[name] = _ImageFeature(name, manifest, request, sample(_picture_shape))
    return _WithFiles(tensors, files, manifest) if files else tensors


def decoded_files(files: pa.ChunkedArray, name: str, manifest: Manifest, request: Request) -> np.ndarray:
    """The files of records that are in no version, as a feed with the model's shapes would give them."""
    kind = _AudioFeature if manifest.reading.files[name] == "audio" else _ImageFeature
    arrays, jobs = kind(name, manifest, request, ()).begin(files)
    for job in jobs:
        job()
    return np.asarray(arrays[name])


@lru_cache(maxsize=32)
def _sample(
    folder: Folder, shards: tuple[Shard, ...], layout: Layout, name: str, shape_of: Callable[[bytes], tuple[int, ...]]
) -> tuple[tuple[int, ...], ...]:
    """The shapes of a feature's files in the first records. It reads on until it has found one."""
    shapes: list[tuple[int, ...]] = []
    records = 0
    for table in (table for shard in shards for table in tables_of(folder, shard, layout)):
        shapes += map(shape_of, table[name].drop_null()[:_SAMPLED].to_pylist())
        records += len(table)
        if shapes and records >= _SAMPLED:
            break
    return tuple(shapes)


def _picture_shape(data: bytes) -> ImageShape:
    image = Image.open(io.BytesIO(data), formats=["JPEG", "PNG"])
    return ImageShape(image.height, image.width, 1 if image.mode == "L" else 3)


def _sound_shape(data: bytes) -> AudioShape:
    import soundfile

    found = soundfile.info(io.BytesIO(data))
    return AudioShape(found.samplerate, found.frames)


class _ImageFeature:
    """A feature of images or masks. They cover their canvas or are padded, as the record's main image does."""

    def __init__(self, name: str, manifest: Manifest, request: Request, sample: tuple[tuple[int, ...], ...]) -> None:
        self._name, self._request, self._painter = name, request, Painter(encoded=True)
        self._is_mask = manifest.reading.files[name] == "mask"
        if moving := [kind for kind in request.augment if kind != "colour"]:
            raise ConfigError(
                f"feed: the augmentation {moving[0]!r} would move the main image and not {name!r}, so the two would "
                "no longer line up. Leave it out of augment, and apply it to both in your own code."
            )
        if size := request.image_size:
            self._size = tuple(size) if isinstance(size, tuple | list) else (size, size)
        elif modality_of(manifest.layout).image_shape(manifest) and not stored_shape(manifest):
            raise _needs_size(f"the images of {manifest.reference} differ in size, and {name!r} must line up with them")
        elif not sample:
            raise _needs_size(f"no record of the {request.split} split has a file in {name!r} to take a size from")
        else:
            self._size = sample[0][:2]
            for shape in sample:
                self._check_size(shape[:2])
        depth = request.depth or max((shape[2] for shape in sample), default=3)
        self._shape = self._size if self._is_mask else (*self._size, depth)
        self.spec = Spec("uint8", self._shape)

    def _check_size(self, size: tuple[int, ...]) -> None:
        if not self._request.image_size and size != self._size:
            raise _needs_size(f"the files of {self._name!r} differ in size, such as {self._size} and {size}")

    def begin(self, files: pa.ChunkedArray) -> PendingBatch:
        """A batch of them. Where there is no file, an image is black and a mask is ignored."""
        batch = np.full((len(files), *self._shape), IGNORED if self._is_mask else 0, np.uint8)
        stretches = parts(len(files), _JOB_FILES)
        return PendingBatch({self._name: batch}, [partial(self._fill, batch[rows], files[rows]) for rows in stretches])

    def _fill(self, canvases: np.ndarray, files: pa.ChunkedArray) -> None:
        for at, (canvas, data) in enumerate(zip(canvases, files.to_pylist(), strict=True)):
            if data is None:
                continue
            self._check_size(size := _picture_shape(data)[:2])
            stored, (rows, columns) = np.array([size]), self._size
            if self._request.scaling == "pad":
                areas, (rows, columns) = np.array([[0, 0, *size]]), padded_sizes(stored, rows, columns)[0].tolist()
            else:
                areas = covering_areas(stored, rows, columns, Draws((), np.zeros(1, np.uint64)))
            if self._is_mask:
                top, left, bottom, right = areas[0].tolist()
                ids = Image.fromarray(png_pixels(data)[..., 0])
                canvas[:rows, :columns] = ids.resize(
                    (columns, rows), Image.Resampling.NEAREST, (left, top, right, bottom)
                )
            else:
                cuts = ImageAreas(files[at : at + 1], stored, areas, np.zeros(1, bool))
                self._painter.paint([canvas[:rows, :columns]], cuts)


def _needs_size(cause: str) -> ConfigError:
    return ConfigError(f"feed: {cause}. Give image_size, such as image_size=224.")


class _AudioFeature:
    """A feature of recordings. Beside a main recording they have its rate, and at least its length.

    A model's shape holds for all of them.
    """

    def __init__(self, name: str, manifest: Manifest, request: Request, sample: tuple[tuple[int, ...], ...]) -> None:
        rates = Counter(rate for rate, _ in sample)
        own = AudioShape(max(rates, key=rates.__getitem__, default=1), 1)
        self._name, self._least = name, modality_of(manifest.layout).audio_shape(manifest) or own
        self._shape = request.audio_shape
        self.spec = Spec("float32", (self._shape.samples if self._shape else None,))

    def begin(self, files: pa.ChunkedArray) -> PendingBatch:
        """A batch of them, with silence after each one's end, and where there is no file."""
        wavs, (rate, least) = files.to_pylist(), self._least
        lengths = [math.ceil(samples * rate / own) for own, samples in map(_sound_shape, filter(None, wavs))]
        shape = self._shape or AudioShape(rate, max([least, *lengths]))
        batch = np.zeros((len(wavs), shape.samples), np.float32)

        def fill(rows: slice) -> None:
            for row, wav in zip(batch[rows], wavs[rows], strict=True):
                signal = waveform(wav, shape) if wav else row
                row[: len(signal)] = signal

        return PendingBatch({self._name: batch}, [partial(fill, rows) for rows in parts(len(wavs), _JOB_FILES)])


class _WithFiles(Decoded):
    """The `usual` inputs and some decoded files. A file that some records lack gets a column that marks them."""

    named = True

    def __init__(self, usual: Tensors, files: dict[str, _ImageFeature | _AudioFeature], manifest: Manifest) -> None:
        self._usual, self._files = usual, files
        self._marks = {name + MISSING_SUFFIX: name for name in files if manifest.statistics[name].nulls}
        self.specs = usual.specs | {name: file.spec for name, file in files.items()}
        self.specs |= dict.fromkeys(self._marks, Spec("bool"))

    def arrays(self, table: pa.Table) -> Arrays:
        return self._usual.arrays(table) | {name: table.select([name]) for name in self._files}

    def begin(self, arrays: Arrays, keys: np.ndarray) -> PendingBatch:
        if isinstance(self._usual, Decoded):
            made, jobs = self._usual.begin(arrays, keys)
        else:
            made, jobs = {name: arrays[name] for name in self._usual.specs}, []
        for name, file in self._files.items():
            work = file.begin(arrays[name][name])
            made |= work.arrays  # In place, since the usual inputs' jobs may yet add to it.
            jobs = [*jobs, *work.jobs]
        made |= {mark: arrays[name][name].is_null().to_numpy().copy() for mark, name in self._marks.items()}
        return PendingBatch(made, jobs)
