"""Write a SavedModel: its signatures, and a file that says what they take."""

import json
import keyword
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from shardmill.config.load import changed
from shardmill.errors import ExportError
from shardmill.execution.progress import log
from shardmill.modalities.registry import modality_of
from shardmill.models.card import Card
from shardmill.models.inputs import named_inputs
from shardmill.models.layers.stacks import Stacked
from shardmill.models.objectives.registry import objective_of
from shardmill.reports.sections import shortened
from shardmill.schema.names import unused_name
from shardmill.schema.settings import is_code_reference
from shardmill.training.export.cells import Cells
from shardmill.training.export.photos import canvases_of
from shardmill.training.files.claims import Claim
from shardmill.training.files.saving import published, scratch
from shardmill.training.plan.job import TrainingJob
from shardmill.training.scoring.scorer import load_for_scoring

_DESCRIPTION = "assets.extra/shardmill.json"


def export_model(claim: Claim, model: keras.Model, card: Card) -> list[str]:
    """Write it into a run's folder, and return its paths. After an ExportError, nothing of it is there."""
    log.info("Exporting the SavedModel.")
    with scratch() as directory:
        write_saved_model(model, card, directory / "saved_model")
        return published(claim, directory)


def export_stored(job: TrainingJob) -> list[str]:
    """Export the model in a run's `.keras` file. A user's layers may be written for the other back end alone."""
    try:
        model, card, _ = load_for_scoring(job.dataset, job.run, changed(job.config, {"train.device": "cpu"}))
    except Exception as error:
        raise _failed(job.setup.model, error) from error
    return export_model(job.claim, model, card)


def write_saved_model(model: keras.Model, card: Card, directory: Path) -> None:
    """Write a SavedModel. Whatever goes wrong is an ExportError, since a user's own layers may raise anything."""
    try:
        _write(model, card, directory)
    except Exception as error:
        raise _failed(card.model, error) from error


def _failed(model: str, error: Exception) -> ExportError:
    return ExportError(f"TensorFlow cannot run {model} as a SavedModel: {shortened(str(error), 300)}")


def _write(model: keras.Model, card: Card, directory: Path) -> None:
    modality, objective, named = modality_of(card.layout), objective_of(card), named_inputs(model)
    tensors = named or {modality.input_name(card.layout): model.inputs[0]}
    names = _served_names(tensors)
    specs = [tf.TensorSpec(tensor.shape, tensor.dtype, names[column]) for column, tensor in tensors.items()]

    stacked = Stacked.of(model)
    taken = [tf.TensorSpec(one.shape, one.dtype) for one in stacked.model.inputs] if stacked.columns else specs

    @tf.function(input_signature=[taken], autograph=False)  # The signatures share one trace of the model.
    def traced(inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        return stacked.model(list(inputs) if stacked.columns else as_batch(inputs), training=False)

    def as_batch(inputs: Sequence[tf.Tensor]) -> Any:
        return dict(zip(named, inputs, strict=True)) if named else inputs[0]

    def forward(inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        return traced(stacked.arrays(as_batch(inputs), tf.stack) if stacked.columns else inputs)

    def served(inputs: Sequence[tf.Tensor]) -> dict[str, Any]:
        return objective.served(forward(inputs))

    def from_bytes(image: tf.Tensor) -> dict[str, Any]:
        canvases, sizes, covered = canvases_of(image, card)
        return objective.served_on_photos(forward([tf.cast(canvases, specs[0].dtype)]), sizes, covered)

    archive = keras.export.ExportArchive()
    # Tracing a deep model takes seconds, and saving would do it again for a model that is tracked as a whole.
    for tracked in [model] if is_code_reference(card.model) else stacked.model.layers:
        archive.track(tracked)
    archive.add_endpoint("serving_default", served, input_signature=[specs])
    if card.image_shape and not named:
        archive.add_endpoint("from_bytes", from_bytes, input_signature=[tf.TensorSpec([None], tf.string, "image")])
    if named and card.inputs.columns:
        _add_from_cells(archive, Cells(card, named), dict(zip(named, specs, strict=True)), served)
    archive.write_out(str(directory), verbose=False)

    description = {
        "inputs": names,
        "classes": card.classes,
        "decision": card.decision.model_dump(),
        "image_shape": card.image_shape,
        "audio_shape": card.audio_shape,
        "needs_xla": _needs_xla(traced.get_concrete_function().graph),
    }
    (directory / _DESCRIPTION).parent.mkdir(exist_ok=True)
    (directory / _DESCRIPTION).write_text(json.dumps(description, indent=1))


def _add_from_cells(archive: Any, cells: Cells, specs: dict[str, tf.TensorSpec], served: Callable[..., Any]) -> None:
    dtypes = cells.dtypes()
    request = [tf.TensorSpec(specs[column].shape, dtype, specs[column].name) for column, dtype in dtypes.items()]

    def from_cells(inputs: Sequence[tf.Tensor]) -> Any:
        return served(list(cells.read(dict(zip(dtypes, inputs, strict=True))).values()))

    archive.add_endpoint("from_cells", tf.autograph.experimental.do_not_convert(from_cells), input_signature=[request])


def _served_names(columns: Iterable[str]) -> dict[str, str]:
    """Each column's name in the signature, where it is a Python argument too: `class` becomes `class_`."""
    names: dict[str, str] = {}
    taken: set[str] = set()  # In lower case: TensorFlow takes `Age` and `age` for one name.
    for column in columns:
        plain = re.sub(r"^(?=[\d_])", "x", re.sub(r"[^A-Za-z0-9]", "_", column))
        is_reserved = keyword.iskeyword(plain) or plain == "self"
        wanted = f"{plain}_" if is_reserved else plain
        number = unused_name(wanted.lower(), taken)[len(wanted) :] if wanted.lower() in taken else ""
        names[column] = wanted + number
        taken.add(names[column].lower())
    return names


def _needs_xla(graph: tf.Graph) -> bool:
    """Whether some part insists on being compiled, as Keras makes a grouped convolution do."""
    for operation in graph.get_operations():
        if "_XlaMustCompile" in (attributes := operation.node_def.attr) and attributes["_XlaMustCompile"].b:
            return True
    return False
