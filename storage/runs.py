"""What the store keeps about training: runs, verdicts and promotions."""

import math
import re
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from shardmill.schema.notice import Notice
from shardmill.schema.stored import Stored
from shardmill.storage.manifest import Document

RUN_ID = re.compile(r"(?P<dataset>.+)-v(?P<version>\d+)-(?P<key>[0-9a-f]{8})(?:-\d+)?")

TOO_FEW = "too few to tell"
"""What is said of a score on a handful of records, or on one or two groups."""

StoredScore = Annotated[float | None, AfterValidator(lambda score: score if math.isfinite(score or 0) else None)]
"""None where there is no score, since JSON has neither NaN nor infinity."""


class ScoredRecords(Stored):
    """How many of a split's records a run was scored on, and how many were left out since it had trained on them."""

    records: int
    left_out: int


class Importance(Stored):
    """How much a model's error rises when a column is shuffled."""

    column: str
    score: float


class Run(Document):
    """A finished run. It is written last, so a run is finished exactly when this file is there, and never changes.

    `metrics`, their 95% `intervals` and `scored` are by split. `best_by`, or else `metric`, chose the best epoch.
    `trained_since` is the oldest version that the weights, or any that they started from, trained on.
    `features` is the key of the stored features that its head reads, and `embedded` how many records it had to put
    through a frozen backbone for them. `chosen` has the user's train and retrain settings by dotted key, and is read
    through `DatasetStore.chosen_for`. Of two classes, the `positive_class` is answered from the `threshold` on.
    `new_leaks` are the columns that came to give the label away, and that nobody has accepted. `too_few` names the
    splits whose records, or groups, are too few for a score to tell anything. `revision` is the commit of its backbone,
    or the checksum of a folder's weights.
    """

    run: str
    dataset: str
    version: int
    finished: str
    model: str
    revision: str | None = None
    seed: int
    device: str
    epochs: int
    best_epoch: int
    seconds: float
    input_wait: float
    metrics: dict[str, dict[str, StoredScore]]
    history: tuple[dict[str, StoredScore], ...]
    libraries: dict[str, str]
    notes: tuple[str, ...]
    files: tuple[str, ...]
    metric: str
    intervals: dict[str, dict[str, tuple[float, float]]] = Field(default_factory=dict)
    scored: dict[str, ScoredRecords] = Field(default_factory=dict)
    trained_since: int
    features: str | None = None
    embedded: int = 0
    chosen: dict[str, Any] | None = None
    best_by: str | None = None
    positive_class: str | None = None
    threshold: float | None = None
    new_leaks: tuple[str, ...] = ()
    too_few: tuple[str, ...] = ()
    importance: tuple[Importance, ...] = ()
    warnings: tuple[Notice, ...] = ()

    @property
    def versions_seen(self) -> range:
        """The versions that its weights may have trained on."""
        return range(self.trained_since, self.version + 1)

    @property
    def held_out_split(self) -> str:
        """The split whose scores stand for it."""
        return "test" if "test" in self.metrics else "validation"


class SliceScore(Stored):
    """Both models' scores on those of the records called `on` that have one value in a column."""

    on: str
    column: str
    value: str
    records: int
    metric: str
    candidate: StoredScore
    promoted: StoredScore
    tolerance: StoredScore


class Verdict(Document):
    """Whether a run replaced the model in use, and why.

    For each set of records, `scores` has their number, the candidate's score, the promoted model's, and the tolerance.
    `chosen` has the user's retrain settings by dotted key, which need not be those that the run was trained under.
    It `waits` if only a person can tell, and is `accepted` if it takes a change as meant, after which earlier models
    and labels no longer count. `earlier` are the models from before that the next candidate is held to.
    """

    run: str
    against: str | None
    promoted: bool
    reason: str
    metric: str
    settings: dict[str, Any]
    scores: dict[str, dict[str, StoredScore]]
    waits: bool = False
    accepted: bool = False
    earlier: tuple[str, ...] = ()
    slices: tuple[SliceScore, ...] = ()
    chosen: dict[str, Any] = Field(default_factory=dict)
    warnings: tuple[Notice, ...] = ()

    @property
    def outcome(self) -> str:
        """What was decided, in a few words."""
        return "promoted" if self.promoted else "waits for you" if self.waits else "not promoted"


class Promotion(Document):
    """A run going into use. The last one names the model in use."""

    run: str
    replaced: str | None
    at: str
    reason: str
