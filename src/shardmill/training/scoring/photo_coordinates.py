"""Move a model's boxes or masks from its canvas back to the photos. Scores and `predict` both use this."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from shardmill.feed.geometry import padded_sizes
from shardmill.models.card import Card
from shardmill.targets.base import ScoredBatch
from shardmill.targets.spatial_task import PhotoOnCanvas, SpatialTask


def on_photos(
    target: SpatialTask, card: Card, outputs: Iterable[np.ndarray], records: Iterable[dict[str, Any]]
) -> Iterator[ScoredBatch]:
    """For each batch of outputs, its records and what the model says of each. Both come in the same order."""
    assert card.image_shape
    canvas, waiting = card.image_shape[:2], iter(records)
    for batch in outputs:
        some = list(islice(waiting, len(batch)))
        sizes = np.array([(record["height"], record["width"]) for record in some])
        covered = (padded_sizes(sizes, *canvas) / canvas).tolist()
        frames = (
            PhotoOnCanvas(high, wide, tuple(covers))
            for (high, wide), covers in zip(sizes.tolist(), covered, strict=True)
        )
        yield ScoredBatch(some, [target.located(output, frame) for output, frame in zip(batch, frames, strict=True)])
