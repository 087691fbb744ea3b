"""The secret parts of a URL (its query, user name and password) travel beside the config, never in it.

Prefect stores flow parameters, and manifests store the source's location. So a config holds the bare
URL, and the whole one stays in this process's memory.
"""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit, urlunsplit

from shardmill.errors import ConfigError

_S3_WITH_KEYS = re.compile(r"s3://[^/]*[:@]")
_DRIVER_SECRETS = re.compile(r"(?<=://)[^/:]*:[^/]*@|\?[^/=]*=.*?(?=::|$)")
"""A user with a password, and a query. In az://container@account and in a glob's `?` there is no secret."""
_DATABASE = re.compile(r"(postgres(?:ql)?|mysql|mariadb)://")
_DATABASE_PASSWORD = re.compile(r"(://[^:/@]*):.*(?=@)|(?<=[?&])\w*password=[^&]*&?")
_SECRET_NAME = re.compile(r"pass|pwd|secret|token|key$|auth|credential|cookie|signature|dsn", re.IGNORECASE)
_HARMLESS = re.compile(
    r"^((sort|primary|foreign|partition|group|join|label)[_-]?key|authors?|tokeni[sz]er|m(ax|in)_tokens|passengers?)$",
    re.IGNORECASE,
)
"""Whole names that only sound like a secret's."""
_SECRET_VALUE = re.compile(r"://[^/\s]*:.*@|(password|pwd|secret|token|key|sig\w*)=|bearer ", re.IGNORECASE)
_DIGEST = "secret-digest:"
_secret_options: dict[str, Any] = {}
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
    elif database_scheme(url):  # Its user and its options, such as sslmode, are needed wherever it is read.
        bare = _DATABASE_PASSWORD.sub(r"\1", url).rstrip("?&")
        has_secrets = bare != url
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


def database_scheme(url: str) -> str | None:
    """The scheme of a database server's URL."""
    return found[1] if (found := _DATABASE.match(url)) else None


def passwords_in(url: str) -> list[str]:
    """The passwords in a database's URL, and the pieces into which a driver may cut one that is not encoded."""
    found = [one[0].removeprefix(one[1] or "").removeprefix(":") for one in _DATABASE_PASSWORD.finditer(url)]
    return [*found, *(piece for one in found for piece in re.split("[@/:?&=#]", one) if len(piece) > 3)]


def set_options_aside(options: dict[str, Any]) -> dict[str, Any]:
    """A source class's options, with a digest in place of each that may be secret. A slow hash keeps a weak one too."""
    kept = dict(options)
    for name, value in options.items():
        text = json.dumps(value, sort_keys=True, default=str)
        names = [one for one in (name, *re.findall(r'"([^"]*)": ', text)) if not _HARMLESS.match(one)]
        if not str(value).startswith(_DIGEST) and (any(map(_SECRET_NAME.search, names)) or _SECRET_VALUE.search(text)):
            kept[name] = _DIGEST + hashlib.scrypt(text.encode(), salt=name.encode(), n=2**14, r=8, p=1, dklen=8).hex()
            _secret_options[kept[name]] = value
    return kept


def with_secret_options(options: dict[str, Any]) -> dict[str, Any]:
    """The inverse. A process that was not given a secret takes it from SHARDMILL_OPTION_NAME."""
    whole = dict(options)
    for name in (name for name, value in options.items() if str(value).startswith(_DIGEST)):
        variable = "SHARDMILL_OPTION_" + re.sub(r"\W", "_", name).upper()
        if options[name] not in _secret_options and variable not in os.environ:
            raise ConfigError(
                f"source.options: {name} may be secret, so it is never stored. Give it again, or set {variable}."
            )
        whole[name] = _secret_options.get(options[name], os.environ.get(variable))
    return whole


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
