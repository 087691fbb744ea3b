"""Tell how text is encoded: UTF-8, UTF-16 and UTF-32 with or without a mark, or Windows-1252."""

import codecs
from collections.abc import Iterable

from shardmill.errors import ConfigError

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_CONTROLS = dict.fromkeys([*range(9), *range(14, 26), 28, 29, 30])


def declared_encoding(head: bytes, setting: str | None) -> str | None:
    """What the setting or a file's first bytes settle. None leaves UTF-8 and Windows-1252 open."""
    if setting:
        try:
            "".encode(setting)
            return codecs.lookup(setting).name.replace("utf-8-sig", "utf-8")
        except LookupError:
            raise ConfigError(f"source.encoding: {setting!r} is no text encoding. Try utf-8 or cp1252.") from None
    for mark, name in _MARKS.items():
        if head.startswith(mark):
            return name
    even, odd = head[:4096:2].count(0), head[1:4096:2].count(0)
    if max(even, odd) > min(len(head), 4096) / 5 and min(even, odd) <= max(even, odd) / 20:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def narrow_encoding(blocks: Iterable[bytes]) -> str:
    """UTF-8, unless most of what is not ASCII is not UTF-8 either. One stray byte must not garble a file."""
    decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    sound = stray = 0
    for block in blocks:
        if not block.isascii() or decoder.getstate()[0]:
            text = decoder.decode(block)
            strays = len(text.encode(errors="replace")) - len(text.encode(errors="ignore"))
            sound += len(text) - len(text.encode("ascii", errors="ignore")) - strays
            stray += strays
    return "cp1252" if stray + len(decoder.getstate()[0]) > sound else "utf-8"


def decode_text(data: bytes, setting: str | None, errors: str = "strict") -> str:
    encoding = declared_encoding(data, setting) or narrow_encoding([data])
    return data.decode(encoding, errors).removeprefix("\ufeff")


def as_text(head: bytes, setting: str | None) -> str | None:
    """A file's start as text, or None if it is binary."""
    text = decode_text(head, setting, errors="replace")
    odd = len(text) - len(text.translate(_CONTROLS))
    return text if odd <= len(text) / 100 else None
