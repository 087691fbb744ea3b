"""What the tests' process and its shared children leave out, because it is slow and most tests never look at it.

No write waits for the disk. Under `--quick`, TensorFlow optimises no graph, a training exports no SavedModel and no
report's plots are drawn, unless the test is marked `whole_runs`. A command in a process of its own leaves out nothing.
"""

import contextlib
import os
from unittest import mock

quick = False
"""Whether only the quick tests run."""
whole_runs = True
"""Whether the test at hand gets its SavedModels and plots."""
directory = None
"""Where a command runs, while one does. Children of its own would have begun there."""


def spare(pools):
    """Have these pools' children leave all that out, and keep the workers through a training."""
    os.fsync = _nothing
    pools.workers.release_idle = _nothing
    pools.workers.call = _worker_call(pools.workers.call)
    pools.trainer.call = trainer_call(pools.trainer.call)


def trainer_call(call):
    return lambda *work: call(*([_unsynced] if whole_runs else [_spared, quick]), directory, *work)


def _worker_call(call):
    return lambda *work: call(_unsynced, directory, *work)


def _nothing(*arguments, **options):
    pass


def _unsynced(directory, function, *arguments):
    os.fsync = _nothing
    with contextlib.chdir(directory) if directory else contextlib.nullcontext():
        return function(*arguments)


def without_plots():
    return mock.patch("matplotlib.figure.Figure.savefig", _nothing)


def _spared(quick, *arguments):
    import tensorflow as tf

    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": quick})  # It takes longer than a few steps.
    try:
        with mock.patch("shardmill.training.export.saved_model.write_saved_model", _nothing), without_plots():
            return _unsynced(*arguments)
    finally:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": False})
