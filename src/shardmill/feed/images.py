"""Batches of images. The feed and `predict` both use this, so a model sees the same pixels from either."""

import math
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from shardmill.feed import augment
from shardmill.feed.augment import Draws
from shardmill.feed.decoding import decoded_table, parts
from shardmill.feed.geometry import covering_areas, padded_placement
from shardmill.feed.pixels import ImageAreas, Painter
from shardmill.feed.request import Request
from shardmill.feed.tensors import LABEL, Arrays, Batcher, Decoded, PendingBatch, Spec, Tensors
from shardmill.modalities.base import ImageShape, Scaling
from shardmill.modalities.pictures import Pictures, stored_shape
from shardmill.modalities.raw_image import has_one_depth
from shardmill.modalities.registry import modality_of
from shardmill.records.arrays import BINARY, empty_bytes, flat, whole
from shardmill.schema.features import Feature
from shardmill.storage.manifest import Manifest
from shardmill.targets.registry import target_of
from shardmill.targets.spatial import SpatialTarget

_SIZES = "\0\0sizes"
_JOB_PIXELS = 32 * 224 * 224  # A thread fills so much of a batch at a time.
_LARGE_BATCH = 500e6  # Bytes.


def scaling_for(manifest: Manifest) -> Scaling:
    """How a version's images are scaled, unless a model that was trained otherwise is to read them."""
    return "pad" if isinstance(target_of(manifest), SpatialTarget) else "cover"


def large_batches(manifest: Manifest, batch_size: int, setting: str) -> str | None:
    """A warning, if batches of images that are not scaled are very large. `setting` is what would scale them."""
    shape = modality_of(manifest.layout).image_shape(manifest)
    records = min(batch_size, max(map(manifest.count, manifest.splits)))
    if shape is None or (size := records * math.prod(shape)) < _LARGE_BATCH:
        return None
    return (
        f"{setting} is not set, so the images stay at {shape.width:,} × {shape.height:,} pixels. A batch of "
        f"{records:,} takes {size / 1e9:.1f} GB, and several are in memory at once. Set {setting}, to 224 for example."
    )


class PhotoBatcher(Batcher[ImageShape]):
    """The batcher of photos. A batch is uint8 `[batch, height, width, depth]`, from JPEG and PNG files."""

    feature: ClassVar[str] = "image"

    def tensors(self, manifest: Manifest, request: Request) -> Tensors:
        shape = _shape_for(manifest, request)
        if isinstance(target := target_of(manifest), SpatialTarget):
            return PaddedPhotos(self.feature, shape, request.augment, target)
        return _SCALED[request.scaling](self.feature, shape, request.augment)

    def raw_batches(
        self, table: pa.Table, inputs: Sequence[Feature], shape: ImageShape, scaling: Scaling
    ) -> Iterator[np.ndarray]:
        return decoded_table(_SCALED[scaling](self.feature, shape, ()), table, Pictures.scoring_batch)


class RawImageBatcher(PhotoBatcher):
    """Batches of raw pixels, which are handed on as they are, unless they need scaling or other channels."""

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
    """Raw images of one shape, which need no decoding: their bytes, end to end, are the batch."""

    def __init__(self, shape: ImageShape) -> None:
        self._shape = shape
        self.specs = {"image": Spec("uint8", shape)}

    def arrays(self, table: pa.Table) -> Arrays:
        return {"image": _stacked(table["image_raw"], self._shape)}


def _stacked(raw: pa.ChunkedArray, shape: ImageShape) -> np.ndarray:
    return flat(whole(raw).cast(BINARY))[0].reshape(-1, *shape)


class CoveringImages(Decoded):
    """Images that fill their canvas. `feature` holds their bytes."""

    def __init__(self, feature: str, shape: ImageShape, kinds: Sequence[str]) -> None:
        self._feature, self._shape, self._kinds = feature, shape, kinds
        self._painter = Painter(encoded=feature == PhotoBatcher.feature)
        self.specs = {"image": Spec("uint8", shape)}

    def arrays(self, table: pa.Table) -> Arrays:
        return {"image": table, _SIZES: np.stack([table["height"].to_numpy(), table["width"].to_numpy()], axis=1)}

    def begin(self, arrays: Arrays, keys: np.ndarray) -> PendingBatch:
        stored, draws = arrays[_SIZES], Draws(self._kinds, keys)
        height, width, _ = self._shape
        areas = covering_areas(stored, height, width, draws)
        cuts = ImageAreas(arrays["image"][self._feature], stored, areas, draws.flips())
        images, shifts, colours = self._canvases(len(keys)), draws.shifts(height, width), draws.colours()

        def job(rows: slice) -> None:
            self._fill(images[rows], cuts.of(rows))
            started = time.perf_counter()
            augment.shift(images[rows], shifts[rows])
            if colours is not None:
                augment.recolour(images[rows], colours[rows])
            self.augmenting += time.perf_counter() - started

        return PendingBatch({"image": images}, [partial(job, rows) for rows in self._parts(len(keys))])

    def _canvases(self, count: int) -> np.ndarray:
        return empty_bytes(count * math.prod(self._shape)).reshape(count, *self._shape)

    def _parts(self, count: int) -> list[slice]:
        return parts(count, _JOB_PIXELS // (self._shape.height * self._shape.width))

    def _fill(self, canvases: Any, cuts: ImageAreas) -> None:
        self._painter.paint(canvases, cuts)


class _AugmentedPixels(CoveringImages):
    """Raw images of the canvas's shape."""

    def _fill(self, canvases: Any, cuts: ImageAreas) -> None:
        canvases[:] = _stacked(cuts.files, self._shape)
        augment.flip(canvases, cuts.flips)


class _ByTensorFlow(CoveringImages):
    """Images that TensorFlow decodes and scales. No training asks for these, so this does not augment."""

    def __init__(self, feature: str, shape: ImageShape, kinds: Sequence[str]) -> None:
        from shardmill.feed.tensorflow_scaling import scaler

        assert not kinds
        super().__init__(feature, shape, kinds)
        self._scaled = scaler(feature, shape)

    def _fill(self, canvases: Any, cuts: ImageAreas) -> None:
        canvases[:] = self._scaled(cuts.files.to_pylist(), cuts.stored.astype(np.int32)).numpy()


class PaddedPhotos(CoveringImages):
    """Photos that fit their canvas, with the labels of a spatial target or with none. Both move together."""

    def __init__(
        self, feature: str, shape: ImageShape, kinds: Sequence[str], target: SpatialTarget | None = None
    ) -> None:
        super().__init__(feature, shape, kinds)
        self._target = target
        labels = target.label_arrays(shape.height, shape.width) if target else {}
        self.specs |= {LABEL + name: Spec(*array) for name, array in labels.items()}

    def begin(self, arrays: Arrays, keys: np.ndarray) -> PendingBatch:
        records, stored, draws, target = arrays["image"], arrays[_SIZES], Draws(self._kinds, keys), self._target
        labelled = target.labelled_areas(records) if target else np.tile([0.0, 0.0, 1.0, 1.0], (len(keys), 1))
        placement = padded_placement(stored, self._shape.height, self._shape.width, draws, labelled)
        cuts = ImageAreas(records[self._feature], stored, placement.in_view() * np.tile(stored, 2), placement.flipped)
        images, covered, colours = self._canvases(len(keys)), placement.on_canvas(), draws.colours()
        made = {"image": images}

        def place_photos(rows: slice) -> None:
            images[rows] = 0
            places = zip(images[rows], covered[rows].tolist(), strict=True)
            photos = [image[top:bottom, left:right] for image, (top, left, bottom, right) in places]
            self._fill(photos, cuts.of(rows))
            if colours is not None:
                started = time.perf_counter()
                augment.recolour(images[rows], colours[rows], covered[rows])
                self.augmenting += time.perf_counter() - started

        def place_labels() -> None:
            assert target
            made.update({LABEL + name: array for name, array in target.placed_labels(records, placement).items()})

        jobs = [partial(place_photos, rows) for rows in self._parts(len(keys))]
        return PendingBatch(made, [place_labels, *jobs] if target else jobs)


_SCALED = {"cover": CoveringImages, "pad": PaddedPhotos, "tensorflow": _ByTensorFlow}
