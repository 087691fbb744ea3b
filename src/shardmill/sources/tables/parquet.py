"""Parquet files, in parts of whole row groups."""

import contextlib
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardmill.errors import DataError
from shardmill.sources.base import Problem
from shardmill.sources.parts import PART_BYTES, Part
from shardmill.sources.streams import open_data
from shardmill.sources.tables.frames import FileStart, Frame, TableFormat, columns_of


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
                yield pq.ParquetFile(stream if stream.seekable() else io.BytesIO(stream.read()), buffer_size=1 << 20)
            except (pa.ArrowException, OSError) as error:
                raise DataError(f"{self.folder.url(file.name)} is not a sound Parquet file: {error}") from error

    def cut(self, file: Part) -> list[Part]:
        """A part's `detail` lists its row groups."""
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

    def frames(self, part: Part) -> Iterator[Frame | Problem]:
        groups, row = [int(group) for group in part.detail.split()], part.first
        with self._opened(part) as parquet:
            rows = sum(parquet.metadata.row_group(group).num_rows for group in groups)
            step = min(65536, max(1, PART_BYTES * rows // max(1, part.stop)))
            for batch in parquet.iter_batches(step, groups, use_threads=False):
                yield Frame(columns_of(pa.Table.from_batches([batch])), np.arange(len(batch)) + row)
                row += len(batch)
