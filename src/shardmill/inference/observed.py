"""What is noticed while a model is used. That of work which was done apart adds up."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from shardmill.inference.unseen import UnseenValues
from shardmill.schema.notice import Notice, WarningCode
from shardmill.watch.drift import BinCounter


def of_rejects(rejected: Sequence[Mapping[str, str | None]], fate: str) -> list[Notice]:
    """The warning about the items that could not be read, if there are any. `fate` is what became of them."""
    if not rejected:
        return []
    first = "{source}: {reason}".format(**rejected[0]).rstrip(".")
    message = f"{len(rejected):,} of the items could not be read, and {fate}. The first is {first}."
    return [Notice(code=WarningCode.REJECTED, message=message)]


@dataclass
class Observed:
    """The `count` of the answers, the rejects, and what the warnings are made from."""

    unseen: UnseenValues
    tally: BinCounter
    count: int = 0
    rejected: list[dict[str, str]] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)
    filled: set[str] = field(default_factory=set)
    """The inputs that have given an item or a reject."""
    right: float | None = None
    """How many of the answers are right, by the model's own probabilities."""
    id_name: str | None = None
    labelled: bool = False
    longest_ms: int = 0

    def note(self, notices: list[Notice]) -> None:
        """Take in those that are new."""
        self.notices += [notice for notice in notices if notice not in self.notices]

    def absorb(self, later: "Observed") -> None:
        """Add what was observed on the items that follow."""
        self.unseen.absorb(later.unseen)
        self.tally.absorb(later.tally)
        self.count += later.count
        self.rejected += later.rejected
        self.note(later.notices)
        self.filled |= later.filled
        self.right = self.right if later.right is None else (self.right or 0) + later.right
        self.id_name, self.labelled = self.id_name or later.id_name, self.labelled or later.labelled
        self.longest_ms = max(self.longest_ms, later.longest_ms)
