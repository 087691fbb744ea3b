"""The manual holds together: its links lead somewhere, its tables are current, and it has every public name."""

import re
import runpy
import subprocess

import pytest
from support.servers import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    return [link for link in re.findall(r"\]\(([^)]+)\)", prose(page)) if "://" not in link]


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@each_page
def test_links_and_anchors_resolve(page):
    assert [link for link in links(page) if not resolves(link, page)] == []


def test_the_pages_that_other_files_name_exist():
    named = subprocess.check_output(["git", "grep", "-ohE", r"docs/[a-z-]+\.md"], cwd=ROOT, text=True).split()
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_index_links_to_every_page():
    assert {page.name for page in (ROOT / "docs").glob("*.md")} - set(links(ROOT / "docs/README.md")) == {"README.md"}


def test_the_generated_tables_are_current():
    generator = runpy.run_path(ROOT / "docs/generate.py")
    pages = {page.name: page.read_text() for page in (ROOT / "docs").glob("*.md")}
    assert [name for name, text in pages.items() if generator["regenerated"](text) != text] == [], "Run `make docs`."
    assert sorted(re.findall(r"<!-- generated: (\w+) -->", "".join(pages.values()))) == sorted(generator["PARTS"])


def test_every_pinned_command_flag_setting_and_json_field_is_in_the_manual():
    """Python's names are held to their signatures by `test_python_reference.py`."""
    code = " ".join(span for page in (ROOT / "docs").glob("*.md") for span in re.findall(r"`([^`]+)`", prose(page)))
    pinned = set()
    for kind, name, *rest in map(str.split, (ROOT / "tests/public-surface.txt").read_text().splitlines()):
        if kind == "setting":
            pinned.add(name)
        elif kind in ("command", "json"):
            pinned.update(word for word in [name, *rest] if not word.isupper())
    assert pinned - {"failure"} - set(re.findall(r"[\w./-]+", code)) == set()
