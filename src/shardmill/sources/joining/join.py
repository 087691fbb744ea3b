"""The one join. The first entry's rows are the records, and each later entry gives a record one row, or none.

Two sides are joined on columns that are equal, or on a key that names a file. Either way each row gets one integer,
and equal integers are partners.
"""

import glob
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import ColumnError, DataError, NoMatchError
from shardmill.records.hashes import keys_of, mixed
from shardmill.schema.names import find_column
from shardmill.schema.recipe import toml_value
from shardmill.schema.splits import ALL_SPLITS, NO_SPLIT
from shardmill.sources.columns.chooser import Spellings
from shardmill.sources.columns.split_columns import split_named
from shardmill.sources.columns.texts import as_texts, coded, stacked
from shardmill.sources.files.paths import composed
from shardmill.sources.files.selection import SUBMISSION
from shardmill.sources.joining.keys import AmbiguousKey, FileFinder, Keys
from shardmill.sources.parts import some_of, stretches
from shardmill.sources.read.rows import LINE, EntryRows
from shardmill.sources.surveyor import Surveyor

SPLIT = "split"
NO_ROW = -1
_MOST_EXCLUDED = 10


@dataclass
class Joined:
    """The records. For each entry, `picks` has every record's row there, or NO_ROW."""

    entries: list[EntryRows]
    picks: list[np.ndarray]
    keys: set[str] = field(default_factory=set)
    """The columns that only say which rows belong together, and are not stored."""
    _columns: dict[str, tuple[pa.Array, np.ndarray]] = field(default_factory=dict)

    @classmethod
    def of(cls, first: EntryRows) -> "Joined":
        """A record for each row."""
        return cls([first], [np.arange(len(first), dtype=np.int32)])

    def __len__(self) -> int:
        return len(self.picks[0])

    def add(self, rows: EntryRows, pick: np.ndarray, records: np.ndarray | None = None) -> None:
        """Take in an entry. If some records have several rows there, `records` says whose each pick is."""
        self.picks = [*(earlier if records is None else earlier[records] for earlier in self.picks), pick]
        self.entries.append(rows)
        self._columns.clear()

    @cached_property
    def ordinals(self) -> np.ndarray:
        """The ordinals of the first entry's rows."""
        return self.entries[0].ordinals()

    def having(self, name: str) -> list[tuple[EntryRows, np.ndarray]]:
        """The entries that have a column, each with its picks."""
        return [(rows, pick) for rows, pick in zip(self.entries, self.picks, strict=True) if name in rows.columns]

    def names(self) -> list[str]:
        """All the columns. Those that files hold come before those of paths, so a position means one of the first."""
        names = [(name in rows.from_paths, name) for rows in self.entries for name in rows.columns]
        return list(dict.fromkeys(name for _, name in sorted(names, key=lambda pair: pair[0])))

    def spellings(self, surveyor: Surveyor) -> Spellings:
        """Each entry's own columns, with the settings that say how their cells are spelt."""
        first_with = {name: self.having(name)[0][0] for name in self.names()}
        own = ((rows, tuple(name for name, first in first_with.items() if first is rows)) for rows in self.entries)
        return tuple((names, surveyor.for_entry(rows.entry).config.source) for rows, names in own if names)

    def is_untyped(self, name: str) -> bool:
        """Whether a column's types are in the spelling of its cells."""
        return any(name not in rows.typed for rows, _ in self.having(name))

    def column(self, name: str, records: np.ndarray | None = None) -> pa.Array:
        """The cells of all the records, or of some. Of several entries, the last that has a value gives it."""
        cells, index = self._located(name)
        index = index if records is None else index[records]
        return cells.take(pa.array(index, mask=index < 0) if (index < 0).any() else index)

    def coded(self, name: str) -> tuple[np.ndarray, list[str]]:
        """Each record's place among the column's distinct texts, and those. One with no cell has the empty text."""
        cells, index = self._located(name)
        codes, texts = coded(cells)
        return np.append(codes, len(texts) - 1).astype(np.int32)[index], texts

    def place_of(self, name: str, record: int) -> str:
        """The file and the line that a record's cell stands in."""
        rows, pick = next(((r, p) for r, p in reversed(self.having(name)) if p[record] >= 0), self.having(name)[0])
        return rows.places(pick[record : record + 1])[0] if pick[record] >= 0 else self.places(np.array([record]))[0]

    def places(self, records: np.ndarray) -> list[str]:
        """Where some records stand."""
        return self.entries[0].places(self.picks[0][records])

    def splits(self) -> np.ndarray:
        """The split that each record's paths give it. The last entry that has one decides."""
        splits = np.full(len(self), NO_SPLIT, np.int8)
        by_files_first = sorted(zip(self.entries, self.picks, strict=True), key=lambda pair: pair[0].held is None)
        for rows, pick in by_files_first:
            if rows.entry.reader != SUBMISSION and (rows.splits != NO_SPLIT).any():
                own = np.append(rows.splits, NO_SPLIT).astype(np.int8)[pick]
                splits = np.where(own == NO_SPLIT, splits, own)
        return splits

    def _located(self, name: str) -> tuple[pa.Array, np.ndarray]:
        if name not in self._columns:
            having = self.having(name)
            pieces, index, start = [rows.columns[name] for rows, _ in having], having[0][1], 0
            if len(pieces) > 1:
                pieces = [one.dictionary_decode() if isinstance(one, pa.DictionaryArray) else one for one in pieces]
                for before, cells, (_, pick) in zip(pieces, pieces[1:], having[1:], strict=False):
                    start += len(before)
                    nested = pa.types.is_nested(cells.type)
                    filled = cells.is_valid() if nested else pc.not_equal(as_texts(cells), "")
                    counts = np.append(filled.to_numpy(zero_copy_only=False), False)[pick] | ((index < 0) & (pick >= 0))
                    index = np.where(counts, pick + start, index)
            self._columns[name] = stacked(pieces), index
        return self._columns[name]


@dataclass(frozen=True)
class JoinCondition:
    """How an entry is joined: on `columns` that are equal (its own, and the earlier one), or on a key for a file.

    `key` is the column that names the files of the other side. If it is empty, the entry's rows say so themselves.
    """

    columns: tuple[tuple[str, str], ...] = ()
    key: str | None = None
    file: str = ""
    holds_files: bool = False
    """Whether the files are this entry's, and the key is the records'."""


def link_of(rows: EntryRows, joined: Joined) -> JoinCondition:
    """How an entry is joined: by its `on`, or else by the columns that it shares with those before it."""
    entry, held = rows.entry, [one.held.name for one in joined.entries if one.held]
    own = [*rows.columns, *_implicit([rows]), *([rows.held.name] if rows.held else [])]
    theirs = [*held, *joined.names(), *_implicit(joined.entries)]
    if entry.on:
        wanted = entry.on if isinstance(entry.on, dict) else {name: name for name in np.atleast_1d(entry.on).tolist()}
        pairs = [
            (find_column(one, own, "source.read", entry.title), find_column(other, theirs, "source.read", "the join"))
            for one, other in wanted.items()
        ]
    else:
        both_lines = entry.reader == joined.entries[0].entry.reader == "lines"
        pairs = [
            (name, name) for name in own if name in theirs and (name != LINE or both_lines or name in rows.columns)
        ]
        if any(name not in (LINE, SPLIT) for name, _ in pairs) and LINE not in rows.columns:
            pairs = [pair for pair in pairs if pair[0] != LINE]
    for one, other in pairs:
        if other in held and not (rows.held and one == rows.held.name and rows.lines is None and not entry.on):
            return JoinCondition(key=one if one in rows.columns else "", file=other)
        if rows.held and one == rows.held.name and other not in held:
            return JoinCondition(key=other, holds_files=True)
    pairs = [pair for pair in pairs if pair[1] not in held]
    if held and (rows.keys is not None or (rows.lines is None and all(one == SPLIT for one, _ in pairs))):
        return JoinCondition(key="", file=held[0])
    if all(one == SPLIT for one, _ in pairs) and not entry.on:
        example = '"line"' if LINE in own and LINE in theirs else f'{{ "{own[0]}" = "{theirs[0]}" }}'
        raise ColumnError(
            "source.read",
            f"{entry.title} shares no column with the entries before it. It has {some_of(own, 20)}, and they have "
            f"{some_of(theirs, 20)}. Say which belong together, as in on = {example}.",
        )
    return JoinCondition(tuple(pairs))


def _implicit(entries: Sequence[EntryRows]) -> list[str]:
    """The columns that rows have without a cell for them."""
    has_splits = any((rows.splits != NO_SPLIT).any() for rows in entries)
    return [SPLIT] * has_splits + [LINE] * (entries[0].lines is not None)


def partner_ids(
    link: JoinCondition, joined: Joined, rows: EntryRows, elsewhere: Sequence[int] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """An integer for each record and for each row, which is 0 where there can be no partner.

    `elsewhere` are the splits whose files are excluded. A key of such a split means none of the others' files.
    """
    if link.key is None:
        alone = Joined.of(rows)
        return _hashed(joined, [other for _, other in link.columns]), _hashed(alone, [own for own, _ in link.columns])
    if link.holds_files:
        assert rows.held
        found = _found(FileFinder(rows.held.files, rows.splits, elsewhere), keys_of_records(joined, link.key), joined)
        return found + 1, np.arange(1, len(rows) + 1)
    holder, pick = next(one for one in zip(joined.entries, joined.picks, strict=True) if _holds(one[0], link.file))
    assert holder.held
    keys = Keys(key_texts(link, rows), rows.files, rows.origin, rows.splits)
    return pick + 1, _found(FileFinder(holder.held.files, holder.splits, elsewhere), keys, Joined.of(rows)) + 1


def check_aligned(link: JoinCondition, joined: Joined, rows: EntryRows) -> None:
    """Rows that are paired by position must be equally many, or else a gap may have shifted all after it."""
    if (LINE, LINE) not in link.columns or LINE in rows.columns or joined.having(LINE):
        return
    for side in (joined.entries[0], rows):
        if side.entry.reader != "lines" and side.problems:
            fault = side.problems[0]
            raise DataError(f"{fault.source}: {fault.reason}. Mend it, since the rows are joined by their positions.")
    others = [pair for pair in link.columns if pair != (LINE, LINE)]
    ours = _last_rows(joined, [name for _, name in others])
    theirs = _last_rows(Joined.of(rows), [name for name, _ in others])
    for key in sorted(ours.keys() & theirs.keys()):
        (count, file), (their_count, their_file) = ours[key], theirs[key]
        if count != their_count:
            raise DataError(
                f"{file} has {count:,} rows, and {their_file} has {their_count:,}, so they cannot be joined by their "
                "positions. Make them equally long. If one starts with a heading, give its entry skip_lines = 1."
            )


def _last_rows(side: Joined, names: Sequence[str]) -> dict[int, tuple[int, str]]:
    """For each key in these columns, the greatest ordinal and its file."""
    keys, first, pick = _hashed(side, names), side.entries[0], side.picks[0]
    order = np.lexsort((-side.ordinals[pick], keys))
    distinct, at = np.unique(keys[order], return_index=True)
    last = pick[order[at]]
    files = first.files.take(first.origin[last]).names().to_pylist()
    return dict(zip(distinct.tolist(), zip(side.ordinals[last].tolist(), files, strict=True), strict=True))


def _holds(rows: EntryRows, name: str) -> bool:
    return rows.held is not None and rows.held.name == name


def key_texts(link: JoinCondition, rows: EntryRows) -> pa.Array:
    """The key by which each row names a file. A whole file's is its own name without the extension."""
    if link.key:
        return as_texts(rows.columns[link.key])
    if rows.keys is not None:
        return rows.keys
    names = (rows.files.take(rows.origin[some]).names() for some in stretches(len(rows)))
    stems = [pc.replace_substring_regex(some, r"(?s)^(?:.*/)?([^/]*?)(?:\.[^./]+)?$", r"\1") for some in names]
    return pa.concat_arrays([some.cast(pa.string()) for some in stems] or [pa.array([], pa.string())])


def keys_of_records(joined: Joined, name: str) -> Keys:
    """A column of the records as keys, each from the table that holds it."""
    rows, pick = joined.having(name)[0]
    return Keys(as_texts(joined.column(name)), rows.files, rows.origin[pick], joined.splits())


def _found(finder: FileFinder, keys: Keys, side: Joined) -> np.ndarray:
    try:
        return finder.find(keys)
    except AmbiguousKey as error:
        row, one, others = error.args
        globs = toml_value([glob.escape(path) for path in dict.fromkeys(others)])
        setting = f"source.exclude={globs}" if len(others) <= _MOST_EXCLUDED else "source.exclude"
        raise DataError(
            f"{side.places(np.array([row]))[0]}: {keys.texts[row].as_py()[:200]!r} fits both {one} and {others[0]}. "
            f"Give whole paths as keys, narrow the recipe's pattern, or drop one of each pair with {setting}."
        ) from None


def key_cells(joined: Joined, name: str, records: np.ndarray) -> pa.Array:
    """Some records' cells in a column that is joined on. A split has one spelling there."""
    if not joined.having(name):
        if name == LINE:
            return as_texts(pa.array(joined.ordinals[joined.picks[0][records]]))
        return as_texts(pa.array([*ALL_SPLITS, "none"]).take(joined.splits()[records] % (len(ALL_SPLITS) + 1)))
    texts = composed(pc.utf8_trim_whitespace(as_texts(joined.column(name, records))))
    if name != SPLIT:
        return texts
    codes, words = coded(texts)
    return pa.array([ALL_SPLITS[at] if (at := split_named(word)) != NO_SPLIT else word for word in words]).take(codes)


def _hashed(side: Joined, names: Sequence[str]) -> np.ndarray:
    hashes = np.ones(len(side), np.uint64)
    for some in stretches(len(side), 1 << 16):
        empty = np.zeros(len(some), bool)
        for name in names:
            cells = key_cells(side, name, some)
            empty |= pc.equal(cells, "").to_numpy(zero_copy_only=False)
            hashes[some] = mixed(hashes[some]) ^ keys_of(cells)
        hashes[some[empty]] = 0
    return hashes


def join(
    joined: Joined, rows: EntryRows, link: JoinCondition, ids: tuple[np.ndarray, np.ndarray], many: bool
) -> np.ndarray:
    """Add an entry to the records, and return its rows that found none.

    A record that finds several rows is an error, unless there may be `many`, or they put it in different splits. It
    then stands once for each.
    """
    wanted, given = ids
    order = np.argsort(given, kind="stable").astype(np.int32)
    ordered = given[order]
    first = ordered.searchsorted(wanted).astype(np.int32)
    count = np.where(wanted == 0, 0, ordered.searchsorted(wanted, "right") - first).astype(np.int32)
    del ordered
    records = None
    if (count > 1).any():
        copies = np.maximum(count, 1)
        records = np.repeat(np.arange(len(count), dtype=np.int32), copies)
        first, count = first[records] + np.arange(len(records)) - (np.cumsum(copies) - copies)[records], count[records]
    pick = np.where(count > 0, np.append(order, NO_ROW)[first], NO_ROW).astype(np.int32)
    if records is not None and not many:
        _refuse_two_partners(joined, rows, records[count > 1], pick[count > 1])
    joined.add(rows, pick, records)
    if link.key is None:
        joined.keys |= {own for own, other in link.columns if own != other}
        joined.keys |= {name for _, name in link.columns if all(name in one.from_paths for one in _first(joined, name))}
    elif link.key:
        joined.keys.add(link.key)
    unused = np.ones(len(rows) + 1, bool)
    unused[pick] = False
    return np.flatnonzero(unused[:-1])


def _first(joined: Joined, name: str) -> list[EntryRows]:
    return [rows for rows, _ in joined.having(name)[:1]]


def _refuse_two_partners(joined: Joined, rows: EntryRows, records: np.ndarray, picks: np.ndarray) -> None:
    splits = rows.splits[picks]
    _, place, repeats = np.unique(records.astype(np.int64) * 8 + splits, return_inverse=True, return_counts=True)
    faulty = records[(repeats[place] > 1) | (splits == NO_SPLIT)]
    if len(faulty):
        one, other = rows.places(picks[records == faulty[0]][:2])
        raise DataError(
            f"{joined.places(faulty[:1])[0]} finds two partners: {one} and {other}. Remove one of them. If each is "
            f"to make a record of its own, add many = true to {rows.entry.title}."
        )


def nothing_joins(link: JoinCondition, joined: Joined, rows: EntryRows) -> NoMatchError:
    """The error for an entry none of whose rows finds a record. It shows the keys on both sides."""
    few, alone = np.arange(min(3, len(rows))), Joined.of(rows)
    records = np.arange(min(3, len(joined)))
    if link.key is None:
        own = shown_keys(alone, [name for name, _ in link.columns], few)
        theirs = shown_keys(joined, [name for _, name in link.columns], records)
    elif link.holds_files:
        own, theirs = rows.places(few), shown_keys(joined, [link.key], records)
    else:
        own, theirs = [*map(repr, key_texts(link, rows)[:3].to_pylist())], joined.places(records)
    return NoMatchError(
        f"source.read: no row of {rows.entry.title} finds a partner. It has {'; '.join(own) or 'no rows'}, and the "
        f"records have {'; '.join(theirs)}. Mend its pattern, or name the columns to join in on."
    )


def shown_keys(side: Joined, names: Sequence[str], records: np.ndarray) -> list[str]:
    """Some records' keys, as `site=north, week=3`."""
    columns = [[f"{name}={cell[:100]}" for cell in key_cells(side, name, records).to_pylist()] for name in names]
    return [", ".join(cells) for cells in zip(*columns, strict=True)]
