"""A photo in another format goes where its original is, or was."""

import pytest
from PIL import Image
from support.data import write_photos


def convert(paths, keep):
    for path in list(paths):
        Image.open(path).save(path.with_suffix(".JPG"))
        if not keep:
            path.unlink()


def splits(mill):
    found = {}
    for record in mill.records():
        found.setdefault(record["source"].partition(".")[0], set()).add(record["split"])
    return found


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("which", ["*/*.png", "*/1*.png"])
def test_converted_photos_keep_their_splits(mill, tmp_path, keep, which):
    photos = write_photos(tmp_path / "s", range(40))
    mill.ingest(photos)
    before = splits(mill)
    convert(photos.glob(which), keep)
    write_photos(photos, range(40, 60))
    result = mill.ingest(photos)
    after = splits(mill)
    assert {name: after[name] for name in before} == before
    assert result["changes"]["added"] > 60 and {"test"} in (after[name] for name in after.keys() - before.keys())


@pytest.mark.parametrize("rebuild", [False, True])
def test_a_second_extension_and_a_rebuild_move_no_photo(mill, tmp_path, rebuild):
    photos = write_photos(tmp_path / "s", range(40))
    mill.ingest(photos)
    before = splits(mill)
    for path in list(photos.glob("*/*.png")):
        Image.open(path).save(f"{path}.jpg")
        path.unlink()
    mill.ingest(photos, ingest__rebuild=rebuild)
    assert splits(mill) == before


def test_a_first_version_has_both_formats_of_a_photo_in_one_split(mill, tmp_path):
    photos = write_photos(tmp_path / "s", range(40))
    convert(photos.glob("*/*.png"), keep=True)
    mill.ingest(photos, source__format="images")
    found = list(splits(mill).values())
    assert {len(one) for one in found} == {1} and found.count({"test"}) == 8


def test_what_follows_a_point_ties_no_files_unless_it_names_a_format(mill, tmp_path):
    photos = write_photos(tmp_path / "s", range(40))
    for path in list(photos.glob("*/*.png")):
        path.rename(path.with_name(f"frame.{path.stem}"))
    assert mill.ingest(photos, source__format="images")["splits"]["test"]["records"] == 8
