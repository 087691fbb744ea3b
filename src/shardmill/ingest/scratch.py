"""An ingest's disposable files: what was learnt of the source, spooled bodies, and units' plans."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from shardmill import __version__
from shardmill.config.resolve import cache_dir
from shardmill.errors import MissingError
from shardmill.execution.progress import log
from shardmill.execution.runner import Job, Runner
from shardmill.records.hashes import key_of
from shardmill.schema.reading import Column, Reading
from shardmill.schema.settings import Config
from shardmill.sources.base import Problem
from shardmill.sources.parts import Part, batched
from shardmill.sources.surveyor import look_at_each
from shardmill.storage.folder import Folder
from shardmill.storage.local import explained
from shardmill.storage.locations import open_folder
from shardmill.storage.store import DatasetStore

T = TypeVar("T")


def local_scratch(config: Config, dataset: DatasetStore) -> Folder:
    return open_folder(os.path.join(cache_dir(config), "scratch", key_of(dataset.folder.url())))


@contextlib.contextmanager
def scratch_lock(scratch: Folder, wait: bool = True) -> Iterator[None]:
    """One ingest of a dataset at a time on this machine. The kernel frees a dead process's lock at once."""
    lock = FileLock(f"{scratch.url()}.lock")
    with explained("write", scratch.url()), contextlib.suppress(Timeout):
        os.makedirs(os.path.dirname(scratch.url()), exist_ok=True)
        lock.acquire(blocking=False)
    if not lock.is_locked:
        if wait:
            log.info("Waiting for another ingest of this dataset to end.")
        lock.acquire(blocking=wait)
    try:
        yield
    finally:
        lock.release()


@dataclass
class CachingSurveyor:
    """A `Surveyor` that remembers its answers in the scratch folder."""

    config: Config
    earlier_reading: Reading
    runner: Runner
    scratch: Folder
    former_schemas: tuple[tuple[Column, ...], ...] = ()
    needs_labels = True
    used: set[str] = field(default_factory=set)

    def examine(self, title: str, look: Callable[[Part], T], kind: Any, parts: Sequence[Part]) -> list[T | Problem]:
        adapter: TypeAdapter[list[Any]] = TypeAdapter(list[kind])
        runs = [parts[run.start : run.stop] for run in batched([part.weight for part in parts])]
        paths = [f"surveys/{key_of(__version__, look, run)}.json" for run in runs]
        self.used.update(paths)
        answers = {}
        for path in paths:
            with contextlib.suppress(MissingError, ValueError):
                answers[path] = adapter.validate_json(self.scratch.read(path))
        todo = [(path, run) for path, run in zip(paths, runs, strict=True) if path not in answers]
        jobs = [Job(f"{title} {at}/{len(todo)}", look_at_each, (look, run)) for at, (_, run) in enumerate(todo, 1)]
        for (path, _), answer in zip(todo, self.runner.map(title, jobs), strict=True):
            answers[path] = answer
            with contextlib.suppress(ValueError):  # A file name that is not Unicode cannot be JSON.
                if not any(isinstance(one, Problem) for one in answer):
                    self.scratch.write(path, adapter.dump_json(answer), durable=False)
        return [one for path in paths for one in answers[path]]


def tidy(scratch: Folder, keep: set[str]) -> None:
    scratch.delete([entry.path for entry in scratch.walk() if entry.path not in keep])


def clear_scratch(config: Config, dataset: DatasetStore) -> None:
    """Free the spools of ingests that never finished. Fingerprints stay, and a running ingest is left alone."""
    scratch = local_scratch(config, dataset)
    with contextlib.suppress(Timeout), scratch_lock(scratch, wait=False):
        tidy(scratch, {entry.path for entry in scratch.walk() if entry.path.endswith((".json", ".items"))})
