"""Images with boxes: COCO, Pascal VOC, YOLO, LabelMe, CVAT, or a table."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from shardmill.errors import ConfigError, DataError
from shardmill.schema.recipe import Entry
from shardmill.schema.splits import NO_SPLIT
from shardmill.sources.files.encodings import with_newlines
from shardmill.sources.files.kinds import is_submission
from shardmill.sources.files.paths import SPLIT_WORDS, folder_of, nearest_split
from shardmill.sources.files.patterns import escaped
from shardmill.sources.guess.annotated import class_entry, files_matching, is_read_afresh, with_lists
from shardmill.sources.guess.census import Census, Group, Guess, count_of
from shardmill.sources.guess.covering import cover_folders, cover_tables
from shardmill.sources.guess.folders import files_entry, tree_of
from shardmill.sources.guess.keyed import KeyedTables, first_rows
from shardmill.sources.guess.tree import count_wordings
from shardmill.sources.parts import Part, some_of
from shardmill.sources.read.annotations.box_table import has_boxes, mentions_boxes
from shardmill.sources.read.annotations.class_files import NAMES_FILE, yaml_document
from shardmill.sources.read.annotations.cvat import CvatFile, ParseCvat
from shardmill.sources.read.annotations.yolo import has_visibilities
from shardmill.sources.read.registry import EMBEDDED
from shardmill.sources.read.table_entry import kind_of_table
from shardmill.sources.tables.formats.registry import TABLE_FORMATS

_YOLO_LINE = re.compile(r"\s*\d+(\.0*)?([ \t]+-?([01]?\.\d+|[01]|\d(\.\d+)?e[-+]\d+)){4,}([ \t]+\d+)?[ \t]*(\r|\n|$)")
_NUMBERS = re.compile(r"\s*\d+(\.0*)?([ \t]+-?[\d.]+(e[-+]\d+)?){4,}[ \t]*(\r|\n|$)")
_YAML = re.compile(r"\.ya?ml$")
_LABELME = re.compile(r'"shapes"\s*:\s*\[|"imagePath"\s*:|"imageData"\s*:')
_SHAPE = re.compile(r'"shapes"\s*:\s*\[\s*\{.*?"points"\s*:', re.DOTALL)
_IMAGE_DATA = re.compile(r'"imageData"\s*:\s*"[^"]')
_CVAT = re.compile(r"<annotations[\s>].*<(image|track|meta)[\s>]", re.DOTALL)
_COCO = re.compile(r'"(images|annotations|categories)"\s*:\s*\[\s*\{')
_COCO_FIELDS = re.compile(r'"(file_name|image_id|coco_url|supercategory|segmentation)"\s*:')
_INSTANCES = re.compile(r"(^|/)instances_[^/]*$")
_SAMPLE, _MOST_FILES = 20, 200


class _BoxEntries(NamedTuple):
    """A format's entries, and the splits that it gives to folders of images."""

    entries: list[Entry]
    splits: dict[str, int] | None = None
    passed_over: frozenset[str] = frozenset()
    doubts: tuple[str, ...] = ()


def guess_boxes(census: Census, images: Sequence[Group], formats: Sequence[str]) -> Guess | None:
    """The first of the formats that the source has. Beside class folders, it must be asked for."""
    source = census.config.source
    asked = bool(census.format or source.task == "detection" or census.labels_hint)
    for format in formats:
        if found := _FINDERS[format](census, images, asked):
            guess = Guess([files_entry(census, "image", images, found.splits), *found.entries], source.label, images)
            guess.notes.append(f"The images have boxes, in the format {format}.")
            guess.passed_over |= found.passed_over | _other_exports(census, images, format)
            guess.doubts += found.doubts
            if not asked and not found.splits and (classes := _class_folders(census, images)):
                guess.doubts.append(
                    f"The images have boxes, and also lie in folders that may be classes: {some_of(classes)}. "
                    'The draft learns the boxes, as source.task="detection" does. '
                    'For the classes, set source.format="images".'
                )
            return with_lists(census, guess, "main")
    return None


def guess_embedded(census: Census) -> Guess | None:
    """LabelMe's files as the records, if they hold their images and few have one beside them."""
    groups = [group for group in census.of_kind("json") if _holds_images(census, group)]
    pictures = census.of_kind("image")
    if not groups or not _has_shapes(census, groups):
        return None
    if pictures and census.format != EMBEDDED:
        if KeyedTables(census, pictures).are_namesakes(census.sample(groups, 200)).mean() > 0.5:
            return None
    note = "The images lie inside LabelMe's files, with their boxes."
    return Guess([_namesakes_entry(census, EMBEDDED, groups), *class_entry(census, NAMES_FILE)], None, groups, [note])


def _holds_images(census: Census, group: Group) -> bool:
    files = (file for file in census.sample([group], 3) if _LABELME.search(census.head(file, 4096)))
    return any(_IMAGE_DATA.search(census.head(file, 1 << 22)) for file in files)


def _has_shapes(census: Census, groups: Sequence[Group]) -> bool:
    """Whether LabelMe's files have shapes. It also gives flags to whole images, and those are no boxes."""
    files = (file for file in census.sample(groups, _MOST_FILES) if _LABELME.search(census.head(file, 4096)))
    return any(_SHAPE.search(census.head(file, 1 << 22)) for file in files)


def _other_exports(census: Census, images: Sequence[Group], format: str) -> set[str]:
    """The tables that only repeat the boxes, which they do if nearly every image has a file of its own boxes."""
    extension = {"voc": "xml", "yolo": "txt", "labelme": "json"}.get(format)
    if count_of(group for group in census.groups if group.extension == extension) < 0.95 * count_of(images):
        return set()
    return {
        file.name for file in census.sample(census.of_kind("table"), _SAMPLE) if mentions_boxes(census.head(file, 4096))
    }


def _class_folders(census: Census, images: Sequence[Group]) -> list[str]:
    """The folders that hold images themselves, and more than a stray few. Numbered ones are batches or videos."""
    most = max(map(len, images))
    tree = tree_of(census, [group for group in images if len(group) > min(3, most // 4)], has_labels=True)
    own = {place.label for folder, place in tree.places.items() if place.label_at == folder.count("/") and place.label}
    return sorted(own) if count_wordings(own) > 1 else []


def tables_entry(census: Census, reader: str, files: Sequence[Part], kinds: Sequence[str]) -> Entry:
    """The entry for files that each speak of many images, and for no other file of these kinds."""
    paths = [file.name for file in files]
    others = [path for path in census.probes(census.of_kind(*kinds)) if path not in paths]
    return Entry.of(reader, cover_tables(reader, census.splits_of(files), others))


def coco_files(census: Census, asked: bool, masks: bool = False) -> tuple[list[Part], frozenset[str]]:
    """COCO's files that have boxes, or outlines for `masks`, and the names of all its files."""
    every = census.files(census.of_kind("json"))
    if len(every) > _MOST_FILES and not asked:  # Those are a file for each image.
        return [], frozenset()
    files = [file for file in every if census.is_named(file.path)]
    files = [file for file in files if _COCO.search(head := census.head(file)) and _COCO_FIELDS.search(head)]
    chosen = [file for file in files if _INSTANCES.search(file.path)] or files  # Not captions_ or person_keypoints_.
    from shardmill.sources.read.annotations.coco import CocoFile, ParseCoco  # No other source waits for its decoder.

    parse = ParseCoco(census.listing.folder, census.config.source.encoding, masks)
    contents = census.surveyor.require("Read annotations", parse, CocoFile, chosen) if chosen else []
    chosen = [file for file, content in zip(chosen, contents, strict=True) if content.images.splits]
    return chosen, frozenset(file.name for file in files)


def _coco(census: Census, images: Sequence[Group], asked: bool) -> _BoxEntries | None:
    chosen, every = coco_files(census, asked)
    return _BoxEntries([tables_entry(census, "coco", chosen, ["json"])], None, every) if chosen else None


def _for_each_image(
    census: Census, images: Sequence[Group], asked: bool, reader: str, extension: str, fits: Callable[[str], object]
) -> list[Entry]:
    """The entries for annotations that have their images' names. Other files among them are skipped."""
    finder, own, strays = KeyedTables(census, images), [], []
    for group in (group for group in census.groups if group.extension == extension):
        some = [file for file in census.sample([group], _SAMPLE) if census.is_named(file.path)]
        if some and finder.are_namesakes(some).any():
            own.append(group)
    filled = [file for file in census.sample(own, 4 * _SAMPLE) if file.size and not NAMES_FILE.search(file.path)]
    if not any(fits(census.head(file, 4096)) for file in filled[:: max(1, len(filled) // _SAMPLE)]):
        return []
    files = census.files(own)
    paired = finder.are_namesakes(files)
    if not asked and paired.sum() < count_of(group for group in images if group.folder in finder.folders_met) / 4:
        return []
    for file in files.where(~paired) if (~paired).sum() <= _MOST_FILES else ():
        if not (fits(census.head(file, 4096)) and file.size) and (file.size or not file.name[-5:-4].isdigit()):
            strays.append(escaped(file.name))
    return [_namesakes_entry(census, reader, own, strays)]


def _namesakes_entry(census: Census, reader: str, own: Sequence[Group], strays: Sequence[str] = ()) -> Entry:
    extension = own[0].extension
    splits = {path: nearest_split(folder_of(path)) for path in census.probes(own)}
    splits = splits if census.config.source.splits is not False else dict.fromkeys(splits, NO_SPLIT)
    others = census.probes([group for group in census.groups if group.extension == extension and group not in own])
    patterns = cover_folders(reader, splits, others, lambda path: f"*.{extension}", anywhere=False)
    return Entry.of(reader, patterns, but=strays or None)


def _voc(census: Census, images: Sequence[Group], asked: bool) -> _BoxEntries | None:
    entries = _for_each_image(census, images, asked, "voc", "xml", lambda head: "<annotation" in head)
    xml = census.sample(census.of_kind("xml"), _SAMPLE) if entries else []
    if not any("<bndbox" in census.head(file) for file in xml):
        return None
    return _BoxEntries([*entries, *class_entry(census, NAMES_FILE)])


def _labelme(census: Census, images: Sequence[Group], asked: bool) -> _BoxEntries | None:
    entries = _for_each_image(census, images, asked, "labelme", "json", _LABELME.search)
    if not entries or not _has_shapes(census, census.of_kind("json")):
        return None
    lists = frozenset(file.name for file in files_matching(census, re.compile(r"(^|/)labels\.txt$")))
    return _BoxEntries([*entries, *class_entry(census, NAMES_FILE)], None, lists)  # It only fills LabelMe's menu.


def _cvat(census: Census, images: Sequence[Group], asked: bool) -> _BoxEntries | None:
    every = census.files(census.of_kind("xml"))
    if len(every) > _MOST_FILES and not asked:
        return None
    files = [file for file in every if census.is_named(file.path) and _CVAT.search(census.head(file, 4096))]
    source = census.config.source
    parse = ParseCvat(census.listing.folder, source.encoding, source.splits is not False)
    if not files or not any(
        one.has_boxes for one in census.surveyor.require("Read annotations", parse, CvatFile, files)
    ):
        return None
    return _BoxEntries([tables_entry(census, "cvat", files, ["xml"])])


def _yolo(census: Census, images: Sequence[Group], asked: bool) -> _BoxEntries | None:
    """Where more than the lines speaks for YOLO, any numbers do, so that the reader can say what is wrong with them."""
    yaml = [file for file in files_matching(census, _YAML) if re.search(r"(?m)^names\s*:", _lines(census, file))]
    in_labels = any("labels" in group.folder.lower().split("/") for group in census.of_kind("text"))
    is_likely = asked or yaml or in_labels or files_matching(census, NAMES_FILE)
    entries = _for_each_image(census, images, asked, "yolo", "txt", (_NUMBERS if is_likely else _YOLO_LINE).match)
    if not entries:
        return None
    if not yaml:
        return _BoxEntries([*entries, *class_entry(census, NAMES_FILE)], doubts=_keypoint_doubts(census))
    document = yaml_document(_lines(census, yaml[0]), yaml[0])
    splits, doubts = _folder_splits(document, images), () if "kpt_shape" in document else _keypoint_doubts(census)
    names = frozenset(file.name for file in files_matching(census, NAMES_FILE))
    splits = splits if census.config.source.splits is not False else {}
    return _BoxEntries([*entries, Entry.of("classes", [escaped(file.name) for file in yaml])], splits, names, doubts)


def _keypoint_doubts(census: Census) -> tuple[str, ...]:
    """Boxes with keypoints look like outlines. But each line has equally many points, and they lie in its box."""
    files = census.sample(census.of_kind("text"), _SAMPLE)
    lines = [line for file in files for line in census.lines(file)[:20] if _YOLO_LINE.match(line)]
    rows = [[float(word) for word in line.split()[1:]] for line in lines]
    if len(set(map(len, rows))) != 1 or len(rows[0]) < 6 or len(rows[0]) % 2 or any(map(has_visibilities, rows)):
        return ()
    boxes = np.array(rows).reshape(len(rows), -1, 2)
    centres, sizes, points = boxes[:, :1], boxes[:, 1:2], boxes[:, 2:]
    inside = (np.abs(points - centres) <= sizes / 2 + 0.01).all(axis=2) | ~points.any(axis=2)
    if inside.mean() < 0.9 or (np.abs(centres - 0.5) + sizes / 2 > 0.51).mean() > 0.1:
        return ()
    return (
        f"Lines such as {lines[0][:60]!r} may be outlines, as the draft reads them, or boxes with keypoints. For "
        f"those, give data.yaml the names, and the line kpt_shape: [{points.shape[1]}, 2].",
    )


def _lines(census: Census, file: Part) -> str:
    return with_newlines(census.head(file, 1 << 22))


def _folder_splits(document: dict[str, object], images: Sequence[Group]) -> dict[str, int]:
    """The path that is nearest to a folder counts. One that is given for two splits, as small examples do, has none."""
    folders, fits = {group.folder for group in images}, dict[str, dict[int, int]]()
    for key in ("train", "val", "test"):
        value = document.get(key)
        for path in value if isinstance(value, list) else [value]:
            inside = re.sub(r"^(\.*/)+|/+$", "", path) if isinstance(path, str) else ""
            for folder in (folder for folder in folders if inside and f"/{inside}/" in f"/{folder}/"):
                by_end, end = fits.setdefault(folder, {}), f"/{folder}/".rindex(f"/{inside}/") + len(inside)
                by_end[end] = SPLIT_WORDS[key] if by_end.get(end) in (None, SPLIT_WORDS[key]) else NO_SPLIT
    return {folder: by_end[max(by_end)] for folder, by_end in fits.items()}


def _box_tables(census: Census, images: Sequence[Group], asked: bool) -> _BoxEntries | None:
    finder, listing, config = KeyedTables(census, images), census.listing, census.config
    tables, repeats = [], False
    for file in finder.candidates(("table", "json"))[:_MOST_FILES]:
        kind = kind_of_table(file, listing, config)
        if is_submission(file.path) or not census.is_named(file.path):
            continue
        if kind not in ("parquet", "workbook") and not mentions_boxes(census.head(file, 4096)):
            continue
        try:
            frame = first_rows(census, Entry.of("boxes", "*"), file)
        except (DataError, ConfigError):  # A file that nothing shows to be of boxes must stop no other format.
            if kind not in ("parquet", "workbook") or (asked and census.labels_hint):
                raise
            continue
        if frame and has_boxes(frame):
            tables.append((file, TABLE_FORMATS[kind].often_aside))
            repeats |= not (keyed := finder.table_in(file)) or finder.repeats(keyed)
    if not tables or (config.source.label and not asked and not repeats):
        return None  # There is a class for each image, and beside it where to crop.
    chosen = [file for file, is_copy in tables if not is_copy] or [file for file, _ in tables]
    entry = tables_entry(census, "boxes", chosen, ["table", "json"])
    classes = class_entry(census, NAMES_FILE) if is_read_afresh(census) else []
    return _BoxEntries([entry, *classes], None, frozenset(file.name for file, _ in tables))


_FINDERS = {"coco": _coco, "voc": _voc, "yolo": _yolo, "labelme": _labelme, "cvat": _cvat, "boxes": _box_tables}
"""The formats, in the order in which they are tried."""
