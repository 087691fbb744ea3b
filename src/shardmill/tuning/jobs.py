"""What a search asks of a training process."""

import logging
import math

from shardmill.config.tuned import given
from shardmill.errors import ConfigError, TrainingError
from shardmill.execution.progress import log
from shardmill.models.unused import unused_settings
from shardmill.schema.settings import Config
from shardmill.targets.registry import trainable_target_of
from shardmill.training.calls import devices_for, try_out
from shardmill.training.plan.choices import settled_setup
from shardmill.training.plan.job import TrainingJob
from shardmill.tuning.space import usual_space
from shardmill.tuning.trials import CROSS_VALIDATION, VALIDATION, Trial, TrialScore


def settled_model(job: TrainingJob) -> str:
    """The model that a run would get now. Unless it is named, that follows the machine and the model in use."""
    return settled_setup(job.dataset, job.manifest, job.settings, on_gpu=devices_for(job.settings).are_gpus).model


def score_trial(job: TrainingJob, trial: Trial) -> Trial:
    """Train and score. Only the first trial has its say in the log, since the others would talk all at once."""
    level = log.level
    log.setLevel(level if trial.number == 1 else logging.ERROR)
    try:
        tried = try_out(job)
    finally:
        log.setLevel(level)
    for notice in unused_settings(job.manifest, job.settings, tried.setup):
        if trial.number > 1 and notice.message.partition(" ")[0] in trial.settings:
            log.warning("In trial %s, %s", trial.number, notice.message)

    answers = {VALIDATION: tried.validation, CROSS_VALIDATION: tried.cross_validated}
    if not any(answers.values()):
        raise ConfigError(
            f"{job.manifest.reference} has no validation records that can tell one {tried.setup.model} from another, "
            "and the test split may not choose. Ingest it with a larger split.validation."
        )
    metric, has_loss = job.metric.name, "loss" in trainable_target_of(job.manifest).metrics
    scores = {
        on: TrialScore(records=len(some), score=score, loss=some.score("loss") if has_loss else None)
        for on, some in answers.items()
        if some and math.isfinite(score := some.score(metric))
    }
    if not scores:
        raise TrainingError(f"It has no {metric}: it answers NaN, or that metric is not defined on these records.")
    used = given(Config(train=job.settings.model_dump() | tried.setup.as_settings()))
    return trial.model_copy(update={"scores": scores, "used": used, "space": usual_space(tried.setup, tried.profile)})
