"""`init`: write what is detected in a source as a short config."""

import json
import os
from typing import Any

from shardmill.config.load import DEFAULT_FILE, keys
from shardmill.config.resolve import dataset_name, open_store
from shardmill.errors import ConfigError
from shardmill.execution.parallel import map_on_workers
from shardmill.execution.pools import child_processes
from shardmill.ingest.scratch import local_scratch, scratch_lock
from shardmill.ingest.surveyor import CachingSurveyor, Inspection
from shardmill.schema.reading import Reading
from shardmill.schema.settings import Config
from shardmill.sources.fetch.locate import fetch, list_source
from shardmill.sources.formats import survey_source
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
    suggested, notes = dict(_SUGGESTED), []
    if uri := config.source.uri:
        scratch = local_scratch(config, open_store(config).dataset(dataset_name(config)))
        with child_processes(config.ingest.workers), scratch_lock(scratch):
            format, survey = survey_source(
                list_source(fetch(config), config, 0), CachingSurveyor(config, Reading(), _inspect, scratch)
            )
        nearby = uri.startswith(os.getcwd() + os.sep)
        values |= {
            "name": dataset_name(config),
            "source.uri": f"./{os.path.relpath(uri)}" if nearby else uri,
            "source.format": format,
        }
        values |= {"source.label": survey.detected["label"]} if "label" in survey.detected else {}
        # These are only suggested: set, they would also hold for tomorrow's file, however that is saved.
        suggested |= {f"source.{key}": value for key, value in survey.detected.items()}
        notes = [note for note in survey.notes if not note.startswith("Read with")]
        if columns := [f"{feature.name} ({feature.type})" for feature in survey.layout.body[:50]]:
            notes.append(f"Features: {', '.join(columns)}.")
        for key, kind in (("source.label", "table"), ("image.size", "image")):
            if survey.layout.kind != kind:
                del suggested[key]
    values = {key: value for key, value in values.items() if value is not None}
    values.setdefault("retrain.tolerance", "auto")
    open_folder(".").write(DEFAULT_FILE, _toml(values, suggested, notes).encode(errors="replace"))
    return {"config": os.path.abspath(DEFAULT_FILE), "settings": values}


def _inspect(title: str, inspections: list[Inspection]) -> list[list[Any]]:
    return map_on_workers(title, Inspection.run, [(inspection,) for inspection in inspections])


def _toml(values: dict[str, Any], suggested: dict[str, Any], notes: list[str]) -> str:
    fields, section = keys(), ""
    lines = ["# Shardmill's settings. Paths are relative to this file."]
    lines += ["# " + "".join(letter if letter.isprintable() else " " for letter in note) for note in notes]
    for key in (key for key in fields if key in values or key in suggested):
        heading, _, name = key.rpartition(".")
        lines += ["", f"[{heading}]"] if heading != section else []
        section = heading
        lines.append(f"# {fields[key].description}")
        lines.append(f"{name} = {_value(values[key])}" if key in values else f"# {name} = {_value(suggested[key])}")
    return "\n".join(lines) + "\n"


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_value(key)} = {_value(inner)}" for key, inner in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
