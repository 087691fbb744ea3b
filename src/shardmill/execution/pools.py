"""This process's children: the workers that convert, and the one process that has TensorFlow.

They live for as long as any `child_processes` block is open. A flow opens one around all its tasks, so its children
are reused from task to task; the command line opens one before that, so they import while it does.
"""

import contextlib
import platform
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from shardmill.config.resolve import usable_cores
from shardmill.execution.children import Children
from shardmill.execution.shared import Shared

T = TypeVar("T")

TENSORFLOW_ENVIRONMENT = {"TF_CPP_MIN_LOG_LEVEL": "2", "KERAS_BACKEND": "tensorflow", "HF_HUB_DISABLE_TELEMETRY": "1"}
if platform.machine() == "x86_64":  # TensorFlow leaves oneDNN off on some processors that it speeds up by a third.
    TENSORFLOW_ENVIRONMENT["TF_ENABLE_ONEDNN_OPTS"] = "1"
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class Pools:
    """The workers and the training process. None is started before it is asked for."""

    def __init__(self, workers: int | None) -> None:
        self.workers = Children(
            workers or usable_cores(), ["shardmill.ingest.encode", "shardmill.ingest.validate"], _ONE_THREAD
        )
        self.trainer = Children(1, ["shardmill.training.trainer"], TENSORFLOW_ENVIRONMENT)

    def close(self) -> None:
        """End every child, and with it the call that it is at."""
        self.workers.close()
        self.trainer.close()


_pools: Shared[Pools] = Shared()


@contextlib.contextmanager
def child_processes(workers: int | None = None) -> Iterator[Pools]:
    """The process's pools. `workers` counts only in the outermost block."""
    with _pools.use(lambda: contextlib.closing(Pools(workers))) as pools:
        try:
            yield pools
        except BaseException as error:
            if not isinstance(error, Exception):  # Ctrl-C, or a cancelled run: tasks on other threads must end too.
                pools.close()
            raise


def on_worker(function: Callable[..., T], *arguments: Any, workers: int | None = None) -> T:
    """Call a function in a worker process, once one is free. A Dask worker is one already."""
    if _in_dask_worker():
        return function(*arguments)
    with child_processes(workers) as pools:
        return pools.workers.call(function, *arguments)


def in_training_process(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function in the process that has TensorFlow."""
    with child_processes() as pools:
        return pools.trainer.call(function, *arguments)


def start_training_process() -> None:
    """Let it import TensorFlow while other work goes on."""
    with child_processes() as pools:
        pools.trainer.start(1)


def release_workers() -> None:
    """Give the workers' memory back, before a step that needs it more."""
    with child_processes() as pools:
        pools.workers.release_idle()


def _in_dask_worker() -> bool:
    distributed = sys.modules.get("distributed")
    with contextlib.suppress(ValueError):
        return distributed is not None and distributed.get_worker() is not None
    return False
