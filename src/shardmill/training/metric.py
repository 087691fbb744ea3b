"""Choose the metric that picks a run's best epoch and decides its verdict."""

from shardmill.errors import ConfigError
from shardmill.schema.settings import RetrainSettings
from shardmill.storage.manifest import Manifest
from shardmill.targets.base import MetricChoice
from shardmill.targets.registry import trainable_target_of


def chosen_metric(manifest: Manifest, settings: RetrainSettings) -> MetricChoice:
    """`retrain.metric`, or else the one that suits the version's labels."""
    target = trainable_target_of(manifest, manifest.reference)
    if settings.metric is None:
        return target.suitable_metric(manifest)
    if settings.metric not in target.metrics:
        raise ConfigError(
            f"retrain.metric: {target.task} is scored by {', '.join(target.metrics)}, not {settings.metric}."
        )
    return MetricChoice(settings.metric, "retrain.metric names it")
