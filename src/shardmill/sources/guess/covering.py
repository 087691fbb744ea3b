"""Write the patterns for some files: as general as can be, so that tomorrow's files fit, and no more than that."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from shardmill.schema.recipe import Entry
from shardmill.schema.splits import ALL_SPLITS, NO_SPLIT
from shardmill.sources.files.kinds import extension_of
from shardmill.sources.files.paths import SPLIT_WORD, SPLIT_WORDS, class_name, folder_of, split_in, split_of_name
from shardmill.sources.files.patterns import captured_as, escaped
from shardmill.sources.files.selection import match
from shardmill.sources.guess.tree import CONTAINERS, Place
from shardmill.sources.parts import Part, Parts


class PathLabels(NamedTuple):
    """What a file's path must give."""

    label: str | None = None
    split: int = NO_SPLIT


Speller = Callable[[str], Iterable[str]]
"""Gives the patterns for one path."""


def cover(
    reader: str, wanted: Mapping[str, PathLabels], others: Sequence[str], spellers: Sequence[Speller]
) -> list[str]:
    """The patterns of the first speller under which the `wanted` paths have their meanings, and no other matches."""
    for speller in spellers:
        patterns = sorted({pattern for path in wanted for pattern in speller(path)}, key=_precedence)
        if speller is spellers[-1] or _fit(Entry.of(reader, patterns), wanted, others):
            return patterns
    raise AssertionError("no speller")


def _precedence(pattern: str) -> tuple[int, int, int, int, int, str]:
    """The first pattern that fits counts, so the narrow ones go first."""
    plain = len(re.sub(r"\{[^{}]*\}|\*|/", "", pattern))
    return (
        -len(re.findall(r"\{\w+[:=]", pattern)),
        -plain,
        -pattern.count("{split"),
        -pattern.count("{"),
        pattern.count("**"),
        pattern,
    )


def _fit(entry: Entry, wanted: Mapping[str, PathLabels], others: Sequence[str]) -> bool:
    taken, matched = match(entry, Parts.of(Part(path, 0, "") for path in [*wanted, *others]))
    if not taken[: len(wanted)].all() or taken[len(wanted) :].any():
        return False
    cut = matched.columns["label"].to_pylist() if "label" in matched.columns else [None] * len(wanted)
    found = map(PathLabels, (label and class_name(label) for label in cut), matched.splits.tolist())
    return all(one == other for one, other in zip(found, wanted.values(), strict=True))


def any_name(name: str) -> str:
    """A folder that may be called anything next time, unless its name says what it holds."""
    return escaped(name) if name.lower() in CONTAINERS else "*"


def _same_kind(name: str) -> str:
    """A folder of annotations keeps the name that says so."""
    return escaped(name) if re.search("label|annot", name, re.IGNORECASE) else any_name(name)


def any_number(name: str) -> str:
    """A name in which only the numbers may differ."""
    return "".join(r"{_:\d+}" if piece.isdigit() else escaped(piece) for piece in re.split(r"(\d+)", name))


def with_split(name: str, split: int) -> str:
    """Just this name, with its word for the split as the column."""
    word = SPLIT_WORD.search(name)
    if word and SPLIT_WORDS[word[0].lower()] == split:
        return escaped(name[: word.start()]) + captured_as("split", word[0]) + escaped(name[word.end() :])
    return f"{{split={ALL_SPLITS[split]}}}{escaped(name)}"


def split_at(names: Sequence[str], split: int) -> int | None:
    """Which of a path's names gives it this split."""
    return next((at for at in reversed(range(len(names))) if split_of_name(names[at]) == split != NO_SPLIT), None)


def spell_folder(folder: str, split: int, spell: Callable[[str], str], literal: bool = False) -> str:
    """A folder as the start of a pattern that gives the split. A `literal` one takes no other split's folder."""
    names = folder.split("/") if folder else []
    at, pieces = split_at(names, split), list(map(spell, names))
    if at is not None:
        pieces[at] = with_split(names[at], split) if literal else "{split}"
    elif split != NO_SPLIT:
        return f"{{split={ALL_SPLITS[split]}}}" + "".join(f"{escaped(name)}/" for name in names)
    return "".join(f"{piece}/" for piece in pieces)


def spell_class_folder(folder: str, place: Place) -> str:
    """A folder as the start of a pattern that gives its split, and its class if it is one."""
    pieces = spell_folder(folder, place.split, escaped).split("/")[:-1]
    if place.label_at is not None:
        pieces[place.label_at] = "{label}"
    return "".join(f"{piece}/" for piece in pieces)


def cover_folders(
    reader: str,
    splits: Mapping[str, int],
    others: Sequence[str],
    leaf: Callable[[str], str],
    anywhere: bool = True,
    splits_too: bool = True,
) -> list[str]:
    """The patterns for files whose folders say nothing but their splits. `leaf` spells a path's last name.

    If they may lie `anywhere`, any depth is tried first. With `splits_too`, a split that comes later is seen as one.
    """

    def by(spell: Callable[[str], str], literal: bool = False) -> Speller:
        return lambda path: [spell_folder(folder_of(path), splits[path], spell, literal) + leaf(path)]

    def any_depth(path: str) -> list[str]:
        return [f"**/{{split}}/**/{leaf(path)}"] * splits_too + [f"**/{leaf(path)}"]

    def below_kept(path: str) -> list[str]:
        top = path.partition("/")[0]
        return [f"{escaped(top)}/{pattern}" for pattern in any_depth(path)] if top != path else [leaf(path)]

    wanted = {path: PathLabels(None, split) for path, split in splits.items()}
    spellers = [any_depth, by(any_name)] if anywhere else [by(_same_kind)]
    return cover(reader, wanted, others, [*spellers, below_kept, by(escaped), by(escaped, literal=True)])


def cover_tables(
    reader: str, splits: Mapping[str, int], others: Sequence[str], wide: bool = True, splits_too: bool = True
) -> list[str]:
    """The patterns for files of many rows, whose names may say their splits. A `wide` one takes any name."""
    deep = any("/" in path for path in splits)

    def by(spell_name: Callable[[str], str], spell: Callable[[str], str], literal: bool = False) -> Speller:
        def speller(path: str) -> list[str]:
            (stem, ending), split = _stem_and_ending(path), splits[path]
            if split == NO_SPLIT or split_in(stem + ending) != split:
                return [spell_folder(folder_of(path), split, spell, literal) + spell_name(stem) + escaped(ending)]
            if split_in(ending) == split:
                return [spell_folder(folder_of(path), NO_SPLIT, spell) + f"{spell_name(stem)}.{{split}}"]
            name = with_split(stem, split) if literal else "{split}" if spell_name is _anything else _any_split(stem)
            return [spell_folder(folder_of(path), NO_SPLIT, spell) + name + escaped(ending)]

        return speller

    def anywhere(path: str) -> list[str]:
        ending = escaped(_stem_and_ending(path)[1])
        below = [f"**/{{split}}/**/*{ending}"] if deep else []
        return [f"{'**/' * deep}{{split}}{ending}", *below] * splits_too + [f"{'**/' * deep}*{ending}"]

    spellers = [by(any_number, any_name), by(any_number, escaped), by(escaped, escaped, literal=True)]
    if wide:
        spellers = [anywhere, by(_anything, any_name), by(_anything, escaped), *spellers]
    return cover(reader, {path: PathLabels(None, split) for path, split in splits.items()}, others, spellers)


def _anything(name: str) -> str:
    return "*"


def _any_split(stem: str) -> str:
    word = SPLIT_WORD.search(stem)
    return any_number(stem[: word.start()]) + "{split}" + any_number(stem[word.end() :]) if word else "{split}"


def _stem_and_ending(path: str) -> tuple[str, str]:
    """A file's name in two. The extension of a compression is left off, since a pattern matches under one."""
    name, extension = path.rpartition("/")[2], extension_of(path)
    at = name.lower().rfind(f".{extension}") if extension.isalnum() and not extension.isdigit() else -1
    return (name[:at], name[at : at + 1 + len(extension)]) if at >= 0 else (name, "")


def covers_all(splits: Iterable[int]) -> bool:
    """Whether folders' splits leave anything to train on. If all are held out, their names mean something else."""
    return bool(np.isin(list(splits), (0, NO_SPLIT)).any())
