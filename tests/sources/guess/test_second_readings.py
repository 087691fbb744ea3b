"""Tables that can be joined, but probably mean something else: pairs of images, and icons beside the splits."""

import pytest
from support.surveys import drafted, lay_out, photo, read, table


def pairs(folder, header, row, name="p{}.png"):
    photos = [f"images/{name.format(n)}" for n in range(8)]
    return lay_out(folder, photos, {"pairs.csv": table(header, [row(n, (n + 1) % 8) for n in range(8)])})


@pytest.mark.parametrize("key", ["images/p{}.png", "p{}.png", "p{}"])
def test_two_images_in_each_row_make_one_record(tmp_path, key):
    pairs(tmp_path, "left,right,label", lambda n, m: (key.format(n), key.format(m), n % 2))
    found = drafted(tmp_path, "pairs.csv name several files each, in the columns left, right")
    assert [(r["left"], r["right"], r["label"]) for r in found.records] == [
        (photo(f"images/p{n}.png"), photo(f"images/p{(n + 1) % 8}.png"), str(n % 2)) for n in range(8)
    ]


def test_a_second_image_is_not_taken_for_the_label(tmp_path):
    found = drafted(pairs(tmp_path, "source,target", lambda n, m: (f"p{n}.png", f"p{m}.png")), "source, target")
    assert (found.survey.layout.task, found.records[0]["target"]) == (None, photo("images/p1.png"))


def test_pairs_of_numbered_images_are_told_by_their_columns_names(tmp_path):
    pairs(tmp_path, "image_1,image_2,label", lambda n, m: (f"{n}.png", m, n % 2), "{}.png")
    assert drafted(tmp_path, "columns image_1, image_2").records[7]["image_2"] == photo("images/0.png")


def test_counts_and_another_name_of_the_same_image_are_no_pair(tmp_path):
    found = read(pairs(tmp_path, "file,id,patient_id,label", lambda n, m: (f"{n}.png", n, m, n % 2), "{}.png"))
    assert (len(found.records), found.survey.warnings) == (8, ())


def test_icons_beside_the_splits_need_a_decision(tmp_path):
    tables = {
        "Train.csv": [(f"Train/{c}/{c}_{n}.png", c) for c in range(3) for n in range(4)],
        "Test.csv": [(f"Test/{n:05}.png", n % 3) for n in range(6)],
        "Meta.csv": [(f"Meta/{c}.png", c) for c in range(3)],
    }
    photos = [path for rows in tables.values() for path, _ in rows]
    lay_out(tmp_path, photos, {name: table("Path,ClassId", rows) for name, rows in tables.items()})
    found = drafted(tmp_path, "files in Meta, which Meta.csv names", source__label="ClassId")
    assert (len(found.records), found.rejects) == (18, {})
    found = read(tmp_path, source__label="ClassId", source__exclude=["Meta", "Meta.csv"])
    assert (len(found.records), found.survey.warnings) == (18, ())
    assert len(read(tmp_path, source__label="ClassId", source__splits=False).records) == 21
