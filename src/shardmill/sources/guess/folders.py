"""Files that are one item each, and whose folders or names may give their classes and splits."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from shardmill.schema.recipe import Entry
from shardmill.schema.splits import NO_SPLIT, TEST, UNLABELLED, VALIDATION
from shardmill.sources.files.paths import class_name, folder_of, split_in, stem_of
from shardmill.sources.files.patterns import captured_as, escaped
from shardmill.sources.files.selection import match
from shardmill.sources.guess.census import Census, Group, Guess
from shardmill.sources.guess.covering import PathLabels, Speller, any_name, any_number, cover, cover_folders, covers_all
from shardmill.sources.guess.levels import batch_of_classes, no_classes, side_folders, splits_in_names, unused_level
from shardmill.sources.guess.names import classes_in_names
from shardmill.sources.guess.tree import Place, Tree, read_tree
from shardmill.sources.parts import Part, Parts, some_of


def tree_of(census: Census, items: Sequence[Group], has_labels: bool = False) -> Tree:
    """What the items' folders seem to mean."""
    return read_tree({group.folder for group in items}, census.config.source.splits, has_labels)


def guess_folders(census: Census, reader: str, items: Sequence[Group], alone: bool = True) -> Guess:
    """Class folders, or files with no labels. Unless the folders are `alone`, a table speaks of the files too."""
    tree, doubts = tree_of(census, items), list[str]()
    if tree.beside_splits:
        doubts.append(
            f"The top folders look like splits, but {some_of(tree.beside_splits)} beside them do not. The draft leaves "
            "those out. If they hold more of the same classes, set source.splits=true."
        )
        items = [group for group in items if not set(group.folder.split("/")) & set(tree.beside_splits)]
        tree = tree_of(census, items)
    earlier = census.surveyor.earlier
    was_labelled = earlier and not earlier.recipe and earlier.layout.task and census.format
    if not tree.classes and was_labelled and len(items) == 1 and items[0].folder:
        names = items[0].folder.split("/")
        tree = Tree({items[0].folder: Place(class_name(names[-1]), NO_SPLIT, len(names) - 1)})
    if not census.format and alone and census.config.source.splits is None and (mixed := splits_in_names(tree)):
        patterns = [f"{folder}/{_leaf(reader, items)('')}" for folder in mixed[1]]
        return Guess([Entry.of(reader, patterns)], None, items, doubts=[*doubts, mixed[0]])
    if not census.format and (beside := side_folders(tree, items)):
        doubts.append(beside[0])
        items, tree = beside[1], tree_of(census, beside[1])
    # Folders below the classes may be the groups.
    for evidence in () if census.format or census.config.split.group else (unused_level, batch_of_classes, no_classes):
        if tree.classes and (found := evidence(tree, items)):
            doubts.append(found[0])
            tree = found[1]
    if not tree.classes and alone and not census.format and (named := classes_in_names(census, reader, items, tree)):
        return replace(named, doubts=[*doubts, *named.doubts])
    held_out = {VALIDATION, TEST} - {place.split for place in tree.places.values() if place.label}
    placed = [
        group
        for group in items
        if not tree.classes or (place := tree.places[group.folder]).label or place.split in (*held_out, UNLABELLED)
    ]
    patterns = _patterns(census, reader, placed, tree, items)
    note = "Each folder is a class." if tree.classes else "There are no class folders."
    return Guess([Entry.of(reader, patterns)], None, placed, [*tree.notes, note], doubts)


def files_entry(census: Census, reader: str, items: Sequence[Group], splits: dict[str, int] | None = None) -> Entry:
    """The entry for files whose labels are kept elsewhere, so that their folders give only their `splits`."""
    places = tree_of(census, items, has_labels=True).places
    found = {folder: place.split for folder, place in places.items()} | (splits or {})
    found = found if covers_all(found.values()) or splits else dict.fromkeys(found, NO_SPLIT)
    others = census.probes([group for group in census.groups if _competes(group, reader, items)])
    wanted = {path: found[folder_of(path)] for path in census.probes(items)}
    entry = Entry.of(reader, cover_folders(reader, wanted, others, _leaf(reader, items)))
    caught = Parts.of(Part(path, 0, "") for path in others)
    return (
        entry.changed(but=[escaped(file.path) for file in caught.where(match(entry, caught)[0])]) if others else entry
    )


def _competes(group: Group, reader: str, items: Sequence[Group]) -> bool:
    """Whether a pattern for the items might take the group's files too, and must not."""
    return (reader == "file" or group.kind == items[0].kind) and group not in items


def _leaf(reader: str, items: Sequence[Group]) -> Callable[[str], str]:
    """A reader that takes any kind of file, or any text, needs the extension."""
    extensions = {group.extension for group in items}
    named = reader in ("file", "text") and len(extensions) == 1 and "" not in extensions
    return lambda path: f"*.{escaped(min(extensions))}" if named else "*"


def _patterns(census: Census, reader: str, placed: Sequence[Group], tree: Tree, items: Sequence[Group]) -> list[str]:
    paths, leaf = census.probes(placed), _leaf(reader, placed)
    wanted = {path: PathLabels(*tree.places[folder_of(path)][:2]) for path in paths}
    others = census.probes([one for one in census.groups if _competes(one, reader, items)])
    by_name = {path: split_in(stem_of(path)) for path in paths}
    in_names = NO_SPLIT not in by_name.values() and len(set(by_name.values())) > 1
    if in_names and census.config.source.splits is not False and all(one.split == NO_SPLIT for one in wanted.values()):
        wanted = {path: meaning._replace(split=by_name[path]) for path, meaning in wanted.items()}
        leaf = lambda path: "{split}.*"  # noqa: E731
    has_several = len({group.folder for group in placed}) > 1

    def by(spell: Callable[[str], str], exact: bool = False) -> Speller:
        def speller(path: str) -> list[str]:
            place, names = tree.places[folder_of(path)], path.split("/")[:-1]
            # With no classes, a new folder beside the only one may be the second class, and must not just fit.
            pieces = [
                spell(name) if tree.classes or has_several or spell is escaped else any_number(name) for name in names
            ]
            if place.split_at is not None and place.split != NO_SPLIT:
                narrow = exact or place.split == UNLABELLED
                pieces[place.split_at] = captured_as("split", names[place.split_at]) if narrow else "{split}"
            if place.label_at is not None:
                odd = exact or names[place.label_at].lower().startswith(("unlabel", "unsup"))
                pieces[place.label_at] = captured_as("label", names[place.label_at]) if odd else "{label}"
            last = max(at for at in (place.label_at, place.split_at, -1) if at is not None)
            if not exact and (place.split == UNLABELLED or (place.label and last < len(names) - 1)):
                pieces[last + 1 :] = ["**"]
            return ["/".join([*pieces, leaf(path)])]

        return speller

    patterns = cover(reader, wanted, others, [by(any_name), by(any_number), by(escaped), by(escaped, exact=True)])
    return [pattern for pattern in patterns if _any_depth(pattern) not in patterns]


def _any_depth(pattern: str) -> str:
    folders, _, leaf = pattern.rpartition("/")
    return f"{folders}/**/{leaf}"
