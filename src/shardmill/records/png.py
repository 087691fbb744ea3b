"""Decode a stored PNG straight into an array.

`Image.open` and `np.asarray` hold the GIL for longer than it takes to decode a small image. Ingest stores only sound
PNGs with 8 bits to a value, so here Pillow's decoder is given the compressed rows and nothing else.
"""

import struct
from typing import Any

import numpy as np
from PIL import Image

_HEADER = struct.Struct(">16xIIBBxxB4x")
_CHUNK = struct.Struct(">I4s")
_GREY, _COLOUR, _PALETTE = 0, 2, 3


def png_pixels(data: Any) -> np.ndarray:
    """Rows of pixels: one value each if they are grey or a palette's indexes, else red, green, blue and 255."""
    width, height, bits, kind, interlaced = _HEADER.unpack_from(data)
    if bits != 8 or kind not in (_GREY, _COLOUR, _PALETTE):
        raise ValueError(f"A PNG of colour type {kind} with {bits} bits is none that ingest stores.")
    rows, at = [], _HEADER.size
    while (chunk := _CHUNK.unpack_from(data, at))[1] != b"IEND":
        at += _CHUNK.size
        if chunk[1] == b"IDAT":
            rows.append(data[at : at + chunk[0]])
        at += chunk[0] + 4  # Its CRC.
    mode, stored, depth = ("RGBX", "RGB", 4) if kind == _COLOUR else ("L", "L", 1)
    pixels = np.empty((height, width, depth), np.uint8)
    image_on(pixels, mode).frombytes(b"".join(rows), "zip", stored, interlaced)
    return pixels


def image_on(pixels: np.ndarray, mode: str) -> Image.Image:
    """An image that reads and writes an array's own memory. Its mode has one byte to a pixel, or four."""
    memory: Any = pixels.data
    image = Image.frombuffer(mode, (pixels.shape[1], pixels.shape[0]), memory, "raw", mode, 0, 1)
    image.readonly = False
    return image
