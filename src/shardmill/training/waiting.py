"""Say why a run waited for its input, and which setting helps."""

import time
from collections.abc import Callable

from shardmill.training.checkpoints import TrainingState

_HIGH_SHARE, _LEAST_SECONDS = 0.3, 0.5
_READING = (
    "reading from the store. Raise feed.threads and feed.queue, and for S3 let cache.blocks_mb hold the train split."
)
_AUGMENTING = "augmenting. Choose fewer changes in train.augment, or a smaller train.image_size."


def explain_wait(
    state: TrainingState, reading: float, augment: Callable[[], object] | None, decoding_remedy: str
) -> str | None:
    """A warning, if a run waited long.

    `reading` is the seconds for which the feed itself had no window ready. `augment` augments one batch.
    Decoding runs inside `tf.data`, where it cannot be timed, so it is what the other two leave unexplained.
    """
    if state.waited < max(_LEAST_SECONDS, _HIGH_SHARE * state.seconds):
        return None
    decoding = f"decoding. {decoding_remedy}"
    augmenting = _seconds(augment) * state.step if augment else 0
    _, cause = max((reading, _READING), (augmenting, _AUGMENTING), (state.waited - reading - augmenting, decoding))
    return f"Training waited for input {state.waited / state.seconds:.0%} of the time. The cause is {cause}"


def _seconds(work: Callable[[], object]) -> float:
    work()
    started = time.perf_counter()
    for _ in range(3):
        work()
    return (time.perf_counter() - started) / 3
