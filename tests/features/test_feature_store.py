"""The store of features, with an embedder whose answers can be worked out from the records."""

import io
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.data import numbered_images, write, write_idx, write_photos

from shardmill.features.batches import FeatureBatches
from shardmill.features.store import Embedder, FeatureStore
from shardmill.storage.gc import collect
from shardmill.storage.leases import leased
from shardmill.storage.store import Store

SPLITS = ("train", "validation", "test")
ALL_TRAIN = {"split__validation": 0, "split__test": 0}


def pixels(record):
    if "image_raw" in record:
        return np.frombuffer(record["image_raw"], np.uint8)
    return np.asarray(Image.open(io.BytesIO(record["image"]))).ravel()


class FirstPixels(Embedder):
    """A record's features are its first pixels, repeated. It dies at the record that `fails_at` counts."""

    batch_size = 32

    def __init__(self, key="a", width=6, fails_at=None):
        self.key, self.width, self.seen, self.fails_at = key * 32, width, 0, fails_at

    def inputs(self, records, layout):
        return np.stack([pixels(record)[:6] for record in records.to_pylist()])

    def features(self, inputs):
        self.seen += len(inputs)
        if self.fails_at and self.seen >= self.fails_at:
            raise KeyboardInterrupt
        return np.tile(inputs, self.width // 6).astype(np.float32)


def store_of(mill, name="d", **options):
    dataset, manifest = Store(mill.store).version(name)
    return FeatureStore(dataset.folder, manifest, FirstPixels(**options))


def embedded(mill, name="d", **options):
    """How many records it took to give all of a version's features, which are checked against the records."""
    store = store_of(mill, name, **options)
    for split in filter(store.manifest.count, SPLITS):
        expected = [pixels(record)[:6] for record in mill.open(name).records(split)]
        np.testing.assert_array_equal(np.concatenate(list(store.stream(split))), expected)
    assert store.embedded == store.embedder.seen
    return store.embedded


def chunk_files(mill):
    return sorted(Path(mill.store).glob("datasets/d/features/*/*"))


def test_only_new_content_is_embedded(mill, tmp_path):
    source = write_photos(tmp_path / "p", range(20))
    mill.ingest(source)
    assert (embedded(mill), embedded(mill)) == (40, 0)
    write_photos(source, [20])
    (source / "red/0.png").rename(source / "green/relabelled.png")
    (source / "red/1.png").unlink()
    shutil.copy(source / "red/2.png", source / "red/copy.png")
    write(source / "red/3.png", (write_photos(tmp_path / "other", [99]) / "red/99.png").read_bytes())
    mill.ingest(source)
    assert (embedded(mill), embedded(mill, "d@1")) == (3, 0)
    mill.ingest(source, split__test=0.4, split__seed=5)
    assert embedded(mill) == 0


def test_another_key_or_another_stored_size_shares_nothing(mill, tmp_path):
    source = write_photos(tmp_path / "p", range(10))
    mill.ingest(source)
    assert (embedded(mill), embedded(mill, key="b")) == (20, 20)
    mill.ingest(source, image__size=8)
    assert embedded(mill) == 20


def test_an_interrupted_pass_goes_on_from_its_last_chunk(mill, tmp_path):
    mill.ingest(write_idx(tmp_path / "i", *numbered_images(700)), **ALL_TRAIN)
    with pytest.raises(KeyboardInterrupt):
        store_of(mill, fails_at=600).compute(["train"])
    assert embedded(mill) == 175  # Of four shards, with a chunk each.


def test_workers_embed_disjoint_shares(mill, tmp_path):
    mill.ingest(write_idx(tmp_path / "i", *numbered_images(700)), **ALL_TRAIN)
    stores = [store_of(mill), store_of(mill)]
    for number, store in enumerate(stores):
        store.compute(SPLITS, worker=(number, 2))
    assert ([store.embedded for store in stores], embedded(mill)) == ([350, 350], 0)


@pytest.mark.parametrize("damage", [lambda data: data[:-20] + b"x" + data[-19:], lambda data: data[:40], lambda _: b""])
def test_a_damaged_chunk_is_computed_again_and_never_copied(mill, tmp_path, damage):
    source = write_photos(tmp_path / "p", range(5))
    mill.ingest(source, **ALL_TRAIN)
    embedded(mill)
    (chunk,) = chunk_files(mill)
    chunk.write_bytes(damage(chunk.read_bytes()))
    assert embedded(mill) == 10
    chunk.write_bytes(damage(chunk.read_bytes()))
    (source / "red/0.png").unlink()
    mill.ingest(source, **ALL_TRAIN)
    assert embedded(mill) == 9


def test_an_epoch_is_every_record_once_with_its_label_and_resumes_at_any_step(mill, tmp_path):
    images, labels = numbered_images(1000)
    mill.ingest(write_idx(tmp_path / "i", images, labels), shards__target_mb=0.05, **ALL_TRAIN)
    batches = FeatureBatches(store_of(mill), "train")

    def numbers(**options):
        found = []
        for features, given in batches.shuffled(48, epochs=2, window=300, **options):
            found.append((features[:, 0] * 256 + features[:, 1]).astype(int).tolist())
            np.testing.assert_array_equal(given, labels[found[-1]])
        return found

    whole = numbers(seed=1)
    assert list(map(len, whole)) == ([48] * 20 + [40]) * 2
    assert batches.steps(48) == 21
    first, second = np.concatenate(whole).reshape(2, -1).tolist()
    assert sorted(first) == sorted(second) == list(range(1000))
    assert first != second
    assert numbers(seed=2) != whole
    assert all(numbers(seed=1, start_step=step) == whole[step:] for step in (7, 21, 41))


@pytest.mark.parametrize(("task", "labels"), [("regression", ["0.1", "2.5"]), ("multilabel", ["a|b", "", "c"])])
def test_numbers_and_tags_come_as_the_feed_gives_them(mill, tmp_path, task, labels):
    write_photos(tmp_path / "p", range(9), ["red"])
    rows = [f"red/{number}.png,{labels[number % len(labels)]}" for number in range(9)]
    write(tmp_path / "p/labels.csv", "\n".join(["file,label", *rows]))
    mill.ingest(tmp_path / "p", source__task=task, **ALL_TRAIN)
    ((_, found),) = FeatureBatches(store_of(mill), "train").in_order()
    ((_, fed),) = mill.open().batches("train", 9, shuffle=False)
    np.testing.assert_array_equal(found, fed, strict=True)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_dataset(mill, tmp_path):
    def peak(count):
        mill.ingest(write_idx(tmp_path / f"i{count}", *numbered_images(count)), name=f"n{count}", **ALL_TRAIN)
        batches = FeatureBatches(store_of(mill, f"n{count}", width=6000), "train")
        tracemalloc.start()
        try:
            assert sum(len(labels) for _, labels in batches.shuffled(32, 0, 1, window=256)) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(8192) < 1.1 * peak(4096)  # 197 MB of features, and 98.


def test_gc_frees_the_features_of_freed_shards_and_those_that_no_run_reads(mill, tmp_path):
    source = write_photos(tmp_path / "p", range(5))
    mill.ingest(source, **ALL_TRAIN)
    embedded(mill)
    (source / "red/0.png").unlink()
    mill.ingest(source, **ALL_TRAIN)
    embedded(mill)
    dataset = Store(mill.store).dataset("d")
    foreign = write(chunk_files(mill)[0].with_name("notes.txt"), "mine")
    collect(dataset, None, dry_run=False)
    assert len(chunk_files(mill)) == 3
    with leased(dataset, "read", 2):
        collect(dataset, 1, dry_run=False)
    assert (len(chunk_files(mill)), embedded(mill)) == (2, 0)
    collect(dataset, 1, dry_run=False)
    assert chunk_files(mill) == [foreign]


@pytest.mark.slow
def test_features_are_kept_and_shared_in_s3(s3_mill, tmp_path):
    source = write_photos(tmp_path / "p", range(10))
    s3_mill.ingest(source)
    assert embedded(s3_mill) == 20
    (source / "red/0.png").rename(source / "green/relabelled.png")
    s3_mill.ingest(write_photos(source, [10]))
    assert embedded(s3_mill) == 2
