"""Label raw input. It takes the path that training data took: the same sources, encoder and image fitting."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf

from shardmill.config.load import validated
from shardmill.errors import ColumnError, ConfigError, DataError
from shardmill.feed import images
from shardmill.feed.tensors import MISSING_SUFFIX, byte_strings, filled
from shardmill.models.card import Card
from shardmill.models.inputs import fitted_to, named_inputs
from shardmill.records.arrays import whole
from shardmill.records.decode import decode_bodies
from shardmill.records.index import source_name
from shardmill.schema.features import Feature
from shardmill.schema.names import find_column
from shardmill.schema.secrets import set_secrets_aside
from shardmill.schema.settings import Config
from shardmill.sources.base import Batch, Problem, Survey
from shardmill.sources.fetch.locate import fetch, list_source
from shardmill.sources.formats import detect, survey_source
from shardmill.sources.listing import Listing
from shardmill.sources.parts import batched
from shardmill.sources.surveyor import PlainSurveyor
from shardmill.storage.store import DatasetStore
from shardmill.training.devices import choose_devices
from shardmill.training.saving import load_model

_MOST_CLASSES = 20
_BY_HAND = {
    "string": "string",
    "bool": "bool",
    "timestamp": "date",
    "int64": "float",
    "float": "float",
    "float32": "float",
    "float64": "float",
}
_CARRIED = ("header", "nulls", "day_first", "shape", "channels_first", "header_bytes", "footer_bytes", "label_bytes")


def predict_inputs(dataset: DatasetStore, run: str, inputs: Sequence[str], config: Config) -> dict[str, Any]:
    choose_devices(config.train)
    predictor = _Predictor(*load_model(dataset.run_folder(run), config.code_dir), config)
    predictions: list[dict[str, Any]] = []
    problems: list[Problem] = []
    for location in map(set_secrets_aside, inputs):
        try:
            for found in predictor.predict(location):
                problems.append(found) if isinstance(found, Problem) else predictions.append(found)
        except (DataError, ConfigError) as error:
            if len(inputs) == 1:
                raise
            problems.append(Problem(location, str(error)))
    rejected = [{"source": problem.source, "reason": problem.reason} for problem in problems if problem.reason]
    if not predictions:
        cause = (
            f"{rejected[0]['source']}: {rejected[0]['reason']}"
            if rejected
            else "It holds no items of the model's kind."
        )
        raise DataError(f"Nothing in the input could be predicted. {cause}")
    return {"run": run, "classes": list(predictor.card.classes), "predictions": predictions, "rejected": rejected}


class _Predictor:
    def __init__(self, model: keras.Model, card: Card, config: Config) -> None:
        self.card, self._config = card, config
        self._outputs = tf.function(
            lambda batch: model(fitted_to(model, batch), training=False), reduce_retracing=True, autograph=False
        )
        needed = {name.removesuffix(MISSING_SUFFIX) for name in named_inputs(model) or ()}
        self._columns = {
            column.name: column.feature for column in card.reading.columns if column.feature.name in needed
        }

    def _survey(self, location: str) -> tuple[Listing, Survey]:
        card, values = self.card, self._config.model_dump(exclude_unset=True, exclude={"split"})
        given = {
            key: value
            for key, value in values.get("source", {}).items()
            if key not in ("label", "id", "types", "exclude")
        }
        values["source"] = (
            card.settings.source.model_dump(include=set(_CARRIED)) | given | {"uri": location, "splits": False}
        )
        values["image"] = card.settings.image.model_dump()
        listing = list_source(fetch(validated(values)), validated(values), 0)
        values["source"]["format"] = self._format(listing, validated(values))
        values["source"]["types"] = {name: _BY_HAND[f.type] for name, f in self._columns.items() if f.type in _BY_HAND}
        try:
            _, survey = survey_source(listing, PlainSurveyor(validated(values), card.reading, needs_labels=False))
        except ColumnError as error:
            raise DataError(f"The model needs a column that is missing: {error.args[1]}") from None
        if survey.layout.holds_images != bool(card.image_shape):
            raise DataError(
                f"{location} holds another kind of data than the model was trained on ({card.layout.kind})."
            )
        return listing, survey

    def _format(self, listing: Listing, config: Config) -> str:
        kind = self.card.layout.kind
        if kind in ("text", "file"):
            return "files" if kind == "file" else "lines" if self.card.format == "lines" else "texts"
        try:
            detected = detect(listing, config)[0] if len(listing.files) else ""
        except DataError:
            detected = ""
        if kind == "table":
            return detected if detected in ("tfrecord", "numpy") else "table"
        return detected if detected not in ("", "lines", "texts", "files") else "images"

    def predict(self, location: str) -> Iterator[dict[str, Any] | Problem]:
        listing, survey = self._survey(location)
        yield from survey.problems

        def full(source: str) -> str:
            return (
                location + source.removeprefix(next(iter(listing.files)).name)
                if listing.single
                else os.path.join(listing.folder.url() if "*" in location else location, source)
            )

        parts = list(survey.parts)
        for run in batched([part.weight for part in parts]):
            some = parts[run.start : run.stop]
            for found in survey.reader.read(some, lambda contents: np.zeros(len(contents), bool)):
                if not isinstance(found, Batch):
                    yield found[1]._replace(source=full(found[1].source))
                    continue
                table = decode_bodies(found.bodies, survey.layout.body)
                outputs = np.concatenate(
                    [self._outputs(batch).numpy() for batch in self._batches(table, survey, location)]
                )
                for part, position, output in zip(found.part, found.positions, outputs, strict=True):
                    yield {"source": full(source_name(some[part].name, position))} | self._answer(output)

    def _batches(self, table: pa.Table, survey: Survey, location: str) -> tf.data.Dataset:
        body, slices = survey.layout.body, tf.data.Dataset.from_tensor_slices
        if self.card.image_shape:
            shape = images.ImageShape(*self.card.image_shape)
            fit = images.decoded if survey.layout.kind == "image" else images.unpacked
            sizes = (table[name].to_numpy().astype(np.int32) for name in ("height", "width"))
            records = slices((byte_strings(table[body[0].name]), *sizes))
            return records.map(
                lambda data, height, width: fit(data, height, width, shape), num_parallel_calls=tf.data.AUTOTUNE
            ).batch(32)
        if self.card.layout.kind != "table":
            return slices(byte_strings(table[body[0].name])).batch(256)
        stored = {column.name: column.feature.name for column in survey.reading.columns}
        columns = {
            feature.name: stored[find_column(name, list(stored), "predict", location)]
            for name, feature in self._columns.items()
        }
        by_name = {feature.name: feature for feature in body}
        arrays = {
            name: _array(whole(table[found]), by_name[found])
            for name, found in (columns or {n: n for n in by_name}).items()
        }
        return slices(arrays).batch(256)

    def _answer(self, output: np.ndarray) -> dict[str, Any]:
        classes = self.card.classes
        if not classes:
            return {"value": float(str(output[0]))}
        likeliest = np.argsort(-output, kind="stable")[:_MOST_CLASSES]
        probabilities = {classes[at]: round(float(output[at]), 6) for at in likeliest}
        return {
            "class": classes[likeliest[0]],
            "probability": probabilities[classes[likeliest[0]]],
            "probabilities": probabilities,
        }


def _array(column: pa.Array, feature: Feature) -> np.ndarray:
    """Every null number is NaN here. `fitted_to` turns that into what the model takes."""
    values = column.flatten() if feature.repeated else column
    array = (
        filled(values, feature)
        if feature.type in ("string", "bytes")
        else values.to_numpy(zero_copy_only=False).astype(np.float64)
    )
    if feature.repeated and len(set(column.value_lengths().to_pylist())) > 1:
        raise DataError(f"The lists of {feature.name} differ in length, and the model takes one length.")
    return array.reshape(len(column), -1) if feature.repeated else array
