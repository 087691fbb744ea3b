"""What stops a version from being published, before anything is written to the store."""

from shardmill.errors import ConfigError, DataError
from shardmill.ingest.left_out import rejects_file, summarise_rejects
from shardmill.schema.conversion import ConversionSettings
from shardmill.schema.features import Layout
from shardmill.schema.settings import Config
from shardmill.sources.base import Problem, Survey
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest
from shardmill.versions.schema_changes import schema_changes


def check_rejects(problems: list[Problem], stored: int, survey: Survey, config: Config, folder: Folder) -> None:
    """A file that cannot be read is one reject, but weighs as much as its share of the bytes."""
    where = config.source.uri
    if not stored and not problems:
        raise DataError(f"{where} is empty: it holds no items.")
    read = int(survey.parts.weights().sum())
    unread = sum(problem.lost for problem in survey.problems)
    lost = sum(problem.lost for problem in problems) / max(1, read + unread)
    share = max(lost, sum(not problem.lost for problem in problems) / (stored + len(problems)))
    if stored and share <= config.quality.max_rejected:
        return
    if not stored and len(problems) == 1:
        raise DataError(f"{problems[0].source}: {problems[0].reason}")
    rejects = summarise_rejects(problems)
    folder.write(rejects.path or "", rejects_file(problems))
    reasons = "; ".join(f"{reason.rstrip('.')} ({count:,})" for reason, count in rejects.reasons[:3])
    raise DataError(
        f"{share:.1%} of {where} was rejected, and quality.max_rejected allows {config.quality.max_rejected:.1%}. "
        f"Nothing is published. The commonest reasons: {reasons}. The first reject is {problems[0].source}, and all "
        f"are listed in {folder.url(rejects.path or '')}. Fix them, drop them with source.exclude, or raise the limit."
    )


def check_same_dataset(config: Config, location: str, parent: Manifest, shares_content: bool) -> None:
    if config.name is None and location != parent.source and not shares_content:
        raise ConfigError(
            f"The dataset {parent.dataset} comes from {parent.source}, and {location} shares nothing with it. "
            f"Choose another name with --name, or replace its content on purpose with --name {parent.dataset}."
        )


def check_losses(count: int, parent: Manifest, config: Config) -> None:
    before = parent.count() + parent.dropped
    if count < before * (1 - config.quality.max_lost):
        raise DataError(
            f"{config.source.uri} has {count:,} items, and {parent.reference} had {before:,}. Is a disk unmounted? "
            "Nothing is published. If the loss is meant, set quality.max_lost=1."
        )


def check_schema(parent: Manifest, layout: Layout, survey: Survey, config: Config) -> list[str]:
    """Describe how the schema changed. A change that the user's own new settings ask for is accepted."""
    by_hand = {name.strip().casefold() for name in config.source.types}
    retypable = {feature.name for feature in layout.body if feature.name.casefold() in by_hand}
    retypable |= {column.feature.name for column in parent.reading.columns if column.empty}
    harmless, harmful = schema_changes(parent.layout, layout, retypable)
    was, now = parent.settings.source, config.source
    meant = (was.label, was.task) != (now.label, now.task) and parent.layout.kind == layout.kind
    if harmful and not (meant or config.quality.allow_schema_change):
        why = " ".join(survey.misfits)
        raise DataError(
            f"The schema of {config.source.uri} differs from that of {parent.reference}: {'; '.join(harmful)}. {why} "
            "Nothing is published. Fix the source, set the type in source.types, use another --name, or set "
            "quality.allow_schema_change=true."
        )
    return harmless + harmful


def changed_settings(parent: Manifest, config: Config) -> list[str]:
    """The changes that alter shards even though the items are the same."""
    was, now = parent.settings.model_dump(), ConversionSettings.of(config).model_dump()
    sections = ["split", "shards", *(["image"] if parent.layout.kind == "image" else [])]
    return [
        f"{section}.{key} changed from {was[section][key]} to {value}"
        for section in sections
        for key, value in now[section].items()
        if was[section][key] != value
    ] + (["ingest.rebuild is set"] if config.ingest.rebuild else [])
