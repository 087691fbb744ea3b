"""Score a model on labelled data: on raw input, or on what has arrived in its dataset since it was trained."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardmill.config.resolve import dataset_name, located, open_store
from shardmill.errors import ConfigError, StoreError
from shardmill.execution.pools import child_processes, start_training_process
from shardmill.execution.progress import log
from shardmill.inference.jobs import with_model
from shardmill.inference.labelled import Labelled, as_one_split, read_labelled
from shardmill.inference.loaded import LoadedRun
from shardmill.inference.observed import of_rejects
from shardmill.inference.raw_input import scratch_in_cache
from shardmill.inference.scoring import evaluation_of, score_on_new
from shardmill.reports.html import render_html
from shardmill.reports.sections import Section, warnings_section
from shardmill.schema.notice import Notice
from shardmill.schema.settings import Config
from shardmill.schema.splits import UNLABELLED
from shardmill.storage.leases import leased
from shardmill.storage.manifest import Manifest
from shardmill.storage.store import DatasetStore, now
from shardmill.versions.diff import compare_versions
from shardmill.watch.summaries import Summary

_LAST_ARRIVALS = "watch/arrivals.json"

Keep = Callable[[DatasetStore, Summary], None]


@dataclass(frozen=True)
class Evaluated:
    """What `evaluate --json` prints, and the report."""

    result: dict[str, Any]
    sections: list[Section]
    page: bytes


def evaluate_input(config: Config, keep: Keep) -> Evaluated:
    """Score `predict.model` on `predict.inputs`. The score of the model in use is given to `keep`."""
    config = located(config)
    if not config.predict.inputs:
        raise ConfigError("Give the labelled input to score the model on (predict.inputs).")
    dataset, run = open_store(config).run(config.predict.model or dataset_name(config))
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(StoreError):  # A reader may have no right to write.
            stack.enter_context(leased(dataset, "read", run.version, run.run))
        stack.enter_context(child_processes(config.ingest.workers))
        if not (loaded := LoadedRun(dataset, run.run, config)).in_numpy:
            start_training_process(config.train.backend)
        version = dataset.amended(dataset.manifest_or_remainder(run.version))
        version = version.model_copy(update={"reading": loaded.card.reading_for_input(version.reading)})
        labelled = read_labelled(version, config, stack.enter_context(scratch_in_cache(config)))
        found = with_model(evaluation_of, loaded, labelled)

    rejected = [{"source": one.source, "reason": one.reason} for one in labelled.rejected]
    warnings = [*labelled.warnings, *(Notice(**notice) for notice in found.result["warnings"])]
    warnings += of_rejects(rejected, "are not scored")
    sections = [section for section in (warnings_section(warnings), *found.sections) if section.blocks]
    page, report = render_html(f"{run.run} on {', '.join(config.predict.inputs)}", sections), None
    try:
        folder, name = dataset.run_folder(run.run), f"evaluations/{now()[:10]}-{os.urandom(4).hex()}.html"
        folder.write(name, page)
        report = folder.url(name)
        if run.run == dataset.promoted():
            keep(dataset, Summary(run=run.run, writer="evaluate", at=now(), true=found.true))
    except StoreError as error:
        log.warning("The result is not kept in the store. %s", error)
    more = {"rejected": rejected, "warnings": [notice.model_dump() for notice in warnings], "report": report}
    return Evaluated({"run": run.run} | found.result | more, sections, page)


def score_arrivals(dataset: DatasetStore, manifest: Manifest, config: Config, keep: Keep) -> None:
    """Keep the score of the model in use on the records that were labelled since it was trained, or last scored."""
    run, last = dataset.run_in_use(), dataset.load(Summary, _LAST_ARRIVALS)
    since = max(run.version if run else manifest.version, (last and last.true and last.true.version) or 0)
    if run is None or since >= manifest.version:
        return
    before = dataset.manifest_or_remainder(
        max(version for version in dataset.comparable_versions() if version <= since)
    )
    both = compare_versions((dataset, before), (dataset, manifest))
    are_new = (~both.sure | (both.old.split[both.matched] == UNLABELLED)) & (both.new.split != UNLABELLED)
    if not are_new.any():
        return
    holding = np.unique(both.new.shard[are_new])
    shards, usable = [both.new.shards[at] for at in holding], are_new[np.isin(both.new.shard, holding)]
    labelled = Labelled(dataset, as_one_split(manifest, shards, dataset.manifest_or_remainder(run.version)))
    with leased(dataset, "read", manifest.version, run.run):
        true = with_model(score_on_new, LoadedRun(dataset, run.run, config), labelled, usable)
    if true:
        true = true.model_copy(update={"version": manifest.version})
        keep(dataset, summary := Summary(run=run.run, writer="arrivals", at=now(), true=true))
        dataset.folder.write(_LAST_ARRIVALS, summary.to_bytes())
