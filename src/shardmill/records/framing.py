"""TFRecord framing.

    size (8 bytes)  CRC of the size (4)  payload  CRC of the payload (4)

Numbers are little-endian, and a CRC is CRC32C, rotated and offset.
"""

import struct
from functools import lru_cache
from itertools import pairwise

import numpy as np
from fastcrc.crc32 import iscsi as crc32c

from shardmill.records.arrays import by_size, each, flat, joined, read_at, sizes_of, strings, write_at
from shardmill.records.encode import Pieces, field_header

HEADER, FOOTER = 12, 4
OVERHEAD = HEADER + FOOTER

_RESET = np.uint32(0x9BE09BAB)
"""The four bytes whose CRC is 0."""
_CHECKED_BYTES = 1 << 19

_size_at = struct.Struct("<Q").unpack_from


class FramingError(Exception):
    """What is wrong with the bytes. The caller adds the file's name."""


def masked_crc(data: bytes) -> int:
    """The CRC as a TFRecord stores it."""
    crc = crc32c(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def frame_header(size: int) -> bytes:
    """What stands before a payload of this size."""
    packed = struct.pack("<Q", size)
    return packed + struct.pack("<I", masked_crc(packed))


def frame_examples(pieces: Pieces) -> tuple[np.ndarray, np.ndarray]:
    """Wrap encoded features as Examples and frame them. Returns the bytes, and the records' bounds."""
    sizes = sum(len(piece) if isinstance(piece, bytes) else sizes_of(piece) for piece in pieces)
    data, bounds = flat(joined(by_size(np.asarray(sizes), _opening), *pieces, bytes(FOOTER)))
    write_at(data, bounds[1:] - FOOTER, _payload_crcs(data, bounds))
    return data, bounds


@lru_cache(maxsize=1024)
def _opening(size: int) -> bytes:
    return frame_header(len(field_header(size)) + size) + field_header(size)


def record_bounds(data: np.ndarray, expected: np.ndarray | None = None, before: int = 0) -> np.ndarray:
    """Where each record starts, and where the last one ends. Checking `expected` is quicker than finding them.

    An error numbers the record as in its file, where so many come `before` these.
    """
    total = len(data)
    if expected is None and total >= OVERHEAD and total % (stride := _size_at(data.data)[0] + OVERHEAD) == 0:
        expected = np.arange(0, total + 1, stride)  # Raw images are all of one size.
    if expected is not None and (expected[0], expected[-1]) == (0, total):
        if (read_at(data, expected[:-1], "<i8") == np.diff(expected) - OVERHEAD).all():
            return expected
    view, at, found = data.data, 0, [0]
    while at + OVERHEAD <= total:
        at += _size_at(view, at)[0] + OVERHEAD
        found.append(at)
    if at != total:
        raise FramingError(f"record {before + len(found) - (at > total):,} is cut short or has a wrong size")
    return np.array(found)


def check_crcs(data: np.ndarray, bounds: np.ndarray, before: int = 0) -> None:
    """Raise FramingError unless both CRCs of every record are right."""
    firsts = np.unique(np.searchsorted(bounds, np.arange(0, bounds[-1], _CHECKED_BYTES), "right") - 1).tolist()
    for first, stop in pairwise([*firsts, len(bounds) - 1]):
        block, edges = data[bounds[first] : bounds[stop]], bounds[first : stop + 1] - bounds[first]
        if not _crcs_hold(block, edges):
            raise FramingError(f"record {before + first + _first_with_wrong_crc(block, edges) + 1:,} fails its CRC")


def _crcs_hold(data: np.ndarray, bounds: np.ndarray) -> bool:
    """Check all the records' CRCs in one call.

    Any bytes followed by their own CRC xor _RESET leave the CRC's register as it started. So with each stored CRC
    rewritten that way, the whole has the CRC of no bytes, 0. A wrong one leaves a difference that the rest carry on.
    """
    places = np.concatenate([bounds[:-1] + 8, bounds[1:] - FOOTER])
    rotated = read_at(data, places, "<u4") - np.uint32(0xA282EAD8)
    rewritten = data.copy()
    write_at(rewritten, places, (rotated << 15 | rotated >> 17) ^ _RESET)
    return crc32c(rewritten.data) == 0


def _first_with_wrong_crc(data: np.ndarray, bounds: np.ndarray) -> int:
    size_crcs = [masked_crc(data[at : at + 8].tobytes()) for at in bounds[:-1].tolist()]
    wrong = read_at(data, bounds[:-1] + 8, "<u4") != size_crcs
    wrong |= read_at(data, bounds[1:] - FOOTER, "<u4") != _payload_crcs(data, bounds)
    return int(wrong.argmax())


def _payload_crcs(data: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    if len(bounds) < 2:
        return np.empty(0, np.uint32)
    edges = np.stack([bounds[:-1] + HEADER, bounds[1:] - FOOTER], axis=1).reshape(-1)
    crcs = np.fromiter(map(crc32c, each(strings(data, edges), step=2)), np.uint32, len(bounds) - 1)
    return (crcs >> 15 | crcs << 17) + np.uint32(0xA282EAD8)
