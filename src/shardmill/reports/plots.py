"""A canvas to plot on, and the picture that it becomes. What is plotted lives with its subject."""

import io
import warnings
from typing import TYPE_CHECKING

from shardmill.reports.sections import Figure, shortened

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas


def canvas_of(width: float, height: float) -> "Canvas":
    """An empty Matplotlib figure, of a size in inches."""
    from matplotlib.figure import Figure as Canvas

    return Canvas(figsize=(width, height), layout="constrained")


def png(canvas: "Canvas", caption: str) -> Figure:
    """The canvas as a block of a report."""
    out = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # A class name may have a character that the font lacks.
        canvas.savefig(out, format="png", dpi=90)
    return Figure(out.getvalue(), caption)


def short_label(name: str) -> str:
    """A user's name for something, on one line that fits beside a plot."""
    return shortened(" ".join(name.split()), 22)
