"""The user's own step, `source.transform`."""

import pickle
import subprocess
import sys

import pytest
from support.data import write
from support.tables import read_table, write_parquet

from shardmill.errors import ConfigError

TABLE = "n,day,zip,paid,label\n" + "".join(f"{n},1970-01-0{n + 1},00{n},true,{'ab'[n % 2]}\n" for n in range(6))


def step(folder, body):
    write(folder / "steps.py", f"import pyarrow as pa\nimport pyarrow.compute as pc\ndef tidy(t):\n    return {body}\n")
    return "steps:tidy"


def read(folder, body, text=TABLE, **settings):
    return read_table(write(folder / "t.csv", text), transform=step(folder, body), **settings)


def test_the_function_gets_numbers_and_dates_and_no_column_of_ours(tmp_path):
    found = read(tmp_path, "pa.table({'types': [str(t.schema.types)] * len(t), 'label': t['label']})")
    assert found.rows[0]["types"] == (
        "[DataType(int64), TimestampType(timestamp[us]), DataType(string), DataType(bool), DataType(string)]"
    )


def test_a_function_that_changes_nothing_changes_no_byte(tmp_path):
    assert read(tmp_path, "t").batches[0].bodies == read_table(tmp_path / "t.csv").batches[0].bodies


@pytest.mark.parametrize(
    "then", ["", ".select(['n'])", ".rename_columns(['n', 'b', 'c', 'd', 'label'])", ".sort_by([('n', 'descending')])"]
)
def test_rows_that_are_left_out_are_counted_and_the_rest_keep_their_lines(tmp_path, then):
    found = read(tmp_path, f"t.filter(pc.field('n').isin([1, 2, 5])){then}")
    assert dict(zip(found.column("n"), found.sources, strict=True)) == {1: "t.csv:3", 2: "t.csv:4", 5: "t.csv:7"}
    assert (found.dropped, found.rejects) == (3, {})


def test_it_may_make_the_label_and_the_split(tmp_path):
    made = "{'n': t['n'], 'big': pc.greater(t['n'], 3), 'split': pc.if_else(pc.less(t['n'], 1), 'test', 'train')}"
    found = read(tmp_path, f"pa.table({made})", label="big")
    assert (found.labels[3:], found.splits[:2]) == (["false", "true", "true"], ["test", "train"])


def test_source_types_holds_for_the_columns_that_it_gets(tmp_path):
    found = read(tmp_path, "t.filter(pc.field('n') > 3)", TABLE + "many,,,,a\n", types={"n": "int"})
    assert (found.column("n"), found.dropped, list(found.rejects)) == ([4, 5], 4, ["t.csv:8"])


def test_declared_classes_come_by_name(tmp_path):
    metadata = {"huggingface": '{"info": {"features": {"label": {"names": ["no", "yes"], "_type": "ClassLabel"}}}}'}
    path = write_parquet(tmp_path / "t.parquet", {"x": [1, 2], "label": [1, 0]}, metadata)
    assert read_table(path, transform=step(tmp_path, "t")).labels == ["yes", "no"]


def test_an_edit_takes_effect_in_the_same_process_and_is_told(tmp_path):
    earlier = read(tmp_path, "t").survey.reading
    assert "edited" not in read(tmp_path, "t", earlier=earlier).notes
    edited = "t.set_column(2, 'zip', t['zip'].cast('int64'))"
    found = read(tmp_path, edited, earlier=earlier)
    assert (found.rows[1]["zip"], "steps:tidy has been edited" in found.notes) == (1, True)
    assert "transform_changed" in read(tmp_path, edited, earlier=earlier, needs_labels=False).warnings


def test_a_worker_needs_no_copy_of_the_module(tmp_path):
    survey = read(tmp_path, "t.slice(4)").survey
    (tmp_path / "steps.py").unlink()
    script = "import pickle, sys; reader, parts = pickle.load(sys.stdin.buffer); *_, rows = reader.read(parts, None)"
    job = pickle.dumps((survey.reader, list(survey.parts)))
    output = subprocess.check_output([sys.executable, "-c", f"{script}; print(rows.positions)"], input=job)
    assert output.strip() == b"[6 7]"


def test_at_predict_the_label_is_null_and_each_row_left_out_is_named(tmp_path):
    body = "t.filter(pc.field('n') > 0).select(['n', 'zip', 'label'])"
    earlier = read(tmp_path, body).survey.reading
    found = read(tmp_path, body, "n,zip\n0,1\n1,2\n", earlier=earlier, needs_labels=False)
    assert (found.rows, found.rejects) == ([{"n": 1, "zip": "2"}], {"t.csv:2": "left out by source.transform"})


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("t['absent']", "steps:tidy on t.csv failed in line 4: KeyError"),
        ("None", "steps:tidy on t.csv returned NoneType"),
        ("pa.concat_tables([t, t])", "made 12 rows"),
        ("t t", "cannot load steps:tidy .SyntaxError"),
    ],
)
def test_its_error_names_the_function_and_the_part(tmp_path, body, message):
    with pytest.raises(ConfigError, match=message):
        read(tmp_path, body)


def test_an_ingest_counts_the_dropped_rows_and_converts_again_after_an_edit(mill, tmp_path):
    path = write(tmp_path / "t.csv", TABLE)
    settings = {"source__transform": step(tmp_path, "t.filter(pc.field('n') > 0)"), "split__test": 0}
    first = mill.ingest(path, **settings)
    assert (first["dropped"], first["skipped"], len(mill.records())) == (1, 0, 5)
    again = mill.ingest(path)
    assert (again["changed"], again["dropped"]) == (False, 1)
    step(tmp_path, "t.filter(pc.field('n') > 1)")
    edited = mill.ingest(path)
    assert (edited["version"], edited["dropped"], "has been edited" in " ".join(edited["notes"])) == (2, 2, True)


def test_rows_keep_their_splits_when_a_new_or_edited_function_changes_their_values(mill, tmp_path):
    path = write(tmp_path / "t.csv", "n,note,label\n" + "".join(f"{n},x{n},{'ab'[n % 2]}\n" for n in range(100)))
    mill.ingest(path)
    splits = {record["n"]: record["split"] for record in mill.records()}
    for factor, then in ((1000, ""), (-1000, ""), (7000, ".drop_columns('note')")):
        mill.ingest(
            path, source__transform=step(tmp_path, f"t.set_column(0, 'n', pc.multiply(t['n'], {factor})){then}")
        )
        assert {record["n"] / factor: record["split"] for record in mill.records()} == splits
        assert not mill.ingest(path)["changed"]


def test_rows_keep_their_splits_when_the_function_is_removed(mill, tmp_path):
    path = write(tmp_path / "t.csv", "n,label\n" + "".join(f"{n},{'ab'[n % 2]}\n" for n in range(1, 100)))
    mill.ingest(path, source__transform=step(tmp_path, "t.set_column(0, 'n', pc.negate(t['n']))"))
    splits = {-record["n"]: record["split"] for record in mill.records()}
    mill.ingest(path, source__transform="")
    assert {record["n"]: record["split"] for record in mill.records()} == splits
    assert not mill.ingest(path)["changed"]


@pytest.mark.slow
def test_predict_applies_it_to_raw_rows(mill, tmp_path):
    rows = "".join(f"{n}:{'up' if n % 2 else 'down'},{'ab'[n % 2]}\n" for n in range(200))
    body = "t.set_column(0, 'way', pc.replace_substring_regex(t['code'], '.*:', '')).filter(pc.field('way') != 'x')"
    mill.run(write(tmp_path / "t.csv", f"code,label\n{rows}"), source__transform=step(tmp_path, body))
    result = mill.predict(write(tmp_path / "new.csv", "code\n900:x\n901:down\n902:up\n"))
    assert [(found["source"][-9:], found["class"]) for found in result["predictions"]] == [
        ("new.csv:3", "a"),
        ("new.csv:4", "b"),
    ]
    assert [reject["reason"] for reject in result["rejected"]] == ["left out by source.transform"]
    step(tmp_path, body.replace("'x'", "'y'"))
    assert "transform_changed" in [warning["code"] for warning in mill.predict(tmp_path / "new.csv")["warnings"]]
