"""A claim gives one process the right to write a run's folder, from its training to its evaluation."""

import contextlib
import itertools
import os

from filelock import FileLock, Timeout

from shardmill.config.resolve import cache_dir
from shardmill.records.hashes import key_of
from shardmill.schema.settings import Config
from shardmill.storage.leases import leased
from shardmill.storage.local import explained
from shardmill.storage.store import DatasetStore

_held: dict[str, contextlib.ExitStack] = {}


def claim_run(dataset: DatasetStore, name: str, version: int, config: Config) -> str:
    """Claim the first run of that name that is neither finished nor under way on this machine."""
    locks = os.path.join(cache_dir(config), "locks")
    with explained("write", locks):
        os.makedirs(locks, exist_ok=True)
    for number in itertools.count(1):
        run = name if number == 1 else f"{name}-{number}"
        url = dataset.run_folder(run).url()
        with contextlib.suppress(Timeout), contextlib.ExitStack() as stack:
            stack.enter_context(FileLock(os.path.join(locks, key_of(url)), blocking=False, thread_local=False))
            if dataset.run(run) is None:
                stack.enter_context(leased(dataset, "read", version, run))
                _held[url] = stack.pop_all()
                return run
    raise AssertionError("unreachable")


def release_run(dataset: DatasetStore, run: str) -> None:
    """Give up this process's claim on a run, if it has one."""
    if claim := _held.pop(dataset.run_folder(run).url(), None):
        claim.close()
