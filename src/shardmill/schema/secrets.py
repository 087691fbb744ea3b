"""The secret parts of a URL (its query, user name and password) travel beside the config, never in it.

Prefect stores flow parameters, and manifests store the source's location. So a config holds the bare
URL, and the whole one stays in this process's memory.
"""

from urllib.parse import urlsplit, urlunsplit

_whole_urls: dict[str, str] = {}
_mirrors: set[str] = set()


def set_secrets_aside(url: str) -> str:
    """A URL without its secrets, which `with_secrets` puts back."""
    if not url.lower().startswith(("http://", "https://")):
        return url
    parts = urlsplit(url)
    bare = urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))
    if parts.query or "@" in parts.netloc:
        _whole_urls[bare] = url
    return bare


def with_secrets(url: str) -> str:
    """The URL to request. The files under a mirror get the mirror's secrets."""
    if url in _whole_urls:
        return _whole_urls[url]
    above = next(
        (whole for bare, whole in _whole_urls.items() if bare in _mirrors and url.startswith(bare.rstrip("/") + "/")),
        None,
    )
    return urlunsplit(urlsplit(above)._replace(path=urlsplit(url).path)) if above else url


def as_mirror(url: str) -> str:
    """`set_secrets_aside`, for a URL whose secrets also open the files under it."""
    _mirrors.add(bare := set_secrets_aside(url))
    return bare
