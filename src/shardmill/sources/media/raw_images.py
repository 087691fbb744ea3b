"""What the formats of raw pixel arrays share."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import pyarrow as pa

from shardmill.errors import ConfigError, DataError
from shardmill.records.arrays import joined, rows_as_strings
from shardmill.records.encode import encode_features, feature_pieces
from shardmill.schema.features import Feature, Layout
from shardmill.schema.settings import Config, LimitSettings
from shardmill.sources.parts import PART_BYTES, Part

SHAPE = tuple(Feature(name=name, type="int64") for name in ("height", "width", "depth"))
RAW_BODY = (Feature(name="image_raw", type="bytes"), *SHAPE)


def raw_layout(labelled: bool) -> Layout:
    """The layout of records that hold raw pixels."""
    return Layout(kind="raw_image", body=RAW_BODY, task="classification" if labelled else None)


def raw_bodies(images: np.ndarray) -> pa.Array:
    """A body for each of `images`, which is uint8, of shape (count, height, width, depth)."""
    before, after = _around_pixels(images.shape[1:])
    return joined(before, rows_as_strings(images), after)


@lru_cache
def _around_pixels(shape: tuple[int, ...]) -> tuple[pa.Array | bytes, bytes]:
    sizes = {feature.name: pa.array([size]) for feature, size in zip(SHAPE, shape, strict=True)}
    header, _ = feature_pieces(RAW_BODY[:1], {"image_raw": rows_as_strings(np.zeros((1, *shape), np.uint8))})
    return header, encode_features(SHAPE, sizes)[0].as_py()


def check_record_size(url: str, size: int, limits: LimitSettings) -> None:
    """Refuse a file whose header promises empty or huge items."""
    if not size:
        raise DataError(f"{url} holds items of size 0.")
    if size > limits.record_mb * 2**20:
        raise DataError(f"{url} holds items of {size:,} bytes. If that is right, raise limits.record_mb.")


def rows_at_once(record_size: int) -> int:
    """How many records of this size make up one part."""
    return max(1, PART_BYTES // max(record_size, 64))


def row_ranges(file: Part, count: int, record_size: int, seekable: bool) -> Iterator[Part]:
    """Parts whose `start` and `stop` are in bytes of records. A compressed file stays one part."""
    step = rows_at_once(record_size) if seekable else max(count, 1)
    for row in range(0, count, step):
        yield file._replace(start=row * record_size, stop=min(row + step, count) * record_size, first=row + 1)


def refuse_groups(config: Config, what: str) -> None:
    """Refuse `split.group`, which `what` has nothing to go by for."""
    if config.split.group:
        raise ConfigError(f"split.group needs a column or a path for each item, and {what} have neither.")
