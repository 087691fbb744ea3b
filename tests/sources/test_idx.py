import gzip
import struct

import numpy as np
import pytest
import tensorflow as tf
from support.data import idx_bytes, numbered_images, write, write_idx
from support.surveys import read

from shardmill.errors import ConfigError, DataError


@pytest.mark.parametrize(("zipped", "t10k"), [(False, False), (True, True)])
def test_tensorflow_reads_every_image_and_label_back(mill, tmp_path, zipped, t10k):
    pairs = [numbered_images(400), *([numbered_images(60, start=400)] if t10k else [])]
    for name, pair in zip(("train", "t10k"), pairs, strict=False):
        write_idx(tmp_path / "idx", *pair, name, zipped)
    splits = mill.ingest(tmp_path / "idx")["splits"]
    assert [split["records"] for split in splits.values()] == ([360, 40, 60] if t10k else [320, 40, 40])
    spec = {name: tf.io.FixedLenFeature([], tf.int64) for name in ("height", "width", "depth", "label")}
    records = tf.data.TFRecordDataset([shard for split in splits.values() for shard in split["shards"]])
    found = tf.io.parse_example(
        list(records.as_numpy_iterator()), spec | {"image_raw": tf.io.FixedLenFeature([], tf.string)}
    )
    expected = sorted((image.tobytes(), label, 8, 8, 1) for pair in pairs for image, label in zip(*pair, strict=True))
    names = ("image_raw", "label", "height", "width", "depth")
    assert sorted(zip(*(found[name].numpy() for name in names), strict=True)) == expected
    assert sorted(tuple(record[name] for name in names) for record in mill.records()) == expected


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: b"\x01\x02" + data[2:], "wrong magic number"),
        (lambda data: data[:-5], "cut short"),
        (lambda data: data[:9], "cut short"),
        (lambda data: data + b"x", "too long"),
        (lambda data: gzip.compress(data)[:-40], "cut short"),
        (lambda data: gzip.compress(data[:-64]), "cut short"),
        (lambda data: idx_bytes(numbered_images(99)[0]), "99 images, but"),
    ],
)
def test_a_bad_file_is_named_and_the_store_stays_as_it_was(mill, tmp_path, spoil, cause):
    file = write_idx(tmp_path / "idx", *numbered_images(100)) / "train-images-idx3-ubyte"
    file.write_bytes(spoil(file.read_bytes()))
    with pytest.raises(DataError, match=f"train-images-idx3-ubyte.*{cause}"):
        mill.ingest(file.parent)
    assert not (tmp_path / "store").exists()


def test_a_count_is_exact_and_may_not_exceed_the_data(mill, tmp_path):
    source = write_idx(tmp_path / "idx", *numbered_images(100))
    with pytest.raises(ConfigError, match="split.validation=500"):
        mill.ingest(source, split__validation=500)
    assert not (tmp_path / "store").exists()
    write_idx(source, *numbered_images(100), zipped=True)  # The same files again, packed.
    splits = mill.ingest(source, split__validation=17, split__test=0)["splits"]
    assert [split["records"] for split in splits.values()] == [83, 17, 0]


def write_wide_labels(folder, columns):
    header = struct.pack(">III", 0xC02, *columns.shape)
    write(folder / "q-train-labels-idx2-int.gz", gzip.compress(header + columns.astype(">i4").tobytes()))


def test_the_labels_of_a_wide_array_are_its_first_column(tmp_path):
    images, labels = numbered_images(12)
    write(tmp_path / "q-train-images-idx3-ubyte", idx_bytes(images))
    write_wide_labels(tmp_path, np.c_[labels, labels + 70_000, np.arange(12)])
    found = read(tmp_path).records
    assert [(r["image_raw"], r["label"]) for r in found] == list(zip(map(bytes, images), labels, strict=True))
    write_wide_labels(tmp_path, np.eye(4)[labels])
    with pytest.raises(DataError, match="one-hot"):
        read(tmp_path)


@pytest.mark.parametrize(("names", "classes"), [(("train", "test"), 4), (("train",), 6)])
def test_two_sets_are_not_mixed(tmp_path, names, classes):
    for name in names:
        write_idx(tmp_path, *numbered_images(12), f"e-digits-{name}")
        write_idx(tmp_path, *numbered_images(12, classes), f"e-letters-{name}")
    with pytest.raises(DataError, match="e-digits and e-letters"):
        read(tmp_path)
    assert len(read(tmp_path / "e-digits*").records) == 12 * len(names)


@pytest.mark.parametrize("names", [("train", "t10k"), ("part1", "part2"), ("monday", "tuesday")])
def test_pieces_of_one_set_are_read_together(tmp_path, names):
    for name in names:
        write_idx(tmp_path, *numbered_images(12), name)
    assert len(read(tmp_path).records) == 24
