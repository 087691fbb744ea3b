"""Tags for files, from the tables that name them. On the way to a worker, a file's tags are one text: its label."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.sources.base import Batch, Known, Problem, Reader, Survey, Surveyor
from shardmill.sources.columns.arrow_types import TEXT, is_list, simplified
from shardmill.sources.columns.tags import TASK, TagColumns, find_tags, separators_in
from shardmill.sources.joined.facts import Facts
from shardmill.sources.parts import Part, some_of

_BETWEEN = "\x1f"


@dataclass(frozen=True)
class TaggedReader(Reader):
    """Reads files with another reader, and makes each one's label a list."""

    files: Reader

    def read(self, parts: Sequence[Part], known: Known) -> Iterator[Batch | tuple[int, Problem]]:
        for found in self.files.read(parts, known):
            if isinstance(found, Batch):
                labels = (parts[at].label for at in found.part)
                lists = [None if label is None else label.split(_BETWEEN) if label else [] for label in labels]
                found = replace(found, labels=pa.array(lists, pa.large_list(TEXT)))
            yield found


@dataclass(frozen=True)
class JoinedTags:
    """A join's tables, in each of which the columns of tags have become the one column `columns.label`."""

    columns: TagColumns
    tables: list[Facts]

    def applied_to(self, survey: Survey) -> Survey:
        """The join's survey, with its labels as tags."""
        if survey.layout.task is None:
            return survey
        return replace(
            survey,
            reader=TaggedReader(survey.reader.folder, survey.reader),
            layout=survey.layout.model_copy(update={"task": TASK}),
            classes=self.columns.classes,
            reading=survey.reading.model_copy(update={"tag_separator": self.columns.separator}),
            notes=(*survey.notes, self.columns.note),
        )


def joined_tags(tables: Sequence[Facts], surveyor: Surveyor) -> JoinedTags | None:
    """The tables with their tags read, if the settings ask for tags."""
    cells = [(name, table.columns[name]) for table in tables for name in table.others]

    def separators(wanted: str) -> set[str]:
        return {mark for name, column in cells if name == wanted for mark in separators_in(column)}

    names = list(dict.fromkeys(name for name, _ in cells))
    lists = {name: _holds_names_or_ids(column) for name, column in cells if pa.types.is_nested(column.type)}
    columns = find_tags(names, lists, separators, surveyor, some_of([table.name for table in tables]))
    return JoinedTags(columns, [_with_tags(table, columns) for table in tables]) if columns else None


def _holds_names_or_ids(cells: pa.Array) -> bool:
    kind = simplified(cells).type
    return is_list(kind) and not (pa.types.is_floating(kind.value_type) or pa.types.is_boolean(kind.value_type))


def _united(files: Sequence[Part], texts: list[str], rejects: Collection[int]) -> list[str]:
    """Each row's tags, with those of the other rows that name its file."""
    by_file: dict[str, str] = {}
    for at, (file, text) in enumerate(zip(files, texts, strict=True)):
        if at not in rejects and (earlier := by_file.setdefault(file.path, text)) != text:
            by_file[file.path] = _BETWEEN.join(sorted({*earlier.split(_BETWEEN), *text.split(_BETWEEN)} - {""}))
    return [by_file.get(file.path, "") for file in files]


def _distinct_rows(table: Facts, tags: Collection[str], rejects: Collection[int]) -> list[int]:
    """The rows to keep. One that differs from an earlier one in its tags alone has nothing more to say."""
    rows = [at for at in range(len(table.files)) if at not in rejects]
    if len({table.files[at].path for at in rows}) == len(rows):
        return rows
    others = [table.columns[name].to_pylist() for name in table.others if name not in tags]
    first = {(table.files[at].path, repr([cells[at] for cells in others])): at for at in reversed(rows)}
    return sorted(first.values())


def _with_tags(table: Facts, columns: TagColumns) -> Facts:
    """A table in which all those cells are empty has no labels, as a competition's test table has none."""
    own = {name: table.columns[name] for name in columns.names if name in table.columns}
    if not own:
        return table
    count = len(table.files)
    lists, rejects = columns.read(own, count)
    texts = _united(table.files, pc.binary_join(lists, pa.scalar(_BETWEEN, TEXT)).to_pylist(), rejects)
    withheld = not any(cell not in (None, "") for cells in own.values() for cell in cells.to_pylist())
    if not withheld:
        columns.require_all(own, table.name)
    labels = pa.array([None] * count if withheld else texts, TEXT)
    kept = _distinct_rows(table, own, rejects)
    rows = pa.array(kept, pa.int64())
    others = {name: cells for name, cells in table.columns.items() if name not in own}
    return replace(
        table,
        files=[table.files[at] for at in kept],
        columns={name: cells.take(rows) for name, cells in (others | {columns.label: labels}).items()},
        origins=(*table.origins, *(table.files[at] for at in rejects)),  # So they are not also counted as skipped.
        problems=(*table.problems, *(Problem(table.files[at].name, reason) for at, reason in sorted(rejects.items()))),
    )
