"""Split by time: the latest records are test, and those before them validation.

    ── time ──────────────────────────────────────────────→
    version 1    train            | validation | test
    version 2    train                      | validation | test

As records arrive the boundaries move forward. A record passes from test toward train, and never back.
"""

import numpy as np

from shardmill.errors import DataError
from shardmill.schema.splits import NO_SPLIT, TEST, TRAIN, VALIDATION


def splits_by_time(times: np.ndarray, earlier: np.ndarray, shares: dict[int, float], column: str) -> np.ndarray:
    """Each item's split. Items of one moment stay together, so a split comes only as near to its share as that lets."""
    moments, counts = np.unique(times, return_counts=True)
    from_moment_on = np.cumsum(counts[::-1])[::-1]
    wanted = [split for split in (TEST, VALIDATION) if shares.get(split)]
    if len(times) and len(moments) <= len(wanted):
        setting = "split.validation=0" if len(moments) > 1 else "split.time=none"
        raise DataError(
            f"split.time: {column} has {len(moments)} different values, too few for {len(wanted) + 1} splits. "
            f"Choose a finer column, or set {setting}."
        )

    splits, end, share_so_far = np.full(len(times), TRAIN, np.int8), len(moments), 0.0
    for done, split in enumerate(wanted if len(times) else []):
        share_so_far += shares[split]
        first = len(wanted) - done  # Each split before this one keeps a moment.
        misses = np.abs(from_moment_on[first:end] - share_so_far * len(times))
        end = first + int(misses.argmin())
        splits[(splits == TRAIN) & (times >= moments[end])] = split
    return np.where(earlier == NO_SPLIT, splits, np.minimum(splits, earlier))
