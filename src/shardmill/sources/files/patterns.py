"""The patterns of a recipe, which cut a path or a line into columns.

    *                any part of one name          {name}         a column, which takes as little as it can
    **/              any folders                   {name:regex}   the same, narrowed
    {{ and }}        a brace                       {name=value}   a column with one value, which matches no text

`{_}` makes no column. In a line, a space stands for any run of blanks. Arrow does the matching, with RE2.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import ConfigError
from shardmill.records.arrays import whole
from shardmill.schema.splits import NO_SPLIT
from shardmill.sources.files.kinds import COMPRESSED
from shardmill.sources.files.paths import SPLIT_WORDS, UNLABELLED_WORDS, composed, split_of_name

_FIELD = re.compile(r"(?P<name>[^:={}]+)(?::(?P<regex>.+)|=(?P<value>.+))?", re.DOTALL)
_EXTENSION = re.compile(r"\.\w+$")
_REGEX_PIECE = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]])*\]|\((?!\?)|\.", re.DOTALL)
_WORDS = [*SPLIT_WORDS, *UNLABELLED_WORDS]
_NAME_WITH_SPLIT = (
    rf"(?:(?:[^/]*?[^a-zA-Z/])??(?i:{'|'.join(_WORDS)})|[^/]*?[a-z](?:{'|'.join(map(str.title, _WORDS))}))"
    r"(?:[^a-z/][^/]*?)??"
)


@dataclass(frozen=True)
class Pattern:
    """One pattern. `groups` has the column of each of the regex's groups, and `narrowed` those with a regex."""

    text: str
    regex: str
    groups: tuple[str, ...]
    narrowed: frozenset[str]
    constants: tuple[tuple[str, str], ...]
    of_paths: bool

    @property
    def names(self) -> set[str]:
        """The columns that it gives."""
        return {*self.groups, *(name for name, _ in self.constants)}

    @property
    def names_extension(self) -> bool:
        """Whether it ends in an extension, and so says which kind of file it wants."""
        return bool(_EXTENSION.search(self.text))

    def cut(self, texts: pa.Array) -> tuple[np.ndarray, dict[str, pa.Array]]:
        """Which of the texts match, and the columns of those."""
        found = pc.extract_regex(texts, self.regex) if self.groups else None
        fits = _mask(pc.match_substring_regex(texts, self.regex) if found is None else found.is_valid())
        columns = {name: pa.repeat(pa.scalar(value, texts.type), len(texts)) for name, value in self.constants}
        for at, name in enumerate(self.groups):
            cells = pc.struct_field(found, at)
            fits &= _mask(pc.equal(cells, columns[name])) if name in columns else self._allowed(name, cells)
            columns[name] = cells
        return fits, {name: cells.filter(fits) for name, cells in columns.items()}

    def _allowed(self, name: str, cells: pa.Array) -> np.ndarray | bool:
        """In a path, a bare `{split}` must name one split, and a folder named unlabelled is no `{label}`."""
        if not self.of_paths:
            return True
        if name in self.narrowed:
            return ~_mask(pc.match_substring(cells, "/"))
        if name == "label":
            return ~_mask(pc.is_in(pc.ascii_lower(cells), pa.array(UNLABELLED_WORDS, cells.type)))
        return splits_named(cells) != NO_SPLIT if name == "split" else True


def splits_named(cells: pa.Array) -> np.ndarray:
    """The split that each piece of a path names."""
    coded = cells.fill_null("").dictionary_encode()
    return np.array([*map(split_of_name, coded.dictionary.to_pylist())], np.int8)[coded.indices.to_numpy()]


def _mask(booleans: pa.Array) -> np.ndarray:
    return np.array(booleans.fill_null(False).to_numpy(zero_copy_only=False))


@lru_cache(maxsize=256)
def pattern_of(text: str, of_paths: bool = True) -> Pattern:
    """Parse a pattern. A path's extension matches in any letter case, and also under that of a compression."""
    body, tail, letter = text, "", "[^/]" if of_paths else "."
    if of_paths:
        body = whole(composed(pa.array([text.removeprefix("./")])))[0].as_py()
        if extension := _EXTENSION.search(body):
            body, tail = body[: extension.start()], f"(?i:{_literal(extension[0])}){COMPRESSED}"
    regex, groups, narrowed, constants = "", list[str](), set(), {}
    for token in _tokens(body, text):
        if token[0] != "{" or token == "{{":
            regex += _wildcard(token, of_paths) or _literal(token[0])
            continue
        field = _FIELD.fullmatch(token[1:-1])
        if field is None:
            raise ConfigError(f"source.read: {token} in {text!r} names no column. Write {{name}} or {{name:regex}}.")
        name = field["name"].strip()
        if field["value"]:
            constants[name] = field["value"]
            continue
        inner = "[^/]+?" if of_paths else ".*?"
        if field["regex"]:
            inner = _REGEX_PIECE.sub(lambda piece: {"(": "(?:", ".": letter}.get(piece[0], piece[0]), field["regex"])
            narrowed.add(name)
        elif name == "split" and of_paths:
            inner = _NAME_WITH_SPLIT
        regex += f"(?:{inner})" if name == "_" else f"(?P<g{len(groups)}>{inner})"
        groups += [] if name == "_" else [name]
    regex = f"(?s)^{regex}{tail}$"
    try:
        pc.match_substring_regex(pa.array([""]), regex)
    except pa.ArrowInvalid as error:
        raise ConfigError(f"source.read: {text!r} holds a regular expression that cannot be used: {error}.") from None
    return Pattern(text, regex, tuple(groups), frozenset(narrowed), tuple(constants.items()), of_paths)


def _tokens(body: str, text: str) -> Iterator[str]:
    """Each wildcard, each field with its braces, and each other character."""
    while body:
        size = next((len(token) for token in ("**/", "**", "{{", "}}") if body.startswith(token)), 1)
        if size == 1 and body[0] == "{":
            depths = np.cumsum([(letter == "{") - (letter == "}") for letter in re.sub(r"\\.", "..", body)])
            if depths.all():
                raise ConfigError(f"source.read: a brace in {text!r} is never closed. For a plain brace, write two.")
            size = int(np.argmin(depths != 0)) + 1
        yield body[:size]
        body = body[size:]


def _wildcard(token: str, of_paths: bool) -> str | None:
    if of_paths:
        return {"*": "[^/]*", "**/": "(?:[^/]*/)*", "**": ".*"}.get(token)
    return {"*": ".*", "**": ".*", "**/": ".*/", " ": "[ \\t]+"}.get(token)


def _literal(text: str) -> str:
    return re.sub(r"[\\.^$*+?()\[\]{}|]", r"\\\g<0>", text)


def escaped(text: str) -> str:
    """The pattern that matches just this text."""
    return text.replace("{", "{{").replace("}", "}}").replace("*", r"{_:\*}")


def spells_out(pattern: str, name: str) -> bool:
    """Whether a step of a pattern asks for this file or folder by name, as `new_*` does, and `*.csv` does not."""
    steps = (step for step in re.sub(r"\{split=\w+\}", "", pattern).split("/") if _EXTENSION.sub("", step).strip("*"))
    return any(re.fullmatch(".*".join(map(re.escape, step.split("*"))), escaped(name)) for step in steps)


def captured_as(name: str, text: str) -> str:
    """The pattern that matches just this text, and makes it a column."""
    return f"{{{name}:{_literal(text)}}}"


def cut_by_first(
    patterns: Sequence[Pattern], texts: pa.Array, allowed: Sequence[np.ndarray | None] = ()
) -> tuple[np.ndarray, dict[str, pa.Array]]:
    """Which texts match any pattern, and the columns of those, each from the first pattern that fits it.

    A pattern is only tried on the texts that its entry in `allowed` marks.
    """
    taken, rows, pieces = np.zeros(len(texts), bool), [], []
    for at, pattern in enumerate(patterns):
        free = ~taken if not allowed or allowed[at] is None else ~taken & allowed[at]
        fits, columns = pattern.cut(texts if free.all() else texts.filter(free))
        rows.append(np.flatnonzero(free)[fits])
        taken[rows[-1]] = True
        pieces.append(columns)
    order = np.argsort(np.concatenate([np.empty(0, int), *rows]), kind="stable")
    names = dict.fromkeys(name for columns in pieces for name in columns)
    return taken, {
        name: pa.concat_arrays(
            [columns.get(name, pa.nulls(len(own), texts.type)) for own, columns in zip(rows, pieces, strict=True)]
        ).take(order)
        for name in names
    }
