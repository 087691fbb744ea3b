import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from support.data import numbered_images, numbers_in, write, write_idx

from shardmill.errors import DamageError
from shardmill.storage.store import Store
from shardmill.versions.verify import verify

WHOLE = {"split__validation": 0, "split__test": 0}


@pytest.fixture
def data(mill, tmp_path):
    mill.ingest(write_idx(tmp_path / "i", *numbered_images(1003)), **WHOLE)
    return mill.open()


def batches(dataset):
    return [numbers_in(images) for images, _ in dataset]


def joined(some):
    return [number for batch in some for number in batch]


def test_an_epoch_is_every_record_once_in_an_order_of_the_seed_alone(data):
    feed = data.feed(batch_size=100, epochs=2, window=150)
    assert (len(feed), feed.element_spec[0].dtype) == (22, tf.uint8)
    first = batches(feed)
    assert [len(batch) for batch in first] == ([100] * 10 + [3]) * 2
    assert sorted(joined(first[:11])) == sorted(joined(first[11:])) == list(range(1003))
    assert first[:11] != first[11:]
    assert first == batches(data.feed(batch_size=100, epochs=2, window=150, threads=7, queue=5))
    assert first != batches(data.feed(batch_size=100, epochs=2, window=150, seed=1))
    images, labels = next(iter(feed))
    assert labels.numpy().tolist() == [number * 4 // 1003 for number in numbers_in(images)]
    stored = [record["image_raw"][0] * 256 + record["image_raw"][1] for record in data.records("train")]
    assert joined(batches(data.feed(shuffle=False, window=77))) == stored
    assert batches(data.feed("test")) == []


def test_iterations_and_start_step_go_on_with_the_same_order(data):
    whole = batches(data.feed(batch_size=100, epochs=4, window=150))
    left_early = data.feed(batch_size=100, epochs=2, window=150)
    next(iter(left_early))
    assert batches(left_early) == whole[22:]
    for step in (3, 11, 14):
        resumed = data.feed(batch_size=100, epochs=2, window=150, start_step=step)
        assert batches(resumed) + batches(resumed) == whole[step:]


def test_start_step_outlasts_iterations_and_a_look_at_the_first_batches(data):
    whole = batches(data.feed(batch_size=100, epochs=3, window=150))
    resumed = data.feed(batch_size=100, window=150, start_step=25)
    assert [batches(resumed) for _ in range(3)] == [[], [], whole[25:]]
    resumed = data.feed(batch_size=100, epochs=3, window=150, start_step=14)
    next(iter(resumed))
    assert batches(resumed) == whole[14:]


def test_workers_get_disjoint_parts_and_equal_steps(data):
    assert sorted(n for i in range(7) for n in joined(batches(data.feed(worker=(i, 7), window=50)))) == list(
        range(1003)
    )
    assert {len(batches(data.feed(batch_size=48, worker=(i, 7), drop_remainder=True))) for i in range(7)} == {2}


def test_sorted_input_and_an_added_class_mix_as_a_full_shuffle_does(mill, tmp_path):
    images, labels = numbered_images(20_000, classes=10)
    for count in (18_000, 20_000):
        mill.ingest(write_idx(tmp_path / "i", images[:count], labels[:count]), shards__target_mb=0.2, **WHOLE)
    feed = mill.open().feed(batch_size=100, window=1000)
    counts = np.array([np.bincount(batch, minlength=10) for _, batch in feed])
    assert counts.var(axis=0).max() < 1.4 * 100 * 0.1 * 0.9  # The binomial variance.
    assert np.abs(counts[:, 9].reshape(10, -1).sum(axis=1) - 200).max() <= 2


DAMAGE = {
    "missing": None,
    "empty": lambda data: b"",
    "cut at a record": lambda data: data[: 16 + int.from_bytes(data[:8], "little")],
    "one bit": lambda data: data[:999] + bytes([data[999] ^ 4]) + data[1000:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_stops_every_reader_and_a_rebuild_mends_it(mill, data, tmp_path, damage):
    shard = Path(data.shards("train")[2])
    shard.write_bytes(DAMAGE[damage](shard.read_bytes())) if DAMAGE[damage] else shard.unlink()
    with pytest.raises(tf.errors.OpError, match=shard.name):
        batches(data.feed(window=100))
    with pytest.raises(DamageError, match=shard.name):
        list(data.records("train"))
    with pytest.raises(DamageError, match=shard.name):
        verify(*Store(mill.store).version("d"))
    mill.ingest(tmp_path / "i", ingest__rebuild=True)
    assert len(list(data.records("train"))) == 1003


@pytest.mark.slow
@pytest.mark.parametrize("ahead", ["", ".prefetch(10**7)"], ids=["alone", "with a thread that is always in it"])
def test_an_open_feed_does_not_hold_up_the_exit(mill, data, ahead):
    script = (
        "import shardmill, signal\n"
        f"feed = iter(shardmill.open_dataset('d', {mill.store!r}).feed(epochs=9999){ahead}); next(feed)\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler); signal.raise_signal(signal.SIGINT)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120).returncode == -2


def test_a_table_is_a_dict_with_its_nulls_marked(mill, tmp_path):
    mill.ingest(write(tmp_path / "t.csv", "n,x,s,label\n1,,a,p\n,2.5,,q\n"), **WHOLE)
    columns, labels = next(iter(mill.open().feed()))
    found = {name: column.numpy()[np.argsort(labels)].tolist() for name, column in columns.items()}
    np.testing.assert_equal(found, {"n": [1, 0], "n/missing": [False, True], "x": [np.nan, 2.5], "s": [b"a", b""]})
