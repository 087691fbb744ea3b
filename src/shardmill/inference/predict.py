"""Do what the settings in [predict] say. The command, the task and `diff` all come through here."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from shardmill.config.load import changed
from shardmill.config.resolve import dataset_name, located, open_store
from shardmill.errors import ConfigError, StoreError
from shardmill.execution.pools import child_processes, in_training_process
from shardmill.execution.progress import log
from shardmill.inference import jobs
from shardmill.inference.answers import Answers, Writer
from shardmill.inference.loaded import LoadedRun
from shardmill.inference.mask_files import check_mask_folder, with_mask_files
from shardmill.inference.output import (
    check_destination,
    csv_lines,
    json_pieces,
    staged,
    write_csv,
    write_parquet,
    write_text,
)
from shardmill.inference.portions import Question, answer
from shardmill.inference.raw_input import scratch_in_cache
from shardmill.inference.stored_input import split_named
from shardmill.inference.submission import Submission
from shardmill.schema.secrets import with_secrets
from shardmill.schema.settings import Config, PredictSettings
from shardmill.storage.leases import leased
from shardmill.storage.manifest import Manifest
from shardmill.storage.store import DatasetStore, now
from shardmill.targets.decisions import positive_class
from shardmill.targets.registry import trainable_target_of
from shardmill.watch.summaries import Summary

_FORMATS = {".json": "json", ".parquet": "parquet", ".pq": "parquet"}
_OTHER_FORMATS = {".tsv", ".jsonl", ".ndjson", ".xlsx", ".xls", ".feather", ".arrow", ".gz", ".zip"}
_WRITERS = {"parquet": write_parquet, "csv": write_csv}


class Predicting:
    """One request, checked before a model is loaded. `output` is where its predictions go, if into a file."""

    def __init__(self, config: Config) -> None:
        settings = config.predict
        if bool(settings.inputs) == bool(settings.split):
            raise ConfigError("Give either the input to label (predict.inputs) or a stored split (--split).")
        self.dataset, run = open_store(config).run(settings.model or dataset_name(config))
        self._run, version = run.run, self.dataset.manifest_or_remainder(run.version)
        target = trainable_target_of(version)
        check_options(version, run.run, settings.threshold, settings.probabilities)

        started = datetime.now(UTC)
        self.output = settings.output and _filled(settings.output, run.run, started)
        self._masks = settings.masks and _filled(settings.masks, run.run, started)
        self.format = settings.format or _format_by(settings)
        if self.output:
            check_destination(self.output, settings.inputs)
        elif self.format == "parquet":
            raise ConfigError("Parquet needs a file to go into. Name one with --output.")
        if self._masks:
            check_mask_folder(self._masks, target, run.run)

        self._submission = None
        if settings.submission:
            if settings.explain:
                raise ConfigError("A submission has only its sample's columns, so --explain has no place in it.")
            if self.format != "csv":
                raise ConfigError(f"A submission is a CSV file, and cannot be written as {self.format}.")
            self._submission = Submission(settings.submission, target, settings.probabilities)
            config = changed(config, {"predict.probabilities": self._submission.has_probabilities})
        self._config = config

    @contextlib.contextmanager
    def answers(self, settle_seconds: float = 0) -> Iterator[Answers]:
        """Run the model. Its answers can be read within this block."""
        id_column = self._config.source.id or (self._submission.id_column if self._submission else None)
        writer = _WRITERS.get(self.format) if self.output and not (self._masks or self._submission) else None
        with answers_of(self.dataset, self._run, self._config, id_column, writer, settle_seconds) as answers:
            if self._masks:
                answers = with_mask_files(answers, self._masks)
            if self._submission:
                answers = replace(answers, warnings=(*answers.warnings, *self._submission.fill(answers)))
            yield answers

    def text(self, answers: Answers) -> Iterator[str]:
        """The answers as JSON, or else as CSV."""
        if self._submission:
            return self._submission.lines()
        return json_pieces(answers) if self.format == "json" else csv_lines(answers.tables())

    def write(self, answers: Answers) -> None:
        """Put the answers into `output`, which appears whole or not at all."""
        assert self.output
        with staged(self.output, answers.folder) as file:
            if answers.is_written:
                return
            if self.format == "parquet":
                write_parquet(answers.tables(), answers.run, file)
            else:
                write_text(self.text(answers), file)


def predict(config: Config, keep: Callable[[DatasetStore, Summary], None], settle_seconds: float = 0) -> dict[str, Any]:
    """What `predict --json` prints. Predictions that go into a file are left out of it, and `output` names that.

    The work of the model in use on raw input is given to `keep`.
    """
    request = Predicting(located(config))
    if config.predict.submission and not request.output:
        raise ConfigError("predict.submission needs predict.output, the file to write.")
    with request.answers(settle_seconds) as answers:
        if request.output:
            request.write(answers)
        if config.predict.inputs and answers.run == request.dataset.promoted():
            try:
                keep(request.dataset, Summary(run=answers.run, writer="predict", at=now(), work=answers.work))
            except StoreError as error:  # A scorer may have no right to write there.
                log.warning("No summary of this run is kept. %s", error)
        return answers.summary | ({"output": request.output} if request.output else {"predictions": list(answers)})


@contextlib.contextmanager
def answers_of(
    dataset: DatasetStore,
    run: str,
    config: Config,
    id_column: str | None = None,
    writer: Writer | None = None,
    settle_seconds: float = 0,
) -> Iterator[Answers]:
    """A run's answers for the inputs or the split of `config.predict`, which lie in the cache within this block."""
    with contextlib.ExitStack() as stack:
        if config.predict.split:
            manifest, split = split_named(dataset, config.predict.split)
            config = changed(config, {"predict.split": f"{split}@{manifest.version}"})
            stack.enter_context(leased(dataset, "read", manifest.version, run))
        folder = Path(stack.enter_context(scratch_in_cache(config)))
        question = Question(dataset, run, config, id_column, folder, settle_seconds)
        stack.enter_context(child_processes(config.ingest.workers))
        if (loaded := LoadedRun(dataset, run, config)).in_numpy:
            yield answer(question, writer, loaded)
            return
        whole_urls = {url: with_secrets(url) for url in config.predict.inputs if "://" in url}
        yield in_training_process(jobs.predict, question, writer, whole_urls, backend=config.train.backend)


def check_options(version: Manifest, run: str, threshold: float | None, probabilities: bool) -> None:
    """Refuse those that would have no effect on a run's answers."""
    target = trainable_target_of(version)
    if threshold is not None and target.threshold is None and positive_class(version) is None:
        what = f"has {len(target.classes):,} classes" if target.task == "classification" else f"is for {target.task}"
        raise ConfigError(f"--threshold is for boxes, tags and two classes, and {run} {what}.")
    if probabilities and not target.rates_each_class:
        raise ConfigError(f"--probabilities is for classes and tags, and the task of {run} is {target.task}.")


def _format_by(settings: PredictSettings) -> str:
    suffix = Path(settings.output or "").suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise ConfigError(f"--output: {suffix} files cannot be written. Name a .csv, .json or .parquet file.")
    return _FORMATS.get(suffix, "csv")


def _filled(location: str, run: str, started: datetime) -> str:
    """Other braces are a part of the name."""
    return location.replace("{time}", f"{started:%Y%m%dT%H%M%SZ}").replace("{run}", run)
