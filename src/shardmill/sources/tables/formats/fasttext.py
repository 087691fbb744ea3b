"""fastText: a text on each line, among whose words those that begin with `__label__` are its tags."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from shardmill.sources.base import Problem
from shardmill.sources.columns.arrow_types import TEXT
from shardmill.sources.parts import Part
from shardmill.sources.tables.formats.lines import TEXT_COLUMN, Lines
from shardmill.sources.tables.frames import FileStart, Frame

_TAG = re.compile(r"(?<!\S)__label__(\S+)\s*")


@dataclass(frozen=True)
class FastText(Lines):
    """fastText's files. The columns are `text`, and `label` with a list for each row."""

    named = re.compile(r"\.(ft|fasttext)(\.\w+)?$", re.IGNORECASE)
    lists_label = True

    @classmethod
    def recognises(cls, start: FileStart) -> bool:
        return sum(line.startswith("__label__") for line in start.lines) > len(start.lines) / 2

    @classmethod
    def usual_label(cls, head: str) -> str:
        return "label"

    def frames(self, part: Part) -> Iterator[Frame | Problem]:
        for frame in super().frames(part):
            if isinstance(frame, Frame):
                lines = frame.columns[TEXT_COLUMN].to_pylist()
                texts = pa.array([_TAG.sub("", line).strip() for line in lines], TEXT)
                tags = pa.array([_TAG.findall(line) for line in lines], pa.large_list(TEXT))
                frame = frame._replace(columns={TEXT_COLUMN: texts, "label": tags})
            yield frame
