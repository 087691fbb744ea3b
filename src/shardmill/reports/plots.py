"""A canvas to plot on, and the picture that it becomes. What is plotted lives with its subject."""

import io
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

from shardmill.reports.sections import Figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure as Canvas

_LONGEST_LABEL = 16


def canvas_of(width: float, height: float) -> "Canvas":
    """An empty Matplotlib figure, of a size in inches."""
    from matplotlib.figure import Figure as Canvas

    return Canvas(figsize=(width, height), layout="constrained")


def panel(height: float = 3.4) -> tuple["Canvas", "Axes"]:
    """A canvas with one plot, which fits a phone unscaled. A wide page puts such pictures side by side."""
    canvas = canvas_of(4, height)
    return canvas, canvas.subplots()


def png(canvas: "Canvas", caption: str) -> Figure:
    """The canvas as a block of a report."""
    out = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # A user's name may have a character that the font lacks.
        canvas.savefig(out, format="png", dpi=90)
    return Figure(out.getvalue(), caption)


def labels_for(names: Sequence[str]) -> tuple[list[str], str | None]:
    """What a plot calls some of the user's names: the names themselves, or else numbers and the key to those.

    Matplotlib's font lacks Chinese and many other scripts, and it does not join Arabic. A browser shows the key.
    """
    from matplotlib.font_manager import findfont, get_font

    glyphs = get_font(findfont("DejaVu Sans")).get_charmap()
    drawable = all(ord(letter) in glyphs and not "\u0590" <= letter <= "\u08ff" for name in names for letter in name)
    if drawable and max(map(len, names)) <= _LONGEST_LABEL:
        return list(names), None
    numbers = [str(number) for number in range(1, len(names) + 1)]
    return numbers, " · ".join(f"{number}: {name}" for number, name in zip(numbers, names, strict=True))
