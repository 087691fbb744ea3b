import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.data import write, write_photos

from shardmill import open_dataset
from shardmill.errors import ConfigError, DamageError
from shardmill.storage.locations import open_folder
from shardmill.storage.store import Store
from shardmill.versions.export import export


@pytest.mark.parametrize("compress", [True, False])
def test_an_export_goes_on_from_its_own_shards_and_never_replaces_others(mill, tmp_path, compress):
    for name, start in (("one", 0), ("other", 100)):
        rows = "".join(f"{start + n},{'ab'[n % 2]}\n" for n in range(30))
        mill.ingest(write(tmp_path / f"{name}.csv", f"x,label\n{rows}"), name=name)
    store, out = Store(mill.store), tmp_path / "out"

    def files():
        return {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}

    export(*store.version("one"), str(out), compress)
    whole = files()
    for path in [*out.glob("test-*"), *out.glob("dataset_info.json")]:  # As a kill leaves it.
        path.unlink()
    interrupted = files()
    with pytest.raises(ConfigError, match="other records than those of other@1"):
        export(*store.version("other"), str(out), compress)
    assert files() == interrupted
    export(*store.version("one"), str(out), compress)
    assert files() == whole


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("kind", ["table", "photos"])
def test_an_export_opens_as_its_version_does_with_no_store(mill, in_process, tmp_path, kind, compress):
    rows = "".join(f"{n},{n % 7 or ''},{'ab'[n % 2] * (n % 50 > 0)}\n" for n in range(3000)) + "secret,row\n"
    source = (
        write(tmp_path / "t.csv", f"x,y,label\n{rows}") if kind == "table" else write_photos(tmp_path / "p", range(40))
    )
    mill.ingest(source, shards__target_mb=0.02)
    dataset, manifest = Store(mill.store).version("d")

    def contents(data):
        splits = [split for split in manifest.splits if manifest.count(split)]
        picked = [data.record(split, at) for split in splits for at in (0, data.count(split) // 2, -1)]
        batches = data.batches(batch_size=16, seed=3, **({"image_size": 8} if kind == "photos" else {}))
        return data.name, data.version, data.classes, picked, [list(data.records(one)) for one in splits], list(batches)

    expected = contents(mill.open())
    written = export(dataset, manifest, str(tmp_path / "out"), compress)
    shutil.rmtree(mill.store)
    (tmp_path / "out").rename(tmp_path / "moved")
    for location in ("moved", "./moved/", tmp_path / "moved"):
        np.testing.assert_equal(contents(pickle.loads(pickle.dumps(open_dataset(location)))), expected)
    assert open_dataset("moved").shards("train") == [
        path.replace("/out/", "/moved/") for path in written["splits"]["train"]["shards"]
    ]
    assert b"secret" not in (tmp_path / "moved/.shardmill/manifest.json").read_bytes()

    shard = Path(open_dataset("moved").shards("test")[0])
    data = bytearray(shard.read_bytes())
    data[40] ^= 0xFF
    shard.write_bytes(data)
    with pytest.raises(DamageError, match=shard.name):
        list(open_dataset("moved").records("test"))


def test_an_export_in_s3_opens_and_tensorflow_reads_its_gzip(s3_mill, in_process, tmp_path):
    import tensorflow as tf

    s3_mill.ingest(write(tmp_path / "t.csv", "x,label\n" + "".join(f"{n},{'ab'[n % 2]}\n" for n in range(300))))
    export(*Store(s3_mill.store).version("d"), f"{s3_mill.store}-out", compress=True)
    data = open_dataset(f"{s3_mill.store}-out")
    assert list(data.records("train")) == list(s3_mill.open().records("train"))
    assert sum(len(labels) for _, labels in data.batches()) == 240
    names = [Path(url).name for url in data.shards("train")]
    shards = [str(write(tmp_path / name, open_folder(f"{s3_mill.store}-out").read(name))) for name in names]
    assert len(list(tf.data.TFRecordDataset(shards, compression_type="GZIP"))) == 240


def test_a_folder_that_is_no_export_is_named(tmp_path):
    with pytest.raises(ConfigError, match=f"{tmp_path} has no .shardmill/manifest.json"):
        open_dataset(tmp_path)


def test_an_export_is_a_source_too(mill, in_process, tmp_path):
    mill.ingest(write_photos(tmp_path / "p", range(10)))
    export(*Store(mill.store).version("d"), str(tmp_path / "out"), compress=True)
    assert mill.ingest(tmp_path / "out", name="again")["converted"] == 20


def test_exporting_again_mends_a_copy_without_hidden_files_and_leaves_none_of_another_version(mill, tmp_path):
    out = tmp_path / "out"

    def exported(word):
        mill.ingest(write(tmp_path / "t.csv", "name\n" + "".join(f"{word}{at}\n" for at in range(30))))
        export(*Store(mill.store).version("d"), str(out), compress=False)
        return {path.name for path in out.glob(".shardmill/shards/*")}

    first = exported("secret")
    shutil.rmtree(out / ".shardmill")
    assert exported("secret") == first
    for path in out.glob("[!.]*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert exported("public").isdisjoint(first)
