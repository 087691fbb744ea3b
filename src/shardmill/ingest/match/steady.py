"""Remember the rows that leave a table by its *steady* columns, so that they are known when they come back.

If the rows that stay have new row numbers, or are a day older, so will those that return. Their contents as a whole
would then pass for new, and a train row could land in the test split.
"""

import numpy as np
import pyarrow as pa

from shardmill.ingest.match.cells import as_one_table, cells_of_items, cells_of_records
from shardmill.ingest.match.recognise import Recognition
from shardmill.ingest.read.items import Items
from shardmill.ingest.read.scan import Scan
from shardmill.records.hashes import row_hashes
from shardmill.schema.reading import Column
from shardmill.schema.splits import UNLABELLED
from shardmill.versions.history import WITHDRAWN, History, rows_of

_SAMPLE = 1000
_NEARLY_ALL = 0.99


def removed_by_steady_columns(scan: Scan, items: Items, known: Recognition) -> History:
    """What the history gains. It is nothing, unless those columns tell the rows apart."""
    old = scan.old
    if not len(known.relinked) or not len(removed := known.matching.removed()):
        return History()
    removed = removed[old.split[removed] != UNLABELLED]
    if not len(removed) or not (steady := _steady_columns(scan, items, known)):
        return History()
    hashes = np.empty(len(removed), np.uint64)
    for places, table in cells_of_records(scan, removed):
        hashes[places] = _hashes(table, steady)
    withdrawn = rows_of(WITHDRAWN, content=hashes, identity=old.identity[removed], split=old.split[removed])
    return History(withdrawn, schemas=(steady,)) if _are_distinct(hashes) else History()


def _steady_columns(scan: Scan, items: Items, known: Recognition) -> tuple[Column, ...]:
    assert scan.parent
    some = known.relinked[:: len(known.relinked) // _SAMPLE + 1]
    was = as_one_table(cells_of_records(scan, known.matching.matched[some]))
    now = as_one_table(cells_of_items(scan, items, some))
    shared = [one for one in scan.parent.reading.columns if one.feature in scan.survey.layout.body]
    steady = tuple(one for one in shared if np.mean(_hashes(was, (one,)) == _hashes(now, (one,))) >= _NEARLY_ALL)
    return steady if steady and _are_distinct(_hashes(was, steady)) else ()


def _hashes(table: pa.Table, columns: tuple[Column, ...]) -> np.ndarray:
    features = [one.feature for one in columns]
    return row_hashes(features, {one.name: table[one.name] for one in features})


def _are_distinct(hashes: np.ndarray) -> bool:
    return len(np.unique(hashes)) >= _NEARLY_ALL * len(hashes)
