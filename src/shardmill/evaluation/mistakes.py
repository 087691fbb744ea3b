"""The section of a run's report that shows the records on which its model did worst."""

import numpy as np

from shardmill.evaluation.scores import ScoredSplit
from shardmill.modalities.base import Exhibit
from shardmill.modalities.registry import modality_of
from shardmill.reports.sections import Gallery, Section
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest
from shardmill.targets.registry import trainable_target_of
from shardmill.targets.spatial_task import SpatialTask
from shardmill.versions.annotations_report import colour_key, drawn_figure
from shardmill.versions.reading import pick_from_split

_MOST, _MOST_DRAWN = 16, 6


def worst_mistakes(folder: Folder, manifest: Manifest, scored: ScoredSplit) -> Section:
    """The worst mistakes, each with its label and the model's answer. Boxes and masks are drawn."""
    layout, target = manifest.layout, trainable_target_of(manifest)
    mistakes = target.mistakes(scored.predictions, _MOST_DRAWN if isinstance(target, SpatialTask) else _MOST)
    if not mistakes:
        return Section(target.mistakes_title, [])
    places = np.flatnonzero(scored.held.usable)[[mistake.row for mistake in mistakes]]
    picked = pick_from_split(folder, manifest, scored.held.split, places.tolist())
    if isinstance(target, SpatialTask):
        figures = []
        for (row, true, predicted), (source, record) in zip(mistakes, picked, strict=True):
            both = target.side_by_side(scored.predictions, row, record)
            figures.append(drawn_figure(target, both, f"{source} · {true}, {predicted}"))
        return Section(target.mistakes_title, [Gallery(figures, width="double"), colour_key(target)])
    exhibits = [
        Exhibit(record, cells=[source, true, predicted], caption=[f"{true}, taken for {predicted}", source])
        for (_, true, predicted), (source, record) in zip(mistakes, picked, strict=True)
    ]
    return Section(target.mistakes_title, [modality_of(layout).show(layout, ["source", "true", "predicted"], exhibits)])
