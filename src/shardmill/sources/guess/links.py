"""A table with a column of images' URLs."""

import re
from itertools import islice

from shardmill.errors import ConfigError, DataError
from shardmill.schema.names import column_named
from shardmill.schema.recipe import Entry
from shardmill.sources.columns.texts import as_texts
from shardmill.sources.files.kinds import is_submission, kind_of
from shardmill.sources.files.paths import splits_by_name
from shardmill.sources.guess.census import Census, Guess
from shardmill.sources.guess.covering import cover_tables
from shardmill.sources.guess.keyed import SAMPLE_ROWS, first_rows
from shardmill.sources.guess.labels import choose_label
from shardmill.sources.parts import Part
from shardmill.sources.read.link_names import link_in
from shardmill.sources.read.table_entry import kind_of_table

_OF_IMAGES = re.compile(r"image|img|photo|picture", re.IGNORECASE)
_A_URL = re.compile(r"https?:\\?/", re.IGNORECASE)
_TRIED = 3


def guess_links(census: Census) -> Guess | None:
    """The tables whose links lead to images. Unless they are asked for, the links must look so."""
    source, listing = census.config.source, census.listing
    asked = census.format == "urls" or source.url_column is not None
    files = listing.files if listing.single else census.files(census.of_kind("table", "text", "json"))
    candidates = (file for file in files if not is_submission(file.path))
    if not asked and (
        source.transform or not any(_reading(census, file, asked) for file in islice(candidates, _TRIED))
    ):
        return None
    found = {file.name: one for file in files if not is_submission(file.path) and (one := _reading(census, file, True))}
    if not found:
        raise DataError(f"{listing.location} has no column of http(s):// URLs. Name it in source.url_column.")
    entry, key, columns = next(iter(found.values()))
    choice = choose_label(census, {name: cells for name, cells in columns.items() if name != key and any(cells)})
    splits = splits_by_name(list(found), source.splits, listing.single)
    others = [file.name for file in files if file.name not in found]
    patterns = ["*"] if listing.single else cover_tables("urls", splits, others)
    entry = entry.changed(**{"as": "urls", "files": patterns[0] if len(patterns) == 1 else patterns, "url_column": key})
    return Guess([entry], choice.label, doubts=choice.doubts(next(iter(found))))


def _reading(census: Census, file: Part, asked: bool) -> tuple[Entry, str, dict[str, list[str]]] | None:
    """An entry that reads the file, its column of links, and its first rows."""
    source, head, entry = census.config.source, census.head(file), Entry.of("table", "*")
    is_text = kind_of_table(file, census.listing, census.config) in ("delimited", "aligned")
    if is_text and not asked and not _A_URL.search(head):
        return None
    lines = [line.strip() for line in head.splitlines()[:SAMPLE_ROWS] if line.strip()]
    if is_text and lines and _A_URL.search(lines[0]) and source.header is None and not source.skip_lines:
        entry = _without_header(lines)
    try:
        frame = first_rows(census, entry, file)
    except (DataError, ConfigError):
        if asked and source.url_column:
            raise
        return None
    columns = {
        name: as_texts(cells[:SAMPLE_ROWS]).to_pylist() for name, cells in (frame.columns if frame else {}).items()
    }
    if source.url_column is not None and columns:
        return entry, column_named(source.url_column, list(columns)) or source.url_column, columns
    ranks = {name: _rank(name, cells) for name, cells in columns.items()}
    earlier = census.surveyor.earlier_reading.key
    best = earlier if earlier in ranks else max(ranks, key=ranks.__getitem__, default=None)
    return (entry, best, columns) if best and (best == earlier or ranks[best] > (not asked)) else None


def _without_header(lines: list[str]) -> Entry:
    """The entry for links with no header. Lines that end as images' names do are not parted at a URL's commas."""

    def is_one_link(line: str) -> bool:
        ends_as_image = "?" not in line and kind_of(line) == "image" and not re.search(r"\s|.https?://", line)
        return bool(link_in(line)) and (ends_as_image or not re.search(r'[\s,;|"]', line))

    if all(map(is_one_link, lines)):
        return Entry.of("lines", "*", line="{column_0}")
    if not re.search(r"[\t,;|]", lines[0]):
        return Entry.of("lines", "*", line="{column_0} {column_1}")
    return Entry.of("table", "*", header=False)


def _rank(name: str, cells: list[str]) -> int:
    """0 for a column that is not URLs, 1 for one that is, and more for each sign that they are images."""
    filled = [cell for cell in cells if cell.strip()]
    links = [link for cell in filled if (link := link_in(cell))]
    if len(links) <= len(filled) / 2:
        return 0
    named_as_images = sum(kind_of(link.name.partition("#")[0]) == "image" for link in links)
    return 1 + (named_as_images > len(links) / 2) + bool(_OF_IMAGES.search(name))
