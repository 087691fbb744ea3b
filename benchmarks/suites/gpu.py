"""The feed on one to all cores, and a ResNet-50 that trains from it. Without a GPU both are small."""

import os
import sys
import tempfile
import time
from contextlib import closing
from itertools import islice, repeat
from statistics import median
from typing import NamedTuple

import keras
import made_up_photos
import rows

from shardmill import Config
from shardmill.config.resolve import usable_cores
from shardmill.feed.feed import Feed
from shardmill.feed.request import Request
from shardmill.models.card import Card
from shardmill.models.objectives.registry import objective_of
from shardmill.models.profile import Profile
from shardmill.storage.locations import open_folder
from shardmill.training.backends.criterion import Criterion
from shardmill.training.backends.registry import backend_of
from shardmill.training.fit.batches import on_devices
from shardmill.training.fit.feeding import partitions_for
from shardmill.training.fit.in_flight import InFlight

ROUNDS = int(os.environ.get("ROUNDS", 3))
AUGMENT = ("resized_crop", "flip")


class Size(NamedTuple):
    """`batch` is for each device. A round takes `warm_up` steps, which use up what is read ahead, and times `steps`."""

    photos: int
    side: int
    batch: int
    warm_up: int
    steps: int


FULL, SMALL = Size(8192, 224, 128, 20, 200), Size(512, 64, 4, 2, 6)


def feed_speed(open_feed, photos):
    cores = usable_cores()
    print("| Threads | Photos a second, at 224 px | For each thread |\n|---|---|---|")
    for threads in sorted({cores, *(2**power for power in range(cores.bit_length()))}):
        seconds = []
        for _ in range(ROUNDS):
            started = time.perf_counter()
            assert sum(len(images) for images, _ in open_feed(128, 224, 1, threads).batches()) == photos
            seconds.append(time.perf_counter() - started)
        rate = photos / median(seconds)
        print(f"| {threads} | {rate:,.0f} | {rate / threads:,.0f} |", flush=True)


def resnet_step(backend, manifest, side):
    """The step of `shardmill train`, with the precision and the compiling that it would choose."""
    described = {name: getattr(manifest, name) for name in ("classes", "layout", "format", "reading", "settings")}
    objective = objective_of(Card(model="resnet", image_shape=(side, side, 3), profile=Profile(), **described))
    devices = backend.devices
    keras.config.set_dtype_policy(devices.half if devices.fast_half else "float32")
    with backend.scope():
        image = keras.Input((side, side, 3), dtype="uint8")
        trunk = keras.applications.ResNet50(False, weights=None, input_shape=(side, side, 3), pooling="avg")
        scores = keras.layers.Dense(made_up_photos.CLASSES)(trunk(keras.layers.Rescaling(1 / 255)(image)))
        model, optimizer = keras.Model(image, objective.last_layer(scores)), keras.optimizers.Adam(1e-4)
        if model.compute_dtype == "float16":
            optimizer = backend.loss_scaled(optimizer)
        optimizer.build(model.trainable_weights)
    criterion = Criterion(model, objective)
    return criterion, backend.step(criterion, optimizer, xla=devices.are_gpus and devices.count == 1)


def train_speed(open_feed, backend, manifest, size):
    criterion, step = resnet_step(backend, manifest, size.side)
    batch_size = size.batch * backend.devices.count

    def from_shards():
        return closing(on_devices(open_feed(batch_size, size.side, epochs=1000).batches(), criterion, backend))

    def seconds(batches):
        """From the end of the last step that warms up to the end of the last one, as the loop drives them."""
        finished = []
        with closing(InFlight()) as in_flight:
            for batch in islice(batches, size.warm_up + size.steps):
                now = time.perf_counter()
                in_flight.add(step(batch), now, now)
                finished += in_flight.finished()
            finished += in_flight.drained()
        assert all(one.sums[2] == batch_size for one in finished)
        return sum(one.seconds for one in finished[size.warm_up :])

    with from_shards() as batches:
        kept = next(batches)
    fed, resident = [], []
    for _ in range(ROUNDS):
        resident.append(seconds(repeat(kept)))
        with from_shards() as batches:
            fed.append(seconds(batches))
    work = f"{size.steps} steps of a ResNet-50 on {batch_size} photos at {size.side} px; one batch kept on the device"
    rows.header()
    rows.slower(work, fed, resident, 1.05 if size is FULL else None)
    rates = (size.steps * batch_size / median(way) for way in (fed, resident))
    print("\nThat is {:,.0f} photos a second against {:,.0f}".format(*rates), end="")
    print(f", in {criterion.model.dtype_policy.name}, {'with' if step.xla else 'without'} XLA.")


def main(wanted):
    if unknown := set(wanted) - {"feed", "train"}:
        sys.exit(f"There is no benchmark {unknown.pop()}. There are: feed, train.")
    config = Config()
    backend = backend_of(config.train)
    size = FULL if backend.devices.are_gpus else SMALL
    print(f"{backend.devices.name}, {usable_cores()} cores, Keras {keras.__version__} on {keras.config.backend()}.")
    if size is SMALL:
        print(backend.devices.warning or "There is no GPU, so this is small, and shows only that it runs.")
    with tempfile.TemporaryDirectory(prefix="shardmill-") as directory:
        folder = open_folder(directory)
        manifest = made_up_photos.write_version(folder, size.photos)
        print(f"The photos have {manifest.statistics['image'].mean / 1000:.0f} kB each.\n")

        def open_feed(batch_size, side, epochs, threads=None):
            options = {"image_size": side, "epochs": epochs, "augment": AUGMENT, "partitions": partitions_for(1)}
            request = Request("train", batch_size, shuffle=True, drop_remainder=True, **options)
            return Feed(folder, manifest, request, config, decoders=threads)

        if "feed" in wanted:
            feed_speed(open_feed, size.photos)
            print()
        if "train" in wanted:
            train_speed(open_feed, backend, manifest, size)
