"""Bytes as text."""

import codecs
from collections.abc import Iterable

from shardmill.errors import ConfigError

_CONTROLS = dict.fromkeys([*range(9), *range(14, 26), 28, 29, 30])
_ASCII = bytes(range(128))
_AS_UTF8 = ("ascii", "utf-8-sig")  # UTF-8 is what the quick readers take, and they pass over its mark themselves.


def encoding_of(head: bytes, setting: str | None, blocks: Iterable[bytes] = ()) -> str:
    """Python's name for `source.encoding`, or for the one that chardet finds."""
    name = setting or _detected(head, blocks)
    try:
        "".encode(name or "utf-8")
    except LookupError:
        raise ConfigError(f"source.encoding: {setting!r} is no text encoding. Try utf-8 or cp1252.") from None
    name = codecs.lookup(name or "utf-8").name
    return "utf-8" if name in _AS_UTF8 else name


def _detected(head: bytes, blocks: Iterable[bytes]) -> str | None:
    """Of a large file's `blocks`, chardet gets a part from where the plain ASCII ends, which would tell it nothing."""
    import chardet

    sample = next((block for block in blocks if not block.isascii() or 0 in block), head)
    if 0 not in sample:
        sample = sample[sample.rfind(b"\n", 0, len(sample) - len(sample.lstrip(_ASCII))) + 1 :]
    era = chardet.EncodingEra.MODERN_WEB
    return chardet.detect(sample, max_bytes=len(sample) + 1, compat_names=False, encoding_era=era)["encoding"]


def decode_text(data: bytes, setting: str | None, errors: str = "strict") -> str:
    """A whole file as text, without its byte order mark."""
    return data.decode(encoding_of(data, setting), errors).removeprefix("\ufeff")


def as_text(head: bytes, setting: str | None) -> str | None:
    """A file's start as text, or None if it is binary."""
    text = decode_text(head, setting, errors="replace")
    controls = len(text) - len(text.translate(_CONTROLS))
    return text if controls <= len(text) / 100 else None
