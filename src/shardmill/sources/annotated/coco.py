"""COCO: JSON files that each list images, categories and annotations."""

import json
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardmill.errors import DataError
from shardmill.sources.annotated.box_reader import Box, BoxReader, ImageBoxes, stated_size
from shardmill.sources.annotated.findings import Findings
from shardmill.sources.annotated.images import Images
from shardmill.sources.base import Problem
from shardmill.sources.parts import Part
from shardmill.sources.paths import class_name
from shardmill.storage.folder import Folder

_JSON = re.compile(r"\.json$")
_INSTANCES = re.compile(r"(^|/)instances_[^/]*$")
_LOOKS_LIKE = re.compile(r'"(images|annotations|categories)"\s*:\s*\[\s*\{')
_HAS_FIELDS = re.compile(r'"(file_name|image_id|coco_url|supercategory|segmentation)"\s*:')
_MOST_FILES = 200  # More are a file for each image.
_NEEDED = {"images", "annotations", "categories", "id", "name", "file_name", "coco_url", "width", "height"}
_NEEDED |= {"image_id", "category_id", "bbox", "iscrowd"}
_MISSHAPEN = (KeyError, TypeError, ValueError, AttributeError, OverflowError)


class _CocoFile(NamedTuple):
    """A file's classes, each image's detail with its name, and the faults that belong to no image."""

    classes: list[str]
    details: list[tuple[str, str]]
    faults: list[str]


def find(images: Images) -> Findings | None:
    """The source's COCO annotations, if it has them."""
    files = images.named(images.matching(_JSON))
    files = [file for file in files if _INSTANCES.search(file.path)] or files  # Not captions_ and person_keypoints_.
    if len(files) > _MOST_FILES and not images.asked:
        return None
    files = [file for file in files if _LOOKS_LIKE.search(head := images.head(file)) and _HAS_FIELDS.search(head)]
    config, folder = images.config, images.listing.folder
    reader = BoxReader(folder, config.limits, config.image, True, config.source.upright)
    found = Findings("COCO's boxes", reader, [], list_images=True)
    for file, content in zip(files, images.parsed(_Parse(folder), _CocoFile, files) if files else [], strict=True):
        if not content.details:
            continue
        found.used.append(file)
        found.classes = tuple(dict.fromkeys([*found.classes, *content.classes]))
        found.problems += [Problem(file.name, fault, annotation=True) for fault in content.faults]
        for key, detail in content.details:
            if image := images.find(key, file):
                found.add(image.path, detail, images.split_of(file.path))
            else:
                found.reject_key(key, file, images)
    return found if found.annotations else None


@dataclass(frozen=True)
class _Parse:
    """Reads one JSON file. One that has no box, such as a file of captions, gives nothing."""

    folder: Folder

    def __call__(self, file: Part) -> _CocoFile:
        try:
            # Outlines are most of a file. Dropping each as it is parsed keeps them from filling the memory.
            document = json.loads(self.folder.read(file.path), object_pairs_hook=_needed)
        except (ValueError, RecursionError) as error:
            raise DataError(f"{file.name} cannot be read as JSON: {error}.") from None
        annotations = document.get("annotations") if isinstance(document, dict) else None
        if not isinstance(annotations, list) or not any(isinstance(one, dict) and "bbox" in one for one in annotations):
            return _CocoFile([], [], [])

        place = "categories"
        try:
            categories = sorted(document["categories"], key=lambda category: category["id"])
            names = {str(category["id"]): _text(class_name(str(category["name"]))) for category in categories}
            place, by_id = "images", dict[str, tuple[str, ImageBoxes]]()
            for at, image in enumerate(document["images"]):
                place = f"images[{at}]"
                if str(image["id"]) in by_id:
                    raise ValueError(f"an earlier image has the id {image['id']!r} too")
                key = _text(image.get("coco_url", "") if "file_name" not in image else image["file_name"])
                size = stated_size(image.get("width"), image.get("height"))
                by_id[str(image["id"])] = key, ImageBoxes(file.name, size)
            homeless = ImageBoxes(file.name)
            for at, annotation in enumerate(annotations):
                place = f"annotations[{at}]"
                if owner := by_id.get(str(annotation["image_id"])):
                    _add(annotation, at, names, owner[1])
                else:
                    homeless.leave_out(place, "of an image that is not listed")
        except _MISSHAPEN as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
            raise DataError(f"{file.name}, {place}: this is not as COCO has it ({cause}).") from None
        details = [(key, boxes.as_detail()) for key, boxes in by_id.values()]
        return _CocoFile(list(names.values()), details, homeless.faults)


def _needed(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    return {key: value for key, value in pairs if key in _NEEDED}


def _text(value: str) -> str:
    """Raises an error unless the value is sound Unicode."""
    return value.encode().decode()


def _add(annotation: dict[str, Any], at: int, names: dict[str, str], found: ImageBoxes) -> None:
    place, name = f"annotations[{at}]", names.get(str(annotation["category_id"]))
    if not name:
        found.leave_out(f"{place} ({annotation['category_id']!r})", "of an unknown class")
    elif not annotation.get("bbox"):
        found.leave_out(f"{place} ({name})", "with no area")
    else:
        left, top, width, height = map(float, annotation["bbox"])
        crowd = bool(int(annotation.get("iscrowd") or 0))
        found.boxes.append(Box(place, name, left, top, left + width, top + height, crowd))
