"""Render sections as one HTML page that loads nothing from anywhere."""

from collections.abc import Sequence
from pathlib import Path

from shardmill.reports.sections import Section


def render_html(title: str, sections: Sequence[Section]) -> bytes:
    """The page, in UTF-8."""
    from jinja2 import Template

    template = Template(Path(__file__).with_name("page.html").read_text("utf-8"), autoescape=True, trim_blocks=True)
    return template.render(title=title, sections=sections, kind=lambda block: type(block).__name__).encode(
        errors="replace"
    )
