"""The interface of a back end."""

import contextlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import keras
import numpy as np

from shardmill.schema.settings import TrainSettings, host_and_port
from shardmill.training.backends.criterion import Criterion
from shardmill.training.backends.devices import Devices
from shardmill.training.hosts.addresses import Hosts
from shardmill.training.hosts.confinement import interface_of


class Step(ABC):
    """Trains a model on one batch after another. `xla` says whether XLA compiles it."""

    xla: bool

    @abstractmethod
    def __call__(self, batch: Any) -> Any:
        """Start on a `placed` batch. Returns the criterion's sums over all devices, without waiting for them."""

    def write_back(self) -> None:  # noqa: B027
        """Bring the variables of the model and the optimiser up to date. They can be read until the next step."""


class Backend(ABC):
    """The `devices` that the settings ask for, on all the `hosts`. Every host makes one at the same time."""

    compiles_always: ClassVar[bool] = False
    """Whether there is no training without XLA."""

    can_export = False
    """Whether a SavedModel that is traced in this process runs on any machine."""

    devices: Devices

    def __init__(self, settings: TrainSettings, hosts: Hosts) -> None:
        self.hosts = hosts
        if hosts.count > 1:
            names = [host_and_port(one)[0] or "" for one in hosts.addresses]
            os.environ["no_grpc_proxy"] = ",".join(names)  # noqa: SIM112  # gRPC would use the proxy for downloads.
            if interface := interface_of(names[hosts.index]):  # NCCL would choose one that nobody has tried.
                os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={interface}")

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """Where to make the variables of a model that is to be trained, and those of its optimiser."""
        return contextlib.nullcontext()

    def loss_scaled(self, optimizer: keras.Optimizer) -> keras.Optimizer:
        """The optimiser for float16. It skips a step whose gradients overflow on any device."""
        return keras.optimizers.LossScaleOptimizer(optimizer)

    @abstractmethod
    def placed(self, batch: Any) -> Any:
        """This host's NumPy arrays, with their rows dealt out to its devices."""

    @abstractmethod
    def step(self, criterion: Criterion, optimizer: keras.Optimizer, xla: bool) -> Step:
        """The step that lowers the criterion's loss."""

    @abstractmethod
    def forward(self, model: keras.Model) -> Callable[[Any], Any]:
        """A function from NumPy inputs to float32 NumPy outputs, with the model's weights at that time."""

    @abstractmethod
    def leaders(self, flag: bool) -> bool:
        """The flag of the first host. Every host must ask, and waits for the others."""

    @abstractmethod
    def is_out_of_memory(self, error: BaseException | None) -> bool:
        """Whether the error says that a device is full."""


def as_float32(outputs: Any) -> Any:
    """A model's outputs, brought from the device."""
    return keras.tree.map_structure(lambda output: np.asarray(output, np.float32), outputs)
