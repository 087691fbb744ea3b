"""What a link is called, and other cells without the secrets of the URLs in them."""

import re
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.records.checksums import key_of

_LINK = re.compile(
    r"(?P<scheme>https?://)([^/?#]*@)?(?P<place>(\[[\w:.]+\]|[^/?#@:\s]+)(:\d*)?(/[^?#]*)?)"
    r"(\?(?P<query>[^#]*))?(#.*)?",
    re.IGNORECASE,
)
_SIGNATURES = {
    "X-Amz-Signature": "X-Amz-.*",
    "X-Goog-Signature": "X-Goog-.*",
    "Signature": "Signature|Expires|Policy|Key-Pair-Id|AWSAccessKeyId|GoogleAccessId|x-amz-security-token",
    "sig": "sig|s[vtepr]|spr|sip|srt|sk(oid|tid|t|e|s|v)",
}
"""S3's, Google's, CloudFront's and Azure's: the parameter that shows a signature, and all that belong to it."""
_SECRETS = (r"(?i)(\b[a-z][a-z0-9]*://)[^/?#\s]*@", r"(?i)(\b[a-z][a-z0-9]*://[^?\s]*)\?\S+")


class LinkName(NamedTuple):
    """A URL as it is known outside a request. A query may tell images apart, so a hash of it is in both fields."""

    name: str
    key: str


def link_in(cell: str) -> LinkName | None:
    """The link, if the cell is an http(s) URL."""
    found = _LINK.fullmatch(cell.strip())
    if not found or not cell.strip().isprintable():
        return None
    bare = found["scheme"].lower() + found["place"]
    query = _unsigned(found["query"]) if found["query"] else ""
    key = key_of(bare, query)
    return LinkName(f"{bare}#{key[:16]}" if query else bare, key)


def _unsigned(query: str) -> str:
    """A link that is signed anew is the same link."""
    pairs = [pair.partition("=") for pair in query.split("&")]
    signing = "|".join(_SIGNATURES[name] for name, _, _ in pairs if name in _SIGNATURES)
    return "&".join("".join(pair) for pair in pairs if not re.fullmatch(signing, pair[0]))


def scrubbed(cells: pa.Array) -> pa.Array:
    """A column whose URLs have lost their queries, users and passwords."""
    if pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type):
        return type(cells).from_arrays(cells.offsets, scrubbed(cells.values), mask=cells.is_null())
    if pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type):
        for secret in _SECRETS:
            cells = pc.replace_substring_regex(cells, secret, r"\1")
    return cells
