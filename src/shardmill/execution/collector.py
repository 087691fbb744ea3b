"""Python's garbage collector and the allocator, tuned for processes that import much and then work on arrays."""

import atexit
import gc


def collect_seldom() -> None:
    """Spare the collector's runs during the imports, hundreds at its default threshold, and its last ones at exit.

    Those last ones walk every imported object, which takes longer than many a command's own work.
    """
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


def reuse_freed_memory() -> None:
    """Have glibc keep the pages of freed arrays for the next ones, since fresh pages must be cleared first.

    It keeps up to twice the size of the largest block that it has seen freed, and counts no block above 32 MB.
    """
    bytes(31 << 20)
