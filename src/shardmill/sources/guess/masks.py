"""Images with masks, or with other pictures that belong to them."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shardmill.schema.recipe import Entry
from shardmill.schema.splits import NO_SPLIT
from shardmill.sources.files.paths import SPLIT_WORD, SPLIT_WORDS, nearest_split
from shardmill.sources.files.patterns import escaped
from shardmill.sources.files.selection import match
from shardmill.sources.guess.annotated import class_entry, files_matching, is_read_afresh, with_lists
from shardmill.sources.guess.census import Census, Guess
from shardmill.sources.guess.covering import spell_folder, with_split
from shardmill.sources.guess.folders import tree_of
from shardmill.sources.guess.mask_colours import colours_of_classes
from shardmill.sources.guess.partners import Partners, Series, Side, words_of
from shardmill.sources.guess.tree import CONTAINERS, Tree, count_wordings
from shardmill.sources.parts import Part, Parts, some_of
from shardmill.sources.read.annotations.class_files import read_classes
from shardmill.sources.read.annotations.masks import sample_of, values_of

_CLASS_FILE = re.compile(
    r"(^|/)(classes|class_names|class_dict|_classes|labelmap|(label_)?colou?rs)\.(csv|txt)$|\.names$", re.IGNORECASE
)
_GLUED_SPLIT = re.compile(rf"({SPLIT_WORD.pattern})(annot|mask|label|[ab]$)", re.I)
_LOSSY = ("jpg", "jpeg")


def guess_partners(census: Census, partners: Partners) -> Guess:
    """A guess for pictures that come in pairs.

    Masks are proven if they are named so, no other pictures compete, and the folders are no classes.
    """
    source = census.config.source
    asked = source.task == "segmentation" or census.format == "masks" or bool(census.labels_hint)
    items = list(dict.fromkeys(one.group for one in partners.main))
    tree, doubts = tree_of(census, items, has_labels=True), []
    sides = [side for side in partners.sides if _is_wanted(census, side)] or partners.sides
    masks = [side for side in sides if (side.is_mask or asked) and _keeps_values(census, side)]
    masks = [side for side in masks if "segmentationclass" in side.words] or masks  # VOC's others are objects.
    in_classes = count_wordings(tree.classes) > 1 and not tree.beside_splits
    spelling = _Spelling(census, partners, tree if in_classes and not asked else None)
    if not masks:
        names = [_name(partners.words), *(side.name for side in sides)]
        doubts.append(
            f"Pictures such as {spelling.example(partners.main)} and {spelling.example(sides[0].series)} seem to "
            f"belong together. The draft stores them in one record, as {' and '.join(names)}."
            + (' If the folders are classes, set source.format="images".' if in_classes else "")
        )
        entries = [spelling.entry("image", side.series, side.name, names[0]) for side in sides]
        return Guess([spelling.main(entries, names[0]), *entries], None, items, doubts=doubts)
    side = max(masks, key=lambda side: side.variety)
    example = spelling.example(side.series)
    if views := _views(partners, side):
        return _several_views(census, partners, views, side)
    if len(masks) > 1:
        rivals = some_of([spelling.example(one.series) for one in masks])
        folder = side.series[0].group.folder.rpartition("/")[2]
        doubts.append(
            f'Several sets of pictures could be the masks: {rivals}. The draft is as source.labels="{folder}".'
        )
    elif not asked and in_classes:
        doubts.append(
            f"The folders look like classes, and {example} like a mask. The draft takes the classes as the label, and "
            'stores the masks beside the images. To learn the masks instead, set source.task="segmentation".'
        )
    elif not asked and not side.is_named:
        doubts.append(f"{example} looks like a mask, though its name does not say so. The draft takes it for one.")
    entry = spelling.entry("mask", side.series, None, "image")
    guess = Guess([spelling.main([entry], None), entry], None, items, ["Each image has a mask."], doubts)
    if spelling.tree:
        return guess
    guess.label = "mask"
    guess.entries += class_entry(census, _CLASS_FILE)
    classes = read_classes(files_matching(census, _CLASS_FILE), census.listing.folder, source.encoding, False)
    if is_read_afresh(census) and (colours := colours_of_classes(census, _files(census, side), classes)):
        spelled = [f"#{colour:06x}" for colour in colours]
        guess.entries[1] = entry.changed(colours=spelled)
        guess.notes.append(f"Each of the masks' colours is a class: {some_of(spelled, 8)}.")
    return with_lists(census, guess, "segmentation")


def _files(census: Census, side: Side) -> Parts:
    return census.listing.files.take(np.sort(np.concatenate([one.rows for one in side.series])))


def _keeps_values(census: Census, side: Side) -> bool:
    """Whether a side's files keep a mask's values. A JPEG does only if it is black and white."""
    if side.series[0].group.extension not in _LOSSY:
        return True
    found = [
        one.counts for _, one in values_of(sample_of(_files(census, side)), census.listing.folder, census.surveyor)
    ]
    return sum(map(bool, found)) > 0.75 * len(found) and any(255 in counts for counts in found)


def _views(partners: Partners, side: Side) -> dict[frozenset[str], list[Series]]:
    """The main pictures by their words, if there are several sets and each has a picture for every mask."""
    views: dict[frozenset[str], list[Series]] = {}
    for one in partners.main:
        views.setdefault(one.words, []).append(one)
    cores = [np.sort(np.concatenate([one.cores for one in some])) for some in (side.series, *views.values())]
    return views if len(views) > 1 and all(np.array_equal(cores[0], own) for own in cores[1:]) else {}


def _several_views(census: Census, partners: Partners, views: dict[frozenset[str], list[Series]], side: Side) -> Guess:
    """The guess in which several pictures share each mask, as one from before a change and one from after do."""
    shared = frozenset.intersection(*views)
    spelling = _Spelling(census, replace(partners, words=frozenset().union(*views) - shared), None)
    spelling.by_id = True
    names = ["image", *(_name(words - shared) for words in list(views)[1:])]
    entries = [spelling.entry("image", some, name, "id") for name, some in zip(names, views.values(), strict=True)]
    examples = some_of([spelling.example(some) for some in views.values()])
    doubt = f"{examples} seem to share the mask {spelling.example(side.series)}. The draft stores them in one record."
    items = list(dict.fromkeys(one.group for one in partners.main))
    return Guess([*entries, spelling.entry("mask", side.series, None, "id")], "mask", items, doubts=[doubt])


def _is_wanted(census: Census, side: Side) -> bool:
    return census.is_named(census.probes([side.series[0].group])[0]) or census.is_named(_example(census, side.series))


def _example(census: Census, series: Sequence[Series]) -> str:
    return str(census.listing.files.take(series[0].rows.min(keepdims=True)).names()[0].as_py())


def _name(words: frozenset[str]) -> str:
    return min((word for word in words if word[0] != "." and word not in CONTAINERS), default="image")


class _Spelling:
    """Writes the entries of partners. Where the main names have no affix, a partner's core is a key for its image.

    Otherwise both sides capture the core as `id`, and each folder that varies, so that they are joined on those.
    """

    def __init__(self, census: Census, partners: Partners, tree: Tree | None) -> None:
        self.census, self.partners, self.tree = census, partners, tree
        paired = [one for side in partners.sides for one in side.series]
        prefixes = {one.prefix for one in paired}
        self.by_id = any(one.suffix or (one.prefix and one.prefix not in prefixes) for one in self._paired_main(paired))
        self.own_words = partners.words.union(*(side.words for side in partners.sides))

    def _paired_main(self, paired: Sequence[Series]) -> list[Series]:
        cores = {int(core) for one in paired for core in one.cores[:8]}
        return [one for one in self.partners.main if cores.intersection(one.cores[:8].tolist())]

    def example(self, series: Sequence[Series]) -> str:
        return _example(self.census, series)

    def main(self, others: Sequence[Entry], name: str | None) -> Entry:
        series = self.partners.main
        by_extension = any(word[0] == "." for word in self.partners.words)
        leaves = (
            self._leaf(one, "id") if self.by_id else f"*.{one.group.extension}" if by_extension else "*"
            for one in series
        )
        patterns = [self._folder(one, main=True) + leaf for one, leaf in zip(series, leaves, strict=True)]
        entry = Entry.of("image", _narrow_first(patterns), name=None if name == "image" else name)
        theirs = [_example(self.census, [one]) for side in self.partners.sides for one in side.series]
        if match(entry, Parts.of(Part(path, 0, "") for path in theirs))[0].any():
            return entry.changed(but=[text for other in others for text in other.patterns])
        return entry

    def entry(self, reader: str, series: Sequence[Series], name: str | None, main: str) -> Entry:
        prefixes = {one.prefix for one in self.partners.main}
        patterns = []
        for one in series:
            prefix = "" if one.prefix in prefixes and not self.by_id else one.prefix
            leaf = self._leaf(one, "id" if self.by_id else main, prefix) if self.by_id or prefix or one.suffix else None
            patterns.append(self._folder(one, main=False) + (leaf or f"*.{one.group.extension}"))
        return Entry.of(reader, _narrow_first(patterns), name=name)

    def _leaf(self, series: Series, column: str, prefix: str | None = None) -> str:
        before = escaped(series.prefix if prefix is None else prefix)
        return f"{before}{{{column}}}{escaped(series.suffix)}.{series.group.extension}"

    def _folder(self, series: Series, main: bool) -> str:
        folder = series.group.folder
        names = folder.split("/") if folder else []
        use_splits = self.census.config.source.splits is not False
        split = nearest_split(folder) if use_splits else NO_SPLIT
        pieces = spell_folder(folder, split, lambda name: name).split("/")[:-1]
        place = self.tree.places.get(folder) if self.tree else None
        varying = 0
        for at, name in enumerate(names):
            telling = (words_of(name, "", "", "") - {"."}) & self.own_words
            if glued := use_splits and _GLUED_SPLIT.match(name):
                pieces[at] = with_split(name, SPLIT_WORDS[glued[1].lower()])
            elif pieces[at] == "{split}":
                pieces[at] = "{split}" if name.lower() in SPLIT_WORDS else with_split(name, split)
            elif name in self._classes() and (main or self.by_id) and (place is None or place.label_at == at):
                pieces[at] = "{label}"
            elif telling or len(self._names_at(at)) == 1 or name.lower() in CONTAINERS:
                pieces[at] = escaped(name)
            else:
                varying += 1
                pieces[at] = f"{{folder{varying}}}" if self.by_id else "*"
        return "".join(f"{piece}/" for piece in pieces)

    def _classes(self) -> set[str]:
        return self.tree.classes if self.tree else set()

    def _names_at(self, at: int) -> set[str]:
        return {names[at] for one in self.partners.main if len(names := one.group.folder.split("/")) > at}


def _narrow_first(patterns: Sequence[str]) -> list[str]:
    return sorted(set(patterns), key=lambda pattern: (-len(re.sub(r"\{[^{}]*\}|\*", "", pattern)), pattern))
