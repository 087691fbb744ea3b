"""Choose the devices to train on, and what they can do."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

import tensorflow as tf

from shardmill.errors import TrainingError
from shardmill.schema.settings import TrainSettings

_REMEDY = (
    "Install Shardmill's gpu extra, which brings TensorFlow's CUDA libraries, and check the driver with nvidia-smi"
)


@dataclass(frozen=True)
class Devices:
    """What trains. `half` is the mixed-precision policy that suits the devices, and `fast_half` whether it pays."""

    name: str
    strategy: tf.distribute.Strategy
    single_gpu: str | None = None
    half: str = "mixed_bfloat16"
    fast_half: bool = False
    warning: str | None = None


def has_nvidia_card(devices: Path = Path("/sys/bus/pci/devices")) -> bool:
    """Whether the machine has a card, even one that TensorFlow cannot use."""
    for device in devices.glob("*"):
        with contextlib.suppress(OSError):
            vendor, kind = ((device / name).read_text().strip() for name in ("vendor", "class"))
            if vendor == "0x10de" and kind.startswith("0x03"):  # NVIDIA, and a display or 3D controller.
                return True
    return Path("/dev/nvidiactl").exists()


def choose_devices(settings: TrainSettings) -> Devices:
    """The devices that `train.device` asks for. TensorFlow is set up to use only those."""
    gpus = [] if settings.device == "cpu" else tf.config.list_physical_devices("GPU")
    if settings.device == "gpu" and not gpus:
        cause = (
            f"{_REMEDY}, or set"
            if has_nvidia_card()
            else f"This machine shows no NVIDIA card. On one that has: {_REMEDY}. Here, set"
        )
        raise TrainingError(f'train.device is "gpu", but TensorFlow sees none. {cause} train.device="auto".')
    with contextlib.suppress(RuntimeError):  # Already set, for an earlier job in this process.
        tf.config.set_visible_devices(gpus, "GPU")
        for gpu in gpus:
            tf.config.experimental.set_memory_growth(gpu, True)

    logical = [device.name for device in tf.config.list_logical_devices("GPU" if gpus else "CPU")]
    strategy = tf.distribute.MirroredStrategy(logical) if len(logical) > 1 else tf.distribute.get_strategy()
    count = f"{len(logical)} x " if len(logical) > 1 else ""
    if not gpus:
        unused = settings.device == "auto" and has_nvidia_card()
        warning = f"This machine has an NVIDIA card that TensorFlow cannot use, so the CPU trains. {_REMEDY}."
        return Devices(f"{count}CPU", strategy, warning=warning if unused else None)
    details = [tf.config.experimental.get_device_details(gpu) for gpu in gpus]
    generation = min(found.get("compute_capability", (0, 0))[0] for found in details)
    return Devices(
        f"{count}GPU ({details[0].get('device_name', 'unknown')})",
        strategy,
        logical[0] if len(logical) == 1 else None,
        half="mixed_bfloat16" if generation >= 8 else "mixed_float16",
        fast_half=generation >= 7,
    )
