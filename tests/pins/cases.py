"""The pinned datasets, and how their shards, splits and batches are read. The tests and `record.py` share it."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from support.data import numbers_in, write

from pins import inputs

FIXTURES = Path(__file__).parents[1] / "fixtures" / "release-0.1.0"
FORMAT_2 = FIXTURES.with_name("format-2")
SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class Case:
    """A source that grows: `counts` has its size in each version, and `identify` names one of its records."""

    file: str
    write: Callable
    counts: tuple[int, ...]
    identify: Callable
    flags: tuple[str, ...] = ()

    @property
    def name(self):
        return Path(self.file).stem

    def arguments(self, folder, count):
        """Write the source, and give what `ingest` or `retrain` takes to read it."""
        return (self.write(folder / self.file, count), "--name", self.name, "--direct", *self.flags)

    def members(self, data):
        return {split: sorted(map(self.identify, data.records(split))) for split in SPLITS}


def by_name(*cases):
    return {case.name: case for case in cases}


def settings(*pairs):
    return tuple(word for pair in pairs for word in ("--set", pair))


def digit_number(record):
    return int.from_bytes(record["image_raw"][:2], "big")


def png_number(record):
    return record["image"][49]  # Where `inputs.png` puts the first byte of pixels.


def review_number(record):
    return int(record["text"].split()[1].rstrip(":"))


VISITS = ("--label", "outcome", *settings("source.id=id", "split.group=patient"))
CONVERTED = by_name(
    Case("digits", inputs.digits, (400, 500), digit_number, settings("shards.target_mb=0.1")),
    Case("photos", inputs.photos_with_a_copy, (50, 80), png_number),
    Case("visits.csv", inputs.visits, (120, 160), lambda record: record["id"], VISITS),
    Case(
        "prices.csv",
        inputs.prices,
        (80,),
        lambda record: record["label"],
        ("--label", "price", *settings("split.seed=7")),
    ),
    Case("reviews", inputs.reviews, (40,), review_number),
    Case("scans.parquet", inputs.scans, (40,), png_number),
)
STORED = by_name(
    Case("photos", inputs.photos, (40,), png_number),
    Case("visits.csv", inputs.visits, (120, 160), lambda record: record["id"], VISITS),
    Case("scans.parquet", inputs.credited_scans, (30,), png_number),
)

TRAINED = {"photos": ("--model", "softmax", *settings("train.batch_size=8")), "visits": ("--epochs", 12)}
"""The settings of the store's promoted models."""
KILLED = ("train", "photos", "--direct", "--model", "softmax", "--epochs", 8, *settings("train.batch_size=3"))
"""The command of the store's unfinished run."""

SHRUNK = settings("image.size=8")
STORED_2 = by_name(
    Case("photos", inputs.photos, (30,), png_number),
    Case("visits.csv", inputs.visits, (160, 140), lambda record: record["id"], VISITS),
    Case("listed", inputs.listed, (30,), png_number),
    Case("boxes", inputs.boxes, (20,), png_number),
    Case("reviews", inputs.reviews, (20,), review_number),
    Case("small", inputs.photos, (30,), lambda record: record["source"], SHRUNK),
    Case("scans.parquet", inputs.numbered_scans, (30,), lambda record: record["number"], SHRUNK),
)
"""The store of format 2. The second version of `visits` withdraws rows."""
SHRUNK_BY_PILLOW = ("small", "scans")
TRAINED_2 = {
    "photos": TRAINED["photos"],
    "small": TRAINED["photos"],
    "visits": ("--epochs", 12, *settings("retrain.warm_start=true", "retrain.floor=0.5")),
}

FEEDS = {
    "two epochs": ("digits@1", {"epochs": 2}),
    "another seed": ("digits@1", {"seed": 5}),
    "a small window": ("digits@1", {"window": 40, "epochs": 2}),
    "the first worker of two": ("digits@1", {"worker": (0, 2), "window": 40}),
    "the second worker of two": ("digits@1", {"worker": (1, 2), "window": 40, "drop_remainder": True}),
    "a start in the second epoch": ("digits@1", {"start_step": 9, "epochs": 2, "window": 40}),
    "no shuffle": ("digits@2", {"split": "test"}),
    "two cohorts": ("digits@2", {"window": 40, "epochs": 2}),
    "two cohorts and a worker": ("digits@2", {"window": 40, "worker": (1, 2), "start_step": 1}),
    "photos": ("photos@2", {"window": 16, "epochs": 2, "image_size": (12, 16)}),
    "a table": ("visits@2", {"window": 16, "epochs": 2}),
}


def shard_checksums(data):
    """A shard is named for its checksum."""
    return {split: [Path(shard).stem for shard in data.shards(split)] for split in SPLITS}


def batches(data, arguments):
    """The numbers of the records in each batch."""
    numbers = {
        "digits": numbers_in,
        "photos": lambda images: images[:, 0, 0, 0].tolist(),
        "visits": lambda columns: columns["id"].tolist(),
    }[data.name]
    return [numbers(batch) for batch, _ in data.feed(batch_size=50, **arguments).as_numpy_iterator()]


def unseen(name, folder):
    """A few inputs to predict, which the models were not trained on."""
    if name != "visits":
        return [write(folder / f"{colour}.png", inputs.png(colour, 200)) for colour in inputs.COLOURS]
    rows = "id,patient,age,dose,ward\n1,p1,33,2.5,north\n2,p999,,30.0,south\n3,p7,71,,\n4,p2,50,16.25,west\n"
    return [write(folder / "unseen.csv", rows)]


def released(name, folder=FIXTURES):
    return json.loads((folder / f"{name}.json").read_text())


def cut_to(released, found):
    """`found` without the fields that later releases added."""
    if isinstance(released, dict):
        return {key: cut_to(value, found[key]) for key, value in released.items()}
    if isinstance(released, list):
        return [cut_to(*pair) for pair in zip(released, found, strict=True)]
    return found
