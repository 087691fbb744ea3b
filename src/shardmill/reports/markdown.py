"""Render sections as Markdown for Prefect. Pictures go inline: image artifacts show `data:` URLs wrongly."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from shardmill.reports.sections import Block, Code, Figure, Gallery, Section, Table, Text

_MOST_ROWS, _GALLERY_WIDTH = 100, 6
_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}
# In characters, in a window of 1,280 pixels. What is wider prints over the side panel, since nothing scrolls.
_PAGE_WIDTH, _WIDEST_IN_A_CELL, _CELL_PADDING = 72, 24, 2
_BREAK = "\u200b"


@dataclass(frozen=True)
class PageLink:
    """A table's cell that leads to a page of the dashboard. Without a `url`, and anywhere else, it is its text."""

    text: str
    url: str | None

    def __str__(self) -> str:
        return self.text

    @property
    def markdown(self) -> str:
        """The link as Markdown. The text is escaped. The URL is trusted."""
        text = escaped(_breakable(self.text, _WIDEST_IN_A_CELL))
        return f"[{text}]({self.url})" if self.url else text


def escaped(text: str) -> str:
    """Users' text, escaped so that it cannot become markup, a link or a new table cell."""
    text = re.sub(
        r"[\\`*\[\]|~#!$]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=^\d)[.)](?= )", r"\\\g<0>", " ".join(text.split())
    )
    text = re.sub("[<>&]", lambda found: _ENTITIES[found[0]], text)
    # A comment stops automatic links, and is not copied with the text.
    return re.sub(r"(?<=:)(?=//)|(?<=www)(?=\.)|(?<=\S)(?=@\w+\.\w)", "<!---->", text)


def render_markdown(sections: Sequence[Section]) -> str:
    """The sections as one Markdown document. Long tables are cut short."""
    pieces = []
    for section in sections:
        pieces.append(f"## {escaped(section.title)}")
        pieces += ["\n".join(_lines(block)) for block in section.blocks]
    return "\n\n".join(pieces)


def render_location(title: PageLink, location: str) -> str:
    """A path or URL under a title, in a block that scrolls and from which it can be copied unchanged."""
    return "\n".join([f"**{title.markdown}**", "", *_lines(Code(location))])


def _breakable(text: str, widest: int) -> str:
    """Let a line break within long words: after a `/` or a `_` if they have one."""

    def broken(word: re.Match[str]) -> str:
        return _BREAK.join(re.findall(f"[^/_]{{0,{widest - 1}}}[/_]+|.{{1,{widest}}}", word[0]))

    return re.sub(
        f"[^\\s]{{{widest + 1},}}", lambda word: word[0] if _widest(word[0]) <= widest else broken(word), text
    )


def _widest(text: str) -> int:
    """The longest stretch in which no line can break. One can after a hyphen and a letter, and around Chinese."""
    narrow = "".join(" " if unicodedata.east_asian_width(letter) == "W" else letter for letter in text)
    return max(map(len, re.split(rf"[\s{_BREAK}]|(?<=-)(?=[a-zA-Z])", narrow)))


def _table(table: Table) -> Iterator[str]:
    """A table as Markdown. One that is too wide becomes several, which all begin with its first column."""
    rows = table.rows[:_MOST_ROWS]
    texts = [[_breakable(cell, _WIDEST_IN_A_CELL) for cell in row] for row in [table.header, *Table((), rows).cells]]
    cells = [[escaped(text) for text in row] for row in texts]
    for shown, row in zip(cells[1:], rows, strict=True):
        shown[:] = [
            cell.markdown if isinstance(cell, PageLink) else text for cell, text in zip(row, shown, strict=True)
        ]
    cells.insert(1, ["---:" if numeric else "---" for numeric in table.numeric])
    for columns in _fitting([max(map(_widest, column)) + _CELL_PADDING for column in zip(*texts, strict=False)]):
        yield from (_row([row[at] for at in columns]) for row in cells)
        yield ""
    if len(table.rows) > _MOST_ROWS:
        yield f"And {len(table.rows) - _MOST_ROWS:,} more."


def _fitting(widths: Sequence[int]) -> list[list[int]]:
    groups = [[0]]
    for at in range(1, len(widths)):
        if len(groups[-1]) > 1 and sum(widths[one] for one in [*groups[-1], at]) > _PAGE_WIDTH:
            groups.append([0])
        groups[-1].append(at)
    return groups


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _paragraph(text: str) -> str:
    """A word that is too wide, as a rule a path, gets a block that scrolls. Broken up, it could not be copied."""
    pieces = []
    for is_wide, group in groupby(text.split(), key=lambda word: _widest(word) > _PAGE_WIDTH - 12):
        words = list(group)
        pieces += [f"\n\n    {word.rstrip('.,:;')}\n\n" for word in words] if is_wide else [escaped(" ".join(words))]
    return "".join(pieces)


def _lines(block: Block) -> Iterator[str]:
    match block:
        case Text():
            yield ("**Warning:** " if block.warning else "") + _paragraph(block.text)
        case Code():
            yield from (f"    {line}" for line in re.split("[\r\n]", block.text))
        case Table():
            yield from _table(block)
        case Figure():
            yield f"![{escaped(block.caption)}]({block.url})"
        case Gallery():
            for at in range(0, len(block.figures), _GALLERY_WIDTH):
                figures = block.figures[at : at + _GALLERY_WIDTH]
                yield _row([f"![]({figure.url})" for figure in figures])
                yield _row(["---"] * len(figures))
                yield (
                    _row(
                        [
                            escaped(_breakable(figure.caption, _PAGE_WIDTH // _GALLERY_WIDTH - _CELL_PADDING))
                            for figure in figures
                        ]
                    )
                    + "\n"
                )
