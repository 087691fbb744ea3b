"""Which records a host trains on in each step. Together the hosts get the batch that one alone would."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import keras

from shardmill.feed.feed import Feed
from shardmill.feed.request import Request
from shardmill.training.batches import CommonShape, Labelled
from shardmill.training.hosts import Hosts

_PARTITIONS = 24  # It can be shared by 1, 2, 3, 4, 6, 8, 12 or 24 hosts.


def partitions_for(hosts: int) -> int:
    """For a new run."""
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

    def batches(self, start_step: int) -> Iterator[Labelled]:
        """From that step to the last epoch's end."""
        request, (index, count) = replace(self._request, start_step=start_step), (self._hosts.index, self._hosts.count)
        if self.is_shared_out:
            request = replace(request, batch_size=request.batch_size // count, worker=(index, count))
        self.feeds.append(self._feed_for(request))
        for batch in self.feeds[-1].batches():
            yield batch if self.is_shared_out else keras.tree.map_structure(lambda rows: rows[index::count], batch)

    def common_shape(self, spare: Callable[[], Labelled]) -> CommonShape | None:
        """What the hosts must agree on, if there are several."""
        if self._hosts.count == 1:
            return None
        label = self._whole.manifest.statistics.get("label")
        longest = label.lengths[1] if label and label.lengths else 0
        return CommonShape(math.ceil(self._request.batch_size / self._hosts.count), longest + 1, spare())
