"""Survey a source with the workers' help, and remember what they found in each part.

A large table is parsed once. A first survey types it from a sample, or from the parts that are known, and puts off
the others. Each of those is then weighed and encoded in one job, and a second survey has the evidence of every cell.
It alone decides. Where it reads a part otherwise than the first did, that part has another fingerprint, and is
encoded again.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import attrs
from pydantic import TypeAdapter

from shardmill.errors import ConfigError, DataError, MissingError
from shardmill.execution.parallel import map_on_workers
from shardmill.ingest.read.encode import EncodeJob, encode_parts
from shardmill.ingest.scratch import READER_VERSION
from shardmill.records.checksums import key_of
from shardmill.sources.base import Problem
from shardmill.sources.parts import PART_BYTES, Part, batched
from shardmill.sources.surveyor import Surveyor, look_at_each
from shardmill.sources.tables.encode.reader import TableReader
from shardmill.sources.tables.parsed import weigh_and_keep
from shardmill.storage.folder import Folder

T = TypeVar("T")

_SMALL_PART = 256 << 10  # Smaller ones are quicker in bundles.


class Note(NamedTuple):
    """The scratch file for what is found in some parts. `kind` is the type of a finding."""

    scratch: Folder
    path: str
    kind: Any

    def read(self) -> list[Any] | None:
        """The findings, if they are there."""
        with contextlib.suppress(MissingError, ValueError):
            return list(_adapter(self.kind).validate_json(self.scratch.read(self.path)))
        return None

    def write(self, findings: list[Any]) -> None:
        """Keep the findings, unless a part could not be read."""
        with contextlib.suppress(ValueError):  # A file name that is not Unicode cannot be JSON.
            if not any(isinstance(one, Problem) for one in findings):
                self.scratch.write(self.path, _adapter(self.kind).dump_json(findings), durable=False)


@functools.cache
def _adapter(kind: Any) -> TypeAdapter[list[Any]]:
    return TypeAdapter(list[kind])


@attrs.frozen
class Inspection:
    """One worker's share of a survey: a function to call on each of some parts.

    Parts of a table may come with the job that is to `encode` them, if their cells fit the types that it expects.
    """

    name: str
    look: Callable[[Part], Any]
    parts: Sequence[Part]
    note: Note
    encode: EncodeJob | None = None

    def run(self) -> list[Any]:
        """What the function found in each part, or the part's Problem."""
        findings = self._weigh_and_encode(self.encode) if self.encode else look_at_each(self.look, self.parts)
        self.note.write(findings)
        return findings

    def _weigh_and_encode(self, job: EncodeJob) -> list[Any]:
        assert isinstance(job.reader, TableReader)
        of_sample = self.note.read()
        findings, reader = (of_sample, job.reader) if of_sample else weigh_and_keep(job.reader, self.parts)
        with contextlib.suppress(ConfigError, DataError):  # Unless the types were wrong, `encode` will raise it again.
            if reader:
                encode_parts(attrs.evolve(job, reader=reader, waiting=0))
        return findings


Inspect = Callable[[str, list[Inspection]], list[list[Any]]]
"""Runs inspections in parallel, under a title, and gives their results in order."""


def inspect_on_workers(title: str, inspections: list[Inspection]) -> list[list[Any]]:
    """The `Inspect` of work that is no Prefect task."""
    return map_on_workers(title, Inspection.run, [(inspection,) for inspection in inspections])


@dataclass(frozen=True, kw_only=True)
class CachingSurveyor(Surveyor):
    """A `Surveyor` that keeps its findings in the scratch folder. `used` names the files that hold them.

    If it `may_put_off` inspections, a survey is only provisional once there are any in `put_off`.
    """

    inspect: Inspect
    scratch: Folder
    used: set[str] = field(default_factory=set)
    may_put_off: bool = False
    put_off: list[Inspection] = field(default_factory=list)

    def examine(
        self, title: str, look: Callable[[Part], T], kind: Any, parts: Sequence[Part], meanwhile: T | None = None
    ) -> list[T | Problem]:
        batches = [parts[run.start : run.stop] for run in batched([part.weight for part in parts])]
        keys = [key_of(READER_VERSION, look, [part.lasting for part in batch]) for batch in batches]
        notes = [Note(self.scratch, f"surveys/{key}.json", kind) for key in keys]
        self.used.update(note.path for note in notes)

        findings: list[Any] = [note.read() for note in notes]
        unknown = [at for at, found in enumerate(findings) if found is None]
        inspections = {
            at: Inspection(f"{number}/{len(unknown)}: {title.lower()}", look, batches[at], notes[at])
            for number, at in enumerate(unknown, start=1)
        }
        if meanwhile is not None and self.may_put_off:
            sample = {0, len(batches) - 1} if len(unknown) == len(batches) else set()
            large = [at for at in unknown if all(_SMALL_PART <= part.weight <= PART_BYTES for part in batches[at])]
            if later := [at for at in large if at not in sample]:
                self.put_off.extend(
                    inspections[at] for at in large
                )  # The sample too, so that all are encoded together.
            for at in later:
                findings[at] = [meanwhile] * len(inspections.pop(at).parts)
        for at, found in zip(inspections, self.inspect(title, list(inspections.values())), strict=True):
            findings[at] = found
        return [one for found in findings for one in found]
