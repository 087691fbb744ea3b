"""The pieces of a report. Their text is plain, and each renderer escapes it."""

import base64
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:  # `shardmill --help` imports this module, and must not wait for pydantic.
    from shardmill.schema.notice import Notice


@dataclass(frozen=True)
class Text:
    """A paragraph. A warning stands out."""

    text: str
    warning: bool = False


@dataclass(frozen=True)
class Code:
    """Lines that are shown as they are, to be copied."""

    text: str


@dataclass(frozen=True)
class Histogram:
    """A table's cell that shows counts as small bars. As text, they are block characters."""

    counts: Sequence[int]

    @property
    def heights(self) -> list[float]:
        """Each bar's share of the tallest. A bin with any record has a bar that can be seen."""
        return [count and max(count / max(self.counts), 0.06) for count in self.counts]

    def __str__(self) -> str:
        return "".join("▁▂▃▄▅▆▇█"[math.ceil(height * 7)] for height in self.heights)


@dataclass(frozen=True)
class Table:
    """Rows under a header. A cell is text, a number, a histogram or None."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]

    @property
    def cells(self) -> list[list[str]]:
        """The rows as text."""
        return [[cell_text(cell) for cell in row] for row in self.rows]

    @property
    def numeric(self) -> list[bool]:
        """For each column, whether it holds numbers, which are aligned right."""
        return [any(isinstance(row[at], int | float) for row in self.rows) for at in range(len(self.header))]


@dataclass(frozen=True)
class Figure:
    """A PNG or a JPEG."""

    data: bytes
    caption: str

    @property
    def url(self) -> str:
        """The picture as a `data:` URL."""
        kind = "png" if self.data.startswith(b"\x89PNG") else "jpeg"
        return f"data:image/{kind};base64,{base64.b64encode(self.data).decode()}"


@dataclass(frozen=True)
class HeatMap(Figure):
    """The picture of a square table of counts. A page that can shade cells shows the table, with its names whole."""

    names: Sequence[str]
    counts: Sequence[Sequence[int]]
    shares: Sequence[Sequence[float]]


@dataclass(frozen=True)
class HeatMapKey(Text):
    """The names behind the numbers on a heat map's picture. It is shown only where the picture is."""


@dataclass(frozen=True)
class Gallery:
    """Small pictures side by side, each with its caption. Wider ones show what is drawn on them."""

    figures: Sequence[Figure]
    width: Literal["small", "large", "double"] = "small"


Block = Text | Code | Table | Figure | Gallery


@dataclass(frozen=True)
class Section:
    """Blocks under a title."""

    title: str
    blocks: Sequence[Block]


def warnings_section(notices: Sequence["Notice"]) -> Section:
    """The section that leads a report. It has no blocks if there is nothing to warn of."""
    return Section("Warnings", [Text(notice.message, warning=True) for notice in notices])


def message_blocks(message: str) -> list[Block]:
    """A message that may have several lines. The TOML that it ends in is code, or else all but its first line is."""
    prose, *code = re.split(r"\n(?=\[+source)" if re.search(r"\n\[+source", message) else "\n", message, maxsplit=1)
    return [*(Text(line) for line in prose.split("\n") if line), *map(Code, code)]


def cell_text(value: object) -> str:
    """A value as a table shows it."""
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return "" if value is None else str(value)


def span_text(interval: Sequence[float] | None) -> str:
    """An interval as a table shows it, or nothing."""
    return " to ".join(map(cell_text, interval or ()))


def shortened(text: str, most: int = 80) -> str:
    """The text, cut to at most `most` characters."""
    return text if len(text) <= most else text[: most - 1] + "…"
