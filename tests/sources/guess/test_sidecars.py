"""Sidecar files, in folders and in WebDataset tars."""

import json
import os
from pathlib import Path

import pytest
from support.surveys import drafted, lay_out, photo, read, write_tar

from shardmill.errors import DataError


def samples(numbers, kinds=("cls",), prefix=""):
    files = {}
    for n in numbers:
        sidecars = {
            "cls": f"{n % 2}\n",
            "txt": f"A photo of thing {n}.",
            "json": json.dumps({"n": n, "kind": "ab"[n % 2]}),
        }
        files |= {f"{prefix}{n:03}.png": photo(str(n))} | {f"{prefix}{n:03}.{kind}": sidecars[kind] for kind in kinds}
    return files


def unpacked():
    return set(Path(os.environ["SHARDMILL_CACHE"]).glob("unpacked/*"))


@pytest.mark.parametrize("form", ["folder", "one tar", "tars", "gzipped tars"])
def test_an_image_takes_its_label_and_columns_from_its_sidecars(tmp_path, form):
    kinds, before = ("cls", "txt", "json"), unpacked()
    if form == "folder":
        source = lay_out(tmp_path, files=samples(range(6), kinds))
    elif form == "one tar":
        source = write_tar(tmp_path / "all.tar", samples(range(6), kinds))
    else:
        source, zipped = tmp_path, form != "tars"
        for name, numbers in (("first", range(3)), ("second", range(3, 6))):
            write_tar(tmp_path / f"{name}.tar{'.gz' * zipped}", samples(numbers, kinds), "w:gz" if zipped else "w")
    found = read(source)
    assert [(r["image"], r["label"], r["text"], r["n"]) for r in found.records] == [
        (photo(str(n)), str(n % 2), f"A photo of thing {n}.", n) for n in range(6)
    ]
    assert (found.skipped, found.survey.warnings) == (set(), ())
    assert (unpacked() != before) == (form == "gzipped tars")
    assert list(read(source, source__label="kind").labels.values()) == list("ababab")
    assert len(read(source, needs_labels=False).records) == 6


def test_a_tars_name_gives_its_split_and_never_a_class(tmp_path):
    write_tar(tmp_path / "train-000.tar", samples(range(4)))
    write_tar(tmp_path / "train-001.tar", samples(range(4, 8), prefix="./in/"))
    write_tar(tmp_path / "test-000.tar", samples(range(8, 10), kinds=()))
    found = read(lay_out(tmp_path, files={"classes.txt": "cat\ndog\n", "stats.yml": "a: 1"}))
    assert found.counts == {("train", "0"): 4, ("train", "1"): 4, ("unlabelled", None): 2}
    assert (found.survey.classes, found.skipped) == (("cat", "dog"), {"stats.yml"})
    assert "train-001.tar/in/004.png" in found.labels


def test_numbered_tars_of_captions_have_no_classes_and_named_tars_of_photos_do(tmp_path):
    for n, name in enumerate(("cat", "dog")):
        write_tar(tmp_path / f"numbered/0000{n}.tar", samples(range(3 * n, 3 * n + 3), ["txt"]))
        write_tar(tmp_path / f"named/{name}.tar", samples(range(3 * n, 3 * n + 3), ["txt"]))
    assert read(tmp_path / "numbered").counts == {(None, None): 6}
    assert read(tmp_path / "named").counts == {(None, "cat"): 3, (None, "dog"): 3}


def test_every_member_of_a_tar_is_accounted_for(tmp_path):
    members = samples(range(6), ["cls", "json"]) | {"001.json": "{", "002.png": "no image", "003.depth.npy": "x"}
    del members["004.cls"], members["004.json"]
    members |= {"009.cls": "1", "._000.png": "x"}
    found = read(write_tar(tmp_path / "a.tar", members), source__exclude=["005.*"])
    assert list(found.labels) == ["a.tar/000.png", "a.tar/003.png"]
    assert found.rejects == {
        "a.tar/001.json": "not valid JSON",
        "a.tar/002.png": "not a known image format",
        "a.tar/004.png": "has no label",
    }
    assert found.skipped == {f"a.tar/{name}" for name in ("003.depth.npy", "009.cls", "._000.png")}
    assert found.survey.dropped == 3


@pytest.mark.parametrize("size", [2048, 2600, 2100])
def test_a_tar_that_is_cut_short_is_one_reject_that_weighs_as_its_bytes(tmp_path, size):
    write_tar(tmp_path / "00.tar", samples(range(4)))
    cut = write_tar(tmp_path / "01.tar", samples(range(4, 8)))
    cut.write_bytes(cut.read_bytes()[:size])
    found = read(tmp_path)
    ((name, reason, lost, *_),) = found.survey.problems
    assert (len(found.records), name, "cut short" in reason, lost) == (4, "01.tar", True, size)


def test_a_sidecar_that_fits_two_images_is_an_error(tmp_path):
    write_tar(tmp_path / "a.tar", samples(range(3)) | {"001.mask.png": photo("mask")})
    with pytest.raises(DataError, match="001.cls fits both .*001.png and .*001.mask.png"):
        read(tmp_path)
    assert len(read(tmp_path, source__exclude=["*.mask.png"]).records) == 3


def test_class_folders_keep_their_names(tmp_path):
    for name, numbers in (("cat", (0, 2, 4)), ("dog", (1, 3, 5))):
        lay_out(tmp_path / name, files=samples(numbers, ["cls", "txt"]))
    new = read(tmp_path)
    assert (new.counts, "text" in new.features) == ({(None, "cat"): 3, (None, "dog"): 3}, True)


@pytest.mark.parametrize(("kind", "text"), [("txt", "0 50 50 20 10\n"), ("json", '{"version": "5", "shapes": []}')])
def test_boxes_beside_images_are_neither_labels_nor_captions(tmp_path, kind, text):
    lay_out(tmp_path, [f"{n}.png" for n in range(4)], {f"{n}.{kind}": text for n in range(4)})
    found = drafted(tmp_path, f"0.{kind}.* may belong to the items")
    assert (found.counts, found.features) == ({(None, None): 4}, {})
