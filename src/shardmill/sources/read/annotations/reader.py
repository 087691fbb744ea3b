"""Read an image with its annotation, and tell which way up the annotation was drawn."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa

from shardmill.records.arrays import BINARY
from shardmill.records.encode import encode_features
from shardmill.sources.base import Batch, Known, Problem
from shardmill.sources.media.pictures import BadItem, PictureHeader, read_header
from shardmill.sources.media.whole_files import ImageReader, JoinedDetail
from shardmill.sources.parts import Part

_TYPES = {"float32": pa.list_(pa.float32()), "int64": pa.list_(pa.int64()), "bytes": BINARY}


class Annotation(NamedTuple):
    """An image's annotation as it is stored. `faults` say what was left out of it."""

    classes: list[str] | None
    features: dict[str, Any]
    amounts: list[int] | None = None
    faults: Sequence[str] = ()


_UNLABELLED = Annotation(None, {})


@dataclass(frozen=True)
class AnnotatedReader(ImageReader):
    """Reads images whose parts carry an annotation, or where it is. `upright` is `source.upright`."""

    upright: bool | None = None
    has_amounts: ClassVar[bool] = False

    @abstractmethod
    def annotation(self, detail: str, header: PictureHeader) -> Annotation:
        """An image's annotation, moved as its image is. Raises BadItem."""

    def read(self, parts: Sequence[Part], known: Known) -> Iterator[Batch | tuple[int, Problem]]:
        items, annotations = [], []
        for at, (part, data) in enumerate(zip(parts, self.fetch(parts), strict=True)):
            if isinstance(data, Problem):
                yield at, data
                continue
            try:
                item = self._item(at, part, data, known)
                detail = JoinedDetail.of(part).annotation
                annotation = (
                    self.annotation(detail, read_header(self.content(data), self.settings)) if detail else _UNLABELLED
                )
            except BadItem as reason:
                yield at, Problem(part.name, str(reason))
                continue
            items.append(item)
            annotations.append(annotation)
            yield from ((at, Problem(part.name, fault, annotation=True)) for fault in annotation.faults)
        if items:
            yield self._with_annotations(self._batch(items, [parts[item.part] for item in items]), annotations)

    def _with_annotations(self, batch: Batch, annotations: list[Annotation]) -> Batch:
        features = self.layout.annotation
        columns = {
            f.name: pa.array([one.features.get(f.name) for one in annotations], _TYPES[f.type]) for f in features
        }
        amounts = pa.array([one.amounts for one in annotations], pa.list_(pa.int64()))
        return replace(
            batch,
            labels=pa.array([one.classes for one in annotations], pa.list_(pa.string())),
            annotations=encode_features(features, columns),
            amounts=amounts if self.has_amounts else None,
        )


def turn_needed(header: PictureHeader, stated: tuple[int, int] | None, upright: bool | None, what: str) -> int:
    """The EXIF orientation that brings an annotation onto the upright image. Raises BadItem rather than guess.

    Some tools draw on the image as a viewer shows it, and some on its pixels as they lie in the file. The `stated`
    width and height tell which, but only for a quarter turn. `what` names the annotation.
    """
    sizes = {1: header.size, header.orientation: header.size_in_file}
    fitting = [turn for turn, size in sizes.items() if stated in (None, size)]
    if stated and not fitting:
        raise BadItem(
            f"its annotation has another size: {what} is for {stated[0]} x {stated[1]} pixels, and the image has "
            f"{header.size[0]} x {header.size[1]}"
        )
    if len(fitting) == 1:
        return fitting[0]
    if upright is None:
        raise BadItem(
            "its EXIF turns it, so set source.upright to true if annotations were drawn as a viewer shows it, or else "
            f"to false: {what} fits both ways"
        )
    return 1 if upright else header.orientation
