"""What trains, and what it can do."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from shardmill.errors import TrainingError
from shardmill.schema.settings import TrainSettings


class Library(NamedTuple):
    """A back end's name, and how to make it see a GPU."""

    name: str
    remedy: str


class Gpu(NamedTuple):
    """A card. `generation` is the first number of its compute capability."""

    name: str
    generation: int


@dataclass(frozen=True)
class Devices:
    """The `count` devices of all hosts. `half` is their mixed-precision policy, and `fast_half` whether it pays."""

    name: str
    count: int = 1
    are_gpus: bool = False
    half: str = "mixed_bfloat16"
    fast_half: bool = False
    warning: str | None = None


def has_nvidia_card(devices: Path = Path("/sys/bus/pci/devices")) -> bool:
    """Whether the machine has a card, even one that the back end cannot use."""
    for device in devices.glob("*"):
        with contextlib.suppress(OSError):
            vendor, kind = ((device / name).read_text().strip() for name in ("vendor", "class"))
            if vendor == "0x10de" and kind.startswith("0x03"):  # NVIDIA, and a display or 3D controller.
                return True
    return Path("/dev/nvidiactl").exists()


def describe_devices(library: Library, settings: TrainSettings, gpus: Sequence[Gpu], count: int, hosts: int) -> Devices:
    """What a back end has found: `count` devices in all, and this host's `gpus`. An error, if those must be there."""
    times, where = f"{count} x " if count > 1 else "", f" of {hosts} hosts" if hosts > 1 else ""
    if gpus:
        generation = min(gpu.generation for gpu in gpus)
        half = "mixed_bfloat16" if generation >= 8 else "mixed_float16"
        return Devices(f"{times}GPU ({gpus[0].name}){where}", count, True, half, fast_half=generation >= 7)
    remedy = f"{library.remedy}, and check the driver with nvidia-smi"
    if settings.device == "gpu":
        cause = (
            f"{remedy}, or set"
            if has_nvidia_card()
            else f"This machine shows no NVIDIA card. On one that has: {remedy}. Here, set"
        )
        raise TrainingError(f'train.device is "gpu", but {library.name} sees none. {cause} train.device="auto".')
    unused = settings.device == "auto" and has_nvidia_card()
    warning = f"This machine has an NVIDIA card that {library.name} cannot use, so the CPU trains. {remedy}."
    return Devices(f"{times}CPU{where}", count, warning=warning if unused else None)
