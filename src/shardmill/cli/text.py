"""Print users' text as text: no file name or cell can move the cursor or change the colours."""

import base64
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import click

from shardmill.reports.sections import cell_text

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def safe(text: str) -> str:
    """The text, with its control characters spelled out."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def safe_lines(message: str) -> str:
    """Likewise, for a message of several lines. They stay as they are, so that a draft among them can be pasted."""
    return "\n".join(map(safe, message.split("\n")))


def echo(lines: Iterable[str]) -> None:
    """Print lines, safely."""
    click.echo("\n".join(map(safe, lines)))


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """The lines of a table with aligned columns."""
    cells = [[safe(cell_text(cell)) for cell in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def as_json(value: Any) -> Any:
    """A record's value as JSON can hold it: bytes in base64, and NaN and the infinities as text."""
    if isinstance(value, list):
        return [as_json(item) for item in value]
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
