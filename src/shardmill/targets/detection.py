"""Boxes as what a model learns, is scored on, and answers with."""

from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from shardmill.errors import DataError
from shardmill.records.tables import tables_in
from shardmill.reports.sections import Section, Table, Text
from shardmill.schema.settings import TrainSettings
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest
from shardmill.targets.base import Mistake, ScoredBatch
from shardmill.targets.box_predictions import FALSE, BoxPredictions, Objects, missed_by
from shardmill.targets.boxes import Boxes
from shardmill.targets.class_predictions import ByClass
from shardmill.targets.detections import MOST_OVERLAP, SURE, Detections, areas, overlaps, proposals
from shardmill.targets.spatial_task import PhotoOnCanvas, SpatialTask

_GUESSED_FROM = 200  # Train records.

_CORNERS = ("ymin", "xmin", "ymax", "xmax")


class Detection(Boxes, SpatialTask):
    """The task of finding boxes. A model proposes a box in each cell of a grid."""

    column_types: ClassVar = dict.fromkeys(("probability", *_CORNERS), pa.float64())
    metrics = ("map", "map50")
    class_metric = "map"
    guess = "the median box of each class"
    stride = 8
    threshold: float = SURE

    @property
    def outputs(self) -> int:
        return 4 + len(self.classes)

    def check_trainable(self, manifest: Manifest, settings: TrainSettings) -> None:
        if not any(manifest.class_counts["train"]):
            raise DataError(f"No train record of {manifest.reference} has a box. Check source.labels.")

    def located(self, output: np.ndarray, frame: PhotoOnCanvas) -> Detections:
        found = proposals(output)
        corners = (found.corners / np.tile(frame.covers, 2)).clip(0, 1).astype(np.float32)
        return replace(found, corners=corners, height=frame.height, width=frame.width).among(areas(corners) > 0)

    def predictions(
        self, batches: Iterable[ScoredBatch], manifest: Manifest, model_classes: tuple[str, ...]
    ) -> BoxPredictions:
        ids, labels, found = self.ids_of(model_classes, manifest), list[Objects](), list[Detections]()
        for records, answers in batches:
            labels += map(Objects.of, records)
            found += (replace(boxes, classes=ids[boxes.classes]).among(ids[boxes.classes] >= 0) for boxes in answers)
        return BoxPredictions.of(labels, found, len(self.classes))

    def constant_guess(self, labels: np.ndarray, folder: Folder, manifest: Manifest) -> BoxPredictions:
        tables = tables_in(folder, manifest, "train")
        records = (record for table in tables for record in table.select(["boxes", "label", "crowd"]).to_pylist())
        with closing(records):
            seen = list(map(Objects.of, islice(records, _GUESSED_FROM)))
        corners, ids = np.vstack([some.corners for some in seen]), np.concatenate([some.classes for some in seen])
        classes = np.unique(ids)
        medians = np.reshape([np.median(corners[ids == at], axis=0) for at in classes], (-1, 4))
        guess = Detections(medians, classes, np.ones(len(classes)))
        return BoxPredictions.of(list(labels), [guess] * len(labels), len(self.classes))

    def answer(self, output: Detections) -> dict[str, Any]:
        if not output.sound:
            raise DataError("The model answers NaN or infinity.")
        sure = output.among(output.probabilities >= self.threshold)
        pixels = (sure.corners.astype(np.float64) * np.tile([output.height, output.width], 2)).round(1).tolist()
        boxes = [
            {"label": self.classes[at], "probability": round(probability, 6)}
            | {"xmin": left, "ymin": top, "xmax": right, "ymax": bottom}
            for at, probability, (top, left, bottom, right) in zip(
                sure.classes, sure.probabilities.tolist(), pixels, strict=True
            )
        ]
        return {"width": output.width, "height": output.height, "boxes": boxes}

    def rows(self, answer: dict[str, Any]) -> list[dict[str, Any]]:
        """A row for each box. A photo with none has an empty one."""
        return answer["boxes"] or [dict.fromkeys(("label", "probability", "xmin", "ymin", "xmax", "ymax"))]

    def watched(self, outputs: list[Detections]) -> dict[str, np.ndarray]:
        return {
            "the number of boxes": np.array([(one.probabilities >= self.threshold).sum() for one in outputs], float),
            "the likeliest box's probability": np.array([one.probabilities.max(initial=0) for one in outputs], float),
        }

    def in_brief(self, answer: dict[str, Any]) -> str:
        counts = Counter(box["label"] for box in answer["boxes"])
        return ", ".join(f"{count} {name}" for name, count in sorted(counts.items())) or "no boxes"

    def disagreement(self, one: dict[str, Any], other: dict[str, Any], manifest: Manifest) -> float:
        """The boxes of either that the other has nothing like."""
        both = one["boxes"], other["boxes"]
        corners = (np.reshape([[box[key] for key in _CORNERS] for box in boxes], (-1, 4)) for boxes in both)
        ours, theirs = (np.array([box["label"] for box in boxes], str) for boxes in both)
        alike = (overlaps(next(corners), next(corners)) > MOST_OVERLAP) & (ours[:, None] == theirs)
        return int((~alike.any(axis=1)).sum() + (~alike.any(axis=0)).sum())

    def side_by_side(self, predictions: BoxPredictions, row: int, record: dict[str, Any]) -> list[dict[str, Any]]:
        is_sure = predictions.found[row].probabilities >= SURE
        sure = predictions.found[row].among(is_sure)
        missed = np.where(missed_by(sure, predictions.labels[row]), "missed", "")
        false = np.where(predictions.outcomes[row][is_sure, 0] == FALSE, "false", "")
        answer = {"boxes": sure.corners, "label": sure.classes.tolist(), "marks": false.tolist()}
        return [record | {"marks": missed.tolist()}, record | answer]

    def report(self, predictions: BoxPredictions, split: str) -> list[Section]:
        counts = ByClass(*np.sum([predictions.sure_counts(row) for row in range(len(predictions))], axis=0))
        found = predictions.average_precisions(np.ones(len(predictions)))
        precision, recall, objects = counts.precision.tolist(), counts.recall.tolist(), counts.records.tolist()
        rows = [
            (self.classes[at], float(found[at].mean()), float(found[at][0]), precision[at], recall[at], objects[at])
            for at in sorted(found, key=lambda at: found[at].mean())
        ]
        about = f"Precision and recall are of the boxes from a probability of {SURE} on, at an overlap of 0.5."
        header = ["class", "average precision", "at overlap 0.5", "precision", "recall", "objects"]
        return [Section(f"Scores by class on the {split} split, worst first", [Text(about), Table(header, rows)])]

    def mistakes(self, predictions: BoxPredictions, most: int) -> list[Mistake]:
        """The records with the most objects missed and boxes made up."""
        objects, given, hits = np.sum([predictions.sure_counts(row) for row in range(len(predictions))], axis=2).T
        errors = objects + given - 2 * hits
        worst = [row for row in np.argsort(-errors, kind="stable")[:most].tolist() if errors[row]]
        return [
            Mistake(row, f"{objects[row] - hits[row]} of {objects[row]} missed", f"{given[row] - hits[row]} false")
            for row in worst
        ]
