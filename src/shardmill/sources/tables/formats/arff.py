"""Weka's ARFF: attributes with their types, and then a row on each line, dense or sparse."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.errors import DataError
from shardmill.schema.names import usable_names
from shardmill.sources.base import Problem
from shardmill.sources.columns.arrow_types import TEXT
from shardmill.sources.files import text_chunks
from shardmill.sources.parts import Part
from shardmill.sources.tables.formats.lines import TextFormat
from shardmill.sources.tables.frames import FileStart, Frame

_WORD = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[^\s,{}%'"]++)"""
_TOKEN = re.compile(rf"[\s,]*+({_WORD}|[{{}}]|%.*|$)")
_START = re.compile(r"(?i)(\s*%.*\n)*+\s*@relation\s")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_MISSING = "?"


class Attribute(NamedTuple):
    """A column. A nominal one has `values`, of which the first is what a sparse row leaves out."""

    name: str
    is_number: bool
    values: tuple[str, ...] = ()

    def value_of(self, token: str | None) -> float | str | None:
        """A cell's value. A token of None was left out of a sparse row."""
        if token is None:
            return 0.0 if self.is_number else self.values[0] if self.values else ""
        if token == _MISSING:
            return None
        text = _unquoted(token)
        if self.values and text not in self.values:
            raise ValueError(f"{text[:40]!r} is none of the values of {self.name}")
        return float(text) if self.is_number else text


@dataclass(frozen=True)
class Arff(TextFormat):
    """ARFF files, each one part. Its dates are read as a JSON file's are, and a row's weight is not."""

    named = re.compile(r"\.arff(\.\w+)?$", re.IGNORECASE)
    text_dates = True

    @classmethod
    def recognises(cls, start: FileStart) -> bool:
        return bool(start.text and (_START.match(start.text) or cls.named.search(start.path)))

    @classmethod
    def usual_label(cls, head: str) -> str | None:
        """The attribute named class, or else the last if it is nominal, as Weka takes it."""
        head = head.replace("\r", "\n")
        declared = re.findall(rf"(?im)^\s*@attribute\s+({_WORD})\s*(\{{?)", head)
        names = usable_names([_unquoted(name) for name, _ in declared])
        is_whole = bool(declared and re.search(r"(?im)^\s*@data\b", head))
        named = (name for name in names if name.lower() in ("class", "label"))
        return next(named, names[-1] if is_whole and declared[-1][1] else None)

    def cut(self, file: Part) -> list[Part]:
        text, _ = text_chunks.look_at_text(self.folder, file, self.settings.encoding, self.limits)
        return [file._replace(detail=text.model_dump_json())]

    def frames(self, part: Part) -> Iterator[Frame | Problem]:
        url = self.folder.url(part.name)
        attributes, in_data = list[Attribute](), False
        for chunk in self.chunks(part):
            lines, numbers, problems = text_chunks.sound_lines(chunk, part, self.limits)
            yield from problems
            rows = {}
            for line, number in zip(lines.cast(TEXT).to_pylist(), numbers.tolist(), strict=True):
                try:
                    if not (tokens := _tokens(line)):
                        continue
                    if in_data:
                        rows[number] = _row(tokens, attributes)
                    elif tokens[0].lower() == "@attribute":
                        attributes.append(_attribute(tokens))
                    in_data = in_data or tokens[0].lower() == "@data"
                except ValueError as error:
                    if in_data:
                        yield Problem(f"{part.name}:{number}", str(error)[:200])
                    elif line.lstrip().lower().startswith("@attribute"):
                        raise DataError(f"{url} is not sound ARFF, in line {number}: {error}.") from None
            if rows:
                names, cells = usable_names([one.name for one in attributes]), zip(*rows.values(), strict=True)
                types = (pa.float64() if one.is_number else TEXT for one in attributes)
                yield Frame(dict(zip(names, map(pa.array, cells, types), strict=True)), np.array(list(rows)))
        if not (in_data and attributes):
            raise DataError(f"{url} is not sound ARFF: it has no @attribute, or no @data.")


def _tokens(line: str) -> list[str]:
    """Commas and blanks both part values, and % begins a comment."""
    tokens, at = list[str](), 0
    while found := _TOKEN.match(line, at):
        if not found[1] or found[1].startswith("%"):
            return tokens
        tokens.append(found[1])
        at = found.end()
    raise ValueError("a quote is never closed")


def _unquoted(token: str) -> str:
    is_quoted = token[0] in "'\""
    return re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[1]), token[1:-1]) if is_quoted else token


def _attribute(tokens: list[str]) -> Attribute:
    kind = tokens[2].lower() if len(tokens) > 2 else "no type"
    if kind == "{":
        return Attribute(_unquoted(tokens[1]), False, tuple(map(_unquoted, tokens[3:-1])))
    if kind not in ("numeric", "real", "integer", "string", "date"):
        raise ValueError(f"an attribute of the type {kind[:40]} cannot be read")
    return Attribute(_unquoted(tokens[1]), kind not in ("string", "date"))


def _row(tokens: list[str], attributes: list[Attribute]) -> list[float | str | None]:
    if len(tokens) > 3 and tokens[-3] == "{" and tokens[-1] == "}":
        tokens = tokens[:-3]
    cells: list[str | None] = list(tokens)
    if tokens[0] == "{":
        given = dict(zip(map(int, tokens[1:-1:2]), tokens[2:-1:2], strict=False))
        if tokens[-1] != "}" or len(tokens) != 2 * len(given) + 2 or not given.keys() <= set(range(len(attributes))):
            raise ValueError("is no sparse row of these attributes")
        cells = [given.get(at) for at in range(len(attributes))]
    if len(cells) != len(attributes):
        raise ValueError(f"has {len(cells)} values, for {len(attributes)} attributes")
    return [attribute.value_of(cell) for attribute, cell in zip(attributes, cells, strict=True)]
