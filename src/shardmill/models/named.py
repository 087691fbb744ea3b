"""A model's named inputs: the files that are decoded for it, and the columns that it is given as they are.

photos, train.include = ["site"]     files {image: images}                  columns site
pairs of photos                      files {left: images, right: images}
documents                                                                   columns text
a table                                                                     columns all of them
"""

from collections.abc import Sequence
from typing import NamedTuple

from shardmill.modalities.registry import modality_of
from shardmill.schema.features import Feature, Layout
from shardmill.schema.names import find_column
from shardmill.schema.reading import Reading
from shardmill.schema.settings import TrainSettings
from shardmill.storage.manifest import Manifest

_DECODED = {"image": "images", "audio": "recordings", "mask": "masks"}


class NamedInputs(NamedTuple):
    """The files and columns that a model reads by name.

    `files` has each one's subject, by its name in a batch. `beside` is what a feed must be asked to add.
    The `subject` of the first input decides which models can read them. Of the columns, the `texts` are whole
    documents, and never a category or an id. If it `is_single`, the one input is given as it is, and not in a dict.
    """

    subject: str
    files: dict[str, str]
    columns: tuple[Feature, ...]
    texts: tuple[str, ...]
    beside: tuple[str, ...]
    is_single: bool

    @property
    def numeric(self) -> bool:
        """Whether all are dense arrays, which XLA and JAX can take, and which can be computed on in half precision."""
        return self.subject in _DECODED.values() and not self.columns


def inputs_in(layout: Layout, reading: Reading, beside: Sequence[str] = ()) -> NamedInputs:
    """The records' usual input, and the features that are read `beside` it."""
    modality = modality_of(layout)
    usual = [feature.name for feature in modality.profiled(layout)]
    files = {} if usual else {modality.input_name(layout): modality.subject}
    files |= {name: _DECODED[kind] for name, kind in reading.files.items() if name in beside and kind in _DECODED}
    undecoded = {*usual, *beside} - {name for name, kind in reading.files.items() if kind in _DECODED}
    columns = tuple(feature for feature in layout.body if feature.name in undecoded)
    texts = [*usual * modality.free_text, *(name for name, kind in reading.files.items() if kind == "text")]
    subject = next(iter(files.values()), modality.subject)
    return NamedInputs(subject, files, columns, tuple(texts), tuple(beside), modality.single and not beside)


def inputs_for(manifest: Manifest, settings: TrainSettings) -> NamedInputs:
    """The inputs that the settings ask for. Where no file is the main one, all are read unless they are excluded."""
    names = choosable(manifest)
    excluded = columns_named(settings.exclude, names, "train.exclude", manifest)
    if modality_of(manifest.layout).single:
        wanted = columns_named(settings.include, names, "train.include", manifest)
    else:
        wanted = {name for name, kind in manifest.reading.files.items() if kind in _DECODED}
    wanted -= excluded
    return inputs_in(manifest.layout, manifest.reading, [name for name in names if name in wanted])


def choosable(manifest: Manifest) -> list[str]:
    """What `train.include` and `train.exclude` can name: a table's features, or those beside a main input."""
    reading, names = manifest.reading, [feature.name for feature in manifest.layout.body]
    if not modality_of(manifest.layout).single:
        return names
    given = {*reading.files, *(column.feature.name for column in reading.columns)}
    return [name for name in names[1:] if name in given]


def columns_named(given: Sequence[str], names: Sequence[str], setting: str, manifest: Manifest) -> set[str]:
    """The features that a setting means. With none to choose from, it has no effect."""
    return {find_column(name, names, setting, manifest.reference) for name in given} if names else set()
