"""Protocol Buffers' variable-length integers: seven bits a byte, the high bit set on all but the last."""

import numpy as np
import pyarrow as pa

from shardmill.records.arrays import offsets_of, strings


def varint(number: int) -> bytes:
    """One number's bytes."""
    out = bytearray()
    while number > 0x7F:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*out, number])


def encode_varints(numbers: np.ndarray) -> pa.Array:
    """Each number's bytes."""
    matrix, sizes = padded_varints(numbers)
    offsets = offsets_of(sizes)
    if offsets[-1] == matrix.size:
        return strings(matrix.reshape(-1), offsets)
    used = np.stack([sizes > column for column in range(matrix.shape[1])], axis=1)
    return strings(matrix[used], offsets)


def padded_varints(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A matrix with a row for each number, and how many bytes of each row are in use.

      1 -> [01 ..]  1
    300 -> [AC 02]  2
    """
    rest = numbers.astype(np.int64).view(np.uint64)
    width = len(varint(int(rest.max(initial=0))))
    matrix = np.empty((len(rest), width), np.uint8)
    sizes = np.ones(len(rest), np.int8)
    for column in range(width):
        low = rest.astype(np.uint8) & 0x7F
        if column + 1 < width:
            rest >>= np.uint64(7)
            more = rest != 0
            low |= more.view(np.uint8) << 7
            sizes += more
        matrix[:, column] = low
    return matrix, sizes


def decode_varints(data: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The int64 that starts at each position, and the position after it."""
    byte = data.take(positions)
    numbers = (byte & 0x7F).astype(np.int64)
    after = positions + 1
    more = byte > 0x7F
    for shift in range(7, 70, 7):
        if not more.any():
            break
        byte = data.take(after, mode="clip") * more
        numbers |= (byte & 0x7F).astype(np.int64) << shift
        after += more
        more = byte > 0x7F
    return numbers, after
