"""The size of the canvas on which a model sees photos with boxes or masks."""

import math

from shardmill.storage.manifest import Manifest

_STRIDE = 32  # Networks halve an image five times.
_LONGEST = 320


def canvas_for(manifest: Manifest, longer_side: int | None) -> tuple[int, int]:
    """A height and a width in the photos' usual proportions, so that little work goes into padding."""
    height, width = (manifest.statistics[name].mean or 1 for name in ("height", "width"))
    longer = longer_side or min(_LONGEST, max(2 * _STRIDE, _rounded_up(max(height, width))))
    shorter = min(longer, _rounded_up(longer * min(height, width) / max(height, width)))
    return (longer, shorter) if height > width else (shorter, longer)


def _rounded_up(side: float) -> int:
    return math.ceil(round(side) / _STRIDE) * _STRIDE or _STRIDE
