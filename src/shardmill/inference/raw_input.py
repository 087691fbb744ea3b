"""Read raw input for a model. It takes the path that the training data took: the same sources and encoder."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardmill.config.load import validated
from shardmill.errors import ColumnError, DataError
from shardmill.modalities.registry import modality_of
from shardmill.models.card import Card
from shardmill.records.decode import decode_bodies
from shardmill.records.index import source_name
from shardmill.schema.features import Feature, Layout
from shardmill.schema.names import find_column
from shardmill.schema.notice import Notice
from shardmill.schema.settings import Config
from shardmill.sources.base import Batch, Problem, Survey
from shardmill.sources.fetch.locate import fetch, list_source
from shardmill.sources.formats import detect, survey_source
from shardmill.sources.listing import Listing
from shardmill.sources.parts import batched
from shardmill.sources.surveyor import PlainSurveyor

_BY_HAND = {
    "string": "string",
    "bool": "bool",
    "timestamp": "date",
    "int64": "float",
    "float": "float",
    "float32": "float",
    "float64": "float",
}
_CARRIED = {"header", "nulls", "day_first", "shape", "channels_first", "header_bytes", "footer_bytes", "label_bytes"}
_CARRIED |= {"quotes", "transform"}
_BEAR_ON_ANSWERS = ("transform_changed", "decimal_mark", "odd_row")
_ONLY_FOR_TRAINING = ("label", "id", "types", "exclude")


@dataclass(frozen=True)
class RawRecords:
    """Some items of the input. `table` has the model's `inputs`, under the model's names for them."""

    sources: list[str]
    table: pa.Table
    inputs: tuple[Feature, ...]
    layout: Layout


class RawInput:
    """A file, a folder, a glob or a URL to predict on. `needed` names the features that a table's model reads."""

    def __init__(self, location: str, card: Card, needed: set[str], config: Config) -> None:
        self._location, self._card = location, card
        self._columns = {
            column.name: column.feature for column in card.reading.columns if column.feature.name in needed
        }
        self._listing, self._survey = self._open(config)

    @property
    def warnings(self) -> list[Notice]:
        """The doubts about how its values are read."""
        return [notice for notice in self._survey.warnings if notice.code in _BEAR_ON_ANSWERS]

    def read(self) -> Iterator[RawRecords | Problem]:
        """Its items, and those that cannot be read."""
        survey = self._survey
        yield from survey.problems
        parts = list(survey.parts)
        for run in batched([part.weight for part in parts]):
            some = parts[run.start : run.stop]
            for found in survey.reader.read(some, lambda contents: np.zeros(len(contents), bool)):
                if isinstance(found, Batch):
                    places = zip(found.part, found.positions, strict=True)
                    sources = [self._in_full(source_name(some[part].name, position)) for part, position in places]
                    yield self._records(sources, decode_bodies(found.bodies, survey.layout.body))
                else:
                    _, problem = found
                    yield problem._replace(source=self._in_full(problem.source))

    def _open(self, config: Config) -> tuple[Listing, Survey]:
        card, modality = self._card, modality_of(self._card.layout)
        values = config.model_dump(exclude_unset=True, exclude={"split"})
        given = {key: value for key, value in values.get("source", {}).items() if key not in _ONLY_FOR_TRAINING}
        source = card.settings.source.model_dump(include=_CARRIED) | given | {"uri": self._location, "splits": False}
        values |= {"source": source, **card.settings.model_dump(include={"image", "audio"})}
        if card.scaling == "pad":  # Boxes and masks are given at a photo's own size, which shrinking would forget.
            values["image"]["size"] = None
        listing = list_source(fetch(validated(values)), validated(values), 0)

        source["format"] = modality.format_to_predict(card.format, _detected(listing, validated(values)))
        source["types"] = {name: _BY_HAND[f.type] for name, f in self._columns.items() if f.type in _BY_HAND}
        try:
            _, survey = survey_source(listing, PlainSurveyor(validated(values), card.reading, needs_labels=False))
        except ColumnError as error:
            raise DataError(f"The model needs a column that is missing: {error.args[1]}") from None
        found = modality_of(survey.layout)
        if (found.pictured or modality.pictured) and found.subject != modality.subject:
            raise DataError(
                f"{self._location} holds another kind of data than the model was trained on ({card.layout.kind})."
            )
        return listing, survey

    def _records(self, sources: list[str], table: pa.Table) -> RawRecords:
        layout = self._survey.layout
        if not self._columns:
            return RawRecords(sources, table, modality_of(layout).inputs(layout), layout)
        read = {column.name: column.feature for column in self._survey.reading.columns}
        inputs, arrays = [], {}
        for name, wanted in self._columns.items():
            found = read[find_column(name, list(read), "predict", self._location)]
            inputs.append(found.model_copy(update={"name": wanted.name}))
            arrays[wanted.name] = table[found.name]
        return RawRecords(sources, pa.table(arrays), tuple(inputs), layout)

    def _in_full(self, source: str) -> str:
        """An item's name within the input, as a path that the user can open."""
        if self._listing.single:
            return self._location + source.removeprefix(next(iter(self._listing.files)).name)
        return os.path.join(self._listing.folder.url() if "*" in self._location else self._location, source)


def _detected(listing: Listing, config: Config) -> str | None:
    try:
        return detect(listing, config)[0] if len(listing.files) else None
    except DataError:
        return None
