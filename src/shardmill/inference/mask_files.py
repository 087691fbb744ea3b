"""Write predicted masks as PNG files, laid out as their photos are."""

import base64
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from shardmill.errors import ConfigError
from shardmill.inference.answers import Answers, Prediction, write_batches
from shardmill.schema.names import unused_name
from shardmill.storage.locations import open_folder
from shardmill.targets.base import TrainableTarget
from shardmill.targets.segmentation import Segmentation


def check_mask_folder(folder: str, target: TrainableTarget, run: str) -> None:
    """Predictions must never replace someone's own masks, nor be mixed with an earlier model's."""
    if not isinstance(target, Segmentation):
        raise ConfigError(f"--masks is for segmentation, and the task of {run} is {target.task}.")
    if os.path.isfile(folder) or open_folder(folder).names():
        raise ConfigError(f"--masks: {folder} is there already, and is no empty folder. Name a new one.")


def with_mask_files(answers: Answers, folder: str) -> Answers:
    """The same answers, each with a `mask_file` in place of its `mask`."""
    named = answers.folder / "with-mask-files"
    write_batches(([prediction] for prediction in write_masks(answers, folder)), named)
    return replace(answers, files=(named,))


def write_masks(predictions: Iterable[Prediction], folder: str) -> Iterator[Prediction]:
    """Each prediction's `mask` goes into a file, which its `mask_file` then names. They are gone through twice."""
    destination = open_folder(folder)
    for prediction, name in zip(predictions, _names([found["source"] for found in predictions]), strict=True):
        destination.write(name, base64.b64decode(prediction.pop("mask")), durable=False)
        yield prediction | {"mask_file": os.path.join(folder, name)}


def _names(sources: Sequence[str]) -> list[str]:
    """Each source below the folder that all share, as a PNG. `a.jpg` beside `a.png` keeps its suffix."""
    paths = [[part for part in source.split("/") if part not in ("", ".", "..")] for source in sources]
    shared = len(Path(os.path.commonpath(Path(*parts[:-1]) for parts in paths)).parts)
    whole = ["/".join(parts[shared:]) for parts in paths]
    stems = [re.sub(r"\.\w+$", "", name) for name in whole]
    uses, names = Counter(stems), dict[str, None]()
    for stem, name in zip(stems, whole, strict=True):
        wanted = stem if uses[stem] == 1 else name
        names[unused_name(wanted, names) if wanted in names else wanted] = None
    return [f"{name}.png" for name in names]
