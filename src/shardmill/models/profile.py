"""Learn from the train split alone what a model needs built in: scales, vocabularies, and which columns are ids."""

import re
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from shardmill.errors import DataError
from shardmill.modalities.table import MISSING_SUFFIX
from shardmill.models.named import choosable, columns_named, inputs_for
from shardmill.records.arrays import whole
from shardmill.records.encode import INTEGERS
from shardmill.records.tables import tables_of
from shardmill.schema.features import Feature
from shardmill.schema.names import is_named_as_id, is_row_number
from shardmill.schema.notice import WarningCode
from shardmill.schema.settings import TrainSettings
from shardmill.schema.stored import Stored
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest
from shardmill.targets.registry import trainable_target_of
from shardmill.versions.drift import time_feature

_SAMPLE_RECORDS, _SAMPLE_BYTES = 200_000, 64 << 20
_MOST_CATEGORIES, _MOST_WORDS = 1000, 20_000
_AS_IDS = 0.8  # Of a column's texts are different.
_COUNTER_NAME = re.compile(r"(?i)index|row|unnamed|column_0|number|\bno\b|nr|key|code")
_BETWEEN_WORDS = r" |[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{3}"  # These scripts have no spaces.
_PUNCTUATION = r"[!-/:-@\[-`{-~]"  # What TextVectorization strips.
_FORMER_LABEL = "an earlier label"
_BARRED = ("train.exclude", "split.time", _FORMER_LABEL)


class Input(Stored):
    """How a model reads one column.

    `width` is a list's length. `flag` names the feed's column that marks an integer's nulls. Of a date with
    `only_calendar`, the model reads parts such as the weekday, and not how late it is.
    """

    name: str
    role: Literal["number", "category", "words"]
    width: int | None = None
    mean: tuple[float, ...] = ()
    deviation: tuple[float, ...] = ()
    has_nulls: bool = False
    flag: str | None = None
    vocabulary: tuple[str, ...] = ()
    only_calendar: bool = False


class Profile(Stored):
    """The columns that a model reads, why it leaves out the others, and the scale of its labels."""

    inputs: tuple[Input, ...] = ()
    left_out: dict[str, str] = Field(default_factory=dict)
    label_mean: float = 0
    label_deviation: float = 1


def train_sample(folder: Folder, manifest: Manifest, features: Sequence[Feature]) -> pa.Table | None:
    """The labels and these features of some train records, or None if a model needs neither.

    They are the start of every shard. Shards are shuffled, so that is a fair sample.
    """
    columns = ["label", *(feature.name for feature in features)]
    if len(columns) == 1 and not trainable_target_of(manifest).scales_labels:
        return None
    shards = manifest.splits["train"]
    share = min(1, _SAMPLE_RECORDS / manifest.count("train"), _SAMPLE_BYTES / sum(shard.size for shard in shards))
    tables = []
    for shard in shards:
        wanted = max(1, round(shard.records * share))
        for table in tables_of(folder, shard, manifest.layout, columns):
            tables.append(table.take(np.arange(min(wanted, len(table)))))
            if (wanted := wanted - len(table)) <= 0:
                break
    return pa.concat_tables(tables)


def learn_profile(
    table: pa.Table | None, manifest: Manifest, settings: TrainSettings, calendar: bool = False
) -> Profile:
    """The profile of the columns of a `train_sample`. A model that knows the `calendar` gets the time's parts."""
    if table is None:
        return Profile()
    named = inputs_for(manifest, settings)
    barred, included = chosen_columns(manifest, settings)
    ids = (manifest.settings.source.id, manifest.reading.id, manifest.settings.split.group)
    keys = {name.strip().casefold() for name in ids if name}

    inputs, left_out = [], {}
    sampled = set(table.column_names)
    others = [one for one in named.columns if not (is_named_as_id(one.name) or one.name.casefold() in keys)]
    for feature in (one for one in named.columns if one.name in sampled):
        column, name = whole(table[feature.name]), feature.name
        is_text = name in named.texts or (others == [feature] and not named.files and _is_free(feature, column))
        found = _words(name, column) if is_text else _input(feature, column, manifest)
        wanted = is_text or name in included
        if calendar and barred.get(name) == "split.time" and feature.type == "timestamp" and isinstance(found, Input):
            inputs.append(found.model_copy(update={"only_calendar": True}))
        elif name in barred:
            left_out[name] = barred[name]
        elif not wanted and (name.casefold() in keys or _is_id(feature, column, found)):
            left_out[name] = "an id"
        elif isinstance(found, str):
            left_out[name] = found
        else:
            inputs.append(found)
    if pa.types.is_nested(table["label"].type):
        return Profile(inputs=tuple(inputs), left_out=left_out)
    labels = table["label"].to_numpy().astype(np.float64)
    return Profile(inputs=tuple(inputs), left_out=left_out, label_mean=labels.mean(), label_deviation=labels.std() or 1)


def chosen_columns(manifest: Manifest, settings: TrainSettings) -> tuple[dict[str, str], set[str]]:
    """The columns that are kept from a model, each with the reason, and those that the settings insist on."""
    names = choosable(manifest)
    included = columns_named(settings.include, names, "train.include", manifest)
    # Later records lie beyond every time that was trained on, so what a model learns from that column misleads it.
    time = time_feature(manifest)
    barred = {time: "split.time"} if time and time not in included else {}
    barred |= {name: _FORMER_LABEL for name in manifest.former_labels if name not in included}
    barred |= dict.fromkeys(sorted(columns_named(settings.exclude, names, "train.exclude", manifest)), "train.exclude")
    return barred, included


def overruled_columns(profile: Profile, manifest: Manifest, settings: TrainSettings) -> set[str]:
    """The columns on which the settings and an earlier model's profile disagree."""
    barred, included = chosen_columns(manifest, settings)
    read = {column.name for column in profile.inputs}
    by_choice = {name for name, reason in profile.left_out.items() if reason in _BARRED}
    ids = {name for name, reason in profile.left_out.items() if reason in ("an id", WarningCode.LABEL_LEAK)}
    return (read & barred.keys()) | ((by_choice | (ids & included)) - barred.keys())


def require_inputs(profile: Profile) -> None:
    """Raise an error if the profile leaves out every column."""
    if not profile.inputs:
        reasons = ", ".join(f"{name} ({reason})" for name, reason in profile.left_out.items())
        raise DataError(f"No column is left to learn from: {reasons}. Name some in train.include, or use --model.")


def _is_free(feature: Feature, column: pa.Array) -> bool:
    """Whether a table's only column but for ids holds texts, however short: names or queries that mostly differ."""
    is_plain = feature.type == "string" and not feature.repeated
    return is_plain and len(column.unique()) > max(20, len(column) / 2)


def _is_id(feature: Feature, column: pa.Array, found: Input | str) -> bool:
    if feature.repeated or feature.type not in ("int64", "string") or getattr(found, "role", "") == "words":
        return False
    if is_row_number(feature.name, feature.type):
        return True
    values = column.drop_null()
    distinct = len(values.unique())
    if distinct < 10 or distinct <= len(values) / 3:
        return False
    if is_named_as_id(feature.name) or (feature.type == "string" and distinct > _AS_IDS * len(values)):
        return True
    if feature.type == "string":
        return False
    span = pc.max(values).as_py() - pc.min(values).as_py()
    # Row numbers are all different and close together. Amounts may be all different too, but lie far apart.
    dense = span < 2 * distinct
    named = bool(_COUNTER_NAME.search(feature.name))
    return (distinct == len(values) and (dense or named)) or (dense and named)


def _input(feature: Feature, column: pa.Array, manifest: Manifest) -> Input | str:
    """How the model reads a column, or why it does not."""
    name, statistics = feature.name, manifest.statistics[feature.name]
    shortest, longest = statistics.lengths or (1, 1)
    if feature.type == "bytes":
        return "bytes"
    if feature.repeated and (feature.type == "string" or shortest != longest or not longest):
        return "a list of text, or of varying length"
    if not feature.repeated and len(column.unique()) < 2 and len(column) > 1:
        return "one value"
    if feature.type == "string":
        distinct = column.drop_null().unique()
        gaps = pc.mean(pc.count_substring_regex(distinct, _BETWEEN_WORDS)).as_py() or 0
        wordy = gaps >= 2 or (gaps >= 1 and not is_named_as_id(name) and _are_phrases(distinct, len(column)))
        if wordy and len(distinct) > max(20, (len(column) - column.null_count) / 4):
            return _words(name, column)
        return Input(name=name, role="category", vocabulary=_commonest(column.fill_null(""), _MOST_CATEGORIES))
    values = (column.flatten() if feature.repeated else column).to_numpy(zero_copy_only=False)
    numbers = np.ma.masked_invalid(values.astype(np.float64).reshape(len(column), -1).clip(-3e38, 3e38))
    deviation = numbers.std(axis=0).filled(0)
    return Input(
        name=name,
        role="number",
        width=longest if feature.repeated else None,
        mean=tuple(numbers.mean(axis=0).filled(0).tolist()),
        deviation=tuple(np.where(deviation > 1e-30, deviation, 1).tolist()),
        has_nulls=bool(np.ma.is_masked(numbers)),
        flag=name + MISSING_SUFFIX if feature.type in INTEGERS and statistics.nulls and not feature.repeated else None,
    )


def _are_phrases(distinct: pa.Array, rows: int) -> bool:
    """Whether short texts nearly all differ, as ids do, but are made of words that recur, and are no names."""
    if pc.or_(pc.utf8_is_title(distinct), pc.utf8_is_upper(distinct)).true_count > len(distinct) / 2:
        return False
    return len(distinct) > _AS_IDS * rows and len(words_in(distinct)[0].unique()) < len(distinct) / 2


def _commonest(values: pa.Array, most: int) -> tuple[str, ...]:
    distinct, counts = pc.value_counts(values).flatten()
    ranked = pa.table({"value": distinct, "count": counts}).sort_by([("count", "descending"), ("value", "ascending")])
    return tuple(value for value in ranked["value"][:most].to_pylist() if value != "[UNK]" and "\0" not in value)


def words_in(column: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The words of some texts as Keras's TextVectorization cuts them, and the number of the text that each is in."""
    lists = pc.ascii_split_whitespace(pc.replace_substring_regex(pc.ascii_lower(column.drop_null()), _PUNCTUATION, ""))
    words, texts = lists.flatten(), pc.list_parent_indices(lists)
    filled = pc.not_equal(words, "")
    return words.filter(filled), texts.filter(filled)


def commonest_terms(column: pa.Array, most: int) -> tuple[str, ...]:
    """The words and pairs of words of some texts."""
    words, texts = words_in(column)
    pairs = pc.binary_join_element_wise(words[:-1], words[1:], pa.scalar(" ", words.type))
    return _commonest(pa.concat_arrays([words, pairs.filter(pc.equal(texts[:-1], texts[1:]))]), most)


def _words(name: str, column: pa.Array) -> Input | str:
    terms = commonest_terms(column, _MOST_WORDS)
    return Input(name=name, role="words", vocabulary=terms) if terms else "no words"
