"""A record's values as text, for a page or a spreadsheet."""

import re
from datetime import datetime, timedelta
from typing import Any

from shardmill.reports.sections import shortened
from shardmill.schema.features import Feature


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


def inert(cell: str) -> str:
    """The cell, with a leading apostrophe if a spreadsheet would run it as a formula. A plain number needs none."""
    risky = cell.lstrip(" ")[:1] in tuple("=+-@\t\r\n") and not re.fullmatch(r"[-+]?\d+(\.\d+)?([eE][-+]?\d+)?", cell)
    return f"'{cell}" if risky else cell
