"""What the two kinds of image share: their sizes, and their thumbnails."""

import io
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from shardmill.modalities.base import THUMBNAIL_SIDE, Exhibit, ImageShape, Modality
from shardmill.reports.sections import Block, Figure, Gallery, cell_text
from shardmill.schema.features import Feature, Layout
from shardmill.storage.manifest import Manifest

if TYPE_CHECKING:
    from PIL.Image import Image

DEFAULT_SIDE = 224


def stored_shape(manifest: Manifest) -> ImageShape | None:
    """The shape that all images share, if they do. One colour image makes all of them colour."""
    height, width, depth = (manifest.statistics[name] for name in ImageShape._fields)
    if (height.minimum, width.minimum) != (height.maximum, width.maximum):
        return None
    return ImageShape(int(height.maximum or 0), int(width.maximum or 0), int(depth.maximum or 0))


class Pictures(Modality, ABC):
    """Images, whose records have a `height`, a `width` and a `depth` beside their pixels."""

    subject = "images"
    samples = 16
    pictured = True
    scoring_batch = 32
    features_title = "Features and image sizes"
    slow_decoding_remedy = "Ingest with image.size set to the size that the model sees."

    @abstractmethod
    def picture(self, record: dict[str, Any]) -> "Image":
        """A record's image."""

    def inputs(self, layout: Layout) -> tuple[Feature, ...]:
        return layout.body[:1] + tuple(feature for feature in layout.body if feature.name in ImageShape._fields)

    def image_shape(
        self, manifest: Manifest, size: int | tuple[int, int] | None = None, depth: int | None = None
    ) -> ImageShape:
        stored = stored_shape(manifest)
        unasked = (stored.height, stored.width) if stored else manifest.settings.image.size or DEFAULT_SIDE
        chosen = size or unasked
        height, width = chosen if isinstance(chosen, tuple | list) else (chosen, chosen)
        return ImageShape(int(height), int(width), depth or int(manifest.statistics["depth"].maximum or 3))

    def input_name(self, layout: Layout) -> str:
        return "image"

    def show(self, layout: Layout, header: Sequence[str], exhibits: Sequence[Exhibit]) -> Block:
        figures = []
        for exhibit in exhibits:
            caption = " · ".join(filter(None, map(cell_text, exhibit.caption)))
            figures.append(Figure(_thumbnail(self.picture(exhibit.record), exhibit.side), caption))
        return Gallery(figures)

    def format_to_predict(self, trained_on: str, detected: str | None) -> str:
        return "images" if detected is None or detected in ("lines", "texts", "audio", "files") else detected


def _thumbnail(image: "Image", side: int) -> bytes:
    """A picture for a report. Small images are enlarged with their pixels kept square."""
    from PIL.Image import Resampling

    out = io.BytesIO()
    if max(image.size) <= THUMBNAIL_SIDE:
        scale = THUMBNAIL_SIDE // max(image.size)
        image.resize((image.width * scale, image.height * scale), Resampling.NEAREST).save(out, "PNG")
    else:
        image.thumbnail((side, side))
        image.convert("RGB").save(out, "JPEG", quality=85)
    return out.getvalue()
