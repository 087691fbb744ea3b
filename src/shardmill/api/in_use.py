"""The model that answers. It follows the dataset's promotions, and a new one takes over only once it is warm."""

import contextlib
import gc
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from shardmill.api.batch import Answerer, PredictRequest, Reply
from shardmill.api.diary import Diary
from shardmill.api.document import openapi_of
from shardmill.api.metrics import Metrics
from shardmill.config.resolve import open_store
from shardmill.errors import ShardmillError, StoreError
from shardmill.execution.progress import log
from shardmill.inference.items import joined
from shardmill.inference.loaded import LoadedRun
from shardmill.inference.stored_input import stored_items
from shardmill.schema.settings import Config
from shardmill.storage.leases import leased
from shardmill.storage.store import DatasetStore
from shardmill.watch.summaries import Summary

_LOOK_SECONDS, _RETRY_SECONDS, _KEEP_SECONDS = 1, 30, 60

KeepSummary = Callable[[DatasetStore, Summary, str], None]


@dataclass(frozen=True)
class _Served:
    answerer: Answerer
    diary: Diary
    openapi: dict[str, Any]
    lease: contextlib.ExitStack

    @property
    def run(self) -> str:
        return self.answerer.loaded.run


class InUse:
    """The model of a run, or of whichever run a dataset has promoted. `keep` stores a summary under a name."""

    def __init__(self, reference: str, config: Config, keep: KeepSummary) -> None:
        self._config, self._keep, self.metrics = config, keep, Metrics()
        self._dataset, run = open_store(config).run(reference)
        self._follows, self._turn = reference != run.run, threading.Lock()
        self._failed: tuple[str, float] = "", 0
        self._model = self._load(run.run)
        self.metrics.now_in_use(run.run)

    @property
    def run(self) -> str:
        """The run that answers now."""
        return self._model.run

    @property
    def openapi(self) -> dict[str, Any]:
        """The description of the requests that it takes."""
        return self._model.openapi

    def answer(self, requests: Sequence[PredictRequest]) -> list[Reply]:
        """A reply for each request, all by one model."""
        with self._turn:
            replies = self._model.answerer.replies(requests)
            self._model.diary.note(replies)
        self.metrics.answered(replies)
        return replies

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        """Within this block it follows promotions, and keeps summaries. Neither waits for the other."""
        done = threading.Event()

        def repeat(step: Callable[[], None], seconds: float) -> None:
            last_fault = ""
            while not done.wait(seconds):
                try:
                    step()
                    last_fault = ""
                except Exception as error:  # The model in memory goes on answering, whatever the store does.
                    if last_fault != (last_fault := str(error)):
                        log.warning("%s", error)

        for step in [(lambda: self._keep_news(self._model), _KEEP_SECONDS), (self._follow, _LOOK_SECONDS)]:
            threading.Thread(target=repeat, args=step, daemon=True).start()
        try:
            yield
        finally:
            done.set()
            self._retire(self._model)

    def _follow(self) -> None:
        run = self._dataset.promoted() if self._follows else None
        if run in (None, self.run) or (run == self._failed[0] and time.monotonic() < self._failed[1]):
            return
        assert run
        try:
            model = self._load(run)
        except Exception as error:
            self._failed = run, time.monotonic() + _RETRY_SECONDS
            self.metrics.failed_loads.inc()
            log.warning("%s cannot be loaded, so %s goes on answering: %s", run, self.run, error)
            return
        with self._turn:
            old, self._model = self._model, model
        self.metrics.now_in_use(run)
        log.info("%s now answers.", run)
        self._retire(old)
        del old
        gc.collect()  # A model's graphs refer to each other.

    def _load(self, run: str) -> _Served:
        with contextlib.ExitStack() as lease:
            finished = self._dataset.run(run)
            try:
                lease.enter_context(leased(self._dataset, "read", finished.version if finished else None, run))
            except StoreError as error:
                log.warning("gc cannot be told that %s is in use. %s", run, error)
            answerer = Answerer(LoadedRun(self._dataset, run, self._config))
            _warm_up(answerer)
            return _Served(answerer, Diary(answerer), openapi_of(answerer.loaded), lease.pop_all())

    def _keep_news(self, model: _Served) -> None:
        for summary in model.diary.news():
            assert summary.work
            self.metrics.drift.set(summary.work.drift or 0)
            self._keep(self._dataset, summary, model.diary.name)
            model.diary.kept(summary)

    def _retire(self, model: _Served) -> None:
        with model.lease:
            try:
                self._keep_news(model)
            except ShardmillError as error:
                log.warning("The last summary of %s is not kept. %s", model.run, error)


def _warm_up(answerer: Answerer) -> None:
    """Score a few batches, since a model is traced anew for each size of batch until it has seen three."""
    loaded = answerer.loaded
    loaded.load(with_backbone=True)
    if answerer.usual() is None:
        log.warning("%s", answerer.usual.trouble)
    with contextlib.suppress(StoreError):  # Its records may have been erased.
        record = replace(next(stored_items(loaded.dataset, loaded.version, "train", loaded.needs))[0:1], labels=None)
        for count in (1, 2, 3):
            list(loaded.scored(joined([record] * count)))
