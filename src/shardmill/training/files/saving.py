"""A run's files: the `.keras` model with its card, and TensorBoard's logs."""

import contextlib
import functools
import tempfile
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import keras

from shardmill.config.user_code import load_user_code
from shardmill.errors import ConfigError
from shardmill.features.backbone import head_of
from shardmill.models.any_size import as_trained
from shardmill.models.archive import Archive
from shardmill.models.card import CARD_NAME, Card
from shardmill.schema.settings import is_code_reference
from shardmill.storage.folder import Folder
from shardmill.training.files.claims import Claim
from shardmill.training.files.history import curves, event_file

_HEAD_NAME = "head.keras"


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    """A folder to save into, without the libraries' warnings."""
    with tempfile.TemporaryDirectory(prefix="shardmill-") as directory, warnings.catch_warnings(action="ignore"):
        yield Path(directory)


def published(claim: Claim, directory: Path) -> list[str]:
    """Copy a folder's files into the run's, and return their paths."""
    paths = sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())
    for path in paths:
        claim.publish(path, (directory / path).read_bytes())
    return paths


def save_model(claim: Claim, model: keras.Model, card: Card) -> list[str]:
    """Write model.keras, with the card and any separate head inside it. Returns the paths that were written."""
    for part in model._flatten_layers():
        if isinstance(part, keras.Model):  # Were it saved as compiled, it would load only with the user's loss at hand.
            part.compiled, part.optimizer = False, None
    with scratch() as directory:
        model.save(directory / "model.keras")
        with zipfile.ZipFile(directory / "model.keras", "a") as archive:
            archive.writestr(CARD_NAME, card.to_bytes())
            if card.features:
                head_of(as_trained(model), card).save(directory / _HEAD_NAME)
                archive.write(directory / _HEAD_NAME, _HEAD_NAME)
                (directory / _HEAD_NAME).unlink()
        return published(claim, directory)


class SavedKeras:
    """The Keras models in a run's archive."""

    def __init__(self, archive: Archive) -> None:
        self._archive, self.card = archive, archive.card

    def model(self, code_dir: str | None) -> keras.Model:
        """The whole model, as it was trained. `code_dir` is where a user's own layers are defined."""
        try:
            return from_bytes(self._archive.data)
        except (TypeError, ValueError) as error:
            if not is_code_reference(self.card.model):
                raise
            load_user_code(self.card.model, code_dir, "train.model")  # Importing it registers its own layers.
            with contextlib.suppress(TypeError, ValueError):
                return from_bytes(self._archive.data)
            raise ConfigError(f"{self._archive.url} has layers that Keras cannot load: {str(error)[:300]}") from error

    @functools.cached_property
    def head(self) -> keras.Model:
        """The head alone, of a model whose card names its `features`."""
        return from_bytes(self._archive.read(_HEAD_NAME))


def to_bytes(model: keras.Model) -> bytes:
    """A model as a `.keras` file."""
    with scratch() as directory:
        model.save(directory / "model.keras")
        return (directory / "model.keras").read_bytes()


def from_bytes(data: bytes) -> keras.Model:
    """The model in a `.keras` file, as it was trained."""
    with scratch() as directory:
        (directory / "model.keras").write_bytes(data)
        return as_trained(keras.saving.load_model(directory / "model.keras", compile=False))


def load_model(folder: Folder, code_dir: str | None) -> tuple[keras.Model, Card]:
    """A run's model and its card. `code_dir` is where a user's own layers are defined."""
    saved = SavedKeras(Archive(folder))
    return saved.model(code_dir), saved.card


def save_tensorboard(claim: Claim, history: Sequence[dict[str, float]]) -> list[str]:
    """Write the whole history afresh, so that the logs are right after a resume, and in S3."""
    paths = []
    for split in ("train", "validation"):
        scores = {metric: by_split[split] for metric, by_split in curves(history).items() if split in by_split}
        if not scores:
            continue
        paths.append(f"tensorboard/{split}/events.out.tfevents.shardmill")
        claim.write(paths[-1], event_file(scores), durable=False)
    return paths
