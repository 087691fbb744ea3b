"""Time whole processes, and watch their memory."""

import contextlib
import itertools
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

import psutil

HERE = Path(__file__).parent
ROUNDS = int(os.environ.get("ROUNDS", 3))
WORK = Path(os.environ.get("BENCH_DIR", HERE.parent / ".tools" / "bench")).absolute()
STORE, CACHE = WORK / "store", WORK / "cache"
SHRUNK = ("--set", "image.size=128")
ALL_TRAIN = ("--set", "split.validation=0", "--set", "split.test=0")


class Watch:
    """The peak resident memory of a process and its children together, and of the process alone."""

    def __init__(self, process):
        self.peak = self.own_peak = 0
        self._process, self._done = process, threading.Event()

    def _sample(self):
        while not self._done.wait(0.05):
            with contextlib.suppress(psutil.Error):
                sizes = [one.memory_info().rss for one in (self._process, *self._process.children(recursive=True))]
                self.peak, self.own_peak = max(self.peak, sum(sizes)), max(self.own_peak, sizes[0])

    def __enter__(self):
        threading.Thread(target=self._sample, daemon=True).start()
        return self

    def __exit__(self, *error):
        self._done.set()


class Cores(Watch):
    """How the processor time of a process and its children divides.

    `alone` is the share that passes while no second thread or process is ready to run, which more cores cannot shorten.
    `own` is the share of the process itself, on however many threads, which no other machine could take.
    """

    def _sample(self):
        self._alone = self._own = self._total = 0
        family = [self._process]
        for turn in itertools.count():
            if self._done.wait(0.005):
                return
            with contextlib.suppress(psutil.Error, OSError):
                if turn % 10 == 0:  # Finding children takes longer than all the rest.
                    family = [self._process, *self._process.children(recursive=True)]
                family = [one for one in family if one.is_running()]
                ready, times = sum(map(_ready_threads, family)), [one.cpu_times() for one in family]
                total = max(self._total, sum(sum(one[:4]) for one in times))  # With those of the children that ended.
                self._alone += (total - self._total) * (ready <= 1)
                self._own, self._total = sum(times[0][:2]) if times else self._own, total

    @property
    def alone(self):
        return self._alone / self._total

    @property
    def own(self):
        return self._own / self._total


def _ready_threads(process):
    """Those that run or wait for a core. One that waits for the GIL, a lock or the disk is not ready."""
    states = (file.read_bytes().rpartition(b") ")[2] for file in Path(f"/proc/{process.pid}/task").glob("*/stat"))
    return sum(state.startswith(b"R") for state in states)


class Ran(NamedTuple):
    seconds: float
    output: bytes
    memory: Watch | None
    cores: Cores | None = None

    @property
    def json(self):
        return json.loads(self.output.splitlines()[-1])


def run(*command, watch=False, cores=False, **environment):
    """Watching costs a little time, so rounds that are set against a baseline go without."""
    os.sync()  # What an earlier round left unwritten must not slow this one.
    started = time.perf_counter()
    process = psutil.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=os.environ | environment
    )
    with (
        Watch(process) if watch else contextlib.nullcontext() as watched,
        Cores(process) if cores else contextlib.nullcontext() as divided,
    ):
        output, errors = process.communicate()
    assert process.returncode == 0, errors.decode()
    return Ran(time.perf_counter() - started, output, watched, divided)


def program(name, *arguments, python=sys.executable, **options):
    path = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
    return run(python, HERE / "programs" / f"{name}.py", *arguments, PYTHONPATH=path, **options)


def shardmill(*arguments, store=STORE, **options):
    return run(Path(sys.executable).with_name("shardmill"), *arguments, "--json", "--store", store, **options)


def clear(*folders):
    for folder in folders or (STORE, CACHE):
        shutil.rmtree(folder, ignore_errors=True)


def ingest(source, *flags, fresh=True, **options):
    if fresh:
        clear()
    ran = shardmill("ingest", source, "--direct", "--name", "bench", *flags, **options)
    assert ran.json["duplicates"]["count"] == ran.json["rejected"]["count"] == 0
    return ran


def serial_share(source, *flags, **options):
    """The `Cores` of one more ingest. It has four workers, so that one which waits for the disk leaves others ready."""
    return ingest(source, *flags, "--workers", 4, cores=True, **options).cores


def alternately(*ways, rounds=ROUNDS):
    """Each way's seconds. They take turns, so that a change in the machine's speed hits all alike."""
    return list(zip(*([way().seconds for way in ways] for _ in range(rounds)), strict=True))


def feeds(*ways, ours="ours", store=STORE, source="", rounds=ROUNDS, **environment):
    """The memory of Shardmill's feed above its imports, and a function from a way and a key to its seconds."""
    found = program("feeds", store, source, rounds, ours, *ways, **environment).json
    return found["memory"], lambda way, key="seconds": [epoch[key] for epoch in found["epochs"][way]]


def photo_epochs(*ways, rounds=ROUNDS):
    """The seconds of each way of `programs/photos.py`, which is given with its store."""
    return program("photos", rounds, *(f"{way}:{store}" for way, store in ways)).json
