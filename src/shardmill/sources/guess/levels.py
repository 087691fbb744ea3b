"""Evidence that the folders which seem to be classes or splits mean something else."""

import re
from collections import Counter
from collections.abc import Sequence

from shardmill.schema.splits import ALL_SPLITS, NO_SPLIT, UNLABELLED
from shardmill.sources.files.paths import SPLIT_WORDS, class_name, words_in
from shardmill.sources.files.patterns import escaped
from shardmill.sources.guess.census import Group, count_of
from shardmill.sources.guess.tree import Tree, count_wordings, only_holds_files
from shardmill.sources.parts import some_of

_SPLIT = re.compile(rf"({'|'.join(SPLIT_WORDS)})(?:val|set|data)?")
_PORTION = re.compile(r"(fold|part|batch|session|actor|chunk)[-_ ]?\d+", re.IGNORECASE)
_LEAST_LONE = 10


def unused_level(tree: Tree, items: Sequence[Group]) -> tuple[str, Tree] | None:
    """A doubt, and the likelier tree, if many files lie in folders of several names below their class."""
    below: dict[str, tuple[str, int]] = {}
    for folder, place in tree.places.items():
        names = folder.split("/")
        start = len(names) if place.label_at is None else place.label_at + 1
        at = next((n for n in range(start, len(names)) if n != place.split_at and not only_holds_files(names[n])), None)
        if at is not None and names[at] != names[start - 1]:
            below[folder] = (names[at], at)
    parents: dict[str, set[str | None]] = {}
    for folder, (name, _) in below.items():
        parents.setdefault(name, set()).add(tree.places[folder].label)
    nested = count_of(group for group in items if group.folder in below)
    children = Counter(label for labels in parents.values() for label in labels)
    if nested < count_of(items) / 2 or len(parents) < 2 or max(children.values()) < 2:
        return None
    uppers_numbered = count_wordings(tree.classes) == 1
    series = {(tuple(words_in(name)), *labels) for name, labels in parents.items()}
    are_last = all(at == folder.count("/") for folder, (_, at) in below.items())
    if are_last and not uppers_numbered and len(series) == len(children) > 1 and children.total() == len(parents):
        return None  # Each class numbers folders of its own, as for the frames of its films.
    lower = sorted(parents)
    doubt = (
        f"There are two levels of folders, and either could be the classes: {some_of(sorted(tree.classes))}; or, "
        f"inside those, {some_of(lower)}."
    )
    only_numbered = count_wordings(lower) == 1 and len(children) > 1
    if only_numbered and not uppers_numbered:
        return f"{doubt} The draft takes the upper one.", tree
    places = {
        folder: place._replace(label=class_name(below[folder][0]), label_at=below[folder][1])
        if folder in below
        else place._replace(label=None, label_at=None)
        for folder, place in tree.places.items()
    }
    return f"{doubt} The draft takes the lower one.", Tree(places, tree.notes)


def batch_of_classes(tree: Tree, items: Sequence[Group]) -> tuple[str, Tree] | None:
    """A doubt, and the likelier tree, if what seems to be a class holds folders that are named as other classes."""
    places, batches = dict(tree.places), set()
    for folder, place in tree.places.items():
        below = [] if place.label_at is None else folder.split("/")[place.label_at + 1 :]
        if below and (name := class_name(below[0])) in tree.classes and name != place.label and not name.isdecimal():
            places[folder] = place._replace(label=name, label_at=(place.label_at or 0) + 1)
            batches.add(folder)
    if not batches:
        return None
    doubt = f"{some_of(sorted(batches))} lie in one class's folder, and are named as another. The draft takes that."
    return doubt, Tree(places, tree.notes)


def side_folders(tree: Tree, items: Sequence[Group]) -> tuple[str, list[Group]] | None:
    """A doubt, and the other items, if most classes have a folder of one name beside a holder: `masks` by `images`."""
    held, named = set[str | None](), dict[str, list[Group]]()
    for group in items:
        place, (*above, name) = tree.places[group.folder], group.folder.split("/")
        if place.label_at is not None and len(above) > place.label_at and place.split_at != len(above):
            if only_holds_files(name):
                held.add(place.label)
            else:
                named.setdefault(name, []).append(group)
    for name, groups in named.items():
        if len(held & {tree.places[group.folder].label for group in groups}) > max(1, len(tree.classes) / 2):
            doubt = f"Folders such as {groups[0].folder} lie beside those of the items. The draft skips each {name}."
            return doubt, [group for group in items if group not in groups]
    return None


def no_classes(tree: Tree, items: Sequence[Group]) -> tuple[str, Tree] | None:
    """A doubt, and the tree without classes, if the folders only number portions or hold one file each."""
    are_portions = len(tree.classes) > 1 and all(map(_PORTION.fullmatch, tree.classes))
    if not (are_portions or _LEAST_LONE <= len(tree.classes) == count_of(items)):
        return None
    places = {folder: place._replace(label=None, label_at=None) for folder, place in tree.places.items()}
    doubt = (
        f"The folders {some_of(sorted(tree.classes))} seem to be no classes, and the draft takes them for none. If "
        "they are, put {label} in their place."
    )
    return doubt, Tree(places)


def splits_in_names(tree: Tree) -> tuple[str, list[str]] | None:
    """A doubt, and the patterns of the folders, if one level's names hold a split and more, as `train_pos` does."""
    levels = {f: place.label_at if tree.classes else place.split_at for f, place in tree.places.items()}
    names = {folder: folder.split("/")[at] for folder, at in levels.items() if at is not None}
    meanings = {name: _split_and_rest(name) for name in names.values()}
    splits_of_rest = Counter(rest for split, rest in set(meanings.values()) if split != NO_SPLIT)
    shared = [rest for rest, count in splits_of_rest.items() if count > 1]
    if len(shared) < (1 if tree.classes else 2):
        return None
    patterns = set()
    for folder, name in names.items():
        (split, rest), pieces, at = meanings[name], [*map(escaped, folder.split("/"))], levels[folder] or 0
        given = f"{{split={ALL_SPLITS[UNLABELLED if split == NO_SPLIT else split]}}}"
        if len(shared) > 1 and rest:
            given += f"{{label={rest}}}"
        elif len(pieces) > at + 1 and not only_holds_files(pieces[at + 1]):
            pieces[at + 1] = "{label}"
        patterns.add(given + "/".join(pieces))
    doubt = f"The folders {some_of(sorted(meanings), 6)} seem to hold splits in their names. The draft takes them so."
    return doubt, sorted(patterns)


def _split_and_rest(name: str) -> tuple[int, str]:
    words = words_in(name)
    found = [(word, split[1]) for word in words if (split := _SPLIT.fullmatch(word))]
    if len(found) != 1:
        return NO_SPLIT, ""
    return SPLIT_WORDS[found[0][1]], "_".join(word for word in words if word != found[0][0])
