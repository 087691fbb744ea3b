"""What a link is called, and other cells without the secrets of the URLs in them."""

import re
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.records.hashes import key_of

_LINK = re.compile(
    r"(?P<scheme>https?://)([^/?#]*@)?(?P<place>[^/?#@\s]+(/[^?#]*)?)(\?(?P<query>[^#]*))?(#.*)?", re.IGNORECASE
)
_SECRETS = (r"(?i)(\b[a-z][a-z0-9]*://)[^/?#\s]*@", r"(?i)(\b[a-z][a-z0-9]*://[^?\s]*)\?\S+")


class Link(NamedTuple):
    """A URL as it is known outside a request. A query may tell images apart, so a hash of it is in both fields."""

    name: str
    key: str


def link_in(cell: str) -> Link | None:
    """The link, if the cell is an http(s) URL."""
    found = _LINK.fullmatch(cell.strip())
    if not found or not cell.strip().isprintable():
        return None
    bare = found["scheme"].lower() + found["place"]
    key = key_of(bare, found["query"] or "")
    return Link(f"{bare}#{key[:16]}" if found["query"] else bare, key)


def scrubbed(cells: pa.Array) -> pa.Array:
    """A column whose URLs have lost their queries, users and passwords."""
    if pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type):
        return type(cells).from_arrays(cells.offsets, scrubbed(cells.values), mask=cells.is_null())
    if pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type):
        for secret in _SECRETS:
            cells = pc.replace_substring_regex(cells, secret, r"\1")
    return cells
