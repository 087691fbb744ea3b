"""Time whole processes, watch their memory, and print a row of results."""

import contextlib
import os
import statistics
import subprocess
import threading
import time

import psutil


class Watch:
    """The peak of the resident memory of a process and all its children, added up."""

    def __init__(self, process):
        self.peak, self._process, self._done = 0, process, threading.Event()

    def _sample(self):
        while not self._done.wait(0.05):
            with contextlib.suppress(psutil.Error):
                family = [self._process, *self._process.children(recursive=True)]
                self.peak = max(self.peak, sum(member.memory_info().rss for member in family))

    def __enter__(self):
        threading.Thread(target=self._sample, daemon=True).start()
        return self

    def __exit__(self, *error):
        self._done.set()


def run(*command, watch=False, **environment):
    """Seconds, standard output and peak memory. Watching costs time, so timed rounds go without."""
    os.sync()  # What an earlier round left unwritten must not slow this one.
    started = time.perf_counter()
    process = psutil.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=os.environ | environment
    )
    with Watch(process) if watch else contextlib.nullcontext() as watched:
        output, errors = process.communicate()
    assert process.returncode == 0, errors.decode()
    return time.perf_counter() - started, output, watched and watched.peak


def _spread(seconds):
    return f"{statistics.median(seconds):.2f} s ({min(seconds):.2f}–{max(seconds):.2f})"


def row(work, ours, baseline, target):
    """`target` is the least ratio of the baseline's time to ours."""
    ratio = statistics.median(baseline) / statistics.median(ours)
    goal = f"{target:.3g}" + ("" if ratio >= target else ", missed")
    print(f"| {work} | {_spread(ours)} | {_spread(baseline)} | {ratio:.2f} | {goal} |", flush=True)


def memory_row(work, peak, limit):
    print(
        f"| {work} | {peak / 1e6:,.0f} MB | | | under {limit / 1e6:,.0f} MB{'' if peak < limit else ', missed'} |",
        flush=True,
    )
