"""What was tuned stands: a run remembers the settings that were chosen for it, and a later one takes them over.

    flags, the config  >  what was chosen for the model in use  >  the defaults, which follow the data

A default is never remembered, so a batch size that nobody chose still grows with the dataset.
"""

import contextlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from shardmill.config.load import changed, keys
from shardmill.config.resolve import dataset_name, open_store
from shardmill.errors import ConfigError
from shardmill.schema.recipe import toml_value
from shardmill.schema.settings import Config
from shardmill.storage.runs import Run
from shardmill.storage.store import DatasetStore

OF_THE_MACHINE = frozenset(
    f"train.{key}" for key in ("backend", "device", "hosts", "address", "mixed_precision", "xla", "checkpoint_seconds")
)
"""They say where a model trains, and the next run may be on another machine."""


def given(config: Config) -> dict[str, Any]:
    """The train and retrain settings that are set, if only to their defaults, by dotted key."""
    sections = config.model_dump(mode="json", include={"train", "retrain"}, exclude_unset=True)
    return {f"{section}.{key}": value for section, values in sections.items() for key, value in values.items()}


def chosen(config: Config) -> dict[str, Any]:
    """The settings that a run remembers. To give a setting its default is to drop it."""
    fields = keys()
    return {key: value for key, value in given(config).items() if value != fields[key].default}


def as_typed(value: Any) -> str:
    """A value as `--set` takes it."""
    return "none" if value is None else value if isinstance(value, str) else toml_value(value)


def assignment(key: str, value: Any) -> str:
    """A setting as `--set` takes it."""
    return f"{key}={as_typed(value)}"


def assignments(settings: dict[str, Any]) -> str:
    """Several, in one line."""
    return ", ".join(assignment(*setting) for setting in settings.items())


@dataclass(frozen=True)
class InheritedSettings:
    """The settings that are taken from an earlier run, by dotted key."""

    run: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)

    def within(self, config: Config) -> Config:
        """The config with these settings."""
        return changed(config, self.settings)

    def describe(self) -> dict[str, Any] | None:
        """The JSON's field `inherited`."""
        return {"run": self.run, "settings": self.settings} if self.settings else None

    def __str__(self) -> str:
        return f"Settings taken from {self.run}: {assignments(self.settings)}." if self.settings else ""

    @contextlib.contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """Say in an error where a tuned setting came from, since it is in neither the flags nor the config."""
        try:
            yield
        except ConfigError as error:
            key = next((key for key in self.settings if str(error).startswith(f"{key}:")), None)
            if key is None:
                raise
            drop = assignment(key, keys()[key].default)
            raise ConfigError(f"{error} The setting was taken from {self.run}. --set '{drop}' drops it.") from error


def from_run(dataset: DatasetStore, run: Run, config: Config, overruled: Collection[str]) -> InheritedSettings:
    """What was chosen for a run, but for the machine's settings and the keys that `config` has `overruled`."""
    taken = {key: value for key, value in dataset.chosen_for(run).items() if key not in {*OF_THE_MACHINE, *overruled}}
    if "train.include" in overruled and "train.exclude" in taken:  # Of the two, train.exclude would win.
        taken["train.exclude"] = [name for name in taken["train.exclude"] if name not in config.train.include]
    return InheritedSettings(run.run, taken)


def from_model_in_use(config: Config) -> InheritedSettings:
    """What a retrain takes over: all that was chosen for the model in use, and that `config` leaves unset."""
    dataset = open_store(config).dataset(dataset_name(config).partition("@")[0])
    run = dataset.run_in_use()
    return from_run(dataset, run, config, given(config)) if run else InheritedSettings()
