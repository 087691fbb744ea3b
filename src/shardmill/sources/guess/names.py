"""Classes in the names of files, as in `cat.0.jpg` or `7_george_12.wav`. That is never proven, so it is a draft."""

import re
from collections import Counter
from collections.abc import Sequence

from shardmill.schema.recipe import Entry
from shardmill.sources.files.paths import SPLIT_WORDS, folder_of, stem_of
from shardmill.sources.files.patterns import escaped
from shardmill.sources.guess.census import Census, Group, Guess
from shardmill.sources.guess.covering import spell_folder
from shardmill.sources.guess.tree import Tree
from shardmill.sources.parts import some_of
from shardmill.sources.read.rows import FORMAT_OF_KIND

_SAMPLE = 2000
_OF_DEVICES = re.compile(
    r"(img|dsc[nf]?|_mg|pxl|p|dji|gopr|mvimg|vid|pano|scan|screen ?shot|whatsapp image|photo|image|picture|pic|frame|"
    r"recording|rec|audio|file|doc|page|untitled|download|images|copy|jpe?g|png|rf|wa|hdr|edited|unsplash|pexels|[a-z])",
    re.IGNORECASE,
)
_WORD_AND_NUMBER = re.compile(r"(?P<word>\D*[^\W\d_])(?P<mark>[-_. ]*)\d[^a-zA-Z]*")
_DATE = re.compile(r"\d{1,4}([-_.])\d\d?\1\d\d(\d\d)?(?!\d)")
_MARK = re.compile(r"([-_. ]+)")


def classes_in_names(census: Census, reader: str, items: Sequence[Group], tree: Tree) -> Guess | None:
    """A draft, if a few words or numbers recur at one place in the names."""
    by_split: dict[int, list[Group]] = {}
    for group in items:
        by_split.setdefault(tree.places[group.folder].split, []).append(group)
    sampled = {split: [file.name for file in census.sample(groups, _SAMPLE)] for split, groups in by_split.items()}
    found = {split: _recurring([*map(stem_of, paths)]) for split, paths in sampled.items()}
    if not any(found.values()):
        return None
    patterns = {
        spell_folder(folder_of(path), split, escaped, literal=True) + (own[0] if (own := found[split]) else "*"): 0
        for split, paths in sampled.items()
        for path in paths
    }
    values = next(filter(None, found.values()))[1]
    doubt = (
        f"Words recur in the files' names, and may be their classes: {some_of(values, 5)}. The draft takes them so. "
        f'If the files have no labels, set source.format="{FORMAT_OF_KIND[reader]}".'
    )
    return Guess([Entry.of(reader, list(patterns))], None, items, doubts=[doubt])


def _recurring(stems: list[str]) -> tuple[str, list[str]] | None:
    """The pattern for a name that holds a class, and the classes."""
    counted = [found for stem in stems if (found := _WORD_AND_NUMBER.fullmatch(stem))]
    if len(counted) >= 0.9 * len(stems) and (words := _few_words([found["word"] for found in counted])):
        marks = {found["mark"] for found in counted}
        mark = min(marks) if len(marks) == 1 else ""
        return ("{label}" + escaped(mark) + (r"{_:\d}*" if mark else r"{_:[-_. ]*\d}*")), words
    pieces = [_MARK.split(stem) for stem in stems]
    fewest = sorted(map(len, pieces))[len(pieces) // 10]
    if fewest < 3 or any(
        _OF_DEVICES.fullmatch(own[0]) and re.search(r"\d{4}", stem) for own, stem in zip(pieces, stems, strict=True)
    ):
        return None
    full = [own for own in pieces if len(own) >= fewest]
    for at in (*range(0, fewest, 2), -1):
        if (words := _few_words([own[at] for own in full])) and not _counts_up(full, at):
            before = "".join("{_}" if n % 2 == 0 else escaped(full[0][n]) for n in range(at))
            if at < 0 or at == fewest - 1 == max(map(len, full)) - 1:
                return f"*{escaped(full[0][-2])}{{label}}.*", words
            return f"{before}{{label}}{escaped(full[0][at + 1]) if at + 1 < fewest else '.'}*", words
    return None


def _few_words(words: list[str]) -> list[str]:
    """The words, if they are few and each comes again. Those of cameras, of splits and of dates are no classes."""
    counts = Counter(words)
    recurring = [word for word, count in counts.items() if count >= (3 if word.isdigit() or len(counts) > 2 else 2)]
    telling = [
        word
        for word in recurring
        if not (_OF_DEVICES.fullmatch(word) or word.lower() in SPLIT_WORDS or re.fullmatch(r"\d{4,}|", word))
    ]
    return sorted(telling) if len(telling) > 1 and sum(counts[word] for word in telling) >= 0.8 * len(words) else []


def _counts_up(pieces: list[list[str]], at: int) -> bool:
    """Whether a field of numbers is part of a date, or just counts within the others, as in `scan_3_12`."""
    if not all(own[at].isdigit() for own in pieces):
        return False
    rests = {(*own[:at], *own[at:][1:]) for own in pieces}
    if all(len(own[at]) == 1 for own in pieces) and len(rests) == len(pieces) and not _DATE.search("".join(pieces[0])):
        return False  # The rest of a name already tells it from all others.
    return at != 0 or (all(piece.isdigit() for piece in pieces[0][::2]) and len(pieces[0]) < 5)
