"""Survey a source in this process."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from shardmill.errors import DataError
from shardmill.schema.reading import Column, Reading
from shardmill.schema.settings import Config
from shardmill.sources.base import Earlier, Problem
from shardmill.sources.parts import Part

T = TypeVar("T")
_MANY_PARTS = 16


class JointLook(ABC):
    """A look that is quicker at many small parts together than at one after another."""

    @abstractmethod
    def together(self, parts: Sequence[Part]) -> list[Any]:
        """What it finds in each part."""


def look_at_each(look: Callable[[Part], T], parts: Sequence[Part]) -> list[T | Problem]:
    """What `look` finds in each part, or the Problem that stopped it."""
    if isinstance(look, JointLook) and len(parts) >= _MANY_PARTS:
        with contextlib.suppress(DataError):  # One by one, it shows which part is at fault.
            return look.together(parts)
    answers: list[T | Problem] = []
    for part in parts:
        try:
            answers.append(look(part))
        except DataError as error:
            answers.append(Problem(part.name, str(error), part.weight))
    return answers


@dataclass(frozen=True)
class PlainSurveyor:
    """A `Surveyor` that looks at each part in this process, and remembers nothing."""

    config: Config
    earlier_reading: Reading
    needs_labels: bool = True
    former_schemas: tuple[tuple[Column, ...], ...] = ()
    earlier: Earlier | None = None

    def examine(self, title: str, look: Callable[[Part], T], kind: Any, parts: Sequence[Part]) -> list[T | Problem]:
        return look_at_each(look, parts)
