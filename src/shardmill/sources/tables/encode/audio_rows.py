"""Tables whose rows are recordings: an encoded file in a column, as Hugging Face's Audio feature has it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa

from shardmill.records.arrays import BINARY
from shardmill.records.hashes import contents_of
from shardmill.schema.features import Feature, KindName
from shardmill.schema.reading import Column
from shardmill.schema.settings import AudioSettings, LimitSettings
from shardmill.sources.columns.evidence import Evidence
from shardmill.sources.media.audio import AUDIO_BODY, Recording, prepare_recording
from shardmill.sources.media.pictures import BadItem

STYLE = "recording"
"""The `Column.style` by which a dataset remembers that it reads a column's bytes as sound."""


@dataclass(frozen=True)
class AudioColumn:
    """The column of a table that holds its recordings. It serves a reader as `ImageColumns` does."""

    column: str
    settings: AudioSettings

    kind: ClassVar[KindName] = "audio"
    features: ClassVar[tuple[Feature, ...]] = AUDIO_BODY

    @property
    def replaced(self) -> set[str]:
        """The columns that `features` stand in for."""
        return {self.column, *Recording._fields}

    def marked(self, columns: Sequence[Column]) -> tuple[Column, ...]:
        """The table's columns, with `STYLE` on this one."""
        return tuple(one.model_copy(update={"style": STYLE}) if one.name == self.column else one for one in columns)

    def convert(self, values: Mapping[str, pa.Array], limits: LimitSettings) -> tuple[list[pa.Array], dict[int, str]]:
        """The columns of `features`, and the reason for each row that is no recording."""
        rows, reasons = [], {}
        for at, encoded in enumerate(values[self.column].cast(BINARY).to_pylist()):
            try:
                rows.append(prepare_recording(encoded or b"", self.settings, limits))
            except BadItem as reason:
                rows.append(Recording(b"", 0, 0, 0, 0))
                reasons[at] = str(reason)
        wavs, *facts = zip(*rows, strict=True)
        return [pa.array(wavs, BINARY), *(pa.array(fact, pa.int64()) for fact in facts)], reasons

    def inputs(self, values: Mapping[str, pa.Array], made: Mapping[str, pa.Array], alone: bool) -> np.ndarray:
        """A hash of each recording as the source has it."""
        return contents_of(values[self.column].cast(BINARY).fill_null(b""))[:, 0]


def find_recordings(
    evidence: Mapping[str, Evidence], settings: AudioSettings, earlier: Sequence[Column]
) -> AudioColumn | None:
    """The one column of audio files. A dataset that stores it as plain bytes goes on doing so."""
    encoded = [name for name, found in evidence.items() if "recording" in (found.fits or ()) and not found.repeated]
    if len(encoded) != 1 or (earlier and not any(column.style == STYLE for column in earlier)):
        return None
    return AudioColumn(encoded[0], settings)
