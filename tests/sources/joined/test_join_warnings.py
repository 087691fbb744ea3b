"""Tables that can be joined, but probably mean something else: pairs of images, and icons beside the splits."""

import pytest
from support.surveys import lay_out, read, table


def pairs(folder, header, row, name="p{}.png"):
    photos = [f"images/{name.format(n)}" for n in range(8)]
    return lay_out(folder, photos, {"pairs.csv": table(header, [row(n, (n + 1) % 8) for n in range(8)])})


@pytest.mark.parametrize("key", ["images/p{}.png", "p{}.png", "p{}"])
def test_a_second_image_in_each_row_is_said_to_be_only_a_name(tmp_path, key):
    found = read(pairs(tmp_path, "left,right,label", lambda n, m: (key.format(n), key.format(m), n % 2)))
    warning = found.warnings("paired_files")
    assert "pairs.csv name several files each, in the columns left, right" in warning
    assert "only the file of left: right is stored as a name" in warning
    assert found.features == {"right": "string"}


def test_a_second_image_that_became_the_label_is_said_to_be_that(tmp_path):
    found = read(pairs(tmp_path, "source,target", lambda n, m: (f"p{n}.png", f"p{m}.png")))
    assert "target is taken for the label" in found.warnings("paired_files")


def test_pairs_of_numbered_images_are_told_by_their_columns_names(tmp_path):
    found = read(pairs(tmp_path, "image_1,image_2,label", lambda n, m: (f"{n}.png", m, n % 2), "{}.png"))
    assert "columns image_1, image_2" in found.warnings("paired_files")


def test_counts_and_another_name_of_the_same_image_are_no_pair(tmp_path):
    found = read(pairs(tmp_path, "file,id,patient_id,label", lambda n, m: (f"{n}.png", n, m, n % 2), "{}.png"))
    assert (len(found.records), found.survey.warnings) == (8, ())


def test_icons_beside_the_splits_are_warned_of_until_they_are_excluded(tmp_path):
    tables = {
        "Train.csv": [(f"Train/{c}/{c}_{n}.png", c) for c in range(3) for n in range(4)],
        "Test.csv": [(f"Test/{n:05}.png", n % 3) for n in range(6)],
        "Meta.csv": [(f"Meta/{c}.png", c) for c in range(3)],
    }
    photos = [path for rows in tables.values() for path, _ in rows]
    lay_out(tmp_path, photos, {name: table("Path,ClassId", rows) for name, rows in tables.items()})
    warning = read(tmp_path, source__label="ClassId").warnings("unsplit_files")
    assert "3 files in Meta, named by Meta.csv" in warning and "source.exclude" in warning
    found = read(tmp_path, source__label="ClassId", source__exclude=["Meta", "Meta.csv"])
    assert (len(found.records), found.survey.warnings) == (18, ())
    assert not read(tmp_path, source__label="ClassId", source__splits=False).warnings("unsplit_files")
