"""Random histories of a source, against a model that knows each content by its number."""

import random
import shutil
from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest
from support.data import encoded, write

from shardmill.storage.gc import collect
from shardmill.storage.store import Store
from shardmill.versions.diff import diff
from shardmill.versions.history import unseen

STEPS = 14
CHANGES = ("added", "removed", "changed", "relabelled", "moved")


class Item(NamedTuple):
    content: int
    label: str


def group_of(content):
    return content % 37


class Source:
    """A list of items. An item's place in the list is its name, so most changes to the list rename some."""

    def __init__(self, path, rng):
        self.path, self.rng = path, rng
        self.items, self.withdrawn, self.classes, self.made, self.columns = [], [], ["a", "b"], 0, 0
        self.add(40)

    def some(self):
        return self.rng.sample(range(len(self.items)), self.rng.randint(1, len(self.items) // 4))

    def add(self, count=None, label=None):
        for _ in range(count or self.rng.randint(1, 15)):
            self.items.append(Item(self.made, label or self.rng.choice(self.classes)))
            self.made += 1

    def delete(self):
        gone = sorted(self.some(), reverse=True) if len(self.items) > 20 else []
        self.withdrawn += [self.items.pop(at) for at in gone]

    def restore(self):
        self.rng.shuffle(self.withdrawn)
        self.items += [self.withdrawn.pop() for _ in range(min(len(self.withdrawn), 10))]

    def rename(self):
        self.items.append(self.items.pop(self.some()[0]))

    def renumber(self):
        self.withdrawn.append(self.items.pop(0))

    def swap(self):
        one, other = self.rng.sample(range(len(self.items)), 2)
        self.items[one], self.items[other] = self.items[other], self.items[one]

    def relabel(self):
        for at in self.some():
            self.items[at] = self.items[at]._replace(label=self.rng.choice(self.classes))

    def copy(self):
        self.items += [self.rng.choice(self.items + self.withdrawn) for _ in range(3)]

    def new_column(self):
        self.columns += 1

    def new_class(self):
        self.classes.append(f"{self.rng.choice('0Az')}{len(self.classes)}")
        self.add(4, self.classes[-1])


class Table(Source):
    group = "g"

    def save(self):
        extra = range(self.columns)
        rows = [f"{n},{group_of(n)},{label}" + "".join(f",{n * c % 5}" for c in extra) for n, label in self.items]
        return write(self.path / "t.csv", "\n".join(["n,g,label" + "".join(f",c{c}" for c in extra), *rows]))

    def content_of(self, record):
        return record["n"]


class Photos(Source):
    group = r"g(\d+)/"

    def save(self):
        shutil.rmtree(self.path / "p", ignore_errors=True)
        for at, (content, label) in enumerate(self.items):
            write(self.path / f"p/{label}/g{group_of(content)}/{at:03d}.png", self.picture(content))
        return self.path / "p"

    def picture(self, content):
        return encoded(np.array([divmod(content, 256)], np.uint8))

    def content_of(self, record):
        if len(getattr(self, "numbers", ())) < self.made:
            self.numbers = {self.picture(content): content for content in range(self.made)}
        return self.numbers[record["image"]]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", [Table, Photos])
def test_any_history_keeps_ids_splits_and_groups(mill, tmp_path, in_process, kind, seed):
    rng, grouped = random.Random(seed), seed % 2
    source, store = kind(tmp_path, rng), Store(mill.store)
    settings = {"split__validation": 0.2, "split__test": 0.2, "split__group": kind.group if grouped else None}
    settings |= {"source__format": "images"} if kind is Photos else {}  # Else either level could be the classes.
    actions = "add delete restore rename renumber swap relabel copy new_column new_class gc reseed".split()  # noqa: SIM905
    split_of, trained_on, classes, contents, version, split_seed = {}, set(), [], Counter(), 0, 0

    for _ in range(STEPS):
        for action in rng.choices(actions, [3, 4, 4, 2, 2, 2, 2, 2, 2, 1, 2, 0.5], k=3):
            if action == "gc":
                collect(store.dataset("d"), 1, dry_run=False) if version else None
            elif action == "reseed":
                split_seed, split_of = split_seed + 1, {}
            else:
                getattr(source, action)()
        result = mill.ingest(path := source.save(), split__seed=split_seed, quality__max_lost=1, **settings)
        assert not mill.ingest(path)["changed"]

        records = mill.records()
        stored = [Item(source.content_of(record), result["classes"][record["label"]]) for record in records]
        assert Counter(stored) == Counter(source.items)
        assert result["classes"][: len(classes)] == classes
        classes = result["classes"]

        for (content, _), record in zip(stored, records, strict=True):
            family = group_of(content) if grouped else content
            assert split_of.setdefault(family, record["split"]) == record["split"]
            trained_on |= {content} if record["split"] == "train" else set()
        test = [content for (content, _), record in zip(stored, records, strict=True) if record["split"] == "test"]
        assert unseen(*store.version("d"), "test", 1).tolist() == [content not in trained_on for content in test]

        now = Counter(item.content for item in source.items)
        if version and result["changed"]:
            found = diff(store.version(f"d@{version}"), store.version("d"))
            assert {change: found[change] for change in CHANGES} == result["changes"]
            net = (now - contents).total() - (contents - now).total()
            assert (found["added"] - found["removed"], found["added"] + found["changed"]) == (
                net,
                (now - contents).total(),
            )
        contents, version = now, result["version"]
