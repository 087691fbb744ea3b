"""Show records in a report: images as thumbnails, the rest as rows."""

import io
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from shardmill.reports.sections import Block, Figure, Gallery, Table, cell_text, shortened
from shardmill.schema.features import Feature, Layout

_SIDE, _MOST_COLUMNS = 112, 12


def thumbnail(record: dict[str, Any], layout: Layout) -> bytes:
    from PIL import Image

    out = io.BytesIO()
    if layout.kind == "raw_image":
        mode = {1: "L", 3: "RGB", 4: "RGBA"}[record["depth"]]
        image = Image.frombytes(mode, (record["width"], record["height"]), record["image_raw"])
    else:
        image = Image.open(io.BytesIO(record["image"]))
    if max(image.size) <= _SIDE:
        scale = _SIDE // max(image.size)
        image.resize((image.width * scale, image.height * scale), Image.Resampling.NEAREST).save(out, "PNG")
    else:
        image.thumbnail((_SIDE, _SIDE))
        image.convert("RGB").save(out, "JPEG", quality=85)
    return out.getvalue()


def shown(value: Any, feature: Feature) -> str:
    """One value, short enough for a cell."""
    if isinstance(value, list):
        return shortened("[" + ", ".join(shown(item, feature) for item in value[:20]) + "]", 60)
    if isinstance(value, bytes):
        return f"{len(value):,} bytes"
    if value is not None and feature.type == "timestamp" and abs(value) < 6e16:
        return str(datetime(1970, 1, 1) + timedelta(microseconds=value)).removesuffix(" 00:00:00")
    if value is not None and feature.type == "bool":
        return "true" if value else "false"
    return "" if value is None else shortened(str(value), 200)


def records_block(
    layout: Layout, header: Sequence[str], entries: Sequence[tuple[Sequence[object], dict[str, Any]]]
) -> Block:
    """Each entry is what to say about a record, under `header`, and the record."""
    if layout.holds_images:
        return Gallery(
            [
                Figure(thumbnail(record, layout), " · ".join(filter(None, map(cell_text, said))))
                for said, record in entries
            ]
        )
    features = layout.body[:_MOST_COLUMNS]
    rows = [[*said, *(shown(record[feature.name], feature) for feature in features)] for said, record in entries]
    return Table([*header, *(feature.name for feature in features)], rows)
