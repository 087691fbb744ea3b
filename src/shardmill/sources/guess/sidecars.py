"""Files with sidecars, in folders or in WebDataset's tars."""

import contextlib
import re
from collections.abc import Iterable, Sequence
from itertools import islice

from shardmill.errors import DataError
from shardmill.schema.recipe import Entry
from shardmill.schema.settings import Config
from shardmill.schema.splits import NO_SPLIT
from shardmill.sources.base import Problem
from shardmill.sources.columns.texts import as_texts
from shardmill.sources.files.kinds import kind_of
from shardmill.sources.files.listing import Listing
from shardmill.sources.files.paths import folder_of, splits_by_name, words_in
from shardmill.sources.files.patterns import escaped
from shardmill.sources.guess.annotated import class_entry
from shardmill.sources.guess.census import Census, Group, Guess, count_of
from shardmill.sources.guess.covering import cover_folders, cover_tables
from shardmill.sources.guess.folders import files_entry, guess_folders, tree_of
from shardmill.sources.guess.keyed import KeyedTables
from shardmill.sources.guess.labels import LabelChoice, choose_label, repeats_folders
from shardmill.sources.guess.tree import Tree, read_tree
from shardmill.sources.parts import Part
from shardmill.sources.read.sidecars import EXTENSIONS, sidecar_row
from shardmill.sources.read.webdataset import Member, TarIndex, item_kind
from shardmill.sources.tables.formats.json_lines import columns_from

CLASS_FILE = re.compile(r"(^|/)classes\.txt$", re.IGNORECASE)
_TAR = re.compile(r"\.tar$", re.IGNORECASE)
_BOXES = re.compile(r'\s*\w+([ \t,]+-?[\d.]+(e-?\d+)?){4,}[ \t]*(\r|\n|$)|\s*\{.*"(shapes|imageData)"\s*:', re.DOTALL)
_SAMPLE, _FIRST_MEMBERS = 60, 40


def guess_sidecars(census: Census, reader: str, items: Sequence[Group]) -> Guess | None:
    """The files joined to their sidecars, of the kinds that a good share of them have."""
    finder, own, strays = KeyedTables(census, items), list[Group](), list[str]()
    for extension in (one for one in EXTENSIONS if one != items[0].extension):
        groups = [one for one in census.groups if one.extension == extension]
        groups = [one for one in groups if finder.are_namesakes(census.sample([one], 20)).any()]
        files = census.files(groups)
        paired = finder.are_namesakes(files)
        common = paired.sum() >= (1 if extension == "cls" else max(2, count_of(items) / 4))
        if common and not _holds_boxes(census.head(file, 4096) for file in islice(files.where(paired), 20)):
            own += groups
            strays += [
                escaped(file.name) for file in islice(files.where(~paired), 20) if not re.search(r"\d", file.name)
            ]
    if not own:
        return None
    by_item: dict[str, dict[str, str | Problem]] = {}
    largest = max(EXTENSIONS, key=lambda extension: count_of(one for one in own if one.extension == extension))
    for file in census.sample([group for group in own if group.extension == largest], _SAMPLE):
        stem = file.path.rpartition(".")[0]
        found = (census.listing.folder.stat(f"{stem}.{one}") for one in {group.extension for group in own} - {largest})
        for one in [file, *(Part(one.path, one.size, one.stamp) for one in found if one)]:
            by_item.setdefault(stem, {})[one.name] = (
                census.head(one, 1 << 20) if escaped(one.name) not in strays else ""
            )
    tree = tree_of(census, items, has_labels=True)
    choice, folders_win, doubts = _choose(census, by_item, tree, "the sidecar files")
    guess = guess_folders(census, reader, items, alone=False) if folders_win else Guess([], choice.label, items)
    guess.entries = guess.entries or [files_entry(census, reader, items)]
    others = census.probes([one for one in census.groups if one.extension in EXTENSIONS and one not in own])
    splits = dict.fromkeys(census.probes(own), NO_SPLIT)
    patterns = cover_folders(
        "sidecar", splits, others, lambda path: f"*.{path.rpartition('.')[2].lower()}", splits_too=False
    )
    guess.entries += [Entry.of("sidecar", patterns, but=strays or None), *_classes(census, by_item, guess.label)]
    guess.doubts += doubts
    return guess


def _holds_boxes(texts: Iterable[str]) -> bool:
    """Whether sidecars are YOLO's or LabelMe's annotations, which are neither labels nor captions."""
    filled = [text for text in texts if text.strip()]
    return sum(bool(_BOXES.match(text)) for text in filled) > len(filled) / 2 or not filled


def _columns(by_item: dict[str, dict[str, str | Problem]]) -> dict[str, list[str]]:
    rows = [{} if isinstance(row := sidecar_row(texts), Problem) else row for texts in by_item.values()]
    return {name: as_texts(cells).to_pylist() for name, cells in columns_from(rows).items()}


def _choose(
    census: Census, by_item: dict[str, dict[str, str | Problem]], tree: Tree, where: str
) -> tuple[LabelChoice, bool, list[str]]:
    """The label, whether the class folders give it instead, and the doubts."""
    columns = _columns(by_item)
    choice = choose_label(census, {name: cells for name, cells in columns.items() if any(cells)})
    if len(tree.classes) < 2 or census.surveyor.label is not None or census.config.source.task == "multilabel":
        return choice, False, choice.doubts(where)
    folders = [place.label if (place := tree.places.get(folder_of(stem))) else None for stem in by_item]
    cut_across = choice.named and not repeats_folders(list(zip(folders, columns[choice.label or ""], strict=True)))
    return choice, not cut_across, []


def _classes(census: Census, by_item: dict[str, dict[str, str | Problem]], label: str | None) -> list[Entry]:
    """The entry for a classes.txt, which names the classes if the labels are numbers."""
    cells = list(filter(None, _columns(by_item).get(label or "", [])))
    return class_entry(census, CLASS_FILE) if cells and all(map(str.isdecimal, cells)) else []


def _first_members(tar: Part, listing: Listing, config: Config, count: int) -> list[Member]:
    members: list[Member] = []
    with contextlib.suppress(DataError):  # Reading it gives the error.
        members += islice(TarIndex(listing.folder, config.limits, config.source.encoding).members(tar), count)
    return members


def _one_of_each_name(listing: Listing) -> list[Part]:
    tars = list(listing.files.where(listing.files.matching(_TAR)))
    return list({tuple(words_in(tar.path)): tar for tar in reversed(tars)}.values())[:5]


def is_webdataset(listing: Listing, config: Config) -> bool:
    """Whether the source is mostly plain tars that begin with samples.

    Any folder of photos with notes beside them begins so, once it is packed, and its tar's name may be a class. So
    there must also be `.cls` files, or numbered tars, or one tar with no folders in it.
    """
    tars = listing.files.where(listing.files.matching(_TAR))
    if tars.weights().sum() <= listing.files.weights().sum() / 2:
        return False
    numbered = len(tars) > 1 and all(re.search(r"\d\d", tar.path.rpartition("/")[2]) for tar in tars)
    for tar in _one_of_each_name(listing):
        members = _first_members(tar, listing, config, _FIRST_MEMBERS)
        items = {member.name.partition(".")[0] for member in members if kind_of(member.name) == item_kind(members)}
        sidecars = [one for one in members if one.text is not None and one.name.partition(".")[0] in items]
        if len(sidecars) < max(1, len(items) / 2) or _holds_boxes(member.text or "" for member in sidecars):
            continue
        flat = len(tars) == 1 and not any("/" in member.name for member in members)
        if numbered or flat or any(member.name.lower().endswith(".cls") for member in sidecars):
            return True
    return False


def guess_webdataset(census: Census) -> Guess:
    """The guess for WebDataset. A tar's name may give a split but no class, and the folders in it may be classes."""
    listing, config = census.listing, census.config
    tars = [file.name for file in listing.files.where(listing.files.matching(_TAR))]
    if not tars:
        raise DataError(f"{listing.location} holds no .tar file. Leave source.format unset for compressed ones.")
    patterns = cover_tables("webdataset", splits_by_name(tars, config.source.splits, listing.single), [])
    if not census.surveyor.needs_labels:
        return Guess([Entry.of("webdataset", patterns)])
    by_item: dict[str, dict[str, str | Problem]] = {}
    folders = set()
    spread = census.sample([group for group in census.groups if group.extension == "tar"], 5)
    for tar in dict.fromkeys([*_one_of_each_name(listing), *spread]):
        for member in _first_members(tar, listing, config, 2000):
            folders |= {folder_of(member.name)} if kind_of(member.name) in ("image", "audio") else set()
            if member.text is not None:
                by_item.setdefault(re.sub(r"\.[^/]*$", "", member.name), {})[member.name] = member.text
    tree = read_tree(folders, config.source.splits, has_labels=True)
    choice, folders_win, doubts = _choose(census, by_item, tree, "the tars")
    members = {
        "/".join(
            "{label}" if at == place.label_at and folders_win else "{split}" if at == place.split_at else "*"
            for at in range(folder.count("/") + 1)
        )
        + "/*"
        for folder, place in tree.places.items()
        if (folders_win and place.label) or place.split != NO_SPLIT
    }
    label = None if folders_win else choice.label
    entry = Entry.of("webdataset", patterns, members=[*sorted(members), "**/*"] if members else None)
    return Guess([entry, *_classes(census, by_item, label)], label, doubts=doubts)
