"""Make an image file into a JPEG or PNG that TensorFlow decodes to what a viewer shows."""

import contextlib
import io
import re
import struct
import warnings
from typing import NamedTuple

import numpy as np
import simplejpeg
from PIL import Image

from shardmill.records.shrinking import bicubic
from shardmill.schema.settings import ImageSettings, LimitSettings

_HEIC = re.compile(rb".{4}ftyp(he[iv][cxms]|m[is]f1)", re.DOTALL)
_MAGIC = re.compile(
    _HEIC.pattern
    + rb"|\xff\xd8\xff|\x89PNG\r\n\x1a\n|GIF8[79]a|BM.{4}\0{4}|RIFF.{4}WEBP|II[*+]\0|MM\0[*+]|.{4}ftypavi[fs]"
    rb"|P[1-6]\s+(#.*?\n\s*)*\d+\s+\d|\0\0\0\x0cjP  ",
    re.DOTALL,
)
# Pillow's other formats include some that start programs, such as EPS.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "AVIF", "PPM", "JPEG2000")
_TURNS = {2: 0, 3: 3, 4: 1, 5: 5, 6: 4, 7: 6, 8: 2}  # From EXIF orientation to Image.Transpose.
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"
_PNG_EXIF = (b"eXIf", b"Raw profile type exif", b"XML:com.adobe.xmp")
_LOST_PIXELS = re.compile(r"premature end|bad huffman|bad arithmetic|instead of RST", re.IGNORECASE)


class BadItem(Exception):
    """An item that cannot be stored. The message is the reason for its reject."""


class Picture(NamedTuple):
    """An image as it is stored: a JPEG or PNG file, and its shape."""

    image: bytes
    height: int
    width: int
    depth: int


def is_picture(head: bytes) -> bool:
    """Whether a file's first bytes are those of an image format."""
    return bool(_MAGIC.match(head[:512]))


def prepare_picture(data: bytes, settings: ImageSettings, limits: LimitSettings) -> Picture:
    """Decode the whole image, and keep the file's bytes if they are already right."""
    Image.MAX_IMAGE_PIXELS = None  # limits.megapixels takes its place.
    kind = "image"
    try:
        with warnings.catch_warnings(action="ignore"):
            image = opened(data)
            kind = "JPEG" if image.format == "MPO" else image.format or kind
            if image.width * image.height > limits.megapixels * 1e6:
                raise BadItem(f"{image.width} x {image.height} pixels is above limits.megapixels")
            convert = {"JPEG": _jpeg, "HEIF": _heic}.get(kind, _lossless)
            return convert(image, data, settings)
    except BadItem:
        raise
    except Image.UnidentifiedImageError:
        if is_picture(data):
            raise BadItem("truncated or damaged image header") from None
        web_page = data.lstrip()[:15].lower().startswith((b"<!doctype", b"<html"))
        raise BadItem(
            "an HTML page, not an image" if web_page else "not a known image format" if data else "empty file"
        ) from None
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise BadItem(f"truncated {kind}" if "runcated" in str(error) else f"damaged {kind} ({error})") from None


def opened(data: bytes) -> Image.Image:
    """An image whose header has been read."""
    if not _HEIC.match(data):
        return Image.open(io.BytesIO(data), formats=_FORMATS)
    import pillow_heif  # Few sources have such photos, and the others need not wait for it.

    pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    return Image.open(io.BytesIO(data), formats=("AVIF", "HEIF"))  # An AVIF file may have the same brand.


def _orientation(image: Image.Image) -> int:
    with contextlib.suppress(Exception):  # Broken EXIF leaves the pixels sound.
        orientation = image.getexif().get(0x0112)
        return int(orientation) if orientation in _TURNS else 1
    return 1


def _shrunk(image: Image.Image, size: int | None) -> tuple[int, int]:
    scale = min(1.0, (size or min(image.size)) / min(image.size))
    return max(1, round(image.width * scale)), max(1, round(image.height * scale))


def _scaled(image: Image.Image, size: tuple[int, int], settings: ImageSettings) -> Image.Image:
    if image.size == size:
        return image
    if resized := getattr(settings, "resized", None):  # A stored version's settings may bring their own scaler.
        return resized(image, size)
    return bicubic(image, size)


def turned(image: Image.Image, orientation: int) -> Image.Image:
    """The image upright, if it has this EXIF orientation."""
    return image.transpose(Image.Transpose(_TURNS[orientation])) if orientation != 1 else image


def _jpeg(image: Image.Image, data: bytes, settings: ImageSettings) -> Picture:
    size, orientation, grey = _shrunk(image, settings.size), _orientation(image), image.mode == "L"
    shrinks = size != image.size
    pixels = _strict_jpeg(data, grey, size) if image.mode in ("L", "RGB") else None
    if pixels is None:
        image = image.convert("L" if grey else "RGB")
    elif shrinks or orientation != 1:
        image = Image.fromarray(pixels[..., 0] if grey else pixels)
    else:
        return Picture(data, *pixels.shape)
    return _as_jpeg(turned(_scaled(image, size, settings), orientation), settings, shrinks)


def _heic(image: Image.Image, data: bytes, settings: ImageSettings) -> Picture:
    """A phone's photo as a JPEG, since a PNG would be ten times its size. Its decoder has turned it upright."""
    size = _shrunk(image, settings.size)
    return _as_jpeg(_scaled(_on_white(_eight_bits(image), None), size, settings), settings, size != image.size)


def _as_jpeg(image: Image.Image, settings: ImageSettings, shrinks: bool) -> Picture:
    pixels, grey = np.asarray(image).reshape(image.height, image.width, -1), image.mode == "L"
    # What is only turned or cleaned should look the same, so it gets more quality and full colour detail.
    quality, sampling = (settings.quality, "420") if shrinks else (max(settings.quality, 95), "444")
    encoded = simplejpeg.encode_jpeg(pixels, quality, "GRAY" if grey else "RGB", "Gray" if grey else sampling)
    return Picture(encoded, *pixels.shape)


def _strict_jpeg(data: bytes, grey: bool, size: tuple[int, int]) -> np.ndarray | None:
    """A JPEG's pixels, or None if libjpeg warns of it.

    Pillow hides those warnings, which TensorFlow would print in every epoch.
    """
    try:
        full = simplejpeg.decode_jpeg_header(data)[1]
        # libjpeg can shrink while it decodes, and is quickest at it by halves.
        factor = next(factor for factor in (8, 4, 2, 1) if factor == 1 or full // factor > size[0])
        least = -(-full // factor) if factor > 1 else 0  # A width under 8 is also that of a reduced scale.
        return simplejpeg.decode_jpeg(data, "GRAY" if grey else "RGB", min_width=least, strict=True)
    except (ValueError, KeyError) as error:
        if _LOST_PIXELS.search(str(error)) and b"\xff\xd9" in data[-1024:]:
            raise BadItem(f"damaged JPEG ({error})") from None
        return None


def _lossless(image: Image.Image, data: bytes, settings: ImageSettings) -> Picture:
    png = image.format == "PNG"
    image.load()
    size, orientation = _shrunk(image, settings.size), _orientation(image)
    plain = png and image.mode in ("L", "RGB") and data[24] == 8 and "transparency" not in image.info
    if plain and size == image.size and orientation == 1 and _is_sound_png(data):
        return Picture(data, image.height, image.width, len(image.mode))
    hidden = _colour_keyed(image, data) if png and image.mode != "P" and "transparency" in image.info else None
    image = turned(_scaled(_on_white(_eight_bits(image), hidden), size, settings), orientation)
    out = io.BytesIO()
    Image.frombytes(image.mode, image.size, image.tobytes()).save(out, "PNG", compress_level=3)  # Without metadata.
    return Picture(out.getvalue(), image.height, image.width, len(image.mode))


def _is_sound_png(data: bytes) -> bool:
    with contextlib.suppress(Exception):
        Image.open(io.BytesIO(data)).verify()  # Only this checks the CRCs, as TensorFlow does.
        return data.endswith(_PNG_END)
    return False


def _colour_keyed(image: Image.Image, data: bytes) -> np.ndarray:
    """Where a grey or RGB PNG has its transparent colour, compared at the file's own bit depth."""
    bits, at = data[24], 8
    while data[at + 4 : at + 8] != b"tRNS":
        at += 12 + struct.unpack_from(">I", data, at)[0]
    key = np.frombuffer(data, ">u2", len(image.getbands()), at + 8).astype(np.int64)
    pixels = np.asarray(image.convert("L") if image.mode == "1" else image).astype(np.int32)
    if bits < 8:
        key *= 255 // (2**bits - 1)
    elif bits == 16 and image.mode == "RGB":
        # Pillow keeps each sample's high byte. Told that the byte order is the other, it keeps the low one.
        low = Image.open(io.BytesIO(data))
        low.tile = [tile._replace(args="RGB;16L") for tile in low.tile]
        pixels = pixels << 8 | np.asarray(low)
    return (pixels.reshape(image.height, image.width, -1) == key).all(axis=2)


def _eight_bits(image: Image.Image) -> Image.Image:
    """The image with 8 bits to a value.

    Integers span 16 bits, and floats 0 to 1 or 0 to 255. Anything else is stretched from its own range.
    """
    if image.mode[0] not in "IF":
        return image
    values = np.asarray(image).astype(np.float64)
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    tops = (1, 255) if image.mode == "F" else (65535,)
    low, high = next(((0, top) for top in tops if low >= -0.05 * top and high <= 1.05 * top), (low, high))
    scaled = np.nan_to_num((values - low) * (255 / ((high - low) or 1)))
    return Image.fromarray(np.rint(scaled.clip(0, 255)).astype(np.uint8))


def _on_white(image: Image.Image, hidden: np.ndarray | None) -> Image.Image:
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    if hidden is not None:
        alpha = Image.fromarray(~hidden).convert("L")
    elif image.has_transparency_data:
        image = image.convert(mode + "A")
        alpha = image.getchannel("A")
    else:
        return image.convert(mode)
    return Image.composite(image.convert(mode), Image.new(mode, image.size, "white"), alpha)


class PictureHeader(NamedTuple):
    """An image's EXIF orientation, its width and height when upright, and those at which it is stored."""

    orientation: int
    size: tuple[int, int]
    stored_size: tuple[int, int]

    @property
    def size_in_file(self) -> tuple[int, int]:
        """The picture's width and height before it is turned."""
        return (self.size[1], self.size[0]) if self.orientation > 4 else self.size


def read_header(data: bytes, settings: ImageSettings) -> PictureHeader:
    """What `prepare_picture` does to the geometry of an image that it accepts, without decoding it."""
    with warnings.catch_warnings(action="ignore"):
        image = opened(data)
        # Pillow decodes a PNG to look for EXIF at its end.
        upright = image.format == "HEIF" or (image.format == "PNG" and not any(mark in data for mark in _PNG_EXIF))
        orientation = 1 if upright else _orientation(image)
    order = -1 if orientation > 4 and image.format != "TIFF" else 1  # Pillow turns a TIFF itself.
    (width, height), (stored_width, stored_height) = image.size[::order], _shrunk(image, settings.size)[::order]
    return PictureHeader(orientation, (width, height), (stored_width, stored_height))


def is_plain_png(image: Image.Image, data: bytes) -> bool:
    """Whether a file is a sound 8-bit PNG with no metadata, so that every decoder gives the same values."""
    return image.format == "PNG" and data[24] == 8 and not image.info and _is_sound_png(data)
