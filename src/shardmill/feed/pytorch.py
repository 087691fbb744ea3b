"""A feed as a PyTorch `IterableDataset` of batches."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import distributed
from torch.utils.data import IterableDataset, get_worker_info

from shardmill.config.resolve import usable_cores
from shardmill.errors import ConfigError
from shardmill.feed import order, partitions
from shardmill.feed.feed import Feed
from shardmill.feed.request import Request
from shardmill.feed.turns import RankEpochs, left_after, stretches
from shardmill.records.checksums import key_of
from shardmill.schema.settings import Config
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest


class TorchBatches(IterableDataset):
    """Batches of tensors. Each iteration is the next epoch, shared among ranks and among a loader's workers.

    `worker` and `drop_remainder` are None where they are to follow from `torch.distributed`.
    """

    def __init__(
        self,
        folder: Folder,
        manifest: Manifest,
        request: Request,
        config: Config,
        worker: tuple[int, int] | None,
        drop_remainder: bool | None,
    ) -> None:
        self._folder, self._manifest, self._request, self._config = folder, manifest, request, config
        self._worker, self._drop_remainder = worker, drop_remainder
        self._inherited_rank = (0, 1)
        self._progress = RankEpochs()
        self._feed()  # A wrong argument is reported here, and not from inside a worker.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_inherited_rank": self._rank()}  # A spawned worker is in no process group.

    def __len__(self) -> int:
        """The batches of a whole epoch, for this rank."""
        return self._feed().steps

    def __iter__(self) -> Iterator[Any]:
        info = get_worker_info()
        token, worker, workers = (info.seed - info.id, info.id, info.num_workers) if info else (0, 0, 1)
        iteration = self._progress.join(self._rank()[0], token, worker, workers)
        feed = self._feed(decoders=-(-usable_cores() // workers))
        shared = stretches(_ranges(iteration["steps"], feed), workers)[worker]
        own = [range(steps.start, min(steps.stop, feed.steps)) for steps in shared]
        return _as_tensors(feed.batches_in(feed.runs_in([(iteration["epoch"], steps) for steps in own])))

    def set_epoch(self, epoch: int) -> None:
        """Make the next iteration that epoch. If it is that already, what `load_state_dict` left of it stays."""
        if not isinstance(epoch, int | np.integer) or epoch < 0:
            raise ConfigError(f"set_epoch takes a whole number from 0, not {epoch!r}.")
        rank = self._rank()[0]
        if self._progress.upcoming(rank)["epoch"] != epoch:
            self._progress.go_to(rank, int(epoch), None)

    def state_dict(self, done: int | None = None) -> dict[str, Any]:
        """Where to go on: after the first `done` batches of the latest iteration, or else with the next iteration.

        Only the training loop knows `done`, since a loader reads ahead of it.
        """
        rank, feed = self._rank()[0], self._feed()
        state = self._progress.upcoming(rank)
        if done is not None:
            latest = self._progress.latest(rank) or state | {"workers": 1}
            steps = _ranges(latest["steps"], feed)
            if not 0 <= done <= (count := sum(map(len, steps))):
                raise ConfigError(f"state_dict: the latest iteration has {count:,} batches, so {done} cannot be done.")
            left = [[some.start, some.stop] for some in left_after(steps, latest["workers"], int(done))]
            state = {"epoch": latest["epoch"], "steps": left} if left else {"epoch": latest["epoch"] + 1, "steps": None}
        return state | {"order": self._order(feed)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from any rank's `state_dict`. With `partitions`, the number of ranks may have changed."""
        feed = self._feed()
        for name, value in self._order(feed).items() if state["steps"] is not None else ():
            if (saved := state["order"].get(name, value)) != value:
                raise ConfigError(
                    f"The state is from the middle of an epoch with {name} {saved}, and this feed has {value}. "
                    f"Use the same arguments, or start the next epoch with set_epoch({state['epoch'] + 1})."
                )
        self._progress.go_to(self._rank()[0], state["epoch"], state["steps"])

    def _rank(self) -> tuple[int, int]:
        if self._worker is not None:
            return self._worker
        if distributed.is_available() and distributed.is_initialized():
            return distributed.get_rank(), distributed.get_world_size()
        return self._inherited_rank

    def _feed(self, decoders: int | None = None) -> Feed:
        rank, ranks = self._rank()
        # Ranks that train together hang unless they take as many steps. One that is scoring needs every record.
        even = ranks > 1 and self._request.shuffle if self._drop_remainder is None else self._drop_remainder
        request = replace(self._request, worker=(rank, ranks), drop_remainder=even)
        feed = Feed(self._folder, self._manifest, request, self._config, decoders)
        if even and self._drop_remainder is None and not feed.steps and (count := self._manifest.count(request.split)):
            raise ConfigError(
                f"{ranks} ranks with a batch_size of {request.batch_size:,} would get no whole batch of the "
                f"{count:,} {request.split} records. Lower batch_size."
            )
        return feed

    def _order(self, feed: Feed) -> dict[str, Any]:
        """All that decides which records a step has."""
        request, ranks = feed.request, int(feed.request.worker[1])
        dealt = int(request.partitions or 1)
        return {
            "version": self._manifest.reference,
            "split": request.split,
            "records": key_of([shard.checksum for shard in self._manifest.splits[request.split]])[:8],
            "seed": int(request.seed) if request.shuffle else None,
            "total batch size": int(request.batch_size) * ranks,
            "partitions": dealt,
            "ranks": None if dealt > 1 else ranks,
            "window": self._config.feed.window,
            "algorithm": partitions.ALGORITHM if dealt > 1 else order.ALGORITHM,
        }


def _ranges(steps: list[list[int]] | None, feed: Feed) -> list[range]:
    """Some steps or all, as the rank with the most has them. Ranks must count alike to share a state."""
    return [range(feed.most_steps)] if steps is None else [range(start, stop) for start, stop in steps]


def _as_tensors(batches: Any) -> Iterator[Any]:
    with closing(batches):
        yield from map(_converted, batches)


def _converted(value: Any) -> Any:
    """A batch as tensors. PyTorch has none of strings or of lists that differ in length, so those are lists."""
    if isinstance(value, tuple):
        return tuple(map(_converted, value))
    if isinstance(value, dict):
        return {name: _converted(array) for name, array in value.items()}
    if not isinstance(value, np.ndarray):
        return value
    return list(map(_converted, value)) if value.dtype == object else torch.from_numpy(value)
