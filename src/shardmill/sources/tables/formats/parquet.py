"""Parquet files, in parts of whole row groups."""

import contextlib
import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardmill.errors import DataError
from shardmill.schema.names import plain, unused_name
from shardmill.sources.base import Problem
from shardmill.sources.columns.evidence import Evidence
from shardmill.sources.files.streams import open_data
from shardmill.sources.parts import PART_BYTES, Part
from shardmill.sources.tables.frames import FRAME_ROWS, FileStart, Frame, TableFormat, columns_of

KEY_METADATA = b"shardmill.key"
"""In a file's metadata, it names the column of a database's primary key."""


@dataclass(frozen=True)
class Parquet(TableFormat):
    """Parquet files, whose columns bring their types."""

    named = re.compile(r"\.(parquet|pq)$", re.IGNORECASE)

    @classmethod
    def recognises(cls, start: FileStart) -> bool:
        return start.head.startswith(b"PAR1")

    @contextlib.contextmanager
    def _opened(self, file: Part) -> Iterator[pq.ParquetFile]:
        with open_data(self.folder, file, self.limits) as stream:
            try:  # The footer is read first, so a compressed file has to be unpacked whole.
                source = stream if stream.seekable() else io.BytesIO(stream.read())
                # As nanoseconds, Spark's INT96 dates would wrap around outside the years 1677 to 2262.
                yield pq.ParquetFile(source, buffer_size=1 << 20, coerce_int96_timestamp_unit="us")
            except (pa.ArrowException, OSError) as error:
                raise DataError(f"{self.folder.url(file.name)} is not a sound Parquet file: {error}") from error

    def cut(self, file: Part) -> list[Part]:
        """Parts of whole row groups. A part's `detail` lists its row groups."""
        with self._opened(file) as parquet:
            groups = [parquet.metadata.row_group(at) for at in range(parquet.num_row_groups)]
        parts, chosen, first, size = [], [], 1, 0
        for at, group in enumerate(groups):
            chosen.append(at)
            size += group.total_byte_size
            if size >= PART_BYTES or at == len(groups) - 1:
                parts.append(file._replace(stop=size, first=first, detail=" ".join(map(str, chosen))))
                first += sum(groups[taken].num_rows for taken in chosen)
                chosen, size = [], 0
        return parts

    def unwritten(self, part: Part) -> list[str]:
        with self._opened(part) as parquet, contextlib.suppress(KeyError, TypeError, ValueError):
            indexes = json.loads((parquet.schema_arrow.metadata or {})[b"pandas"])["index_columns"]
            return [plain(str(one["name"])) for one in indexes if isinstance(one, dict) and one["name"]]
        return []

    def frames(self, part: Part) -> Iterator[Frame | Problem]:
        groups, row = [int(group) for group in part.detail.split()], part.first
        with self._opened(part) as parquet:
            rows = sum(parquet.metadata.row_group(group).num_rows for group in groups)
            step = min(FRAME_ROWS, max(1, PART_BYTES * rows // max(1, part.stop)))
            classes = class_labels(parquet.schema_arrow)
            if key := (parquet.schema_arrow.metadata or {}).get(KEY_METADATA):
                classes[plain(key.decode())] = Evidence(is_key=True)
            for batch in parquet.iter_batches(step, groups, use_threads=False):
                columns = columns_of(pa.Table.from_batches([batch]))
                yield Frame(columns, np.arange(len(batch)) + row, classes)
                row += len(batch)


def class_labels(schema: pa.Schema) -> dict[str, Evidence]:
    """The class names of each column that Hugging Face's metadata declares as a ClassLabel."""
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
    except (KeyError, TypeError, ValueError):
        return {}
    return class_labels_in(features)


def class_labels_in(features: object) -> dict[str, Evidence]:
    """The same, from the `features` of that metadata."""
    return {name: Evidence(classes=names) for name, names in _class_names(features, "")}


def _class_names(features: object, prefix: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    for name, feature in features.items() if isinstance(features, dict) else ():
        if isinstance(feature, list) and feature:  # A list of classes is declared as [...], or as a Sequence of them.
            feature = feature[0]
        elif isinstance(feature, dict) and "_type" in feature:
            feature = feature.get("feature", feature)
        if not isinstance(feature, dict):
            continue
        if feature.get("_type") == "ClassLabel" and isinstance(feature.get("names"), list):
            yield plain(prefix + name), _distinct([str(name) for name in feature["names"]])
        elif "_type" not in feature:  # A struct, whose fields are columns.
            yield from _class_names(feature, f"{prefix}{name}.")


def _distinct(names: list[str]) -> tuple[str, ...]:
    """Two classes may share a name, as ImageNet's two cranes do, and must not become one."""
    seen: set[str] = set()
    for at, name in enumerate(names):
        names[at] = unused_name(name, names) if name in seen else name
        seen.add(name)
    return tuple(names)
