"""The secret parts of a URL (its query, user name and password) travel beside the config, never in it.

Prefect stores flow parameters, and manifests store the source's location. So a config holds the bare
URL, and the whole one stays in this process's memory.
"""

import os
from urllib.parse import urlsplit, urlunsplit

_whole_urls: dict[str, str] = {}


def set_secrets_aside(url: str) -> str:
    if not url.lower().startswith(("http://", "https://")):
        return url
    parts = urlsplit(url)
    bare = urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))
    if parts.query or "@" in parts.netloc:
        _whole_urls[bare] = url
    return bare


def with_secrets(url: str) -> str:
    """The URL to request. A deployment's worker takes the query from its environment."""
    query = os.environ.get("SHARDMILL_SOURCE_QUERY", "").lstrip("?")
    return _whole_urls.get(url) or (f"{url}?{query}" if query else url)
