"""Score a request portion by portion: on all cores or on a cluster, and so that a killed run keeps what it finished.

    inputs ── pieces ── portions ──┬─ a worker, if NumPy runs the model ──┬── a file each ── answers, in order
    split ──── shards ─────┘       ├─ a thread, if Keras does             │
                                   └─ a Dask worker ──────────────────────┘

A portion's file holds its pickled batches, and the file beside it what was observed.
"""

import contextlib
import io
import pickle
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from shardmill.config.resolve import cache_dir
from shardmill.errors import MissingError
from shardmill.execution.cluster import Probe, on_cluster
from shardmill.execution.parallel import on_threads
from shardmill.execution.pools import on_worker
from shardmill.execution.progress import advance, log
from shardmill.execution.retries import retried
from shardmill.inference.answers import Answers, Writer, batches_in
from shardmill.inference.items import in_fuller_batches
from shardmill.inference.loaded import LoadedRun
from shardmill.inference.observed import Observed
from shardmill.inference.overlap import ahead
from shardmill.inference.pieces import Piece, read_pieces
from shardmill.inference.predictor import Predictor
from shardmill.inference.raw_input import RawInput, open_each, unfilled
from shardmill.inference.stored_input import split_named
from shardmill.inference.usual import Usual
from shardmill.ingest.read.surveyor import CachingSurveyor, Inspection, inspect_on_workers
from shardmill.ingest.scratch import READER_VERSION, local_scratch
from shardmill.records.checksums import checksum, key_of
from shardmill.schema.settings import Config
from shardmill.sources.base import Problem
from shardmill.sources.parts import batched
from shardmill.storage.local import explained
from shardmill.storage.locations import open_folder
from shardmill.storage.manifest import Manifest
from shardmill.storage.store import DatasetStore

_THREADS_ON_KERAS = 2
"""One reads while the other is in the model, which uses all the cores itself."""
_SMALL_BYTES = 4 << 20
"""So little is done before a worker would have started."""


@dataclass(frozen=True)
class Question:
    """What is asked of a run, as `config.predict` says. The answers go into the `folder`, which is this request's."""

    dataset: DatasetStore
    run: str
    config: Config
    id_column: str | None
    folder: Path
    settle_seconds: float = 0


class _StoredShard(NamedTuple):
    """A `split` of a `version` that has been cut down to one shard."""

    version: Manifest
    split: str


class _Portion(NamedTuple):
    """The work of one call. `name` is that of its file."""

    name: str
    given: tuple[Piece | Problem, ...] | _StoredShard
    weight: int


class _Models:
    """The model of this process's latest question."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._latest: tuple[Path, LoadedRun, Usual] | None = None

    def predictor(self, question: Question, loaded: LoadedRun | None = None) -> Predictor:
        """One that has observed nothing yet."""
        with self._lock:
            if not self._latest or self._latest[0] != question.folder:
                loaded = loaded or LoadedRun(question.dataset, question.run, question.config)
                loaded.load(with_backbone=bool(question.config.predict.inputs))
                self._latest = question.folder, loaded, Usual(loaded)
            _, loaded, usual = self._latest
        settings = question.config.predict
        return Predictor(
            loaded, usual, settings.threshold, settings.probabilities, question.id_column, settings.explain
        )

    def forget(self) -> None:
        self._latest = None


_models = _Models()


def answer(question: Question, writer: Writer | None, loaded: LoadedRun | None = None) -> Answers:
    """Score all that a question names. A `writer` is given the answers while later ones are still worked out."""
    try:
        return _Scoring(question, _models.predictor(question, loaded)).answers(writer)
    finally:
        _models.forget()


class _Scoring:
    """One question's portions, and the `predictor` that takes in what each of them observed."""

    def __init__(self, question: Question, predictor: Predictor) -> None:
        self._question, self._predictor, self._loaded = question, predictor, predictor.loaded
        self._kept = local_scratch(question.config, question.dataset).child("answers")
        self._inputs: list[RawInput] = []  # Their downloads last as long as they do.
        self._total: int | None = None
        self._done = 0
        self._portions = self._of_split() if question.config.predict.split else self._of_inputs()

    def answers(self, writer: Writer | None) -> Answers:
        question, predictor, files = self._question, self._predictor, list[Path]()
        with contextlib.closing(self._in_order(files)) as coming:
            batches = batches_in(coming)
            first = next(batches, None)
            # The first answers show the columns, unless a later input may bring ids.
            is_written = bool(writer and first is not None and len(question.config.predict.inputs) < 2)
            if writer and first is not None and is_written:
                with explained("write", str(question.folder)):
                    writer(predictor.columns.tables(chain([first], batches)), question.run, question.folder / "output")
            list(coming)
        predictor.reject(unfilled(self._inputs, predictor.observed.filled))
        predictor.require_answers()
        advance("Predict", predictor.observed.count, predictor.observed.count)
        answers = Answers(
            run=question.run,
            folder=question.folder,
            files=tuple(files),
            is_written=is_written,
            count=predictor.observed.count,
            columns=predictor.columns,
            rejected=tuple(predictor.observed.rejected),
            warnings=tuple(predictor.warnings),
            work=predictor.work,
            tag_separator=self._loaded.card.reading.tag_separator,
        )
        self._kept.delete(name for portion in self._portions for name in _files_of(portion))
        return answers

    def _of_inputs(self) -> list[_Portion]:
        question, found = self._question, list[Piece | Problem]()
        surveyor = partial(CachingSurveyor, inspect=_inspected, scratch=open_folder(str(question.folder)))
        needs = replace(self._predictor.needs, settle_seconds=question.settle_seconds)
        for raw in open_each(question.config.predict.inputs, needs, question.config, surveyor):
            if isinstance(raw, Problem):
                found.append(raw)
                continue
            self._inputs.append(raw)
            self._predictor.observed.note(raw.warnings)
            found += raw.pieces()
        if all(raw.files for raw in self._inputs):
            self._total = sum(raw.files or 0 for raw in self._inputs)
        weights = [sum(part.weight for part in one.parts) if isinstance(one, Piece) else 0 for one in found]
        # Inputs of one file each are joined, as the files of a folder are.
        starts = {run.start for run in batched(weights)}
        starts |= {at for at, one in enumerate(found) if isinstance(one, Piece) and len(one.parts) > 1}
        bounds = zip(sorted(starts), [*sorted(starts)[1:], len(found)], strict=False)
        return self._named([(tuple(found[start:stop]), sum(weights[start:stop])) for start, stop in bounds])

    def _of_split(self) -> list[_Portion]:
        manifest, split = split_named(self._question.dataset, str(self._question.config.predict.split))
        self._total = manifest.count(split)
        alone = ((manifest.model_copy(update={"splits": {split: (one,)}}), one.size) for one in manifest.splits[split])
        return self._named([(_StoredShard(version, split), size) for version, size in alone])

    def _named(self, found: Sequence[tuple[Any, int]]) -> list[_Portion]:
        """A name stands for all that decides the answers, so a changed file, model or option is scored afresh."""
        question, settings = self._question, self._question.config.predict
        asked = (settings.threshold, settings.probabilities, settings.explain, question.id_column)
        common = key_of(READER_VERSION, checksum(self._loaded.archive.data), asked)
        return [_Portion(key_of(common, at, given), given, weight) for at, (given, weight) in enumerate(found)]

    def _in_order(self, files: list[Path]) -> Generator[Path, None, None]:
        """Each portion's file, once what it observed has been taken in. `files` gains them too."""
        finished = {portion.name for portion in self._portions if self._restored(portion)}
        if finished:
            log.info("%d of %d portions were scored by an earlier run.", len(finished), len(self._portions))
        left = [portion for portion in self._portions if portion.name not in finished]
        with contextlib.closing(self._scored(left)) as coming:
            for portion in self._portions:
                while portion.name not in finished:
                    finished.add(next(coming).name)
                batches, observed = (self._question.folder / name for name in _files_of(portion))
                self._predictor.observed.absorb(pickle.loads(observed.read_bytes()))
                self._advance(0)
                files.append(batches)
                yield batches

    def _restored(self, portion: _Portion) -> bool:
        with contextlib.suppress(MissingError), explained("write", str(self._question.folder)):
            for name in reversed(_files_of(portion)):
                (self._question.folder / name).write_bytes(self._kept.read(name))
            return True
        return False

    def _scored(self, portions: Sequence[_Portion]) -> Generator[_Portion, None, None]:
        """Each one as soon as its files are written."""
        question, config = self._question, self._question.config

        def kept(portion: _Portion) -> _Portion:
            for name in _files_of(portion) if len(self._portions) > 1 else ():
                self._kept.copy_in(name, question.folder / name)
            return portion

        def here(portion: _Portion) -> _Portion:
            _score_into_files(question, portion, self._advance)
            return kept(portion)

        def by_worker(portion: _Portion) -> _Portion:
            retried("predict", lambda: on_worker(_score_into_files, question, portion, workers=config.ingest.workers))
            return kept(portion)

        if len(portions) < 2:
            yield from map(here, portions)
        elif config.ingest.cluster and not self._stays_here():
            for at, contents in on_cluster(_score_into_bytes, question, portions, config, self._probes()):
                with explained("write", str(question.folder)):
                    for name, data in zip(_files_of(portions[at]), contents, strict=True):
                        (question.folder / name).write_bytes(data)
                yield kept(portions[at])
        elif self._loaded.in_numpy and sum(portion.weight for portion in portions) > _SMALL_BYTES:
            yield from (portion for _, portion in on_threads(by_worker, portions, config.ingest.workers))
        else:
            threads = 1 if config.predict.split else _THREADS_ON_KERAS  # Stored features are read ahead already.
            yield from (portion for _, portion in on_threads(here, portions, threads=threads))

    def _stays_here(self) -> bool:
        """A cluster cannot see what this machine has fetched, and its processors are no match for a GPU."""
        cache = str(cache_dir(self._question.config))
        is_fetched = any(raw.has_links or raw.folder.url().startswith(cache) for raw in self._inputs)
        return is_fetched or (not self._loaded.in_numpy and self._loaded.on_keras.backend.devices.are_gpus)

    def _probes(self) -> list[Probe]:
        model = Probe("store", self._question.dataset.run_folder(self._question.run), "model.keras")
        return [model, *(Probe("input", raw.folder, path) for raw in self._inputs[:1] if (path := raw.first_file))]

    def _advance(self, more: int) -> None:
        self._done = max(self._done + more, self._predictor.observed.count)
        if self._done != self._total:
            advance("Predict", self._done, self._total)


def _files_of(portion: _Portion) -> tuple[str, str]:
    """The second is written last, so a portion that has it is whole."""
    return f"{portion.name}.batches", f"{portion.name}.observed"


def _inspected(title: str, inspections: list[Inspection]) -> list[list[Any]]:
    weight = sum(part.weight for inspection in inspections for part in inspection.parts)
    if len(inspections) < 2 or weight <= _SMALL_BYTES:
        return [inspection.run() for inspection in inspections]
    return inspect_on_workers(title, inspections)


def _score(question: Question, portion: _Portion, file: BinaryIO, counted: Callable[[int], None] | None) -> Observed:
    predictor, count = _models.predictor(question), 0
    scored: Iterable[Any]
    if isinstance(portion.given, _StoredShard):
        scored = predictor.of_split(*portion.given)
    else:
        found = read_pieces(portion.given, predictor.needs, predictor.observed.filled)
        scored = predictor.of_items(ahead(in_fuller_batches(found)))
    for batch in scored:
        pickle.dump(batch, file)
        if counted:
            counted(predictor.observed.count - count)
            count = predictor.observed.count
    return predictor.observed


def _score_into_files(question: Question, portion: _Portion, counted: Callable[[int], None] | None = None) -> None:
    batches, observed = (question.folder / name for name in _files_of(portion))
    with explained("write", str(batches)), batches.open("wb") as file:
        observed.write_bytes(pickle.dumps(_score(question, portion, file, counted)))


def _score_into_bytes(question: Question, portion: _Portion) -> tuple[bytes, bytes]:
    observed = _score(question, portion, file := io.BytesIO(), None)
    return file.getvalue(), pickle.dumps(observed)
