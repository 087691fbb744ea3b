"""COCO: JSON files that each list images, categories and annotations."""

import re

from shardmill.sources.base import Problem
from shardmill.sources.read.annotations.box_reader import BoxReader
from shardmill.sources.read.annotations.findings import Findings
from shardmill.sources.read.annotations.images import Images

_JSON = re.compile(r"\.json$", re.IGNORECASE)
_INSTANCES = re.compile(r"(^|/)instances_[^/]*$")
_LOOKS_LIKE = re.compile(r'"(images|annotations|categories)"\s*:\s*\[\s*\{')
_HAS_FIELDS = re.compile(r'"(file_name|image_id|coco_url|supercategory|segmentation)"\s*:')
_MOST_FILES = 200  # More are a file for each image.


def find(images: Images) -> Findings | None:
    """The source's COCO annotations, if it has them."""
    files = images.named(images.matching(_JSON))
    files = [file for file in files if _INSTANCES.search(file.path)] or files  # Not captions_ and person_keypoints_.
    if len(files) > _MOST_FILES and not images.asked:
        return None
    files = [file for file in files if _LOOKS_LIKE.search(head := images.head(file)) and _HAS_FIELDS.search(head)]
    if not files:
        return None
    from shardmill.sources.read.annotations.coco_file import (  # No other source waits for its decoder.
        CocoFile,
        ParseCoco,
    )

    config, folder = images.config, images.listing.folder
    reader = BoxReader(folder, config.limits, config.image, True, config.source.upright)
    found = Findings("COCO's boxes", reader, [], list_images=True)
    contents = images.parsed(ParseCoco(folder, config.source.encoding), CocoFile, files)
    for file, content in zip(files, contents, strict=True):
        if not content.details:
            continue
        found.used.append(file)
        found.classes = tuple(dict.fromkeys([*found.classes, *content.classes]))
        found.problems += [Problem(file.name, fault, annotation=True) for fault in content.faults]
        keys = [key for key, _ in content.details]
        for (key, detail), image in zip(content.details, images.find_all(keys, file), strict=True):
            if image:
                found.add(image.path, detail, images.split_of(file.path))
            else:
                found.reject_key(key, file, images)
    return found if found.annotations else None
