"""Choose the one format that a source's table has, and the files that hold it."""

from collections import Counter
from collections.abc import Sequence
from posixpath import splitext

from shardmill.errors import ConfigError
from shardmill.schema.notice import Notice
from shardmill.schema.settings import Config
from shardmill.schema.splits import NO_SPLIT
from shardmill.sources.listing import Listing
from shardmill.sources.parts import Part, printable
from shardmill.sources.paths import folder_of
from shardmill.sources.read.tables.delta import not_in_present_state
from shardmill.sources.read.tables.file_shapes import is_named_submission
from shardmill.sources.read.tables.frames import TableFormat
from shardmill.sources.read.tables.registry import TABLE_FORMATS
from shardmill.sources.sniff import sniff_file


def table_files(listing: Listing, config: Config, wanted: Sequence[str]) -> tuple[TableFormat, list[Part]]:
    """The format that most of the bytes have, and its files. A file that is only named like one is a reject."""
    outdated = not_in_present_state(listing)
    present = (file for file in listing.files if file.path not in outdated)
    kinds = {file: sniff_file(listing.folder, file, config.source.encoding) for file in present}
    if listing.single or not set(kinds.values()) & set(wanted):
        kinds = {file: "delimited" if kind == "text" else kind for file, kind in kinds.items()}
    tables = {file: kind for file, kind in kinds.items() if kind in wanted}
    # Files whose name and content agree on a format that is for data alone. They leave no room for another.
    certain = {
        file: kind
        for file, kind in tables.items()
        if TABLE_FORMATS[kind].named.search(file.path)
        and not TABLE_FORMATS[kind].often_aside
        and not is_named_submission(file.name)
    }
    weights: Counter[str] = Counter()
    for file, kind in tables.items():
        weights[kind] += 0 if certain and TABLE_FORMATS[kind].often_aside else file.size
    chosen = max(wanted, key=weights.__getitem__)
    if others := [file.name for file, kind in certain.items() if kind != chosen]:
        raise ConfigError(
            f"{listing.location} holds tables of several formats, such as {others[0]}. "
            "Choose one with a glob such as 'folder/*.csv', or with source.exclude."
        )
    format = TABLE_FORMATS[chosen]
    files = [file for file, kind in kinds.items() if listing.single or _belongs(file, kind, chosen)]
    if chosen == "aligned":  # A file with few rows does not show that it is.
        suffixes = {splitext(file.path)[1] for file in files}
        files = [f for f, kind in kinds.items() if kind in (chosen, "text") and splitext(f.path)[1] in suffixes]
    return format(listing.folder, config.source, config.limits), files


def _belongs(file: Part, kind: str, chosen: str) -> bool:
    """Notes on a dataset are often JSON too, and are no rejects."""
    is_note = chosen == "json_array" and kind in ("document", "json_lines")
    return kind == chosen or (bool(TABLE_FORMATS[chosen].named.search(file.path)) and not is_note)


def unread_tables(listing: Listing, files: Sequence[Part]) -> list[Notice]:
    """A warning, if files that are named as tables, and are too large to be mere notes on the data, are skipped."""
    read, size = {file.path for file in files}, sum(file.size for file in files)
    read |= not_in_present_state(listing)
    unread = [
        file.name
        for file in listing.files
        if file.path not in read
        and file.size > size / 10
        and any(format.named.search(file.path) for format in TABLE_FORMATS.values())
        and not is_named_submission(file.name)
    ]
    if not unread or not files:
        return []
    message = (
        f"{', '.join(unread[:5])} may hold a table too, and is skipped: its format is not that of {files[0].name}. "
        "To read it instead, give it as the source. To be rid of this warning, add it to source.exclude."
    )
    return [Notice(code="unread_files", message=message)]


def merged_subsets(parts: Sequence[Part]) -> list[str]:
    """A note, if several folders each have their own splits, as the configurations of a Hugging Face dataset do."""
    splits: dict[str, set[int]] = {}
    for part in parts:
        if part.split != NO_SPLIT:
            splits.setdefault(folder_of(part.path), set()).add(part.split)
    subsets = sorted(printable(folder) or "." for folder, own in splits.items() if len(own) > 1)
    if len(subsets) < 2:
        return []
    return [
        f"{len(subsets):,} folders, such as {subsets[0]} and {subsets[1]}, each have their own splits, and are read as "
        "one dataset. To read only one, give that folder as the source."
    ]
