"""The `segmentation` of one of COCO's annotations. It stays text until a worker paints its image's mask."""

import msgspec


class RunLengths(msgspec.Struct):
    """A mask in COCO's run-length encoding. `size` is height and width."""

    size: tuple[int, int]
    counts: list[int] | str


def segmentation_in(text: str) -> list[list[float]] | RunLengths:
    """An object's polygons, or its run lengths. Raises ValueError."""
    try:
        found: list[list[float]] | RunLengths = msgspec.json.decode(text, type=list[list[float]] | RunLengths)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"its segmentation is not as COCO has it: {error}") from None
    return found
