"""What users stored must keep opening. Never regenerate a store in tests/fixtures: add another."""

import gzip
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.data import numbered_images, write, write_idx, write_photos
from support.servers import ROOT
from support.sounds import sound_file, tone

from shardmill.errors import StoreError

FIXTURE = ROOT / "tests/fixtures/format-1"


def test_a_store_of_format_1_opens_whole_and_can_be_added_to(mill, tmp_path):
    shutil.copytree(FIXTURE / "store", mill.store)
    assert [mill.cli("verify", name)["records"] for name in ("rows@1", "rows@2", "photos")] == [10, 12, 4]
    assert sorted((r["n"], r["x"], r["label"]) for r in mill.records("rows")) == [
        (n, n / 3 if n else None, n % 2) for n in range(12)
    ]
    assert {record["image"] for record in mill.records("photos")} == {
        f.read_bytes() for f in FIXTURE.glob("photos/*/*")
    }
    assert not mill.ingest(FIXTURE / "rows.csv", name="rows")["changed"]
    assert (
        mill.ingest(write(tmp_path / "r.csv", (FIXTURE / "rows.csv").read_text() + "12,4,a\n"), name="rows")[
            "converted"
        ]
        == 1
    )
    assert len(mill.cli("predict", "rows", FIXTURE / "rows.csv")["predictions"]) == 12


def test_a_new_version_over_format_1_is_of_format_3_and_names_no_scaler(mill):
    shutil.copytree(FIXTURE / "store", mill.store)
    mill.ingest(FIXTURE / "photos", name="photos", image__size=2)
    written = json.loads(Path(mill.store, "datasets/photos/versions/000002.json").read_text())
    assert (written["format_version"], written["settings"]["image"]) == (3, {"size": 2, "quality": 90})


def test_a_run_of_format_1_whose_nan_was_stored_as_null_opens(mill, tmp_path):
    shutil.copytree(FIXTURE / "store", mill.store)
    path = tmp_path / "store/datasets/rows/runs/rows-v2-f50136bf/run.json"
    run = json.loads(path.read_text())
    run["metrics"]["test"]["loss"] = run["history"][0]["loss"] = None
    path.write_text(json.dumps(run))
    assert mill.cli("show", "rows")["runs"][0]["metrics"]["test"]["loss"] is None
    assert mill.cli("gc", "rows")["datasets"][0]["runs"] == []


def test_a_newer_format_asks_for_an_upgrade(mill, tmp_path):
    write(tmp_path / "store/datasets/d/versions/000001.json", '{"format_version": 99}')
    with pytest.raises(StoreError, match="Upgrade Shardmill"):
        mill.open()


def test_an_export_has_dalis_index_and_may_be_gzipped(mill, tmp_path):
    mill.ingest(write_idx(tmp_path / "i", *numbered_images(50)))
    plain, zipped = (
        Path(mill.cli("export", "d", *flags)["splits"]["test"]["shards"][0]) for flags in (["a"], ["b", "--gzip"])
    )
    assert plain.name == "test-00000-of-00001.tfrecord"
    assert gzip.decompress(zipped.read_bytes()) == (data := plain.read_bytes())
    index = [
        tuple(map(int, line.split()))
        for line in (tmp_path / "a/index/test-00000-of-00001.idx").read_text().splitlines()
    ]
    assert [int.from_bytes(data[offset : offset + 8], "little") + 16 for offset, _ in index] == [
        size for _, size in index
    ]
    assert (len(index), sum(index[-1])) == (5, len(data))


READ_WITH_TFDS = """
import json, tensorflow_datasets as tfds
raw, photos, rows = (list(tfds.as_numpy(tfds.builder_from_directory(f"out-{n}").as_dataset("train"))) for n in "ipt")
names = tfds.builder_from_directory("out-p").info.features["label"].names
pixels = sorted(r["image_raw"].tobytes().hex() for r in raw)
print(json.dumps([pixels, photos[0]["image"].shape, names, sorted(r["x"].tolist() for r in rows)]))
"""


@pytest.mark.slow
def test_tfds_opens_an_export(mill, tmp_path, needs):
    needs((ROOT / ".tools/tfds/tensorflow_datasets").exists(), "TFDS")
    sources = [
        write_idx(tmp_path / "i", *numbered_images(20)),
        write_photos(tmp_path / "p", range(5)),
        write(tmp_path / "t.csv", "x,y\n1.5,a\n,b\n"),
    ]
    for source in sources:
        mill.ingest(source, name=source.stem)
        mill.cli("export", source.stem, f"out-{source.stem}")
    found = subprocess.run(
        [sys.executable, "-c", READ_WITH_TFDS],
        env=os.environ | {"PYTHONPATH": str(ROOT / ".tools/tfds")},
        capture_output=True,
        text=True,
    )
    assert found.returncode == 0, found.stderr
    assert json.loads(found.stdout) == [
        sorted(r["image_raw"].hex() for r in mill.open("i").records("train")),
        [12, 16, 3],
        ["green", "red"],
        [[], [1.5]],
    ]


READ_TAGGED_AUDIO_WITH_TFDS = """
import json, tensorflow as tf, tensorflow_datasets as tfds
builder = tfds.builder_from_directory("out")
names = builder.info.features["label"].names
rows = builder.as_dataset("train")
print(json.dumps(sorted([len(tf.audio.decode_wav(r["audio"]).audio), [names[at] for at in r["label"]]] for r in rows)))
"""


@pytest.mark.slow
def test_tfds_opens_recordings_with_tags(mill, tmp_path, needs):
    needs((ROOT / ".tools/tfds/tensorflow_datasets").exists(), "TFDS")
    for name, seconds in (("a", 0.1), ("b", 0.2)):
        write(tmp_path / f"s/{name}.flac", sound_file(tone(440, seconds=seconds), format="FLAC"))
    write(tmp_path / "s/tags.csv", "file,tags\na.flac,\nb.flac,wind|rain\n")
    mill.ingest(tmp_path / "s", source__task="multilabel", split__validation=0, split__test=0)
    mill.cli("export", "d", "out")
    environment = os.environ | {"PYTHONPATH": str(ROOT / ".tools/tfds")}
    found = subprocess.run([sys.executable, "-c", READ_TAGGED_AUDIO_WITH_TFDS], env=environment, capture_output=True)
    assert found.returncode == 0, found.stderr
    assert json.loads(found.stdout) == [[800, []], [1600, ["rain", "wind"]]]
