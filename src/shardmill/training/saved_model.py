"""A run's SavedModel, for TensorFlow Serving. It is made only where Keras is on TensorFlow."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from shardmill.errors import ConfigError, ShardmillError
from shardmill.modalities.registry import modality_of
from shardmill.models.card import Card
from shardmill.models.inputs import named_inputs
from shardmill.models.objectives.base import objective_of
from shardmill.reports.sections import shortened
from shardmill.schema.names import unused_name
from shardmill.schema.settings import is_code_reference
from shardmill.training.claims import Claim
from shardmill.training.jobs import TrainingJob
from shardmill.training.saving import published, scratch
from shardmill.training.scorer import load_for_scoring


def export_model(claim: Claim, model: keras.Model, card: Card) -> list[str]:
    """Write it, and return its paths."""
    with scratch() as directory:
        _export(model, card, directory / "saved_model")
        return published(claim, directory)


def export_stored(job: TrainingJob) -> list[str]:
    """The same, from the run's `.keras` file. A user's layers may be written for the other back end alone."""
    try:
        model, card, _ = load_for_scoring(job.dataset, job.run, job.config)
        return export_model(job.claim, model, card)
    except ShardmillError:
        raise
    except Exception as error:
        raise ConfigError(f"TensorFlow cannot run {job.recipe.model}: {shortened(str(error), 300)}") from error


def _export(model: keras.Model, card: Card, directory: Path) -> None:
    """For TensorFlow Serving. An input's name is its column's, with `_` for what is not a letter or a digit."""
    named = named_inputs(model)
    specs: list[tf.TensorSpec] = []
    for name, tensor in (named or {modality_of(card.layout).input_name(card.layout): model.inputs[0]}).items():
        plain = re.sub(r"^(?=[\d_])", "x", re.sub(r"[^A-Za-z0-9]", "_", name))
        specs.append(tf.TensorSpec(tensor.shape, tensor.dtype, unused_name(plain, (spec.name for spec in specs))))

    def call(inputs: Sequence[tf.Tensor]) -> Any:
        return model(dict(zip(named, inputs, strict=True)) if named else inputs[0], training=False)

    # Tracing a deep model takes seconds. Saving would trace it again for the signature, and for a tracked model.
    outputs = tf.function(call).get_concrete_function(specs)

    def serve(inputs: Sequence[tf.Tensor]) -> dict[str, Any]:
        return objective_of(card).served(outputs(inputs))

    archive = keras.export.ExportArchive()
    for tracked in [model] if is_code_reference(card.model) else model.layers:
        archive.track(tracked)
    archive.add_endpoint("serving_default", serve, input_signature=[specs])
    archive.write_out(str(directory), verbose=False)
