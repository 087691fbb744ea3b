"""What can be done before the heavy imports: refuse a wrong call, and start the children that will be needed."""

import contextlib
import glob
import os
from collections.abc import Iterator

from shardmill.config.catalog import CATALOG
from shardmill.config.resolve import dataset_name, missing_source, open_store
from shardmill.execution.runner import Runner, lender
from shardmill.schema.settings import Config, is_code_reference
from shardmill.storage.locations import is_url


def check_early(config: Config, ingests: bool) -> bool:
    """Returns whether a first version is to be made, for which workers are sure to be needed."""
    store, uri = open_store(config), config.source.uri
    if not ingests:
        store.version(dataset_name(config))
        return False
    is_path = uri and not (is_url(uri) or uri in CATALOG or is_code_reference(config.source.format or ""))
    if uri and is_path and not os.path.exists(uri) and not glob.has_magic(uri):
        raise missing_source(uri)
    if config.deploy.credentials_block:  # The store cannot be reached until the flow has loaded them.
        return False
    dataset = store.dataset(dataset_name(config))
    dataset.folder.check_writable()
    return not dataset.versions()


@contextlib.contextmanager
def head_start(config: Config, converts: bool, trains: bool) -> Iterator[None]:
    """A runner that is made within takes these children over."""
    with Runner(config) as early:
        if not config.deploy.credentials_block:
            early.workers.start(4 if converts and not config.ingest.cluster else 0)
            early.trainer.start(trains)
        token = lender.set(early)
        try:
            yield
        finally:
            lender.reset(token)
