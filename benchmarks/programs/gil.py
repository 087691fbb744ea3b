"""The share of the feed's processor time that holds the GIL. Run as `gil.py STORE SECONDS AUGMENT...`; prints JSON."""

import ctypes
import json
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path

import shardmill


def sampler():
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            ["cc", "-shared", "-fPIC", "-o", f"{folder}/gil.so", Path(__file__).with_suffix(".c")], check=True
        )
        return ctypes.CDLL(f"{folder}/gil.so")


def share(library, work, seconds):
    """Of `work`, which is repeated for so many seconds of processor time."""
    samples, held = (ctypes.c_long.in_dll(library, name) for name in ("samples", "held"))
    samples.value = held.value = 0
    until = time.process_time() + seconds
    library.sample_every(ctypes.c_long(1000))
    while time.process_time() < until:
        work()
    library.sample_every(ctypes.c_long(0))
    return held.value / samples.value


if __name__ == "__main__":
    store, seconds, *augment = sys.argv[1:]
    library, zeros = sampler(), bytes(10**7)
    assert share(library, lambda: sum(range(10**5)), 0.3) > 0.95, "Python's own work must count"
    assert share(library, lambda: zlib.crc32(zeros), 0.3) < 0.05, "work that releases the GIL must not"
    batches = shardmill.open_dataset("bench", store).batches(image_size=224, augment=augment)
    next(iter(batches))
    print(json.dumps(share(library, lambda: sum(1 for _ in batches), float(seconds))))
