"""What Spark leaves beside a table's present rows."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.surveys import lay_out, read

from shardmill.errors import DataError


def delta_table(folder, commits):
    log = {f"_delta_log/{at:020}.json": "\n".join(map(json.dumps, actions)) for at, actions in commits.items()}
    lay_out(folder, files=log)
    for number, name in enumerate(["old.parquet", "new 1.parquet", "uncommitted.parquet"]):
        pq.write_table(pa.table({"x": [number] * 3}), folder / name)
    return folder


def test_only_the_present_state_of_a_delta_table_is_read(tmp_path):
    overwrite = [{"add": {"path": "new%201.parquet"}}, {"remove": {"path": "old.parquet"}}]
    found = read(delta_table(tmp_path, {0: [{"add": {"path": "old.parquet"}}], 1: overwrite}))
    assert [record["x"] for record in found.records] == [1, 1, 1]
    assert {"old.parquet", "uncommitted.parquet"} <= found.skipped
    assert not found.survey.warnings


@pytest.mark.parametrize(
    "commits",
    [
        {7: [{"add": {"path": "old.parquet"}}]},
        {0: [{"add": {"path": "old.parquet", "deletionVector": {"cardinality": 1}}}]},
        {0: [{"add": {}}]},
    ],
)
def test_a_delta_table_whose_state_cannot_be_told_is_refused(tmp_path, commits):
    with pytest.raises(DataError, match="Export it as plain Parquet"):
        read(delta_table(tmp_path, commits))


def test_the_files_of_unfinished_tasks_are_skipped(tmp_path):
    found = read(lay_out(tmp_path, files={"part-0.csv": "x,y\n1,2\n", "_temporary/0/part-0.csv": "x,y\n3,4\n"}))
    assert ([record["x"] for record in found.records], found.skipped) == ([1], {"_temporary/0/part-0.csv"})
