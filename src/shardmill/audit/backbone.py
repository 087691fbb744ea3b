"""Have a version embedded as training would, so that the two share their features. It imports Keras."""

from shardmill.audit.job import AuditJob
from shardmill.models.specs import backbones
from shardmill.training.backends.registry import backend_of
from shardmill.training.scoring.spread_features import compute_features
from shardmill.training.scoring.stored_features import features_of_backbone, usual_features


def embed_records(job: AuditJob) -> tuple[str, int]:
    """Compute the features that the store lacks. Returns their key, and how many records that took."""
    settings, backend = job.config.train, backend_of(job.config.train)
    if job.run_to_share_with() or not (job.backbone or settings.image_size):
        store = usual_features(job.dataset, job.manifest, backend)
    else:
        for_training = job.backbone or not settings.model  # Else the size is meant for another kind of model.
        side = settings.image_size if for_training else None
        store = features_of_backbone(
            job.backbone or backbones.DEFAULT_BACKBONE, side, job.dataset, job.manifest, backend
        )
    compute_features(store, list(job.manifest.splits), job.config, backend)
    return store.embedder.key, store.embedded
