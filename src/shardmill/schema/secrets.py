"""The secret parts of a URL (its query, user name and password) travel beside the config, never in it.

Prefect stores flow parameters, and manifests store the source's location. So a config holds the bare
URL, and the whole one stays in this process's memory.
"""

import re
from urllib.parse import urlsplit, urlunsplit

from shardmill.errors import ConfigError

_S3_WITH_KEYS = re.compile(r"s3://[^/]*[:@]")
_DRIVER_SECRETS = re.compile(r"(?<=://)[^/:]*:[^/]*@|\?[^/=]*=.*?(?=::|$)")
"""A user with a password, and a query. In az://container@account and in a glob's `?` there is no secret."""
_whole_urls: dict[str, str] = {}
_mirrors: set[str] = set()


def set_secrets_aside(url: str) -> str:
    """A URL without its secrets, which `with_secrets` puts back."""
    if url.lower().startswith(("http://", "https://")):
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
