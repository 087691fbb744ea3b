"""Write predicted masks as PNG files, laid out as their photos are."""

import base64
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from shardmill.errors import ConfigError
from shardmill.schema.names import unused_name
from shardmill.storage.local import explained
from shardmill.targets.base import TrainableTarget
from shardmill.targets.segmentation import Segmentation


def check_mask_folder(folder: str, target: TrainableTarget, run: str) -> None:
    """Predictions must never replace someone's own masks, nor be mixed with an earlier model's."""
    if not isinstance(target, Segmentation):
        raise ConfigError(f"--masks is for segmentation, and the task of {run} is {target.task}.")
    if os.path.lexists(folder) and (not os.path.isdir(folder) or os.listdir(folder)):
        raise ConfigError(f"--masks: {folder} is there already, and is no empty folder. Name a new one.")


def write_masks(predictions: Sequence[dict[str, Any]], folder: str) -> None:
    """Each prediction's `mask` goes into a file, which its `mask_file` then names."""
    for prediction, name in zip(predictions, _names([found["source"] for found in predictions]), strict=True):
        path = Path(folder, name)
        with explained("write", str(path)):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(base64.b64decode(prediction.pop("mask")))
        prediction["mask_file"] = str(path)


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
