"""Fill in a competition's sample submission. The sample gives the columns, the ids and their order."""

import csv
import io
import posixpath
from collections.abc import Iterator
from typing import Any

from shardmill.errors import ConfigError, DataError
from shardmill.inference.answers import Answers, Prediction
from shardmill.inference.output import as_csv
from shardmill.schema.notice import Notice, WarningCode
from shardmill.sources.parts import some_of
from shardmill.storage.locations import absolute, open_source
from shardmill.targets.base import TrainableTarget, classes_in_order
from shardmill.targets.spatial_task import SpatialTask


class Submission:
    """Its first column has the ids. The others are one for the answer, or one for each class's probability."""

    def __init__(self, location: str, target: TrainableTarget, probabilities: bool) -> None:
        if isinstance(target, SpatialTask):
            raise ConfigError(
                f"--submission is for classes, numbers and tags. Each competition spells {target.task} its own way."
            )
        self._location, self._target = location, target
        self._header, self._ids = _read(location)
        self._rated = self._classes_to_rate(probabilities)
        self._cells: dict[str, list[Any]] = {}

    @property
    def id_column(self) -> str:
        """What the sample calls its ids."""
        return self._header[0]

    @property
    def has_probabilities(self) -> bool:
        """Whether its cells are those."""
        return bool(self._rated)

    def fill(self, answers: Answers) -> list[Notice]:
        """Give each id its answer. An id that has none, or two, is an error, since the file would score too low."""
        wanted, sources, unasked = set(self._ids), dict[str, str](), list[str]()
        for found in answers:
            id = next((name for name in _names_of(found) if name in wanted), None)
            if id is None:
                unasked.append(found["source"])
                continue
            if sources.setdefault(id, found["source"]) != found["source"]:
                raise DataError(f"Both {sources[id]} and {found['source']} have the id {id} of {self._location}.")
            self._cells[id] = self._answer(found, answers.tag_separator or " ")
        if lacking := [id for id in self._ids if id not in self._cells]:
            causes = [f"{len(answers.rejected):,} items were rejected."] if answers.rejected else []
            causes += [f"The input has others, such as {unasked[0]}."] if unasked else []
            message = f"{len(lacking):,} of the ids in {self._location} got no prediction: {some_of(lacking)}."
            raise DataError(" ".join([message, *causes]))
        message = f"{len(unasked):,} items are in no row of {self._location}, and are left out: {some_of(unasked)}."
        return [Notice(code=WarningCode.UNLISTED_FILES, message=message)] if unasked else []

    def lines(self) -> Iterator[str]:
        """The filled-in file. It is for a program to read, so every cell is exactly as it is."""
        yield from as_csv([self._header])
        yield from as_csv([id, *self._cells[id]] for id in self._ids)

    def _classes_to_rate(self, probabilities: bool) -> list[str]:
        names, classes = self._header[1:], self._target.classes
        if len(names) == 1:
            if probabilities and names[0] in classes:
                return names
            if probabilities and len(classes) != 2:
                raise ConfigError(f"{self._location} has one column for answers, too few for {len(classes)} classes.")
            return classes_in_order(classes)[1:] if probabilities else []
        if unknown := [name for name in names if name not in classes]:
            raise ConfigError(
                f"{self._location} should have an id and an answer, or an id and a column for each class. "
                f"The model has no class {some_of(unknown)}."
            )
        return names

    def _answer(self, found: Prediction, separator: str) -> list[Any]:
        if self._rated:
            return [found["probabilities"][name] for name in self._rated]
        answer = next(value for key, value in found.items() if key != "source")
        return [separator.join(answer) if isinstance(answer, list) else answer]


def _names_of(found: Prediction) -> Iterator[str]:
    """What a sample may call an item: its id, or else the end of its path, such as `7.jpg` or `test/7`."""
    if found.get("id") is not None:
        yield found["id"]
    parts = found["source"].split("/")
    for first in reversed(range(len(parts))):
        yield (path := "/".join(parts[first:]))
        yield posixpath.splitext(path)[0]


def _read(location: str) -> tuple[list[str], list[str]]:
    above, _, name = absolute(location).rpartition("/")
    data = open_source(above or "/").read(name)
    try:
        rows = filter(None, csv.reader(io.StringIO(data.decode("utf-8-sig"), newline="")))
        header, ids = next(rows, []), [row[0] for row in rows]
    except (UnicodeDecodeError, csv.Error) as error:
        raise DataError(f"{location} is no CSV file in UTF-8: {error}.") from None
    if len(header) < 2 or not ids:
        raise DataError(f"{location} is no sample submission: that has a header, and rows of an id and an answer.")
    return header, ids
