"""Text with one record on each line. Blank lines are not records."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.records.arrays import BINARY
from shardmill.records.encode import encode_features
from shardmill.schema.features import Layout
from shardmill.schema.settings import LimitSettings
from shardmill.schema.splits import NO_SPLIT
from shardmill.sources.base import Problem, RowReader, Rows, Survey, Surveyor
from shardmill.sources.encodings import as_text
from shardmill.sources.listing import Listing
from shardmill.sources.parts import Part, Parts
from shardmill.sources.paths import folder_of, group_pattern, with_splits
from shardmill.sources.read import text_chunks
from shardmill.sources.read.whole_files import TEXT_BODY
from shardmill.sources.streams import head_of
from shardmill.sources.tree import read_tree


class Line(NamedTuple):
    """A line's number in its file, and its UTF-8 without the line end."""

    number: int
    data: bytes


@dataclass(frozen=True)
class TextLines(RowReader):
    """Reads each line of a text file as a record."""

    limits: LimitSettings
    encoding: str | None

    def cut(self, file: Part) -> list[Part]:
        """The parts of a file that can be read on their own."""
        text, _ = text_chunks.look_at_text(self.folder, file, self.encoding, self.limits)
        return text_chunks.cut(self.folder, file._replace(detail=text.model_dump_json()), text, self.limits)

    def rows(self, part: Part) -> Iterator[Rows | Problem]:
        text = text_chunks.TextFile.model_validate_json(part.detail)
        for chunk in text_chunks.read_chunks(self.folder, part, text, self.limits):
            numbers, lines = [], []
            for found in sound_lines(chunk, part, self.limits):
                if isinstance(found, Problem):
                    yield found
                else:
                    numbers.append(found.number)
                    lines.append(found.data)
            labels, groups = (
                pa.repeat(pa.scalar(value, pa.string()), len(lines)) for value in (part.label, part.group)
            )
            bodies = encode_features(TEXT_BODY, {"text": pa.array(lines, BINARY)})
            yield Rows(np.array(numbers, int), bodies, labels, groups=groups)


def sound_lines(chunk: text_chunks.Chunk, part: Part, limits: LimitSettings) -> Iterator[Line | Problem]:
    """Each line that is not blank, with its number. Only a newline ends a line: U+2028 and form feed do not."""
    if chunk.data is None:
        yield Problem(f"{part.name}:{chunk.first_line}", text_chunks.too_long(limits))
        return
    sound = text_chunks.is_utf8(chunk.data)
    for number, line in enumerate(chunk.data.split(b"\n"), start=chunk.first_line):
        if not sound and not text_chunks.is_utf8(line):
            yield Problem(f"{part.name}:{number}", text_chunks.NOT_TEXT)
        elif line.strip():
            yield Line(number, line.rstrip(b"\r"))


def survey(listing: Listing, surveyor: Surveyor) -> Survey:
    """Survey text files, whose folders may be classes and whose folders or names may be splits."""
    config = surveyor.config
    reader = TextLines(listing.folder, config.limits, config.source.encoding)
    files = [
        file
        for file in listing.files
        if file.path.endswith(".txt") or as_text(head_of(listing.folder, file, 4096), reader.encoding) is not None
    ]
    tree = read_tree({folder_of(file.path) for file in files}, config)
    files = list(tree.placed(files, group_pattern(config)))
    if all(file.split == NO_SPLIT for file in files):
        named = with_splits([file._replace(path=file.path.rpartition("/")[2]) for file in files], listing, config)
        files = [file._replace(split=name.split) for file, name in zip(files, named, strict=True)]
    cuts = surveyor.examine("Measure files", reader.cut, list[Part], files)
    return Survey(
        reader,
        Parts.of(part for parts in cuts if not isinstance(parts, Problem) for part in parts),
        Layout(kind="text", body=TEXT_BODY, task="classification" if tree.labelled else None),
        problems=tuple(problem for problem in cuts if isinstance(problem, Problem)),
        skipped=listing.names_except(files),
    )
