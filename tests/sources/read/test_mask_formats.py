"""Masks of 16 bits, with soft edges, in shades or palettes, and those that are painted from outlines and runs."""

import io
import json

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter
from pycocotools import mask as cocomask
from support.annotations import annotated, coco
from support.data import encoded, write
from support.surveys import drafted, read, table

from shardmill.errors import ConfigError, DataError

SIZE = (64, 48)
IDS = np.zeros(SIZE[::-1], np.uint8)
IDS[5:30, 10:21], IDS[20:43, 35:60] = 1, 2
BLACK_AND_WHITE = Image.fromarray((IDS > 0).astype(np.uint8) * 255)


def with_photos(folder, names, files):
    for seed, name in enumerate(names):
        write(folder / f"images/{name}.png", encoded(np.random.default_rng(seed).integers(0, 256, (48, 64), np.uint8)))
    for name, data in files.items():
        write(folder / name, data)
    return folder


def with_masks(folder, masks, suffix="png", files=None, **options):
    own = {f"masks/{n:02}.{suffix}": encoded(mask, **options) for n, mask in enumerate(masks)}
    return with_photos(folder, [f"{n:02}" for n in range(len(masks))], own | (files or {}))


def masks_in(found):
    return np.array([Image.open(io.BytesIO(record["mask"])) for record in annotated(found)])


@pytest.mark.parametrize(
    ("values", "ids"),
    [
        (np.uint16([0, 65535, 65535]), [0, 1, 1]),
        (np.uint16([0, 1, 65535]), [0, 1, 255]),
        (np.uint16([0, 32768, 65535]), [0, 1, 2]),
        (np.uint8([0, 128, 255]), [0, 1, 2]),
        (np.uint8([0, 200, 100]), [0, 2, 1]),
    ],
)
def test_shades_are_classes_in_their_order(tmp_path, values, ids):
    found = read(with_masks(tmp_path, [values[IDS], values[IDS * 0]]))
    assert np.array_equal(masks_in(found), [np.array(ids)[IDS], IDS * 0]) and not found.rejects


def test_shades_take_names_and_keep_their_ids_when_one_is_gone(mill, tmp_path, in_process):
    masks = [np.uint8([0, 128, 255])[IDS], np.uint8([0, 0, 255])[IDS]]
    source = with_masks(tmp_path / "s", masks, files={"classes.txt": "sky\ncar\nbus"})
    whole = {"split__validation": 0, "split__test": 0}
    assert mill.ingest(source, **whole)["classes"] == ["sky", "car", "bus"]
    write(source / "masks/00.png", encoded(masks[1]))
    mill.ingest(source, accept=True, **whole)
    assert {tuple(np.unique(Image.open(io.BytesIO(record["mask"])))) for record in mill.records()} == {(0, 2)}
    with pytest.raises(ConfigError, match="--guess-again"):
        mill.ingest(source, source__colours=["#000000", "#ffffff"], **whole)


def test_numbers_of_objects_in_16_bits_are_no_classes(tmp_path):
    found = read(with_masks(tmp_path, [np.uint16([0, 26001, 26002])[IDS], IDS]))
    assert "no whole numbers from 0 to 255" in found.rejects["images/00.png"]


@pytest.mark.parametrize(
    ("mask", "options"),
    [
        (BLACK_AND_WHITE, {"suffix": "jpg", "format": "JPEG", "quality": 50}),
        (BLACK_AND_WHITE.convert("RGB"), {"suffix": "jpg", "format": "JPEG"}),
        (BLACK_AND_WHITE.filter(ImageFilter.GaussianBlur(1)), {}),
        (np.asarray(BLACK_AND_WHITE.filter(ImageFilter.BoxBlur(1))).astype(np.uint16) * 257, {}),
    ],
    ids=["JPEG", "JPEG in colour", "blurred", "blurred in 16 bits"],
)
def test_soft_edges_go_to_the_nearer_of_two_classes(tmp_path, mask, options):
    found = read(with_masks(tmp_path, [mask, IDS * 0], **options))
    assert (found.survey.classes, found.rejects) == (("background", "foreground"), {})
    assert (masks_in(found) != [IDS > 0, IDS * 0]).sum() <= 8  # The rectangles' corners.


@pytest.mark.parametrize(
    "picture",
    [np.uint8([0, 128, 255])[IDS], IDS, np.random.default_rng(0).integers(0, 256, IDS.shape, np.uint8)],
    ids=["three shades", "ids", "a photo"],
)
def test_no_other_jpeg_is_made_black_and_white(tmp_path, picture):
    found = read(with_masks(tmp_path / "one", [picture, *[BLACK_AND_WHITE] * 7], "jpg", format="JPEG"))
    assert list(found.rejects) == ["images/00.png"] and "saved as PNG" in found.rejects["images/00.png"]
    with pytest.raises(ConfigError, match="seem to belong together"):
        read(with_masks(tmp_path / "all", [picture] * 3, "jpg", format="JPEG"))


def in_palette(order):
    """IDS in black, green and red, which have these places."""
    mask, palette = Image.fromarray(np.uint8(order)[IDS]), np.full((4, 3), 9, np.uint8)
    palette[list(order)] = (0, 0, 0), (0, 200, 0), (200, 0, 0)
    mask.putpalette(palette.tobytes())
    return mask


@pytest.mark.parametrize("odd", [(2, 0, 1), (0, 1, 3)])
def test_palette_masks_that_look_alike_have_the_same_classes(tmp_path, odd):
    found = read(with_masks(tmp_path, [in_palette((0, 1, 2)), in_palette(odd), *[in_palette((0, 1, 2))] * 31]))
    assert found.survey.classes == ("#000000", "#00c800", "#c80000") and (masks_in(found) == IDS).all()


def test_a_recipe_without_colours_stops_at_a_palette_in_another_order(tmp_path):
    with_masks(tmp_path, [in_palette((0, 2, 1)), in_palette((0, 1, 2)), *[in_palette((0, 2, 1))] * 31])
    recipe = [{"files": "images/*", "as": "image"}, {"files": "masks/*", "as": "mask"}]
    with pytest.raises(DataError, match=r'masks/01.png.*colours=\["#000000","#c80000","#00c800"\]'):
        read(tmp_path, source__read=recipe)


def pairs(where, order):
    changes = np.flatnonzero(np.diff(where.ravel(order).astype(int), prepend=0, append=0)).reshape(-1, 2)
    return " ".join(f"{start + 1} {stop - start}" for start, stop in changes)


def test_run_lengths_ask_for_the_order_of_their_pixels(tmp_path):
    with_photos(tmp_path, "abc", {"train.csv": table("id,rle_mask", [("a", pairs(IDS > 0, "F")), ("b", "")])})
    found = drafted(tmp_path, "in which order the pixels count")
    assert np.array_equal(masks_in(found), [IDS > 0, IDS * 0, IDS * 0])
    assert found.survey.classes == ("background", "foreground")


@pytest.mark.parametrize(("format", "order"), [("rle_columns", "F"), ("rle_rows", "C")])
def test_run_lengths_may_have_classes(tmp_path, format, order):
    rows = [("a.png", at, pairs(at == IDS, order)) for at in (2, 1)]
    files = {"masks.csv": table("ImageId,ClassId,EncodedPixels", rows), "classes.txt": "car\nbus"}
    found = read(with_photos(tmp_path, "a", files), source__format=format)
    assert found.survey.classes == ("background", "car", "bus") and np.array_equal(masks_in(found), [IDS])


def test_run_lengths_are_about_images_wherever_their_entry_stands(tmp_path):
    with_photos(tmp_path, "a", {"t.csv": table("id,rle", [("a", pairs(IDS > 0, "C"))])})
    assert np.array_equal(masks_in(read(tmp_path, source__read=[{"files": "t.csv", "as": "rle_rows"}])), [IDS > 0])


def test_a_painted_class_keeps_its_id(mill, tmp_path, in_process):
    rows = [("a", "car", pairs(IDS == 1, "F")), ("a", "bus", pairs(IDS == 2, "F"))]
    for count in (1, 2):
        with_photos(tmp_path / "s", "a", {"masks.csv": table("id,class,rle", rows[:count])})
        settings = {"source__format": "rle_columns", "split__validation": 0, "split__test": 0}
        classes = mill.ingest(tmp_path / "s", accept=True, **settings)["classes"]
    assert classes == ["background", "car", "bus"]
    assert np.array_equal(Image.open(io.BytesIO(mill.records()[0]["mask"])), IDS)


@pytest.mark.parametrize(
    ("runs", "cause"), [("1 2 3", "pairs"), ("1 x", "pairs"), ("9 4 2 4", "after the one"), ("3070 9", "has 3,072")]
)
def test_bad_run_lengths_reject_their_image(tmp_path, runs, cause):
    found = read(with_photos(tmp_path, "ab", {"t.csv": f"id,rle\na,1 2\nb,{runs}\n"}), source__format="rle_rows")
    assert cause in found.rejects["images/b.png"] and "line 3 of t.csv" in found.rejects["images/b.png"]


def test_run_lengths_that_count_from_0_are_refused(tmp_path):
    with pytest.raises(DataError, match="t.csv, line 3: a run starts at 0"):
        read(with_photos(tmp_path, "ab", {"t.csv": "id,rle\na,1 2\nb,0 2\n"}), source__format="rle_rows")


def painted(folder, *objects):
    """Each object is a class and its segmentation, and has the box from 2, 2 to 6, 6."""
    document = json.loads(coco({"a.png": (SIZE, [(name, 2, 2, 6, 6) for name, _ in objects])}))
    for annotation, (_, segmentation) in zip(document["annotations"], objects, strict=True):
        annotation["segmentation"] = segmentation
    return read(with_photos(folder, "a", {"all.json": json.dumps(document)}), source__task="segmentation")


def decoded(outlines):
    return cocomask.decode(cocomask.merge(cocomask.frPyObjects(outlines, *SIZE[::-1])))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("seed", range(5))
def test_polygons_cover_what_they_do_in_pycocotools(tmp_path, seed):
    outlines = np.random.default_rng(seed).uniform(-10, 70, (2, 12)).tolist()
    [mask], wanted = masks_in(painted(tmp_path, ("red", outlines))), decoded(outlines)
    edges = Image.new("1", SIZE)
    for outline in outlines:
        ImageDraw.Draw(edges).line(outline + outline[:2], 1, width=4)
    assert (mask != wanted).sum() < 0.04 * wanted.sum() and np.asarray(edges)[mask != wanted].all()


def test_run_lengths_are_those_of_pycocotools(tmp_path):
    where = np.random.default_rng(0).random(IDS.shape) < np.linspace(-0.2, 1.2, SIZE[0])
    packed = cocomask.encode(np.asfortranarray(where, np.uint8))
    assert np.array_equal(masks_in(painted(tmp_path, ("red", packed | {"counts": packed["counts"].decode()}))), [where])
    [mask] = masks_in(painted(tmp_path, ("blue", {"size": [48, 64], "counts": [49, 2, 3021]})))
    assert (np.argwhere(mask).tolist(), mask.max()) == ([[1, 1], [2, 1]], 3)


def test_a_smaller_object_lies_on_a_larger_and_one_with_no_outline_is_ignored(tmp_path):
    small, large = [[20, 20, 30, 20, 30, 25, 20, 25]], [[10, 10, 50, 10, 50, 40, 10, 40]]
    found, wanted = painted(tmp_path, ("red", small), ("green", large), ("blue", [])), IDS * 0
    wanted[10:40, 10:50], wanted[20:25, 20:30], wanted[2:6, 2:6] = 2, 1, 255
    assert np.array_equal(masks_in(found), [wanted]) and "no outline" in found.rejects["images/a.png"]
    assert (found.format, found.survey.classes) == ("coco_masks", ("background", "red", "green", "blue"))


@pytest.mark.parametrize(
    ("segmentation", "cause"),
    [
        ([[1, 2, 3]], "x and y"),
        ([1, 2, 3, 4, 5, 6], "not as COCO has it"),
        ({"size": [64, 48], "counts": [3072]}, "for 48 x 64"),
        ({"size": [48, 64], "counts": [5, 2**70]}, "do not add up"),
        ({"size": [48, 64], "counts": "é"}, "not packed"),
        ([[0, 0, 64, 9] * 40_000], "runs of pixels"),
    ],
)
def test_a_bad_segmentation_rejects_its_image(tmp_path, segmentation, cause):
    reason = painted(tmp_path, ("red", segmentation)).rejects["images/a.png"]
    assert cause in reason and "annotations[0] of all.json" in reason
