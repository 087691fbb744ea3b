"""The vectors of images: a backbone's features for photos, and the pixels of images that are too small for one."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, cast

import numpy as np

from shardmill.audit.likeness import THUMBNAIL_SIDE, likeness
from shardmill.audit.records import VersionRecords, kept_features
from shardmill.audit.vectors import PointSpace, Vectors, radius_of, unit_rows
from shardmill.modalities.pictures import Pictures
from shardmill.modalities.registry import modality_of

if TYPE_CHECKING:
    from PIL.Image import Image

_MOST_VALUES, _LEAST_WIDTH = 128 << 20, 64
_PIXEL_SIDE, _ROW_LENGTH = 16, 2.5
_FENCE = 0.5  # Unrelated directions are only 1.41 apart, so not even a stranger lies far out.
_SAME_PIXELS = radius_of(0.995)
_SIMILAR_PHOTO, _SAME_PHOTO = radius_of(0.4), 0.85
_PAIRS_AT_ONCE = 8192


def photo_vectors(records: VersionRecords, rows: np.ndarray, key: str) -> Vectors:
    """The vectors of photos. Features say which show alike things, and the pixels which of those are one photo."""
    features = _gathered(kept_features(records, key, rows), len(rows))

    def confirm(pairs: np.ndarray) -> np.ndarray:
        batches = (rows[pairs[start : start + _PAIRS_AT_ONCE]] for start in range(0, len(pairs), _PAIRS_AT_ONCE))
        return np.array([score >= _SAME_PHOTO for batch in batches for score in _likenesses(records, batch)], bool)

    def space() -> PointSpace:
        return PointSpace(unit_rows(features), _SIMILAR_PHOTO, fence=_FENCE, confirm=confirm)

    return Vectors(_standardised(features), "a pretrained backbone's features", space)


def standardised_features(records: VersionRecords, rows: np.ndarray, key: str) -> np.ndarray:
    """Any backbone's stored features, as a linear model learns from them."""
    return _standardised(_gathered(kept_features(records, key, rows), len(rows)))


def pixel_vectors(records: VersionRecords, rows: np.ndarray) -> Vectors:
    """Each image at 16 by 16 pixels."""
    mode = "L" if records.manifest.statistics["depth"].maximum == 1 else "RGB"
    batches = (
        np.stack([_shrunk(_picture(records, one), mode, _PIXEL_SIDE).ravel() for one in table.to_pylist()])
        for table in records.bodies(rows)
    )
    pixels = _standardised(_gathered(batches, len(rows)))
    return Vectors(pixels, "the pixels", lambda: PointSpace(unit_rows(pixels), _SAME_PIXELS))


def _gathered(batches: Iterable[np.ndarray], count: int) -> np.ndarray:
    """All in one array. Beyond 512 MB they are projected on fewer axes, which keeps distances."""
    values, projection, start = np.empty((0, 0), np.float32), None, 0
    for batch in batches:
        if not start:
            width = min(batch.shape[1], max(_LEAST_WIDTH, _MOST_VALUES // count))
            values = np.empty((count, width), np.float32)
            if width < batch.shape[1]:
                projection = np.linalg.qr(np.random.default_rng(0).normal(size=(batch.shape[1], width)))[0]
        values[start : start + len(batch)] = batch if projection is None else batch @ projection.astype(np.float32)
        start += len(batch)
    return values


def _standardised(values: np.ndarray) -> np.ndarray:
    """The rows about their mean, and so short that a linear model's penalty keeps it from learning wrong labels."""
    centred = values - values.mean(axis=0, dtype=np.float64).astype(np.float32)
    usual = np.sqrt(np.einsum("ij,ij->i", centred, centred).mean(dtype=np.float64))
    centred *= np.float32(_ROW_LENGTH / max(usual, 1e-6))
    return np.asarray(centred)


def _likenesses(records: VersionRecords, pairs: np.ndarray) -> list[float]:
    small = {row: _shrunk(_picture(records, one), "L", THUMBNAIL_SIDE) for row, one in records.each(pairs.ravel())}
    return [likeness(small[one], small[other]) for one, other in pairs.tolist()]


def _picture(records: VersionRecords, record: dict[str, object]) -> "Image":
    return cast(Pictures, modality_of(records.manifest.layout)).picture(record)


def _shrunk(image: "Image", mode: str, side: int) -> np.ndarray:
    image.draft(mode, (2 * side, 2 * side))
    return np.asarray(image.convert(mode).resize((side, side)), np.float32)
