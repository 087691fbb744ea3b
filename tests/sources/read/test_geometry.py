"""Boxes and masks stay on their pixels through EXIF and image.size, and what cannot be right is named."""

import io

import numpy as np
import pytest
from PIL import Image, ImageOps
from support.annotations import BOX_FORMATS, CLASSES, annotated, extent, scene, write_boxes, write_scenes
from support.data import encoded, write
from support.surveys import read

FILES = {"jpg": {"format": "JPEG", "quality": 95, "subsampling": 0}, "png": {}, "tif": {"format": "TIFF"}}


def with_exif(picture, orientation, suffix, upright):
    """A file with an orientation. If `upright`, a viewer shows the picture; else its pixels lie as the picture's do."""
    exif = Image.Exif()
    if upright:
        exif[0x0112] = {6: 8, 8: 6}.get(orientation, orientation)
        picture = ImageOps.exif_transpose(Image.open(io.BytesIO(encoded(picture, exif=exif))))
    exif[0x0112] = orientation
    return encoded(Image.fromarray(np.asarray(picture)), exif=exif, **FILES[suffix])


def write_turned(folder, format, orientations, upright):
    images = {}
    for orientation in orientations:
        for at, suffix in enumerate(FILES):
            picture, mask, boxes = scene(seed := orientation * 10 + at)
            write(folder / f"images/{seed}.{suffix}", with_exif(picture, orientation, suffix, upright))
            images[f"{seed}.{suffix}"] = picture.size, boxes
            if format == "masks":
                write(folder / f"masks/{seed}.png", encoded(mask))
    return folder if format == "masks" else write_boxes(folder, format, images)


def assert_on_their_pixels(records, slack):
    for record in records:
        pixels = record["pixels"]
        if "mask" in record:
            mask = np.asarray(Image.open(io.BytesIO(record["mask"])))
            assert mask.shape == pixels.shape[:2] and set(np.unique(mask)) == {0, 1, 2, 3}
            edges = [extent(mask == at) for at in range(3)]
        else:
            assert record["label"] == CLASSES
            edges = np.reshape(record["boxes"], (3, 4)) * np.tile(pixels.shape[:2], 2)
        drawn = [extent(pixels[..., at] > 127) for at in range(3)]
        np.testing.assert_allclose(edges, drawn, atol=slack, err_msg=record["source"])


@pytest.mark.parametrize("size", [None, 41])
@pytest.mark.parametrize("upright", [True, False])
@pytest.mark.parametrize("format", [*BOX_FORMATS, "labelme", "cvat", "masks"])
def test_annotations_follow_their_pixels(tmp_path, format, upright, size):
    found = read(write_turned(tmp_path, format, range(1, 9), upright), source__upright=upright, image__size=size)
    assert (found.format, found.rejects, len(found.records)) == (format, {}, 24)
    assert_on_their_pixels(annotated(found), 2 if size else 0.001)


@pytest.mark.parametrize("upright", [True, False])
@pytest.mark.parametrize("format", ["voc", "coco", "boxes", "masks"])
def test_the_stated_size_tells_a_quarter_turn_and_a_half_turn_is_not_guessed(tmp_path, format, upright):
    found = read(write_turned(tmp_path, format, [3, 6, 7], upright))
    assert set(found.rejects) == {"images/30.jpg", "images/31.png", "images/32.tif"}
    assert "source.upright" in found.rejects["images/30.jpg"]
    assert_on_their_pixels(annotated(found), 0.001)


def test_yolo_is_drawn_on_the_upright_image(tmp_path):
    found = read(write_turned(tmp_path, "yolo", [3, 6], upright=True))
    assert len(found.records) == 6
    assert_on_their_pixels(annotated(found), 0.001)


@pytest.mark.parametrize("format", ["voc", "coco", "boxes", "masks"])
def test_an_annotation_of_another_size_is_a_reject(tmp_path, format):
    write_scenes(tmp_path, format, range(3))
    write(tmp_path / "images/1.png", encoded(scene(1, (200, 120))[0]))
    found = read(tmp_path)
    assert list(found.rejects) == ["images/1.png"] and len(found.records) == 2
    assert "another size" in found.rejects["images/1.png"] and "200 x 120" in found.rejects["images/1.png"]


@pytest.mark.parametrize("format", BOX_FORMATS)
@pytest.mark.parametrize(
    ("box", "fault"),
    [
        (("red", 10, 10, 10, 20), "with no area"),
        (("red", 30, 10, 20, 20), "with no area"),
        (("red", 110, 10, 130, 20), "outside its image"),
        (("red", float("nan"), 10, 30, 20), "no numbers"),
        (("pink", 10, 10, 20, 20), "unknown class"),
    ],
)
def test_a_bad_box_is_named_and_its_image_stays(tmp_path, format, box, fault):
    write(tmp_path / "images/a.png", encoded(scene(0, (100, 80))[0]))
    found = read(write_boxes(tmp_path, format, {"a.png": ((100, 80), [("blue", 80, 20, 104, 40), box])}))
    assert fault in found.rejects["images/a.png"]
    [record] = annotated(found)
    assert (record["label"], record["boxes"]) == (["blue"], pytest.approx([0.25, 0.8, 0.5, 1]))


@pytest.mark.parametrize("format", ["coco", "boxes"])
def test_fractions_are_not_taken_for_a_box_in_the_first_pixel(tmp_path, format):
    write(tmp_path / "images/a.png", encoded(scene(0, (100, 80))[0]))
    boxes = [("red", 0.2, 0.3, 0.6, 0.9), ("blue", 0, 0, 1, 40)]
    found = read(write_boxes(tmp_path, format, {"a.png": ((100, 80), boxes)}))
    assert "in fractions of its image" in found.rejects["images/a.png"]
    [record] = annotated(found)
    assert (record["label"], record["boxes"]) == (["blue"], pytest.approx([0, 0, 0.5, 0.01]))


@pytest.mark.parametrize("format", ["yolo", "boxes"])
def test_images_that_are_taken_to_show_nothing_are_counted(tmp_path, format):
    write_scenes(tmp_path, format, range(4))
    assert "no object" not in " ".join(read(tmp_path).survey.notes)
    for name in "ab":
        write(tmp_path / f"images/{name}.png", encoded(scene(ord(name))[0]))
    assert "taken to show no object: 2, such as images/a.png" in " ".join(read(tmp_path).survey.notes)


def palette(values, colours):
    mask = Image.fromarray(values)
    mask.putpalette(colours)
    return mask


IDS = np.array([[0, 1, 1], [2, 2, 2]], np.uint8)
COLOURS = np.array([[9, 9, 9], [128, 0, 0], [0, 64, 250]], np.uint8)


@pytest.mark.parametrize(
    ("mask", "files", "ids", "classes"),
    [
        (IDS, {}, IDS, ["0", "1", "2"]),
        (IDS.astype(np.uint16), {"classes.txt": "0 a\n1 b\n2 c\n"}, IDS, ["a", "b", "c"]),
        (np.dstack([IDS] * 3), {}, IDS, ["0", "1", "2"]),
        (palette(IDS, COLOURS.tobytes()), {}, IDS, ["0", "1", "2"]),
        ((IDS == 2).astype(np.uint8) * 255, {}, IDS == 2, ["background", "foreground"]),
        (IDS == 2, {"classes.txt": "no\nyes"}, IDS == 2, ["no", "yes"]),
        (IDS, {"classes.txt": "a\nb"}, np.where(IDS == 2, 255, IDS), ["a", "b"]),
        (COLOURS[IDS], {"class_dict.csv": "name,r,g,b\na,9,9,9\nb,128,0,0\nc,0, 64, 250\n"}, IDS, ["a", "b", "c"]),
        (COLOURS[IDS], {"labelmap.txt": "# x\na:9,9,9::\nb:128,0,0::\n"}, np.where(IDS == 2, 255, IDS), ["a", "b"]),
        (COLOURS[IDS], {"labelmap.txt": "a:9,9,9::\n4x4:128,0,0::\nc:0,64,250::"}, IDS, ["a", "4x4", "c"]),
        (255 * (IDS // 2), {"class_dict.csv": "name,r,g,b\na,255,255,255\nb,0,0,0"}, IDS != 2, ["a", "b"]),
        (255 * (IDS // 2), {"classes.txt": "0 a\n255 b"}, IDS == 2, ["a", "b"]),
    ],
    ids=[
        *["grey", "16 bits", "grey as RGB", "palette", "0 and 255", "1 bit", "unknown id", "colour", "unknown colour"],
        *["name with a digit", "named greys", "named 255"],
    ],
)
def test_a_mask_is_stored_as_class_ids(tmp_path, mask, files, ids, classes):
    files |= {"images/a.png": encoded(np.zeros((2, 3), np.uint8)), "masks/a.png": encoded(mask)}
    for name, data in files.items():
        write(tmp_path / name, data)
    found = read(tmp_path)
    [record] = annotated(found)
    stored = Image.open(io.BytesIO(record["mask"]))
    assert (stored.mode, np.asarray(stored).tolist(), record["label"]) == ("L", ids.tolist(), classes)
    assert found.batches[0].amounts.to_pylist() == [[(ids == at).sum() for at in range(len(classes))]]
    assert bool(found.rejects) == (255 in ids)
