"""Where an ingest reads from, and the dataset that it writes to."""

import attrs

from shardmill.config.load import changed
from shardmill.config.resolve import dataset_name, inherited, located, open_store
from shardmill.errors import ConfigError
from shardmill.schema.settings import Config
from shardmill.sources.fetch.locate import fetch, source_uri, tag_in_cache
from shardmill.storage.store import DatasetStore


@attrs.frozen
class LocatedSource:
    """A source that can be read at `location`: where it lies, or its download in the cache.

    `tag` says which content a download has, if its checksum or its server tells.
    """

    config: Config
    dataset: DatasetStore
    location: str
    tag: str | None = None


def locate_source(config: Config, dry_run: bool = False) -> LocatedSource:
    """Check that the store can take a commit, and only then download the source."""
    config = located(config)
    dataset = open_store(config).dataset(dataset_name(config))
    config = changed(config, {"source.uri": source_uri(config)})
    if (config.source.uri or "").rstrip("/") == dataset.folder.url().rstrip("/"):
        raise ConfigError(
            f"{config.source.uri} is where the store keeps this dataset. Choose another --store or --name."
        )
    dataset.folder.check_writable()
    if not dry_run:
        dataset.folder.check_create_only()
    latest = dataset.latest()
    location = fetch(inherited(config, latest), latest)  # A database's query is remembered.
    return LocatedSource(config, dataset, location, tag_in_cache(config, location))
