"""The columns of a table that are more than features: the label, the split, the time, the id and the group."""

from collections.abc import Mapping
from dataclasses import dataclass

from shardmill.errors import ConfigError
from shardmill.schema.names import find_column, plain
from shardmill.schema.notice import Notice, WarningCode
from shardmill.sources.columns.evidence import Evidence
from shardmill.sources.columns.split_columns import may_name_splits
from shardmill.sources.surveyor import Surveyor

LABEL_NAMES = ("label", "image/class/label")
"""The names under which a column is the label unasked."""


@dataclass(frozen=True)
class Roles:
    """The name of the column that has each role, if one has. The label and the split are not stored as features."""

    label: str | None = None
    split: str | None = None
    time: str | None = None
    key: str | None = None
    group: str | None = None


def find_roles(
    evidence: Mapping[str, Evidence], surveyor: Surveyor, where: str, tagged: bool = False, has_paths: bool = False
) -> Roles:
    """From the settings, and for the label and the split also from the columns' names. Tags leave no other label.

    Where each record `has_paths` of its own, `split.group` may be a regular expression for those.
    """
    config = surveyor.config

    def named(wanted: str | None, setting: str) -> str | None:
        return None if wanted is None else find_column(wanted, list(evidence), setting, where)

    label = None if tagged else named(surveyor.label, "source.label") or _label_unasked(evidence, surveyor)
    group = config.split.group
    if has_paths and plain(group or "").casefold() not in {plain(name).casefold() for name in evidence}:
        group = None
    split = named(config.split.column, "split.column") or split_unasked(evidence, surveyor, label)
    if split and split == label:
        raise ConfigError(f"split.column: {split} is the label, and cannot name the splits too.")
    return Roles(
        label=label,
        split=split,
        time=named(config.split.time, "split.time"),
        key=named(config.source.id or None, "source.id"),
        group=named(group, "split.group"),
    )


def _label_unasked(evidence: Mapping[str, Evidence], surveyor: Surveyor) -> str | None:
    """A column named label, or else the only one whose classes the file names."""
    if surveyor.settled:
        return None
    name = next((name for name in evidence if name.lower() in LABEL_NAMES), None)
    if name is None:
        features = {column.name for column in surveyor.earlier_reading.columns}
        declared = [name for name, found in evidence.items() if found.classes and not found.repeated]
        name = declared[0] if len(declared) == 1 and declared[0] not in features else None
    return None if name is None or evidence[name].repeated else name


def id_unasked(evidence: Mapping[str, Evidence], roles: Roles, surveyor: Surveyor) -> str | None:
    """The column that the dataset has pinned as its id, or in a new dataset its primary key or one named so."""
    config = surveyor.config
    if config.source.id is not None or not surveyor.needs_labels:
        return None
    if surveyor.earlier and not config.ingest.guess_again:
        pinned = surveyor.earlier_reading.id
        return pinned if pinned in evidence and pinned != roles.label else None
    taken = (roles.label, roles.split, roles.group)
    free = {name: found for name, found in evidence.items() if name not in taken}
    names = [name for name in free if free[name].is_key] or [name for name in free if free[name].first_ids]
    return None if config.source.transform else min(names, key=lambda name: name.lower() != "id", default=None)


def split_unasked(evidence: Mapping[str, Evidence], surveyor: Surveyor, label: str | None) -> str | None:
    """The column that named the splits in the last version, or in a new dataset one so named that holds them."""
    config, earlier = surveyor.config, surveyor.earlier_reading
    if earlier.split in evidence and earlier.split != label:
        return earlier.split
    if (
        surveyor.settled
        or earlier.columns
        or not surveyor.needs_labels
        or config.source.splits is False
        or config.split.time
    ):
        return None
    name = _like_split_column(evidence)
    return name if name and name != label and evidence[name].only_split_names else None


def untaken_split_column(evidence: Mapping[str, Evidence], roles: Roles, surveyor: Surveyor) -> list[Notice]:
    """A warning, if a column that looks as if it named the splits is stored as a feature."""
    name = _like_split_column(evidence)
    if name in (None, roles.split, roles.label) or surveyor.config.source.splits is False:
        return []
    message = (
        f"The column {name} holds names of splits, but is stored as a feature, which a model may learn from. "
        f'To split by it, set split.column="{name}". To keep it from the model, add it to train.exclude.'
    )
    return [Notice(code=WarningCode.SPLIT_COLUMN, message=message)]


def _like_split_column(evidence: Mapping[str, Evidence]) -> str | None:
    alike = (name for name, found in evidence.items() if found.has_split_names and not found.repeated)
    named = [
        name for name in alike if name.lower() == "split" or (may_name_splits(name) and evidence[name].only_split_names)
    ]
    return min(named, key=lambda name: name.lower() != "split", default=None)
