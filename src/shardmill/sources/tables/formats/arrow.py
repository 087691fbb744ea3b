"""Arrow's own files: Feather, and the streams that Hugging Face's `save_to_disk` writes."""

import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardmill.errors import DataError
from shardmill.sources.base import Problem
from shardmill.sources.files.streams import open_data
from shardmill.sources.parts import Part
from shardmill.sources.tables.formats.parquet import class_labels, class_labels_in
from shardmill.sources.tables.frames import FRAME_ROWS, FileStart, Frame, TableFormat, columns_of

_FILE, _STREAM = b"ARROW1", b"\xff\xff\xff\xff"
_END = _STREAM + bytes(4)


@dataclass(frozen=True)
class ArrowFile(TableFormat):
    """Arrow files, whose columns bring their types. A file is one part, and is read a batch at a time.

    A part's `detail` may hold Hugging Face's features, which overrule those in the file, as they do for that library.
    """

    named = re.compile(r"\.(arrows?|feather|ipc)$", re.IGNORECASE)

    @classmethod
    def recognises(cls, start: FileStart) -> bool:
        return start.head.startswith(_FILE) or bool(start.head.startswith(_STREAM) and cls.named.search(start.path))

    def frames(self, part: Part) -> Iterator[Frame | Problem]:
        row, saved = part.first, class_labels_in(json.loads(part.detail or "{}"))
        try:
            for batch in self._batches(part):
                batch.validate(full=True)
                for start in range(0, len(batch), FRAME_ROWS):
                    some = pa.Table.from_batches([batch.slice(start, FRAME_ROWS)])
                    yield Frame(columns_of(some), np.arange(len(some)) + row, class_labels(batch.schema) | saved)
                    row += len(some)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise DataError(f"{self.folder.url(part.name)} is not a sound Arrow file: {error}") from error

    def _batches(self, part: Part) -> Iterator[pa.RecordBatch]:
        with open_data(self.folder, part, self.limits) as opened:
            stream = opened if opened.seekable() else io.BytesIO(opened.read())
            is_file = stream.read(len(_FILE)) == _FILE
            stream.seek(max(0, stream.seek(0, io.SEEK_END) - len(_END)))
            if not is_file and stream.read() != _END:  # Cut between two batches, it would read as a shorter one.
                raise OSError("it lacks its end")
            stream.seek(0)
            if is_file:
                reader = pa.ipc.open_file(stream)
                yield from map(reader.get_batch, range(reader.num_record_batches))
            else:
                yield from pa.ipc.open_stream(stream)
