"""Files that hold many records with their labels: IDX, CIFAR, fixed-length records, NumPy's arrays and TFRecords."""

import re

from shardmill.schema.recipe import Entry
from shardmill.schema.splits import NO_SPLIT
from shardmill.sources.files.kinds import kind_of
from shardmill.sources.files.paths import splits_by_name
from shardmill.sources.guess.annotated import class_entry
from shardmill.sources.guess.census import Census, Guess
from shardmill.sources.guess.covering import cover_tables
from shardmill.sources.guess.lines import telling_part
from shardmill.sources.guess.sniff import sniff_file
from shardmill.sources.parts import some_of
from shardmill.sources.tables.formats.tfrecords import TFRecords

FORMATS = ("idx", "cifar10", "cifar100", "tfrecord", "numpy")
_CLASS_FILE = re.compile(r"(^|/)(classes|batches\.meta)\.txt$", re.IGNORECASE)
_OF_ARRAYS = re.compile(r"label|target|\.npz$|(^|[^a-z])y([^a-z]|$)", re.IGNORECASE)
_LABEL_NAMES = re.compile(r"(fine|coarse)_label_names\.txt$")


def guess_packed(census: Census, format: str) -> Guess:
    """All the files of the format. Each format pairs its own files, and knows their splits by their names."""
    listing, source = census.listing, census.config.source
    if listing.single:
        return Guess([Entry.of(format, "*")], source.label)
    own, others = list[str](), list[str]()
    for file in listing.files:
        if format in ("fixed", "cifar10", "cifar100"):
            fits = kind_of(file.path) not in ("text", "note", "json") and not file.path.endswith(".meta")
        else:
            fits = sniff_file(listing.folder, file, source.encoding) == format
            fits |= (
                bool(TFRecords.named.search(file.path))
                if format == "tfrecord"
                else format == "numpy" and file.path.endswith((".npy", ".npz"))
            )
        (own if fits else others).append(file.name)
    splits = splits_by_name(own, source.splits, False) if format == "tfrecord" else dict.fromkeys(own, NO_SPLIT)
    patterns = cover_tables(format, splits, others, splits_too=format == "tfrecord") if own else ["*"]
    which = "coarse" if (source.label or "").strip().lower() == "coarse" else "fine"
    names = re.compile(rf"{which}_label_names\.txt$")
    classes = [] if format == "tfrecord" else class_entry(census, names if format == "cifar100" else _CLASS_FILE)
    passed_over = {name for name in others if _LABEL_NAMES.search(name)}
    guess = Guess([Entry.of(format, patterns), *classes], source.label, passed_over=passed_over)
    is_open = format == "numpy" and not (census.format or source.label or any(map(_OF_ARRAYS.search, own)))
    if is_open and (named := telling_part(own, only_usual=False)):
        guess.doubts.append(
            f"The files' names may be the classes of their arrays: {some_of(named[1])}. The draft has no labels. To "
            "have them, save the arrays as one, with an array of labels beside it."
        )
    return guess
