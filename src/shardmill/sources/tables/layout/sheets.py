"""Choose among the tables that one file holds: a workbook's sheets, or a JSON object's arrays."""

from collections.abc import Sequence

from shardmill.errors import ConfigError
from shardmill.schema.names import plain
from shardmill.schema.settings import SourceSettings
from shardmill.schema.splits import NO_SPLIT
from shardmill.sources.columns.split_columns import split_named
from shardmill.sources.parts import Part


def sheet_parts(file: Part, rows: dict[str, int], settings: SourceSettings, url: str) -> list[Part]:
    """A part for the one table that is meant, or for each if they are named as splits. Its `detail` is that name.

    `rows` holds each table's length. Rows are numbered on from one table to the next, so that no two share a name.
    """
    names = list(rows)
    if settings.sheet is not None:
        return [file._replace(detail=_find(settings.sheet, names, url))]
    if len(names) == 1:
        return [file._replace(detail=names[0])]
    if settings.splits is False or any(split_named(name) == NO_SPLIT for name in names):
        raise ConfigError(f"{url} holds several tables: {_shown(names)}. Name the one to read with source.sheet.")
    parts, first = [], 1
    for name, count in rows.items():
        parts.append(file._replace(detail=name, split=split_named(name), first=first))
        first += count
    return parts


def _find(wanted: str, names: Sequence[str], url: str) -> str:
    alike = [name for name in names if plain(name).casefold() == plain(wanted).casefold()]
    if wanted not in names and len(alike) != 1:
        raise ConfigError(f"source.sheet: {url} has no table {wanted!r}. Its tables are: {_shown(names)}.")
    return wanted if wanted in names else alike[0]


def _shown(names: Sequence[str]) -> str:
    return ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
