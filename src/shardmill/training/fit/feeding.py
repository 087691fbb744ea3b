"""Which records a host trains on in each step, and why it has had to wait for them.

Together the hosts get the batch that one alone would.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import keras

from shardmill.feed.feed import Feed
from shardmill.feed.request import Request
from shardmill.training.files.checkpoints import TrainingState
from shardmill.training.fit.batches import CommonShape, LabelledBatch
from shardmill.training.hosts.addresses import Hosts

_PARTITIONS = 24  # It can be shared by 1, 2, 3, 4, 6, 8, 12 or 24 hosts.
_HIGH_SHARE, _LEAST_SECONDS = 0.3, 0.5
_READING = (
    "reading from the store, or unpacking very many columns. Raise feed.threads and feed.queue, and for S3 let "
    "cache.blocks_mb hold the train split."
)
_AUGMENTING = "augmenting. Choose fewer changes in train.augment, or a smaller train.image_size."


def partitions_for(hosts: int) -> int:
    """How many partitions a new run's feed has."""
    return math.lcm(_PARTITIONS, hosts)


class Feeding:
    """This host's part of the batches of a request, which is for all hosts. `feed_for` opens a feed."""

    def __init__(self, request: Request, hosts: Hosts, feed_for: Callable[[Request], Feed]) -> None:
        self._request, self._hosts, self._feed_for = request, hosts, feed_for
        self._whole = feed_for(request)
        self.steps = self._whole.steps
        self.is_shared_out = request.batch_size % hosts.count == (request.partitions or 1) % hosts.count == 0
        """Whether a host reads only its own records. Else it reads all, and keeps its part."""
        self.feeds: list[Feed] = []
        """Those that have been read."""

    def batches(self, start_step: int) -> Iterator[LabelledBatch]:
        """The batches from `start_step` to the last epoch's end."""
        request, (index, count) = replace(self._request, start_step=start_step), (self._hosts.index, self._hosts.count)
        if self.is_shared_out:
            request = replace(request, batch_size=request.batch_size // count, worker=(index, count))
        self.feeds.append(self._feed_for(request))
        for batch in self.feeds[-1].batches():
            yield batch if self.is_shared_out else keras.tree.map_structure(lambda rows: rows[index::count], batch)

    def common_shape(self, spare: Callable[[], LabelledBatch]) -> CommonShape | None:
        """What the hosts must agree on, if there are several."""
        if self._hosts.count == 1:
            return None
        label = self._whole.manifest.statistics.get("label")
        longest = label.lengths[1] if label and label.lengths else 0
        return CommonShape(math.ceil(self._request.batch_size / self._hosts.count), longest + 1, spare())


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
