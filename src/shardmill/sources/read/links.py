"""A table with a column of images' URLs. Each row holds the image behind its link, which is downloaded later."""

import numpy as np

from shardmill.errors import ConfigError, DataError
from shardmill.schema.names import find_column
from shardmill.sources.base import Problem
from shardmill.sources.columns.texts import as_texts
from shardmill.sources.files.listing import Listing, is_excluded
from shardmill.sources.files.selection import Matched
from shardmill.sources.parts import Part, Parts, some_of
from shardmill.sources.read.link_names import link_in, scrubbed
from shardmill.sources.read.rows import EntryRows, RowFiles
from shardmill.sources.read.table_entry import read_table
from shardmill.sources.surveyor import Surveyor

_LINK_BYTES = 64 << 10  # A part's size is in its fingerprint, so a link must have one before it is fetched.


def read_links(matched: Matched, listing: Listing, surveyor: Surveyor) -> EntryRows:
    """The rows that have a link. A reject never quotes its cell, which may hold a secret though it is no URL."""
    source, entry = surveyor.config.source, matched.entry
    as_table = entry.changed(**{"as": "lines" if entry.line else "table"})
    rows = read_table(Matched(as_table, matched.files, matched.splits, matched.columns), listing, surveyor)
    where = next(iter(matched.files)).name
    if any(link_in(name) for name in rows.columns):
        raise ConfigError(f"The first row of {where} has a URL, and is no header. Set source.header=false.")
    key = find_column(source.url_column or "url", list(rows.columns), "source.url_column", where)
    kept, refused, files = [], [], []
    for row, cell in enumerate(as_texts(rows.columns.pop(key)).to_pylist()):
        link = link_in(cell)
        if link is None:
            refused.append(row)
        elif is_excluded(link.name, source.exclude):
            rows.dropped += 1
        else:
            kept.append(row)
            files.append(Part(link.name, _LINK_BYTES, link.key))
            rows.links[link.key] = cell.strip()
    if not kept:
        raise DataError(f"The column {key} of {where} has no http(s):// URL to download.")
    rows.problems += [Problem(place, "has no http(s):// URL") for place in rows.places(np.array(refused, int))]
    rows.keep(np.array(kept))
    rows.notes.append(f"The images are downloaded from the URLs in the column {key} (source.url_column).")
    clean = {name: scrubbed(cells) for name, cells in rows.columns.items()}
    if cut := [name for name, cells in rows.columns.items() if cells is not clean[name] and cells != clean[name]]:
        rows.notes.append(f"The URLs in {some_of(cut)} are stored without their queries and passwords.")
    rows.entry, rows.columns, rows.held = (
        entry,
        clean,
        RowFiles(entry.name or "image", "image", Parts.of(files), "links"),
    )
    return rows
