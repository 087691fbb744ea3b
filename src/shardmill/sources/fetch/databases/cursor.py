"""Fetch only a database's newer rows, on top of the snapshot that the dataset's latest version was made from.

    rows.parquet   the last fetch, which a dry run or a stopped ingest may have left unpublished
    .base          the published snapshot, while that is another
    .published     which version that is

With any other version, as one that another machine has published, all rows are fetched.
"""

from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.config.resolve import cache_dir
from shardmill.records.checksums import key_of
from shardmill.schema.settings import Config
from shardmill.storage.local import explained
from shardmill.storage.manifest import Manifest

SNAPSHOT, BASE, _PUBLISHED = "rows.parquet", ".base", ".published"


class Cut(NamedTuple):
    """The `highest` value of the `cursor` in a snapshot. The earlier rows are kept, and the later ones fetched."""

    cursor: str
    highest: pa.Scalar

    def earlier(self, rows: pa.Table | pa.RecordBatch) -> pa.Table | pa.RecordBatch:
        """Those below it."""
        return rows.filter(pc.less(rows[self.cursor], self.highest))

    def later(self, rows: pa.Table | pa.RecordBatch) -> pa.Table | pa.RecordBatch:
        """Those from it on, and those that have no cursor."""
        return rows.filter(pc.greater_equal(rows[self.cursor], self.highest).fill_null(True))

    def why_to_fetch_all(
        self, was: pa.Table, now: pa.Table, id_name: str | None, is_key: bool, count: int
    ) -> str | None:
        """Why the rows that are later `now` cannot be added to the snapshot that `was`. Only a key replaces a row.

        Together they must come to the database's `count`, or rows have come or gone unseen by the cursor.
        """
        earlier = self.earlier(was)
        again = pc.sum(pc.is_in(earlier[id_name].drop_null(), now[id_name]), min_count=0).as_py() if id_name else 0
        if again and not is_key:
            return f"A new row has an earlier one's {id_name}, and may be its edit"
        if (merged := len(earlier) - again + len(now)) != count:
            return f"There are {count:,} rows, and {self.cursor} accounts for {merged:,}"
        return None


def published_snapshot(file: Path, latest: Manifest | None) -> Path | None:
    """The snapshot that the `latest` version was made from, if it is `file` or lies beside it."""
    note = file.with_name(_PUBLISHED)
    if not (latest and note.exists() and note.read_bytes() == _key_of(latest)):
        return None
    return next(filter(Path.exists, [file.with_name(BASE), file]), None)


def note_published(folder: str, latest: Manifest, config: Config) -> None:
    """Let the next fetch go on from the snapshot in the `folder` that a source was read from, if it has one."""
    file = Path(folder, SNAPSHOT)
    if config.source.cursor and file.is_relative_to(cache_dir(config)) and file.exists():
        with explained("write", str(file.parent)):
            file.with_name(BASE).unlink(missing_ok=True)
            file.with_name(_PUBLISHED).write_bytes(_key_of(latest))


def highest_of(cursors: pa.ChunkedArray, snapshot: Path) -> pa.Scalar:
    """Where the next fetch begins. A time that lay in the future is a slip, and would hide all rows until then."""
    if not pa.types.is_integer(cursors.type):
        fetched = pa.scalar(datetime.fromtimestamp(snapshot.stat().st_mtime, UTC)).cast(cursors.type, safe=False)
        cursors = cursors.filter(pc.less_equal(cursors, fetched))
    return pc.max(cursors)


def _key_of(version: Manifest) -> bytes:
    return key_of(version.version, version.created, [shard.checksum for shard in version.shards]).encode()
