"""What a run begins with: a checkpoint, an earlier run's weights, or neither."""

import attrs

from shardmill.execution.progress import log
from shardmill.feed.images import large_batches
from shardmill.models.unused import unused_settings
from shardmill.schema.notice import WarningCode
from shardmill.training.backends.devices import Devices
from shardmill.training.files.checkpoints import clear_checkpoints, load_checkpoint
from shardmill.training.plan.choices import settled_setup
from shardmill.training.plan.job import Notes, TrainingJob
from shardmill.training.start.warm_start import WarmStart, load_warm_start


class StartingPoint:
    """A run before its first step, whose `job` has the setup for these devices.

    The weights have seen the versions from `trained_since` on.
    """

    def __init__(self, job: TrainingJob, devices: Devices, notes: Notes) -> None:
        self.job, self.settings, self.devices, self.notes = job, job.settings, devices, notes
        self.checkpoint = None if job.trial else load_checkpoint(job.folder)
        self._choose_setup()
        self._note_settings()
        self.earlier = self._warm_start()
        self.trained_since = self._trained_since()

    def start_over(self) -> None:
        """Give up the checkpoint."""
        if self.job.hosts.leads:
            clear_checkpoints(self.job.folder)
        self.checkpoint = None

    def _choose_setup(self) -> None:
        setup = settled_setup(
            self.job.dataset,
            self.job.manifest,
            self.settings,
            devices=self.devices.count,
            on_gpu=self.devices.are_gpus,
            resumed=self.checkpoint.state if self.checkpoint else None,
        )
        if self.checkpoint and setup.spec.fits_in_one_call and not self.checkpoint.state.kept_steps:
            self.start_over()
        self.notes.add(setup.note)
        if self.devices.count > 1 and not self.settings.batch_size and not setup.spec.fits_in_one_call:
            self.notes.add(f"A batch has {setup.batch_size:,} records, over all devices.")
        self.job = attrs.evolve(self.job, setup=setup)

    def _note_settings(self) -> None:
        job = self.job
        for notice in unused_settings(job.manifest, self.settings, job.setup):
            self.notes.repeat(notice)
        if not job.setup.image_size:
            self.notes.warn(
                WarningCode.LARGE_BATCHES, large_batches(job.manifest, job.setup.batch_size, "train.image_size")
            )
        if job.metric.because:
            judged = (
                "The best epoch and the verdict go"
                if job.best_by == job.metric.name and job.setup.schedule.epochs
                else "The verdict goes"
            )
            self.notes.add(f"{judged} by {job.metric.name}, since {job.metric.because}.")

    def _warm_start(self) -> WarmStart | None:
        """The model to start from. A resumed run keeps the one that it began with, even if another is now in use."""
        job, earlier = self.job, None
        if self.checkpoint:
            if (began_with := self.checkpoint.state.warm_start) is None:
                return None
            if (earlier := load_warm_start(job, began_with)) is None:
                log.warning("%s, which the checkpoint started from, is gone, so training starts over.", began_with)
                self.start_over()
        if earlier is None and job.warm_start:
            earlier = load_warm_start(job, job.warm_start)
        if earlier is None:
            return None
        if reason := earlier.why_unusable(job):
            self.notes.add(f"It starts afresh: {earlier.run} {reason}.")
            return None
        self.notes.add(f"It starts from the weights of {earlier.run}.")
        return earlier

    def _trained_since(self) -> int:
        version = self.job.manifest.version
        if self.checkpoint:
            assert self.checkpoint.state.trained_since
            return self.checkpoint.state.trained_since
        return min(version, self.earlier.trained_since) if self.earlier else version
