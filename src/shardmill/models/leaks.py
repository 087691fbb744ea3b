"""Find a column that gives the label away."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.models.profile import Profile
from shardmill.schema.notice import Notice
from shardmill.targets.base import TrainableTarget

_FEWEST_RECORDS = 30


def label_leaks(sample: pa.Table | None, profile: Profile, target: TrainableTarget) -> list[Notice]:
    """A warning for each of a model's columns that alone tells the label of nearly every record of the sample."""
    if sample is None or len(sample) < _FEWEST_RECORDS or pa.types.is_nested(sample["label"].type):
        return []
    labels, notices = sample["label"].to_numpy(), []
    for column in profile.inputs:
        if column.role == "words" or column.width is not None:
            continue
        values = pc.rank(sample[column.name], tiebreaker="dense").to_numpy().astype(np.int64)
        if target.is_given_away(values, labels):
            message = (
                f"The column {column.name} alone gives the label away. If it is not known at the time of a prediction, "
                "the scores are too good to be true: leave it out with train.exclude."
            )
            notices.append(Notice(code="label_leak", message=message))
    return notices
