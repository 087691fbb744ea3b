"""This process's children: the workers that convert, and the process that has Keras, one for each back end.

They live for as long as any `child_processes` block is open. A flow opens one around all its tasks, so its children
are reused from task to task; the command line opens one before that, so they import while it does.
"""

import contextlib
import importlib.util
import platform
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from shardmill.config.resolve import usable_cores
from shardmill.errors import ConfigError
from shardmill.execution.children import Children
from shardmill.execution.shared import Shared
from shardmill.storage.platforms import refuse_windows

T = TypeVar("T")

TENSORFLOW_ENVIRONMENT = {"TF_CPP_MIN_LOG_LEVEL": "2", "KERAS_BACKEND": "tensorflow", "HF_HUB_DISABLE_TELEMETRY": "1"}
if platform.machine() == "x86_64":  # TensorFlow leaves oneDNN off on some processors that it speeds up by a third.
    TENSORFLOW_ENVIRONMENT["TF_ENABLE_ONEDNN_OPTS"] = "1"
# Neither library is to take all of a GPU's memory at once.
_JAX_ENVIRONMENT = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
_WITHOUT = {
    "tensorflow": 'TensorFlow is not installed. Install it, or for images and recordings set train.backend="jax".',
    "jax": 'train.backend is "jax", but JAX is not installed. Install Shardmill\'s jax extra.',
}
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
# What a child imports as it starts. No caller can name these, since the outermost block may be any caller's.
_WORKER_PRELOADS = ["shardmill.ingest.read.encode", "shardmill.ingest.write.validate"]
_TRAINER_PRELOADS = ["shardmill.training.trainer"]


class Pools:
    """The workers and the training process. None is started before it is asked for."""

    def __init__(self, workers: int | None) -> None:
        refuse_windows()
        self.workers = Children(workers or usable_cores(), _WORKER_PRELOADS, _ONE_THREAD)
        self.trainers = {
            backend: Children(1, _TRAINER_PRELOADS, TENSORFLOW_ENVIRONMENT | more, KERAS_BACKEND=backend)
            for backend, more in (("tensorflow", {}), ("jax", _JAX_ENVIRONMENT))
        }
        self.trainer = self.trainers["tensorflow"]
        self.exporter = Children(1, [], TENSORFLOW_ENVIRONMENT, KERAS_BACKEND="tensorflow", CUDA_VISIBLE_DEVICES="-1")

    def close(self) -> None:
        """End every child, and with it the call that it is at."""
        for children in (self.workers, *self.trainers.values(), self.exporter):
            children.close()


_pools: Shared[Pools] = Shared()


@contextlib.contextmanager
def child_processes(workers: int | None = None) -> Iterator[Pools]:
    """The process's pools. `workers` counts only in the outermost block."""
    with _pools.use(lambda: contextlib.closing(Pools(workers))) as pools:
        try:
            yield pools
        except BaseException as error:
            # Ctrl-C, or a cancelled run: tasks on other threads must end too.
            if not isinstance(error, Exception | GeneratorExit):
                pools.close()
            raise


def on_worker(function: Callable[..., T], *arguments: Any, workers: int | None = None) -> T:
    """Call a function in a worker process, once one is free. A Dask worker is one already."""
    if _in_dask_worker():
        return function(*arguments)
    with child_processes(workers) as pools:
        return pools.workers.call(function, *arguments)


def is_installed(backend: str) -> bool:
    """Whether a back end can be imported."""
    return importlib.util.find_spec(backend) is not None


def require_backend(backend: str) -> None:
    """Refuse one that is not installed."""
    if not is_installed(backend):
        raise ConfigError(_WITHOUT[backend])


def in_training_process(function: Callable[..., T], *arguments: Any, backend: str = "tensorflow") -> T:
    """Call a function in the process that has Keras on that back end."""
    require_backend(backend)
    with child_processes() as pools:
        return pools.trainers[backend].call(function, *arguments)


def in_process_without_gpu(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function in a process of its own, which has Keras on TensorFlow and sees no GPU."""
    with child_processes() as pools:
        try:
            return pools.exporter.call(function, *arguments)
        finally:
            pools.exporter.release_idle()


@contextlib.contextmanager
def training_processes(count: int, backend: str) -> Iterator[None]:
    """Within this block, so many calls of `in_training_process` run side by side."""
    with child_processes() as pools:
        pools.trainers[backend].resize(count)
        try:
            with child_processes():  # On Ctrl-C it ends the calls, for which `resize` would wait.
                yield
        finally:
            pools.trainers[backend].resize(1)


def start_training_process(backend: str = "tensorflow") -> None:
    """Let it import its libraries while other work goes on."""
    with child_processes() as pools:
        pools.trainers[backend].start(1)


def end_training_process(backend: str) -> None:
    """End it, and with it the call that it is at. The next call gets a new one."""
    with child_processes() as pools:
        pools.trainers[backend].release()


def release_workers() -> None:
    """Give the workers' memory back, before a step that needs it more."""
    with child_processes() as pools:
        pools.workers.release_idle()


def _in_dask_worker() -> bool:
    distributed = sys.modules.get("distributed")
    with contextlib.suppress(ValueError):
        return distributed is not None and distributed.get_worker() is not None
    return False
