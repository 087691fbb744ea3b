"""A table's list of features: today's, whose names must not clash, and those under which its rows were known."""

from collections.abc import Sequence

from shardmill.records.encode import EXACT_SUFFIX
from shardmill.schema.names import unused_name
from shardmill.schema.reading import Column


def differing_schemas(
    schemas: Sequence[tuple[Column, ...]], columns: tuple[Column, ...], present: set[str]
) -> tuple[tuple[Column, ...], ...]:
    """The former schemas that differ from today's, less the columns that are gone."""

    def essence(some: tuple[Column, ...]) -> list[object]:
        """What decides the bytes of a body."""
        return [(column.name, column.feature, column.nulls) for column in some]

    return tuple(still_present(schema, present) for schema in schemas if essence(schema) != essence(columns))


def still_present(schema: tuple[Column, ...], present: set[str]) -> tuple[Column, ...]:
    """The columns that are still present, for cells that need not fit them."""
    return tuple(column.model_copy(update={"checked": False}) for column in schema if column.name in present)


def without_clashes(columns: list[Column], notes: list[str]) -> tuple[Column, ...]:
    """The columns, with another name for each feature whose own is taken. That is added to the notes."""
    names = [column.name for column in columns]
    reserved = {"label", *(f"{name}/missing" for name in names)}
    reserved |= {column.name + EXACT_SUFFIX for column in columns if column.feature.type == "float64"}
    for at, column in enumerate(columns):
        if column.name in reserved:
            name = unused_name(column.name, [*names, *reserved])
            notes.append(f"The column {column.name} is stored as {name}, since its own name is taken.")
            columns[at] = column.model_copy(update={"feature": column.feature.model_copy(update={"name": name})})
    return tuple(columns)
