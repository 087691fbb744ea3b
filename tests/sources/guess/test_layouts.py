"""An awkward layout is read right unasked, or stops with a draft. What only looks like one is not stopped."""

import io

import numpy as np
import pytest
from PIL import Image
from support import layouts
from support.data import encoded
from support.layouts import CAMVID, DAYS, DRIVE, PARTS, WORDS, drawing, lines, photos, sentence
from support.surveys import draft_in, drafted, lay_out, photo, read, table

from shardmill.errors import ConfigError, DataError
from shardmill.records.decode import decode_bodies


@pytest.fixture(params=["guessed", "written"])
def reading(request, tmp_path):
    """Reads some files by the guess or else its draft, or by the entries that a user would write."""

    def read_files(files, *entries, **settings):
        source = lay_out(tmp_path, files=files)
        if request.param == "written":
            recipe = [{"as": reader, "files": pattern, **dict(*keys)} for reader, pattern, *keys in entries]
            return read(source, source__read=recipe, **settings)
        try:
            return read(source, **settings)
        except ConfigError:
            return drafted(source, "", **settings)

    return read_files


def annotations_of(found):
    """Each record's source, with its mask or its boxes."""
    layout = found.survey.layout
    if not layout.annotation:
        return found.records
    rows = [row for batch in found.batches for row in decode_bodies(batch.annotations, layout.annotation).to_pylist()]
    return [record | row for record, row in zip(found.records, rows, strict=True)]


def masks_of(found):
    """Where each record's mask is not background."""
    return {
        one["source"]: (np.array(Image.open(io.BytesIO(one["mask"]))) > 0).tolist() for one in annotations_of(found)
    }


def texts_of(found):
    return [(record["split"], record["text"], str(record["label"])) for record in found.records]


def test_a_label_before_each_text(reading):
    found = reading(layouts.label_then_text(), ("lines", "notes.{split}", {"line": "{label} {text}"}))
    assert texts_of(found) == [("train" if n < 24 else "validation", sentence(n), str(n % 2)) for n in range(30)]


def test_texts_and_labels_in_parallel_files_with_the_classes_in_a_third(reading):
    entries = ("lines", "{split}_text.txt"), ("lines", "{split}_labels.txt", {"name": "label"})
    found = reading(layouts.parallel_lines(), *entries, ("classes", "mapping.txt"))
    assert texts_of(found) == [("train" if n < 24 else "validation", sentence(n), str(n % 3)) for n in range(30)]
    assert list(found.survey.classes) == ["home", "field", "tool"]


def test_labels_in_a_second_table(reading):
    entries = ("table", "features_{split}.csv"), ("table", "labels_{split}.csv")
    found = reading(layouts.labels_in_second_table(), *entries, source__label="harvest")
    labelled = {one["rain"]: float(one["label"]) for one in found.records if one["split"] == "train"}
    assert labelled == {n + 0.5: 100 + 7 * n for n in range(30)}
    assert (found.counts["unlabelled", None], len(found.records), found.rejects) == (6, 36, {})


def test_a_list_of_classes_beside_the_tables(reading):
    found = reading(layouts.class_list_beside_tables(), ("table", "{split}.csv"), ("skip", "categories.json"))
    assert sorted(texts_of(found)) == sorted(
        ("train" if n < 240 else "test", sentence(n), f"{WORDS[n % 80 // 10]}_{WORDS[n % 10]}") for n in range(320)
    )
    assert found.rejects == {}


def test_a_list_whose_columns_are_aligned_with_spaces(reading):
    entries = ("image", "images/*"), ("lines", "labels.csv", {"line": "{image} {shine} {label}"})
    records = reading(layouts.aligned_list(), *entries).records
    assert [record["source"] for record in records] == [f"images/{n:02}.png" for n in range(12)]
    columns = [[str(record[name]) for record in records] for name in records[0]]
    assert ["0.0", "0.25", "1.0"] * 4 in columns
    assert ["matt", "gloss"] * 6 in columns


def test_the_class_in_the_files_name(reading):
    found = reading(layouts.class_in_file_name(), ("image", ["{split:train}/{label}.*.png", "{split:test}/*.png"]))
    assert found.counts == {("train", "nut"): 6, ("train", "bolt"): 6, ("unlabelled", None): 4}


def test_a_folder_of_examples_beside_the_classes(reading):
    found = reading(layouts.examples_beside_classes(), ("image", "Dataset/{label}/*"), ("skip", "Examples/*"))
    assert found.labels == {f"Dataset/{part}/{n}.png": part for part in PARTS for n in range(6)}
    assert found.rejects == {}


def test_an_input_and_a_target_are_one_record(reading):
    files = layouts.input_and_target()
    found = reading(files, ("image", "{id}_LR.png", {"name": "low"}), ("image", "{id}_HR.png", {"name": "high"}))
    pairs = [sorted(value for value in record.values() if isinstance(value, bytes)) for record in found.records]
    assert sorted(pairs) == sorted(sorted([files[f"{n}_LR.png"], files[f"{n}_HR.png"]]) for n in range(12))


def test_masks_that_share_their_photos_stems_in_class_folders(reading):
    found = reading(layouts.masks_share_stem(), ("image", "{label}/{id}.jpg"), ("mask", "{label}/{id}.png"))
    assert found.labels == {f"{PARTS[n % 2]}/{n // 2}.jpg": PARTS[n % 2] for n in range(12)}
    assert masks_of(found) == {f"{PARTS[n % 2]}/{n // 2}.jpg": drawing(n).tolist() for n in range(12)}


def test_of_two_folders_of_masks_the_drawn_ones_are_the_labels(reading):
    entries = ("image", "{split}/images/{id}_*.png"), ("mask", "{split}/manual/{id}_manual.png"), ("skip", "*/mask/*")
    found = reading(layouts.two_mask_folders(), *entries)
    assert masks_of(found) == {f"{split}/images/{n}_{split}.png": drawing(n).tolist() for split, n in DRIVE}
    assert (found.survey.layout.task, found.rejects) == ("segmentation", {})


def test_two_folders_of_unnamed_masks_are_no_partners_of_each_other(tmp_path):
    files = photos(f"photos/{n}.png" for n in range(8))
    for folder, start in (("drawn", 0), ("outline", 10)):
        files |= {f"{folder}/{n}.gif": encoded(drawing(start + n), "GIF") for n in range(8)}
    found = drafted(lay_out(tmp_path, files=files), "Several sets of pictures could be the masks")
    assert [record["source"] for record in found.records] == [f"photos/{n}.png" for n in range(8)]


def test_two_pictures_that_share_a_mask_are_one_record(tmp_path):
    files = photos(f"{view}/{n}.png" for view in "AB" for n in range(8))
    files |= {f"label/{n}.png": encoded(drawing(n)) for n in range(8)}
    found = drafted(lay_out(tmp_path, files=files), "share the mask")
    assert [(one["image"], one["b"]) for one in found.records] == [
        (files[f"A/{n}.png"], files[f"B/{n}.png"]) for n in range(8)
    ]
    assert found.survey.layout.task == "segmentation"


def test_masks_whose_stems_differ_from_their_images(reading):
    found = reading(layouts.stems_differ(), ("image", "images/{id}_image.png"), ("mask", "masks/{id}_mask.png"))
    assert masks_of(found) == {f"images/{n:03}_image.png": drawing(n).tolist() for n in range(12)}
    assert found.survey.layout.task == "segmentation"


def test_a_folder_of_masks_beside_each_split(reading):
    entries = ("image", "{split:train|val|test}/{id}.png"), ("mask", "{split:train|val|test}annot/{id}.png")
    found = reading(layouts.annot_folders(), *entries)
    assert masks_of(found) == {f"{split}/{stem}.png": drawing(n).tolist() for n, (split, stem) in enumerate(CAMVID)}
    assert sorted(found.column("split").values()) == ["test"] * 3 + ["train"] * 6 + ["validation"] * 3


def boxes_of(found):
    classes = found.survey.classes
    return {
        one["source"].rpartition("/")[2]: (one["boxes"], one["label"], list(classes)) for one in annotations_of(found)
    }


def test_yolo_splits_that_only_the_yaml_names(reading):
    images = "image", ["{split=train}images/monday/*", "{split=validation}images/friday/*"]
    found = reading(layouts.yolo_yaml_splits(), images, ("yolo", "labels/*/*.txt"), ("classes", "data.yaml"))
    splits = {"monday": "train", "friday": "validation"}
    assert found.column("split") == {f"images/{day}/{day}{n}.png": splits[day] for day, n in DAYS}
    assert boxes_of(found) == {
        f"{day}{n}.png": ([0.25, 0.25, 0.75, 0.75], [PARTS[n % 2]], PARTS[:2]) for day, n in DAYS
    }


def test_a_zip_of_images_beside_their_coco_file(reading):
    found = reading(layouts.zip_beside_coco(), ("image", "**/*.png"), ("coco", "instances.json"))
    assert boxes_of(found) == {f"{n}.png": ([0.25, 0.25, 0.75, 0.75], [PARTS[n % 2]], PARTS[:2]) for n in range(12)}


@pytest.mark.parametrize("within", ["", "train.conll"], ids=["folder", "file"])
def test_conll_is_refused_by_name(tmp_path, within):
    with pytest.raises((ConfigError, DataError), match="CoNLL"):
        read(lay_out(tmp_path, files=layouts.conll()) / within)


CLASS_FOLDERS = photos(f"{part}/{part[0]}{n}.png" for part in PARTS for n in range(4))
VIEWS = np.random.default_rng(0).integers(0, 256, (12, 8, 8, 3), np.uint8)
EVIDENCE = {
    "a shared stem": (
        photos(f"{word}.png" for word in WORDS) | {f"{word}.pts": f"1 {len(word)}\n3 4\n" for word in WORDS},
        r"\.pts",
    ),
    "a shared number": (photos(f"{side}_{n:03}.png" for side in ("left", "right") for n in range(12)), "left.*right"),
    "matching names in folders": (photos(f"{side}/{word}.png" for side in ("hazy", "clear") for word in WORDS), "hazy"),
    "matching numbers on pictures that look alike": (
        {f"hazy/{n}.png": encoded(pixels // 2 + 100) for n, pixels in enumerate(VIEWS)}
        | {f"clear/{n}.png": encoded(pixels) for n, pixels in enumerate(VIEWS)},
        "hazy",
    ),
    "equal line counts": (
        {"corpus.en": lines(map(sentence, range(40))), "corpus.de": lines(map(sentence, range(40, 80)))},
        r"\bde\b",
    ),
    "equal line counts under plain names": (
        {"asked.txt": lines(map(sentence, range(40))), "replied.txt": lines(map(sentence, range(40, 80)))},
        "asked|replied",
    ),
    "a label for each row": (
        {"train.csv": table("n,x", [(n, n * n) for n in range(12)]), "train.lst": lines(n % 2 for n in range(12))},
        r"train\.lst",
    ),
    "labels under a heading": (
        {"a.txt": lines(map(sentence, range(12))), "b.txt": lines(["label", *"xy" * 6])},
        r"b\.txt",
    ),
    "a list of words for each class": ({f"{part}.txt": lines(part + word for word in WORDS) for part in PARTS}, "bolt"),
    "numbered folders of pictures that look alike": (
        {f"image_{side}/{n}.png": encoded(pixels // side) for side in (2, 3) for n, pixels in enumerate(VIEWS)},
        "image_3",
    ),
    "a folder beside each holder": (
        photos(f"{word}/{name}.png" for word in WORDS for name in (f"images/{word}", f"parts/{word[::-1]}")),
        "parts",
    ),
    "a level below numbered folders": (
        photos(f"{part}/{part}{n}/{word}/1.png" for part in PARTS for n in range(3) for word in ("good", "bad")),
        "two levels",
    ),
    "an empty table of labels": (photos(f"{word}.png" for word in WORDS) | {"labels.csv": ""}, r"labels\.csv"),
    "a label on all lines but one": (
        {"a.txt": lines(f"{('pos', 'neg')[n % 2] if n else 'x'} {sentence(n)}" for n in range(12))},
        "neg, pos",
    ),
    "folders that number portions": (photos(f"fold{n % 3}/{word}.png" for n, word in enumerate(WORDS)), "fold1"),
    "a digit that recurs in names": (photos(f"scan{n:03}_{n % 2}.png" for n in range(18)), "0, 1"),
    "a line for each photo": (
        photos(f"{word}.png" for word in WORDS) | {"y.txt": lines(n % 2 for n in range(len(WORDS)))},
        r"y\.txt",
    ),
    "a common structure of lines": ({"a.txt": lines(f"{sentence(n)}@{PARTS[n % 3]}" for n in range(40))}, r"a\.txt"),
    "an unused level of folders": (
        photos(f"{top}/{part}/{top}{part}{n}.png" for top in ("steel", "brass") for part in PARTS for n in range(4)),
        "steel|brass|bolt",
    ),
    "a recurring word": (photos(f"{PARTS[n % 3]}_{n}.png" for n in range(18)), "bolt"),
    "two readings": (
        CLASS_FOLDERS
        | {
            "info.csv": table("file,finish", [(name, ("matt", "gloss")[n % 2]) for n, name in enumerate(CLASS_FOLDERS)])
        },
        r"info\.csv",
    ),
    "lines that are no prose": ({"a.txt": lines(f"{n:08b}{n * 7919:09}" for n in range(40))}, r"a\.txt"),
    "files of no known format": (
        {f"{part}/{n}.xyz": bytes([0, n, *part.encode()]) for part in PARTS for n in range(4)},
        "xyz",
    ),
}


@pytest.mark.parametrize("evidence", EVIDENCE)
def test_evidence_of_another_reading_stops_and_is_named_beside_a_draft_that_works(tmp_path, evidence):
    files, named = EVIDENCE[evidence]
    found = drafted(lay_out(tmp_path, files=files), f"({named}).*Check this draft")
    assert found.records
    assert found.rejects == {}


@pytest.mark.parametrize(
    "folders",
    [
        {"train_pos": "train pos", "train_neg": "train neg", "test_pos": "test pos", "test_neg": "test neg"},
        {"trainval/a": "train a", "trainval/b": "train b", "test/a": "test a", "test/b": "test b"},
        {"box_train": "train None", "box_test": "test None", "query": "unlabelled None"},
    ],
)
def test_folders_whose_names_hold_a_split_and_more_give_both(tmp_path, folders):
    names = {f"{folder}/{10 * at + n}.png": own for at, (folder, own) in enumerate(folders.items()) for n in range(4)}
    found = drafted(lay_out(tmp_path, names), "hold splits in their names")
    assert {record["source"]: f"{record['split']} {record['label']}" for record in found.records} == names


def test_folders_that_each_class_numbers_for_itself_are_no_second_reading(tmp_path):
    names = {f"{part}/{part}_film{film}/{n}.png": part for part in PARTS for film in range(3) for n in range(3)}
    assert read(lay_out(tmp_path, names)).labels == names


@pytest.mark.parametrize("folder", ["", "a/"], ids=["flat", "classes"])
def test_a_column_of_splits_under_another_name_is_no_label(tmp_path, folder):
    splits = {f"{folder.replace('a', 'ab'[n % 2])}{n}.png": "train" if n < 8 else "test" for n in range(12)}
    found = read(lay_out(tmp_path, splits, {"t.csv": table("file,subset", splits.items())}))
    assert {record["source"]: record["split"] for record in found.records} == splits
    assert set(found.labels.values()) == ({"a", "b"} if folder else {None})


def test_a_guess_that_stops_converts_nothing(mill, in_process, tmp_path):
    with pytest.raises(ConfigError) as caught:
        mill.ingest(lay_out(tmp_path / "s", files=layouts.class_in_file_name()))
    assert draft_in(str(caught.value))["read"][0]["as"] == "image"
    assert not [*tmp_path.glob("store/**/*.tfrecord"), *tmp_path.glob("store/**/versions/*")]


@pytest.mark.parametrize(
    "names",
    [
        [f"{word}.png" for word in WORDS],
        [f"{n}.png" for n in range(20)],
        [f"IMG_{4000 + n}.JPG" for n in range(20)],
        [f"{camera}{4000 + 10 * at + n}.jpg" for at, camera in enumerate(["IMG_", "DSC0", "DSCN"]) for n in range(8)],
        [f"{camera}_{n:04}.jpg" for camera in ("IMG", "DSC") for n in range(1, 13)],
        [f"PXL_2024030{1 + n % 3}_1{n:02}512345.jpg" for n in range(20)],
        [f"2024-03-0{1 + n % 3} 12.{n:02}.07.jpg" for n in range(20)],
        [f"Screenshot 2024-03-0{1 + n % 2} at 10.{n:02}.11.png" for n in range(20)],
        [f"{n * 2654435761 % 2**32:08x}.png" for n in range(1, 30)],
    ],
    ids=["words", "numbers", "camera", "cameras", "cameras from 1", "phone", "dates", "screenshots", "hashes"],
)
def test_a_flat_folder_of_unrelated_photos_has_no_labels(tmp_path, names):
    found = read(lay_out(tmp_path, names, {"README.md": "Holiday photos.\n"}))
    assert (found.labels, found.rejects) == (dict.fromkeys(names), {})


@pytest.mark.parametrize("name", ["story.txt", "train.txt"])
def test_plain_prose_has_no_labels(tmp_path, name):
    openings = ["The", "A", "In 1851 the", "Yes, the", "She said: the", "The", "But no"]
    prose = [f"{openings[n % 7]} {sentence(n)}{', and ' + sentence(-n) if n % 3 else ''}." for n in range(60)]
    found = read(lay_out(tmp_path, files={name: lines(prose)}))
    assert [(record["text"], record["label"]) for record in found.records] == [(line, None) for line in prose]


@pytest.mark.parametrize("pattern", ["{}/{}.jpg", "train/{}/{:04}.jpg", "{}/img_{}.jpg", "{}/image ({}).jpg"])
@pytest.mark.parametrize("classes", [["cat", "dog"], PARTS], ids=len)
def test_class_folders_that_each_count_from_zero_are_no_pairs(tmp_path, pattern, classes):
    expected = {pattern.format(name, n): name for name in classes for n in range(12)}
    found = read(lay_out(tmp_path, expected))
    assert found.labels == expected
    assert found.column("image") == {name: photo(name) for name in expected}
