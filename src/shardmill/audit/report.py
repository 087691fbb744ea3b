"""An audit's findings as a page to look at, and as a CSV to edit."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from shardmill.audit.findings import AuditFindings
from shardmill.audit.job import AuditReport
from shardmill.audit.records import VersionRecords
from shardmill.ingest.corrections.sheet import write_sheet
from shardmill.modalities.base import THUMBNAIL_SIDE, Exhibit
from shardmill.modalities.registry import modality_of
from shardmill.records.checksums import checksum
from shardmill.reports.html import render_html
from shardmill.reports.sections import Block, Code, Section, Table, Text, cell_text, shortened, warnings_section
from shardmill.reports.values import shown

TITLES = {
    "suspect_labels": "Suspect labels",
    "near_duplicates": "Near-duplicates",
    "outliers": "Outliers",
    "drift": "Drift in the features",
}


class _Room(NamedTuple):
    """How many records of a kind are shown, and with how many pixels along a photo's longer side."""

    records: int
    side: int


_ON_THE_PAGE, _ON_THE_DASHBOARD, _COPIES_SHOWN = _Room(96, 448), _Room(12, THUMBNAIL_SIDE), 4
_HEADER = (
    "finding",
    "source",
    "split",
    "label",
    "suggested",
    "score",
    "group",
    "action",
    "new_label",
    "values",
    "record",
)
_HOW_TO_CORRECT = (
    "To mend these without touching the source, edit a copy of the CSV. Under action, write accept to take the "
    "suggested label, or exclude to leave the record out. For another label, fill in new_label. Then give it to "
    "ingest or retrain, with --corrections FILE."
)


def write_report(
    title: str, records: VersionRecords, findings: AuditFindings, summary: Mapping[str, Any]
) -> AuditReport:
    """Store the page and the CSV. `summary` goes into the JSON."""
    folder, manifest = records.folder, records.manifest
    prefix = f"audits/{manifest.version:06d}-"
    csv = folder.url(write_sheet(folder, prefix, _HEADER, _csv_rows(records, findings)))
    page = render_html(title, _sections(records, findings, csv, _ON_THE_PAGE))
    path = f"{prefix}{checksum(page)}.html"
    folder.write(path, page)
    result = {"dataset": manifest.dataset, "version": manifest.version, **summary, **findings.describe()}
    dashboard = _sections(records, findings, csv, _ON_THE_DASHBOARD)
    return AuditReport(result | {"report": folder.url(path), "csv": csv}, path, [Section(title, []), *dashboard])


def _csv_rows(records: VersionRecords, findings: AuditFindings) -> Iterator[Sequence[object]]:
    layout = records.manifest.layout
    features = modality_of(layout).profiled(layout)
    values = {
        row: shortened(" | ".join(shown(record[feature.name], feature) for feature in features), 300)
        for row, record in records.each(np.array(findings.rows if features else []))
    }

    def line(finding: str, row: int, suggested: object, score: float | None, group: int | None) -> Sequence[object]:
        source, split, label, mark = findings.entries[row]
        return finding, source, split, label, suggested, score, group, "", "", values.get(row), mark.text

    yield from (line("suspect label", one.row, one.suggested, one.score, None) for one in findings.suspects)
    for number, group in enumerate(findings.groups, start=1):
        yield from (line("near-duplicate", row, None, None, number) for row in group)
    yield from (line("outlier", one.row, None, one.score, None) for one in findings.outliers)


def _sections(records: VersionRecords, findings: AuditFindings, csv: str, room: _Room) -> list[Section]:
    checks = [
        (TITLES[kind], findings.counts.get(kind) if check.done or findings.counts.get(kind) else None, _said(*check))
        for kind, check in findings.checks.items()
    ]
    overview: list[Block] = [Table(["check", "found", "what was looked at"], checks)]
    overview += [Text(_HOW_TO_CORRECT), Text("The CSV is:"), Code(csv)] if findings.rows else []
    sections = [warnings_section(findings.warnings), Section("Checks", overview)]
    sections += [section(records, findings, room) for section in (_suspects, _near_duplicates, _outliers)]
    return [section for section in sections if section.blocks]


def _said(done: bool, detail: str) -> str:
    return f"{detail[0].upper()}{detail[1:]}." if done else f"Not checked: {detail}."


def _suspects(records: VersionRecords, findings: AuditFindings, room: _Room) -> Section:
    listed = []
    for row, suggested, score in findings.suspects[: room.records]:
        source, split, label, _ = findings.entries[row]
        caption = (f"{cell_text(label)} → {cell_text(suggested)}", f"{score:.2f}", split, source)
        listed.append((row, (source, split, label, suggested, round(score, 2)), caption))
    lead = "Each has its label, and the one that it seems to have. The likeliest to be wrong come first."
    header = ("source", "split", "label", "suggested", "score")
    return _section("suspect_labels", lead, len(listed), findings, _shown(records, header, listed, room))


def _near_duplicates(records: VersionRecords, findings: AuditFindings, room: _Room) -> Section:
    groups, listed = findings.groups[: room.records // 3], []
    for number, group in enumerate(groups, start=1):
        for row in group[:_COPIES_SHOWN]:
            source, split, label, _ = findings.entries[row]
            listed.append((row, (number, source, split, label), (f"group {number}", split, label, source)))
    lead = f"Groups that lie in several splits come first, and there are {findings.counts.get('across_splits', 0):,}."
    blocks = _shown(records, ("group", "source", "split", "label"), listed, room)
    return _section("near_duplicates", lead, len(groups), findings, blocks)


def _outliers(records: VersionRecords, findings: AuditFindings, room: _Room) -> Section:
    listed = []
    for row, score in findings.outliers[: room.records // 2]:
        source, split, label, _ = findings.entries[row]
        listed.append((row, (source, split, label, score), (f"{score:.2f}", split, label, source)))
    lead = "The score is how many times as far from its neighbours a record is as the usual one. Rare is not wrong."
    blocks = _shown(records, ("source", "split", "label", "score"), listed, room)
    return _section("outliers", lead, len(listed), findings, blocks)


def _section(kind: str, lead: str, count: int, findings: AuditFindings, blocks: list[Block]) -> Section:
    total = findings.counts.get(kind, 0)
    more = f" These are the first {count:,} of {total:,}." if count < total else ""
    return Section(TITLES[kind], [Text(lead + more), *blocks] if blocks else [])


def _shown(
    records: VersionRecords,
    header: Sequence[str],
    listed: Sequence[tuple[int, Sequence[object], Sequence[object]]],
    room: _Room,
) -> list[Block]:
    """The records at some rows, each of which comes with its cells and its caption."""
    if not listed:
        return []
    values, layout = dict(records.each(np.array([row for row, _, _ in listed]))), records.manifest.layout
    exhibits = [Exhibit(values[row], cells, caption, room.side) for row, cells, caption in listed]
    return [modality_of(layout).show(layout, header, exhibits)]
