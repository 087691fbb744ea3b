"""`ingest --dry-run`: the ingest's tasks up to `plan`, without Prefect, and a description of that plan."""

import dataclasses
from typing import Any

from shardmill.cli.options import Options
from shardmill.cli.summaries import contents, corrections, left_out, recipe, rejected_annotations
from shardmill.cli.terminal import on_terminal
from shardmill.cli.text import as_json, table
from shardmill.config.load import changed
from shardmill.execution.pools import child_processes
from shardmill.orchestration.mode import run_without_prefect
from shardmill.reports.sections import shortened
from shardmill.reports.values import shown
from shardmill.schema.settings import Config

_MOST_COLUMNS = 8


def dry_run(config: Config, options: Options, accept: bool) -> None:
    """Read the source, and print what an ingest would make of it. A later ingest uses what was read."""
    run_without_prefect()
    from shardmill.flows.ingest import plan_only
    from shardmill.ingest.preview import describe_plan, sample_records

    with (
        on_terminal(),
        child_processes(config.ingest.workers),
        plan_only(changed(config, {"ingest.cluster": None}), accept) as plan,
    ):
        samples = sample_records(plan)
    features = plan.outline.layout.body[:_MOST_COLUMNS]
    rows = [
        [
            sample.source,
            sample.split,
            sample.label,
            *(shortened(shown(sample.features[f.name], f), 40) for f in features),
        ]
        for sample in samples
    ]
    sample_lines = table(["source", "split", "label", *(feature.name for feature in features)], rows)
    records = [
        dataclasses.asdict(sample) | {"features": {name: as_json(value) for name, value in sample.features.items()}}
        for sample in samples
    ]
    options.print(describe_plan(plan) | {"records": records}, lambda result: _summary(result, sample_lines))


def _summary(result: dict[str, Any], sample_lines: list[str]) -> list[str]:
    changes = ", ".join(f"{count:,} {change}" for change, count in result["changes"].items() if count)
    outcome = f"would publish a version ({changes or 'the same records'})" if result["changed"] else "nothing changed"
    features = ", ".join(f"{name} ({kind})" for name, kind in result["features"].items())
    lines = [
        f"{result['dataset']}: {outcome}. This was a dry run.",
        f"  Source     {result['source']} ({result['format']})",
        *contents(result),
        f"  Features   {shortened(features, 300)}",
        *left_out(result),
    ]
    lines += [f"             {name}: skipped" for name in result["skipped_examples"][:3]]
    lines += rejected_annotations(result) + corrections(result)
    warnings = [f"Warning: {warning['message']}" for warning in result["warnings"]]
    notes = [line for note in result["notes"] for line in note.split("\n")]
    return [*lines, *recipe(result), "", *sample_lines, "", *notes, *warnings]
