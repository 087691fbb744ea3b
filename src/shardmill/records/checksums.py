"""The hashes that name files and jobs. They need no array library, so a quick command can use them."""

import json
from typing import Any

import xxhash


def running_checksum() -> xxhash.xxh3_128:
    """A `checksum` of bytes that come a piece at a time."""
    return xxhash.xxh3_128()


def checksum(data: Any) -> str:
    """XXH3-128, as `xxhsum -H2` prints it."""
    state = running_checksum()
    state.update(data)
    return state.hexdigest()


def key_of(*values: Any) -> str:
    """A checksum of plain values and of frozen ones with a faithful repr."""
    return checksum(json.dumps(values, sort_keys=True, default=repr).encode())
