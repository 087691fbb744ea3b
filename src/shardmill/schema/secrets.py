"""The secret parts of a URL (its query, user name and password) travel beside the config, never in it.

Prefect stores flow parameters, and manifests store the source's location. So a config holds the bare
URL, and the whole one stays in this process's memory.
"""

import re
from collections.abc import Mapping
from urllib.parse import urlsplit, urlunsplit

from shardmill.errors import ConfigError

_S3_WITH_KEYS = re.compile(r"s3://[^/]*[:@]")
_DRIVER_SECRETS = re.compile(r"(?<=://)[^/:]*:[^/]*@|\?[^/=]*=.*?(?=::|$)")
"""A user with a password, and a query. In az://container@account and in a glob's `?` there is no secret."""
_whole_urls: dict[str, str] = {}
_marks: dict[str, int] = {}
_mirrors: set[str] = set()


def set_secrets_aside(url: str) -> str:
    """A URL without its secrets, which `with_secrets` puts back."""
    if url in _whole_urls:
        return url
    if is_http(url):
        bare = without_secrets(url)
        has_secrets = bare != url.partition("#")[0]
    elif _S3_WITH_KEYS.match(url):
        raise ConfigError("an S3 location is s3://bucket/prefix. Its keys go in AWS_ACCESS_KEY_ID and its kin")
    elif "://" in url and not url.startswith(("s3://", "file://")):
        bare = _DRIVER_SECRETS.sub("", url)
        has_secrets = bare != url
    else:
        return url
    if has_secrets:
        _whole_urls[bare] = url
    return bare


def set_secrets_apart(url: str) -> str:
    """`set_secrets_aside`, for URLs that may differ in their queries alone. A fragment tells them apart."""
    if not is_http(url):
        return set_secrets_aside(url)
    if without_secrets(url) == url.partition("#")[0]:
        return url
    marked = f"{without_secrets(url)}#query-{_marks.setdefault(url, len(_marks) + 1)}"
    _whole_urls[marked] = url
    return marked


def take_secrets(whole_urls: Mapping[str, str]) -> None:
    """Take over what `with_secrets` gave for some URLs in another process."""
    _whole_urls.update(whole_urls)


def is_http(url: str) -> bool:
    """Whether it starts with http:// or https://."""
    return url.lower().startswith(("http://", "https://"))


def without_secrets(url: str) -> str:
    """An http(s) URL's scheme, host and path."""
    parts = urlsplit(url)
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], parts.path, "", ""))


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
