"""The card of a model that is about to be trained."""

from shardmill.feed.images import scaling_for
from shardmill.modalities.audio import cut_recordings
from shardmill.modalities.base import AudioShape
from shardmill.models.card import Card
from shardmill.models.leaks import label_leaks
from shardmill.models.profile import learn_profile, train_sample
from shardmill.targets.registry import trainable_target_of
from shardmill.training.jobs import TrainingJob
from shardmill.training.notes import Notes
from shardmill.training.warm_start import WarmStart


def new_card(job: TrainingJob, earlier: WarmStart | None, notes: Notes) -> Card:
    """What the model reads and answers: learnt from the train split, or taken over from a warm start."""
    manifest, recipe = job.manifest, job.recipe
    sample, image_shape = train_sample(job.dataset.folder, manifest), recipe.image_shape
    if earlier:  # Its weights only make sense with the vocabularies and scales that they were trained with.
        profile = earlier.card.profile
        image_shape = image_shape if job.settings.image_size else earlier.card.image_shape
    else:
        profile = learn_profile(sample, manifest, job.settings)
    if profile.left_out and recipe.spec.uses_profile:
        listed = ", ".join(f"{name} ({reason})" for name, reason in profile.left_out.items())
        notes.add(f"The model leaves out these columns: {listed}. train.include keeps an id or the time.")
    for notice in label_leaks(sample, profile, trainable_target_of(manifest)):
        notes.warn(notice.code, notice.message)
    return Card(
        model=recipe.model,
        classes=manifest.classes,
        layout=manifest.layout,
        image_shape=image_shape,
        audio_shape=_audio_shape(job, earlier, notes),
        scaling=scaling_for(manifest),
        profile=profile,
        format=manifest.format,
        reading=manifest.reading,
        settings=manifest.settings,
    )


def _audio_shape(job: TrainingJob, earlier: WarmStart | None, notes: Notes) -> AudioShape | None:
    shape = job.recipe.audio_shape
    if shape is None:
        return None
    if earlier and (known := earlier.card.audio_shape):  # Its weights know the pitches of one rate.
        shape = AudioShape(known.sample_rate, round(shape.seconds * known.sample_rate))
    notes.add(f"The model hears {shape.seconds:.3g} s of each recording, at {shape.sample_rate:,} Hz.")
    for notice in cut_recordings(job.manifest.statistics["duration_ms"].maximum or 0, shape):
        notes.warn(notice.code, notice.message)
    return shape
