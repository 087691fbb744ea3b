"""Read an entry's files as a table: choose their format, and give it the entry's own columns."""

import contextlib
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa

from shardmill.errors import ConfigError, DataError
from shardmill.schema.recipe import Entry, toml_value
from shardmill.schema.settings import Config
from shardmill.sources.base import Problem
from shardmill.sources.columns.texts import stacked
from shardmill.sources.files.encodings import encodings_note
from shardmill.sources.files.kinds import is_answers, kind_of
from shardmill.sources.files.listing import Listing
from shardmill.sources.files.selection import Matched
from shardmill.sources.files.streams import head_of
from shardmill.sources.files.text_chunks import CHUNK_BYTES
from shardmill.sources.parts import Part
from shardmill.sources.read.rows import EntryRows
from shardmill.sources.read.table_states import not_in_present_state
from shardmill.sources.surveyor import Surveyor
from shardmill.sources.tables.formats.json_map import JsonMap
from shardmill.sources.tables.formats.lines import TEXT_COLUMN, Lines
from shardmill.sources.tables.formats.registry import TABLE_FORMATS, TABLE_KINDS, table_kind
from shardmill.sources.tables.frames import FileStart, Frame, TableFormat, WrappedFormat
from shardmill.sources.tables.weigh.file_shapes import lacking_columns
from shardmill.sources.tables.wrappers.for_model import for_model

_MOST_NOTES = 100
_MOST_COMPARED = 12
_SURE = re.compile(r"(preds(?![a-z])|prediction|sample)[^/]*$", re.IGNORECASE)
_SAMPLE_ROWS = 5  # A note may show so many.


@dataclass(frozen=True)
class Renamed(WrappedFormat):
    """A format whose columns get the entry's `columns` as their names, and lose those that it drops."""

    names: tuple[str, ...]
    drop: tuple[str, ...]

    def frames(self, part: Part) -> Iterator[Frame | Problem]:
        for frame in self.inner.frames(part):
            if isinstance(frame, Frame):
                if self.names and len(frame.positions) and len(frame.columns) != len(self.names):
                    raise DataError(
                        f"{part.name} has {len(frame.columns)} columns, and its entry in the recipe names "
                        f"{len(self.names)}: {', '.join(self.names)}."
                    )
                names = dict(zip(frame.columns, self.names or frame.columns, strict=False))
                columns = {new: frame.columns[old] for old, new in names.items() if new not in self.drop}
                frame = frame._replace(
                    columns=columns, declared={names.get(n, n): e for n, e in frame.declared.items()}
                )
            yield frame


def format_of(entry: Entry, kind: str, listing: Listing, config: Config) -> TableFormat:
    """The format for an entry's files. `kind` is the table format that they have, unless the entry names one."""
    settings = config.source
    if entry.columns and settings.header is None:
        settings = settings.model_copy(update={"header": False})
    format: TableFormat
    if entry.reader == "lines":
        format = Lines(listing.folder, settings, config.limits, entry.name or TEXT_COLUMN, entry.line)
    else:
        format = (JsonMap if entry.reader == "map" else TABLE_FORMATS[kind])(listing.folder, settings, config.limits)
    return Renamed.around(format, names=entry.columns, drop=entry.drop) if entry.columns or entry.drop else format


def kind_of_table(file: Part, listing: Listing, config: Config) -> str:
    """A file's table format. One that shows none is read as delimited text."""
    kind = table_kind(FileStart.of(file.path, head_of(listing.folder, file), config.source.encoding))
    return kind if kind in TABLE_KINDS else "delimited"


def frames_of(format: TableFormat, file: Part) -> Iterator[tuple[Frame | Problem, int]]:
    """All of a file, each piece with the split that its sheet gives it."""
    for part in format.cut(file):
        yield from ((found, part.split) for found in format.frames(part))


def first_rows_of(entry: Entry, file: Part, listing: Listing, config: Config) -> Frame | None:
    """The first rows of a file, as an entry would read it."""
    kind = kind_of_table(file, listing, config)
    if kind == "delimited":  # A larger file would be read to its end, to be cut into parts.
        file = file._replace(size=min(file.size, CHUNK_BYTES))
    frames = (found for found, _ in frames_of(format_of(entry, kind, listing, config), file))
    return next((frame for frame in frames if isinstance(frame, Frame) and len(frame.positions)), None)


def made_up_answers(matched: Matched, listing: Listing, surveyor: Surveyor) -> set[str]:
    """The paths of the `stray_answers` among a table's files, by their columns too.

    One with the columns of another file may be records, as submissions_march.csv is. A model answers those.
    Where labels count the user must say, unless its name leaves no doubt.
    """
    entry, named = matched.entry, matched.stray_answers()
    if not named or entry.reader != "table":
        return named

    def columns_of(file: Part) -> frozenset[str]:
        with contextlib.suppress(ConfigError, DataError):
            if frame := first_rows_of(entry, file, listing, surveyor.config):
                return frozenset(map(str.casefold, frame.columns))
        return frozenset()

    others = islice((file for file in matched.files if file.path not in named), _MOST_COMPARED)
    usual = set(filter(None, map(columns_of, others)))
    found = {file.path: columns_of(file) for file in matched.files if file.path in named}
    doubted = [path for path, own in found.items() if any(map(own.issuperset, usual)) and not _SURE.search(path)]
    if not surveyor.needs_labels:
        return {path for path, own in found.items() if own not in usual and path not in doubted}
    if doubted:
        raise ConfigError(
            f"{doubted[0]} has the columns of the other files, but is named like a model's answers. If its labels are "
            f"true, rename it, or name it in the recipe. If not, set source.exclude={toml_value(doubted)}."
        )
    return named


def tables_among(files: Iterable[Part], columns: Collection[str], listing: Listing, config: Config) -> Iterator[Part]:
    """The texts and JSON files that have most of these columns. Any other is a mere note, as a rule."""
    entry = Entry.of("table", "*")
    for file in islice((file for file in files if kind_of(file.path) in ("text", "json")), _MOST_NOTES):
        with contextlib.suppress(ConfigError, DataError):
            frame = None if is_answers(file.path) else first_rows_of(entry, file, listing, config)
            if frame is None or len(frame.positions) <= _SAMPLE_ROWS:
                continue
            if len({*map(str.casefold, columns)} & {*map(str.casefold, frame.columns)}) > max(1, len(columns) / 2):
                yield file


def read_table(matched: Matched, listing: Listing, surveyor: Surveyor) -> EntryRows:
    """Read an entry's tables whole. Outdated files, and made-up answers that a wildcard has caught, are skipped."""
    entry, config = matched.entry, surveyor.config
    frames: list[tuple[int, int, Frame]] = []
    problems, skipped, untyped, encodings = [], [], set[str](), {}
    own_columns: dict[str, dict[str, None]] = {}
    formats: dict[str, TableFormat] = {}
    passed_over = matched.stray_answers() | not_in_present_state(listing)
    for at, file in enumerate(matched.files):
        if file.path in passed_over:
            skipped.append(file.name)
            continue
        format = format_of(entry, kind_of_table(file, listing, config), listing, config)
        format = formats[file.name] = for_model(format, surveyor) if surveyor.needs_labels else format
        try:
            for part in format.cut(file):
                encodings[file.name] = format.describe(part).get("encoding")
                for found in format.frames(part):
                    if isinstance(found, Problem):
                        problems.append(found)
                    else:
                        frames.append((at, part.split, found))
                        own_columns.setdefault(file.name, {}).update(dict.fromkeys(found.columns))
                        untyped.update(found.columns if format.untyped else ())
        except ConfigError as error:
            raise ConfigError(f"{error} That setting may stand in {entry.title}.") from None
    counts = [len(frame.positions) for _, _, frame in frames]
    origin, splits = (np.repeat(np.array([one[n] for one in frames], np.int32), counts) for n in (0, 1))
    lines = np.concatenate([np.empty(0, np.int32), *(frame.positions.astype(np.int32) for _, _, frame in frames)])
    rows = EntryRows.within_files(matched, origin, lines, splits)
    columns = _stacked_columns([frame for _, _, frame in frames])
    rows.add_columns(columns, typed=False)
    rows.typed, rows.problems, rows.skipped = set(columns) - untyped, problems, skipped
    rows.lacking = lacking_columns(own_columns, formats, surveyor.known_statistics)
    rows.notes += encodings_note(encodings)
    _unite_classes(rows, [frame for _, _, frame in frames])
    return rows


def _stacked_columns(frames: Sequence[Frame]) -> dict[str, pa.Array]:
    names = dict.fromkeys(name for frame in frames for name in frame.columns)
    return {name: stacked([one.columns.get(name, pa.nulls(len(one.positions))) for one in frames]) for name in names}


def _unite_classes(rows: EntryRows, frames: Sequence[Frame]) -> None:
    """Renumber the classes that files declare by one list, since the files may list them in different orders."""
    for name in rows.columns:
        declared = [frame.declared[name].classes if name in frame.declared else () for frame in frames]
        classes = tuple(dict.fromkeys(one for own in declared for one in own))
        if not classes or not pa.types.is_integer(rows.columns[name].type):
            continue
        pieces = []
        for frame, own in zip(frames, declared, strict=True):
            ids = frame.columns.get(name, pa.nulls(len(frame.positions), pa.int64())).to_pylist()
            places = {at: classes.index(one) for at, one in enumerate(own)} | {-1: -1}
            pieces.append(pa.array([places.get(id) for id in ids], pa.int64()))
        rows.columns[name], rows.classes[name] = pa.concat_arrays(pieces), classes


def shared_kind(files: list[Part], listing: Listing, config: Config) -> str:
    """The format that most of the bytes have. A file that is only named like it becomes a reject when it is read."""
    kinds = {file: kind_of_table(file, listing, config) for file in files}
    weights: Counter[str] = Counter()
    for file, kind in kinds.items():
        weights[kind] += file.size
    chosen = max(TABLE_KINDS, key=weights.__getitem__)
    for file, kind in kinds.items():
        format = TABLE_FORMATS[kind]
        if kind != chosen and format.named.search(file.path) and not TABLE_FORMATS[chosen].named.search(file.path):
            raise ConfigError(
                f"{listing.location} holds tables of several formats, such as {file.name}. "
                f'Choose one with a glob, or set source.exclude=["*.{file.name.rpartition(".")[2]}"].'
            )
    return chosen
