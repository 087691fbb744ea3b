"""How a version is trained: the settings that the user gave, and for the rest what suits the data."""

import math
import os
from dataclasses import dataclass
from typing import NamedTuple

from shardmill.errors import ConfigError, DataError
from shardmill.schema.settings import TrainSettings, is_code_reference
from shardmill.storage.manifest import Manifest

DEFAULT_BACKBONE = "timm/resnet18.a1_in1k"
_BUILT_IN = {"softmax": "images", "cnn": "images", "table": "tables", "text": "texts"}
_SUBJECTS = {"raw_image": "images", "image": "images", "table": "tables", "text": "texts", "file": "whole files"}
_SMALL_SIDE = 64


@dataclass(frozen=True)
class Recipe:
    """`family` is a built-in model's name, `backbone` or `own`. With `anneals`, the rate rises and then falls to 0."""

    model: str
    family: str
    epochs: int
    batch_size: int
    learning_rate: float
    anneals: bool
    weight_decay: float
    patience: int
    image_size: int | None
    augment: tuple[str, ...]
    note: str


def model_family(model: str) -> str:
    if model in _BUILT_IN:
        return model
    if is_code_reference(model):
        return "own"
    if "/" in model or os.path.isdir(model):
        return "backbone"
    raise ConfigError(
        f"train.model: {model!r} is unknown. Choose softmax, cnn, table, text, a backbone such as "
        f"{DEFAULT_BACKBONE}, or your own module:function."
    )


def choose_recipe(manifest: Manifest, settings: TrainSettings) -> Recipe:
    _require_trainable(manifest, settings)
    subject, records = _SUBJECTS[manifest.layout.kind], manifest.count("train")
    side = min(manifest.statistics[name].mean or 0 for name in ("height", "width")) if subject == "images" else 0
    photos = side > _SMALL_SIDE
    default = {"images": DEFAULT_BACKBONE if photos else "cnn", "tables": "table", "texts": "text"}.get(subject)
    model = settings.model or default
    if model is None:
        raise ConfigError(f"No built-in model reads {subject}. Give your own with --model module:function.")
    family = model_family(model)
    if family != "own" and _BUILT_IN.get(family, "images") != subject:
        raise ConfigError(f"train.model: {model} does not read {subject}, which {manifest.reference} holds.")

    batch_size = settings.batch_size or _batch_size(family, records, photos)
    usual = _usual_schedule(family, math.ceil(records / batch_size), settings.unfreeze)
    augment = _augment(manifest, family, photos) if settings.augment is None else tuple(settings.augment)
    reason = f", the default for {'photos' if photos else subject}. --model picks another"
    return Recipe(
        model=model,
        family=family,
        epochs=settings.epochs or usual.epochs,
        batch_size=batch_size,
        learning_rate=settings.learning_rate or usual.learning_rate,
        anneals=family not in ("softmax", "own"),
        weight_decay=usual.weight_decay,
        patience=usual.patience if settings.patience is None else settings.patience,
        image_size=settings.image_size or _image_size(manifest, family, side),
        augment=augment if subject == "images" else (),
        note=f"The model is {model}{'' if settings.model else reason}.",
    )


class _Schedule(NamedTuple):
    epochs: int
    learning_rate: float
    weight_decay: float = 0
    patience: int = 0


def _usual_schedule(family: str, steps: int, unfreeze: int) -> _Schedule:
    """A dataset with few `steps` in an epoch gets more epochs."""
    return {
        "softmax": _Schedule(10, 1e-3),
        "cnn": _Schedule(max(12, min(40, 400 // steps)), 5e-3, 0.05),
        "backbone": _Schedule(8 if unfreeze else 5, 1e-2, 0.01),
        "table": _Schedule(max(12, min(60, 2000 // steps)), 5e-3, 0.01, patience=20),
        "text": _Schedule(max(4, min(30, 600 // steps)), 3e-3, 0.01, patience=5),
        "own": _Schedule(10, 1e-3),
    }[family]


def _batch_size(family: str, records: int, photos: bool) -> int:
    if family == "backbone":  # A new head needs some hundreds of steps, and small batches give them at no cost.
        return max(8, min(32, records // 60))
    return 32 if family != "softmax" and (photos or records < 2000) else 128


def _augment(manifest: Manifest, family: str, photos: bool) -> tuple[str, ...]:
    """Small or grey images may be digits or letters, which a mirror changes."""
    if family not in ("cnn", "backbone"):
        return ()
    return ("crop", "flip") if photos and manifest.statistics["depth"].maximum != 1 else ("crop",)


def _image_size(manifest: Manifest, family: str, side: float) -> int | None:
    """None is the feed's own choice."""
    if not side or family == "own":
        return None
    if family == "backbone":
        return max(64, min(224, round(side)))
    one_size = all(
        manifest.statistics[name].minimum == manifest.statistics[name].maximum for name in ("height", "width")
    )
    return None if one_size and side <= _SMALL_SIDE else min(_SMALL_SIDE, round(side))


def _require_trainable(manifest: Manifest, settings: TrainSettings) -> None:
    if manifest.layout.task is None:
        raise DataError(
            f"{manifest.reference} has no labels to train on. Ingest it with --label COLUMN, or in class folders."
        )
    if not manifest.count("train"):
        raise DataError(f"{manifest.reference} has no train split. Ingest it with --set source.splits=false.")
    if manifest.layout.task == "classification" and len(manifest.classes) < 2:
        raise DataError(f"{manifest.reference} has the one class {manifest.classes[0]}, and training needs two.")
    weights = settings.class_weights
    if unknown := [name for name in weights if name not in manifest.classes] if isinstance(weights, dict) else []:
        raise ConfigError(
            f"train.class_weights: there is no class {unknown[0]!r}. There are: {', '.join(manifest.classes[:50])}."
        )
