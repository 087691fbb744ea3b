"""The formats by name, and the choice of one for a source that has no `source.format`."""

import difflib
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from shardmill.errors import ConfigError, DataError
from shardmill.schema.settings import Config, is_code_reference
from shardmill.sources import fixed, idx, lines, lists, numpy_arrays, whole_files
from shardmill.sources.base import Survey, Surveyor
from shardmill.sources.listing import Listing
from shardmill.sources.parts import Part
from shardmill.sources.paths import folder_of, read_tree
from shardmill.sources.sniff import sniff_file
from shardmill.sources.tables import survey as tables
from shardmill.sources.tables.registry import TABLE_KINDS

FORMATS: dict[str, Callable[[Listing, Surveyor], Survey]] = {
    "idx": idx.survey,
    "images": partial(whole_files.survey, "images"),
    "texts": partial(whole_files.survey, "texts"),
    "files": partial(whole_files.survey, "files"),
    "list": lists.survey,
    "table": partial(tables.survey, TABLE_KINDS),
    "tfrecord": partial(tables.survey, ["tfrecord"]),
    "lines": lines.survey,
    "fixed": fixed.survey,
    "cifar10": fixed.survey_cifar10,
    "cifar100": fixed.survey_cifar100,
    "numpy": numpy_arrays.survey,
}
_ALIASES = {
    "csv": "table",
    "tsv": "table",
    "parquet": "table",
    "jsonl": "table",
    "json": "table",
    "xlsx": "table",
    "npy": "numpy",
    "npz": "numpy",
}
_LOOKED_FOR = (
    "images, lists of images, tables (CSV, TSV, Parquet, JSON, Excel), text, IDX, CIFAR, NumPy arrays and TFRecords"
)
_SAMPLES = 5


def survey_source(listing: Listing, surveyor: Surveyor) -> tuple[str, Survey]:
    """The format's name and what it found."""
    name = surveyor.config.source.format
    if name and is_code_reference(name):
        return name, tables.survey_user_class(listing, surveyor)
    name = name and _ALIASES.get(name.lower(), name.lower())
    if name and name not in FORMATS:
        nearest = difflib.get_close_matches(name, FORMATS, n=1, cutoff=0)[0]
        raise ConfigError(
            f"source.format: {name!r} is unknown. Did you mean {nearest}? There are: {', '.join(FORMATS)}."
        )
    if not len(listing.files):
        left_out = len(listing.skipped) + listing.dropped
        aside = f" ({left_out} were skipped or excluded)" if left_out else ""
        raise DataError(f"{listing.location} is empty: it has no data files{aside}. Looked for {_LOOKED_FOR}.")
    if name:
        return name, FORMATS[name](listing, surveyor)
    name, note = detect(listing, surveyor.config)
    survey = FORMATS[name](listing, surveyor)
    return name, replace(survey, notes=(note, *survey.notes))


def detect(listing: Listing, config: Config) -> tuple[str, str]:
    """A format, and a note that says so and names the other possible reading."""
    counts, sizes, folders = _census(listing, config)
    if config.source.shape:
        return "fixed", "Read as fixed-length records, since source.shape is set."
    for kind in ("idx", "cifar10", "cifar100", "tfrecord", "numpy"):
        if sizes[kind] > sizes.total() / 2 or (counts[kind] and counts[kind] >= counts.total() - counts["text"]):
            return kind, f"Detected the format {kind}."
    images = counts["image"] > 0 and (counts["image"] >= counts.total() / 4 or sizes["image"] > sizes.total() / 2)
    listed = lists.list_files_in(listing, config) if counts["text"] + counts["delimited"] + counts["aligned"] else []
    if images and listed and config.source.label is None and len(folders["image"]) > 1:
        labels = {label for label, _ in read_tree(folders["image"], config).places.values()}
        if len(labels) > 1:
            return ("images", f'Detected image folders. To use {listed[0].name} instead, set source.format="list".')
    if listed:
        return "list", 'Detected a list of files. To store its cells instead, set source.format="table".'
    if images:
        return "images", "Detected images."
    in_classes = len({label for label, _ in read_tree(folders["any"], _lenient(config)).places.values()} - {None}) > 1
    if in_classes and config.source.label is None:  # In class folders, such a file is one item and no table.
        for tally in (counts, sizes):
            tally["text"] += tally.pop("aligned", 0)
            tally["document"] += tally.pop("json_array", 0) + tally.pop("workbook", 0)
    tabular = sum(sizes[kind] for kind in TABLE_KINDS)
    if counts["text"] > counts.total() / 2 and in_classes and config.source.label is None:
        return "texts", 'Detected one text in each file. For one on each line, set source.format="lines".'
    if tabular > sizes["text"] / 2 + sizes["binary"] or (config.source.label is not None and sizes["text"]):
        return "table", "Detected a table."
    if sizes["text"] > sizes["binary"]:
        return ("lines", 'Detected one text on each line. source.format may also be "texts" (one a file) or "table".')
    if in_classes and counts["binary"] + counts["document"]:
        return "files", "Detected files in class folders, of no known format. Each is stored whole."
    first = next(iter(listing.files))
    if counts["empty"] == counts.total():
        raise DataError(f"{listing.folder.url(first.name)} is empty. Looked for {_LOOKED_FOR}.")
    raise DataError(
        f"Cannot tell the format of {listing.location}, with files such as {first.name}. Looked for {_LOOKED_FOR}. "
        'To store each file whole, set source.format="files". For records of one length, set source.shape.'
    )


def _lenient(config: Config) -> Config:
    return config.model_copy(
        update={"source": config.source.model_copy(update={"splits": config.source.splits is not False})}
    )


def _census(listing: Listing, config: Config) -> tuple[Counter[str], Counter[str], dict[str, set[str]]]:
    """Files, bytes and folders by kind, judged from a few files of each extension."""
    samples: dict[str, list[Part]] = {}
    files: Counter[str] = Counter()
    bytes_: Counter[str] = Counter()
    places: dict[str, set[str]] = {}
    for file in listing.files:
        suffix = "".join(file.path.rpartition("/")[2].rpartition(".")[1:]).lower()
        suffix = suffix if suffix in samples or (suffix[:1] == "." and len(samples) < 50) else ""
        files[suffix] += 1
        bytes_[suffix] += file.size
        places.setdefault(suffix, set()).add(folder_of(file.path))
        if len(samples.setdefault(suffix, [])) < _SAMPLES:
            samples[suffix].append(file)
    counts: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    folders: dict[str, set[str]] = {"any": set().union(*places.values()), "image": set()}
    for suffix, some in samples.items():
        for file in some:
            kind = sniff_file(listing.folder, file, config.source.encoding)
            counts[kind] += files[suffix] // len(some)
            sizes[kind] += bytes_[suffix] * file.size // max(1, sum(other.size for other in some))
            folders.setdefault(kind, set()).update(places[suffix])
    return counts, sizes, folders
