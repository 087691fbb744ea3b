"""Log a finished run to MLflow. The store is the record, so whatever goes wrong here is only a warning."""

import contextlib
import json
import os
import re
import tempfile
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from shardmill.evaluation.runs import FinishedRun
from shardmill.execution.progress import log
from shardmill.records.checksums import key_of
from shardmill.schema.notice import Notice, WarningCode
from shardmill.schema.secrets import set_secrets_aside, with_secrets
from shardmill.schema.settings import Config
from shardmill.storage.leases import leased
from shardmill.storage.runs import Run

# By default the client tries a dead server for minutes, prints to stdout, and reports its use to its makers.
_CLIENT_SETTINGS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}


def tracking_uri(config: Config) -> str | None:
    """The MLflow server that runs are logged to, without its secrets. None if there is none."""
    uri = config.tracking.uri or os.environ.get("MLFLOW_TRACKING_URI")
    return set_secrets_aside(uri) if uri else None


def track_run(finished: FinishedRun) -> Notice | None:
    """Log a run's settings, curves, dataset version, report and model. Returns the warning, if that failed."""
    uri = tracking_uri(finished.config)
    if uri is None or not finished.leads:
        return None
    if find_spec("mlflow") is None:
        return _warning(finished, "its client is not installed. Install shardmill[mlflow]")
    try:
        with _client_settings(), leased(finished.dataset, "read", finished.run.version, finished.run.run):
            _log_run(finished, with_secrets(uri))
    except Exception as error:  # The client raises those of its own, of requests, and of every artifact store.
        return _warning(finished, re.sub(r"(?<=://)[^/\s]*@", "", f"{uri} gave: {error}")[:400])
    return None


def _warning(finished: FinishedRun, cause: str) -> Notice:
    message = f"{finished.run.run} is in the store, but not in MLflow: {cause}."
    log.warning("%s", message)
    return Notice(code=WarningCode.TRACKING, message=message)


@contextlib.contextmanager
def _client_settings() -> Iterator[None]:
    """Set MLflow's environment variables within this block alone. The user's own values win."""
    added = {name: value for name, value in _CLIENT_SETTINGS.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


def _log_run(finished: FinishedRun, uri: str) -> None:
    from mlflow.tracking import MlflowClient

    client, run = MlflowClient(uri), finished.run
    name = finished.config.tracking.experiment or finished.dataset.name
    experiment = client.get_experiment_by_name(name)
    experiment_id = experiment.experiment_id if experiment else client.create_experiment(name)
    # A run that was trained earlier and is judged now is there already.
    key = key_of(run.run, run.finished)
    earlier = client.search_runs([experiment_id], f"tags.`shardmill.key` = '{key}' and attributes.status = 'FINISHED'")
    if earlier:
        _log_outcome(client, earlier[0].info.run_id, finished)
        return
    started = int((time.time() - run.seconds) * 1000)
    identifier = client.create_run(experiment_id, started, {"shardmill.key": key}, run.run).info.run_id
    try:
        _log_training(client, identifier, finished)
        _log_outcome(client, identifier, finished)
    except Exception:
        client.set_terminated(identifier, "FAILED")
        raise
    client.set_terminated(identifier)
    log.info("%s is logged to MLflow, in the experiment %s.", run.run, name)


def _log_training(client: Any, identifier: str, finished: FinishedRun) -> None:
    from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param

    run, manifest, now = finished.run, finished.manifest, int(time.time() * 1000)
    settings = json.loads(finished.dataset.run_folder(run.run).read("config.json"))
    client.log_batch(
        identifier,
        metrics=[Metric(key, score, now, step) for key, score, step in _scores(run)],
        params=[Param(key, value) for key, value in _flattened(settings)],
    )
    digest = key_of([shard.checksum for shard in manifest.shards])[:16]
    source = json.dumps({"url": finished.dataset.folder.url()})
    version = Dataset(manifest.reference, digest, "http", source)
    client.log_inputs(identifier, [DatasetInput(version, [InputTag("mlflow.data.context", "training")])])
    for path in run.files:
        if path == "model.keras" or path.startswith("saved_model/"):
            _upload(client, identifier, finished, path, f"model/{path}")


def _log_outcome(client: Any, identifier: str, finished: FinishedRun) -> None:
    """What a verdict changes: the tags, and the report that it leads."""
    from mlflow.entities import RunTag

    dataset, run = finished.dataset, finished.run
    verdict = dataset.verdict(run.run)
    tags = {
        "dataset": dataset.name,
        "version": str(run.version),
        "location": dataset.run_folder(run.run).url(),
        "promoted": json.dumps(dataset.promoted() == run.run),
    } | ({"verdict": verdict.reason} if verdict else {})
    client.log_batch(identifier, tags=[RunTag(f"shardmill.{name}", value) for name, value in tags.items()])
    _upload(client, identifier, finished, "report.html", "report.html")


def _upload(client: Any, identifier: str, finished: FinishedRun, path: str, target: str) -> None:
    folder, _, name = target.rpartition("/")
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, name).write_bytes(finished.dataset.run_folder(finished.run.run).read(path))
        client.log_artifact(identifier, str(Path(scratch, name)), folder or None)


def _scores(run: Run) -> Iterator[tuple[str, float, int]]:
    """The curves by epoch, and the kept model's scores under the names of their splits."""
    for epoch, scores in enumerate(run.history, start=1):
        yield from ((key, score, epoch) for key, score in scores.items() if score is not None)
    for split, scores in run.metrics.items():
        yield from ((f"{split}/{key}", score, run.best_epoch) for key, score in scores.items() if score is not None)


def _flattened(settings: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """The settings by `section.key`. Deeper keys are users' class and column names, which MLflow may refuse."""
    for section, values in settings.items():
        for key, value in values.items() if isinstance(values, dict) else [("", values)]:
            if value is not None:
                text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
                yield f"{section}.{key}".rstrip("."), text[:6000]
