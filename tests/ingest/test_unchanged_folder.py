"""`ingest --direct` may end at a folder's listing. Every `Mill.ingest` also holds that answer to the whole flow's."""

import os
import subprocess
from pathlib import Path

import pytest
from support.data import write, write_photos

from shardmill.errors import DamageError
from shardmill.ingest.publish.unchanged import unchanged_on_disk


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path / "photos", range(30))


def test_the_command_finds_no_change_without_numpy_and_says_what_the_flow_says(mill, photos):
    (photos / "red" / "broken.png").write_bytes(b"no image")
    (photos / "README.md").write_text("Some photos.")
    mill.ingest(photos)
    command = mill.command("ingest", photos, "--name", "d", "--direct")

    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "pydantic" in imported and not {"numpy", "pyarrow"} & imported
    early = mill.cli(*command[3:8])
    assert early == mill.ingest(photos)
    assert (early["changed"], early["rejected"]["count"], early["skipped"]) == (False, 1, 1)


def _edit_in_place(photos):
    file = photos / "red" / "0.png"
    before = file.stat()
    file.write_bytes(file.read_bytes()[::-1])
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "change",
    [
        _edit_in_place,
        lambda photos: write_photos(photos, [30]),
        lambda photos: (photos / "red" / "0.png").unlink(),
        lambda photos: (photos / "red" / "0.png").rename(photos / "green" / "moved.png"),
        lambda photos: (photos / ".hidden").touch(),
    ],
)
def test_any_change_to_a_file_is_left_to_the_flow(mill, photos, change):
    mill.ingest(photos)
    assert unchanged_on_disk(mill.config(photos))
    change(photos)
    assert not unchanged_on_disk(mill.config(photos))


@pytest.mark.parametrize(
    "setting",
    [{"split__seed": 5}, {"source__exclude": ["0.png"]}, {"ingest__rebuild": True}, {"ingest__guess_again": True}],
)
def test_so_is_another_setting(mill, photos, setting):
    mill.ingest(photos)
    assert not unchanged_on_disk(mill.config(photos, **setting))


@pytest.mark.parametrize("lost", ["shards/*.parquet", "shards/*.tfrecord", "reports/*.csv"])
def test_so_is_a_file_that_the_store_has_lost(mill, photos, lost):
    (photos / "README.md").write_text("Some photos.")
    mill.ingest(photos)
    next(Path(mill.store).glob(f"datasets/d/{lost}")).unlink()
    assert not unchanged_on_disk(mill.config(photos))


@pytest.mark.parametrize("damage", [Path.unlink, lambda shard: os.truncate(shard, 8)], ids=["deleted", "cut short"])
@pytest.mark.parametrize("kind", ["tfrecord", "blocks"])
def test_a_lost_shard_stops_an_ingest_that_finds_no_change_and_a_rebuild_mends_it(mill, photos, damage, kind):
    mill.ingest(photos)
    shard = next(Path(mill.store).glob(f"datasets/d/shards/*.{kind}"))
    whole = shard.read_bytes()
    damage(shard)
    with pytest.raises(DamageError, match=f"{shard.stem}.* is missing or cut short.*ingest.rebuild=true"):
        mill.ingest(photos)
    assert not mill.ingest(photos, ingest__rebuild=True)["changed"]
    assert shard.read_bytes() == whole


def test_a_split_that_few_groups_leave_empty_is_told_of_at_once_and_again(mill, tmp_path):
    write(tmp_path / "s/t.csv", "n,site,label\n" + "".join(f"{n},s{n % 2},{'abc'[n % 3]}\n" for n in range(90)))
    first = mill.ingest(tmp_path / "s", split__group="site")
    assert "empty_split" in {one["code"] for one in first["warnings"]}
    assert mill.ingest(tmp_path / "s")["warnings"] == first["warnings"]


def test_a_change_behind_a_symbolic_link_is_seen(mill, photos, tmp_path):
    (photos / "blue").symlink_to(write_photos(tmp_path / "elsewhere", range(30), ["blue"]) / "blue")
    mill.ingest(photos)
    write_photos(tmp_path / "elsewhere", [30], ["blue"])
    assert mill.cli("ingest", photos, "--name", "d", "--direct")["converted"] == 1


def test_a_change_to_a_file_that_a_table_names_outside_the_folder_is_seen(mill, photos, tmp_path):
    rows = "".join(f"../photos/{file.parent.name}/{file.name},{file.parent.name}\n" for file in photos.glob("*/*"))
    (tmp_path / "lists").mkdir()
    (tmp_path / "lists" / "all.csv").write_text(f"image,label\n{rows}")
    assert mill.ingest(tmp_path / "lists")["kind"] == "image"
    write_photos(photos, [0], ["red"], size=(14, 16))
    assert mill.cli("ingest", tmp_path / "lists", "--name", "d", "--direct")["changes"]["changed"] == 1
