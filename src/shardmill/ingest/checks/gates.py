"""What stops a version from being published, before anything is written to the store."""

import glob
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate

from shardmill.errors import ConfigError, DataError
from shardmill.ingest.match.labels import has_another_label
from shardmill.ingest.read.left_out import list_rejects
from shardmill.ingest.read.scan import Scan
from shardmill.schema.features import Layout
from shardmill.schema.recipe import toml_value
from shardmill.schema.settings import Config
from shardmill.sources.base import Problem, Survey
from shardmill.sources.fetch.databases.snapshot import database_at
from shardmill.sources.files.paths import folder_of
from shardmill.sources.files.selection import FITS_NO_ENTRY
from shardmill.sources.tables.layout.odd_rows import TOTALS, UNITS
from shardmill.storage.manifest import Change, Drift, Manifest, Rejects
from shardmill.versions.diff import changed_settings, schema_changes
from shardmill.versions.drift import measure_drift
from shardmill.versions.match import Matching

_ONE_CAUSE = 0.8


def rejected_share(problems: Sequence[Problem], stored: int, survey: Survey) -> float:
    """How much of a source is rejected. A file that cannot be read weighs as much as its share of the bytes."""
    read = int(survey.parts.weights().sum())
    unread = sum(problem.lost for problem in survey.problems)
    lost = sum(problem.lost for problem in problems) / max(1, read + unread)
    faulty = sum(not problem.lost and problem.reason not in (TOTALS, UNITS) for problem in problems)
    return max(lost, faulty / (stored + len(problems)))


def check_rejects(problems: list[Problem], stored: int, scan: Scan) -> None:
    """Refuse a source with too many rejects."""
    survey, config, folder, where = scan.survey, scan.config, scan.dataset.folder, scan.config.source.uri
    if not stored and not problems:
        raise DataError(f"{where} is empty: it holds no items.")
    share = rejected_share(problems, stored, survey)
    if stored and share <= config.quality.max_rejected:
        return
    first = f"{problems[0].source}: {problems[0].reason}"
    if not stored and len(problems) == 1:
        raise DataError(first)
    if scan.like:  # A model's input has no store in which a list would last.
        raise DataError(f"Nothing in {where} can be read. The first reject is {first}")
    rejects = list_rejects(folder, problems)
    reasons = "; ".join(f"{reason.rstrip('.')} ({count:,})" for reason, count in rejects.reasons[:3])
    limit = f", and at most {config.quality.max_rejected:.1%} may be" if stored else ""
    raise DataError(
        f"{share:.1%} of {where} was rejected{limit}. Nothing is "
        f"published. The commonest reasons: {reasons}. The first reject is {problems[0].source} "
        f"({(problems[0].reason or '').rstrip('.')}), and all are listed in {folder.url(rejects.path or '')}. "
        + _way_on(problems, rejects, share, bool(stored), survey, config)
    )


def _way_on(
    problems: list[Problem], rejects: Rejects, share: float, any_stored: bool, survey: Survey, config: Config
) -> str:
    """Rejects that share one cause show a fault in the source or the recipe, which a higher limit would only hide."""
    causes = Counter[str]()
    for reason, count in rejects.reasons:
        causes[re.sub(r"\d+", "", reason)] += count
    cause, count = causes.most_common(1)[0]
    if cause == FITS_NO_ENTRY:
        strays = [problem.source for problem in problems if problem.reason == FITS_NO_ENTRY]
        exclude = _globs_for(strays, survey)
        setting = f" If they are no data, set source.exclude={toml_value(exclude)}." if len(exclude) <= 10 else ""
        guess = "" if config.source.read else ", or ingest with --guess-again"
        return f"If they are data, widen the recipe{guess}.{setting}"
    if cause == "has no label" and count > rejects.count / 2:
        if database_at(config.source.uri or ""):
            return "If they are only not labelled yet, leave them out in source.query, with WHERE … IS NOT NULL."
        return (
            "If a word such as NA is a class, set source.nulls=[]. If they are only not labelled yet, move their rows "
            "to a second table beside the first, and ingest the folder of both: they are then the unlabelled split."
        )
    if count >= _ONE_CAUSE * rejects.count or not any_stored:
        return "They share one cause, so mend that in the source or in the recipe."
    return f"Mend them, or set quality.max_rejected={min(1, math.ceil(share * 100) / 100)} to go on without them."


def _globs_for(paths: list[str], survey: Survey) -> list[str]:
    """Each file's highest folder in which nothing is read, or else the file itself."""
    folders = {folder_of(name) for name in survey.parts.names().to_pylist()}
    in_use = {above for folder in folders for above in _steps_to(folder)}
    unused = (next((step for step in _steps_to(path) if step not in in_use), path) for path in paths)
    return list(dict.fromkeys(map(glob.escape, unused)))


def _steps_to(path: str) -> Iterator[str]:
    return accumulate(path.split("/"), lambda above, name: f"{above}/{name}")


def check_against_parent(
    scan: Scan, layout: Layout, matching: Matching, found: int
) -> tuple[tuple[str, ...], list[Change]]:
    """The reasons for which no old shard can stay, and the changes to the whole source that a person must accept.

    `found` counts the items with those that the user's rules drop.
    """
    parent, config = scan.parent, scan.config
    if parent is None:
        return (), []
    _check_same_dataset(config, parent, matching)
    settled = scan.last.settled.records
    reasons, changes = _check_schema(scan, parent, layout)
    reasons += changed_settings(parent, config)
    if scan.has_new_recipe:  # Files that were items, such as masks, may be skipped now, and are not lost.
        found += max(0, len(scan.survey.skipped) - parent.skipped)
        found += len(matching.matched) * (len(scan.survey.reading.files) + (layout.task == "segmentation"))
    changes += _losses(len(matching.matched) + settled, found + settled, parent, config)
    if not reasons and layout != parent.layout:
        reasons = ["the order of the features changed"]
    return tuple(reasons), changes


def _check_same_dataset(config: Config, parent: Manifest, matching: Matching) -> None:
    location = config.source.uri or parent.source
    shares_content = ((matching.matched >= 0) & ~matching.changed).any()
    if config.name is None and location != parent.source and not shares_content:
        raise ConfigError(
            f"The dataset {parent.dataset} comes from {parent.source}, and {location} shares nothing with it. "
            f"Choose another name with --name, or replace its content on purpose with --name {parent.dataset}."
        )


def _losses(stored: int, found: int, parent: Manifest, config: Config) -> Iterator[Change]:
    """What a rule of the user's drops is no loss, and neither is the going of what such a rule dropped."""
    least, before = 1 - config.quality.max_lost, parent.count() + parent.dropped
    if found < before * least and stored < parent.count() * least:
        yield Change(
            kind="lost",
            message=f"It has {found:,} items, and {parent.reference} had {before:,}. Is a disk unmounted? If such "
            "losses are usual, set quality.max_lost=1.",
        )


def _check_schema(scan: Scan, parent: Manifest, layout: Layout) -> tuple[list[str], list[Change]]:
    """Describe how the schema changed. A change that the user's own new settings ask for is accepted."""
    config, was = scan.config, parent.settings
    # A position that now means another column is no wish of the user's.
    newly = scan.survey.reading.types if config.source.types != was.source.types else {}
    by_hand = {name.strip().casefold() for name in (*config.source.types, *newly)}
    retypable = {feature.name for feature in layout.body if feature.name.casefold() in by_hand}
    retypable |= {column.feature.name for column in parent.reading.columns if column.empty}
    harmless, harmful = schema_changes(parent.layout, layout, retypable)

    before = (was.source.label, was.source.task, was.split.column)
    now = (config.source.label, config.source.task, config.split.column)
    transforms = {found and found.code for found in (parent.reading.transform, scan.survey.reading.transform)}
    meant = (before != now or len(transforms) > 1) and parent.layout.kind == layout.kind
    if not harmful or meant or config.quality.allow_schema_change or scan.has_new_recipe:
        return harmless + harmful, []
    sentences = [
        f"The schema differs: {'; '.join(harmful + harmless)}.",
        *scan.survey.misfits,
        "source.types sets a column's type, and quality.allow_schema_change=true lets any such change through.",
    ]
    return harmless + harmful, [Change(kind="schema", subject="; ".join(harmful), message=" ".join(sentences))]


def check_drift(scan: Scan, manifest: Manifest) -> list[Drift]:
    """The features that have drifted from the last version, or an error where `quality.drift` makes that fatal."""
    parent, quality = scan.parent, scan.config.quality
    if parent is None or scan.has_new_recipe:
        return []
    drifted = [found for found in measure_drift(parent, manifest) if found.score > quality.max_drift]
    if has_another_label(scan):
        drifted = [found for found in drifted if found.feature != "label"]
    if drifted and quality.drift == "fail":
        details = "; ".join(f"{found.feature}: {found.detail}" for found in drifted[:5])
        raise DataError(
            f"{manifest.source} has drifted from {parent.reference} ({details}). Nothing is published. "
            'If the change is real, raise quality.max_drift or set quality.drift="warn".'
        )
    return drifted
