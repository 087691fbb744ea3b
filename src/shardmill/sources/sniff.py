"""Tell what one file is from its first bytes. The name only settles what the bytes leave open."""

import json
import re

from shardmill.sources import idx, numpy_arrays, pictures
from shardmill.sources.encodings import as_text
from shardmill.sources.parts import Part
from shardmill.sources.streams import head_of, is_tfrecord
from shardmill.sources.tables import parquet
from shardmill.sources.tables.dialect import likeliest_delimiter
from shardmill.storage.folder import Folder

_CIFAR = {"cifar10": (3073, (10,)), "cifar100": (3074, (20, 100))}


def sniff_file(folder: Folder, file: Part, encoding: str | None) -> str:
    head = head_of(folder, file)
    if is_tfrecord(head):
        return "tfrecord"
    if pictures.is_picture(head) or pictures.SUFFIX.search(file.path):
        return "image"
    if head.startswith(parquet.MAGIC):
        return "parquet"
    if head.startswith(numpy_arrays.MAGIC) or (head.startswith(b"PK") and numpy_arrays.is_npz(folder, file)):
        return "numpy"
    for name, (size, classes) in _CIFAR.items():
        labels_fit = all(max(head[at::size], default=count) < count for at, count in enumerate(classes))
        if file.size % size == 0 and labels_fit and (file.path.endswith(".bin") or as_text(head, None) is None):
            return name
    if idx.NAME.search(file.path.rpartition("/")[2]) or idx.is_idx(head):
        return "idx"
    text = as_text(head, encoding)
    if text is None:
        return "binary"
    return _text_kind(text.replace("\r\n", "\n").replace("\r", "\n"), file.path) if text.strip() else "empty"


def _text_kind(text: str, path: str) -> str:
    lines = [line.strip() for line in text.split("\n")[:20] if line.strip()]
    objects = sum(_is_object(line) for line in lines)
    if 2 * objects >= len(lines) > 0 or (len(lines) == 1 and re.search(r"\.jsonl|\.ndjson", path)):
        return "json_lines"
    if re.match(r'\s*(<!doctype|<html|<\?xml|\[\s*[{[]|\{\s*")', text, re.IGNORECASE):
        return "document"
    if re.search(r"\.(csv|tsv)(\.\w+)?$", path, re.IGNORECASE):
        return "delimited"
    delimiter, evenness = likeliest_delimiter(text)
    # Sentences have commas too, but a space after each, and no line of short names above them.
    prose = delimiter in ",;" and text.count(f"{delimiter} ") > text.count(delimiter) / 2
    prose = prose and not any(re.fullmatch(r"\s*[-\d.]+\s*", cell) for cell in lines[-1].split(delimiter))
    return "delimited" if evenness >= 0.9 and len(lines) > 1 and not prose else "text"


def _is_object(line: str) -> bool:
    try:
        return line.startswith("{") and isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False
