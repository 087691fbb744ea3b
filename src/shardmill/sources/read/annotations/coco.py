"""COCO: JSON files that each list images, categories and annotations.

Outlines are most of a file. For boxes, the decoder passes over them without making a value of any."""

import codecs
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import msgspec

from shardmill.errors import DataError
from shardmill.schema.splits import NO_SPLIT
from shardmill.sources.base import Problem
from shardmill.sources.files.encodings import decode_text, encoding_of
from shardmill.sources.files.listing import Listing
from shardmill.sources.files.paths import class_name
from shardmill.sources.files.selection import Matched
from shardmill.sources.parts import Part
from shardmill.sources.read.annotations.box_reader import Box, ImageBoxes, stated_size
from shardmill.sources.read.annotations.packed import BoxDetails, Packable, PackedBoxes, rows_of
from shardmill.sources.read.annotations.region_reader import COCO_MASKS, ImageRegions, Region
from shardmill.sources.read.rows import Annotations, EntryRows
from shardmill.sources.surveyor import Surveyor
from shardmill.storage.folder import Folder

T = TypeVar("T")

_BLOCK = 1 << 20
_BBOX = re.compile(rb'"bbox"\s*:')
_SEGMENTATION = re.compile(rb'"segmentation"\s*:')
_NO_OUTLINE = re.compile(rb"null|[\[\]{}\s]*")
_BYTE = re.compile(r" \(byte (\d+)\)")
_TEXT_OR_NAN = re.compile(rb'"(?:[^"\\]++|\\.)*+"|(NaN|-?Infinity)')
_ABSENT = msgspec.Raw(b"null")


class CocoFile(NamedTuple):
    """A file's classes, its images' boxes, and the faults that belong to no image.

    `parents` are the classes that others name as their supercategory, and `used` those that have an annotation.
    """

    classes: list[str]
    images: PackedBoxes
    faults: list[str]
    parents: list[str]
    used: list[str]


class _Sections(msgspec.Struct):
    """The document's lists, not yet decoded: a file that has no box need not be as COCO has it."""

    images: msgspec.Raw = _ABSENT
    annotations: msgspec.Raw = _ABSENT
    categories: msgspec.Raw = _ABSENT


class _Category(msgspec.Struct):
    id: int | str
    name: int | str
    supercategory: Any = None


class _Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str | None = None
    coco_url: str | None = None
    width: float | str | None = None
    height: float | str | None = None


class _CocoAnnotation(msgspec.Struct, gc=False):
    image_id: int | str | msgspec.UnsetType = msgspec.UNSET
    category_id: int | str | msgspec.UnsetType | None = msgspec.UNSET
    bbox: tuple[float | None, ...] | msgspec.UnsetType | None = msgspec.UNSET
    iscrowd: bool | None = None


class _Outlined(_CocoAnnotation, gc=False):
    segmentation: msgspec.Raw = _ABSENT

    @property
    def outline(self) -> str | None:
        return None if _NO_OUTLINE.fullmatch(self.segmentation) else bytes(self.segmentation).decode()


class _MalformedCoco(Exception):
    """A fault in a COCO file. Its arguments are a place, such as images[3], and what is wrong there."""


def read_coco(matched: Matched, listing: Listing, surveyor: Surveyor) -> EntryRows:
    """A row for each image that the files list. The workers parse them, and only those that have changed."""
    files, masks = list(matched.files), matched.entry.reader == COCO_MASKS
    parse = ParseCoco(listing.folder, surveyor.config.source.encoding, masks)
    contents = surveyor.require("Read annotations", parse, CocoFile, files)
    packed = [content.images for content in contents]
    rows, _ = rows_of(matched, packed)
    idle = {name for one in contents for name in one.parents} - {name for one in contents for name in one.used}
    classes = tuple(dict.fromkeys(name for content in contents for name in content.classes if name not in idle))
    rows.annotations = Annotations(BoxDetails(packed), "unlisted", classes)
    for file, content in zip(files, contents, strict=True):
        rows.problems += [Problem(file.name, fault, annotation=True) for fault in content.faults]
        rows.skipped += [] if content.images.splits else [file.name]
    return rows


@dataclass(frozen=True)
class ParseCoco:
    """Reads one JSON file's boxes, or its outlines for `masks`. One that has none, as of captions, gives nothing."""

    folder: Folder
    encoding: str | None
    masks: bool = False

    def __call__(self, file: Part) -> CocoFile:
        try:
            lists = self._lists(file)
            return _by_image(file, *lists, self.masks) if lists else CocoFile([], PackedBoxes(), [], [], [])
        except _MalformedCoco as error:
            place, cause = error.args
            raise DataError(f"{file.name}, {place}: this is not as COCO has it ({cause}).") from None
        except (UnicodeError, RecursionError) as error:
            raise DataError(f"{file.name} cannot be read as JSON: {error}.") from None

    def _lists(self, file: Part) -> tuple[list[_Category], list[_Image], Sequence[_CocoAnnotation]] | None:
        """A file's categories, images and annotations. Its bytes are freed when this returns."""
        sections = _sections(self._utf8(file), file)
        listed = memoryview(sections.annotations)
        if listed[0] != ord("[") or not (_SEGMENTATION if self.masks else _BBOX).search(listed):
            return None
        annotations: Sequence[_CocoAnnotation]
        if self.masks:
            annotations = outlined = _decoded(sections, "annotations", list[_Outlined])
            is_empty = not any(annotation.outline for annotation in outlined)
        else:
            annotations = _decoded(sections, "annotations", list[_CocoAnnotation])
            is_empty = all(annotation.bbox is msgspec.UNSET for annotation in annotations)
        if is_empty:
            return None
        categories = _decoded(sections, "categories", list[_Category])
        return categories, _decoded(sections, "images", list[_Image]), annotations

    def _utf8(self, file: Part) -> bytes:
        data = self.folder.read(file.path)
        blocks = (data[at : at + _BLOCK] for at in range(0, len(data), _BLOCK))
        encoding = encoding_of(data[:_BLOCK], self.encoding, blocks)
        return data.removeprefix(codecs.BOM_UTF8) if encoding == "utf-8" else decode_text(data, encoding).encode()


def _sections(data: bytes, file: Part) -> _Sections:
    try:
        return msgspec.json.decode(data, type=_Sections)
    except msgspec.ValidationError:  # It is no object.
        return _Sections()
    except msgspec.DecodeError as error:
        cause = str(error)
    at = int(found[1]) if (found := _BYTE.search(cause)) else len(data)
    # Python writes NaN where a tool had no number, which JSON forbids. In quotes it is read as that float.
    if data.startswith((b"NaN", b"Infinity"), at):
        quoted = _TEXT_OR_NAN.sub(lambda token: b'"%b"' % token[1] if token[1] else token[0], data)
        if len(quoted) > len(data):
            return _sections(quoted, file)
    line, column = data.count(b"\n", 0, at) + 1, at - data.rfind(b"\n", 0, at)
    raise DataError(f"{file.name} cannot be read as JSON, at line {line} column {column}: {_BYTE.sub('', cause)}.")


def _decoded(sections: _Sections, name: str, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(getattr(sections, name), type=kind, strict=False)
    except msgspec.DecodeError as error:
        cause, _, path = str(error).partition(" - at `$")
        raise _MalformedCoco(name + path.rstrip("`"), cause) from None


def _by_image(
    file: Part, categories: list[_Category], images: list[_Image], annotations: Sequence[_CocoAnnotation], masks: bool
) -> CocoFile:
    names = {str(one.id): class_name(str(one.name)) for one in sorted(categories, key=_id_order)}
    if len(names) < len({(str(one.id), one.name) for one in categories}):
        raise _MalformedCoco("categories", "two names have one id")
    owned: dict[str, list[int]] = {}
    for at, image in enumerate(images):
        if str(image.id) in owned:
            raise _MalformedCoco(f"images[{at}]", f"an earlier image has the id {image.id!r} too")
        owned[str(image.id)] = []

    homeless = ImageBoxes(file.name)
    for at, annotation in enumerate(annotations):
        if annotation.image_id is msgspec.UNSET or annotation.category_id is msgspec.UNSET:
            raise _MalformedCoco(f"annotations[{at}]", "it needs an image_id and a category_id")
        if (own := owned.get(str(annotation.image_id))) is None:
            homeless.leave_out(f"annotations[{at}]", "of an image that is not listed")
        else:
            own.append(at)

    def boxes_of(at: int, image: _Image, own: list[int]) -> tuple[str, int, Packable]:
        try:
            size = stated_size(image.width, image.height)
        except ValueError as error:
            raise _MalformedCoco(f"images[{at}]", str(error)) from None
        boxes, regions = ImageBoxes(file.name, size), ImageRegions(file.name, size)
        for number in own:
            if isinstance(annotation := annotations[number], _Outlined):
                _add_region(annotation, f"annotations[{number}]", names, regions)
            else:
                _add(annotation, f"annotations[{number}]", names, boxes)
        return image.file_name or image.coco_url or "", NO_SPLIT, regions if masks else boxes

    packed = PackedBoxes.of(map(boxes_of, range(len(images)), images, owned.values()))
    parents = {class_name(str(one.supercategory)) for one in categories if one.supercategory not in (None, one.name)}
    used = {names.get(str(id), "") for id in {annotation.category_id for annotation in annotations}}
    return CocoFile(list(names.values()), packed, homeless.faults, sorted(parents), sorted(used))


def _id_order(category: _Category) -> tuple[bool, int | str]:
    return isinstance(category.id, str), category.id


def _add_region(annotation: _Outlined, place: str, names: dict[str, str], found: ImageRegions) -> None:
    """An object with no outline, or of no known class, is no background either."""
    name = names.get(str(annotation.category_id))
    if outline := annotation.outline:
        found.regions.append(Region(place, name or None, outline))
    elif annotation.bbox is not msgspec.UNSET and len(annotation.bbox or ()) == 4:
        left, top, width, height = (side or 0 for side in annotation.bbox or ())
        corners = [left, top, left + width, top, left + width, top + height, left, top + height]
        found.regions.append(Region(place, None, str([corners])))
    if not (name and outline):
        found.faults.append(
            f"an object {'with no outline' if name else 'of an unknown class'}: {place} of {found.file}"
        )


def _add(annotation: _CocoAnnotation, place: str, names: dict[str, str], found: ImageBoxes) -> None:
    name = names.get(str(annotation.category_id))
    if not name:
        found.leave_out(f"{place} ({annotation.category_id!r})", "of an unknown class")
    elif annotation.bbox is msgspec.UNSET or not annotation.bbox:
        found.leave_out(f"{place} ({name})", "with no area")
    elif len(annotation.bbox) != 4:
        raise _MalformedCoco(place, "a bbox is four numbers")
    else:
        left, top, width, height = (math.nan if side is None else side for side in annotation.bbox)
        found.boxes.append(Box(place, name, left, top, left + width, top + height, bool(annotation.iscrowd)))
