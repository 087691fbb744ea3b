"""Render sections as one HTML page that loads nothing from anywhere."""

import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from shardmill.reports.sections import Section

if TYPE_CHECKING:
    from jinja2 import Template

# Users' text is escaped, so it cannot hold any of these tags.
_TITLE_AND_LEAD = re.compile(rb"(</h1>\n(?:<aside>.*?</aside>\n)?)(<header>.*?</header>\n)?", re.DOTALL)
_BODY = re.compile(rb"</h1>\n(.*)</body>", re.DOTALL)


def render_html(title: str, sections: Sequence[Section]) -> bytes:
    """The page, in UTF-8."""
    page = _template().render(title=title, sections=sections, kind=lambda block: type(block).__name__)
    return page.encode(errors="replace")


def led_by(page: bytes, section: Section) -> bytes:
    """A rendered page with a section put first but for the warnings, in place of any that was put there before."""
    (lead,) = _BODY.findall(render_html("", [section]))
    return _TITLE_AND_LEAD.sub(lambda top: top[1] + b"<header>\n" + lead + b"</header>\n", page, count=1)


@functools.cache
def _template() -> "Template":
    from jinja2 import Template

    template: Template = Template(
        Path(__file__).with_name("page.html").read_text("utf-8"), autoescape=True, trim_blocks=True
    )
    return template
