"""The options that commands share, and how they become a Config."""

import functools
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from shardmill.cli.text import echo

if TYPE_CHECKING:
    from shardmill.schema.settings import Config
    from shardmill.storage.store import Store

_FLAGS = {
    "store": (
        "store",
        click.option(
            "--store",
            metavar="LOCATION",
            help="A folder or s3://bucket/prefix. [SHARDMILL_STORE, else ./shardmill-store]",
        ),
    ),
    "name": ("name", click.option("--name", help="The dataset's name. [the source's stem]")),
    "label": ("source.label", click.option("--label", metavar="COLUMN", help="A table's label column.")),
    "workers": (
        "ingest.workers",
        click.option("--workers", type=int, help="Processes that convert. [the usable cores]"),
    ),
    "corrections": (
        "ingest.corrections",
        click.option("--corrections", metavar="FILE", help="An audit's CSV, edited with new labels and exclusions."),
    ),
    "model": (
        "train.model",
        click.option(
            "--model", help="softmax, cnn, blend, table, text, a Hugging Face id, a folder or module:function."
        ),
    ),
    "epochs": ("train.epochs", click.option("--epochs", type=int, help="Passes over the train split.")),
    "trials": ("tune.trials", click.option("--trials", type=int, help="How many settings to try. [12]")),
    "minutes": ("tune.minutes", click.option("--minutes", type=float, help="Start no trial after so many minutes.")),
}
_ALWAYS = [
    click.option("--config", "file", metavar="FILE", help="A TOML file of settings. [./shardmill.toml]"),
    click.option(
        "--set",
        "assignments",
        metavar="KEY=VALUE",
        multiple=True,
        help="Any setting, such as split.test=0.2. Repeatable.",
    ),
    click.option("--direct", is_flag=True, help="Run without Prefect."),
    click.option("--json", "as_json", is_flag=True, help="Print one JSON object, and nothing else."),
    click.option("--debug", is_flag=True, help="Show tracebacks, and the libraries' own output."),
]
accept_option = click.option("--accept", is_flag=True, help="Take the change that stopped the last run as meant.")


@dataclass(frozen=True)
class Options:
    """The options that a command was given. `flags` has those that are settings, by their dotted keys."""

    flags: dict[str, Any]
    file: str | None
    assignments: tuple[str, ...]
    direct: bool
    as_json: bool

    def config(self, source: str | None = None, dataset: str | None = None) -> "Config":
        """The settings from the flags, the environment and the file. A source that ends in .toml is that file."""
        from shardmill.config.load import load_config
        from shardmill.config.resolve import located

        file, flags = self.file, self.flags | ({"name": dataset} if dataset else {})
        if source == "":
            raise click.UsageError("The source is empty text.")
        if source and source.lower().endswith(".toml") and "://" not in source and not os.path.isdir(source):
            file, source = source, None
        return located(load_config(file, flags | {"source.uri": source}, self.assignments))

    def config_with_source(self, source: str | None) -> "Config":
        """The settings of a command that needs a source."""
        config = self.config(source)
        if not config.source.uri:
            raise click.UsageError("Give a SOURCE, or set source.uri in the config.")
        return config

    def config_for_input(self) -> "Config":
        """A config file's [source] describes the training data, and not a model's input. Only its `uri` stays."""
        from shardmill.config.load import assigned, put, validated

        values = self.config().model_dump(exclude_unset=True)
        values["source"] = {key: value for key, value in values.get("source", {}).items() if key == "uri"}
        for key, value in assigned(self.assignments).items():
            if key.startswith("source.") and key != "source.uri":
                put(values, key, value)
        return validated(values)

    def store(self) -> "Store":
        """The store that the settings name."""
        from shardmill.config.resolve import open_store

        return open_store(self.config())

    def print(self, result: dict[str, Any], summary: Callable[[dict[str, Any]], list[str]]) -> None:
        """Print the result as JSON, or as the lines that `summary` makes of it."""
        if self.as_json:
            click.echo(json.dumps(result))
        else:
            echo(summary(result))


def command(*flags: str) -> Callable[[Callable[..., None]], click.Command]:
    """A command whose first argument is its Options. Every command takes every flag, and its help shows these."""

    def decorate(function: Callable[..., None]) -> click.Command:
        @functools.wraps(function)
        def run(
            file: str | None, assignments: tuple[str, ...], direct: bool, as_json: bool, debug: bool, **given: Any
        ) -> None:
            for name in _FLAGS.keys() - {"store", *flags}:
                if given[name] is not None:
                    click.echo(f"Warning: --{name} has no effect on `shardmill {function.__name__}`.", err=True)
            values = {key: given.pop(name) for name, (key, _) in _FLAGS.items()}
            function(Options(values, file, assignments, direct, as_json), **given)

        made = click.command()(run)
        for option in [*(option for _, option in _FLAGS.values()), *_ALWAYS]:
            option(made)
        for parameter in made.params:
            if isinstance(parameter, click.Option) and parameter.name in _FLAGS:
                parameter.hidden = parameter.name not in ("store", *flags)
        return made

    return decorate


def address(function: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options --host and --port."""
    function = click.option("--port", type=click.IntRange(0, 65535), default=4200, show_default=True)(function)
    return click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")(function)
