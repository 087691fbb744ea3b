"""Render sections as Markdown for Prefect. Pictures go inline: image artifacts show `data:` URLs wrongly."""

import re
from collections.abc import Iterator, Sequence

from shardmill.reports.sections import Block, Figure, Gallery, Section, Table, Text

_MOST_ROWS, _GALLERY_WIDTH = 100, 6
_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}


def escaped(text: str) -> str:
    """Users' text must not become markup, a link or a new table cell."""
    text = re.sub(
        r"[\\`*\[\]|~#!$]|(?<![^\W_])_|_(?![^\W_])|^[-+=]|(?<=^\d)[.)](?= )", r"\\\g<0>", " ".join(text.split())
    )
    text = re.sub("[<>&]", lambda found: _ENTITIES[found[0]], text)
    return re.sub(r"(?<=:)(?=//)|(?<=www)(?=\.)|(?=@\w+\.\w)", "\u2060", text)  # A word joiner stops automatic links.


def render_markdown(sections: Sequence[Section]) -> str:
    """The sections as one Markdown document. Long tables are cut short."""
    pieces = []
    for section in sections:
        pieces.append(f"## {escaped(section.title)}")
        pieces += ["\n".join(_lines(block)) for block in section.blocks]
    return "\n\n".join(pieces)


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _lines(block: Block) -> Iterator[str]:
    match block:
        case Text():
            yield ("**Warning:** " if block.warning else "") + escaped(block.text)
        case Table():
            yield _row([escaped(name) for name in block.header])
            yield _row(["---:" if numeric else "---" for numeric in block.numeric])
            yield from (_row([escaped(cell) for cell in row]) for row in block.cells[:_MOST_ROWS])
            if len(block.rows) > _MOST_ROWS:
                yield f"\nAnd {len(block.rows) - _MOST_ROWS:,} more."
        case Figure():
            yield f"![{escaped(block.caption)}]({block.url})"
        case Gallery():
            for at in range(0, len(block.figures), _GALLERY_WIDTH):
                figures = block.figures[at : at + _GALLERY_WIDTH]
                yield _row([f"![]({figure.url})" for figure in figures])
                yield _row(["---"] * len(figures))
                yield _row([escaped(figure.caption) for figure in figures]) + "\n"
