"""What Spark leaves beside a table's present rows."""

import json

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from support.surveys import lay_out, read

from shardmill.errors import DataError


def delta_table(folder):
    write_deltalake(folder, pa.table({"x": [0] * 3, "city": ["Oslo"] * 3}), partition_by="city")
    write_deltalake(
        folder, pa.table({"x": [1, 2], "city": ["São Paulo", "50% b"]}), mode="overwrite", partition_by="city"
    )
    return folder


@pytest.mark.parametrize("cleaned_up", [False, True])
def test_only_the_present_state_of_a_delta_table_is_read(tmp_path, cleaned_up):
    delta_table(tmp_path)
    if cleaned_up:
        DeltaTable(tmp_path).create_checkpoint()
        (tmp_path / f"_delta_log/{0:020}.json").unlink()
    found = read(tmp_path)
    assert sorted((record["x"], record["city"]) for record in found.records) == [(1, "São Paulo"), (2, "50% b")]
    assert any(name.startswith("city=Oslo/") for name in found.skipped) and not found.survey.warnings


@pytest.mark.parametrize("fault", ["lost commit", "lost file", "deleted rows"])
def test_a_delta_table_whose_state_cannot_be_told_is_refused(tmp_path, fault):
    log = delta_table(tmp_path) / "_delta_log"
    if fault == "lost commit":
        (log / f"{0:020}.json").unlink()
    elif fault == "lost file":
        next(tmp_path.glob("city=50*/*")).unlink()
    else:
        added = next(one for one in map(json.loads, (log / f"{1:020}.json").read_text().splitlines()) if "add" in one)
        vector = {"storageType": "u", "pathOrInlineDv": "0" * 20, "offset": 1, "sizeInBytes": 34, "cardinality": 1}
        features = dict.fromkeys(("readerFeatures", "writerFeatures"), ("deletionVectors",))
        actions = [
            {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7} | features},
            {"remove": {"path": added["add"]["path"], "dataChange": True}},
            {"add": added["add"] | {"deletionVector": vector}},
        ]
        (log / f"{2:020}.json").write_text("\n".join(map(json.dumps, actions)))
    with pytest.raises(DataError, match="Export it as plain Parquet"):
        read(tmp_path)


def test_the_files_of_unfinished_tasks_are_skipped(tmp_path):
    found = read(lay_out(tmp_path, files={"part-0.csv": "x,y\n1,2\n", "_temporary/0/part-0.csv": "x,y\n3,4\n"}))
    assert ([record["x"] for record in found.records], found.skipped) == ([1], {"_temporary/0/part-0.csv"})
