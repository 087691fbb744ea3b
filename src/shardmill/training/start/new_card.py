"""The card of a model that is about to be trained."""

import pyarrow as pa

from shardmill.errors import ConfigError
from shardmill.feed.images import scaling_for
from shardmill.modalities.audio import cut_recordings
from shardmill.modalities.base import AudioShape
from shardmill.models.card import Card
from shardmill.models.leaks import Leak, label_leaks, without
from shardmill.models.profile import Profile, chosen_columns, learn_profile, train_sample
from shardmill.schema.notice import WarningCode
from shardmill.targets.registry import trainable_target_of
from shardmill.training.fit.calibration import first_decision
from shardmill.training.plan.job import Notes, TrainingJob
from shardmill.training.start.warm_start import WarmStart


def new_card(job: TrainingJob, earlier: WarmStart | None, notes: Notes) -> tuple[Card, tuple[str, ...]]:
    """What the model reads and answers: learnt from the train split, or taken over from a warm start.

    With it come the columns that have come to give the label away.
    """
    manifest, setup = job.manifest, job.setup
    sample, image_shape = train_sample(job.dataset.folder, manifest, setup.inputs.columns), setup.image_shape
    if earlier:  # Its weights only make sense with the vocabularies and scales that they were trained with.
        profile = earlier.card.profile
        image_shape = image_shape if job.settings.image_size else earlier.card.image_shape
    else:
        profile = learn_profile(sample, manifest, job.settings, calendar=setup.spec.fits_in_one_call)
    if profile.left_out and setup.spec.uses_profile:
        listed = ", ".join(f"{name} ({reason})" for name, reason in profile.left_out.items())
        way_back = "train.include keeps an id, the time or an earlier label."
        notes.add(f"The model leaves out these columns: {listed}. {way_back}")
    leaks = _leaks(job, sample, profile, can_leave_out=setup.spec.uses_profile and not earlier)
    for leak in leaks:
        notes.repeat(leak.notice)
    card = Card(
        model=setup.model,
        classes=manifest.classes,
        layout=manifest.layout,
        beside=setup.inputs.beside,
        revision=setup.revision,
        image_shape=image_shape,
        audio_shape=_audio_shape(job, earlier, notes),
        scaling=scaling_for(manifest),
        profile=without(profile, leaks),
        decision=first_decision(job),
        format=manifest.format,
        reading=manifest.reading,
        settings=manifest.settings,
    )
    if setup.spec.stores_features and not card.trunk_inputs:
        raise ConfigError(f"train.model: {setup.model} reads texts, and {manifest.reference} has no column of them.")
    return card, tuple(leak.column for leak in leaks if leak.new)


def _leaks(job: TrainingJob, sample: pa.Table | None, profile: Profile, can_leave_out: bool) -> list[Leak]:
    """The columns that give the label away.

    A warm start's profile lacks what its model left out, and those columns stay out for the same reasons.
    """
    manifest, run = job.manifest, job.dataset.run_in_use() if profile.inputs else None
    before = job.dataset.manifest_or_remainder(run.version) if run else None
    in_use = None
    if run and before and before.reading.label == manifest.reading.label:
        in_use = run, [feature.name for feature in before.layout.body]
    leaks = label_leaks(
        sample, profile, trainable_target_of(manifest), chosen_columns(manifest, job.settings)[1], in_use
    )
    out = [name for name, reason in profile.left_out.items() if reason == WarningCode.LABEL_LEAK]
    kept_out = [Leak(name, left_out=True, new=bool(run and name in run.new_leaks)) for name in out]
    return kept_out + (leaks if can_leave_out else [leak._replace(left_out=False) for leak in leaks])


def _audio_shape(job: TrainingJob, earlier: WarmStart | None, notes: Notes) -> AudioShape | None:
    shape = job.setup.audio_shape
    if shape is None:
        return None
    if earlier and (known := earlier.card.audio_shape):  # Its weights know the pitches of one rate.
        shape = AudioShape(known.sample_rate, round(shape.seconds * known.sample_rate))
    notes.add(f"The model hears {shape.seconds:.3g} s of each recording, at {shape.sample_rate:,} Hz.")
    durations = job.manifest.statistics.get("duration_ms")
    for notice in cut_recordings((durations and durations.maximum) or 0, shape):
        notes.repeat(notice)
    return shape
