"""Batches of images. The feed and `predict` both use this, so a model sees the same pixels from either."""

import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import ClassVar

import numpy as np
import pyarrow as pa

from shardmill.feed import augment, pixels
from shardmill.feed.augment import Draws
from shardmill.feed.decoding import decoded_table, parts
from shardmill.feed.geometry import covering_areas, padded_placement
from shardmill.feed.request import Request
from shardmill.feed.tensors import LABEL, Arrays, Batcher, Decoded, Spec, Tensors, Work
from shardmill.modalities.base import ImageShape, Scaling
from shardmill.modalities.pictures import Pictures, stored_shape
from shardmill.modalities.raw_image import has_one_depth
from shardmill.modalities.registry import modality_of
from shardmill.records.arrays import BINARY, each, empty_bytes, flat, whole
from shardmill.schema.features import Feature
from shardmill.storage.manifest import Manifest
from shardmill.targets.registry import target_of
from shardmill.targets.spatial import SpatialTarget

Canvases = np.ndarray | list[np.ndarray]

_SIZES = "\0\0sizes"
_JOB_PIXELS = 16 * 224 * 224  # A thread fills so much of a batch at a time.
_READERS: dict[str, pixels.Reader] = {"image": pixels.photo, "image_raw": pixels.raw}


def scaling_for(manifest: Manifest) -> Scaling:
    """How a version's images are scaled, unless a model that was trained otherwise is to read them."""
    return "pad" if isinstance(target_of(manifest), SpatialTarget) else "cover"


class PhotoBatcher(Batcher[ImageShape]):
    """A batch is uint8 `[batch, height, width, depth]`, from JPEG and PNG files."""

    feature: ClassVar[str] = "image"

    def tensors(self, manifest: Manifest, request: Request) -> Tensors:
        shape = _shape_for(manifest, request)
        if isinstance(target := target_of(manifest), SpatialTarget):
            return _Padded(self.feature, shape, request.augment, target)
        return _SCALED[request.scaling](self.feature, shape, request.augment)

    def raw_batches(
        self, table: pa.Table, inputs: Sequence[Feature], shape: ImageShape, scaling: Scaling
    ) -> Iterator[np.ndarray]:
        return decoded_table(_SCALED[scaling](self.feature, shape, ()), table, Pictures.scoring_batch)


class RawImageBatcher(PhotoBatcher):
    """Raw pixels are handed on as they are, unless they need scaling or other channels."""

    feature = "image_raw"

    def tensors(self, manifest: Manifest, request: Request) -> Tensors:
        shape = _shape_for(manifest, request)
        if shape != stored_shape(manifest) or not has_one_depth(manifest) or "resized_crop" in request.augment:
            return super().tensors(manifest, request)
        return _AugmentedPixels(self.feature, shape, request.augment) if request.augment else _Pixels(shape)


def _shape_for(manifest: Manifest, request: Request) -> ImageShape:
    shape = modality_of(manifest.layout).image_shape(manifest, request.image_size, request.depth)
    assert shape
    return shape


class _Pixels(Tensors):
    """Raw images of one shape need no decoding: their bytes, end to end, are the batch."""

    def __init__(self, shape: ImageShape) -> None:
        self._shape = shape
        self.specs = {"image": Spec("uint8", shape)}

    def arrays(self, table: pa.Table) -> Arrays:
        return {"image": _stacked(table["image_raw"], self._shape)}


def _stacked(raw: pa.ChunkedArray, shape: ImageShape) -> np.ndarray:
    return flat(whole(raw).cast(BINARY))[0].reshape(-1, *shape)


class _Covering(Decoded):
    """Images that fill their canvas. `feature` holds their bytes."""

    def __init__(self, feature: str, shape: ImageShape, kinds: Sequence[str]) -> None:
        self._feature, self._shape, self._kinds = feature, shape, kinds
        self.specs = {"image": Spec("uint8", shape)}

    def arrays(self, table: pa.Table) -> Arrays:
        return {"image": table, _SIZES: np.stack([table["height"].to_numpy(), table["width"].to_numpy()], axis=1)}

    def begin(self, arrays: Arrays, keys: np.ndarray) -> Work:
        files, stored, draws = arrays["image"][self._feature], arrays[_SIZES], Draws(self._kinds, keys)
        height, width, _ = self._shape
        images, areas = self._canvases(len(keys)), covering_areas(stored, height, width, draws)
        shifts, flips, colours = draws.shifts(height, width), draws.flips(), draws.colours()

        def job(rows: slice) -> None:
            self._fill(images[rows], files[rows], stored[rows], areas[rows])
            if self._kinds:
                started = time.thread_time()
                augment.shift(images[rows], shifts[rows])
                augment.flip(images[rows], flips[rows])
                if colours is not None:
                    augment.recolour(images[rows], colours[rows])
                self.augmenting += time.thread_time() - started

        return Work({"image": images}, [partial(job, rows) for rows in self._parts(len(keys))])

    def _canvases(self, count: int) -> np.ndarray:
        height, width, depth = self._shape
        return empty_bytes(count * height * width * depth).reshape(count, *self._shape)

    def _parts(self, count: int) -> list[slice]:
        return parts(count, _JOB_PIXELS // (self._shape.height * self._shape.width))

    def _fill(self, canvases: Canvases, files: pa.ChunkedArray, stored: np.ndarray, areas: np.ndarray) -> None:
        read, depth = _READERS[self._feature], self._shape.depth
        factors = pixels.shrink_factors(areas, np.array([canvas.shape[:2] for canvas in canvases]))
        plans = zip(stored.tolist(), areas.tolist(), factors.tolist(), strict=True)
        for canvas, data, ((height, width), area, most) in zip(
            canvases, each(whole(files).cast(BINARY)), plans, strict=True
        ):
            decoded, factor = read(data, height, width, depth, most)
            # libjpeg rounds a shrunk size up. Scaling only the part that is image keeps the pixels under their labels.
            pixels.paint(canvas, decoded, area if factor == 1 else [edge / factor for edge in area])


class _AugmentedPixels(_Covering):
    """Raw images of the canvas's shape."""

    def _fill(self, canvases: Canvases, files: pa.ChunkedArray, stored: np.ndarray, areas: np.ndarray) -> None:
        canvases[:] = _stacked(files, self._shape)


class _ByTensorFlow(_Covering):
    """Images as the models of release 0.1 saw them."""

    def __init__(self, feature: str, shape: ImageShape, kinds: Sequence[str]) -> None:
        from shardmill.feed.tensorflow_scaling import scaler

        super().__init__(feature, shape, kinds)
        self._scaled = scaler(feature, shape)

    def _fill(self, canvases: Canvases, files: pa.ChunkedArray, stored: np.ndarray, areas: np.ndarray) -> None:
        canvases[:] = self._scaled(files.to_pylist(), stored.astype(np.int32)).numpy()


class _Padded(_Covering):
    """Photos that fit their canvas, with the labels of a spatial target or with none. Both move together."""

    def __init__(
        self, feature: str, shape: ImageShape, kinds: Sequence[str], target: SpatialTarget | None = None
    ) -> None:
        super().__init__(feature, shape, kinds)
        self._target = target
        labels = target.label_arrays(shape.height, shape.width) if target else {}
        self.specs |= {LABEL + name: Spec(*array) for name, array in labels.items()}

    def begin(self, arrays: Arrays, keys: np.ndarray) -> Work:
        records, stored, draws, target = arrays["image"], arrays[_SIZES], Draws(self._kinds, keys), self._target
        labelled = target.labelled_areas(records) if target else np.tile([0.0, 0.0, 1.0, 1.0], (len(keys), 1))
        placement = padded_placement(stored, self._shape.height, self._shape.width, draws, labelled)
        covered, areas, colours = placement.on_canvas(), placement.in_view() * np.tile(stored, 2), draws.colours()
        images = self._canvases(len(keys))
        made = {"image": images}

        def place_photos(rows: slice) -> None:
            images[rows] = 0
            places = zip(images[rows], covered[rows].tolist(), strict=True)
            photos = [image[top:bottom, left:right] for image, (top, left, bottom, right) in places]
            self._fill(photos, records[self._feature][rows], stored[rows], areas[rows])
            started = time.thread_time()
            for at, photo in enumerate(photos if self._kinds else (), rows.start):
                augment.flip(photo[None], placement.flipped[at : at + 1])
                if colours is not None:
                    augment.recolour(photo[None], colours[at : at + 1])
            self.augmenting += time.thread_time() - started

        def place_labels() -> None:
            assert target
            made.update({LABEL + name: array for name, array in target.placed_labels(records, placement).items()})

        jobs = [partial(place_photos, rows) for rows in self._parts(len(keys))]
        return Work(made, [place_labels, *jobs] if target else jobs)


_SCALED = {"cover": _Covering, "pad": _Padded, "tensorflow": _ByTensorFlow}
