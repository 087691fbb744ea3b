"""Python's garbage collector, tuned for processes that import much and then work on arrays."""

import gc


def collect_seldom() -> None:
    """At its default of 700 new objects, the collector runs hundreds of times during the imports."""
    gc.set_threshold(200_000)
