"""Which models outlive `gc --erase`, and its question."""

import os
import pty
import subprocess

import numpy as np
import pytest
from support.annotations import write_scenes
from support.data import numbered_images, write, write_idx, write_photos
from support.runs import run_on
from support.traces import files_that_name

from shardmill.errors import ConfigError
from shardmill.inference.stored_input import split_named
from shardmill.ingest.erasure import erase_past
from shardmill.records.shards import verify_shard
from shardmill.storage.gc import collect
from shardmill.storage.store import Store
from shardmill.versions import remainders
from shardmill.versions.reading import read_records

PERSON = "zelindaquovax"
SPLITS = ["train"] * 8 + ["validation", "test"]


def table(path, *more, count=200):
    rows = [f"{n},{['ann', 'bo', 'cy'][n % 3]},{'ab'[n >= 100]},{SPLITS[n % 10]}" for n in range(count)]
    return write(path / "t.csv", "\n".join(["size,name,label,split", *rows, *more, ""]))


@pytest.mark.parametrize(
    ("before", "after", "stays"),
    [
        ([f"7,{PERSON},a,test"], [], True),
        ([f"7,{PERSON},a,test"], ["7,redacted,a,test"], True),
        ([], ["7,newcomer,a,train"], True),
        ([f"7,{PERSON},a,train"], [], False),
        ([f"7,{PERSON},a,validation"], [], False),
        ([f"7,{PERSON},a,train"], ["7,redacted,a,train"], False),
        (["7,dee,a,train"], ["7,dee,b,train"], False),
    ],
)
def test_a_model_stays_unless_it_saw_an_erased_item(mill, in_process, tmp_path, before, after, stays):
    mill.ingest(table(tmp_path, *before))
    mill.ingest(table(tmp_path, *after))
    dataset = Store(mill.store).dataset("d")
    old, warm, fresh = run_on(dataset, 1), run_on(dataset, 2, since=1), run_on(dataset, 2)
    planned = erase_past(mill.config(), dataset, dry_run=True)
    assert dataset.remainders() == []
    swept = erase_past(mill.config(), dataset, dry_run=False)
    assert (swept.versions, swept.runs, swept.files, swept.left) == ((1,), planned.runs, planned.files, ())
    assert {run.run for run in dataset.runs()} == ({old, warm, fresh} if stays else {fresh})
    assert files_that_name(PERSON, mill.store) == []
    with pytest.raises(ConfigError, match="no version 1, since `shardmill gc` has freed or erased it"):
        mill.open("d@1")


def test_a_model_goes_with_a_column_that_it_read(mill, in_process, tmp_path):
    mill.ingest(table(tmp_path, f"7,{PERSON},a,train"))
    rows = [line.split(",") for line in (tmp_path / "t.csv").read_text().splitlines()]
    mill.ingest(write(tmp_path / "t.csv", "".join(",".join([row[0], *row[2:]]) + "\n" for row in rows)), accept=True)
    dataset = Store(mill.store).dataset("d")
    old = run_on(dataset, 1)
    assert erase_past(mill.config(), dataset, dry_run=False).runs == (old,)
    assert files_that_name(PERSON, mill.store) == []


def test_a_remainder_lasts_as_long_as_its_model_and_is_erased_from_again(mill, in_process, tmp_path):
    for split, numbers in {"train": range(16), "validation": range(16, 18), "test": range(18, 20)}.items():
        write_photos(tmp_path / "p" / split, numbers)
    others = write_photos(tmp_path / "others", [21, 22])
    theirs = [(others / f"red/{n}.png").rename(tmp_path / f"p/test/red/{PERSON}{n}.png") for n in (21, 22)]
    mill.ingest(tmp_path / "p")
    dataset = Store(mill.store).dataset("d")
    old = run_on(dataset, 1)
    for file, tests in zip(theirs, (5, 4), strict=True):
        assert files_that_name(file.stem, mill.store)
        file.unlink()
        mill.ingest(tmp_path / "p")
        erase_past(mill.config(), dataset, dry_run=False)
        assert files_that_name(file.stem, mill.store) == []
        assert collect(dataset, None, dry_run=False).files == 0
        remainder = dataset.manifest_or_remainder(1)
        assert [remainder.count(split) for split in ("train", "validation", "test")] == [32, 4, tests]
        for shard in remainder.shards:
            verify_shard(dataset.folder, shard)
    run_on(dataset, 3)
    assert collect(dataset, 1, dry_run=False).runs == (old,)
    assert dataset.remainders() == []


def test_a_warm_start_from_a_freed_version_may_have_seen_anything(mill, in_process, tmp_path):
    mill.ingest(table(tmp_path, f"7,{PERSON},a,train"))
    mill.ingest(table(tmp_path))
    dataset = Store(mill.store).dataset("d")
    warm = run_on(dataset, 2, since=1)
    collect(dataset, 1, dry_run=False)
    assert erase_past(mill.config(), dataset, dry_run=False).runs == (warm,)


def test_no_run_keeps_the_reports_of_evaluate(mill, in_process, tmp_path):
    mill.ingest(table(tmp_path))
    dataset = Store(mill.store).dataset("d")
    dataset.run_folder(run_on(dataset, 1)).write("evaluations/2026-01-01-0a1b2c3d.html", PERSON.encode())
    assert erase_past(mill.config(), dataset, dry_run=False).runs == ()
    assert files_that_name(PERSON, mill.store) == []


@pytest.mark.slow
def test_a_model_that_outlives_an_erasure_answers_as_before_and_can_be_rolled_back_to(mill, tmp_path):
    settings = {"cache__dir": str(tmp_path / "cache"), "train__model": "table", "train__epochs": 3}
    asked = write(tmp_path / "asked.csv", "size,name\n3,ann\n170,bo\n")
    theirs = [f"{n},{PERSON},b,test" for n in range(3)]
    first = mill.retrain(table(tmp_path, *theirs), **settings)["train"]["run"]
    answers = mill.predict(asked, model=first)["predictions"]
    dataset = Store(mill.store).dataset("d")
    for name in ("report.html", "reference.npz", "review.json", "pending-verdict.json"):  # All may show test records.
        dataset.run_folder(first).write(name, PERSON.encode())
    refused = dataset.verdict(first).model_copy(update={"promoted": False, "reason": f"{PERSON} looks mislabelled."})
    dataset.run_folder(first).write("verdict.json", refused.to_bytes())

    mill.ingest(table(tmp_path), **settings)
    erase_past(mill.config(**settings), dataset, dry_run=False)
    assert files_that_name(PERSON, mill.store, settings["cache__dir"]) == []
    assert mill.cli("show", "d")["versions"] == [2]
    compared = mill.cli("diff", first, first)
    assert (compared["disagreements"]["version"], compared["same_records"]["records"]) == ("d@2", 20)
    assert compared["notes"] == ["Version 1 is erased, so they are compared on d@2."]

    second = mill.retrain(table(tmp_path, count=260), **settings)["train"]["run"]
    verdict = dataset.verdict(second)
    assert verdict.against == first
    assert sorted(scores["records"] for scores in verdict.scores.values())[-2:] == [20, 26]  # Its own, and all.
    mill.cli("promote", first, "--direct")
    assert mill.predict(asked)["predictions"] == answers


@pytest.mark.parametrize(
    ("flags", "typed", "versions"), [([], b"\n", [1, 2]), ([], b"y\n", [2]), (["--yes"], b"", [2])]
)
def test_a_terminal_is_asked_first(mill, in_process, tmp_path, flags, typed, versions):
    for count in (200, 210):
        mill.ingest(table(tmp_path, count=count))
    ours, theirs = pty.openpty()
    os.write(ours, typed)
    command = mill.command("gc", "d", "--erase", *flags)
    done = subprocess.run(command, stdin=theirs, stderr=theirs, stdout=subprocess.PIPE, timeout=120)
    os.write(theirs, b".")
    shown = os.read(ours, 1 << 16)
    for end in (ours, theirs):
        os.close(end)
    assert (b"Versions: 1\r\n" in shown and b"Erase them? [y/N]" in shown) == bool(typed)
    assert (done.returncode == 0, Store(mill.store).dataset("d").versions()) == (versions == [2], versions)


@pytest.mark.parametrize("kind", ["raw images", "boxes", "masks"])
def test_a_remainder_has_the_other_records_as_they_were(mill, in_process, tmp_path, kind):
    if kind == "raw images":
        source = write_idx(tmp_path / "i", *numbered_images(20))
    else:
        source = write_scenes(tmp_path / "s", "coco" if kind == "boxes" else "masks", range(20))
    mill.ingest(source, split__test=0.5, split__validation=0)
    dataset, before = Store(mill.store).dataset("d"), list(mill.open().records("test"))
    gone = {split: np.zeros(dataset.latest().count(split), bool) for split in dataset.latest().splits}
    gone["test"][1] = True
    remainder = remainders._remainder(dataset, dataset.latest(), gone, dry_run=False)
    assert list(read_records(dataset.folder, remainder, "test")) == [before[0], *before[2:]]


def test_what_is_left_of_an_erased_version_is_not_taken_for_it(mill, in_process, tmp_path):
    mill.ingest(table(tmp_path, f"7,{PERSON},a,test"))
    mill.ingest(table(tmp_path))
    dataset = Store(mill.store).dataset("d")
    run_on(dataset, 1)
    erase_past(mill.config(), dataset, dry_run=False)
    with pytest.raises(ConfigError, match="no version 1"):
        split_named(dataset, "test@1")
    assert dataset.manifest_or_remainder(1).count("test") == 20
