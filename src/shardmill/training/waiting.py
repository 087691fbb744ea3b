"""Say why a run waited for its input, and which setting helps."""

from collections.abc import Sequence

from shardmill.feed.feed import Feed
from shardmill.training.checkpoints import TrainingState

_HIGH_SHARE, _LEAST_SECONDS = 0.3, 0.5
_READING = (
    "reading from the store. Raise feed.threads and feed.queue, and for S3 let cache.blocks_mb hold the train split."
)
_AUGMENTING = "augmenting. Choose fewer changes in train.augment, or a smaller train.image_size."


def explain_wait(state: TrainingState, feeds: Sequence[Feed], decoding_remedy: str) -> str | None:
    """A warning, if a run waited long. What reading does not explain goes to the busier of the two other stages."""
    if state.waited < max(_LEAST_SECONDS, _HIGH_SHARE * state.seconds):
        return None
    if 2 * sum(feed.reader.waited for feed in feeds) > state.waited:
        cause = _READING
    elif 2 * sum(feed.tensors.augmenting for feed in feeds) > sum(feed.decoders.seconds for feed in feeds):
        cause = _AUGMENTING
    else:
        cause = f"decoding. {decoding_remedy}"
    return f"Training waited for input {state.waited / state.seconds:.0%} of the time. The cause is {cause}"
