"""What trains, and what it can do."""

import contextlib
import importlib.metadata
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from shardmill.errors import TrainingError
from shardmill.schema.settings import TrainSettings

_OLDEST_FOR_NEW_CUDNN, _NEW_CUDNN = (7, 5), (9, 11)


class Library(NamedTuple):
    """A back end's name, how to make it see a GPU, and the `newest` generation of cards that it has code for."""

    name: str
    remedy: str
    newest: int | None = None


class Gpu(NamedTuple):
    """A card, and its compute capability."""

    name: str
    capability: tuple[int, ...]

    @property
    def generation(self) -> int:
        """The capability's first number."""
        return self.capability[0]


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


def newest_for_tensorflow(version: str, build: Mapping[str, Any]) -> int | None:
    """The wheel of 2.22 ends at Hopper, and does not say so. Other builds list their targets, such as sm_120."""
    if targets := build.get("cuda_compute_capabilities"):
        return max(int(re.sub(r"\D", "", target)) // 10 for target in targets)
    return 9 if version.startswith("2.22.") else None


def why_unusable(library: Library, gpus: Sequence[Gpu]) -> str | None:
    """What to install, if the libraries have no code for one of these cards. They would fail only at a first step."""
    for gpu in gpus:
        card = f"The {gpu.name} has compute capability {'.'.join(map(str, gpu.capability))}"
        others = " Or hide that card with CUDA_VISIBLE_DEVICES." if len(set(gpus)) > 1 else ""
        if library.newest and gpu.generation > library.newest:
            return (
                f"{card}, for which this {library.name} has no code. Install a build that has, or for images and "
                f'recordings install Shardmill\'s jax-gpu extra and set train.backend="jax".{others}'
            )
        if gpu.capability < _OLDEST_FOR_NEW_CUDNN and _cudnn_version() >= _NEW_CUDNN:
            return f'{card}, for which this cuDNN has no code. Run: pip install "nvidia-cudnn-cu12<9.11".{others}'
    return None


def _cudnn_version() -> tuple[int, ...]:
    """The version of the cuDNN wheel that the extras bring. A machine's own cuDNN is taken to fit its cards."""
    try:
        return tuple(map(int, importlib.metadata.version("nvidia-cudnn-cu12").split(".")[:2]))
    except importlib.metadata.PackageNotFoundError:
        return ()


def describe_devices(library: Library, settings: TrainSettings, gpus: Sequence[Gpu], count: int, hosts: int) -> Devices:
    """What a back end has found: `count` devices in all, and this host's `gpus`. An error, if those must be there."""
    times, where = f"{count} x " if count > 1 else "", f" of {hosts} hosts" if hosts > 1 else ""
    if unusable := why_unusable(library, gpus):
        if settings.device == "gpu":
            raise TrainingError(f'train.device is "gpu", but {library.name} cannot use the card. {unusable}')
        return Devices(f"{times}CPU{where}", count, warning=f"The CPU trains, and not the GPU. {unusable}")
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
