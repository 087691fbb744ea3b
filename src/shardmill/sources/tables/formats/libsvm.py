"""LibSVM: on each line a label, and `index:value` for each feature that is not 0."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardmill.errors import DataError
from shardmill.sources.base import Problem
from shardmill.sources.files import text_chunks
from shardmill.sources.parts import Part
from shardmill.sources.tables.formats.lines import Lines
from shardmill.sources.tables.frames import FileStart, Frame

_ROW = re.compile(r"[-+\d.e,]+(?:[ \t]+(?:qid|\d+):[-+\d.eE]+)+[ \t]*(#.*)?")
_MOST_FEATURES, _CELLS_AT_ONCE = 10_000, 4_000_000


@dataclass(frozen=True)
class LibSvm(Lines):
    """LibSVM's files. The columns are `label`, `f1`, `f2` and so on, and `qid` if there is one."""

    named = re.compile(r"\.(libsvm|svm(light)?)(\.\w+)?$", re.IGNORECASE)
    untyped = False
    fixed_columns = False
    verbatim = frozenset()
    sparse = True

    @classmethod
    def recognises(cls, start: FileStart) -> bool:
        lines = [line for line in start.lines if not line.startswith("#")]
        return bool(lines) and sum(bool(_ROW.fullmatch(line)) for line in lines) >= max(1, len(lines) / 2)

    def frames(self, part: Part) -> Iterator[Frame | Problem]:
        from sklearn.datasets import load_svmlight_file

        url = self.folder.url(part.name)
        for chunk in self.chunks(part):
            lines, numbers, problems = text_chunks.sound_lines(chunk, part, self.limits)
            yield from problems
            rows = dict(zip(numbers.tolist(), lines.cast(pa.large_binary()).to_pylist(), strict=True))
            if not (rows := {number: line for number, line in rows.items() if line.partition(b"#")[0].strip()}):
                continue
            try:
                cells, labels, queries = load_svmlight_file(
                    io.BytesIO(b"\n".join(rows.values())), zero_based=True, query_id=True
                )
            except (ValueError, OverflowError) as error:
                raise DataError(f"{url} is not sound LibSVM, with one label on each line: {str(error)[:200]}") from None
            if cells.shape[1] > _MOST_FEATURES + 1:
                raise DataError(f"{url} has {cells.shape[1] - 1:,} features, and a table may have {_MOST_FEATURES:,}.")
            is_whole = bool(np.all(np.abs(labels) < 2**53) and np.all(labels % 1 == 0))
            own = {"label": labels.astype(np.int64) if is_whole else labels}
            own |= {"qid": queries} if len(queries) == len(labels) else {}
            first, step, positions = int(0 not in cells.indices), _CELLS_AT_ONCE // cells.shape[1], np.array(list(rows))
            for start in range(0, len(rows), step):
                some = slice(start, start + step)
                features = {f"f{at}": column for at, column in enumerate(cells[some].T.toarray()) if at >= first}
                columns = features | {name: values[some] for name, values in own.items()}
                yield Frame({name: pa.array(values) for name, values in columns.items()}, positions[some])
