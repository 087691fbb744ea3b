"""The rows of a table of annotations, with their cells by the roles that the columns' names give them."""

import re
from collections.abc import Collection, Iterator, Mapping

import pyarrow as pa

from shardmill.errors import DataError
from shardmill.sources.base import Problem
from shardmill.sources.columns.chooser import null_words
from shardmill.sources.columns.texts import as_texts
from shardmill.sources.files.paths import split_in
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


class AnnotationTable:
    """One file's `frames`, each with the split that its sheet gives it, and the `names` of their columns."""

    def __init__(self, format: TableFormat, file: Part) -> None:
        self._format, self._unit = format, "line" if format.untyped else "row"
        self.frames: list[tuple[Frame, int]] = []
        for found, split in frames_of(format, file):
            if isinstance(found, Problem):  # A row that cannot be read may be any image's.
                raise DataError(f"{file.name}, {self._unit} {found.source.rpartition(':')[2]}: {found.reason}.")
            self.frames.append((found, split))
        self.names = list(dict.fromkeys(name for frame, _ in self.frames for name in frame.columns))

    def rows(self, roles: Mapping[str, str]) -> Iterator[tuple[tuple[str, int], str, dict[str, str]]]:
        """Each row's image with its split, its place in the file, and its cells."""
        for frame, split in self.frames:
            for position, cells in _cells_in(self._format, frame, roles):
                own_split = split_in(cells["split"]) if cells.get("split") else split
                yield (cells["image"], own_split), f"{self._unit} {position}", cells


def _cells_in(format: TableFormat, frame: Frame, roles: Mapping[str, str]) -> Iterator[tuple[int, dict[str, str]]]:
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
