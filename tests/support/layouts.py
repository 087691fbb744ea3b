"""Small sources in the shapes of awkward public datasets. Each function gives the files, by their paths."""

import io
import json
import random
import zipfile

import numpy as np

from support.annotations import coco
from support.data import encoded
from support.surveys import photo, table

WORDS = [
    "lamp",
    "pencil",
    "stone",
    "button",
    "window",
    "copper",
    "bridge",
    "meadow",
    "river",
    "candle",
    "kettle",
    "garden",
    "harbour",
    "apple",
    "cloud",
]
PARTS = ["nut", "bolt", "clip"]
DRIVE = [("training", n) for n in range(1, 7)] + [("test", n) for n in range(7, 10)]
CAMVID = [(split, f"{split[:2]}{n}") for split, count in (("train", 6), ("val", 3), ("test", 3)) for n in range(count)]
DAYS = [(day, n) for day, count in (("monday", 12), ("friday", 6)) for n in range(count)]


def sentence(n):
    rng = random.Random(n)
    return " ".join(rng.sample(WORDS, rng.randint(4, 7)))


def lines(texts):
    return "".join(f"{text}\n" for text in texts)


def photos(names):
    return {name: photo(name) for name in names}


def drawing(n):
    """A mask for a `photo`, of the classes 0 and 1."""
    return (np.arange(48).reshape(6, 8) > n + 8).astype(np.uint8)


def label_then_text():
    splits = {"train": range(24), "valid": range(24, 30)}
    return {f"notes.{split}": lines(f"{n % 2} {sentence(n)}" for n in own) for split, own in splits.items()}


def parallel_lines():
    files = {"mapping.txt": "0\thome\n1\tfield\n2\ttool\n"}
    for split, own in {"train": range(24), "valid": range(24, 30)}.items():
        files |= {f"{split}_text.txt": lines(map(sentence, own)), f"{split}_labels.txt": lines(n % 3 for n in own)}
    return files


def labels_in_second_table():
    def weather(numbers):
        return table("site,week,rain,heat", [(("north", "south")[n % 2], n // 2, n + 0.5, n % 7) for n in numbers])

    harvests = [(("north", "south")[n % 2], n // 2, 100 + 7 * n) for n in reversed(range(30))]
    files = {"features_train.csv": weather(range(30)), "features_test.csv": weather(range(30, 36))}
    return files | {"labels_train.csv": table("site,week,harvest", harvests)}


def class_list_beside_tables():
    classes = [f"{one}_{other}" for one in WORDS[:8] for other in WORDS[:10]]
    return {"categories.json": json.dumps(classes, indent=2)} | {
        f"{split}.csv": table("text,label", [(sentence(n), classes[n % 80]) for n in own])
        for split, own in {"train": range(240), "test": range(240, 320)}.items()
    }


def aligned_list():
    rows = (f"images/{n:02}.png  {(0.0, 0.25, 1.0)[n % 3]!s:8}{('matt', 'gloss')[n % 2]}" for n in range(12))
    return photos(f"images/{n:02}.png" for n in range(12)) | {"labels.csv": lines(rows)}


def class_in_file_name():
    return photos(
        [*(f"train/{part}.{n}.png" for part in PARTS[:2] for n in range(6)), *(f"test/{n}.png" for n in range(4))]
    )


def examples_beside_classes():
    examples = photos(f"Examples/example_{part}.png" for part in PARTS)
    return photos(f"Dataset/{part}/{n}.png" for part in PARTS for n in range(6)) | examples


def input_and_target():
    large = {
        f"{n}_HR.png": encoded(np.random.default_rng(n).integers(0, 256, (12, 16, 3), np.uint8)) for n in range(12)
    }
    return photos(f"{n}_LR.png" for n in range(12)) | large


def masks_share_stem():
    files = {}
    for n in range(12):
        pixels = np.random.default_rng(n).integers(0, 256, (6, 8, 3), np.uint8)
        stem = f"{PARTS[n % 2]}/{n // 2}"
        files |= {f"{stem}.jpg": encoded(pixels, "JPEG"), f"{stem}.png": encoded(drawing(n))}
    return files


def two_mask_folders():
    files = photos(f"{split}/images/{n}_{split}.png" for split, n in DRIVE)
    files |= {f"{split}/manual/{n}_manual.png": encoded(drawing(n) * 255) for split, n in DRIVE}
    return files | {f"{split}/mask/{n}_{split}_mask.png": encoded(drawing(-5) * 255) for split, n in DRIVE}


def stems_differ():
    masks = {f"masks/{n:03}_mask.png": encoded(drawing(n)) for n in range(12)}
    return photos(f"images/{n:03}_image.png" for n in range(12)) | masks


def annot_folders():
    masks = {f"{split}annot/{stem}.png": encoded(drawing(n)) for n, (split, stem) in enumerate(CAMVID)}
    return photos(f"{split}/{stem}.png" for split, stem in CAMVID) | masks


def yolo_yaml_splits():
    files = {f"labels/{day}/{day}{n}.txt": f"{n % 2} 0.5 0.5 0.5 0.5\n" for day, n in DAYS}
    files["data.yaml"] = "train: images/monday\nval: images/friday\nnames: [nut, bolt]\n"
    return files | photos(f"images/{day}/{day}{n}.png" for day, n in DAYS)


def zip_beside_coco():
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        for n in range(12):
            archive.writestr(f"{n}.png", photo(f"{n}.png"))
    boxes = {f"{n}.png": ((8, 6), [(PARTS[n % 2], 2, 1.5, 6, 4.5)]) for n in range(12)}
    return {"photos.zip": out.getvalue(), "instances.json": coco(boxes, PARTS[:2])}


def conll():
    def tagged(n):
        return lines(f"{word}\t{'B-thing' if word == 'apple' else 'O'}" for word in sentence(n).split())

    return {"train.conll": lines(map(tagged, range(24))), "valid.conll": lines(map(tagged, range(24, 30)))}
