"""A run's files: the `.keras` model with its card, the SavedModel, and TensorBoard's logs."""

import contextlib
import io
import re
import tempfile
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from shardmill.config.user_code import load_user_code
from shardmill.errors import ConfigError, DamageError
from shardmill.modalities.registry import modality_of
from shardmill.models.card import CARD_NAME, Card
from shardmill.models.inputs import named_inputs
from shardmill.models.objectives.base import objective_of
from shardmill.schema.names import unused_name
from shardmill.schema.settings import is_code_reference
from shardmill.storage.folder import Folder
from shardmill.training.claims import Claim
from shardmill.training.history import curves


@contextlib.contextmanager
def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="shardmill-") as directory, warnings.catch_warnings(action="ignore"):
        yield Path(directory)


def save_model(claim: Claim, model: keras.Model, card: Card) -> list[str]:
    """Write model.keras and the SavedModel. Returns the paths that were written."""
    with _scratch() as directory:
        model.save(directory / "model.keras")
        with zipfile.ZipFile(directory / "model.keras", "a") as archive:
            archive.writestr(CARD_NAME, card.to_bytes())
        _export(model, card, directory / "saved_model")
        paths = sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())
        for path in paths:
            claim.publish(path, (directory / path).read_bytes())
    return paths


def _export(model: keras.Model, card: Card, directory: Path) -> None:
    """For TensorFlow Serving. An input's name is its column's, with `_` for what is not a letter or a digit."""
    named = named_inputs(model)
    specs: list[tf.TensorSpec] = []
    for name, tensor in (named or {modality_of(card.layout).input_name(card.layout): model.inputs[0]}).items():
        plain = re.sub(r"^(?=[\d_])", "x", re.sub(r"[^A-Za-z0-9]", "_", name))
        specs.append(tf.TensorSpec(tensor.shape, tensor.dtype, unused_name(plain, (spec.name for spec in specs))))

    def serve(inputs: Sequence[tf.Tensor]) -> dict[str, Any]:
        outputs = model(dict(zip(named, inputs, strict=True)) if named else inputs[0], training=False)
        return objective_of(card).served(outputs)

    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serving_default", serve, input_signature=[specs])
    archive.write_out(str(directory), verbose=False)


def load_model(folder: Folder, code_dir: str | None) -> tuple[keras.Model, Card]:
    """A run's model and its card. `code_dir` is where a user's own layers are defined."""
    data, url = folder.read("model.keras"), folder.url("model.keras")
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            card = Card.from_bytes(archive.read(CARD_NAME), url)
            if archive.testzip():
                raise zipfile.BadZipFile("it fails its CRC")
    except (zipfile.BadZipFile, KeyError) as error:
        raise DamageError(f"{url} is damaged ({error}). Restore it from a copy, or train again.") from error
    with _scratch() as directory:
        (directory / "model.keras").write_bytes(data)
        try:
            return keras.saving.load_model(directory / "model.keras", compile=False), card
        except (TypeError, ValueError) as error:
            if not is_code_reference(card.model):
                raise
            load_user_code(card.model, code_dir, "train.model")  # Importing it registers its own layers.
            with contextlib.suppress(TypeError, ValueError):
                return keras.saving.load_model(directory / "model.keras", compile=False), card
            raise ConfigError(f"{url} has layers that Keras cannot load: {str(error)[:300]}") from error


def save_tensorboard(claim: Claim, history: Sequence[dict[str, float]]) -> list[str]:
    """Write the whole history afresh, so that the logs are right after a resume, and in S3."""
    paths = []
    for split in ("train", "validation"):
        scores = {metric: by_split[split] for metric, by_split in curves(history).items() if split in by_split}
        if not scores:
            continue
        with _scratch() as directory:
            writer = tf.summary.create_file_writer(str(directory))
            with writer.as_default():
                for metric, curve in scores.items():
                    for number, score in enumerate(curve, start=1):
                        tf.summary.scalar(f"epoch_{metric}", score, step=number)
            writer.close()
            paths.append(f"tensorboard/{split}/events.out.tfevents.shardmill")
            claim.write(paths[-1], next(directory.iterdir()).read_bytes(), durable=False)
    return paths
