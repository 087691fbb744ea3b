"""`init`: write a source's recipe as a short config."""

import os
from typing import Any

from shardmill.config.load import DEFAULT_FILE, changed, keys
from shardmill.config.resolve import dataset_name, open_store
from shardmill.errors import ConfigError
from shardmill.execution.pools import child_processes
from shardmill.ingest.read.surveyor import CachingSurveyor, inspect_on_workers
from shardmill.ingest.scratch import local_scratch, scratch_lock
from shardmill.schema.recipe import entries_as_toml, toml_value
from shardmill.schema.settings import Config
from shardmill.sources.fetch.locate import fetch
from shardmill.sources.recipe import Draft, draft_for, listed
from shardmill.storage.locations import open_folder

_SUGGESTED = {
    "source.uri": "./photos",
    "source.label": "species",
    "split.validation": 0.1,
    "split.test": 0.1,
    "image.size": 256,
    "train.epochs": 10,
    "deploy.cron": "0 3 * * *",
}
_NOT_WRITTEN = ("source.format", "source.labels", "source.read", "ingest.guess_again")
"""They steer a guess, and the recipe that is written takes their place."""
_PROVEN = "The recipe: which files count, how each is read, and how they are joined."
_UNPROVEN = "This recipe is a draft, and an ingest obeys it as it stands. First settle what is open:"


def write_starter(config: Config, store: str | None, force: bool) -> dict[str, Any]:
    """Write shardmill.toml in the current folder. Returns what `init --json` prints."""
    if os.path.exists(DEFAULT_FILE) and not force:
        raise ConfigError(f"{os.path.abspath(DEFAULT_FILE)} exists already. Edit it, or replace it with --force.")
    given = config.model_dump(
        mode="json", exclude_unset=True, exclude_none=True, exclude={"store", "code_dir", "cache"}
    )
    values = {"name": config.name, "store": store} | {
        f"{section}.{key}": value
        for section, table in given.items()
        if isinstance(table, dict)
        for key, value in table.items()
    }
    draft = None
    if uri := config.source.uri:
        draft, nearby = _draft(config), uri.startswith(os.getcwd() + os.sep)
        values |= {"name": dataset_name(config), "source.uri": f"./{os.path.relpath(uri)}" if nearby else uri}
        values |= {"source.label": draft.recipe.label} if draft.recipe.label is not None else {}
    values = {key: value for key, value in values.items() if value is not None and key not in _NOT_WRITTEN}
    values.setdefault("retrain.tolerance", "auto")
    open_folder(".").write(DEFAULT_FILE, _toml(values, draft).encode(errors="replace"))
    return {
        "config": os.path.abspath(DEFAULT_FILE),
        "settings": values,
        "recipe": [entry.as_written() for entry in draft.recipe.read] if draft else None,
        "doubts": list(draft.doubts) if draft else [],
    }


def _draft(config: Config) -> Draft:
    """A fresh guess. The recipe of the file that is being replaced may be another source's."""
    config = changed(config, {"source.read": []})
    scratch = local_scratch(config, open_store(config).dataset(dataset_name(config)))
    with child_processes(config.ingest.workers), scratch_lock(scratch):
        return draft_for(
            listed(fetch(config), config), CachingSurveyor(config=config, inspect=inspect_on_workers, scratch=scratch)
        )


def _toml(values: dict[str, Any], draft: Draft | None) -> str:
    suggested, notes = dict(_SUGGESTED), list(draft.notes) if draft else []
    if draft and (survey := draft.survey):
        # These are only suggested: set, they would also hold for tomorrow's file, however that is saved.
        suggested |= {f"source.{key}": value for key, value in survey.detected.items()}
        if columns := [f"{feature.name} ({feature.type})" for feature in survey.layout.body[:50]]:
            notes.append(f"Features: {', '.join(columns)}.")
        for key, kind in (("source.label", "table"), ("image.size", "image")):
            if survey.layout.kind != kind:
                del suggested[key]
    sections = {"": _comments(["Shardmill's settings. Paths are relative to this file.", *notes])}
    for key, field in keys().items():
        if key in values or (key in suggested and key not in _NOT_WRITTEN):
            heading, _, name = key.rpartition(".")
            line = (
                f"{name} = {toml_value(values[key])}" if key in values else f"# {name} = {toml_value(suggested[key])}"
            )
            sections.setdefault(heading, ["", f"[{heading}]"]).extend([f"# {field.description}", line])
    if draft:  # Any key after an entry would belong to that entry.
        about = [_UNPROVEN, *draft.doubts] if draft.doubts else [_PROVEN]
        sections["source"] += ["", *_comments(about), entries_as_toml(draft.recipe.read)]
    return "".join(f"{line}\n" for lines in sections.values() for line in lines)


def _comments(texts: list[str]) -> list[str]:
    lines = (line for text in texts for line in text.split("\n"))
    return ["# " + "".join(letter if letter.isprintable() else " " for letter in line) for line in lines]
