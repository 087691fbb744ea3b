"""What people write without Shardmill. Run as `loops.py NAME SOURCE OUTPUT`, each in a process of its own."""

import csv
import io
import sys
from pathlib import Path

import numpy as np
import requests
import tensorflow as tf
from PIL import Image


def integer(value):
    return tf.train.Feature(int64_list=tf.train.Int64List(value=[value]))


def real(value):
    return tf.train.Feature(float_list=tf.train.FloatList(value=[value]))


def blob(value):
    return tf.train.Feature(bytes_list=tf.train.BytesList(value=[value]))


def raw(source):
    images = np.fromfile(source / "train-images-idx3-ubyte", np.uint8, offset=16).reshape(-1, 28, 28)
    labels = np.fromfile(source / "train-labels-idx1-ubyte", np.uint8, offset=8).tolist()
    for image, label in zip(images, labels, strict=True):
        yield {
            "image_raw": blob(image.tobytes()),
            "height": integer(28),
            "width": integer(28),
            "depth": integer(1),
            "label": integer(label),
        }


def table(source):
    """It is told the types, by the first letter of each column's name."""
    makers = {
        "i": lambda cell: integer(int(cell)),
        "f": lambda cell: real(float(cell)),
        "s": lambda cell: blob(cell.encode()),
    }
    with source.open(newline="") as file:
        rows = csv.reader(file)
        columns = [(name, makers[name[0]]) for name in next(rows)]
        for row in rows:
            yield {name: make(cell) for (name, make), cell in zip(columns, row, strict=True) if cell}


def photos(source, draft=False):
    for label, folder in enumerate(sorted(source.iterdir())):
        for path in sorted(folder.iterdir()):
            image, out = Image.open(path), io.BytesIO()
            size = [round(side * 128 / min(image.size)) for side in image.size]
            if draft:
                image.draft("RGB", size)
            image.convert("RGB").resize(size).save(out, "JPEG", quality=90)
            yield {
                "image": blob(out.getvalue()),
                "height": integer(size[1]),
                "width": integer(size[0]),
                "label": integer(label),
            }


def links(source):
    """One request after another, on a connection that is kept. Each photo is stored as it comes."""
    labels = {}
    with source.open(newline="") as file, requests.Session() as session:
        for row in csv.DictReader(file):
            reply = session.get(row["url"], timeout=30)
            reply.raise_for_status()
            width, height = Image.open(io.BytesIO(reply.content)).size
            yield {
                "image": blob(reply.content),
                "height": integer(height),
                "width": integer(width),
                "label": integer(labels.setdefault(row["label"], len(labels))),
            }


if __name__ == "__main__":
    name, source, output = sys.argv[1:]
    loops = {"raw": raw, "table": table, "photos": photos, "draft": lambda source: photos(source, True), "links": links}
    records = loops[name](Path(source))
    with tf.io.TFRecordWriter(output) as writer:
        for features in records:
            writer.write(tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString())
