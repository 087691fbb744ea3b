"""The benchmarks' inputs. Each is made once, and kept in the work folder."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
from measure import HERE, WORK, run
from PIL import Image, ImageDraw, ImageOps
from pyarrow import csv
from support.annotations import voc
from support.data import FASHION, REAL, encoded, read_idx, write, write_idx


class Lacking(Exception):
    """What a benchmark needs, and this machine does not have."""


def fashion():
    if not FASHION.exists():
        raise Lacking("install Debian's dataset-fashion-mnist")
    return FASHION


def kept(make):
    def get(name, *arguments):
        if not (path := WORK / name).exists():
            make(partial := path.with_name(f"partial-{path.name}"), *arguments)
            partial.rename(path)
        return path

    return get


@kept
def raw_images(path, count):
    """Fashion-MNIST, repeated, with each record's number in its first three pixels so that all are distinct."""
    images, labels = (np.resize(array, (count, *array.shape[1:])) for array in read_idx(fashion(), "train"))
    images[:, 0, :3] = np.arange(count, dtype="<u4").view(np.uint8).reshape(-1, 4)[:, :3]
    write_idx(path, images, labels)


@kept
def table(path, rows):
    """Fifteen columns: integers, decimals with nulls, categories and short text."""
    words = np.array([f"word{number}" for number in range(5000)])
    with path.open("wb") as file:
        for start in range(0, rows, 250_000):
            rng, count = np.random.default_rng(start), min(250_000, rows - start)
            columns = {"i_row": np.arange(start, start + count)}
            columns |= {f"i{at}": rng.integers(0, 10 ** (at + 1), count) for at in range(4)}
            columns |= {
                f"f{at}": pa.array(rng.normal(50, 20, count).round(3), mask=rng.random(count) < 0.02) for at in range(5)
            }
            columns |= {f"s{at}": words[rng.integers(0, 5 * 30**at, count)] for at in range(3)}
            columns["s_text"] = np.char.add(np.char.add(rng.choice(words, count), " and "), rng.choice(words, count))
            columns["i_label"] = rng.integers(0, 5, count)
            csv.write_csv(pa.table(columns), file, csv.WriteOptions(include_header=not start, quoting_style="none"))


@kept
def learnable_table(path, rows):
    """Thirteen columns: nine numbers, some with nulls, three categories, and a noisy label that depends on most."""
    rng = np.random.default_rng(0)
    x, codes = rng.normal(size=(9, rows)), [rng.zipf(1.5, rows) % size for size in (4, 30, 200)]
    effects = sum(rng.normal(size=200)[code] for code in codes) / 2
    score = x[0] * x[1] + np.sin(2 * x[2]) + np.abs(x[3]) + (x[4] > 1) * x[5] + effects + rng.logistic(size=rows) / 2
    columns = {f"f{at}": pa.array((50 + 20 * x[at]).round(2), mask=rng.random(rows) < 0.02) for at in range(6)}
    columns |= {f"i{at}": np.exp(3 + x[at]).astype(int) for at in range(6, 9)}
    columns |= {f"s{at}": np.char.add("kind", code.astype(str)) for at, code in enumerate(codes)}
    columns["label"] = np.where(score > np.quantile(score, 0.7), "yes", "no")
    csv.write_csv(pa.table(columns), path, csv.WriteOptions(quoting_style="none"))


@kept
def small_tables(path, files, rows):
    """The first rows of a `table`, twice: as many files in `many`, and as `one.csv`."""
    header, *lines = table(f"rows-{files * rows}.csv", files * rows).read_text().splitlines(keepends=True)
    write(path / "one.csv", header + "".join(lines))
    for number in range(files):
        write(path / "many" / f"{number:04}.csv", header + "".join(lines[number * rows : (number + 1) * rows]))


@kept
def wide_table(path, columns):
    """5,000 rows. Every tenth column is a category, and the others are decimals, of which two decide the label."""
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(columns, 5000)).round(3)
    cells = {f"c{at}": rng.choice(list("abcd"), 5000) if at % 10 == 9 else numbers[at] for at in range(columns)}
    csv.write_csv(pa.table(cells | {"label": np.where(numbers[0] + numbers[1] > 0, "yes", "no")}), path)


def photo_files():
    """JPEGs in class folders, such as TensorFlow's flower photos."""
    files = sorted(Path(os.environ.get("PHOTOS", REAL / "flowers")).glob("*/*.jpg"))
    if not files:
        raise Lacking("set PHOTOS to a folder of JPEGs in class folders")
    return files


def spoken_digits():
    """Recordings of the Free Spoken Digit Dataset, with names such as 7_george_0.wav."""
    files = sorted(Path(os.environ.get("DIGITS", REAL / "spoken-digits")).rglob("*.wav"))
    if not files:
        raise Lacking("set DIGITS to a folder of the Free Spoken Digit Dataset")
    return files


def _jpeg(file, side):
    if side:
        return encoded(ImageOps.fit(Image.open(file).convert("RGB"), (side, side)), "JPEG")
    return file.read_bytes()


@kept
def photos(path, numbers, side=None):
    """The photos, repeated, each with a JPEG comment of its own so that all are distinct. `side` shrinks them."""
    originals = [(file.parent.name, _jpeg(file, side)) for file in photo_files()]
    for number in numbers:
        name, data = originals[number * 7 % len(originals)]
        write(path / name / f"{number}.jpg", data[:-2] + b"\xff\xfe\x00\x0a%08d" % number + data[-2:])


@kept
def listed_photos(path, count):
    """Small `photos`, all in `images`, with their classes in a table."""
    (path / "images").mkdir(parents=True)
    files = sorted(photos(f"files-{count}", range(count), 128).glob("*/*.jpg"))
    for file in files:
        (path / "images" / file.name).hardlink_to(file)
    write(path / "labels.csv", "image,label\n" + "".join(f"{file.name},{file.parent.name}\n" for file in files))


@kept
def small_annotated_photos(path, count, format):
    """Small `photos`, all in `images`, each with two boxes: in one COCO file, or in a YOLO file of its own."""
    (path / "images").mkdir(parents=True)
    files = sorted(photos(f"files-{count}", range(count), 128).glob("*/*.jpg"))
    for number, file in enumerate(files):
        (path / "images" / file.name).hardlink_to(file)
        if format == "yolo":
            write(path / "labels" / f"{file.stem}.txt", f"{number % 5} 0.5 0.5 0.25 0.25\n0 0.25 0.25 0.1 0.1\n")
    if format == "coco":
        boxes = [{"image_id": n // 2, "category_id": n % 5, "bbox": [n % 9, 2, 8, 8]} for n in range(2 * count)]
        images = [{"id": number, "file_name": file.name} for number, file in enumerate(files)]
        classes = [{"id": number, "name": f"class{number}"} for number in range(5)]
        write(path / "instances.json", json.dumps({"images": images, "annotations": boxes, "categories": classes}))


@kept
def texts(path, count):
    """Short texts in five class folders."""
    for number in range(count):
        write(path / f"class{number % 5}" / f"{number}.txt", f"This is the text with the number {number}.\n")


@kept
def annotated_photos(path, numbers):
    """The same as `photos`, all in `images`, each with a Pascal VOC file of eight boxes."""
    for file in photos(f"alone-{len(numbers)}", numbers).glob("*/*.jpg"):
        write(path / "images" / file.name, file.read_bytes())
        with Image.open(file) as image:
            boxes = [(file.parent.name, at, at, image.width - at, image.height - at) for at in range(8)]
            write(path / "Annotations" / f"{file.stem}.xml", voc(image.size, boxes))


@kept
def masked_photos(path, numbers):
    """The same as `photos`, all in `images`, each with a mask of eight ellipses."""
    for file in photos(f"alone-{len(numbers)}", numbers).glob("*/*.jpg"):
        write(path / "images" / file.name, file.read_bytes())
        with Image.open(file) as image:
            mask = Image.new("L", image.size)
        for at in range(1, 9):
            ImageDraw.Draw(mask).ellipse(
                [side * (0.5 + way * (9 - at) / 18) for way in (-1, 1) for side in mask.size], at
            )
        write(path / "masks" / f"{file.stem}.png", encoded(mask))


@kept
def released(path, commit):
    """A release, from this repository's history, installed beside the environment."""
    archive = subprocess.run(["git", "archive", commit], cwd=HERE.parent, capture_output=True)
    if archive.returncode:
        raise Lacking(f"use a clone that has the commit {commit}")
    (tree := path / "tree").mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "-x", "-C", tree], input=archive.stdout, check=True)
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", path / "site", tree)
