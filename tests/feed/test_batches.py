"""`batches` gives what `feed` does, for every kind of data, and needs neither TensorFlow nor Prefect."""

import ast
import re
import subprocess
import sys
from importlib import metadata

import numpy as np
import pyarrow as pa
import pytest
import soundfile
import tensorflow as tf
from pyarrow import parquet
from support.annotations import write_scenes
from support.data import numbered_images, write, write_idx, write_photos
from support.servers import ROOT

from shardmill.errors import ConfigError, DamageError

WHOLE = {"split__validation": 0, "split__test": 0}
ROWS = 23


def table(folder):
    columns = {
        "n": [None if row == 3 else row for row in range(ROWS)],
        "word": [f"w{row}" for row in range(ROWS)],
        "pair": [[row / 2, 1.5] for row in range(ROWS)],
        "counts": [list(range(row % 4)) for row in range(ROWS)],
        "words": [["a", "bc"][: row % 3] for row in range(ROWS)],
        "label": ["pq"[row % 2] for row in range(ROWS)],
    }
    parquet.write_table(pa.table(columns), folder / "t.parquet")
    return folder / "t.parquet"


def recordings(folder):
    for row in range(ROWS):
        write(path := folder / f"a/{row % 2}/{row}.wav", b"")
        soundfile.write(path, np.sin(np.arange(800 + row) * row / 9) / 2, 8000)
    return folder / "a"


def texts(folder):
    for row in range(ROWS):
        write(folder / f"t/{'pq'[row % 2]}/{row}.txt", f"the text number {row}")
    return folder / "t"


SOURCES = {
    "raw": lambda folder: write_idx(folder / "i", *numbered_images(ROWS)),
    "photos": lambda folder: write_photos(write_photos(folder / "p", range(12), ["red"]), range(11), ["green"]),
    "boxes": lambda folder: write_scenes(folder / "s", "yolo", range(ROWS)),
    "masks": lambda folder: write_scenes(folder / "s", "masks", range(ROWS)),
    "table": table,
    "audio": recordings,
    "text": texts,
}


def plain(value):
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    if isinstance(value, dict):
        return {name: plain(array) for name, array in value.items()}
    if isinstance(value, tf.RaggedTensor):
        return value.to_list()
    array = np.asarray(value)
    if array.dtype == object and len(array) and isinstance(array[0], np.ndarray):
        return [row.tolist() for row in array]
    return str(array.dtype), array


@pytest.mark.parametrize("kind", SOURCES)
def test_batches_are_those_of_the_feed(mill, tmp_path, in_process, kind):
    mill.ingest(SOURCES[kind](tmp_path), **WHOLE)
    data = mill.open()
    for arguments, steps in (({}, 10), ({"drop_remainder": True}, 8), ({"start_step": 3, "partitions": 2}, 7)):
        batches, feed = (way(batch_size=5, epochs=2, window=7, **arguments) for way in (data.batches, data.feed))
        assert len(batches) == steps
        found = list(map(plain, batches))
        assert len(found) == steps
        np.testing.assert_equal(found, list(map(plain, feed)))
        assert len(batches) == (8 if "drop_remainder" in arguments else 10)
    assert all(array.flags.writeable for array in tf.nest.flatten(next(iter(batches))))
    last = {"batch_size": 11, "worker": (1, 2), "partitions": 2, "start_step": 1}
    [empty], [tensors] = data.batches(**last), data.feed(**last)
    assert {array.shape[0] for array in tf.nest.flatten((empty, tensors))} == {0}


def test_a_table_has_its_lists_and_nulls(mill, tmp_path, in_process):
    mill.ingest(table(tmp_path), **WHOLE)
    for columns, labels in mill.open().batches(batch_size=5, window=7):
        for at, row in enumerate(int(word[1:]) for word in columns["word"]):
            assert (columns["n"][at], columns["n/missing"][at], labels[at]) == (row * (row != 3), row == 3, row % 2)
            assert (columns["pair"][at].tolist(), columns["counts"][at].tolist()) == ([row / 2, 1.5], [*range(row % 4)])
            assert columns["words"][at].tolist() == [b"a", b"bc"][: row % 3]


@pytest.mark.parametrize(("kind", "name"), [("photos", "image"), ("boxes", "image"), ("audio", "audio")])
def test_columns_come_with_their_own_records(mill, tmp_path, in_process, kind, name):
    mill.ingest(SOURCES[kind](tmp_path), **WHOLE)
    data = mill.open()
    [(stored, _)] = data.batches(shuffle=False)
    by_source = {record["source"].encode(): row for record, row in zip(data.records("train"), stored, strict=True)}
    for way in (data.batches, data.feed):
        for inputs, _ in way(batch_size=5, window=7, columns=["source"]):
            assert inputs.keys() == {name, "source"}
            np.testing.assert_equal(np.asarray(inputs[name]), [by_source[one] for one in np.asarray(inputs["source"])])
    with pytest.raises(ConfigError, match="d@1 has no column 'sauce'. It has .*source"):
        data.batches(columns=["sauce"])


def test_a_record_is_found_by_its_position(mill, tmp_path, in_process):
    mill.ingest(table(tmp_path), **WHOLE)
    data = mill.open()
    records = list(data.records("train"))
    assert len(data.shards("train")) > 1
    assert [data.record("train", at) for at in range(-ROWS, ROWS)] == records * 2
    for position in (ROWS, -ROWS - 1, 1.5):
        with pytest.raises(ConfigError, match=f"has {ROWS} records, and none at {position}"):
            data.record("train", position)


def test_damage_is_raised_as_it_is(mill, tmp_path, in_process):
    mill.ingest(SOURCES["photos"](tmp_path), **WHOLE)
    shard = write(tmp_path / mill.open().shards("train")[0], b"")
    with pytest.raises(DamageError, match=shard.name):
        list(mill.open().batches())


READER = """
import sys

class Absent:
    def find_spec(self, name, path, target=None):
        if name in {absent!r}:
            raise ModuleNotFoundError(f"No module named {{name!r}}", name=name)

sys.meta_path.insert(0, Absent())
import shardmill

counts = []
for name in {names!r}:
    data = shardmill.open_dataset(name, {store!r})
    assert data.record("train", 0) == next(data.records("train"))
    augment = ["resized_crop", "colour"] if name in ("raw", "photos", "boxes", "masks") else []
    counts.append(len(list(data.batches(batch_size=5, augment=augment))))
print(counts)
"""


def needed_by(names):
    """These distributions and all that they require."""
    found, names = set(), list(names)
    while names:
        if (name := metadata.distribution(names.pop()).name) not in found:
            found.add(name)
            names += [re.match(r"[\w.-]+", line)[0] for line in metadata.requires(name) or () if ";" not in line]
    return found


@pytest.mark.slow
def test_the_manuals_short_install_is_enough_to_read_every_kind(mill, tmp_path, in_process):
    for kind, source in SOURCES.items():
        (tmp_path / kind).mkdir()
        mill.ingest(source(tmp_path / kind), name=kind, **WHOLE)
    [line] = re.findall(r"^pip install (numpy .*)", (ROOT / "docs/feed.md").read_text(), re.MULTILINE)
    installed = needed_by(line.split()) | {"shardmill"}
    absent = {module for module, owners in metadata.packages_distributions().items() if not installed & {*owners}}
    assert {"tensorflow", "keras", "prefect"} <= absent
    script = READER.format(absent=absent - sys.stdlib_module_names, names=list(SOURCES), store=mill.store)
    assert ast.literal_eval(subprocess.check_output([sys.executable, "-c", script], text=True)) == [5] * len(SOURCES)
