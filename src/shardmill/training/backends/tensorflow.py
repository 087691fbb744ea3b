"""Train with TensorFlow: on one device, mirrored over several, or over several hosts."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from shardmill.execution.progress import log
from shardmill.models.inputs import named_inputs
from shardmill.models.layers.stacks import Stacked
from shardmill.reports.sections import shortened
from shardmill.schema.settings import TrainSettings
from shardmill.training.backends.base import Backend, Step, as_float32
from shardmill.training.backends.criterion import Criterion
from shardmill.training.backends.devices import Gpu, Library, describe_devices, newest_for_tensorflow, why_unusable
from shardmill.training.hosts.addresses import Hosts
from shardmill.training.hosts.confinement import confine

_LIBRARY = Library(
    "TensorFlow",
    "Install Shardmill's gpu extra, which brings TensorFlow's CUDA libraries",
    newest=newest_for_tensorflow(tf.__version__, tf.sysconfig.get_build_info()),
)


class TensorFlow(Backend):
    """Training on TensorFlow. Each device has a replica of the model, and their gradients are summed."""

    def __init__(self, settings: TrainSettings, hosts: Hosts) -> None:
        super().__init__(settings, hosts)
        gpus = [] if settings.device == "cpu" else tf.config.list_physical_devices("GPU")
        details = [tf.config.experimental.get_device_details(gpu) for gpu in gpus]
        cards = [Gpu(one.get("device_name", "unknown"), one.get("compute_capability", (0, 0))) for one in details]
        if why_unusable(_LIBRARY, cards):
            gpus = []
        with contextlib.suppress(RuntimeError):  # Already set, for an earlier job in this process.
            tf.config.set_visible_devices(gpus, "GPU")
            for gpu in gpus:
                tf.config.experimental.set_memory_growth(gpu, True)
        self._strategy = _strategy("GPU" if gpus else "CPU", hosts)
        self._replicas = self._strategy.num_replicas_in_sync
        self.devices = describe_devices(_LIBRARY, settings, cards, self._replicas, hosts.count)
        self._first_device = "GPU:0" if gpus else "CPU:0"
        # Keras traces an LSTM or a GRU with cuDNN's operations wherever it sees a GPU, and no CPU runs those.
        self.can_export = not tf.config.get_visible_devices("GPU")

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        scope: contextlib.AbstractContextManager[Any] = self._strategy.scope()
        return scope

    def loss_scaled(self, optimizer: keras.Optimizer) -> keras.Optimizer:
        return _LossScaleOnAllReplicas(optimizer)

    def placed(self, batch: Any) -> Any:
        if self._replicas == 1:
            return _on_device(self._first_device, batch)
        devices = self._strategy.extended.worker_devices

        def part(context: tf.distribute.experimental.ValueContext) -> Any:
            at = context.replica_id_in_sync_group % len(devices)
            return _on_device(devices[at], tf.nest.map_structure(lambda rows: np.split(rows, len(devices))[at], batch))

        return self._strategy.experimental_distribute_values_from_function(part)

    def step(self, criterion: Criterion, optimizer: keras.Optimizer, xla: bool) -> Step:
        return _TensorFlowStep(self._strategy, criterion, optimizer, xla)

    def forward(self, model: keras.Model) -> Callable[[Any], Any]:
        stacked = Stacked.of(model)
        call = tf.function(
            lambda batch: stacked.model(batch, training=False),
            _signature_of(stacked),
            reduce_retracing=True,
            autograph=False,
        )
        return lambda inputs: as_float32(call(_on_device(self._first_device, stacked.arrays(inputs))))

    def leaders(self, flag: bool) -> bool:
        if self.hosts.count == 1:
            return flag
        vote = float(flag and self.hosts.leads)
        votes = self._strategy.experimental_distribute_values_from_function(lambda _: tf.constant(vote))
        return bool(self._strategy.reduce("SUM", votes, axis=None) > 0)

    def is_out_of_memory(self, error: BaseException | None) -> bool:
        return isinstance(error, tf.errors.ResourceExhaustedError)


@functools.cache  # A second strategy would use the first one's collectives, and fail.
def _strategy(kind: str, hosts: Hosts) -> tf.distribute.Strategy:
    if hosts.count > 1:
        cluster = tf.train.ClusterSpec({"worker": list(hosts.addresses)})
        gpus = {"GPU": len(tf.config.get_visible_devices("GPU"))}
        resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
            cluster, task_type="worker", task_id=hosts.index, num_accelerators=gpus, rpc_layer="grpc"
        )
        ways = tf.distribute.experimental.CommunicationImplementation  # Unasked, GPUs too would send through gRPC.
        options = tf.distribute.experimental.CommunicationOptions(
            implementation=ways.NCCL if kind == "GPU" else ways.RING
        )
        strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver, options)
        confine(hosts.addresses[hosts.index])
        return strategy
    names = [device.name for device in tf.config.list_logical_devices(kind)]
    return tf.distribute.MirroredStrategy(names) if len(names) > 1 else tf.distribute.get_strategy()


def _on_device(device: str, arrays: Any) -> Any:
    def placed(array: np.ndarray) -> tf.Tensor:
        if array.dtype == object:  # Text stays on the CPU.
            return tf.constant(array, tf.string)
        with tf.device(device):
            return tf.constant(array)

    return tf.nest.map_structure(placed, arrays)


def _signature_of(stacked: Stacked) -> list[Any] | None:
    """Columns and texts come in batches of many sizes, for which one trace must do."""
    model = stacked.model
    if stacked.columns:
        inputs: Any = list(model.inputs)
    elif isinstance(model, keras.Sequential) or all(one.dtype != "string" for one in model.inputs):
        return None
    else:
        inputs = named_inputs(model) or model.inputs[0]
    return [tf.nest.map_structure(lambda one: tf.TensorSpec(one.shape, one.dtype), inputs)]


def _summed(value: tf.Tensor) -> tf.Tensor:
    return tf.distribute.get_replica_context().all_reduce("SUM", value)


class _LossScaleOnAllReplicas(keras.optimizers.LossScaleOptimizer):
    """A loss scale that heeds every replica's gradients.

    Keras's own looks at the gradients before they are summed, and goes by the first replica's alone.
    """

    def check_finite(self, grads: list[Any]) -> tf.Tensor:
        values = [grad.values if isinstance(grad, tf.IndexedSlices) else grad for grad in grads]
        return tf.equal(_summed(tf.cast(tf.logical_not(super().check_finite(values)), tf.float32)), 0)


class _TensorFlowStep(Step):
    def __init__(
        self, strategy: tf.distribute.Strategy, criterion: Criterion, optimizer: keras.Optimizer, xla: bool
    ) -> None:
        self._strategy, self._criterion, self._optimizer = strategy, criterion, optimizer
        self._started = False
        self._compile(xla)

    def __call__(self, batch: Any) -> tf.Tensor:
        first, self._started = not self._started, True
        try:
            return self._function(batch)
        except tf.errors.OpError as error:
            # What XLA lacks is an InvalidArgumentError, but a GPU without libdevice or ptxas raises others.
            if not (first and self.xla) or isinstance(error, tf.errors.ResourceExhaustedError):
                raise
            log.warning("XLA cannot compile this model, so it trains without: %s", shortened(error.message, 300))
            self._compile(xla=False)
            return self._function(batch)

    def _compile(self, xla: bool) -> None:
        self.xla = xla
        if self._strategy.num_replicas_in_sync == 1:
            self._function = tf.function(self._on_replica, jit_compile=xla, reduce_retracing=True, autograph=False)
        else:
            self._function = tf.function(self._on_all_replicas, reduce_retracing=True, autograph=False)

    def _on_all_replicas(self, batch: Any) -> tf.Tensor:
        return self._strategy.reduce("SUM", self._strategy.run(self._on_replica, (batch,)), axis=None)

    @tf.autograph.experimental.do_not_convert
    def _on_replica(self, batch: Any) -> tf.Tensor:
        inputs, labels, real = batch
        replicas, weights = self._strategy.num_replicas_in_sync, self._criterion.model.trainable_weights
        records = tf.reduce_sum(real) if replicas == 1 else _summed(tf.reduce_sum(real))
        with tf.GradientTape() as tape:
            loss, sums = self._criterion(inputs, labels, real / records, replicas)
            loss = self._optimizer.scale_loss(loss)
        self._optimizer.apply(tape.gradient(loss, weights), weights)
        return sums
