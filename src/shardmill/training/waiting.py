"""Say why a run waited for its input, and which setting helps."""

import time
from collections.abc import Callable

from shardmill.training.checkpoints import Standing

_HIGH_SHARE, _LEAST_SECONDS = 0.3, 0.5


def explain_wait(standing: Standing, reading: float, augment: Callable[[], object] | None, images: bool) -> str | None:
    """`reading` is the seconds for which the feed itself had no window ready. `augment` augments one batch."""
    if standing.waited < max(_LEAST_SECONDS, _HIGH_SHARE * standing.seconds):
        return None
    opening = f"Training waited for input {standing.waited / standing.seconds:.0%} of the time."
    if reading > standing.waited / 2:
        return (
            f"{opening} The cause is reading from the store. Raise feed.threads and feed.queue, "
            "and for S3 let cache.blocks_mb hold the train split."
        )
    if augment and _seconds(augment) * standing.step > standing.waited / 2:
        return (
            f"{opening} The cause is augmenting. Choose fewer changes in train.augment, or a smaller train.image_size."
        )
    remedy = "Ingest with image.size set to the size that the model sees." if images else "Raise train.batch_size."
    return f"{opening} The cause is decoding. {remedy}"


def _seconds(work: Callable[[], object]) -> float:
    work()
    started = time.perf_counter()
    for _ in range(3):
        work()
    return (time.perf_counter() - started) / 3
