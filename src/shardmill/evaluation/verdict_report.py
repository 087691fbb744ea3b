"""The verdict on a candidate model."""

from shardmill.reports.sections import Section, Table, Text
from shardmill.storage.runs import Verdict


def verdict_section(verdict: Verdict) -> Section:
    rows = [
        (name, int(found["records"]), found["candidate"], found.get("promoted"))
        for name, found in verdict.scores.items()
    ]
    return Section(
        "Verdict: promoted" if verdict.promoted else "Verdict: not promoted",
        [
            Text(f"The candidate is {verdict.run}. {verdict.reason}"),
            Table(
                ["scored on", "records", f"candidate's {verdict.metric}", f"promoted model's {verdict.metric}"], rows
            ),
            Text(f"The model in use before: {verdict.against or 'none'}."),
        ],
    )
