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
_WIDE = ["utf_16_le", "utf_16_be", "utf_32_le", "utf_32_be"]
_SAMPLE_BYTES = 4096
_CONTROLS = dict.fromkeys([*range(9), *range(14, 26), 28, 29, 30])


def encoding_of(head: bytes, setting: str | None, blocks: Iterable[bytes] | None = None) -> str:
    """The encoding of a file that starts with `head`. `blocks` is all of it, if there is more."""
    if declared := _declared(head, setting):
        return declared
    sample = head[:_SAMPLE_BYTES]
    may_be_wide = sample.count(0) > len(sample) / 100  # Or the library takes a short "Zürich" for UTF-16.
    # The library gives up UTF-8 at one stray byte, and a whole file would be garbled for one bad row.
    if not may_be_wide and _is_mostly_utf8([head] if blocks is None else blocks):
        return "utf-8"
    from charset_normalizer import from_bytes

    if len(head) > len(sample) and (line_end := sample.rfind(b"\n\0")) > 0:  # A sample must not end inside a character.
        sample = sample[: line_end + line_end % 2]
    # Cells full of symbols look messier to it than prose does, and only binary data is to be refused.
    best = from_bytes(sample, cp_isolation=_WIDE if may_be_wide else ["cp1252"], threshold=1.5).best()
    return codecs.lookup(best.encoding).name if best else "cp1252"


def _declared(head: bytes, setting: str | None) -> str | None:
    """What the setting says, or else a byte order mark."""
    if not setting:
        return next((name for mark, name in _MARKS.items() if head.startswith(mark)), None)
    try:
        "".encode(setting)
    except LookupError:
        raise ConfigError(f"source.encoding: {setting!r} is no text encoding. Try utf-8 or cp1252.") from None
    return codecs.lookup(setting).name.replace("utf-8-sig", "utf-8")


def _is_mostly_utf8(blocks: Iterable[bytes]) -> bool:
    """Whether at least half of what is not ASCII is sound UTF-8."""
    decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    beyond_ascii = stray = 0
    for block in blocks:
        if not block.isascii() or decoder.getstate()[0]:
            text = decoder.decode(block)
            beyond_ascii += len(text) - len(text.encode("ascii", errors="ignore"))
            stray += len(text.encode(errors="replace")) - len(text.encode(errors="ignore"))
    unfinished = len(decoder.getstate()[0])
    return stray + unfinished <= beyond_ascii - stray


def decode_text(data: bytes, setting: str | None, errors: str = "strict") -> str:
    """A whole file as text, without its byte order mark."""
    return data.decode(encoding_of(data, setting), errors).removeprefix("\ufeff")


def as_text(head: bytes, setting: str | None) -> str | None:
    """A file's start as text, or None if it is binary."""
    text = decode_text(head, setting, errors="replace")
    controls = len(text) - len(text.translate(_CONTROLS))
    return text if controls <= len(text) / 100 else None
