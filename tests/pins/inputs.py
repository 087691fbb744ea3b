"""The pinned inputs. They come from a hash and are encoded by hand, so no library's version can change them.

Each function writes its first `count` items to `path`, so a larger count is the same source with new data.
"""

import hashlib
import struct
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from support.annotations import coco
from support.data import write, write_idx

COLOURS = ("red", "green", "blue")


def noise(count, *seed):
    """`count` numbers from 0 to 255."""
    return list(hashlib.shake_128(repr(seed).encode()).digest(count))


def png(colour, number):
    """A 16 × 12 PNG with no compression, tinted in its colour. Its first byte of pixels holds its number."""
    pixels = np.array(noise(12 * 16 * 3, colour, number), np.uint8).reshape(12, 16, 3) // 2
    pixels[..., COLOURS.index(colour)] += 40
    pixels[0, 0, 0] = number
    rows = b"".join(b"\0" + row.tobytes() for row in pixels)
    stored_block = struct.pack("<BHH", 1, len(rows), len(rows) ^ 0xFFFF) + rows
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", 16, 12, 8, 2, 0, 0, 0),
        b"IDAT\x78\x01" + stored_block + struct.pack(">I", zlib.adler32(rows)),
        b"IEND",
    ]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def digits(path, count):
    """IDX images of 28 × 28, a hundred of each class in turn. An image's first two pixels hold its number."""
    images = np.array([[*divmod(n, 256), *noise(28 * 28 - 2, "digit", n)] for n in range(count)])
    return write_idx(path, images.reshape(count, 28, 28), np.arange(count) // 100)


def photos(path, count):
    """PNGs in class folders: red and green by turns, and from number 50 on blue as well."""
    for number in range(count):
        colour = COLOURS[number % (2 if number < 50 else 3)]
        write(path / colour / f"{number}.png", png(colour, number))
    return path


def photos_with_a_copy(path, count):
    write(path / "red/copy.png", png("red", 4))
    return photos(path, count)


def visits(path, count):
    """A CSV with an id, a group of about four rows, and nulls in an integer, a float and a string column."""
    lines = ["id,patient,age,dose,ward,outcome"]
    for number in range(count):
        patient, age, dose, ward = noise(4, "visit", number)
        cells = [
            1000 + number,
            f"p{(number + patient % 8) // 4}",
            "" if number % 7 == 3 else 20 + age % 60,
            "" if number % 11 == 5 else dose / 8,
            ["north", "south", "east", ""][ward % 4],
            "well" if dose + ward // 4 > 160 else "ill",
        ]
        lines.append(",".join(map(str, cells)))
    return write(path, "\n".join(lines) + "\n")


def prices(path, count):
    """A CSV whose label is a number to regress on."""
    lines = ["area,rooms,sold,price"]
    for number in range(count):
        area, rooms, day = noise(3, "house", number)
        lines.append(f"{30 + area / 4},{1 + rooms % 5},2024-03-{1 + day % 28:02},{area * 1.25 + number / 64}")
    return write(path, "\n".join(lines) + "\n")


def reviews(path, count):
    """Text files in class folders."""
    words = ["the", "film", "was", "très", "long", "good", "dull", "plot"]
    for number in range(count):
        text = " ".join(words[pick % len(words)] for pick in noise(12, "review", number))
        write(path / ("liked", "disliked")[number % 2] / f"{number}.txt", f"Review {number}: {text}.\n")
    return path


def scans(path, count):
    """A Parquet file of images, all different, and their labels."""
    pq.write_table(_image_table(count), path)
    return path


def credited_scans(path, count):
    """The same, with one more column."""
    credits = pa.array([f"studio {number % 3}" for number in range(count)])
    pq.write_table(_image_table(count).append_column("credit", credits), path)
    return path


def numbered_scans(path, count):
    """The same, with a column that still tells the rows apart once their images are shrunk."""
    pq.write_table(_image_table(count).append_column("number", pa.array(range(count))), path)
    return path


def _image_table(count):
    labels = [COLOURS[number % 2] for number in range(count)]
    images = [{"bytes": png(label, number), "path": f"{number}.png"} for number, label in enumerate(labels)]
    return pa.table({"image": images, "label": labels})


def listed(path, count):
    """PNGs in one folder, beside a table of their labels with one more column."""
    lines = ["file,label,studio"]
    for number in range(count):
        colour = COLOURS[number % 2]
        write(path / f"images/{number}.png", png(colour, number))
        lines.append(f"{number}.png,{colour},studio {number % 3}")
    write(path / "labels.csv", "\n".join(lines) + "\n")
    return path


def boxes(path, count):
    """PNGs beside a COCO file, which gives each one or two boxes."""
    images = {}
    for number in range(count):
        write(path / f"images/{number}.png", png("blue", number))
        drawn = [("red", number % 5, 1, 8, 7), ("green", 9, number % 4, 15, 11)]
        images[f"{number}.png"] = (16, 12), drawn[: 1 + number % 2]
    write(path / "annotations.json", coco(images, COLOURS[:2]))
    return path
