"""Labelled raw input as records. It is ingested like a model's own version, into a store that lasts for one scoring."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from shardmill.config.load import changed, validated
from shardmill.errors import ColumnError, DataError
from shardmill.execution.parallel import map_on_workers
from shardmill.inference.raw_input import names_of, source_at
from shardmill.ingest.checks.classes import bare, spellings_of
from shardmill.ingest.checks.gates import rejected_share
from shardmill.ingest.plan.planner import Plan, plan_version
from shardmill.ingest.plan.shard_job import ShardJob
from shardmill.ingest.publish.commit import publish_version
from shardmill.ingest.read.encode import encode_parts
from shardmill.ingest.read.scan import Listed, Scan, scan_source
from shardmill.ingest.read.surveyor import inspect_on_workers
from shardmill.ingest.write.convert import write_shard
from shardmill.ingest.write.validate import ValidShard, validate_shard
from shardmill.modalities.registry import modality_of
from shardmill.records.statistics import merge
from shardmill.reports.sections import Section
from shardmill.schema.conversion import ConversionSettings
from shardmill.schema.notice import Notice, WarningCode
from shardmill.schema.recipe import toml_value
from shardmill.schema.settings import Config
from shardmill.schema.splits import SPLITS
from shardmill.sources.base import Problem
from shardmill.sources.columns.chooser import BY_HAND
from shardmill.sources.fetch.links.downloads import run_on_threads
from shardmill.sources.fetch.locate import fetch
from shardmill.sources.files.kinds import is_answers
from shardmill.sources.parts import some_of
from shardmill.sources.recipe import listed
from shardmill.storage.locations import open_folder
from shardmill.storage.manifest import Manifest, Shard
from shardmill.storage.store import DatasetStore, version_path
from shardmill.versions.drift import class_totals
from shardmill.watch.summaries import TrueScore

SPLIT = "test"
_OF_ONE_SOURCE = {"query", "cursor", "labels", "read", "uri"}
_BEAR_ON_SCORES = (WarningCode.DECIMAL_MARK, WarningCode.UNLISTED_FILES, WarningCode.BAD_ANNOTATIONS)


@dataclass(frozen=True)
class Labelled:
    """Records to score a model on. They are the test split of `manifest`, and their shards lie in `holder`."""

    holder: DatasetStore
    manifest: Manifest
    rejected: Sequence[Problem] = ()
    warnings: Sequence[Notice] = ()
    lacking: Mapping[str, str] = field(default_factory=dict)
    """As in `Survey`."""


def as_one_split(manifest: Manifest, shards: Sequence[Shard], learnt: Manifest) -> Manifest:
    """With the counts of the classes that the model `learnt` from, which tell the rare class and a constant guess."""
    counts = {split: dict(zip(learnt.classes, some, strict=False)) for split, some in learnt.class_counts.items()}
    by_class = {split: tuple(some.get(name, 0) for name in manifest.classes) for split, some in counts.items()}
    splits = {"train": learnt.splits["train"], "validation": (), SPLIT: tuple(shards)}
    return manifest.model_copy(update={"splits": splits, "class_counts": by_class})


def read_labelled(version: Manifest, config: Config, scratch: str) -> Labelled:
    """All of `predict.inputs`. A class keeps the id that it has in the `version`, and a new one gets the next."""
    holder, like = DatasetStore("the input", open_folder(f"{scratch}/store")), version
    manifests, rejected, warnings = list[Manifest](), list[Problem](), list[Notice]()
    locations, lacking = list(dict.fromkeys(config.predict.inputs)), dict[str, str]()
    for location, name in zip(locations, names_of(locations), strict=True):
        plan = _planned(holder, like, _settings_for(location, version, config, scratch))
        written = map_on_workers("Write and verify shards", _converted, [(job,) for job in plan.shards])
        manifest = publish_version(plan, written).manifest
        holder.folder.delete([version_path(manifest.version)])  # The next input is a first version too.
        _check(manifest, plan, version, name, config)
        if manifests and manifest.layout != manifests[0].layout:
            raise DataError(f"{name} has other columns or types than the input before it. Evaluate each alone.")
        manifests.append(manifest)
        like = like.model_copy(update={"classes": manifest.classes})
        rejected += plan.left_out.rejected
        lacking |= plan.scan.survey.lacking
        warnings += [notice for notice in plan.warnings if notice.code in _BEAR_ON_SCORES]
        if answers := list(filter(is_answers, plan.scan.survey.skipped)):
            message = f"Files of {name} that are named like a model's answers are not scored: {some_of(answers, 5)}."
            warnings.append(Notice(code=WarningCode.DROPPED, message=message))
        if manifest.dropped:
            warnings.append(
                Notice(code=WarningCode.DROPPED, message=f"Your rules drop {manifest.dropped:,} items of {name}.")
            )
        if unlabelled := manifest.count("unlabelled"):
            warnings.append(
                Notice(code=WarningCode.UNLABELLED, message=f"{unlabelled:,} items of {name} have no labels.")
            )
    shards = [shard for manifest in manifests for split in SPLITS for shard in manifest.splits[split]]
    whole = manifests[-1].model_copy(update={"statistics": merge(one.statistics for one in manifests)})
    warnings += _new_classes(manifests, version)
    return Labelled(holder, as_one_split(whole, shards, version), rejected, warnings, lacking)


def _settings_for(location: str, version: Manifest, config: Config, scratch: str) -> Config:
    """The version's, without what names its own files, and without the gates that are about training."""
    own, given = version.settings.model_dump(), config.source.model_dump(exclude_unset=True)
    source = {key: value for key, value in own["source"].items() if key not in _OF_ONE_SOURCE}
    types = version.reading.types or source["types"]
    renamed = {version.reading.label: given["label"]} if given.get("label") else {}
    source["types"] = {renamed.get(name, name): kind for name, kind in types.items()}
    source |= {key: value for key, value in given.items() if value != own["source"].get(key)}
    if version.recipe and tuple(config.source.read) == version.recipe.read:
        source.pop("read", None)
    source |= source_at(location, config) | {"cursor": None, "task": version.layout.task}
    source["label"] = source["label"] or version.reading.label
    split = {"validation": 0, "test": 0, "group": own["split"]["group"]}
    kept = config.model_dump(exclude_unset=True, include={"code_dir", "download", "limits"})
    ingest = {"workers": config.ingest.workers, "guess_again": config.ingest.guess_again}
    values = {"source": source, "split": split, "image": own["image"], "audio": own["audio"], "ingest": ingest}
    return validated(kept | values | {"quality": {"max_rejected": 1}, "cache": {"dir": f"{scratch}/cache"}})


def _planned(holder: DatasetStore, version: Manifest, config: Config) -> Plan:
    like = version.model_copy(update={"settings": ConversionSettings.of(config), "source": ""})
    if version.recipe and config.source.label:  # The input's labels may stand under another name.
        like = like.model_copy(update={"recipe": version.recipe.model_copy(update={"label": config.source.label})})
    listing = listed(fetch(config), config, earlier=like)

    def scanned(config: Config) -> Scan:
        try:
            return scan_source(Listed(config, holder, None, listing, like), inspect_on_workers, run_on_threads)
        except ColumnError as error:
            raise DataError(f"The input lacks a column that the dataset has: {error.args[1]}") from None

    scan = scanned(config)
    # A stray word must not make text of a column of numbers. Its row is a reject.
    now = {column.name: column.feature.type for column in scan.survey.reading.columns}
    was = {column.name: BY_HAND.get(column.feature.type, "string") for column in version.reading.columns}
    if version.layout.task == "regression" and (label := scan.survey.reading.label_column):
        now[label.name], was[label.name] = label.feature.type, "float"
    if spoilt := {name: kind for name, kind in was.items() if kind != "string" and now.get(name) == "string"}:
        scan = scanned(changed(config, {"source.types": config.source.types | spoilt}))
    if scan.survey.layout.task is None:
        raise DataError(f"{config.source.uri} has no labels, so nothing can be scored. `shardmill predict` labels it.")
    return plan_version(scan, map_on_workers("Read and encode", encode_parts, [(job,) for job in scan.batches]))


def _converted(job: ShardJob) -> ValidShard:
    return validate_shard(write_shard(job))


def _check(manifest: Manifest, plan: Plan, version: Manifest, name: str, config: Config) -> None:
    found, wanted = (f"{one.layout.task} of {modality_of(one.layout).subject}" for one in (manifest, version))
    if found != wanted:
        raise DataError(f"{name} is for {found}, and the model is for {wanted}. Lay it out as the dataset's source is.")
    rejected = plan.left_out.rejected
    share = rejected_share(rejected, manifest.count(), plan.scan.survey)
    if share > config.quality.max_rejected:
        raise DataError(
            f"{share:.1%} of {name} cannot be read, so a score on the rest might mislead. The first reject is "
            f"{rejected[0].source}: {(rejected[0].reason or '').rstrip('.')}. Mend them, or raise quality.max_rejected."
        )


def _new_classes(manifests: Sequence[Manifest], version: Manifest) -> list[Notice]:
    """The model is wrong about all of a class that it lacks. That is no fault of its own if it has another name."""
    totals = [class_totals(manifest) for manifest in manifests]
    learnt = [name for name, count in class_totals(version).items() if count]  # An emptied class keeps its id.
    new = [name for name in manifests[-1].classes if name not in learnt and any(one.get(name) for one in totals)]
    known = spellings_of(learnt)
    if alike := {name: known[bare(name)] for name in new if bare(name) in known}:
        rename = toml_value(version.settings.source.rename | alike)
        raise DataError(f"The input spells some classes another way. To make them one, set source.rename={rename}.")
    share = sum(one.get(name, 0) for one in totals for name in new) / (sum(sum(one.values()) for one in totals) or 1)
    finding = f"{share:.0%} of the labels are classes that the model lacks: {some_of(new, 5)}."
    if share > 0.5:
        remedy = "Put the dataset's list of classes beside numbered labels, or give them other names in source.rename."
        raise DataError(f"{finding} It has {some_of(learnt, 10)}. {remedy}")
    return [Notice(code=WarningCode.MISSING_CLASSES, message=f"{finding} It gets all of those wrong.")] if share else []


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate --json` prints of the scores, the report's sections on them, and the leading one."""

    result: dict[str, Any]
    sections: list[Section]
    true: TrueScore
