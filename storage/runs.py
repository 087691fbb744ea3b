"""What the store keeps about training: runs, verdicts and promotions."""

import re
from typing import Any

from shardmill.storage.manifest import Document

RUN_ID = re.compile(r"(?P<dataset>.+)-v(?P<version>\d+)-(?P<key>[0-9a-f]{8})(?:-\d+)?")


class Run(Document):
    """Written last, so a run is finished exactly when this file is there."""

    run: str
    dataset: str
    version: int
    finished: str
    model: str
    seed: int
    device: str
    epochs: int
    best_epoch: int
    seconds: float
    input_wait: float
    metrics: dict[str, dict[str, float]]
    history: tuple[dict[str, float], ...]
    libraries: dict[str, str]
    notes: tuple[str, ...]
    files: tuple[str, ...]


class Verdict(Document):
    """`scores` maps each set of records to the candidate's score and the promoted model's."""

    run: str
    against: str | None
    promoted: bool
    reason: str
    metric: str
    settings: dict[str, Any]
    scores: dict[str, dict[str, float]]


class Promotion(Document):
    run: str
    replaced: str | None
    at: str
    reason: str
