"""Shardmill's flows and commands on one store."""

import json
import subprocess
import sys

import shardmill
from shardmill.config.load import load_config
from shardmill.storage.store import Store


class Mill:
    """A store, and Shardmill's flows on it. Settings are written with `__` for the dot."""

    def __init__(self, store):
        self.store = str(store)

    def config(self, source=None, **settings):
        flags = {key.replace("__", "."): value for key, value in settings.items()}
        return load_config(None, {"store": self.store, "name": "d", "source.uri": source and str(source)} | flags)

    def ingest(self, source, accept=False, **settings):
        return shardmill.flows.ingest(self.config(source, **settings), accept=accept)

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

    def cli(self, *arguments, code=0):
        done = subprocess.run(self.command(*arguments), capture_output=True, text=True)
        assert done.returncode == code, done.stderr
        assert "Traceback" not in done.stderr
        return json.loads(done.stdout)
