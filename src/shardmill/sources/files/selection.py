"""Give each of a source's files to the entry of the recipe that matches it, and account for the rest."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardmill.errors import ConfigError, NoMatchError
from shardmill.schema.recipe import Entry
from shardmill.schema.splits import NO_SPLIT, UNLABELLED
from shardmill.sources.base import Problem
from shardmill.sources.files.kinds import DATA, OTHER, extension_of, extensions_of, is_answers, kind_of_extension
from shardmill.sources.files.listing import Listing
from shardmill.sources.files.paths import composed, folder_of
from shardmill.sources.files.patterns import cut_by_first, pattern_of, splits_named
from shardmill.sources.parts import Part, Parts, printable, some_of, stretches

SKIP = "skip"
"""What an entry is read `as` if its files hold no data. It goes before all others."""
SUBMISSION = "submission"
"""A competition's example of an answer. Only its keys count: the records that it names may have no label."""
_FIRST = (SKIP, SUBMISSION)
_DOCUMENTS = ("txt", "text", "md", "rst", "htm", "html", "pdf", "doc", "docx", "rtf")
FITS_NO_ENTRY = "fits no entry of the recipe"
_WANTED = {
    "image": ("image",),
    "mask": ("image",),
    "audio": ("audio",),
    "text": ("text",),
    "lines": ("text",),
    "yolo": ("text",),
    **dict.fromkeys(["voc", "cvat"], ("xml",)),
    **dict.fromkeys(["coco", "coco_masks", "labelme", "labelme_embedded"], ("json",)),
    "sidecar": ("text", "json"),
    **dict.fromkeys(["table", "boxes", "rle_columns", "rle_rows", "urls"], ("table", "json", "text")),
}
"""The kinds of file that a reader takes where its pattern leaves the extension open. Others take any."""


@dataclass(frozen=True)
class Matched:
    """The files that one entry matches, each with the split and the columns that its path gives."""

    entry: Entry
    files: Parts
    splits: np.ndarray
    columns: dict[str, pa.Array]

    def with_splits(self) -> Parts:
        """The files, each carrying its split."""
        return self.files.with_fields(split=self.splits)

    def stray_answers(self) -> set[str]:
        """The paths of made-up answers, such as predictions.csv, that a wildcard has caught beside other files."""
        answers = {file.path for file in self.files if is_answers(file.path)}
        return set() if len(answers) == len(self.files) or any(map(is_answers, self.entry.patterns)) else answers


@dataclass(frozen=True)
class Selection:
    """What each entry matches. `owners` has each file's entry, or -1."""

    listing: Listing
    matched: list[Matched]
    owners: np.ndarray

    def left_over(
        self, used: np.ndarray, weigh: bool, tables_among: Callable[[Parts], Iterable[Part]]
    ) -> tuple[list[Problem], tuple[str, ...]]:
        """The data files that fit no entry, as rejects, and the names of the skipped files.

        `used` marks the files that keys have named. To `weigh` is to count a file like those of the records by
        its bytes, since it holds many items. `tables_among` finds the data in files whose names do not show it.
        """
        files, skips = self.listing.files, [at for at, one in enumerate(self.matched) if one.entry.reader == SKIP]
        skipped, free = np.isin(self.owners, skips), (self.owners < 0) & ~used
        problems = []
        if free.any():
            coded = extensions_of(files.names())
            extensions, codes = coded.dictionary.to_pylist(), coded.indices.to_numpy()
            read = {extensions[code] for code in np.unique(codes[~free & ~skipped])}
            is_data = np.array([name in read - {""} or kind_of_extension(name) in DATA for name in extensions])[codes]
            if self.matched[0].entry.reader == "text":
                is_data[free] |= _are_documents(files.where(free), self.matched[0].files)
            kinds = {kind_of_extension(name) for name in read}
            for file, code in zip(files.where(free & is_data), codes[free & is_data], strict=True):
                lost = file.size if weigh and kind_of_extension(extensions[code]) in kinds else 0
                problems.append(Problem(file.name, FITS_NO_ENTRY, lost))
            skipped |= free & ~is_data
            problems += [
                Problem(one.name, FITS_NO_ENTRY, one.size) for one in tables_among(files.where(free & ~is_data))
            ]
        rejected = {problem.source for problem in problems}
        return problems, tuple(name for name in files.where(skipped).names().to_pylist() if name not in rejected)


def select(entries: Sequence[Entry], listing: Listing, use_splits: bool = True) -> Selection:
    """Match the entries against the listing. A file that two of them match is an error."""
    files = listing.files
    owners, matched = np.full(len(files), -1, np.int16), dict[int, Matched]()
    # A file whose extension says nothing goes to an entry that spells it out, before one that takes any.
    turns = sorted(range(len(entries)), key=lambda at: (entries[at].reader not in _FIRST, _is_open(entries[at])))
    for at in turns:
        entry = entries[at]
        skipped = np.isin(owners, [other for other in matched if entries[other].reader in _FIRST])
        spelled = np.isin(owners, [other for other in matched if not _is_open(entries[other])])
        taken, matched[at] = match(entry, files, ~skipped, ~spelled, listing.single, use_splits)
        if entry.reader not in _FIRST and (twice := taken & (owners >= 0)).any():
            (file,), other = files.take(np.flatnonzero(twice)[:1]), entries[owners[twice][0]]
            raise ConfigError(
                f"source.read: {file.name} fits both {other.title} and {entry.title}. Narrow one of the patterns."
            )
        owners[taken] = at
    return Selection(listing, [matched[at] for at in range(len(entries))], owners)


def _are_documents(files: Parts, texts: Parts) -> list[bool]:
    """Several files in Markdown, HTML or the like, in a folder of texts, are no mere notes."""
    folders = [folder_of(file.path) if extension_of(file.path) in _DOCUMENTS else "" for file in files]
    several = {folder for folder, count in Counter(folders).items() if folder and count > 1}
    shared = several and several & {folder_of(file.path) for file in texts}
    return [folder in shared for folder in folders]


def _is_open(entry: Entry) -> bool:
    return not all(pattern_of(text).names_extension for text in entry.patterns)


def match(
    entry: Entry,
    files: Parts,
    free: np.ndarray | None = None,
    unspoken: np.ndarray | None = None,
    any_kind: bool = False,
    use_splits: bool = True,
) -> tuple[np.ndarray, Matched]:
    """Which of the `free` files an entry matches. Of those of unknown kind, an open pattern takes the `unspoken`."""
    patterns = [pattern_of(text) for text in entry.patterns]
    wanted = None if any_kind else _WANTED.get(entry.reader)
    taken, splits, pieces = np.zeros(len(files), bool), [np.empty(0, np.int8)], []
    for some in stretches(len(files)) if patterns else ():
        names = composed(files.take(some).names())
        spelled = open_ended = np.ones(len(some), bool) if free is None else free[some]
        if entry.but:
            spelled = open_ended = (
                spelled & ~cut_by_first([*map(pattern_of, np.atleast_1d(entry.but).tolist())], names)[0]
            )
        if wanted and _is_open(entry):
            coded = extensions_of(names)
            kinds = np.array([kind_of_extension(name) for name in coded.dictionary.to_pylist()])
            codes, unknown = coded.indices.to_numpy(), True if unspoken is None else unspoken[some]
            open_ended = spelled & (np.isin(kinds, wanted)[codes] | ((kinds == OTHER)[codes] & unknown))
        allowed = [spelled if pattern.names_extension else open_ended for pattern in patterns]
        taken[some], columns = cut_by_first(patterns, names, allowed)
        splits.append(_splits(columns.pop("split", None), int(taken[some].sum()), entry, use_splits))
        pieces.append({name: _small(name, cells) for name, cells in columns.items()})
    columns = {name: pa.concat_arrays([piece[name] for piece in pieces]) for name in (pieces[0] if pieces else ())}
    return taken, Matched(entry, files.where(taken), np.concatenate(splits), columns)


def _small(name: str, cells: pa.Array) -> pa.Array:
    cells = cells.cast(pa.string())
    return cells.dictionary_encode() if name == "label" else cells


def _splits(cells: pa.Array | None, count: int, entry: Entry, use_splits: bool) -> np.ndarray:
    if cells is None:
        return np.full(count, NO_SPLIT, np.int8)
    splits = splits_named(cells)
    if len(unknown := cells.filter(splits == NO_SPLIT).drop_null()):
        raise ConfigError(
            f"source.read: in {entry.title}, {unknown[0].as_py()!r} is not the name of a split. To give its files "
            "one, put {split=train}, {split=validation}, {split=test} or {split=unlabelled} before their pattern."
        )
    return splits if use_splits else np.where(splits == UNLABELLED, splits, NO_SPLIT).astype(np.int8)


def no_match(entry: Entry, listing: Listing) -> NoMatchError:
    """The error for an entry that matches nothing. It shows real paths, of as many shapes as there are."""
    files = listing.files
    sample = files.take(np.unique(np.linspace(0, len(files) - 1, 200).astype(int))) if len(files) else files
    shapes: dict[tuple[int, str], list[str]] = {}
    for file in sample:
        shapes.setdefault((file.path.count("/"), file.path.rpartition(".")[2]), []).append(file.name)
    paths = [name for names in shapes.values() for name in dict.fromkeys([names[0], names[-1]])]
    withheld = f" Excluded or still arriving: {printable(listing.withheld[0])}." if listing.withheld else ""
    return NoMatchError(
        f"source.read: {entry.title} matches no file of {listing.location}. A pattern must match the whole path, and "
        f"the source has paths such as {some_of(paths[:8], 8)}.{withheld}"
    )
