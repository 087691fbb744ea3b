"""Masks as what a model learns, is scored on, and answers with."""

import base64
import io
from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.errors import DataError
from shardmill.reports.sections import Section, Table
from shardmill.schema.settings import TrainSettings
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest
from shardmill.targets.base import Mistake, ScoredBatch
from shardmill.targets.classes import Classes
from shardmill.targets.mask_predictions import MaskPredictions, overlap_by_class, pixel_counts
from shardmill.targets.masks import IGNORED, Masks
from shardmill.targets.spatial import colour_of
from shardmill.targets.spatial_task import PhotoOnCanvas, SpatialTask

_MUCH_THE_SAME = 0.05  # Of the pixels.


class Segments(NamedTuple):
    """The class of each pixel of a photo, as the model saw it, and the photo's own size."""

    ids: np.ndarray
    height: int
    width: int
    sound: bool

    def at_full_size(self) -> np.ndarray:
        """The ids at the photo's size. Each pixel takes the id of the nearest that the model saw."""
        from PIL import Image

        return np.asarray(Image.fromarray(self.ids).resize((self.width, self.height), Image.Resampling.NEAREST))


class Segmentation(Masks, SpatialTask):
    """The task of finding masks. A model gives each pixel a probability for each class."""

    column_types: ClassVar = {"shares": pa.map_(pa.string(), pa.float64())}
    metrics = ("mean_iou", "pixel_accuracy")
    class_metric = "mean_iou"
    guess = "the commonest class"
    stride = 4

    @property
    def outputs(self) -> int:
        return len(self.classes)

    def check_trainable(self, manifest: Manifest, settings: TrainSettings) -> None:
        if np.count_nonzero(manifest.class_counts["train"]) < 2:
            raise DataError(f"The train masks of {manifest.reference} have fewer than two classes. 255 is ignored.")
        Classes(self.classes).check_trainable(manifest, settings)

    def loss_weights(self, manifest: Manifest, settings: TrainSettings) -> np.ndarray | None:
        """Unasked, a class with a hundredth of another's pixels counts ten times: `mean_iou` weighs both alike."""
        if settings.class_weights is not None:
            return Classes(self.classes).loss_weights(manifest, settings)
        pixels = np.array(manifest.class_counts["train"], np.float64)
        weights = np.sqrt(pixels.max() / pixels.clip(pixels.max() / 100))
        return np.asarray(weights / np.average(weights, weights=pixels))

    def located(self, output: np.ndarray, frame: PhotoOnCanvas) -> Segments:
        rows, columns = (round(side * share) for side, share in zip(output.shape, frame.covers, strict=False))
        seen = output[:rows, :columns]
        return Segments(seen.argmax(axis=-1).astype(np.uint8), frame.height, frame.width, np.isfinite(seen).all())

    def predictions(
        self, batches: Iterable[ScoredBatch], manifest: Manifest, model_classes: tuple[str, ...]
    ) -> MaskPredictions:
        """A pixel that is given a class which this version lacks is wrong."""
        from PIL import Image

        ids = self.ids_of(model_classes, manifest)
        ids = np.where(ids < 0, IGNORED, ids).astype(np.uint8)
        counts, sound, masks = [], [], []
        for records, answers in batches:
            for record, segments in zip(records, answers, strict=True):
                renamed = segments._replace(ids=ids[segments.ids])
                true = np.asarray(Image.open(io.BytesIO(record["mask"]), formats=["PNG"]))
                counts.append(pixel_counts(true, renamed.at_full_size(), len(self.classes)))
                sound.append(segments.sound)
                masks.append(_png(renamed.ids))
        true, given, right = np.moveaxis(np.array(counts), 1, 0)
        return MaskPredictions(true, np.array(sound), given, right, np.array(masks, object))

    def constant_guess(self, labels: np.ndarray, folder: Folder, manifest: Manifest) -> MaskPredictions:
        guessed = np.arange(len(self.classes)) == np.argmax(manifest.class_counts["train"])
        given = labels.sum(axis=1, keepdims=True) * guessed
        return MaskPredictions(labels, np.ones(len(labels), bool), given, labels * guessed, np.full(len(labels), None))

    def answer(self, output: Segments) -> dict[str, Any]:
        if not output.sound:
            raise DataError("The model answers NaN or infinity.")
        mask = output.at_full_size()
        shares = np.bincount(mask.ravel()) / mask.size
        largest_first = [at for at in np.argsort(-shares, kind="stable").tolist() if shares[at]]
        return {
            "width": output.width,
            "height": output.height,
            "shares": {self.classes[at]: round(float(shares[at]), 6) for at in largest_first},
            "mask": base64.b64encode(_png(mask)).decode(),
        }

    def watched(self, outputs: list[Segments]) -> dict[str, np.ndarray]:
        shares = np.array([np.bincount(one.ids.ravel(), minlength=self.outputs) / one.ids.size for one in outputs])
        return {"the largest class": shares.argmax(axis=1), "the largest class's share": shares.max(axis=1)}

    def rows(self, answer: dict[str, Any]) -> list[dict[str, Any]]:
        return [answer | ({"mask": base64.b64decode(answer["mask"])} if "mask" in answer else {})]

    def in_brief(self, answer: dict[str, Any]) -> str:
        return ", ".join(f"{name} {share:.0%}" for name, share in list(answer["shares"].items())[:3])

    def disagreement(self, one: dict[str, Any], other: dict[str, Any], manifest: Manifest) -> float:
        """The share of the pixels that get different classes. A class keeps its id for a dataset's whole life."""
        from PIL import Image

        ours, theirs = (np.asarray(Image.open(io.BytesIO(base64.b64decode(found["mask"])))) for found in (one, other))
        share = float((ours != theirs).mean())
        return share if share > _MUCH_THE_SAME else 0

    def side_by_side(self, predictions: MaskPredictions, row: int, record: dict[str, Any]) -> list[dict[str, Any]]:
        return [record, record | {"mask": predictions.masks[row]}]

    def report(self, predictions: MaskPredictions, split: str) -> list[Section]:
        counts = predictions.by_class(np.ones(len(predictions)))
        overlap, precision, recall = overlap_by_class(counts), counts.precision.tolist(), counts.recall.tolist()
        rows = [
            (self.classes[at], float(overlap[at]), precision[at], recall[at], int(counts.records[at]))
            for at in sorted(np.flatnonzero(counts.records).tolist(), key=lambda at: overlap[at])
        ]
        table = Table(["class", "intersection over union", "precision", "recall", "pixels"], rows)
        return [Section(f"Scores by class on the {split} split, worst first", [table])]

    def mistakes(self, predictions: MaskPredictions, most: int) -> list[Mistake]:
        """The records with the greatest share of wrong pixels."""
        missed = predictions.labels - predictions.right
        wrong = missed.sum(axis=1) / predictions.labels.sum(axis=1).clip(1)
        worst = [row for row in np.argsort(-wrong, kind="stable")[:most].tolist() if wrong[row]]
        return [
            Mistake(row, f"{wrong[row]:.0%} of the pixels wrong", f"most of them {self.classes[missed[row].argmax()]}")
            for row in worst
        ]


def _png(ids: np.ndarray) -> bytes:
    """A mask as a PNG. Its values are the ids, and its palette shows them in the reports' colours."""
    from PIL import Image

    image = Image.fromarray(ids)
    image.putpalette([channel for value in range(256) for channel in colour_of(value)])
    image.save(out := io.BytesIO(), "PNG")
    return out.getvalue()
