"""Survey and read a table in this process, as an ingest's workers do, and give its rows as plain values."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardmill.config.load import load_config
from shardmill.records.decode import decode_bodies
from shardmill.schema.reading import Reading
from shardmill.schema.splits import ALL_SPLITS, NO_SPLIT
from shardmill.sources.base import Batch, Survey
from support.surveys import surveyed


@dataclass
class Read:
    """A survey, and a list with an entry for each of its rows."""

    survey: Survey
    batches: list[Batch]
    rows: list[dict]
    sources: list[str]
    labels: list
    splits: list[str | None]
    rejects: dict[str, str]
    dropped: int

    def column(self, name):
        return [row[name] for row in self.rows]

    @property
    def notes(self):
        return " ".join(self.survey.notes)

    @property
    def warnings(self):
        return {warning.code: warning.message for warning in self.survey.warnings}


def read_table(path, earlier=None, former=(), needs_labels=True, **settings):
    """Settings are those of [source], or written with `__` for the dot."""
    flags = {key.replace("__", ".") if "__" in key else f"source.{key}": value for key, value in settings.items()}
    config = load_config(None, {"source.uri": str(path), "code_dir": str(path.parent)} | flags)
    _, survey = surveyed(path, config, needs_labels, earlier_reading=earlier or Reading(), former_schemas=former)
    read, parts = Read(survey, [], [], [], [], [], {}, 0), list(survey.parts)
    problems = list(survey.problems)
    for batch in survey.reader.read(parts, lambda contents: np.zeros(len(contents), bool)):
        if not isinstance(batch, Batch):
            problems.append(batch[1])
            continue
        origins, count = [parts[at] for at in batch.part], len(batch.positions)
        own = [NO_SPLIT] * count if batch.splits is None else batch.splits.tolist()
        read.batches.append(batch)
        read.rows += decode_bodies(batch.bodies, survey.layout.body).to_pylist()
        read.sources += [f"{part.name}:{position}" for part, position in zip(origins, batch.positions, strict=True)]
        read.labels += [None] * count if batch.labels is None else batch.labels.to_pylist()
        for part, split in zip(origins, own, strict=True):
            read.splits.append((*ALL_SPLITS, None)[part.split if split == NO_SPLIT else split])
    read.rejects = {problem.source: problem.reason for problem in problems if problem.reason}
    read.dropped = sum(problem.dropped for problem in problems)
    return read


def write_parquet(path, columns, metadata=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns).replace_schema_metadata(metadata), path, **options)
    return path
