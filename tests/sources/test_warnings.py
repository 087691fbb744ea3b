"""Files and settings that were not read are never passed over in silence."""

import pytest
from support.data import numbered_images, write, write_idx
from support.surveys import drafted, lay_out, read

from shardmill.errors import ConfigError

PHOTOS = [f"images/a{n}.png" for n in range(4)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("Annotations/a{}.xml", "<annotation/>"),
        (
            "annotations/instances_val.json",
            '{"images": [{"file_name": "a0.png", "id": 0}], "annotations": [{"id": 1}]}',
        ),
        ("annotations.xml", "<annotations/>"),
        ("points/a{}.pts", "1 2"),
        ("truth.csv", "key,y\nunknown,1\n"),
        ("y.npy", "x"),
    ],
    ids=["no boxes", "captions", "cvat", "points", "table", "array"],
)
def test_what_looks_like_labels_stops_the_guess_until_the_user_has_decided(tmp_path, name, content):
    files = {name.format(n): content for n in range(4)}
    found = drafted(lay_out(tmp_path, PHOTOS, files), name.format(0))
    assert (found.labels, found.skipped) == (dict.fromkeys(PHOTOS), set(files))
    assert name.format(0) in " ".join(read(tmp_path, source__format="images").survey.notes)
    assert read(tmp_path, source__exclude=[name.format("*")]).labels == found.labels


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
    with pytest.raises(ConfigError, match=setting.replace("__", ".") + ".* has no effect"):
        read(lay_out(tmp_path, PHOTOS), **{setting: "breed"})
