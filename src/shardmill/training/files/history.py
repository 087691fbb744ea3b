"""A run's history: the scores of each epoch, on the train split and, with a prefix, on the validation split."""

import math
import struct
import time
from collections.abc import Mapping, Sequence

import numpy as np

from shardmill.records.encode import field_header
from shardmill.records.framing import frame_header, masked_crc
from shardmill.records.varints import varint
from shardmill.targets.predictions import lead

Epoch = Mapping[str, float]


def curves(history: Sequence[Mapping[str, float | None]]) -> dict[str, dict[str, list[float]]]:
    """For each metric and split, its score in every epoch. One that some epoch lacks is left out."""
    found: dict[str, dict[str, list[float]]] = {}
    for key in history[0] if history else ():
        scores = [score for epoch in history if (score := epoch.get(key)) is not None]
        if len(scores) == len(history):
            metric = key.removeprefix("validation_")
            found.setdefault(metric, {})["train" if metric == key else "validation"] = scores
    return found


def event_file(scores: Mapping[str, Sequence[float]]) -> bytes:
    """Each metric's curve as TensorBoard reads it: a TFRecord file of `Event`s, of which the first names the format.

    Event   09 time   10 step   2A summary ( 0A value ( 0A tag   42 tensor   4A metadata ) )
    """

    def field(tag: bytes, data: bytes) -> bytes:
        return field_header(len(data), tag) + data

    start = b"\x09" + struct.pack("<d", time.time())
    as_scalar = field(b"\x4a", field(b"\x0a", field(b"\x0a", b"scalars")) + b"\x20\x01")  # Its plugin and data class.
    events = [start + field(b"\x1a", b"brain.Event:2")]
    for metric, curve in scores.items():
        for epoch, score in enumerate(curve, start=1):
            tensor = b"\x08\x01\x12\x00" + field(
                b"\x2a", np.array(score, "<f4").tobytes()
            )  # A float32 with no dimensions.
            value = field(b"\x0a", f"epoch_{metric}".encode()) + field(b"\x42", tensor) + as_scalar
            events.append(start + b"\x10" + varint(epoch) + field(b"\x2a", field(b"\x0a", value)))
    return b"".join(frame_header(len(event)) + event + struct.pack("<I", masked_crc(event)) for event in events)


def is_better(epoch: Epoch, other: Epoch, metric: str) -> bool:
    """Whether an epoch has the better validation score. The lower loss settles a tie, or the lack of a score.

    Where there is no loss either, as for boxes and masks, the later epoch is taken.
    """
    key = f"validation_{metric}"
    ahead = lead(metric, epoch[key], other[key]) if key in epoch and key in other else 0
    return ahead > 0 or (ahead == 0 and epoch.get("validation_loss", 0) < other.get("validation_loss", math.inf))
