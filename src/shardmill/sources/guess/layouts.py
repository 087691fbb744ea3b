"""Try the layouts in order. `source.format`, `source.labels` and `source.task` narrow the search."""

import difflib
from collections import Counter

from shardmill.errors import ConfigError, DataError
from shardmill.schema.recipe import Entry
from shardmill.schema.settings import is_code_reference
from shardmill.sources.files.listing import Listing
from shardmill.sources.guess import packed
from shardmill.sources.guess.boxes import guess_boxes, guess_embedded
from shardmill.sources.guess.census import Census, Group, Guess, count_of
from shardmill.sources.guess.folders import guess_folders, tree_of
from shardmill.sources.guess.lines import doubt_whole_texts, guess_lines
from shardmill.sources.guess.links import guess_links
from shardmill.sources.guess.lists import guess_lists
from shardmill.sources.guess.masks import guess_partners
from shardmill.sources.guess.partners import find_partners
from shardmill.sources.guess.proof import prove
from shardmill.sources.guess.regions import guess_outlines, guess_run_lengths
from shardmill.sources.guess.sidecars import guess_sidecars, guess_webdataset, is_webdataset
from shardmill.sources.guess.tables import guess_tables
from shardmill.sources.read.annotations.region_reader import COCO_MASKS, REGION_FORMATS
from shardmill.sources.read.registry import BOX_FORMATS, EMBEDDED
from shardmill.sources.surveyor import Surveyor
from shardmill.sources.tables.formats.registry import TABLE_KINDS

_READERS = {"images": "image", "audio": "audio", "texts": "text", "files": "file"}
_ANNOTATED = (*BOX_FORMATS, EMBEDDED, "masks", *REGION_FORMATS)
_FORMATS = (
    *_READERS,
    "list",
    "urls",
    "sidecars",
    "webdataset",
    *_ANNOTATED,
    "table",
    "lines",
    "fixed",
    *packed.FORMATS,
)
_ALIASES = dict.fromkeys(["csv", "tsv", "parquet", "jsonl", "json", "xlsx"], "table") | {"npy": "numpy", "npz": "numpy"}
_LOOKED_FOR = (
    "images, lists of images, audio, tables (CSV, TSV, Parquet, JSON, Excel), text, IDX, CIFAR, NumPy arrays and "
    "TFRecords"
)


def guess_recipe(listing: Listing, surveyor: Surveyor, format: str | None) -> Guess:
    """The best guess in this format, or in any, with its doubts."""
    if format and is_code_reference(format):
        return Guess([Entry.of(format, "*")], surveyor.label)
    census = _census(listing, surveyor, format)
    guess = _guess(census)
    if surveyor.needs_labels:
        prove(guess, census)
    return guess


def format_of_input(listing: Listing, surveyor: Surveyor) -> str | None:
    """The format that input for a model seems to have. Whatever labels lie beside it do not count."""
    if not len(listing.files):
        return None
    census = _census(listing, surveyor, None)
    format = _plain_format(census)
    if format in (None, "table", "lines"):
        return "urls" if guess_links(census) else "list" if guess_lists(census, "file", []) else format
    return format


def _census(listing: Listing, surveyor: Surveyor, format: str | None) -> Census:
    if not len(listing.files):
        left_out = len(listing.skipped) + listing.dropped
        aside = f" ({left_out} were skipped or excluded)" if left_out else ""
        raise DataError(f"{listing.location} is empty: it has no data files{aside}. Looked for {_LOOKED_FOR}.")
    format = format and _ALIASES.get(format.lower(), format.lower())
    if format and format not in _FORMATS:
        nearest = difflib.get_close_matches(format, _FORMATS, n=1, cutoff=0)[0]
        raise ConfigError(
            f"source.format: {format!r} is unknown. Did you mean {nearest}? There are: {', '.join(_FORMATS)}."
        )
    return Census(listing, surveyor, format or None)


def _plain_format(census: Census) -> str | None:
    """The format of the files that make the records, whatever is joined to them."""
    if census.config.source.shape:
        return "fixed"
    if is_webdataset(census.listing, census.config):
        return "webdataset"
    if found := next(filter(census.is_mostly, packed.FORMATS), None):
        return found
    if census.is_about("image") or census.is_about("audio"):
        return "images" if census.is_about("image") else "audio"
    label, sizes, groups = census.surveyor.label, census.sizes.copy(), [g for g in census.groups if g.kind != "note"]
    for group in census.of_kind("note") if groups else ():
        sizes[group.content] -= group.size
    in_classes = len(tree_of(census, groups).classes) > 1 and label is None
    if in_classes:  # In class folders, such a file is one item and no table.
        sizes["text"] += sizes.pop("aligned", 0)
        sizes["document"] += sizes.pop("json_array", 0) + sizes.pop("workbook", 0)
        texts = _texts(census)
        in_folders = sum(group.size for group in texts if group.folder)
        at_top = sum(group.size for group in groups if not group.folder)
        if count_of(texts) > count_of(groups) / 2 and in_folders >= at_top / 20:
            return "texts"
    if sum(sizes[kind] for kind in TABLE_KINDS) > sizes["text"] / 2 + sizes["binary"] or (label and sizes["text"]):
        return "table"
    if sizes["text"] > sizes["binary"]:
        return "lines"
    return "files" if in_classes and sizes["binary"] + sizes["document"] else None


def _texts(census: Census) -> list[Group]:
    """The groups of texts. A note with another extension is none, where most are named as texts."""
    texts = [g for g in census.groups if g.kind in ("text", "other") and g.content in ("text", "aligned", "empty")]
    named = [group for group in census.groups if group.extension == "txt"]
    return named if count_of(named) >= count_of(texts) / 2 else texts


def _items(census: Census, format: str | None) -> tuple[str, list[Group]]:
    """The reader and the groups of the files that are one item each, or that a table could be about."""
    if format in ("images", "audio"):
        return _READERS[format], census.of_kind(_READERS[format])
    if format == "texts":
        return "text", _texts(census)
    if format == "files" and census.format:
        return "file", census.groups
    kinds = ["other", "packed", "xml", "text", *(["json", "table"] if format == "files" else [])]
    counts: Counter[str] = Counter()
    for group in () if census.listing.single else census.of_kind(*kinds):
        counts[group.extension] += len(group)
    extension, count = max(counts.items(), key=lambda pair: pair[1], default=("", 0))
    items = [group for group in census.groups if group.extension == extension]
    enough = count >= max(4, len(census.listing.files) / 4) or format == "files"
    return "text" if extension == "txt" else "file", items if enough else []


def _guess(census: Census) -> Guess:
    source, asked, listing = census.config.source, census.format, census.listing
    plain = asked if asked and asked not in ("list", "sidecars", *_ANNOTATED) else _plain_format(census)
    if plain in ("fixed", *packed.FORMATS):
        return packed.guess_packed(census, plain)
    if plain == "webdataset":
        return guess_webdataset(census)
    if asked in _READERS and not census.surveyor.needs_labels:
        return Guess([Entry.of(_READERS[asked], "**/*")])
    pictures = census.of_kind("image")
    wants_annotations = asked in _ANNOTATED or source.task in ("detection", "segmentation")
    may_be_embedded = asked in (None, "labelme", EMBEDDED) and source.task in ("auto", "detection") and not source.label
    if may_be_embedded and census.surveyor.needs_labels and (found := guess_embedded(census)):
        return found
    if pictures and asked != EMBEDDED and (plain == "images" or wants_annotations or census.labels_hint or not asked):
        if found := _annotated(census, pictures, beside_other_data=plain != "images"):
            return found
    if wants_annotations:
        raise DataError(
            f"{listing.location} has no images with annotations in the format {asked or source.task}. Looked for "
            "COCO's JSON, CVAT's XML, a file of boxes for each image, a table of run lengths or with filename, xmin, "
            "ymin, xmax and ymax, and masks that have the images' names. source.labels may name their file or folder."
        )
    reader, items = _items(census, plain)
    if asked in (None, "list", "sidecars", "images") and (found := _joined(census, reader, items)):
        return found
    if asked in ("list", "sidecars"):
        beside = "a table that names them" if asked == "list" else "a .cls, .txt or .json file of the same name"
        raise DataError(f"{listing.location} holds no files with {beside}.")
    if plain in _READERS:
        return _folders(census, plain or "", reader, items)
    if asked in (None, "urls") and (found := guess_links(census)):
        return found
    if plain in ("table", "lines"):
        has_answers = not census.surveyor.needs_labels and census.is_mostly("fasttext")  # A model must not read them.
        return guess_tables(census) if plain == "table" or has_answers else guess_lines(census)
    first = next(iter(listing.files))
    if all(group.content == "empty" for group in census.groups):
        raise DataError(f"{listing.folder.url(first.name)} is empty. Looked for {_LOOKED_FOR}.")
    raise DataError(
        f"Cannot tell the format of {listing.location}, with files such as {first.name}. Looked for {_LOOKED_FOR}. "
        'To store each file whole, set source.format="files". For records of one length, set source.shape.'
    )


def _annotated(census: Census, pictures: list[Group], beside_other_data: bool) -> Guess | None:
    """The guess for pictures with annotations.

    Boxes go before masks, and a table that names the pictures before what their names suggest.
    """
    source, asked = census.config.source, census.format
    if not census.surveyor.needs_labels or source.task not in ("auto", "detection", "segmentation"):
        return None
    is_for_masks = asked in ("masks", *REGION_FORMATS) or (asked == "coco" and source.task == "segmentation")
    if asked in _ANNOTATED and source.task != "auto" and is_for_masks != (source.task == "segmentation"):
        raise ConfigError(f"source.task is {source.task}, but the format {asked} is not for that. Unset one.")
    partners = find_partners(census, pictures)
    apart = partners.apart if partners else set()
    images = [group for group in pictures if group not in apart]
    if is_for_masks and asked != "masks":
        return (guess_outlines if asked in ("coco", COCO_MASKS) else guess_run_lengths)(census, images)
    formats = [asked] if asked in BOX_FORMATS else [] if asked or source.task == "segmentation" else list(BOX_FORMATS)
    if found := guess_boxes(census, images, [one for one in formats if not source.label or asked or one == "boxes"]):
        return found
    has_mask_files = partners and any(side.is_mask for side in partners.sides)
    if asked in (None, "masks") and source.task != "detection" and not has_mask_files:
        found = guess_outlines(census, images) if asked or source.task == "segmentation" else None
        if found := found or guess_run_lengths(census, images):
            return found
    if not partners or asked in BOX_FORMATS or source.task == "detection" or (beside_other_data and not asked):
        return None
    wanted = asked == "masks" or source.task == "segmentation"
    names_masks = census.labels_hint and any(map(census.is_named, census.probes(pictures)))
    if wanted or names_masks:
        return guess_partners(census, partners)
    if asked in ("images", "list", "sidecars") or census.labels_hint or source.label:
        are_masks = apart and all(side.is_named for side in partners.sides)
        return (_joined(census, "image", images) or guess_folders(census, "image", images)) if are_masks else None
    listed = None if apart else guess_lists(census, "image", pictures)
    return listed if listed and listed.label and not listed.doubts else guess_partners(census, partners)


def _joined(census: Census, reader: str, items: list[Group]) -> Guess | None:
    """The guess for files with a table of labels, else with sidecars, else with a table without labels."""
    if census.format == "images" and not _has_bare_split(census, items):
        return None
    listed = None if census.format == "sidecars" else guess_lists(census, reader, items)
    if not items or census.format in ("list", "images") or (listed and (listed.label or census.labels_hint)):
        return listed
    return guess_sidecars(census, reader, items) or listed


def _has_bare_split(census: Census, items: list[Group]) -> bool:
    """Whether a table might label a split that has no class folders, as Tiny ImageNet's validation list does."""
    places = tree_of(census, items).places.values()
    return any(place.label for place in places) and any(not place.label and place.split >= 0 for place in places)


def _folders(census: Census, format: str, reader: str, items: list[Group]) -> Guess:
    if not items:
        raise DataError(
            f"{census.listing.location} holds no {format}, with files such as {census.probes(census.groups)[0]}."
        )
    guess = guess_folders(census, reader, items)
    if format == "texts" and not census.format:
        doubt_whole_texts(census, guess)
    if format == "files" and not census.format:
        guess.doubts.append(
            f"Files such as {census.probes(items)[0]} have no known format. The draft stores each whole, as "
            'source.format="files" does.'
        )
    return guess
