"""Shardmill's flows and commands on one store."""

import contextlib
import io
import json
import os
import signal
import subprocess
import sys
from unittest import mock

import shardmill
from shardmill.cli import main
from shardmill.config.load import load_config
from shardmill.errors import ShardmillError
from shardmill.execution.progress import log
from shardmill.ingest.publish.unchanged import unchanged_on_disk
from shardmill.storage import holds
from shardmill.storage.store import Store
from support import sparing

_WITHOUT_PREFECT = {"show", "head", "diff", "verify", "export", "init", "predict", "evaluate"}
_PYTHONPATH = os.environ.get("PYTHONPATH")


class Mill:
    """A store, and Shardmill's flows on it. Settings are written with `__` for the dot."""

    def __init__(self, store):
        self.store = str(store)

    def config(self, source=None, **settings):
        flags = {key.replace("__", "."): value for key, value in settings.items()}
        return load_config(None, {"store": self.store, "name": "d", "source.uri": source and str(source)} | flags)

    def ingest(self, source, accept=False, **settings):
        """Where the command would have found no change from the listing alone, the whole flow must agree."""
        config = self.config(source, **settings)
        early = None
        with contextlib.suppress(ShardmillError):
            early = unchanged_on_disk(config)
        try:
            result = shardmill.flows.ingest(config, accept=accept)
        except ShardmillError as error:
            assert not early, f"The listing showed no change, but the flow stops: {error}"
            raise
        assert not early or early.describe() == result
        return result

    def run(self, source, **settings):
        return shardmill.flows.pipeline(self.config(source, **settings))["train"]

    def train(self, **settings):
        return shardmill.flows.train(self.config(**settings))

    def retrain(self, source, accept=False, **settings):
        return shardmill.flows.retrain(self.config(source, **settings), accept=accept)

    def tune(self, accept=False, **settings):
        return shardmill.flows.tune(self.config(**settings), accept=accept)

    def audit(self, **settings):
        return shardmill.flows.audit(self.config(**settings))

    def predict(self, *inputs, **settings):
        settings = {f"predict__{key}": value for key, value in settings.items()}
        return shardmill.flows.predict(self.config(predict__inputs=[*map(str, inputs)], **settings))

    def open(self, name="d"):
        return shardmill.open_dataset(name, self.store)

    def records(self, name="d"):
        data = self.open(name)
        splits = Store(self.store).version(name)[1].splits
        return [record | {"split": split} for split in splits for record in data.records(split)]

    def command(self, *arguments):
        return [sys.executable, "-m", "shardmill", *map(str, arguments), "--store", self.store, "--json"]

    def cli(self, *arguments, code=0, apart=False):
        """What a command prints as JSON. It runs in this process, with its children, unless it must run `apart`."""
        command = self.command(*arguments)
        if apart or _needs_a_process(command[3:]):
            done = subprocess.run(command, capture_output=True, text=True)
        else:
            done = _run_here(command[3:])
        assert done.returncode == code, done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return json.loads(done.stdout)


def _needs_a_process(arguments):
    """This process has its imports behind it, and is without Prefect for good."""
    is_direct = arguments[0] in _WITHOUT_PREFECT or "--direct" in arguments or "--dry-run" in arguments
    return not is_direct or "PREFECT_API_URL" in os.environ or os.environ.get("PYTHONPATH") != _PYTHONPATH


def _run_here(arguments):
    """Run a command, and undo what the end of its process would."""
    out, errors, held = io.StringIO(), io.StringIO(), set(holds._holds)
    with contextlib.ExitStack() as undone:
        undone.enter_context(contextlib.redirect_stdout(out))
        undone.enter_context(contextlib.redirect_stderr(errors))
        undone.enter_context(mock.patch.dict(os.environ))
        undone.enter_context(mock.patch.object(log, "propagate", log.propagate))
        undone.enter_context(mock.patch.object(sparing, "directory", os.getcwd()))
        undone.callback(log.setLevel, log.level)
        for number in (signal.SIGINT, signal.SIGHUP):
            undone.callback(signal.signal, number, signal.getsignal(number))
        try:
            main(arguments)
        except SystemExit as end:
            return subprocess.CompletedProcess(arguments, end.code, out.getvalue(), errors.getvalue())
        finally:
            for hold in holds._holds - held:
                hold.release()
