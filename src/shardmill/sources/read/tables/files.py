"""Choose the one format that the files of a table have."""

from collections import Counter

from shardmill.errors import ConfigError
from shardmill.schema.settings import Config
from shardmill.sources.listing import Listing
from shardmill.sources.parts import Part
from shardmill.sources.read.tables.entry import kind_of_table
from shardmill.sources.read.tables.registry import TABLE_FORMATS, TABLE_KINDS


def shared_kind(files: list[Part], listing: Listing, config: Config) -> str:
    """The format that most of the bytes have. A file that is only named like it becomes a reject when it is read."""
    kinds = {file: kind_of_table(file, listing, config) for file in files}
    weights: Counter[str] = Counter()
    for file, kind in kinds.items():
        weights[kind] += file.size
    chosen = max(TABLE_KINDS, key=weights.__getitem__)
    for file, kind in kinds.items():
        format = TABLE_FORMATS[kind]
        if kind != chosen and format.named.search(file.path) and not TABLE_FORMATS[chosen].named.search(file.path):
            raise ConfigError(
                f"{listing.location} holds tables of several formats, such as {file.name}. "
                f'Choose one with a glob, or set source.exclude=["*.{file.name.rpartition(".")[2]}"].'
            )
    return chosen
