"""Survey a source with the workers' help, and remember what they found in each part."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import attrs
from pydantic import TypeAdapter

from shardmill.errors import MissingError
from shardmill.ingest.scratch import READER_VERSION
from shardmill.records.hashes import key_of
from shardmill.sources.base import Problem
from shardmill.sources.parts import Part, batched
from shardmill.sources.surveyor import Surveyor, look_at_each
from shardmill.storage.folder import Folder

T = TypeVar("T")


@attrs.frozen
class Inspection:
    """One worker's share of a survey: a function to call on each of some parts."""

    name: str
    look: Callable[[Part], Any]
    parts: Sequence[Part]

    def run(self) -> list[Any]:
        """What the function found in each part, or the part's Problem."""
        return look_at_each(self.look, self.parts)


Inspect = Callable[[str, list[Inspection]], list[list[Any]]]
"""Runs inspections in parallel, under a title, and gives their results in order."""


@dataclass(frozen=True, kw_only=True)
class CachingSurveyor(Surveyor):
    """A `Surveyor` that keeps its findings in the scratch folder. `used` names the files that hold them."""

    inspect: Inspect
    scratch: Folder
    used: set[str] = field(default_factory=set)

    def examine(self, title: str, look: Callable[[Part], T], kind: Any, parts: Sequence[Part]) -> list[T | Problem]:
        """What `look` finds in each part. `kind` is the type of a finding, by which it is stored as JSON."""
        adapter: TypeAdapter[list[Any]] = TypeAdapter(list[kind])
        batches = [parts[run.start : run.stop] for run in batched([part.weight for part in parts])]
        keys = [key_of(READER_VERSION, look, [part.lasting for part in batch]) for batch in batches]
        paths = [f"surveys/{key}.json" for key in keys]
        self.used.update(paths)

        findings = {}
        for path in paths:
            with contextlib.suppress(MissingError, ValueError):
                findings[path] = adapter.validate_json(self.scratch.read(path))
        unknown = {path: batch for path, batch in zip(paths, batches, strict=True) if path not in findings}
        inspections = [
            Inspection(f"{number}/{len(unknown)}: {title.lower()}", look, batch)
            for number, batch in enumerate(unknown.values(), start=1)
        ]
        for path, found in zip(unknown, self.inspect(title, inspections), strict=True):
            findings[path] = found
            with contextlib.suppress(ValueError):  # A file name that is not Unicode cannot be JSON.
                if not any(isinstance(one, Problem) for one in found):
                    self.scratch.write(path, adapter.dump_json(found), durable=False)
        return [one for path in paths for one in findings[path]]
