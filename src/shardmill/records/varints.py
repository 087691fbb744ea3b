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
    """Fill a matrix with a row for each number, then keep the bytes that are in use.

      1 -> [01 ..]
    300 -> [AC 02]    =>    01 AC 02
    """
    rest = numbers.astype(np.int64).view(np.uint64)
    width = len(varint(int(rest.max(initial=0))))
    matrix = np.empty((len(rest), width), np.uint8)
    used = np.ones((len(rest), width), bool)
    sizes = np.ones(len(rest), np.uint8)
    for column in range(width):
        low = rest.astype(np.uint8) & 0x7F
        if column + 1 < width:
            rest >>= np.uint64(7)
            more = rest != 0
            low |= more.view(np.uint8) << 7
            used[:, column + 1] = more
            sizes += more
        matrix[:, column] = low
    return strings(matrix.reshape(-1) if used.all() else matrix[used], offsets_of(sizes))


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
