"""The verdict on a candidate model, as the first section of its report."""

from shardmill.reports.sections import Block, Section, Table, Text
from shardmill.storage.runs import Run, Verdict


def verdict_section(verdict: Verdict, run: Run) -> Section:
    """The decision, its warnings beyond the run's own, and the scores behind it."""
    blocks: list[Block] = [Text(f"The candidate is {verdict.run}. {verdict.reason}")]
    blocks += [Text(notice.message, warning=True) for notice in verdict.warnings if notice not in run.warnings]
    if verdict.scores:
        header = ["scored on", "records", f"candidate's {verdict.metric}", f"other model's {verdict.metric}"]
        rows = [
            (on, int(found["records"] or 0), found["candidate"], found.get("promoted"), found.get("tolerance"))
            for on, found in verdict.scores.items()
        ]
        blocks.append(Table([*header, "tolerance"], rows))
    if verdict.slices:
        header = ["slice", "of", "records", "metric", "candidate", "promoted model", "tolerance"]
        by_slice = [
            (f"{one.column}: {one.value}", one.on, one.records, one.metric, one.candidate, one.promoted, one.tolerance)
            for one in verdict.slices
        ]
        blocks.append(Table(header, by_slice))
    incumbent = "The model in use before" if verdict.promoted else "The model that stayed in use"
    blocks.append(Text(f"{incumbent}: {verdict.against or 'none'}."))
    return Section(f"Verdict: {verdict.outcome}", blocks)
