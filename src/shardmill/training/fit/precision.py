"""How a run computes: its precision, and whether XLA compiles it."""

from shardmill.training.backends.base import Backend
from shardmill.training.backends.devices import Devices
from shardmill.training.plan.job import Notes, TrainingJob


def dtype_policy(job: TrainingJob, devices: Devices, notes: Notes) -> str:
    """The name of the Keras policy to build the model under."""
    wanted = job.settings.mixed_precision
    if job.setup.trains_head_alone:
        return "float32"
    if job.setup.inputs.numeric and (devices.fast_half if wanted is None else wanted):
        notes.add(f"It trains in {devices.half}.")
        return devices.half
    return "float32"


def wants_xla(job: TrainingJob, backend: Backend, notes: Notes) -> bool:
    """Whether to try to compile the training step."""
    if backend.compiles_always:
        if job.settings.xla is False:
            notes.unused("xla", f"{job.settings.backend} always compiles with it")
        return True
    if backend.devices.count > 1:
        if job.settings.xla:
            notes.unused("xla", "several devices train without it")
        return False
    if job.settings.xla is not None:
        return job.settings.xla
    return job.setup.inputs.numeric and backend.devices.are_gpus
