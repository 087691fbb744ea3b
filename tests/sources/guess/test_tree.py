"""What folders mean."""

import pytest
from support.surveys import lay_out, read

from shardmill.errors import ConfigError

U = ("unlabelled", None)


@pytest.mark.parametrize(
    "meanings",
    [
        {"train/cat": ("train", "cat"), "train/dog": ("train", "dog"), "test": U},
        {"train/train/cat": ("train", "cat"), "train/train/dog": ("train", "dog"), "test/test": U},
        {"train/cat": ("train", "cat"), "train/dog": ("train", "dog"), "test/test_images": U, "train/unsup": U},
        {"s_train/s_train/sea": ("train", "sea"), "s_test/s_test/sea": ("test", "sea"), "s_pred/s_pred": U},
        {"labeled/cat": (None, "cat"), "labeled/dog": (None, "dog"), "unlabeled": U},
        {"shard-000000": (None, None), "shard-000001": (None, None)},
        {"shard-000000": (None, None)},
        {"images_001/images": (None, None), "images_002/images": (None, None)},
        {"part-00000/cat": (None, "cat"), "part-00001/dog": (None, "dog")},
        {"train": ("train", None), "test": ("test", None)},
        {"images": (None, None), "test": ("test", None)},
        # These only look like holders, splits or masks.
        {"photos": (None, "photos"), "texts": (None, "texts")},
        {"type1": (None, "type1"), "type2": (None, "type2")},
        {"mask": (None, "mask"), "no_mask": (None, "no_mask")},
        {"train": (None, "train"), "photos": (None, "photos")},
        {"train/photos": ("train", "photos"), "train/art": ("train", "art"), "val/photos": ("validation", "photos")},
        {"train/train": ("train", "train"), "train/bus": ("train", "bus"), "test/bus": ("test", "bus")},
    ],
    ids=lambda meanings: " ".join(meanings),
)
def test_each_folder_has_its_split_and_class(tmp_path, meanings):
    found = read(lay_out(tmp_path, [f"{folder}/a.png" for folder in meanings]))
    assert {r["source"].removesuffix("/a.png"): (r["split"], r["label"]) for r in found.records} == meanings


def test_a_stray_image_beside_class_folders_is_not_unlabelled(tmp_path):
    photos = [f"{folder}/{n}.png" for folder in ("train/a", "train/b", "test/a") for n in range(7)]
    found = read(lay_out(tmp_path, [*photos, "test/stray.png"]))
    assert (len(found.records), found.rejects) == (21, {"test/stray.png": "fits no entry of the recipe"})


def test_notes_beside_folders_of_texts_are_skipped(tmp_path):
    texts = [
        f"{folder}/{n}_7.txt" for folder in ("train/neg", "train/pos", "train/unsup", "test/neg") for n in range(3)
    ]
    strays = ["imdb.vocab", "imdbEr.txt", "train/urls_neg.txt", "test/labeledBow.feat"]
    found = read(lay_out(tmp_path, files={name: f"Some words of {name}." for name in texts + strays}))
    assert found.counts == {("train", "neg"): 3, ("train", "pos"): 3, ("test", "neg"): 3, U: 3}
    assert (found.skipped, found.rejects, found.survey.warnings) == (set(strays), {}, ())


def test_another_folder_beside_the_splits_needs_a_decision(tmp_path):
    with pytest.raises(ConfigError, match="extra beside them"):
        read(lay_out(tmp_path, ["train/a/0.png", "test/a/0.png", "extra/a/0.png"]))


def test_a_class_that_is_named_as_masks_is_told_from_them_by_its_files(tmp_path):
    classes = [f"{name}/{name}{n}.png" for name in ("photos", "mask", "no_mask") for n in range(3)]
    assert read(lay_out(tmp_path / "a", classes)).labels == {path: path.split("/")[0] for path in classes}


@pytest.mark.parametrize("names", [("batch_001", "batch_002"), ("cat", "dog", "unlabeled")])
def test_a_folder_that_is_not_taken_for_a_class_is_named(tmp_path, names):
    notes = " ".join(read(lay_out(tmp_path, [f"{name}/1.png" for name in names])).survey.notes)
    assert "batch_001" in notes or "unlabeled" in notes
