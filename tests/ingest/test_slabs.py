"""Raw images in a plain file are read twice, and never copied to the cache."""

import numpy as np
import pytest
from support.data import idx_bytes, write, write_idx

from shardmill import tasks
from shardmill.errors import StaleError
from shardmill.ingest.read import scan

COUNT = 50
IMAGES = np.random.default_rng(0).integers(0, 256, (COUNT, 5, 6, 3), np.uint8)
LABELS = (np.arange(COUNT) % 3).astype(np.uint8)
PLANES = IMAGES.transpose(0, 3, 1, 2).copy()


def idx(folder):
    write_idx(folder, IMAGES, LABELS)
    return {}


def fixed(folder):
    write(folder / "data.bin", b"head" + np.column_stack([LABELS, PLANES.reshape(COUNT, -1)]).tobytes() + b"end")
    settings = {
        "format": "fixed",
        "shape": [5, 6, 3],
        "channels_first": True,
        "label_bytes": 1,
        "header_bytes": 4,
        "footer_bytes": 3,
    }
    return {f"source__{key}": value for key, value in settings.items()}


def npy(folder):
    folder.mkdir()
    np.save(folder / "x.npy", PLANES)
    np.save(folder / "y.npy", LABELS)
    return {"source__channels_first": True}


def planned(config):
    found = tasks.scan(tasks.download(config))
    return tasks.plan(found, [tasks.encode(batch) for batch in found.batches])


def stored(mill):
    return sorted((bytes(record["image_raw"]), record["label"]) for record in mill.records())


def shard_names(result):
    return [shard.rpartition("/")[2] for split in result["splits"].values() for shard in split["shards"]]


@pytest.mark.parametrize("make", [idx, fixed, npy])
def test_the_shards_are_those_that_a_spool_gives(mill, tmp_path, monkeypatch, make):
    settings = make(tmp_path / "source")
    plan = planned(mill.config(tmp_path / "source", **settings))
    assert not [entry for entry in plan.scan.scratch.walk() if entry.path.endswith(".spool")]
    in_place = mill.ingest(tmp_path / "source", **settings)
    assert [pixels for pixels, _ in stored(mill)] == sorted(image.tobytes() for image in IMAGES)

    monkeypatch.setattr(scan, "_CACHED_SHARE", 0)
    mill.store = str(tmp_path / "other")
    plan = planned(mill.config(tmp_path / "source", **settings))
    assert [entry for entry in plan.scan.scratch.walk() if entry.path.endswith(".spool")]
    assert shard_names(mill.ingest(tmp_path / "source", **settings)) == shard_names(in_place)


@pytest.mark.parametrize("now", [idx_bytes(255 - IMAGES), idx_bytes(IMAGES)[:100], None], ids=["edited", "cut", "gone"])
def test_a_source_that_changes_between_the_two_reads_gives_no_shard(mill, tmp_path, now):
    idx(tmp_path / "source")
    plan = planned(mill.config(tmp_path / "source"))
    (file,) = (tmp_path / "source").glob("*images*")
    file.write_bytes(now) if now else file.unlink()
    with pytest.raises(StaleError):
        tasks.convert(plan.shards[0])
    file.write_bytes(idx_bytes(255 - IMAGES))
    mill.ingest(tmp_path / "source")
    assert [pixels for pixels, _ in stored(mill)] == sorted((255 - image).tobytes() for image in IMAGES)
