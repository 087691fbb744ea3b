"""The columns that `split.column` and `split.time` name, as each row's split and time."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import ConfigError
from shardmill.schema.reading import Column
from shardmill.schema.splits import NO_SPLIT, UNLABELLED
from shardmill.sources.files.paths import SPLIT_WORDS

_OF_SPLITS = re.compile(r"(\w+[_ ])?(split|set|subset|partition)|usage|phase|fold", re.IGNORECASE)
_ORDERED = ("timestamp", "int64", "float", "float32", "float64")


def split_named(text: str) -> int:
    """The split whose name this is, in any letter case, or NO_SPLIT."""
    word = text.strip()
    if word.lower() in ("unlabelled", "unlabeled"):
        return UNLABELLED
    return SPLIT_WORDS.get(re.sub(r"^(public|private)(?=test$)", "", word.lower()), NO_SPLIT)


def may_name_splits(column: str) -> bool:
    """Whether a column is named as those are that give the splits."""
    return bool(_OF_SPLITS.fullmatch(column))


def check_split_column(column: Column, where: str) -> None:
    """Refuse a column that cannot hold the names of splits."""
    if column.feature.repeated or column.feature.type != "string":
        held = "lists" if column.feature.repeated else "dates" if column.feature.type == "timestamp" else "numbers"
        held = {"bool": "true and false", "bytes": "bytes"}.get(column.feature.type, held)
        raise ConfigError(
            f"split.column: {column.name} of {where} holds {held}, and not train, validation or test. "
            "To keep each fold or other value within one split, name the column in split.group instead."
        )


def splits_of(values: pa.Array, name: str) -> tuple[np.ndarray, dict[int, str]]:
    """Each row's split, with NO_SPLIT for an empty cell, and the reason for each row that names none."""
    coded = pc.dictionary_encode(values.fill_null(""))
    texts, codes = coded.dictionary.to_pylist(), coded.indices.to_numpy()
    splits = np.array([split_named(text) for text in texts], np.int8)[codes]
    filled = np.array([bool(text.strip()) for text in texts], bool)[codes]
    unknown = np.flatnonzero(filled & (splits == NO_SPLIT)).tolist()
    return splits, {at: f"{name} is not the name of a split: {texts[codes[at]][:40]!r}" for at in unknown}


def check_time_column(column: Column, where: str) -> None:
    """Refuse a column whose values have no order in time."""
    if column.feature.repeated or column.feature.type not in _ORDERED:
        raise ConfigError(
            f"split.time: {column.name} of {where} does not hold a date or a number in every filled cell. If it holds "
            f'dates, set source.types.{column.name}="date", and rows with anything else are rejected.'
        )


def times_of(values: pa.Array, name: str) -> tuple[np.ndarray, dict[int, str]]:
    """Each row's time as float64, a date in microseconds since 1970, and the reason for each row that has none."""
    times = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return times, dict.fromkeys(np.flatnonzero(~np.isfinite(times)).tolist(), f"has no {name}, which split.time needs")
