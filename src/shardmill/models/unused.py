"""Find the train settings that have no effect on a run."""

from shardmill.models.named import choosable
from shardmill.models.training_setup import TrainingSetup
from shardmill.schema.notice import Notice, WarningCode
from shardmill.schema.settings import TrainSettings
from shardmill.storage.manifest import Manifest
from shardmill.targets.decisions import positive_class
from shardmill.targets.registry import trainable_target_of


def unused_settings(manifest: Manifest, settings: TrainSettings, setup: TrainingSetup) -> list[Notice]:
    """A warning for each setting that is given, and that this version or this model has no use for."""
    inputs, target = setup.inputs, trainable_target_of(manifest)
    holds = f"{manifest.reference} holds {inputs.subject}"
    reasons: dict[str, str] = {}
    if setup.image_shape is None:
        reasons |= dict.fromkeys(("image_size", "augment"), f"it is for images, and {holds}")
    if setup.audio_shape is None:
        reasons["audio_seconds"] = f"it is for recordings, and {holds}"
    if not inputs.numeric:
        reasons["mixed_precision"] = f"it is for images and recordings alone, and {holds}"
    if setup.trains_head_alone:
        reasons["mixed_precision"] = "only a head trains, on stored features that are computed in float32"
    if not any(phase.unfrozen for phase in setup.phases):
        reasons["unfreeze"] = "it needs a pretrained backbone, and for boxes or masks two epochs or more"
    if target.loss_weights(manifest, settings) is None:
        reasons["class_weights"] = f"the task is {target.task}"
    if positive_class(manifest) is None:
        reasons["threshold"] = "it is for two classes"
    if not choosable(manifest):
        reasons |= dict.fromkeys(("exclude", "include"), f"it is for columns, and {holds} alone")
    elif not (setup.spec.uses_profile or inputs.files or inputs.texts):
        reasons |= dict.fromkeys(("exclude", "include"), f"{setup.model} is given every column, and picks its own")
    if not setup.spec.fits_in_one_call:
        of_blends = {"leaves", "leaf_records", "column_share", "penalty"} & settings.model_dump(
            exclude_defaults=True
        ).keys()
        reasons |= dict.fromkeys(sorted(of_blends), f"it is for a blend, and {setup.model} is trained by epochs")
    if settings.hosts == 1:
        reasons["address"] = "train.hosts is 1"
    if not manifest.count("validation"):
        reasons["patience"] = "there is no validation split"
    return [unused_setting(key, reason) for key, reason in reasons.items() if getattr(settings, key)]


def unused_setting(key: str, reason: str) -> Notice:
    """The warning that `train.<key>` has no effect."""
    return Notice(code=WarningCode.UNUSED_SETTING, message=f"train.{key} has no effect: {reason}.")
