from collections import Counter

import numpy as np
import pytest
import tensorflow as tf
from support.data import write, write_photos
from support.servers import ROOT

from shardmill.errors import DataError


def named(mill, key):
    classes = mill.open().classes
    return sorted((record[key], classes[record["label"]]) for record in mill.records())


def test_image_folders_account_for_every_file(mill, tmp_path):
    source = write_photos(tmp_path / "p", range(20), ["red", "<b>green"])
    for clutter in (
        ".DS_Store",
        ".hidden/a.png",
        "__MACOSX/red/._0.png",
        "red/Thumbs.db",
        "README.md",
        "red/notes.xml",
    ):
        write(source / clutter, "x")
    write(source / "red/bad.jpg", "<html>")
    (source / "red/0.png").rename(source / "red/0.jpg")
    (source / "red/loop").symlink_to(source)
    result = mill.ingest(source, source__exclude=["19.png"])
    assert (result["classes"], result["converted"], result["skipped"], result["dropped"]) == (
        ["<b>green", "red"],
        38,
        6,
        2,
    )
    assert result["rejected"]["examples"] == [{"source": "red/bad.jpg", "reason": "an HTML page, not an image"}]
    assert all(path.split("/")[0] == label for path, label in named(mill, "source"))
    assert "<b>" not in (tmp_path / result["report"]).read_text()
    assert next(iter(mill.open().feed(batch_size=4, image_size=(8, 6))))[0].shape == (4, 8, 6, 3)


def test_own_splits_are_kept_and_a_flat_folder_has_no_labels(mill, tmp_path):
    write_photos(tmp_path / "p/Train", range(10))
    write_photos(tmp_path / "p/VAL", range(10, 13))
    mill.ingest(tmp_path / "p")
    assert Counter((r["source"][:3], r["split"]) for r in mill.records()) == {
        ("Tra", "train"): 18,
        ("Tra", "test"): 2,
        ("VAL", "validation"): 6,
    }
    assert mill.ingest(tmp_path / "p/Train/red", name="flat")["task"] is None
    assert next(iter(mill.open("flat").feed())).shape == (8, 12, 16, 3)


@pytest.mark.parametrize(
    ("header", "line"), [("", "{} {}"), ("file\tclass\n", "{}\t{}"), ("\ufeffpath,label\r\n", "{}, {}\r")]
)
def test_a_list_names_files_relative_to_itself(mill, tmp_path, header, line):
    write_photos(tmp_path / "p", range(4), ["my photos"])
    for split, numbers in (("train", (0, 1, 2)), ("test", (3,))):
        write(
            tmp_path / f"p/{split}.txt",
            header + "".join(line.format(f"my photos\\{n}.png", "ab"[n % 2]) + "\n" for n in numbers),
        )
    mill.ingest(tmp_path / "p")
    assert named(mill, "source") == [(f"my photos/{n}.png", "ab"[n % 2]) for n in range(4)]
    assert [record["source"] for record in mill.open().records("test")] == ["my photos/3.png"]


def test_text_is_a_record_a_line_or_a_file(mill, tmp_path):
    mill.ingest(write(tmp_path / "l.txt", "one\u2028still\x0cone\r\n\r\ntwo é\r\n".encode("utf-16")), name="lines")
    head = mill.cli("head", "lines")
    assert sorted(zip(head["sources"], (r["text"] for r in head["records"]), strict=True)) == [
        ("l.txt:1", "one\u2028still\x0cone"),
        ("l.txt:3", "two é"),
    ]
    write(tmp_path / "t/good/a.txt", "très\r\nbien à côté".encode("cp1252"))
    write(tmp_path / "t/bad/a.txt", "nul")
    mill.ingest(tmp_path / "t")
    assert named(mill, "text") == [("nul", "bad"), ("très\nbien à côté", "good")]
    assert sorted(next(iter(mill.open().feed()))[0].numpy()) == [b"nul", "très\nbien à côté".encode()]


IMAGES, LABELS = (
    np.random.default_rng(0).integers(0, 256, (6, 32, 32, 3), dtype=np.uint8),
    np.array([0, 1, 2] * 2, np.uint8),
)
PLANES = IMAGES.transpose(0, 3, 1, 2).reshape(6, -1)


@pytest.mark.parametrize("kind", ["cifar10", "cifar100", "fixed", "npz", "npy"])
def test_arrays_and_fixed_records_become_raw_images(mill, tmp_path, kind):
    folder, settings = tmp_path / "s", {}
    folder.mkdir()
    if kind == "npz":
        np.savez_compressed(folder / "a.npz", x=IMAGES, y=LABELS)
    elif kind == "npy":
        np.save(folder / "images.npy", np.asfortranarray(IMAGES.transpose(0, 3, 1, 2)))
        np.save(folder / "labels.npy", LABELS)
    elif kind == "fixed":
        write(folder / "a.dat", b"head" + np.c_[LABELS, LABELS * 0, IMAGES.reshape(6, -1)].tobytes() + b"!")
        settings = {
            "source__shape": [32, 32, 3],
            "source__header_bytes": 4,
            "source__footer_bytes": 1,
            "source__label_bytes": 2,
        }
    else:
        write(
            folder / "data_batch_1.bin",
            np.column_stack([*[LABELS + 9] * (kind == "cifar100"), LABELS, PLANES]).tobytes(),
        )
    mill.ingest(folder, **settings)
    assert named(mill, "image_raw") == sorted(
        (image.tobytes(), str(label)) for image, label in zip(IMAGES, LABELS, strict=True)
    )


def test_pickles_empty_sources_and_unknown_formats_are_errors(mill, tmp_path):
    np.save(tmp_path / "o.npy", np.array([{}]))
    (tmp_path / "empty").mkdir()
    write(tmp_path / "blob/a.xyz", bytes(range(256)))
    for name, message in (("o.npy", "pickled"), ("empty", "Looked for images"), ("blob", "Looked for images")):
        with pytest.raises(DataError, match=message):
            mill.ingest(tmp_path / name)
    mill.ingest(tmp_path / "blob", source__format="files")
    assert mill.records() == [{"data": bytes(range(256)), "source": "a.xyz", "split": "train"}]
    assert next(iter(mill.open().feed())).numpy().tolist() == [bytes(range(256))]


def write_examples(path, rows, compression=""):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for row in rows:
            example = tf.train.Example()
            for name, values in row.items():
                kind = {int: "int64_list", float: "float_list", bytes: "bytes_list"}[type(values[0])]
                getattr(example.features.feature[name], kind).value.extend(values)
            writer.write(example.SerializeToString())
    return path


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_others_tfrecords_keep_every_feature(mill, tmp_path, compression):
    rows = [{"ids": [1, -2, 3], "x": [0.5], "tags": [b"a"], "raw": [b"\xff"]}, {"ids": [4], "tags": [b"b", b"c"]}]
    mill.ingest(write_examples(tmp_path / "r", rows, compression))
    assert sorted((r["ids"], r["x"], r["tags"], r["raw"]) for r in mill.records()) == [
        ([1, -2, 3], 0.5, ["a"], b"\xff"),
        ([4], None, ["b", "c"], None),
    ]
    assert sorted(next(iter(mill.open().feed()))["ids"].to_list()) == [[1, -2, 3], [4]]


def test_row_col_and_depth_make_an_image_and_a_bad_record_is_one_reject(mill, tmp_path):
    rows = [
        {"image_raw": [image.tobytes()], "row": [32], "col": [32], "depth": [3], "label": [at % 2]}
        for at, image in enumerate(IMAGES)
    ]
    data = bytearray(write_examples(tmp_path / "r.tfrecords", rows).read_bytes())
    data[100] ^= 1
    result = mill.ingest(
        write(tmp_path / "r.tfrecords", bytes(data)), quality__max_rejected=0.5, split__validation=0, split__test=0
    )
    assert result["rejected"]["examples"] == [{"source": "r.tfrecords:1", "reason": "fails its CRC"}]
    assert sorted(image.tobytes() for image in next(iter(mill.open().feed()))[0].numpy()) == sorted(
        i.tobytes() for i in IMAGES[1:]
    )


def test_the_example_source_class_reads_access_logs(mill, tmp_path):
    write(tmp_path / "logs/train.log", '::1 - - [01/Jan/1970:01:00:02 +0100] "GET /a HTTP/1.1" 404 9\n')
    mill.ingest(tmp_path / "logs", source__format="log_source:AccessLogs", code_dir=str(ROOT / "examples"))
    assert mill.records() == [{"time": 2_000_000, "method": "GET", "path": "/a", "status": "404", "split": "train"}]


def test_the_names_of_image_files_may_carry_their_splits(mill, tmp_path):
    for file in write_photos(tmp_path / "p", range(4)).glob("*/*.png"):
        file.rename(file.with_stem(f"{'TEST' if file.stem == '0' else 'train'}_{file.stem}"))
    mill.ingest(tmp_path / "p")
    assert sorted(record["source"] for record in mill.open().records("test")) == ["green/TEST_0.png", "red/TEST_0.png"]
