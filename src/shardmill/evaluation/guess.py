"""Hold a model to the least that it must do: beat a constant guess."""

import math

from shardmill.schema.notice import Notice, WarningCode
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest
from shardmill.targets.predictions import Predictions, lead
from shardmill.targets.registry import trainable_target_of


def check_against_guess(predictions: Predictions, folder: Folder, manifest: Manifest, metric: str) -> Notice | None:
    """A warning, if the predictions score no better than one answer for all records would."""
    target = trainable_target_of(manifest)
    score, guessed = (
        predictions.score(metric),
        target.constant_guess(predictions.labels, folder, manifest).score(metric),
    )
    if math.isnan(score) or lead(metric, score, guessed) > 1e-9:
        return None
    message = f"The model is no better than always guessing {target.guess}: {metric} {score:.4g} against {guessed:.4g}."
    return Notice(
        code=WarningCode.NO_BETTER_THAN_GUESS, message=" ".join([message, *target.remedies(predictions, manifest)])
    )
