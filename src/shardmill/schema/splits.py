"""The splits. In arrays and parts, a split is its position in `ALL_SPLITS`."""

SPLITS = ("train", "validation", "test")
"""The splits that every version has, though they may be empty."""

ALL_SPLITS = (*SPLITS, "unlabelled")
"""The fourth holds records that came without labels. A version has it only if there are any."""

TRAIN, VALIDATION, TEST, UNLABELLED = range(4)
NO_SPLIT = -1
