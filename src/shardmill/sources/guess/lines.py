"""Text with a record on each line. Only plain prose is proven: lines with a common structure hold more than a text."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from shardmill.errors import DataError
from shardmill.schema.recipe import Entry
from shardmill.schema.splits import NO_SPLIT
from shardmill.sources.files.kinds import extension_of, kind_of
from shardmill.sources.files.paths import SPLIT_WORDS, folder_of, name_without_split, splits_by_name, words_in
from shardmill.sources.files.patterns import escaped
from shardmill.sources.files.streams import open_data
from shardmill.sources.guess.census import Census, Guess
from shardmill.sources.guess.covering import cover_tables, spell_class_folder
from shardmill.sources.guess.label_lines import label_entry, label_files
from shardmill.sources.guess.tree import read_tree
from shardmill.sources.parts import Part, some_of

_MOST_COMPARED = 40
_USUAL_CLASSES = {"pos", "neg", "positive", "negative", "neutral", "spam", "ham", "good", "bad", "real", "fake", "true"}
_USUAL_CLASSES |= {"false", "yes", "no", "subj", "obj", "subjective", "objective", "normal", "abnormal"}
_TAGGED_WORD = r"(?:^\S+(?:[ \t]+\S+)*[ \t]+(?:O|[BIES]-\S+)\r?\n)"
_KNOWN = {
    "CoNLL, with a word and its tags on each line and a blank line after each sentence": re.compile(
        rf"(?m){_TAGGED_WORD}+\s*\n{_TAGGED_WORD}{{2}}"
        r"|^\d+\t(?:[^\t\n]+\t){8}[^\t\n]+\n\s*\n"
    ),
    "LabelMe": re.compile(r'\A\s*\{[\s\S]*"shapes"\s*:[\s\S]*"(points|imageData)"\s*:'),
}
_TOKEN = r"[^\s,;|@]{1,40}"
_LIKE_A_LABEL = re.compile(r"[-+]?\d+|[A-Z]{2,}(:\w+)?|\w+:")
_STRUCTURES = [
    *((re.compile(rf"(?P<label>{_TOKEN}){re.escape(m)}.+"), f"{{label}}{m}{{text}}") for m in "\t,;| "),
    *((re.compile(rf".+{re.escape(m)}(?P<label>{_TOKEN})"), f"{{text:.+}}{m}{{label}}") for m in "\t,;|@ "),
]


def refuse_known_formats(census: Census, file: Part) -> None:
    """Refuse the formats of text that would pass for a table or for prose, and would then be stored wrongly."""
    head = census.head(file)
    for name, pattern in _KNOWN.items():
        if pattern.search(head[:8192]) or (extension_of(file.path).startswith("conll") and name.startswith("CoNLL")):
            raise DataError(
                f"{census.listing.folder.url(file.name)} is in the format {name}, which Shardmill does not read. Save "
                "it as CSV, JSON Lines or Parquet, with a row for each record."
            )


def guess_lines(census: Census) -> Guess:
    """A text on each line of the text files."""
    listing, source = census.listing, census.config.source
    groups = [one for one in census.groups if one.extension == "txt" or one.content not in ("binary", "image", "audio")]
    groups = [one for one in groups if one.kind in ("text", "other") or listing.single] or groups
    files = list(census.files(groups)) or list(listing.files)
    guess = Guess([_entry(census, files)], census.surveyor.label)
    if census.format:
        return guess
    refuse_known_formats(census, largest := max(files, key=lambda file: file.size))
    lines = census.lines(largest)
    has_classes = any("{label" in text for text in guess.entries[0].patterns)
    if parallel := _parallel(census, files):
        return parallel
    if structure := _structure(lines):
        alike = [file for file in files if (_structure(census.lines(file)) or ("",))[0] == structure[0]]
        guess.entries = [_entry(census, alike if len(files) <= _MOST_COMPARED else files).changed(line=structure[0])]
        guess.doubts.append(f"The lines of {largest.name} seem to hold a label: {some_of(structure[1])}.")
    elif sum(len(re.findall(r"[^\W\d_]", line)) for line in lines) < sum(map(len, lines)) * 0.3:
        guess.doubts.append(
            f"The lines of {largest.name} are no prose: {lines[0][:60]!r}. The draft stores each as a text."
        )
    elif not has_classes and _is_prose(lines) and (found := _sides(census, files)):
        guess.entries = found
        guess.doubts.append(
            f"{some_of([file.name for file in files])} have equally many lines. The draft joins them line by line, as "
            "a text and its translations. If each is a class, use one entry whose pattern has {label} in that place."
        )
    elif not has_classes and (named := telling_part([file.name for file in files], _is_prose(lines))):
        guess.entries = [Entry.of("lines", named[0])]
        guess.doubts.append(f"The files' names may be the classes of their lines: {some_of(named[1])}.")
    elif kind_of(largest.path) != "text" and extension_of(largest.path) not in ("", *SPLIT_WORDS):
        guess.doubts.append(f"{largest.name} is text of no known format. The draft stores each line as a text.")
    if guess.doubts and source.format is None:
        guess.doubts[0] += ' To store each whole line with no label, set source.format="lines".'
    return guess


def doubt_whole_texts(census: Census, guess: Guess) -> None:
    """Doubt a few long files in class folders: they may be a text each, or hold one on each line."""
    files = census.files(guess.items)
    if len(files) > _MOST_COMPARED:
        return
    others = census.sample([one for one in census.groups if one not in guess.items], _MOST_COMPARED)
    for file in sorted([*files, *others], key=lambda file: -file.size)[:3]:
        refuse_known_formats(census, file)
    if np.median([len(census.lines(file)) for file in files]) >= 2 * len(files) + 10:
        guess.entries[0] = guess.entries[0].changed(**{"as": "lines"})
        guess.doubts.append(
            f"The class folders hold few files, with many lines in each, such as {next(iter(files)).name}. The draft "
            'takes each line for a text. If each file is one, set source.format="texts".'
        )


def _entry(census: Census, files: Sequence[Part], wide: bool = True) -> Entry:
    """The entry for files of lines. Folders may be classes, and folders or names may be splits."""
    listing, wanted = census.listing, census.config.source.splits
    paths = [file.name for file in files]
    splits = splits_by_name(paths, wanted, listing.single)
    if listing.single:
        return Entry.of("lines", "*" if splits[paths[0]] == NO_SPLIT else "{split}")
    tree = read_tree({folder_of(path) for path in paths}, wanted)
    if not tree.classes or not census.surveyor.needs_labels:
        others = [path for path in census.probes(census.groups) if path not in splits]
        return Entry.of("lines", cover_tables("lines", splits, others, wide, wanted is not False))
    patterns = set()
    for path in paths:
        place = tree.places[folder_of(path)]
        name = "{split}" if place.split == NO_SPLIT != splits[path] else "*"
        patterns.add(spell_class_folder(folder_of(path), place) + name)
    return Entry.of("lines", sorted(patterns, reverse=True))


def _structure(lines: list[str]) -> tuple[str, list[str]] | None:
    """The pattern under which nearly every line has one of a few labels at an end, and those labels."""
    for pattern, line in _STRUCTURES:
        labels = Counter(found["label"] for found in map(pattern.fullmatch, lines) if found)
        few = len(labels) <= max(2, len(lines) / 4) and len(lines) >= 6
        if " " in line:  # Sentences begin and end with few words too, if a program wrote them.
            likely = [one for one in labels if _LIKE_A_LABEL.fullmatch(one) or one in _USUAL_CLASSES]
            few &= len(likely) > 1 and sum(labels[one] for one in likely) >= 0.9 * len(lines)
        by_tabs = "\t" in line and len(lines) >= 3
        if labels.total() >= 0.95 * len(lines) and (few or by_tabs):
            return line, sorted(labels)
    return None


def _line_count(census: Census, file: Part) -> int:
    with open_data(census.listing.folder, file, census.config.limits) as stream:
        count, last = 0, b"\n"
        while block := stream.read(1 << 20):
            count, last = count + block.count(b"\n"), block
    return count + (not last.endswith(b"\n"))


def _sides(census: Census, files: Sequence[Part]) -> list[Entry]:
    """An entry for each word that tells files apart, if those of each split have equally many lines."""
    if not 1 < len(files) <= _MOST_COMPARED:
        return []
    splits = census.splits_of(files)
    words = {file: set(words_in(file.path)) - set(SPLIT_WORDS) for file in files}
    shared = set.intersection(*words.values())
    sides: dict[str, list[Part]] = {}
    for file in files:
        sides.setdefault("_".join(sorted(words[file] - shared)) or "text", []).append(file)
    if len(sides) < 2 or _USUAL_CLASSES.intersection(sides):
        return []
    counts = {tuple(sorted((splits[file.name], _line_count(census, file)) for file in some)) for some in sides.values()}
    if len(counts) > 1 or sum(count for _, count in min(counts)) < 20:
        return []
    return [_entry(census, some, wide=False).changed(name=name) for name, some in sides.items()]


def _parallel(census: Census, files: Sequence[Part]) -> Guess | None:
    """A draft, if some files hold a text on each line, and others a label."""
    if not 1 < len(files) <= _MOST_COMPARED:
        return None
    labels = label_files(census, files) or _short_partners(census, files)
    names = {name_without_split(file.path) for file in files if file not in labels and _is_prose(census.lines(file))}
    if not labels or not names:
        return None
    largest = max((file for file in files if name_without_split(file.path) in names), key=lambda file: file.size)
    texts = [file for file in files if name_without_split(file.path) == name_without_split(largest.path)]
    entries = [_entry(census, texts, wide=False), label_entry(census, labels)]
    ids = {line for file in labels for line in census.lines(file)}
    for file in files:
        if file not in (*texts, *labels) and ids <= {line.split()[0] for line in census.lines(file) if line}:
            entries.append(Entry.of("classes", escaped(file.name)))
    doubt = f"{labels[0].name} may hold a label for each line of {texts[0].name}. The draft pairs them."
    return Guess(entries, doubts=[doubt])


def _is_prose(lines: list[str]) -> bool:
    return any(len(line.split()) > 2 for line in lines)


def _short_partners(census: Census, files: Sequence[Part]) -> list[Part]:
    """The files of short lines that have as many of them as one file of prose in their split."""
    splits = census.splits_of(files)
    alike: dict[tuple[int, int], list[Part]] = {}
    for file in files:
        alike.setdefault((splits[file.name], _line_count(census, file)), []).append(file)
    pairs = [some for (_, count), some in alike.items() if count > 2 and len(some) == 2]
    short = ([file for file in pair if not _is_prose(census.lines(file))] for pair in pairs)
    return [some[0] for some in short if len(some) == 1]


def _shared_words(texts: Sequence[str]) -> str:
    """The start that all the texts have, up to the end of its last whole word."""
    shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))
    return re.sub(r"[^\W_]*$", "", "".join(letters[0] for letters in shared))


def telling_part(paths: Sequence[str], only_usual: bool = True) -> tuple[list[str], list[str]] | None:
    """The pattern that makes the one word in which some paths differ their label, and those words."""
    if not 1 < len(paths) <= _MOST_COMPARED:
        return None
    before, after = _shared_words(paths), _shared_words([path[::-1] for path in paths])[::-1]
    words = sorted({path[len(before) : len(path) - len(after)] for path in paths})
    if not all(re.fullmatch(r"[^\W\d_]+", word) and word.lower() not in SPLIT_WORDS for word in words):
        usual = [[word for word in words_in(path) if word in _USUAL_CLASSES] for path in paths]
        if not all(len(own) == 1 for own in usual) or len({own[0] for own in usual}) < 2:
            return None
        splits = splits_by_name(paths, None, False)
        given = (
            "" if splits[path] == NO_SPLIT else f"{{split={('train', 'validation', 'test')[splits[path]]}}}"
            for path in paths
        )
        patterns = [
            f"{split}{{label={own[0]}}}{escaped(path)}" for split, own, path in zip(given, usual, paths, strict=True)
        ]
        return patterns, sorted({own[0] for own in usual})
    if only_usual and not _USUAL_CLASSES.intersection(map(str.lower, words)):
        return None
    return [f"{escaped(before)}{{label}}{escaped(after)}"], words
