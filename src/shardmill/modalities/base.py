"""The interface of a modality. Its defaults suit an input that is one feature, shown as a cell of a table."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal, NamedTuple

from shardmill.reports.sections import Block, Table
from shardmill.reports.values import shown
from shardmill.schema.features import Feature, Layout
from shardmill.storage.manifest import Manifest

_MOST_COLUMNS = 12
THUMBNAIL_SIDE = 112

Scaling = Literal["cover", "pad", "tensorflow"]
"""How an image is brought to a model's shape: scaled to cover it and cropped, or scaled to fit it and padded.

"tensorflow" covers it too, with TensorFlow's decoder and resizing, whose pixels differ slightly.
"""


class ImageShape(NamedTuple):
    """An image's size in pixels, and its number of channels."""

    height: int
    width: int
    depth: int


class AudioShape(NamedTuple):
    """The rate of the recordings in a batch, and how many samples each has."""

    sample_rate: int
    samples: int

    @property
    def seconds(self) -> float:
        """How long each is."""
        return self.samples / self.sample_rate


class Exhibit(NamedTuple):
    """A record in a report. `cells` go before it in a table's row, and `caption` under its picture.

    A photo keeps up to `side` pixels a side, which a reader sees on enlarging it.
    """

    record: dict[str, Any]
    cells: Sequence[object]
    caption: Sequence[object]
    side: int = THUMBNAIL_SIDE


class Modality:
    """A kind of input: how it is measured, shown, exported and given to a model."""

    subject: ClassVar[str]
    """What users call such inputs, in the plural. A model says which subject it reads."""
    conversion_sections: ClassVar[tuple[str, ...]] = ()
    """The sections of the settings that decide how such an input is stored."""
    samples: ClassVar[int] = 5
    """How many records a report shows."""
    pictured: ClassVar[bool] = False
    """Whether `show` gives pictures, and not rows."""
    free_text: ClassVar[bool] = False
    """Whether its input is always read as words, and never as a category or an id."""
    single: ClassVar[bool] = True
    """Whether a record has one main input. A model then reads the columns beside it only if it is asked to."""
    scoring_batch: ClassVar[int] = 256
    features_title: ClassVar[str] = "Features"
    slow_decoding_remedy: ClassVar[str] = "Raise train.batch_size."

    def inputs(self, layout: Layout) -> tuple[Feature, ...]:
        """The features that make up the input. The body's others are columns that came with it."""
        return layout.body[:1]

    def opaque(self, layout: Layout) -> set[str]:
        """The features whose statistics are of their sizes alone."""
        return {feature.name for feature in layout.body if feature.type == "bytes" and not feature.repeated}

    def profiled(self, layout: Layout) -> tuple[Feature, ...]:
        """The features whose scales or vocabularies a model learns from the train split."""
        return ()

    def image_shape(
        self, manifest: Manifest, size: int | tuple[int, int] | None = None, depth: int | None = None
    ) -> ImageShape | None:
        """The shape of each image in a batch, given what is asked for. None if the inputs are not images."""
        return None

    def audio_shape(self, manifest: Manifest, most_seconds: float | None = None) -> AudioShape | None:
        """The shape of each recording in a batch. None if the inputs are not recordings."""
        return None

    def input_name(self, layout: Layout) -> str:
        """What a served model calls its input, if it has only one."""
        return layout.body[0].name

    def show(self, layout: Layout, header: Sequence[str], exhibits: Sequence[Exhibit]) -> Block:
        """Records for a report. `header` names the exhibits' cells."""
        features = layout.body[:_MOST_COLUMNS]
        rows = [
            [*exhibit.cells, *(shown(exhibit.record[feature.name], feature) for feature in features)]
            for exhibit in exhibits
        ]
        names = [*header, *(feature.name for feature in features)]
        if hidden := len(layout.body) - len(features):
            return Table([*names, f"and {hidden:,} more"], [[*row, "…"] for row in rows])
        return Table(names, rows)

    def tfds_feature(self, feature: Feature, manifest: Manifest) -> dict[str, Any] | None:
        """TensorFlow Datasets' description of a feature, or None if it is a plain tensor."""
        return None

    def format_to_predict(self, trained_on: str, detected: str | None) -> str:
        """The source format in which `predict` reads new input, from the training data's and the one it looks like."""
        return trained_on
