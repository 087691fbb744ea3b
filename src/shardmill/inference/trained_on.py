"""Which of some records, which need be in no version, a model has trained on."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import DataError
from shardmill.inference.labelled import SPLIT, Labelled
from shardmill.inference.loaded import LoadedRun
from shardmill.records.tables import tables_in
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest
from shardmill.versions.history import load_history
from shardmill.versions.records import Records, load_shards
from shardmill.versions.values import Ticks, coarser_times, combined, value_hashes

_HARMLESS = 0.01
"""If so few new rows have a train row's values by chance, all that have are left out."""
_MOST_WAYS = 4
"""Each way of lacking columns costs another reading of the train split."""


def known_by_content(loaded: LoadedRun, labelled: Labelled, or_in_train: bool = True) -> np.ndarray:
    """A mask of those whose content, or `source.id`, has been in a train split of the model or of its ancestors."""
    version, since = loaded.version, loaded.finished.trained_since
    ours = _records(loaded.dataset.folder, version, "train")
    theirs = _records(labelled.holder.folder, labelled.manifest, SPLIT)
    names = np.stack([theirs.identity, theirs.content[:, 0]])  # The dataset may know a content by either.
    history = load_history(loaded.dataset, version)
    seen = np.any([history.last_trained(some) >= since for some in names], axis=0)
    if or_in_train:
        seen |= np.isin(names, np.append(ours.identity, ours.content[:, 0])).any(axis=0)
    if version.settings.source.id:
        seen |= np.isin(theirs.key, ours.key[ours.key > 0])
    return seen


def trained_on(loaded: LoadedRun, labelled: Labelled) -> tuple[np.ndarray, float]:
    """The same for raw input, and the share of new rows that may be in the mask by chance.

    A row is known by its values, since another export may number it anew or have a column more: first by all shared
    columns, then by those that the model reads, with the group and the time. A cell that the export has left empty
    does not count. Where many train rows are equal, new rows equal them too. Such matches count only if there are
    clearly more of them than chance gives.
    """
    version, are_files = loaded.version, bool(loaded.card.inputs.files)
    seen, collateral = known_by_content(loaded, labelled, or_in_train=are_files), 0.0
    if are_files:
        return seen, collateral
    shared = [one.name for one in version.layout.body if one.name in _names(labelled.manifest)]
    read = [one.name for one in version.layout.body if one.name in {*loaded.features, *loaded.card.trunk_inputs}]
    if lacking := [name for name in read if name not in shared]:
        raise DataError(f"The model needs the column {lacking[0]}, which the input lacks or spells another way.")
    apart = {(name or "").casefold() for name in (version.settings.split.group, version.settings.split.time)}
    telling = [one for one in shared if one in read or one.casefold() in apart]
    keys = [
        (names, rows)
        for emptied, rows in _emptied(labelled, version, shared)
        for names in dict.fromkeys(tuple(one for one in some if one not in emptied) for some in (shared, telling))
        if names
    ]
    for (names, rows), ticks in product(keys, [{}, *_coarser(loaded, labelled, shared)]):
        if ticks and ticks.keys().isdisjoint(names):
            continue  # It would read the shards again for the same hashes.
        own, *earlier = (
            value_hashes(loaded.dataset.folder, one, "train", names, ticks) for one in _versions_with(names, loaded)
        )
        chance = 1 - np.count_nonzero(np.unique(own, return_counts=True)[1] == 1) / len(own)
        equal = rows & np.isin(
            value_hashes(labelled.holder.folder, labelled.manifest, SPLIT, names, ticks),
            np.concatenate([own, *earlier]),
        )
        if chance <= _HARMLESS or _is_beyond(chance, equal[rows & ~seen], len(own)):
            collateral = max(collateral, chance if chance > _HARMLESS else 0)
            seen |= equal
    return seen, collateral


def _emptied(labelled: Labelled, version: Manifest, names: Sequence[str]) -> Iterator[tuple[set[str], np.ndarray]]:
    """Columns to pass over, and the rows to compare so: none for all, then the commonest that rows have lost."""
    count = labelled.manifest.count(SPLIT)
    yield set(), np.ones(count, bool)
    tables = tables_in(labelled.holder.folder, labelled.manifest, SPLIT, names)
    masks = [[_are_empty(column) for column in table.columns] for table in tables]
    lost = {}
    for name, pieces in zip(names, zip(*masks, strict=True), strict=False):
        usual = version.statistics[name].nulls / version.count() if name in version.statistics else 0
        if (empty := np.concatenate(pieces)).mean() > min(2 * usual + _HARMLESS, (1 + usual) / 2):
            lost[name] = empty
    ways = combined((empty.astype(np.uint64) for empty in lost.values()), count)
    _, firsts, sizes = np.unique(ways, return_index=True, return_counts=True)
    for row in firsts[np.argsort(-sizes, kind="stable")[:_MOST_WAYS]]:
        if columns := {name for name, empty in lost.items() if empty[row]}:
            yield columns, ways == ways[row]


def _are_empty(column: pa.ChunkedArray) -> np.ndarray:
    is_text = pa.types.is_large_string(column.type)
    return np.asarray(pc.equal(column.fill_null(""), "") if is_text else column.is_null())


def _coarser(loaded: LoadedRun, labelled: Labelled, shared: Sequence[str]) -> list[Ticks]:
    times = [one for one in loaded.version.layout.body if one.name in shared and one.type == "timestamp"]
    if not times:
        return []
    sides = (loaded.dataset.folder, loaded.version, "train"), (labelled.holder.folder, labelled.manifest, SPLIT)
    ours, theirs = (next(tables_in(*side, [one.name for one in times]), None) for side in sides)
    return coarser_times(times, ours, theirs) if ours and theirs else []


def _is_beyond(chance: float, equal: np.ndarray, train_rows: int) -> bool:
    """By three standard errors. The `chance` is the share of train rows that have a twin, which is unsure too."""
    if not len(equal):
        return False
    return bool(equal.mean() > chance + 3 * np.sqrt(chance * (1 - chance) * (1 / len(equal) + 2 / train_rows)))


def _names(manifest: Manifest) -> set[str]:
    return {feature.name for feature in manifest.layout.body}


def _versions_with(names: Sequence[str], loaded: LoadedRun) -> list[Manifest]:
    """The model's version, and those of its ancestors that are still in the store and have these columns."""
    numbers = [
        number for number in loaded.dataset.comparable_versions() if number in loaded.finished.versions_seen[:-1]
    ]
    earlier = (
        one
        for one in map(loaded.dataset.manifest_or_remainder, numbers)
        if one.count("train") and _names(one) >= {*names}
    )
    return [loaded.version, *earlier]


def _records(folder: Folder, manifest: Manifest, split: str) -> Records:
    return load_shards(folder, [(0, shard) for shard in manifest.splits[split]])
