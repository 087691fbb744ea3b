"""A *recipe* says what a source is: which files count, how each is read, and how they are joined.

It is plain data. The first ingest guesses one, unless the user has written it, and later ingests obey it.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, model_serializer, model_validator

from shardmill.schema.stored import Stored

FORMAT_SETTINGS = (
    *("header", "skip_lines", "delimiter", "quotes", "sheet", "encoding", "decimal", "day_first", "nulls"),
    *("url_column", "upright", "colours", "shape", "channels_first", "header_bytes", "footer_bytes", "label_bytes"),
)
"""The keys of [source] that an entry may set for its own files."""


class Entry(BaseModel):
    """Some files, and how they become rows. The first entry's rows are the records, and the others are joined to it."""

    model_config = ConfigDict(frozen=True, defer_build=True, extra="allow", hide_input_in_errors=True)

    files: str | tuple[str, ...] = ()
    """Patterns, of which the first that fits a file counts. With none, the column `name` names the files."""
    but: str | tuple[str, ...] = ()
    """Patterns for files that it leaves to other entries."""
    reader: str = Field(alias="as")
    name: str | None = None
    line: str | None = None
    members: str | tuple[str, ...] = ()
    """Patterns for the paths of files that are found another way: inside a tar, or by a key."""
    columns: tuple[str, ...] = ()
    on: str | tuple[str, ...] | dict[str, str] = ()
    """Columns that both sides have, or a map from this entry's columns to those before it."""
    many: bool = False
    """Whether a record may find several rows here. It is then stored once for each."""
    drop: tuple[str, ...] = ()
    settings: dict[str, Any] = {}
    """Its `FORMAT_SETTINGS`. In a config they stand beside its other keys."""

    @model_validator(mode="before")
    @classmethod
    def _gather_settings(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        own = [field.alias or name for name, field in cls.model_fields.items() if name != "settings"]
        if unknown := [key for key in given if key not in (*own, *FORMAT_SETTINGS)]:
            raise ValueError(f"an entry has no key {unknown[0]}. Its keys are {', '.join([*own, *FORMAT_SETTINGS])}")
        if "as" not in given:
            raise ValueError('each entry needs the key as, such as as = "image" or as = "table"')
        settings = {key: value for key, value in given.items() if key in FORMAT_SETTINGS}
        return {key: value for key, value in given.items() if key in own} | {"settings": settings}

    @model_serializer
    def as_written(self) -> dict[str, Any]:
        """The entry's keys as a config has them, less those that are unset."""
        keys = {field.alias or name: getattr(self, name) for name, field in type(self).model_fields.items()}
        keys = {key: list(value) if isinstance(value, tuple) else value for key, value in keys.items() if value}
        return {key: value for key, value in keys.items() if key != "settings"} | self.settings

    @classmethod
    def of(cls, reader: str, files: str | Sequence[str] = (), **keys: Any) -> "Entry":
        """An entry as code makes it. A key that is None stays unset, and a lone pattern needs no list."""
        files = files if isinstance(files, str) else files[0] if len(files) == 1 else tuple(files)
        given = {key: value for key, value in keys.items() if value is not None}
        return cls.model_validate({"files": files, "as": reader} | given)

    def changed(self, **keys: Any) -> "Entry":
        """A copy with some keys replaced."""
        return self.model_validate(self.as_written() | keys)

    @property
    def patterns(self) -> tuple[str, ...]:
        """`files`, always as several."""
        return (self.files,) if isinstance(self.files, str) else self.files

    @property
    def title(self) -> str:
        """How a message names it."""
        return f"the entry {toml_value(self.files or self.name or '')} ({self.reader})"


class Recipe(Stored):
    """A dataset's entries, the column that was settled as its label, and the one that was taken as its id unasked."""

    read: tuple[Entry, ...]
    label: str | None = None
    id: str | None = None

    def as_toml(self) -> str:
        """The recipe as it stands in a config, under [source]."""
        label = [f"label = {toml_value(self.label)}"] if self.label not in (None, "label") else []
        id = [f"id = {toml_value(self.id)}"] if self.id else []
        return "\n".join(["[source]", *label, *id, "", entries_as_toml(self.read)])


def entries_as_toml(entries: Sequence[Entry]) -> str:
    """A `[[source.read]]` table for each entry."""
    tables = (
        "\n".join(["[[source.read]]", *(f"{key} = {toml_value(value)}" for key, value in entry.as_written().items())])
        for entry in entries
    )
    return "\n\n".join(tables)


def toml_value(value: Any) -> str:
    """A plain value in TOML's spelling, on one line."""
    if isinstance(value, dict):
        pairs = (
            f"{key if re.fullmatch('[A-Za-z_]+', key) else toml_value(key)} = {toml_value(inner)}"
            for key, inner in value.items()
        )
        return "{ " + ", ".join(pairs) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(toml_value, value)) + "]"
    if isinstance(value, str) and "\\" in value and "'" not in value and value.isprintable():
        return f"'{value}'"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
