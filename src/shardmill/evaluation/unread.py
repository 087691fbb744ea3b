"""Find the columns beside a photo, a recording or a text that the model does not read, and that would clearly help."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge

from shardmill.modalities.registry import modality_of
from shardmill.models.named import choosable
from shardmill.models.profile import chosen_columns, train_sample
from shardmill.records.tables import tables_in
from shardmill.schema.notice import Notice, WarningCode
from shardmill.schema.recipe import toml_value
from shardmill.targets.registry import trainable_target_of
from shardmill.targets.spatial_task import SpatialTask
from shardmill.training.plan.job import TrainingJob
from shardmill.training.scoring.held_out import HeldOut
from shardmill.training.scoring.scorer import Scorer

_LEAST_GAIN, _DEVIATIONS = 0.1, 3  # Of the squared error, and in standard errors.
_FEWEST_ROWS, _MOST_ROWS, _MOST_COLUMNS, _BINS = 30, 5000, 50, 12
_LEAST_ERROR = 0.02  # Of the labels' variance. A model that is so good needs no help.


def helpful_columns(job: TrainingJob, scorer: Scorer, held: HeldOut) -> list[Notice]:
    """A warning, if what a column alone says of the label mends the model's answers on held-out records."""
    manifest, folder, target = job.manifest, job.dataset.folder, trainable_target_of(job.manifest)
    if not modality_of(manifest.layout).single or isinstance(target, SpatialTask) or held.usable.sum() < _FEWEST_ROWS:
        return []
    barred, included = chosen_columns(manifest, job.settings)
    keys = {(name or "").casefold() for name in (manifest.settings.source.id, manifest.settings.split.group)}
    names = {name for name in choosable(manifest) if name.casefold() not in keys} - {*barred, *included}
    unread = [one for one in manifest.layout.body if one.name in names and one.type != "bytes" and not one.repeated]
    if not (unread := unread[:_MOST_COLUMNS]):
        return []
    learnt = train_sample(folder, manifest, unread)
    assert learnt is not None
    learnt = learnt.take(np.arange(0, len(learnt), len(learnt) // _MOST_ROWS + 1))
    rows = np.flatnonzero(held.usable)[:_MOST_ROWS]
    tables = tables_in(folder, manifest, held.split)
    asked = pa.concat_tables(table.select(learnt.column_names).take(np.arange(len(table))) for table in tables).take(
        rows
    )
    outputs = np.concatenate([batch.outputs for batch in scorer.batches()])[rows]

    def as_outputs(table: pa.Table) -> np.ndarray:
        labels = target.batch_labels(table)
        return np.eye(target.outputs)[labels] if target.task == "classification" else labels.reshape(len(table), -1)

    gains = {}
    for name in (feature.name for feature in unread):
        if terms := _terms(learnt[name], asked[name]):
            alone = Ridge(1, solver="lsqr").fit(terms[0], as_outputs(learnt)).predict(terms[1])
            gains[name] = _gain(as_outputs(asked), outputs, alone.reshape(outputs.shape))
    if not (helpful := sorted((name for name in gains if gains[name]), key=lambda name: -gains[name])):
        return []
    listed = ", ".join(f"{name} ({gains[name]:.0%})" for name in helpful)
    message = (
        f"The model does not read columns that would clearly help. Each alone cuts its squared error on the "
        f"{held.split} split by this much: {listed}. If they are known at the time of a prediction, read them with "
        f"--set 'train.include={toml_value([*job.settings.include, *helpful])}'."
    )
    return [Notice(code=WarningCode.HELPFUL_COLUMNS, message=message)]


def _terms(learnt: pa.ChunkedArray, asked: pa.ChunkedArray) -> tuple[Any, Any] | None:
    """Both columns as matrices: of a text's words and its whole value, or of the bin that a number lies in."""
    if pa.types.is_large_string(learnt.type) or pa.types.is_string(learnt.type):
        cells = [[[f"={one}", *str(one).lower().split()] for one in some.to_pylist()] for some in (learnt, asked)]
    else:
        numbers = [pc.cast(some, pa.float64(), safe=False).to_numpy() for some in (learnt, asked)]
        edges = np.unique(numbers[0])
        if len(edges) > 4 * _BINS:
            edges = np.nanquantile(numbers[0], np.linspace(0, 1, _BINS + 1))
        cells = [[[str(at)] for at in np.where(np.isnan(some), -1, np.searchsorted(edges, some))] for some in numbers]
    vectoriser = TfidfVectorizer(analyzer=list, max_features=20_000)
    matrix = vectoriser.fit_transform(cells[0])
    return (matrix, vectoriser.transform(cells[1])) if matrix.shape[1] > 1 else None


def _gain(labels: np.ndarray, outputs: np.ndarray, alone: np.ndarray) -> float:
    """The share of the squared error that goes if the best mix of both answers is given. 0 unless that is clear."""
    wanted, *answers = ((one - one.mean(axis=0)).ravel() for one in (labels, outputs, alone))
    errors = []
    for mixed in (np.stack(answers[:1], axis=1), np.stack(answers, axis=1)):
        weights = np.linalg.lstsq(mixed, wanted, rcond=None)[0].clip(min=0)
        errors.append(np.square(wanted - mixed @ weights).reshape(len(labels), -1).sum(axis=1))
    saved = errors[0] - errors[1]
    is_sure = saved.mean() > _DEVIATIONS * saved.std() / np.sqrt(len(saved))
    is_worth_it = saved.sum() > _LEAST_GAIN * errors[0].sum() > _LEAST_GAIN * _LEAST_ERROR * np.square(wanted).sum()
    return float(saved.sum() / errors[0].sum()) if is_sure and is_worth_it else 0
