"""The hashes that name content and decide order. Their values are part of the store's format."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from shardmill.records.arrays import BINARY, each, flat, spelt
from shardmill.records.encode import encode_features
from shardmill.schema.features import Feature
from shardmill.schema.names import WHOLE_NUMBER

_RETURN = ord("\r")
_CACHED_VALUES = 1 << 14  # So many stay in the processor's cache between passes.


def as_contents(digests: bytes | np.ndarray) -> np.ndarray:
    """128-bit digests as rows of two uint64."""
    return np.frombuffer(digests, "<u8").reshape(-1, 2)


def contents_of(array: pa.Array) -> np.ndarray:
    """The 128-bit hash of each byte string."""
    return as_contents(np.fromiter(map(xxhash.xxh3_128_digest, each(array)), "V16", len(array)))


def row_hashes(features: Sequence[Feature], columns: Mapping[str, pa.Array]) -> np.ndarray:
    """A 64-bit hash of some features of each row, as they are stored."""
    return contents_of(encode_features(features, columns))[:, 0]


def with_plain_line_ends(column: pa.Array) -> pa.Array:
    """The same array, unless it holds texts with a carriage return."""
    if not (pa.types.is_large_string(column.type) and _RETURN in flat(column)[0]):
        return column
    return pc.replace_substring_regex(column, r"\r\n?", "\n")


def keys_of(array: pa.Array) -> np.ndarray:
    """A 64-bit hash of each text, and 0 for a null."""
    values = spelt(array).cast(BINARY).fill_null(b"")
    keys = np.fromiter(map(xxhash.xxh3_64_intdigest, each(values)), np.uint64, len(array))
    keys[array.is_null().to_numpy(zero_copy_only=False)] = 0
    return keys


def group_keys(groups: pa.Array) -> np.ndarray:
    """`keys_of` groups. 017 and 17.0 are the group 17: a spreadsheet drops zeros, and pandas adds them."""
    texts = spelt(groups)
    if pc.match_substring(texts, ".0").true_count or pc.starts_with(texts, "0").true_count:
        texts = pc.replace_substring_regex(texts, WHOLE_NUMBER, r"\1")
    return keys_of(texts)


def caseless_group_keys(groups: pa.Array) -> np.ndarray:
    """`group_keys` whatever the letter case. To keep two groups together costs nothing, and to part one is a leak."""
    return group_keys(pc.utf8_lower(spelt(groups)))


def mixed(values: np.ndarray, salt: int = 0) -> np.ndarray:
    """SplitMix64's scrambling: a seeded order that no library's release can change."""
    states = values.astype(np.uint64)
    for start in range(0, len(states), _CACHED_VALUES):
        state = states[start : start + _CACHED_VALUES]
        state += np.uint64((salt + 1) * 0x9E3779B97F4A7C15 % 2**64)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            state ^= state >> np.uint64(shift)
            state *= np.uint64(factor)
        state ^= state >> np.uint64(31)
    return states
