"""The model's card: what is needed to use it on raw input. It is stored inside the `.keras` file."""

from shardmill.modalities.base import AudioShape, ImageShape, Scaling
from shardmill.models.named import NamedInputs, inputs_in
from shardmill.models.profile import Profile
from shardmill.models.published import at_revision
from shardmill.schema.conversion import ConversionSettings
from shardmill.schema.features import Layout
from shardmill.schema.reading import Reading
from shardmill.storage.manifest import Document, Manifest
from shardmill.targets.decisions import Decision

CARD_NAME = "shardmill.json"
MOST_ENCODED = 3


class Card(Document):
    """What a model is, what it was trained on, and how that was read."""

    model: str
    classes: tuple[str, ...]
    layout: Layout
    image_shape: ImageShape | None
    profile: Profile
    format: str
    reading: Reading
    settings: ConversionSettings
    audio_shape: AudioShape | None = None
    scaling: Scaling = "cover"
    decision: Decision = Decision()
    beside: tuple[str, ...] = ()
    """The columns and files that it reads beside the records' usual input."""
    revision: str | None = None
    """That of its backbone."""
    features: str | None = None
    """The key of its trunk's stored features, if that was frozen all along. It can then be scored by its head alone."""

    @property
    def inputs(self) -> NamedInputs:
        """What it is given."""
        return inputs_in(self.layout, self.reading, self.beside)

    @property
    def backbone(self) -> str:
        """Where its pretrained weights come from."""
        return at_revision(self.model, self.revision)

    @property
    def texts(self) -> list[str]:
        """The columns that it reads as words."""
        return [column.name for column in self.profile.inputs if column.role == "words"]

    @property
    def trunk_inputs(self) -> list[str]:
        """The inputs that go through a trunk or a backbone: the files, or else the first texts."""
        return list(self.inputs.files) or self.texts[:MOST_ENCODED]

    def reading_for_input(self, reading: Reading | None = None) -> Reading:
        """The model's reading, or this one, in which no learnt category is a null. Typed data may have N/A as one."""
        learnt = {one.name: set(one.vocabulary) for one in self.profile.inputs if one.role == "category"}
        reading = reading or self.reading
        columns = tuple(
            one.model_copy(
                update={"nulls": tuple(word for word in one.nulls if word not in learnt.get(one.feature.name, ()))}
            )
            for one in reading.columns
        )
        return reading.model_copy(update={"columns": columns})

    def classes_as_in(self, manifest: Manifest) -> tuple[str, ...]:
        """The model's classes, under the names that a version has for them.

        Those are its own, unless it knew them only as numbers and the source has since been given names for them.
        """
        numbered = all(name.isdecimal() and int(name) < len(manifest.classes) for name in self.classes)
        named_since = numbered and not any(map(str.isdecimal, manifest.classes))
        if named_since and self.reading.label == manifest.reading.label:
            return manifest.classes[: len(self.classes)]
        return self.classes
