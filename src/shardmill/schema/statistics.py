"""What is known about the values of one feature."""

from shardmill.schema.stored import Stored


class FeatureStatistics(Stored):
    """For text and bytes, the range and mean are of the size in bytes. `lengths` is a list's shortest and longest."""

    values: int = 0
    nulls: int = 0
    minimum: int | float | None = None
    maximum: int | float | None = None
    mean: float | None = None
    deviation: float | None = None
    common: tuple[tuple[str, int], ...] = ()
    lengths: tuple[int, int] | None = None
