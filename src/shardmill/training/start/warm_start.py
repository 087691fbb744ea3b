"""Start a run from the weights of an earlier one."""

from dataclasses import dataclass

import keras
import numpy as np

from shardmill.models.card import Card
from shardmill.models.profile import overruled_columns
from shardmill.schema.splits import TEST, VALIDATION
from shardmill.training.files.saving import load_model
from shardmill.training.plan.job import TrainingJob
from shardmill.versions.diff import compare_versions


@dataclass(frozen=True)
class WarmStart:
    """An earlier run's model. Its weights have seen the versions from `trained_since` to `version`."""

    run: str
    version: int
    model: keras.Model
    card: Card
    trained_since: int

    def why_unusable(self, job: TrainingJob) -> str | None:
        """What keeps the job from starting with these weights, if anything does."""
        if job.setup.spec.fits_in_one_call:
            return f"has nothing that {job.setup.model}, which is fitted in one call, could go on from"
        if self.version > job.manifest.version:  # A version's history cannot say what later ones train on.
            return f"has trained on a later version than {job.manifest.reference}"
        if (self.card.model, self.card.layout) != (job.setup.model, job.manifest.layout):
            return "has another model or schema"
        if self.card.beside != job.setup.inputs.beside:
            return "reads other inputs than the settings now ask for"
        if self.model.name == "blend":
            return "was fitted in one call"
        resized = job.config.train.image_size and self.card.image_shape != job.setup.image_shape
        if resized and job.setup.spec.learns_positions:
            return "has learnt the positions of another image size"
        if job.setup.spec.uses_profile and overruled_columns(self.card.profile, job.manifest, job.config.train):
            return "reads other columns than the settings now ask for"
        if self._may_know_new_records(job):
            return "trained on many records that are gone, and may be among the new ones in another form"
        return None

    def _may_know_new_records(self, job: TrainingJob) -> bool:
        """Photos or texts that were saved anew under other names count as new, and some of those are held out."""
        if self.version == job.manifest.version or job.manifest.settings.split.time:
            return False
        its_version = job.dataset.manifest_or_remainder(self.version)
        both = compare_versions((job.dataset, its_version), (job.dataset, job.manifest))
        return both.has_lost_track and bool((~both.sure & np.isin(both.new.split, (VALIDATION, TEST))).any())

    def copy_into(
        self, model: keras.Model, classes: tuple[str, ...], known: tuple[str, ...], output_layers: int
    ) -> None:
        """Copy the weights. In the output layers, each of `classes` gets the column that it has among `known`."""
        shared = [name for name in classes if name in known]
        weighted = [layer for layer in model.layers if layer.weights]
        by_output = {id(weight) for layer in weighted[-output_layers:] for weight in layer.weights[-2:]}
        same_ids = classes[: len(known)] == known
        for old, new in zip(self.model.weights, model.weights, strict=False):
            values, earlier = np.array(new.numpy()), np.asarray(old.numpy())
            if values.ndim != earlier.ndim:
                continue
            if same_ids or id(new) not in by_output:
                overlap = tuple(slice(min(sizes)) for sizes in zip(earlier.shape, values.shape, strict=True))
                values[overlap] = earlier[overlap]
            elif (earlier.shape, values.shape[-1]) == ((*values.shape[:-1], len(known)), len(classes)):
                values[..., list(map(classes.index, shared))] = earlier[..., list(map(known.index, shared))]
            new.assign(values)


def load_warm_start(job: TrainingJob, run: str) -> WarmStart | None:
    """A finished run's model, or None if `gc` has freed it."""
    finished = job.dataset.run(run)
    if finished is None:
        return None
    model, card = load_model(job.dataset.run_folder(run), job.config.code_dir)
    return WarmStart(run, finished.version, model, card, finished.trained_since)
