"""Decide what the next version holds: which items, with which labels, in which splits."""

from dataclasses import dataclass, replace

import numpy as np

from shardmill.errors import DataError
from shardmill.ingest import gates
from shardmill.ingest.copies import copies_to_drop, find_copies, judge_copies
from shardmill.ingest.encode import rank_of
from shardmill.ingest.items import Items
from shardmill.ingest.labels import settle_labels
from shardmill.ingest.splits import OPEN, Candidates, assign_splits
from shardmill.records.grouping import content_ids
from shardmill.records.index import source_name
from shardmill.schema.features import Layout
from shardmill.schema.settings import Config
from shardmill.schema.splits import SPLITS
from shardmill.sources.base import Survey
from shardmill.storage.manifest import Changes, Copy, Duplicates, Manifest
from shardmill.targets.base import Labels
from shardmill.versions.match import Identities, Records, match


@dataclass(frozen=True)
class Draft:
    """`matched` is each item's record in the last version, or -1. `kept` marks those whose record can stay as it is.

    `afresh` gives the reasons, if there are any, for which no old shard can stay.
    """

    items: Items
    labels: Labels
    layout: Layout
    splits: np.ndarray
    shares: dict[str, float]
    matched: np.ndarray
    kept: np.ndarray
    afresh: tuple[str, ...]
    dropped: int
    duplicates: Duplicates
    changes: Changes
    notes: tuple[str, ...]
    warnings: tuple[str, ...]


def draft_version(items: Items, survey: Survey, config: Config, parent: Manifest | None, old: Records) -> Draft:
    labels = settle_labels(items, survey, config, parent)
    layout = survey.layout.model_copy(update={"task": labels.target.task})
    own = survey.parts.column("split").to_numpy()[items.part]
    ids, found = content_ids(items.content), len(items)
    if len(drop := copies_to_drop(ids, labels.values, own, config.quality)):
        keep = np.delete(np.arange(found), drop)
        if not len(keep):
            raise DataError(f"Every item of {config.source.uri} is dropped by the quality settings.")
        items, own, labels = items.take(keep), own[keep], replace(labels, values=labels.values[keep])
        ids = content_ids(items.content)

    matched = _match(items, labels, own, old)
    afresh, earlier, shares = [], np.full(len(items), OPEN, np.int8), {}
    if parent:
        gates.check_same_dataset(
            config, config.source.uri or parent.source, parent, _shares_content(items, matched, old)
        )
        afresh = gates.check_schema(parent, layout, survey, config) + gates.changed_settings(parent, config)
        afresh = afresh or ([] if layout == parent.layout else ["the order of the features changed"])
        gates.check_losses(found, parent, config)
        if parent.settings.split.model_dump() == config.split.model_dump():
            earlier, shares = np.where(matched >= 0, old.split[matched], earlier), parent.shares

    strata = labels.target.strata(labels.values)
    ranks = (rank_of(items.content, np.zeros(1, np.uint64), config.split.seed) >> np.uint64(32)).astype(np.uint32)
    splits, shares = assign_splits(Candidates(own, earlier, strata, ids, items.group, ranks), config.split, shares)

    def describe(item: int) -> Copy:
        (part,) = survey.parts.take(items.part[item : item + 1])
        return Copy(
            source=source_name(part.name, items.position[item]), split=SPLITS[splits[item]], label=labels.name(item)
        )

    duplicates = find_copies(ids, items.content, labels.values, splits, describe)
    kept, changes = _changes(items, labels, splits, matched, old)
    notes = [*labels.notes, *([f"Everything is converted again, because {'; '.join(afresh)}."] if afresh else [])]
    warnings = judge_copies(duplicates, config.quality)
    return Draft(
        items, labels, layout, splits, shares, matched, kept & (not afresh), tuple(afresh), found - len(items),
        duplicates, changes, tuple(notes), tuple(warnings),
    )  # fmt: skip


def _keys(items: Items) -> np.ndarray:
    return items.key if len(items.key) else np.broadcast_to(np.uint64(0), len(items))


def _recognisable(items: Items) -> np.ndarray:
    return items.former if len(items.former) else items.content[:, 0]


def _match(items: Items, labels: Labels, own: np.ndarray, old: Records) -> np.ndarray:
    brought = np.array([False, (own == 1).any(), (own == 2).any()])
    return match(
        Identities(old.key, old.content[:, 0], old.label, old.split * brought[old.split]),
        Identities(_keys(items), _recognisable(items), labels.values, np.maximum(own, 0)),
    )


def _shares_content(items: Items, matched: np.ndarray, old: Records) -> bool:
    return bool(
        (old.content[matched, 0] == _recognisable(items)).any() or np.isin(items.content[:, 0], old.content[:, 0]).any()
    )


def _changes(
    items: Items, labels: Labels, splits: np.ndarray, matched: np.ndarray, old: Records
) -> tuple[np.ndarray, Changes]:
    paired = matched >= 0
    if not paired.any():
        return paired, Changes(added=len(items), removed=len(old))
    changed = paired & (old.content[matched, 0] != _recognisable(items))
    relabelled = paired & (old.label[matched] != labels.values)
    moved = paired & ((old.key[matched] != _keys(items)) | (old.split[matched] != splits))
    same_body = (old.content[matched, 0] == items.content[:, 0]) & (old.content[matched, 1] == items.content[:, 1])
    changes = Changes(
        added=int((~paired).sum()),
        removed=len(old) - int(paired.sum()),
        changed=int(changed.sum()),
        relabelled=int(relabelled.sum()),
        moved=int((moved & ~relabelled).sum()),
    )
    return paired & same_body & ~relabelled & ~moved, changes
