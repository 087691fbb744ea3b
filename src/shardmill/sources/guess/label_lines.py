"""Files with a label on each line, which belong to the rows or the texts of another file by their positions."""

import re
from collections.abc import Iterable, Sequence

from shardmill.schema.recipe import Entry
from shardmill.schema.splits import NO_SPLIT
from shardmill.sources.files.kinds import is_answers, kind_of
from shardmill.sources.files.paths import name_without_split
from shardmill.sources.guess.census import Census
from shardmill.sources.guess.covering import cover_tables
from shardmill.sources.parts import Part

OF_LABELS = re.compile(r"label|target|(^|[^a-z])y([^a-z]|$)|answer|truth", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?\d*\.?\d+(e[-+]?\d+)?", re.IGNORECASE)
_HEADING = re.compile(r"labels?|class|target|category|y", re.IGNORECASE)
_LEAST_LINES, _MOST_FILES = 6, 40


def holds_labels(lines: Sequence[str]) -> bool:
    """Whether lines are a few short words over and over, or a number each, as no note or list of classes is."""
    if len(lines) < _LEAST_LINES or any(len(line.split()) > 2 for line in lines):
        return False
    are_numbers = all(_NUMBER.fullmatch(line.strip()) for line in lines[1:])
    return len(set(lines)) <= len(lines) / 2 or (are_numbers and any("." in line for line in lines))


def label_files(census: Census, files: Iterable[Part]) -> list[Part]:
    """The files of labels that have one name, but for their splits. A name that says so goes first."""
    texts = [file for file in files if kind_of(file.path) in ("text", "other", "note") and not is_answers(file.path)]
    by_name: dict[tuple[str, ...], list[Part]] = {}
    for file in texts if len(texts) <= _MOST_FILES else ():
        by_name.setdefault(name_without_split(file.path), []).append(file)
    found = [some for some in by_name.values() if holds_labels(census.lines(max(some, key=lambda file: file.size)))]
    return min(found, key=lambda some: not OF_LABELS.search(some[0].path), default=[])


def label_entry(census: Census, files: Sequence[Part]) -> Entry:
    """The entry that joins such files to the records."""
    splits = census.splits_of(files)
    others = [path for path in census.probes(census.groups) if path not in splits]
    first, *rest = census.lines(files[0])
    has_heading = _HEADING.fullmatch(first) and first not in rest
    return Entry.of(
        "lines",
        cover_tables("lines", splits, others, wide=False),
        name="label",
        on=["line"] if NO_SPLIT in splits.values() else ["split", "line"],
        skip_lines=1 if has_heading else None,
    )
