"""The splits. In arrays, a split is its position in `SPLITS`."""

SPLITS = ("train", "validation", "test")
