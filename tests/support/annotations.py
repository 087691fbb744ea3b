"""Drawn rectangles, and their annotations in each format. A box is (class, left, top, right, bottom) in pixels."""

import base64
import io
import json

import numpy as np
from PIL import Image

from shardmill.records.decode import decode_bodies
from support.data import encoded, write

CLASSES = ["red", "green", "blue"]
BOX_FORMATS = ["voc", "yolo", "coco", "boxes"]


def scene(seed, size=None):
    """A black picture with a red, a green and a blue rectangle that do not touch, its mask, and their boxes."""
    rng = np.random.default_rng(seed)
    width, height = size or ((int(rng.integers(60, 75)), int(rng.integers(76, 110)))[:: rng.choice([1, -1])])
    pixels, mask, boxes = np.zeros((height, width, 3), np.uint8), np.full((height, width), 3, np.uint8), []
    for at, name in enumerate(CLASSES):
        left, top = at * width // 3 + int(rng.integers(0, 4)), int(rng.integers(0, height - 30))
        right, bottom = left + int(rng.integers(10, 15)), top + int(rng.integers(12, 30))
        pixels[top:bottom, left:right, at], mask[top:bottom, left:right] = 255, at
        boxes.append((name, left, top, right, bottom))
    return Image.fromarray(pixels), Image.fromarray(mask), boxes


def annotated(found):
    """The records with their annotations, and with their images decoded."""
    features = found.survey.layout.annotation
    rows = [row for batch in found.batches for row in decode_bodies(batch.annotations, features).to_pylist()]
    return [
        record | row | {"pixels": np.asarray(Image.open(io.BytesIO(record["image"])))}
        for record, row in zip(found.records, rows, strict=True)
    ]


def extent(where):
    """The top, left, bottom and right edges of what is true."""
    rows, columns = np.nonzero(where)
    return [rows.min(), columns.min(), rows.max() + 1, columns.max() + 1]


def voc(size, boxes):
    objects = "".join(
        f"<object><name>{name}</name><bndbox><xmin>{left + 1}</xmin><ymin>{top + 1}</ymin><xmax>{right}</xmax>"
        f"<ymax>{bottom}</ymax></bndbox></object>\n"
        for name, left, top, right, bottom in boxes
    )
    return f"<annotation><size><width>{size[0]}</width><height>{size[1]}</height></size>\n{objects}</annotation>"


def yolo(size, boxes, classes=CLASSES):
    return "".join(
        f"{classes.index(name) if name in classes else 9} {(left + right) / 2 / size[0]} {(top + bottom) / 2 / size[1]}"
        f" {(right - left) / size[0]} {(bottom - top) / size[1]}\n"
        for name, left, top, right, bottom in boxes
    )


def coco(images, classes=CLASSES):
    """`images` maps a file's name to its size and boxes. Category ids are sparse."""
    ids = {name: 7 * at + 3 for at, name in enumerate(classes)}
    return json.dumps(
        {
            "images": [
                {"id": at, "file_name": name, "width": size[0], "height": size[1]}
                for at, (name, (size, _)) in enumerate(images.items())
            ],
            "annotations": [
                {"image_id": at, "category_id": ids.get(name, 99), "bbox": [left, top, right - left, bottom - top]}
                for at, (_, boxes) in enumerate(images.values())
                for name, left, top, right, bottom in boxes
            ],
            "categories": [{"id": ids[name], "name": name} for name in reversed(classes)],
        }
    )


def box_table(images):
    rows = [
        (file, *size, name if name in CLASSES else "", *edges)
        for file, (size, boxes) in images.items()
        for name, *edges in boxes
    ]
    return "filename,width,height,class,xmin,ymin,xmax,ymax\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)


def write_boxes(folder, format, images, classes=CLASSES):
    """Annotations for the files in `folder / "images"`."""
    if format == "coco":
        write(folder / "annotations/instances.json", coco(images, classes))
    elif format == "cvat":
        write(folder / "annotations.xml", cvat(images, classes))
    elif format == "boxes":
        write(folder / "boxes.csv", box_table(images))
    else:
        write(folder / "classes.txt", "\n".join(classes))
        for name, (size, boxes) in images.items():
            stem = name.rpartition(".")[0]
            if format == "voc":
                write(folder / f"Annotations/{stem}.xml", voc(size, boxes))
            elif format == "labelme":
                write(folder / f"images/{stem}.json", labelme(size, boxes))
            else:
                write(folder / f"labels/{stem}.txt", yolo(size, boxes, classes))
    return folder


def write_scenes(folder, format, seeds, suffix="png"):
    """Scenes in one of the `BOX_FORMATS`, or with "masks"."""
    images = {}
    for seed in seeds:
        picture, mask, boxes = scene(seed)
        options = {"format": "JPEG", "quality": 95, "subsampling": 0} if suffix == "jpg" else {}
        write(folder / f"images/{seed}.{suffix}", encoded(picture, **options))
        images[f"{seed}.{suffix}"] = picture.size, boxes
        if format == "masks":
            write(folder / f"masks/{seed}.png", encoded(mask))
    return folder if format == "masks" else write_boxes(folder, format, images)


def coco_scores(labels, found, classes):
    """What pycocotools makes of each record's `Objects` and `Detections`."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    def entries(records, name, values):
        return [
            {"image_id": row, "category_id": int(at), "bbox": [left, top, right - left, bottom - top], name: value}
            for row, boxes in enumerate(records)
            for (top, left, bottom, right), at, value in zip(
                boxes.corners.tolist(), boxes.classes, getattr(boxes, values).tolist(), strict=True
            )
        ]

    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": row} for row in range(len(labels))],
        "categories": [{"id": at} for at in range(classes)],
        "annotations": [
            entry | {"id": at, "area": 1} for at, entry in enumerate(entries(labels, "iscrowd", "crowd"), 1)
        ],
    }
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(entries(found, "score", "probabilities")), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return {"map": evaluation.stats[0], "map50": evaluation.stats[1]}


def labelme(size, boxes, image=None):
    """Rectangles are dragged from the bottom right, as people may do."""
    shapes = [
        {"label": name, "points": [[right, bottom], [left, top]], "shape_type": "rectangle", "flags": {}}
        for name, left, top, right, bottom in boxes
    ]
    data = image and base64.b64encode(image).decode()
    document = {"version": "5.5.0", "flags": {}, "shapes": shapes, "imagePath": "elsewhere.png", "imageData": data}
    return json.dumps(document | {"imageHeight": size[1], "imageWidth": size[0]}, indent=2)


def cvat(images, classes=CLASSES):
    """An image's boxes may be the XML of its shapes instead."""

    def shapes(boxes):
        box = '<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}" occluded="0"/>'
        return boxes if isinstance(boxes, str) else "".join(box.format(*one) for one in boxes)

    labels = "".join(f"<label><name>{name}</name><type>any</type></label>" for name in classes)
    listed = "".join(
        f'<image id="{at}" name="{name}" width="{size[0]}" height="{size[1]}">{shapes(boxes)}</image>\n'
        for at, (name, (size, boxes)) in enumerate(images.items())
    )
    meta = f"<version>1.1</version><meta><task><labels>{labels}</labels></task></meta>"
    return f'<?xml version="1.0" encoding="utf-8"?>\n<annotations>{meta}\n{listed}</annotations>'
