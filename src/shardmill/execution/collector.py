"""Python's garbage collector, tuned for processes that import much and then work on arrays."""

import atexit
import gc


def collect_seldom() -> None:
    """Spare the collector's runs during the imports, hundreds at its default threshold, and its last ones at exit.

    Those last ones walk every imported object, which takes longer than many a command's own work.
    """
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
