"""Text with one row on each line, which a pattern may cut into columns. Blank lines are no rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from shardmill.sources.base import Problem
from shardmill.sources.columns.arrow_types import TEXT
from shardmill.sources.files import text_chunks
from shardmill.sources.files.patterns import pattern_of
from shardmill.sources.parts import Part
from shardmill.sources.tables.frames import Frame, TableFormat

TEXT_COLUMN = "text"
MISFIT = "does not fit the pattern of its lines"


@dataclass(frozen=True)
class TextFormat(TableFormat):
    """A format of text that is cut between lines. A part's `detail` is its file's `TextFile`."""

    def cut(self, file: Part) -> list[Part]:
        text, _ = text_chunks.look_at_text(self.folder, file, self.settings.encoding, self.limits)
        return text_chunks.cut(self.folder, file._replace(detail=text.model_dump_json()), text, self.limits)

    def describe(self, part: Part) -> dict[str, str | int | bool]:
        return {"encoding": text_chunks.TextFile.model_validate_json(part.detail).encoding}

    def chunks(self, part: Part) -> Iterator[text_chunks.Chunk]:
        """The part's text as UTF-8, in whole lines."""
        text = text_chunks.TextFile.model_validate_json(part.detail)
        return text_chunks.read_chunks(self.folder, part, text, self.limits)


@dataclass(frozen=True)
class Lines(TextFormat):
    """Text with a row on each line. Each line is the column `name`, or is cut by the pattern `line`."""

    name: str = TEXT_COLUMN
    line: str | None = None

    untyped = True
    verbatim = frozenset({TEXT_COLUMN})

    def frames(self, part: Part) -> Iterator[Frame | Problem]:
        for chunk in self.chunks(part):
            lines, numbers, problems = text_chunks.sound_lines(chunk, part, self.limits)
            yield from problems
            wanted = numbers > (self.settings.skip_lines or 0)
            lines, numbers = lines.filter(wanted).cast(TEXT), numbers[wanted]
            if self.line is None:
                yield Frame({self.name: lines if self.name == TEXT_COLUMN else pc.utf8_trim_whitespace(lines)}, numbers)
                continue
            fits, columns = pattern_of(self.line, of_paths=False).cut(pc.utf8_trim(lines, " "))
            for at in np.flatnonzero(~fits).tolist():
                yield Problem(f"{part.name}:{numbers[at]}", f"{MISFIT}: {lines[at].as_py()[:60]!r}")
            yield Frame({name: pc.utf8_trim(cells, " \t") for name, cells in columns.items()}, numbers[fits])
