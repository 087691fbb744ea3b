"""Build a Config from flags, the environment and a file, with errors that name the setting."""

import difflib
import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from shardmill.config.catalog import CATALOG
from shardmill.errors import ConfigError
from shardmill.schema.settings import Config, is_code_reference
from shardmill.storage.locations import absolute

DEFAULT_FILE = "shardmill.toml"
ENVIRONMENT = {"store": "SHARDMILL_STORE", "cache.dir": "SHARDMILL_CACHE", "download.mirror": "SHARDMILL_MIRROR"}
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]

Values = dict[str, Any]
"""Settings that are not yet validated, nested by section as in the TOML file."""


def load_config(file: str | None, flags: Mapping[str, Any], assignments: Iterable[str] = ()) -> Config:
    """The settings of one command: flags, over `--set`, over the environment, over the file.

    `flags` maps dotted keys to values, None for a flag not given. `assignments` are `key=value` texts.
    """
    if file is None and os.path.isfile(DEFAULT_FILE):
        file = DEFAULT_FILE
    values = _read(file) if file else {}
    for key, variable in ENVIRONMENT.items():
        if os.environ.get(variable):
            put(values, key, os.environ[variable])
    for key, value in assigned(assignments).items():
        put(values, key, value)
    for key, value in flags.items():
        if value is not None:
            put(values, key, value)
    return validated(values, file)


def assigned(assignments: Iterable[str]) -> dict[str, Any]:
    """The values of `key=value` texts, by dotted key."""
    found = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise ConfigError(f"--set takes section.key=value, such as train.epochs=3, and got {key!r}.")
        found[key.strip()] = _parse(key.strip(), text)
    return found


def put(values: Values, key: str, value: Any) -> None:
    """Set a dotted key in nested values."""
    *sections, last = key.split(".", 2)  # A column's name may hold dots.
    for section in sections:
        if not isinstance(values.get(section), dict):
            values[section] = {}
        values = values[section]
    values[last] = value


def changed(config: Config, updates: Mapping[str, Any]) -> Config:
    """A copy with some dotted keys replaced, which still knows what the user left unset."""
    values = config.model_dump(exclude_unset=True)
    for key, value in updates.items():
        put(values, key, value)
    return validated(values)


def anchored(values: Values, base: str) -> Values:
    """Make the paths in `values` absolute. A catalog name or a model's name is a path only if one exists."""
    for key in ("store", "code_dir", "source.uri", "ingest.corrections", "cache.dir", "download.mirror", "train.model"):
        section, _, name = key.rpartition(".")
        holder = values.get(section) if section else values
        value = holder.get(name) if isinstance(holder, dict) else None
        if not isinstance(value, str) or not value:
            continue
        path = absolute(value, base)
        if key == "train.model":
            is_path = not is_code_reference(value) and os.path.isfile(os.path.join(path, "config.json"))
        else:
            is_path = key != "source.uri" or value not in CATALOG or os.path.exists(path)
        if is_path:
            put(values, key, path)
    if isinstance(predict := values.get("predict"), dict):
        for name in predict.keys() & {"inputs", "output", "masks", "submission"}:
            predict[name] = _anchored_paths(predict[name], base)
    return values


def _anchored_paths(value: Any, base: str) -> Any:
    if isinstance(value, list):
        return [_anchored_paths(item, base) for item in value]
    return absolute(value, base) if isinstance(value, str) and value else value


def validated(values: Values, file: str | None = None) -> Config:
    """The Config that `values` describe. The error names each wrong setting, and the `file` if there is one."""
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        problems = dict.fromkeys(_explain(problem) for problem in error.errors())
        where = f" (Settings come from the flags and {file}.)" if file else ""
        raise ConfigError(" ".join(problems) + where) from None


def keys() -> dict[str, FieldInfo]:
    """Every dotted key, with its pydantic field."""
    found: dict[str, FieldInfo] = {}
    for name, field in Config.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            found |= {f"{name}.{key}": inner for key, inner in field.annotation.model_fields.items()}
        else:
            found[name] = field
    return found


def _read(file: str) -> Values:
    import charset_normalizer  # Most commands have no config file, and need not wait for it.

    try:
        data = Path(file).read_bytes()
    except OSError as error:
        raise ConfigError(f"Cannot read the config file {file}: {error.strerror}.") from None
    decoded = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=1).best()
    if decoded is None:
        raise ConfigError(f"The config file {file} is not text. Save it as UTF-8.")
    try:
        values = tomllib.loads(str(decoded).replace("\r\n", "\n").replace("\r", "\n"))
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(
            f"{file} is not valid TOML: {error}. Text needs quotes, and a path with backslashes single ones."
        ) from None
    return anchored({"code_dir": ".", **values}, os.path.dirname(os.path.abspath(file)))


def _parse(key: str, text: str) -> Any:
    """A value as people type it: TOML, or bare text, or a bare list such as crop,flip."""
    field = keys().get(key)
    accepted = _accepted_types(field.annotation) if field else set()
    if text.lower() in ("none", "null") and NoneType in accepted:
        return None
    if key == "source.delimiter":
        return {"tab": "\t", "\\t": "\t"}.get(text, text)
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text
    if list in accepted and not isinstance(value, list):
        return [word.strip().strip("\"'") for word in text.strip("[]").split(",") if word.strip()]
    return text if str in accepted and not isinstance(value, str) else value


def _accepted_types(annotation: Any) -> set[Any]:
    """The outer types that an annotation allows: for `list[str] | None`, `list` and `NoneType`."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _accepted_types(arguments[0])
    if origin in (Union, UnionType):
        return set().union(*map(_accepted_types, arguments))
    return {origin or annotation}


def _explain(problem: ErrorDetails) -> str:
    """One of pydantic's findings, as a sentence about a setting."""
    place = [str(part) for part in problem["loc"]]
    key = ".".join(place[:2])
    if problem["type"] != "extra_forbidden":
        message = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
        shown = isinstance(problem["input"], int | float | str) and "://" not in str(problem["input"])
        return f"{key}: {message}" + (f", not {problem['input']!r}." if shown else ".")
    if isinstance(problem["input"], dict) and problem["input"] and len(place) == 1:
        key += f".{next(iter(problem['input']))}"
    same_name = [known for known in keys() if known.rpartition(".")[2] == key.rpartition(".")[2]]
    nearest = difflib.get_close_matches(key, same_name or keys(), n=1, cutoff=0)
    return f"There is no setting {key}. Did you mean {nearest[0]}?"
