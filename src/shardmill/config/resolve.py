"""Fill in what a Config leaves to its surroundings: locations, the dataset's name, earlier settings."""

import os
import re
from unicodedata import normalize
from urllib.parse import unquote

from shardmill.config.catalog import CATALOG
from shardmill.config.load import ENVIRONMENT, anchored, validated
from shardmill.errors import ConfigError
from shardmill.schema.secrets import database_scheme
from shardmill.schema.settings import Config, is_code_reference
from shardmill.storage.locations import absolute
from shardmill.storage.manifest import Manifest
from shardmill.storage.runs import RUN_ID
from shardmill.storage.store import Store

SAMPLE = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "sample", "fashion-sample")

_SUFFIXES = re.compile(
    r"(\.(gz|bz2|xz|zst|tar|tgz|zip|csv|tsv|txt|jsonl?|ndjson|parquet|pq|xls[xmb]?|ods|npy|npz|bin|dat|data|tfrecords?))+$",
    re.I,
)


def located(config: Config) -> Config:
    """The same settings, with paths that hold in any working directory."""
    values = {"code_dir": ".", **config.model_dump(exclude_unset=True)}
    values["store"] = store_location(config.store)
    values["code_dir"] = values["code_dir"] or "."
    return validated(anchored(values, os.getcwd()))


def store_location(given: "str | os.PathLike[str] | None") -> str:
    """The store's absolute location: the given one, else the environment's, else `./shardmill-store`."""
    return absolute(os.fspath(given or os.environ.get(ENVIRONMENT["store"]) or "shardmill-store"))


def open_store(config: Config) -> Store:
    """The store that the settings name."""
    return Store(store_location(config.store))


def cache_dir(config: Config) -> str:
    """The folder for downloads and other disposable files."""
    default = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "shardmill")
    return absolute(config.cache.dir or os.environ.get(ENVIRONMENT["cache.dir"]) or default)


def missing_source(location: str) -> ConfigError:
    """The error for a source that does not exist."""
    return ConfigError(
        f"The source {location} does not exist. Give a folder, a file, a glob, a URL, "
        f"or a catalog name: {', '.join(CATALOG)}."
    )


def mirror(config: Config) -> str | None:
    """The URL or folder that stands in for the catalog's servers, if there is one."""
    return config.download.mirror or os.environ.get(ENVIRONMENT["download.mirror"])


def usable_cores() -> int:
    """The cores that this process may use, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        with open("/sys/fs/cgroup/cpu.max") as limit:  # A container's quota.
            quota, period = map(int, limit.read().split())
    except (OSError, ValueError):
        return cores
    return max(1, min(cores, -(-quota // period)))


def dataset_name(config: Config) -> str:
    """The name that was given, else the source's stem."""
    if config.name:
        return config.name
    if (model := config.predict.model) and not config.source.uri:
        return run["dataset"] if (run := RUN_ID.fullmatch(model)) else model
    uri = config.source.uri or SAMPLE
    parts = (unquote(uri) if uri.startswith("http") else uri).rstrip("/").split("/")
    if database_scheme(uri):
        parts = uri.partition("?")[0].split("/")
    elif not os.path.exists(uri):  # A glob is named for the folder that it searches.
        parts = parts[: next((at for at, part in enumerate(parts) if re.search(r"[*?[]", part)), None)]
    stem = re.sub(r"[^\w.+ -]+", "-", _SUFFIXES.sub("", normalize("NFC", parts[-1]) if parts else ""))
    return stem[:100].strip(". +-") or "dataset"


def inherited(config: Config, parent: Manifest | None) -> Config:
    """Take what the user left unset from the dataset's last version."""
    if parent is None:
        return config
    values = config.model_dump(exclude_unset=True)
    for section, earlier in parent.settings.model_dump().items():
        values[section] = earlier | values.get(section, {})
    if parent.recipe and is_code_reference(parent.recipe.read[0].reader) and not values["source"].get("format"):
        values["source"].setdefault("read", [entry.as_written() for entry in parent.recipe.read])
    return validated(values)
