"""Time epochs of photos at 224 px, in alternating rounds. Run as `photos.py ROUNDS WAY:STORE...`.

Prints a list of seconds for each way, as JSON.
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from simplejpeg import decode_jpeg

import shardmill
from shardmill.config.resolve import usable_cores

BATCH, SIDE, AUGMENT = 128, 224, ("resized_crop", "flip", "colour")


def plain(data, augment=()):
    return lambda: sum(len(images) for images, _ in data.batches("train", BATCH, image_size=SIDE, augment=augment))


def augmented(data):
    return plain(data, AUGMENT)


def decoding_alone(data):
    """The JPEGs are in memory, and there is no reading, checking, shuffling, scaling or batching."""
    jpegs, threads = [record["image"] for record in data.records("train")], usable_cores()

    def decode(thread):
        return sum(decode_jpeg(jpeg).size > 0 for jpeg in jpegs[thread::threads])

    def epoch():
        with ThreadPoolExecutor(threads) as pool:
            return sum(pool.map(decode, range(threads)))

    return epoch


def timer(way, store):
    data = shardmill.open_dataset("bench", store)
    epoch = globals()[way](data)

    def seconds():
        started = time.perf_counter()
        assert epoch() == data.count("train")
        return time.perf_counter() - started

    next(iter(data.batches(image_size=SIDE)))  # Imports are not timed.
    return seconds


if __name__ == "__main__":
    timers = [timer(*argument.split(":", 1)) for argument in sys.argv[2:]]
    print(json.dumps(list(zip(*([one() for one in timers] for _ in range(int(sys.argv[1]))), strict=True))))
