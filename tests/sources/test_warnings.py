"""Files and settings that were not read are never passed over in silence."""

import pytest
from support.data import numbered_images, write, write_idx
from support.surveys import lay_out, photo, read

from shardmill.errors import ConfigError
from shardmill.sources.base import Earlier

PHOTOS = [f"images/a{n}.png" for n in range(4)]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("labels/a{}.txt", "0 0.5 0.5 0.1 0.1", "YOLO"),
        ("Annotations/a{}.xml", "<annotation/>", "VOC"),
        (
            "annotations/instances_val.json",
            '{"images": [{"file_name": "a0.png", "id": 0}], "annotations": [{"id": 1}]}',
            "COCO",
        ),
        ("annotations.xml", "<annotations/>", "CVAT"),
        ("masks/a{}.png", photo("mask"), "masks"),
        ("truth.csv", "key,y\nunknown,1\n", "source.labels"),
    ],
    ids=["yolo", "voc", "coco", "cvat", "masks", "table"],
)
def test_skipped_annotations_are_named_with_their_kind(tmp_path, name, content, cause):
    files = {name.format(n): content for n in range(4)}
    found = read(lay_out(tmp_path, PHOTOS, files), source__format="images")
    assert (found.labels, found.skipped) == (dict.fromkeys(PHOTOS), set(files))
    assert name.format(0) in found.warnings("unread_files")
    assert cause in found.warnings("unread_files")
    assert read(tmp_path, source__exclude=[name.format("*")]).survey.warnings == ()


def test_other_skipped_files_raise_no_warning(tmp_path):
    files = dict.fromkeys(["notes.xml", "about.txt", "get.py", "sample_submission.csv"], "x")
    found = read(lay_out(tmp_path, PHOTOS, files))
    assert (found.skipped, found.survey.warnings) == (set(files), ())


@pytest.mark.parametrize(
    ("source", "setting", "value"),
    [
        ("photos", "source.delimiter", ";"),
        ("photos", "source.id", "x"),
        ("photos", "source.task", "regression"),
        ("idx", "image.size", 4),
        ("t.csv", "image.quality", 50),
        ("t.csv", "source.header_bytes", 4),
        ("t.jsonl", "source.delimiter", ";"),
    ],
)
def test_a_setting_with_no_effect_is_a_warning(tmp_path, source, setting, value):
    lay_out(tmp_path / "photos", PHOTOS)
    lay_out(tmp_path, files={"t.csv": "x,label\n1,a\n", "t.jsonl": '{"x": 1}\n{"x": 2}\n'})
    write_idx(tmp_path / "idx", *numbered_images(4))
    settings = {setting.replace(".", "__"): value}
    assert read(tmp_path / source, **settings).warnings("unused_setting").startswith(f"{setting} has no effect")
    assert read(tmp_path / source, needs_labels=False, **settings).survey.warnings == ()


def test_settings_that_are_read_or_at_their_defaults_raise_none(tmp_path):
    assert (
        read(lay_out(tmp_path / "p", PHOTOS), image__size=4, source__label_bytes=1, split__seed=3).survey.warnings == ()
    )
    table = write(tmp_path / "t.csv", "x;y\n1;a\n")
    assert read(table, source__delimiter=";", source__label="y", source__task="classification").survey.warnings == ()


@pytest.mark.parametrize("setting", ["source__label", "split__column", "split__time"])
def test_a_setting_without_which_the_dataset_would_be_wrong_is_an_error(tmp_path, setting):
    with pytest.raises(ConfigError, match=setting.replace("__", ".") + r"\)? has no effect"):
        read(lay_out(tmp_path, PHOTOS), **{setting: "breed"})


def test_a_label_that_a_dataset_has_always_ignored_does_not_stop_it(tmp_path):
    earlier = Earlier("images", read(lay_out(tmp_path, ["a/0.png", "b/0.png"])).survey.layout)
    assert "--label" in read(tmp_path, earlier, source__label="breed").warnings("unused_setting")
