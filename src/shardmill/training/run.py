"""One run, from start or checkpoint to its files in the store."""

import json
import platform
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from shardmill import __version__
from shardmill.errors import TrainingError
from shardmill.feed.feed import Feed
from shardmill.feed.images import feed_shape
from shardmill.reports.html import render_html
from shardmill.reports.run import run_sections
from shardmill.reports.sections import Section
from shardmill.running.progress import log
from shardmill.runs.jobs import Assignment
from shardmill.runs.scores import Answers
from shardmill.storage.runs import Run
from shardmill.storage.store import now
from shardmill.training import saving
from shardmill.training.augment import augmented
from shardmill.training.card import Card
from shardmill.training.checkpoints import Standing, clear_checkpoints
from shardmill.training.devices import choose_devices
from shardmill.training.evaluate import Scorer, feed_errors, feed_for
from shardmill.training.inputs import fitted_to
from shardmill.training.loop import Loop, phases_of
from shardmill.training.models import backbone, columns, small_images
from shardmill.training.models.own import own_model
from shardmill.training.profile import learn_profile
from shardmill.training.step import Objective, on_devices
from shardmill.training.waiting import explain_wait

BUILDERS = {
    "softmax": small_images.softmax,
    "cnn": small_images.cnn,
    "backbone": backbone.backbone,
    "table": columns.table,
    "text": columns.text,
}


def train_run(job: Assignment) -> list[Section]:
    """Returns the sections of the run's report."""
    try:
        return _Training(job).run()
    except (tf.errors.ResourceExhaustedError, MemoryError) as error:
        raise TrainingError(
            f"Training ran out of memory with a batch size of {job.recipe.batch_size}. "
            "Lower train.batch_size, or for images train.image_size."
        ) from error


class _Training:
    def __init__(self, job: Assignment) -> None:
        self.job, self.folder, self.settings = job, job.shelf.run_folder(job.run), job.config.train
        self.notes = [job.recipe.note]
        self.devices = choose_devices(self.settings)
        log.info("Training on the %s.", self.devices.name)
        self._note(self.devices.warning, warning=True)
        self.earlier = self._earlier()
        self.card = self._card()
        self.feeds: list[Feed] = []

    def _note(self, note: str | None, warning: bool = False) -> None:
        if note:
            self.notes.append(note)
            (log.warning if warning else log.info)("%s", note)

    def _earlier(self) -> tuple[keras.Model, Card] | None:
        job = self.job
        if job.warm_start is None:
            return None
        model, card = saving.load_model(job.shelf.run_folder(job.warm_start), job.config.code_dir)
        fits = (card.model, card.layout) == (job.recipe.model, job.manifest.layout)
        self._note(
            f"It starts from the weights of {job.warm_start}."
            if fits
            else f"It starts afresh: {job.warm_start} has another model or schema."
        )
        return (model, card) if fits else None

    def _card(self) -> Card:
        manifest, recipe = self.job.manifest, self.job.recipe
        shape = None
        if manifest.layout.kind in ("image", "raw_image"):
            shape = feed_shape(manifest, recipe.image_size, 3 if recipe.family == "backbone" else None)
        # Earlier weights only make sense with the vocabularies and scales that they were trained with.
        profile = (
            self.earlier[1].profile if self.earlier else learn_profile(self.job.shelf.folder, manifest, self.settings)
        )
        if profile.left_out and recipe.family != "own":
            listed = ", ".join(f"{name} ({reason})" for name, reason in profile.left_out.items())
            self._note(f"The model leaves out these columns: {listed}. train.include keeps an id.")
        return Card(
            model=recipe.model,
            classes=manifest.classes,
            layout=manifest.layout,
            image_shape=self.earlier[1].image_shape if self.earlier and not self.settings.image_size else shape,
            profile=profile,
            format=manifest.format,
            reading=manifest.reading,
            settings=manifest.settings,
        )

    def _feed(self, **options: int) -> Feed:
        job = self.job
        self.feeds.append(
            feed_for(
                self.card,
                job.shelf.folder,
                job.manifest,
                job.config,
                "train",
                job.recipe.batch_size,
                **options,
            )
        )
        return self.feeds[-1]

    def _first_batch(self) -> Any:
        with feed_errors(feed := self._feed()):
            return next(iter(feed.dataset()))[0]

    def _build(self, policy: str) -> keras.Model:
        keras.config.set_dtype_policy(policy)
        keras.utils.set_random_seed(self.settings.seed)
        try:
            if self.job.recipe.family == "own":
                return own_model(self.card, self._first_batch(), self.job.config.code_dir)
            return BUILDERS[self.job.recipe.family](self.card)
        finally:
            keras.config.set_dtype_policy("float32")

    def _scorer(self, model: keras.Model, split: str) -> Scorer:
        job = self.job
        return Scorer(model, self.card, job.shelf.folder, job.manifest, split, job.recipe.batch_size, job.config)

    def run(self) -> list[Section]:
        images, wanted = self.card.image_shape is not None, self.settings.mixed_precision
        mixed = images and (self.devices.fast_half if wanted is None else wanted)
        self._note(
            f"It trains in {self.devices.half}." if mixed else "Mixed precision is for images only." if wanted else None
        )
        with self.devices.strategy.scope():
            model = self._build(self.devices.half if mixed else "float32")
        if self.earlier:
            _carry_over(self.earlier[0], model)
        standing = self._fit(model)
        if mixed or self.devices.strategy.num_replicas_in_sync > 1:  # What is published runs on any machine.
            weights, model = model.get_weights(), self._build("float32")
            model.set_weights(weights)
        return self._publish(model, standing)

    def _fit(self, model: keras.Model) -> Standing:
        job, recipe, settings, images = (
            self.job,
            self.job.recipe,
            self.settings,
            self.card.image_shape is not None,
        )

        def prepared(step: tf.Tensor, batch: tuple[Any, tf.Tensor]) -> tuple[Any, tf.Tensor]:
            inputs = (
                augmented(batch[0], recipe.augment, settings.seed, step)
                if recipe.augment
                else fitted_to(model, batch[0])
            )
            return inputs, batch[1]

        def batches(start_step: int) -> Iterator[Any]:
            feed = self._feed(seed=settings.seed, epochs=recipe.epochs, start_step=start_step)
            dataset = (
                feed.dataset().enumerate(start_step).map(prepared, num_parallel_calls=4 if recipe.augment else None)
            )
            with feed_errors(feed):
                yield from on_devices(dataset, self.devices, numeric=images)

        validation = self._scorer(model, "validation") if job.manifest.count("validation") else None
        single = self.devices.strategy.num_replicas_in_sync == 1
        loop = Loop(
            model,
            recipe,
            Objective(self.card, _class_weights(job)),
            self.devices,
            xla=single and (bool(images and self.devices.single_gpu) if settings.xla is None else settings.xla),
            steps=self._feed().steps,
            folder=self.folder,
            checkpoint_seconds=settings.checkpoint_seconds,
            batches=batches,
            validate=(lambda: validation.answers().metrics()) if validation else None,
            after_epoch=lambda standing: saving.save_tensorboard(self.folder, standing.history),
        )
        standing = loop.run(phases_of(recipe, settings.unfreeze))
        self._note("XLA compiled the training step." if loop.xla else None)
        reading, sample = (
            sum(feed.reader.waited for feed in self.feeds),
            self._first_batch() if recipe.augment else None,
        )
        augment = (lambda: augmented(sample, recipe.augment, 0, tf.constant(0))) if recipe.augment else None
        self._note(explain_wait(standing, reading, augment, images), warning=True)
        return standing

    def _publish(self, model: keras.Model, standing: Standing) -> list[Section]:
        job, manifest = self.job, self.job.manifest
        answers = {
            split: self._scorer(model, split).answers() for split in ("validation", "test") if manifest.count(split)
        }
        if "validation" not in answers:
            self._note(
                "There is no validation split, so overfitting was not measured and the last epoch is kept.",
                warning=True,
            )
        if "test" not in answers:
            self._note(
                "There is no test split, so the model's quality on unseen data was not measured.",
                warning=True,
            )
        metrics, split = (
            {name: found.metrics() for name, found in answers.items()},
            next(reversed(answers), "test"),
        )
        if answers:
            metrics["baseline"] = self._baseline(answers[split])

        files = [
            *saving.save_model(self.folder, model, self.card),
            *saving.save_tensorboard(self.folder, standing.history),
        ]
        run = Run(
            run=job.run,
            dataset=manifest.dataset,
            version=manifest.version,
            finished=now(),
            model=job.recipe.model,
            seed=self.settings.seed,
            device=self.devices.name,
            epochs=len(standing.history),
            best_epoch=standing.best_epoch,
            seconds=round(standing.seconds, 3),
            input_wait=round(standing.waited / (standing.seconds or 1), 4),
            metrics=metrics,
            history=tuple(standing.history),
            libraries={"shardmill": __version__, "python": platform.python_version()}
            | {name: version(name) for name in ("tensorflow", "keras", "numpy")},
            notes=tuple(self.notes),
            files=(*files, "config.json", "metrics.json", "report.html"),
        )
        sections = run_sections(job.shelf, manifest, run, split, answers.get(split))
        self.folder.write("report.html", render_html(f"{job.recipe.model} on {manifest.reference}", sections))
        self.folder.write("metrics.json", json.dumps(metrics, indent=1).encode())
        self.folder.write("config.json", json.dumps(_config_as_used(job), indent=1).encode())
        self.folder.write("run.json", run.to_bytes())
        clear_checkpoints(self.folder)
        return sections

    def _baseline(self, answers: Answers) -> dict[str, float]:
        """The scores of always guessing the train split's commonest class, or its mean."""
        labels = answers.labels
        if not answers.classifies:
            return Answers(
                labels, np.full(len(labels), self.card.profile.label_mean), np.empty(0), np.empty(0)
            ).metrics()
        shares = np.array(self.job.manifest.class_counts["train"]) / self.job.manifest.count("train")
        return Answers(
            labels, np.full(len(labels), shares.argmax()), np.full(len(labels), shares.max()), shares[labels]
        ).metrics()


def _config_as_used(job: Assignment) -> dict[str, Any]:
    config = job.config.model_dump(mode="json", include={"name", "store", "train", "feed", "retrain"})
    config["train"] |= {key: value for key, value in vars(job.recipe).items() if key in config["train"]}
    return config | job.manifest.settings


def _class_weights(job: Assignment) -> np.ndarray | None:
    weights, manifest = job.config.train.class_weights, job.manifest
    if not weights or not manifest.classes:
        return None
    if isinstance(weights, dict):
        return np.array([weights.get(name, 1.0) for name in manifest.classes])
    counts = np.array(manifest.class_counts["train"])
    return counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)


def _carry_over(earlier: keras.Model, model: keras.Model) -> None:
    """Copy what overlaps. A class keeps its id, so the head's first outputs are the old classes."""
    for old, new in zip(earlier.weights, model.weights, strict=False):
        if len(old.shape) == len(new.shape):
            overlap = tuple(slice(min(sizes)) for sizes in zip(old.shape, new.shape, strict=True))
            values = np.array(new.numpy())
            values[overlap] = old.numpy()[overlap]
            new.assign(values)
