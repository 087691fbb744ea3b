"""Bytes as text."""

import codecs
from collections.abc import Iterable, Mapping

from shardmill.errors import ConfigError
from shardmill.sources.parts import some_of

_CONTROLS = dict.fromkeys([*range(9), *range(14, 26), 28, 29, 30])
_ASCII = bytes(range(128))
_ESCAPE = 0x1B  # ISO-2022 spells Japanese in ASCII, after one of these.
_AS_UTF8 = ("ascii", "utf-8-sig")  # UTF-8 is what the quick readers take, and they pass over its mark themselves.


def encoding_of(head: bytes, setting: str | None, blocks: Iterable[bytes] = (), errors: str = "strict") -> str:
    """Python's name for `source.encoding`, or for the one that chardet finds. Raises UnicodeDecodeError if strict."""
    name = setting or _detected(head, blocks, errors)
    try:
        "".encode(name or "utf-8")
    except LookupError:
        raise ConfigError(f"source.encoding: {setting!r} is no text encoding. Try utf-8 or cp1252.") from None
    name = codecs.lookup(name or "utf-8").name
    return "utf-8" if name in _AS_UTF8 else name


def _detected(head: bytes, blocks: Iterable[bytes], errors: str) -> str | None:
    """Of a large file's `blocks`, chardet gets a part from where the plain ASCII ends, which would tell it nothing."""
    sample = next((block for block in blocks if not block.isascii() or 0 in block), head)
    if sample.isascii() and 0 not in sample and _ESCAPE not in sample:
        return None
    import chardet

    if 0 not in sample:
        sample = sample[sample.rfind(b"\n", 0, len(sample) - len(sample.lstrip(_ASCII))) + 1 :]
        if errors == "strict":
            _refuse_broken_utf8(sample)
    era = chardet.EncodingEra.MODERN_WEB
    return chardet.detect(sample, max_bytes=len(sample) + 1, compat_names=False, encoding_era=era)["encoding"]


def _refuse_broken_utf8(sample: bytes) -> None:
    """Text whose first line is UTF-8 must go on so. At one stray byte, chardet takes all of it for another encoding."""
    try:
        codecs.getincrementaldecoder("utf-8")().decode(sample)
    except UnicodeDecodeError as error:
        if b"\n" in sample[: error.start]:
            raise


def decode_text(data: bytes, setting: str | None, errors: str = "strict") -> str:
    """A whole file as text, without its byte order mark."""
    return data.decode(encoding_of(data, setting, errors=errors), errors).removeprefix("\ufeff")


def with_newlines(text: str) -> str:
    """A text with each line end as a newline."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


def encodings_note(by_file: Mapping[str, object], usual: object = "utf-8") -> list[str]:
    """A note that names the files which were read in another encoding than the usual one, if there are any."""
    files: dict[object, list[str]] = {}
    for file, encoding in by_file.items():
        files.setdefault(encoding or usual, []).append(file)
    others = [f"{some_of(some)} as {encoding}" for encoding, some in files.items() if encoding != usual]
    return [f"Read {'; '.join(others)} (source.encoding)."] if others else []


def as_text(head: bytes, setting: str | None) -> str | None:
    """A file's start as text, or None if it is binary."""
    text = decode_text(head, setting, errors="replace")
    controls = len(text) - len(text.translate(_CONTROLS))
    return text if controls <= len(text) / 100 else None
