"""Answer several requests with as few calls of the model as can be. What goes wrong with one harms no other."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from shardmill.api import limits
from shardmill.api.rows import Found, Row, RowReader, place_of
from shardmill.errors import ConfigError, DataError, ShardmillError, TooLargeError
from shardmill.execution.progress import log
from shardmill.inference.answers import summary_of
from shardmill.inference.in_memory import listing_of
from shardmill.inference.items import InputItems, joined
from shardmill.inference.loaded import LoadedRun, Scored
from shardmill.inference.predict import check_options
from shardmill.inference.predictor import Predictor
from shardmill.inference.raw_input import read_each
from shardmill.inference.usual import Usual
from shardmill.sources.base import Problem
from shardmill.sources.files.listing import Listing


class PredictRequest(NamedTuple):
    """A request's rows, or else its files with their names, and what `predict` takes as flags."""

    rows: Sequence[Row] = ()
    files: Sequence[tuple[str, bytes]] = ()
    threshold: float | None = None
    probabilities: bool = False
    explain: bool = False


@dataclass
class Reply:
    """The `body` for a request, or its `error`. `scored` is what the model said of its items."""

    body: dict[str, Any] = field(default_factory=dict)
    error: Exception | None = None
    scored: list[Scored] = field(default_factory=list)
    rejected: Sequence[dict[str, str]] = ()


class Answerer:
    """One run's model, for requests."""

    def __init__(self, loaded: LoadedRun) -> None:
        self.loaded, self.usual, self._rows = loaded, Usual(loaded), RowReader(loaded.needs)
        self._needs = replace(loaded.needs, most_rows=limits.ITEMS)

    def replies(self, requests: Sequence[PredictRequest]) -> list[Reply]:
        """A reply for each request. If the requests cannot be answered together, each is answered alone."""
        try:
            return self._together(requests)
        except Exception as error:
            if len(requests) > 1:
                return [reply for request in requests for reply in self.replies([request])]
            if not isinstance(error, ShardmillError):
                log.exception("A request could not be answered.")
            return [Reply(error=error)]

    def _together(self, requests: Sequence[PredictRequest]) -> list[Reply]:
        predictors = [self._predictor(request) for request in requests]

        def read(request: int, *inputs: Listing) -> Iterator[Found]:
            return read_each(inputs, self._needs, self.loaded.config, predictors[request].observed.note)

        found = list(self._rows.items({at: request.rows for at, request in enumerate(requests)}, read))
        for at, request in enumerate(requests):
            if request.files:
                found += [(at, one) for one in _within_limit(read(at, *self._listings(request.files)), request)]
        results: list[list[Scored | Problem]] = [[] for _ in requests]
        for at, result in self._scored(found):
            results[at].append(result)
        return [self._reply(*arguments) for arguments in zip(requests, predictors, results, strict=True)]

    def _predictor(self, request: PredictRequest) -> Predictor:
        loaded = self.loaded
        if request.threshold is not None or request.probabilities:
            check_options(loaded.version, loaded.run, request.threshold, request.probabilities)
        if request.rows and loaded.card.inputs.files:
            raise DataError(f"The model reads {loaded.card.inputs.subject}. Send them as multipart parts named files.")
        _check_count(len(request.rows) + len(request.files), request)
        return Predictor(loaded, self.usual, request.threshold, request.probabilities, explain=request.explain)

    def _listings(self, files: Sequence[tuple[str, bytes]]) -> list[Listing]:
        """A listing for each file, or one for them all if the model reads what lies beside a file."""
        if not self.loaded.card.beside:
            return [listing_of(name, {_base_name(name): data}) for name, data in files]
        folder: dict[str, bytes] = {}
        for name, data in files:
            if (path := posixpath.normpath(f"/{name}").lstrip("/")) in folder:
                raise DataError(f"Two files are called {name}.")
            folder[path] = data
        return [listing_of("files", folder)]

    def _scored(self, found: Sequence[tuple[int, Found]]) -> Iterator[tuple[int, Scored | Problem]]:
        """Neighbours that are alike go through the model together."""
        run: list[tuple[int, InputItems]] = []
        for at, one in found:
            if isinstance(one, Problem):
                yield at, one
                continue
            if run and not run[0][1].is_like(one):
                yield from self._scored_run(run)
                run = []
            run.append((at, one))
        yield from self._scored_run(run) if run else ()

    def _scored_run(self, run: Sequence[tuple[int, InputItems]]) -> list[tuple[int, Scored | Problem]]:
        try:
            batches = list(self.loaded.scored(joined([items for _, items in run])))
        except DataError as error:
            if len(run) > 1:
                return [result for one in run for result in self._scored_run([one])]
            return [(run[0][0], Problem(source, str(error).rstrip("."))) for source in run[0][1].sources.to_pylist()]
        results: list[tuple[int, Scored | Problem]] = []
        start = 0
        for at, items in run:
            left = len(items)
            while left:
                count = min(left, len(batches[0].items) - start)
                results.append((at, batches[0][start : start + count]))
                start, left = start + count, left - count
                if start == len(batches[0].items):
                    batches, start = batches[1:], 0
        return results

    def _reply(self, request: PredictRequest, predictor: Predictor, results: list[Scored | Problem]) -> Reply:
        try:
            predictions = [
                one for batch in predictor.of_scored(results) for one in predictor.columns.predictions(batch)
            ]
            predictor.require_answers()
        except (DataError, ConfigError) as error:
            return Reply(error=error, rejected=predictor.observed.rejected)
        if request.rows:
            for some in (predictions, predictor.observed.rejected):
                some.sort(key=lambda one: place_of(one["source"]))
        summary = summary_of(
            self.loaded.run, predictor.columns, predictor.observed.rejected, predictor.warnings, len(predictions)
        )
        scored = [one for one in results if isinstance(one, Scored)]
        return Reply(summary | {"predictions": predictions}, scored=scored, rejected=predictor.observed.rejected)


def _base_name(name: str) -> str:
    return posixpath.basename(name).lstrip(".") or "file"


def _check_count(items: int, request: PredictRequest) -> None:
    most = limits.EXPLAINED_ITEMS if request.explain else limits.ITEMS
    if items > most:
        raise TooLargeError(f"A request may have {most:,} items{' to explain' * request.explain}. Send fewer.")


def _within_limit(found: Iterator[Found], request: PredictRequest) -> Iterator[Found]:
    """The items found, held to the limit for one request. A file may hold many."""
    count = 0
    for one in found:
        _check_count(count := count + (len(one) if isinstance(one, InputItems) else 1), request)
        yield one
