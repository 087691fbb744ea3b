"""The rows of a table of annotations, with their cells by the roles that the columns' names give them."""

import re
from collections.abc import Collection, Iterator, Mapping

import pyarrow as pa

from shardmill.errors import DataError
from shardmill.sources.base import Problem
from shardmill.sources.columns.chooser import null_words
from shardmill.sources.columns.texts import as_texts
from shardmill.sources.parts import Part
from shardmill.sources.read.table_entry import frames_of
from shardmill.sources.tables.frames import Frame, TableFormat

USUAL_NAMES = {
    "image": ["filename", "imagepath", "filepath", "imagename", "image", "imageid", "file", "path", "frame", "id"],
    "label": ["class", "classname", "label", "labelname", "category", "name", "classid", "categoryid"],
    "width": ["imagewidth", "width"],
    "height": ["imageheight", "height"],
    "split": ["split", "subset"],
}
"""The columns that any such table may have, each with its names, in lower case and without separators."""
EDGES = ("left", "top", "right", "bottom")


def roles_in(names: Collection[str], wanted: Mapping[str, list[str]]) -> dict[str, str]:
    """The name of the column that has each role."""
    plain = {re.sub(r"[\W_]", "", name.lower()): name for name in names}
    return {role: plain[name] for role, usual in wanted.items() for name in reversed(usual) if name in plain}


def frames_in(format: TableFormat, file: Part, unit: str) -> Iterator[tuple[Frame, int]]:
    """Each frame, with the split that its sheet gives it. A row that cannot be read may be any image's box."""
    for found, split in frames_of(format, file):
        if isinstance(found, Problem):
            raise DataError(f"{file.name}, {unit} {found.source.rpartition(':')[2]}: {found.reason}.")
        yield found, split


def cells_in(format: TableFormat, frame: Frame, roles: Mapping[str, str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's position, and its cells as text by their roles."""
    absent, nulls = pa.nulls(len(frame.positions)), set(null_words(format.settings))
    columns = {}
    for role, name in roles.items():
        texts = [text.strip() for text in as_texts(frame.columns.get(name, absent)).to_pylist()]
        if role in (*EDGES, "width", "height"):
            texts = ["" if text in nulls else text for text in texts]
            texts = [text.replace(",", ".") for text in texts] if format.settings.decimal == "," else texts
        elif name in frame.declared and (classes := frame.declared[name].classes):
            by_id = {str(at): declared for at, declared in enumerate(classes)}
            texts = [by_id.get(text, "") for text in texts]
        columns[role] = texts
    for position, *cells in zip(frame.positions.tolist(), *columns.values(), strict=True):
        if any(cells):
            yield position, dict(zip(columns, cells, strict=True))
