"""What lies beside boxes and masks: files of class names, lists of splits, and a competition's questions."""

import re

from shardmill.schema.recipe import Entry
from shardmill.schema.splits import NO_SPLIT, TEST, TRAIN, VALIDATION
from shardmill.sources.files.kinds import is_submission
from shardmill.sources.files.paths import nearest_split, split_in, stem_of
from shardmill.sources.files.patterns import escaped
from shardmill.sources.files.selection import SUBMISSION, match
from shardmill.sources.guess.census import Census, Guess
from shardmill.sources.guess.covering import cover_tables
from shardmill.sources.guess.keyed import KeyedTables
from shardmill.sources.parts import Part, Parts

_SPLIT_LIST = re.compile(r"(^|/)(autosplit_)?(train|trainval|val|valid|validation|test)(\d{4})?\.txt$", re.IGNORECASE)
_IMAGE_SETS = re.compile(r"(^|/)imagesets/", re.IGNORECASE)


def files_matching(census: Census, pattern: re.Pattern[str]) -> list[Part]:
    """The source's files whose paths hold a match."""
    return list(census.listing.files.where(census.listing.files.matching(pattern)))


def is_read_afresh(census: Census) -> bool:
    """Whether the guess may give classes other ids and names. It may not where it finds out how a dataset was read."""
    earlier = census.surveyor.earlier
    return not earlier or bool(earlier.recipe) or census.config.ingest.guess_again


def class_entry(census: Census, named: re.Pattern[str]) -> list[Entry]:
    """The entry for the files of class names, if there are any."""
    files = files_matching(census, named)
    return [Entry.of("classes", [escaped(file.name) for file in files])] if files else []


def with_lists(census: Census, guess: Guess, image_set: str) -> Guess:
    """Add the lists that give images their splits, and the tables that name images with no annotation.

    Of Pascal VOC's ImageSets, only those in the folder `image_set` count.
    """
    finder, lists = KeyedTables(census, guess.items), files_matching(census, _SPLIT_LIST)
    guess.passed_over |= {file.name for file in [*lists, *files_matching(census, _IMAGE_SETS)]}
    lists = [file for file in lists if f"imagesets/{image_set}/" in file.path.lower()] or lists
    keyed = (
        [table for file in lists if (table := finder.table_in(file))]
        if census.config.source.splits is not False
        else []
    )
    splits = {table.file.name: split_in(stem_of(table.file.name)) for table in keyed}
    # trainval.txt counts only for what train.txt and val.txt leave, so it goes first.
    for is_both in (True, False):
        if some := [table for table in keyed if (splits[table.file.name] == NO_SPLIT) == is_both]:
            own = {table.file.name: TRAIN if is_both else splits[table.file.name] for table in some}
            others = [
                file.name for file in files_matching(census, re.compile(r"\.txt$"))[:5000] if file.name not in own
            ]
            entry = some[0].entry.changed(files=cover_tables("lines", own, others, wide=False))
            guess.entries.append(_keys_alone(entry, some[0].key, some[0].columns))
    read = {*splits, *guess.passed_over}
    for file in finder.candidates(("table",)):
        tables = [path for path in census.probes(census.of_kind("table")) if path != file.name]
        asks = is_submission(file.path) or nearest_split(file.path) in (VALIDATION, TEST)
        if asks and file.name not in read and not _is_read(guess, file) and (table := finder.table_in(file)):
            if table.entry.reader != "table":
                continue
            if is_submission(file.path):
                entry = table.entry.changed(
                    **{"as": SUBMISSION, "files": escaped(file.name), "on": {table.key: "image"}}
                )
            else:
                patterns = cover_tables("table", {file.name: nearest_split(file.path)}, tables, wide=False)
                entry = _keys_alone(table.entry.changed(files=patterns), table.key, table.columns)
            guess.entries.append(entry)
    return guess


def _keys_alone(entry: Entry, key: str, columns: list[str]) -> Entry:
    """The entry with its key column alone. A list's line may go on after its image, with a class or a mask."""
    if entry.reader == "lines" and columns[0] == key:
        keys = {"line": r"{image:\S+}*"} if len(columns) > 1 else {"name": "image"}
        return Entry.of("lines", entry.patterns, skip_lines=entry.settings.get("skip_lines"), **keys)
    return entry.changed(on={key: "image"}, drop=[name for name in columns if name != key])


def _is_read(guess: Guess, file: Part) -> bool:

    return any(match(entry, Parts.of([file]))[0][0] for entry in guess.entries)
