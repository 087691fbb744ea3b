"""Have a version's photos embedded as training would, so that the two share their features. It imports Keras."""

from shardmill.audit.jobs import AuditJob
from shardmill.features.backbone import embedder_of, trunk_of
from shardmill.features.store import FeatureStore
from shardmill.feed.images import scaling_for
from shardmill.modalities.registry import modality_of
from shardmill.models.card import Card
from shardmill.models.frozen import DEFAULT_BACKBONE
from shardmill.models.networks.base import network_of
from shardmill.models.profile import Profile
from shardmill.models.registry import spec_named
from shardmill.targets.classes import Classes
from shardmill.training.backends.base import Backend, backend_of
from shardmill.training.embedding import usual_features


def embed_photos(job: AuditJob) -> tuple[str, int]:
    """Compute the features that the store lacks. Returns their key, and how many photos that took."""
    settings, backend = job.config.train, backend_of(job.config.train)
    if job.run_to_share_with() or not (job.backbone or settings.image_size):
        store = usual_features(job.dataset, job.manifest, backend)
    else:
        store = _as_the_settings_ask(job, backend)
    store.compute(list(job.manifest.splits))
    return store.embedder.key, store.embedded


def _as_the_settings_ask(job: AuditJob, backend: Backend) -> FeatureStore:
    """A backbone as it is published. Its head is never used, so it has two classes whatever the target is."""
    manifest, settings = job.manifest, job.config.train
    name = job.backbone or DEFAULT_BACKBONE
    spec = spec_named(name).of_family(name, backend.devices.are_gpus)
    for_training = job.backbone or not settings.model  # Else the size is meant for another kind of model.
    side = (settings.image_size if for_training else None) or spec.image_size(manifest)
    card = Card(
        model=name,
        classes=("0", "1"),
        layout=manifest.layout.model_copy(update={"task": Classes.task}),
        image_shape=modality_of(manifest.layout).image_shape(manifest, side, spec.channels),
        scaling=scaling_for(manifest),
        profile=Profile(),
        format=manifest.format,
        reading=manifest.reading,
        settings=manifest.settings,
    )
    trunk = trunk_of(network_of(spec, card).build(lambda: None, None))
    embedder = embedder_of(trunk, backend.forward(trunk), card.scaling, backend.devices.are_gpus)
    return FeatureStore(job.dataset.folder, manifest, embedder)
