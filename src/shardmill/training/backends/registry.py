"""The back end of this process."""

import keras

from shardmill.schema.settings import TrainSettings
from shardmill.training.backends.base import Backend
from shardmill.training.hosts.addresses import ALONE, Hosts


def backend_of(settings: TrainSettings, hosts: Hosts = ALONE) -> Backend:
    """The one that Keras runs on. The other's library need not be installed."""
    if keras.config.backend() == "jax":
        from shardmill.training.backends.jax import Jax

        return Jax(settings, hosts)
    from shardmill.training.backends.tensorflow import TensorFlow

    return TensorFlow(settings, hosts)
