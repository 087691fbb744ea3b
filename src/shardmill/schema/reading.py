"""How a table was read. The next version, and `predict`, read its columns the same way."""

from typing import Any, Literal

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from shardmill.schema.features import Feature
from shardmill.schema.settings import ColumnType
from shardmill.schema.stored import Stored


class Column(Stored):
    """How one column becomes a feature. Unless it is `checked`, some of its cells do not fit, and are rejects."""

    name: str
    feature: Feature
    style: str = ""
    nulls: tuple[str, ...] = ()
    not_nulls: tuple[str, ...] = ()
    checked: bool = True
    empty: bool = False


class Transform(Stored):
    """The user's function that a table passed through. `code` is the checksum of its module."""

    function: str
    code: str
    columns: tuple[Column, ...]
    """How the source's own columns were read for it."""


class Reading(Stored):
    """A table's columns as they were read, and the name of its label's. Any other source has neither."""

    columns: tuple[Column, ...] = ()
    label: str | None = None
    label_column: Column | None = None
    """How the label's cells were read. Labels to score on keep its type and nulls. Its mark only raises doubts."""
    types: dict[str, ColumnType] = Field(default_factory=dict)
    """`source.types`, by the names of the columns that its positions and other spellings meant."""
    split: str | None = None
    """The column that named each row's split. Like the label's, it is no feature."""
    transform: Transform | None = None
    once_given: tuple[Column, ...] = ()
    """The columns of a transform that has been removed. Rows go on being keyed by them."""
    key: str | None = None
    """The column that named each row's file, where a table was joined to files."""
    id: str | None = None
    """The column that the dataset's first ingest took as the rows' id, where `source.id` names none."""
    tag_separator: str | None = None
    """What parted the tags, where one cell held them."""
    one_tag: bool = False
    """The label is spelt as tags are, but each record has just one, which is its class."""
    files: dict[str, Literal["image", "audio", "text", "mask", "file"]] = Field(default_factory=dict)
    """The features that each hold a further file of the record, with what it was read as."""

    @model_serializer(mode="wrap")
    def _empty_without_columns(self, serialise: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {} if self == Reading() else dict(serialise(self))
