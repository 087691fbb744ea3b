"""Train with JAX. The step is written for a whole batch, whose rows lie on all devices. XLA adds the collectives."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import keras
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from shardmill.errors import TrainingError
from shardmill.schema.settings import TrainSettings, host_and_port
from shardmill.training.backends.base import Backend, Step, as_float32
from shardmill.training.backends.criterion import Criterion
from shardmill.training.backends.devices import Gpu, Library, describe_devices, why_unusable
from shardmill.training.hosts.addresses import Hosts

_LIBRARY = Library("JAX", "Install Shardmill's jax-gpu extra, which brings JAX's CUDA libraries")
Values = list[jax.Array]


class Jax(Backend):
    """Training on JAX. Every device holds all the variables, and a part of each batch."""

    compiles_always = True

    def __init__(self, settings: TrainSettings, hosts: Hosts) -> None:
        super().__init__(settings, hosts)
        if settings.device == "cpu":
            jax.config.update("jax_platforms", "cpu")  # It keeps JAX off the GPUs, unless an earlier job took them.
        if hosts.count > 1:
            _connect(hosts)
        gpus = [] if settings.device == "cpu" else [one for one in jax.local_devices() if one.platform == "gpu"]
        cards = [Gpu(gpu.device_kind, tuple(map(int, gpu.compute_capability.split(".")))) for gpu in gpus]
        platform = "cpu" if settings.device == "cpu" or why_unusable(_LIBRARY, cards) else None
        devices, own = jax.devices(platform), jax.local_devices(backend=platform)
        if len(devices) != len(own) * hosts.count:
            raise TrainingError(
                f"train.hosts: each host needs as many devices, but this one has {len(own)} of the {len(devices)}."
            )
        jax.config.update("jax_default_device", own[0])
        self.devices = describe_devices(_LIBRARY, settings, cards, len(devices), hosts.count)
        mesh = Mesh(np.array(devices), ("rows",))
        self._by_rows, self._whole = NamedSharding(mesh, PartitionSpec("rows")), NamedSharding(mesh, PartitionSpec())
        if hosts.count > 1:
            self._meet(len(own))

    def placed(self, batch: Any) -> Any:
        return jax.tree.map(functools.partial(jax.make_array_from_process_local_data, self._by_rows), batch)

    def step(self, criterion: Criterion, optimizer: keras.Optimizer, xla: bool) -> Step:
        return _JaxStep(criterion, optimizer, self._on_every_device, self._whole)

    def forward(self, model: keras.Model) -> Callable[[Any], Any]:
        variables = model.variables

        @jax.jit
        def call(values: Values, inputs: Any) -> Any:
            with keras.StatelessScope(list(zip(variables, values, strict=True))):
                return model(inputs, training=False)

        return lambda inputs: as_float32(call([variable.value for variable in variables], inputs))

    def leaders(self, flag: bool) -> bool:
        return bool(multihost_utils.broadcast_one_to_all(np.int32(flag))) if self.hosts.count > 1 else flag

    def is_out_of_memory(self, error: BaseException | None) -> bool:
        return isinstance(error, jax.errors.JaxRuntimeError | ValueError) and "RESOURCE_EXHAUSTED" in str(error)

    def _meet(self, own_devices: int) -> None:
        """Connect the hosts' devices.

        CPUs connect at their first collective, and wait only 30 s for each other. Now all hosts are together.
        """
        self.leaders(True)  # It joins the hosts' devices in other groups than a step does.
        jax.jit(jax.numpy.sum, out_shardings=self._whole)(self.placed(np.ones(own_devices))).block_until_ready()

    def _on_every_device(self, variables: Sequence[keras.Variable]) -> Values:
        values = [np.asarray(variable.value) for variable in variables]
        if self.hosts.count > 1:  # Nothing else would notice hosts that start from different weights.
            values = multihost_utils.broadcast_one_to_all(values)
        return [jax.make_array_from_process_local_data(self._whole, value) for value in values]


def _connect(hosts: Hosts) -> None:
    jax.distributed.initialize(
        hosts.addresses[0],
        hosts.count,
        hosts.index,
        cluster_detection_method="deactivate",  # Detection would ask cloud metadata addresses.
        coordinator_bind_address=hosts.addresses[0],
    )
    # JAX has no setting for where the collectives of CPUs listen, and would go by the machine's name.
    from jax._src import distributed, lib, xla_bridge

    name, _ = host_and_port(hosts.addresses[hosts.index])
    collectives = lib._jax.make_gloo_tcp_collectives(distributed.global_state.client, hostname=name)
    xla_bridge.register_backend_factory("cpu", functools.partial(xla_bridge.make_cpu_client, collectives))


class _JaxStep(Step):
    """A step on JAX. It holds the variables' values while it trains, and each step writes over the last one's."""

    xla = True

    def __init__(
        self,
        criterion: Criterion,
        optimizer: keras.Optimizer,
        on_every_device: Callable[[Sequence[keras.Variable]], Values],
        whole: NamedSharding,
    ) -> None:
        self._criterion, self._optimizer = criterion, optimizer
        trained = criterion.model.trainable_weights
        known = set(map(id, trained))
        others = [variable for variable in criterion.model.variables if id(variable) not in known]
        self._variables = (trained, others, optimizer.variables)
        self._values = tuple(map(on_every_device, self._variables))
        self._function = jax.jit(self._stepped, donate_argnums=0, out_shardings=whole)

    def __call__(self, batch: Any) -> jax.Array:
        self._values, sums = self._function(self._values, batch)
        return sums

    def write_back(self) -> None:
        for variables, values in zip(self._variables, self._values, strict=True):
            for variable, value in zip(variables, values, strict=True):
                variable.assign(value.addressable_data(0))

    def _stepped(self, values: tuple[Values, ...], batch: Any) -> tuple[tuple[Values, ...], jax.Array]:
        (inputs, labels, real), (weights, others, optimizer_values) = batch, values

        def scaled_loss(weights: Values) -> tuple[jax.Array, tuple[Values, jax.Array]]:
            variables = [variable for group in self._variables for variable in group]
            mapping = list(zip(variables, [*weights, *others, *optimizer_values], strict=True))
            with keras.StatelessScope(mapping, collect_losses=True) as scope:
                loss, sums = self._criterion(inputs, labels, real / real.sum(), replicas=1)
                loss = self._optimizer.scale_loss(loss)
            return loss, ([scope.get_current_value(variable) for variable in self._variables[1]], sums)

        gradients, (others, sums) = jax.grad(scaled_loss, has_aux=True)(weights)
        weights, optimizer_values = self._optimizer.stateless_apply(optimizer_values, gradients, weights)
        return (list(weights), others, list(optimizer_values)), sums
