"""Warn of skipped files that look like labels or annotations. Their names decide: none of them is opened."""

import re
from collections.abc import Sequence

from shardmill.schema.notice import Notice
from shardmill.sources.base import Survey
from shardmill.sources.joined.tables import SUBMISSION
from shardmill.sources.joined.tags import TaggedReader
from shardmill.sources.parts import some_of
from shardmill.sources.paths import folder_of
from shardmill.sources.read import audio, pictures
from shardmill.sources.read.whole_files import AudioReader, FileReader, ImageReader
from shardmill.sources.tree import is_named_as_masks

_TABLE = re.compile(r"\.(csv|tsv|jsonl|ndjson|parquet|pq|xlsx?|lst)(\.\w+)?$", re.IGNORECASE)
_TEXT = re.compile(r"\.(txt|json|xml|cls|mat|npy|ya?ml|list)(\.\w+)?$", re.IGNORECASE)
_LABELS = re.compile(
    r"labels?([^a-z]|$)|anno[st]|ground.?truth|caption|metadata|(^|/)(train|val|test)\.", re.IGNORECASE
)
_LIST = re.compile(r"(list|index|files|split|train|val|valid|test|images)[^/]*\.txt$")
_BOXES = re.compile(r"(^|[^a-z])b?box(es)?([^a-z]|$)|coco|instances_", re.IGNORECASE)

_AS_MASKS = 'The images are stored without them. To read them, set source.task="segmentation".'
_AS_BOXES = 'The images are stored without them. To read them, set source.task="detection".'
_CAUSES = {
    "masks": f"masks. {_AS_MASKS}",
    "yolo": f"YOLO's boxes. {_AS_BOXES}",
    "voc": f"Pascal VOC's annotations. {_AS_BOXES}",
    "one_xml": "annotations in one XML file, such as CVAT's. That is not read: export them as COCO, VOC or YOLO.",
    "boxes": f"boxes, such as COCO's. {_AS_BOXES}",
    "sidecars": 'a note for each file. If they hold labels or captions, set source.format="sidecars".',
    "table": (
        "labels. If one of them has the labels, name it in source.labels, and its column with --label. "
        "If there is one for each split, give a glob that takes them all."
    ),
    "labels": "labels, which this format does not join to its items. Put the labels into the data itself.",
}


def unread_files(survey: Survey) -> list[Notice]:
    """A warning for each kind of label or annotation among the files that the survey or its reader skips."""
    names = list(survey.skipped)
    if isinstance(survey.reader, ImageReader) and not survey.reader.listed:
        others = survey.parts.where(~survey.parts.matching(pictures.SUFFIX))
        names += others.names().to_pylist()
    if isinstance(survey.reader, AudioReader) and not survey.reader.listed:
        names += survey.parts.where(~survey.parts.matching(audio.SUFFIX)).names().to_pylist()
    of_files = isinstance(survey.reader, FileReader | TaggedReader)
    by_cause: dict[str, list[str]] = {}
    for name in names:
        if cause := _cause(name) if of_files else "labels" if _LABELS.search(name) else None:
            by_cause.setdefault(cause, []).append(name)
    for cause in ("voc", "sidecars", "masks"):  # One such file is a note, or a cover picture.
        if len(by_cause.get(cause, ())) < max(2, len(survey.parts) / 20):
            by_cause.pop(cause, None)
    return [_warning(some, cause) for cause, some in by_cause.items()]


def _cause(path: str) -> str | None:
    folder, name = folder_of(path), path.rpartition("/")[2].lower()
    in_annotations = any(map(is_named_as_masks, folder.split("/")))
    if pictures.SUFFIX.search(name):
        return "masks" if in_annotations else None
    if SUBMISSION.search(path) or not (_TABLE.search(name) or _TEXT.search(name)):
        return None
    if name.endswith(".xml"):
        return "one_xml" if name in ("annotations.xml", "labels.xml") else "voc"
    if _BOXES.search(name):
        return "boxes"
    if _TABLE.search(name) or _LABELS.search(name) or _LIST.search(name):
        return "table"
    if name.endswith(".txt") and "labels" in folder.lower().split("/"):
        return "yolo"
    if in_annotations:
        return "boxes" if name.endswith(".json") else "table"
    return "sidecars" if name.endswith((".txt", ".json", ".cls")) and re.search(r"\d", name) else None


def _warning(names: Sequence[str], cause: str) -> Notice:
    looks = f"{names[0]} is skipped, but looks" if len(names) == 1 else f"{some_of(names)} are skipped, but look"
    message = f"{looks} like {_CAUSES[cause]} If that is as meant, source.exclude ends this warning."
    return Notice(code="unread_files", message=message)
