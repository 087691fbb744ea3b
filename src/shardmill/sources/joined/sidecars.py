"""Sidecar files: `a.cls`, `a.txt` or `a.json` beside `a.jpg`. Together they are one row, whose key is the name."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from shardmill.errors import DataError, StoreError
from shardmill.schema.names import usable_names
from shardmill.sources.base import Problem, Surveyor
from shardmill.sources.encodings import decode_text
from shardmill.sources.joined.facts import Facts
from shardmill.sources.joined.keys import normal, stem_of
from shardmill.sources.listing import Listing
from shardmill.sources.parts import Part, printable
from shardmill.sources.paths import folder_of
from shardmill.sources.read.tables.json_lines import column_from, flattened
from shardmill.sources.streams import head_of
from shardmill.storage.folder import Folder

SIDECAR = re.compile(r"\.(cls|txt|json)$", re.IGNORECASE)
LARGEST = 1 << 20
"""The most bytes that a sidecar may have."""
_BOXES = re.compile(r'\s*\w+([ \t,]+-?[\d.]+(e-?\d+)?){4,}[ \t]*(\r|\n|$)|\s*\{.*"(shapes|imageData)"\s*:', re.DOTALL)
_SAMPLE = 20

Sidecars = dict[str, list[Part]]
"""Each item's sidecars, by the item's path."""


def extension_of(file: Part) -> str:
    """A sidecar's kind: cls, txt or json."""
    return file.path.rpartition(".")[2].lower()


def holds_boxes(texts: Iterable[str]) -> bool:
    """Whether sidecars are YOLO's or LabelMe's annotations, which are neither labels nor captions."""
    filled = [text for text in texts if text.strip()]
    return sum(bool(_BOXES.match(text)) for text in filled) > len(filled) / 2 or not filled


def match_sidecars(items: Sequence[Part], files: Iterable[Part], first_dot: bool = False) -> Sidecars:
    """Give each of `files` to the item that has its name. With `first_dot`, as in WebDataset, a name ends there."""
    by_name: dict[str, list[Part]] = {}
    for item in items:
        path = normal(item.path)
        for name in {path, stem_of(path), *([_up_to_first_dot(path)] if first_dot else [])}:
            by_name.setdefault(name, []).append(item)
    sidecars: Sidecars = {}
    for file in files:
        path = normal(file.path)
        owners = by_name.get(stem_of(path)) or (by_name.get(_up_to_first_dot(path), []) if first_dot else [])
        if len(owners) > 1:
            raise DataError(
                f"{file.name} fits both {owners[0].name} and {owners[1].name}. Drop one kind with source.exclude."
            )
        if owners and owners[0].path != file.path:
            sidecars.setdefault(owners[0].path, []).append(file)
    return sidecars


def _up_to_first_dot(path: str) -> str:
    return re.sub(r"\.[^/]*$", "", path)


def find_sidecars(listing: Listing, items: Sequence[Part], encoding: str | None) -> Sidecars:
    """The sidecars of the kinds that a good share of the items have. A stray note with a photo's name is none."""
    by_kind: dict[str, list[Part]] = {}
    for file in listing.files.where(listing.files.matching(SIDECAR)) if items else ():
        if extension_of(file) != extension_of(items[0]):  # Where the items are texts, they are no sidecars.
            by_kind.setdefault(extension_of(file), []).append(file)
    names = {name for item in items for name in (normal(item.path), stem_of(normal(item.path)))} if by_kind else set()
    wanted = []
    for kind, files in by_kind.items():
        own = [file for file in files if stem_of(normal(file.path)) in names]
        heads = (head_of(listing.folder, file, 4096) for file in own[:_SAMPLE])
        common = kind == "cls" or len(own) >= max(2, len(items) / 4)
        if common and not holds_boxes(decode_text(head, encoding, "replace") for head in heads):
            wanted += own
    return match_sidecars(items, wanted) if wanted else {}


@dataclass(frozen=True)
class _ReadText:
    """A job that gives one sidecar's text."""

    folder: Folder
    encoding: str | None

    def __call__(self, file: Part) -> str:
        if file.size > LARGEST:
            raise DataError("is too large for a sidecar file")
        try:
            return decode_text(self.folder.read(file.path), self.encoding, "replace")
        except StoreError as error:
            raise DataError(printable(str(error))) from error


def read_sidecars(sidecars: Sidecars, listing: Listing, surveyor: Surveyor) -> dict[str, str | Problem]:
    """Each sidecar's text, by its path. The workers read them, and only those that have changed."""
    files = [file for some in sidecars.values() for file in some]
    look = _ReadText(listing.folder, surveyor.config.source.encoding)
    texts = surveyor.examine("Read sidecar files", look, str, files)
    return {file.path: text for file, text in zip(files, texts, strict=True)}


def sidecar_facts(items: Sequence[Part], sidecars: Sidecars, texts: Mapping[str, str | Problem]) -> list[Facts]:
    """A table for each folder, so that a folder whose sidecars have no label is unlabelled as a whole."""
    by_folder: dict[str, list[Part]] = {}
    for item in items:
        if item.path in sidecars:
            by_folder.setdefault(folder_of(item.path), []).append(item)
    return [_facts(folder, some, sidecars, texts) for folder, some in by_folder.items()]


def _facts(folder: str, items: list[Part], sidecars: Sidecars, texts: Mapping[str, str | Problem]) -> Facts:
    files, rows, problems, refused = [], [], [], []
    for item in items:
        row = _row(sidecars[item.path], texts)
        if isinstance(row, Problem):
            problems.append(row)
            refused.append(item)
        else:
            files.append(item)
            rows.append(row)
    origins = [file for item in items for file in sidecars[item.path]]
    kinds = "/".join(sorted({f".{extension_of(file)}" for file in origins}))
    return Facts(
        f"the {kinds} files" + (f" of {printable(folder)}" if folder else ""),
        files,
        columns_from(rows),
        origins=(*origins, *refused),
        problems=tuple(problems),
    )


def _row(files: list[Part], texts: Mapping[str, str | Problem]) -> dict[str, Any] | Problem:
    """The columns `cls` and `text`, and one for each field of the JSON."""
    row: dict[str, Any] = {}
    for file in sorted(files, key=lambda file: extension_of(file) == "json"):
        text, kind = texts[file.path], extension_of(file)
        if isinstance(text, Problem):
            return Problem(file.name, text.reason)
        if kind != "json":
            row["text" if kind == "txt" else kind] = text.strip().replace("\r\n", "\n") or None
            continue
        try:
            fields = json_fields(json.loads(text), "json")
        except (ValueError, RecursionError):
            return Problem(file.name, "not valid JSON")
        row |= {f"json.{key}" if key in row else key: inner for key, inner in fields.items()}
    return row


def json_fields(value: Any, name: str) -> dict[str, Any]:
    """An object's fields, with nested ones as `outer.inner`. Any other value is the one field `name`."""
    json.dumps(value, ensure_ascii=False).encode()  # A lone surrogate cannot be stored, and raises a ValueError here.
    return dict(flattened(value, "")) if isinstance(value, dict) else {name: value}


def columns_from(rows: Sequence[dict[str, Any]]) -> dict[str, pa.Array]:
    """Rows of fields as columns, with a null where a row lacks one."""
    keys = list(dict.fromkeys(key for row in rows for key in row))
    return {
        name: column_from([row.get(key) for row in rows]) for name, key in zip(usable_names(keys), keys, strict=True)
    }
