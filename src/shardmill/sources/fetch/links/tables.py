"""Find the tables that have a column of images' URLs, and survey them as a join of their rows to those images."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from shardmill.errors import ConfigError, DataError
from shardmill.schema.names import find_column
from shardmill.sources.base import Survey, Surveyor
from shardmill.sources.fetch.links.files import LinkReader
from shardmill.sources.fetch.links.names import link_in, scrubbed
from shardmill.sources.joined.facts import Facts
from shardmill.sources.joined.keys import FileIndex, Keys
from shardmill.sources.joined.path_lists import SAMPLE_ROWS, ListDialect, PathList, sniff_list
from shardmill.sources.joined.source import FileSource
from shardmill.sources.joined.surveys import join_tables
from shardmill.sources.joined.tables import NO_SUCH_FILE, SUBMISSION, TABLE, KeyedTable, read_facts, sample_of
from shardmill.sources.listing import Listing
from shardmill.sources.parts import Part, Parts, some_of
from shardmill.sources.paths import with_splits
from shardmill.sources.read import pictures
from shardmill.sources.read.tables.frames import FileStart, TableFormat
from shardmill.sources.read.tables.registry import TABLE_FORMATS, TABLE_KINDS, table_kind
from shardmill.sources.read.whole_files import FileReader
from shardmill.sources.streams import head_of
from shardmill.sources.tree import Tree

_OF_IMAGES = re.compile(r"image|img|photo|picture", re.IGNORECASE)
_A_URL = re.compile(r"https?://", re.IGNORECASE)
_LINK_BYTES = 64 << 10  # A part's size is in its fingerprint, so a link must have one before it is fetched.
_TRIED = 3


class _WholeCells(Keys):
    """For telling a list's dialect: a URL with a delimiter in it is more than one cell."""

    def __call__(self, key: str) -> Sequence[str]:
        return (key,) if link_in(key) and not re.search(r'[\s,;|"]', key.strip()) else ()


@dataclass(frozen=True)
class _LinkKeys(Keys):
    """Keys that are URLs. Each that is looked up becomes a file of the `index`, and `urls` has it by its key."""

    index: FileIndex
    urls: dict[str, str] = field(default_factory=dict, repr=False)

    def __call__(self, key: str) -> Sequence[str]:
        link = link_in(key)
        if link and not self.index.is_excluded(link.name):
            self.index.files[link.name] = Part(link.name, _LINK_BYTES, link.key)
            self.urls[link.key] = key.strip()
        return (link.name,) if link else ()


class _LinkSource(FileSource):
    """The folders in a URL are the server's business, and say nothing of classes or splits."""

    def __init__(self, listing: Listing, surveyor: Surveyor) -> None:
        super().__init__(listing, surveyor)
        self.items, self.tree = [], Tree({})

    def tree_around(self, tables: Sequence[Facts]) -> Tree:
        return self.tree

    def reader(self, tables: Sequence[Facts]) -> FileReader:
        config = self.surveyor.config
        return LinkReader(self.listing.folder, config.limits, config.image, listed=True)


def has_links(listing: Listing, surveyor: Surveyor) -> bool:
    """Whether the source is to be read as `urls`. A dataset that was made of a table's own cells stays so."""
    if surveyor.config.source.url_column is not None:
        return True
    if surveyor.earlier:
        return surveyor.earlier.format == "urls"
    keys = _LinkKeys(FileIndex(listing, surveyor.config, []))
    first = islice(_candidates(listing), _TRIED)
    return not surveyor.config.source.transform and any(_table(file, keys, surveyor, unasked=True) for file in first)


def survey(listing: Listing, surveyor: Surveyor) -> Survey:
    """Survey the rows of the source's tables that have links. Nothing is downloaded yet."""
    source = _LinkSource(listing, surveyor)
    keys = _LinkKeys(source.index)
    files = with_splits(_candidates(listing), listing, surveyor.config)
    found = [table for file in files if (table := _table(file, keys, surveyor, unasked=False))]
    if not found:
        raise DataError(f"{listing.location} has no column of http(s):// URLs. Name it in source.url_column.")
    read = [_with_plain_rejects(read_facts(table, source.index)) for table in found]
    tables = [replace(table, columns={n: scrubbed(cells) for n, cells in table.columns.items()}) for table in read]
    if not any(table.files for table in tables):
        raise DataError(f"The column {found[0].key} of {found[0].file.name} has no http(s):// URL to download.")

    notes = [f"The images are downloaded from the URLs in the column {found[0].key} (source.url_column)."]
    pairs = zip(read, tables, strict=True)
    if cut := {name: 0 for old, new in pairs for name in old.others if _differ(old, new, name)}:
        notes.append(f"The URLs in {some_of(list(cut))} are stored without their queries and passwords.")
    joined = join_tables(source, tables)
    dropped = sum(table.dropped for table in tables)
    return replace(joined, links=keys.urls, notes=(*notes, *joined.notes), dropped=dropped, corrections=())


def _differ(old: Facts, new: Facts, name: str) -> bool:
    return old.columns[name] is not new.columns[name] and not old.columns[name].equals(new.columns[name])


def _with_plain_rejects(table: Facts) -> Facts:
    """A cell that is nearly a URL may hold a secret all the same, so its reject does not quote it."""
    problems = (
        problem._replace(reason="has no http(s):// URL") if (problem.reason or "").startswith(NO_SUCH_FILE) else problem
        for problem in table.problems
    )
    return replace(table, problems=tuple(problems))


def _candidates(listing: Listing) -> Parts:
    files = listing.files
    return files if listing.single else files.where(files.matching(TABLE) & ~files.matching(SUBMISSION))


def _table(file: Part, keys: _LinkKeys, surveyor: Surveyor, unasked: bool) -> KeyedTable | None:
    """The table in a file, if it has a column of links. `unasked`, they must look like those of images."""
    format = _format(file, keys.index.listing, surveyor, unasked)
    if format is None:
        return None
    sample, wanted = sample_of(format, file, SAMPLE_ROWS), surveyor.config.source.url_column
    if any(_A_URL.search(name) for name in sample) and not unasked:
        raise ConfigError(f"The first row of {file.name} has a URL, and is no header. Set source.header=false.")
    if wanted is not None and sample:
        return KeyedTable(file, format, find_column(wanted, list(sample), "source.url_column", file.name), keys)
    ranks = {name: _rank(name, cells) for name, cells in sample.items()}
    earlier = surveyor.earlier_reading.key
    best = earlier if earlier in ranks else max(ranks, key=ranks.__getitem__, default=None)
    return KeyedTable(file, format, best, keys) if best and (best == earlier or ranks[best] > unasked) else None


def _rank(name: str, cells: list[str]) -> int:
    """0 for a column that is not URLs, 1 for one that is, and more for each sign that they are images."""
    filled = [cell for cell in cells if cell.strip()]
    links = [link for cell in filled if (link := link_in(cell))]
    if len(links) <= len(filled) / 2:
        return 0
    named_as_images = sum(bool(pictures.SUFFIX.search(link.name.partition("#")[0])) for link in links)
    return 1 + (named_as_images > len(links) / 2) + bool(_OF_IMAGES.search(name))


def _format(file: Part, listing: Listing, surveyor: Surveyor, unasked: bool) -> TableFormat | None:
    settings, limits = surveyor.config.source, surveyor.config.limits
    start = FileStart.of(file.path, head_of(listing.folder, file), settings.encoding)
    kind = table_kind(start)
    if unasked and start.text and not re.search(r"https?:\\?/", start.text, re.IGNORECASE):
        return None
    if kind in TABLE_KINDS and kind not in ("delimited", "aligned"):
        return TABLE_FORMATS[kind](listing.folder, settings, limits)
    if not start.text or not start.lines or start.is_document:
        return None
    if not _A_URL.search(start.lines[0]) or settings.header is not None or settings.skip_lines:
        return TABLE_FORMATS[kind or "delimited"](listing.folder, settings, limits)
    dialect = _list_dialect(start, surveyor)
    return dialect and PathList(listing.folder, settings, limits, dialect, _WholeCells())


def _list_dialect(start: FileStart, surveyor: Surveyor) -> ListDialect | None:
    """A list with no header. A URL may hold commas, so lines that end as images' names do are not parted at them."""

    def is_one_link(line: str) -> bool:
        link = link_in(line)
        ends_as_image = link and "?" not in line and pictures.SUFFIX.search(line)
        return bool(_WholeCells()(line) or (ends_as_image and not re.search(r"\s|.https?://", line)))

    if all(map(is_one_link, start.lines)):
        return ListDialect("\t", width=1, key=0, start=0, header=())
    dialect = sniff_list(start.text or "", _WholeCells(), surveyor.config.source)
    return dialect and dialect._replace(start=0, header=())
