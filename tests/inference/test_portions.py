"""Input that is scored in portions gives the answers and warnings of one, and a stopped run keeps its portions."""

import csv
import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.data import write, write_table

import shardmill
from shardmill.errors import DataError
from shardmill.inference import portions
from shardmill.inference.output import csv_lines
from shardmill.reports.values import inert

FILES, ROWS = 40, 120


def rows(count, seed, first=0, shift=0):
    rng = np.random.default_rng(seed)
    return {
        "id": range(first, first + count),
        "a": (rng.normal(size=count) + shift).round(3).tolist(),
        "kind": rng.choice(["new", "newer"] if shift else ["p", "q"], count),
    }


@pytest.fixture(scope="module")
def trained(tmp_path_factory, mill_at):
    home, columns = tmp_path_factory.mktemp("portions"), rows(400, 0)
    mill = mill_at(home / "store")
    mill.run(write_table(home / "t.csv", **columns, label=np.where(np.array(columns["a"]) > 0, "up", "down")))
    return mill


@pytest.fixture
def folder(tmp_path):
    """Its last three quarters have drifted, and one row of it is ragged."""
    for at in range(FILES):
        write_table(tmp_path / f"in/{at:02}.csv", **rows(ROWS, at, at * ROWS, 2 * (at >= FILES // 4)))
    write(tmp_path / "in/20.csv", (tmp_path / "in/20.csv").read_text() + "1,2,3,4\n")
    return tmp_path / "in"


@pytest.mark.slow
@pytest.mark.parametrize("small_bytes", [0, 10**9], ids=["workers", "threads"])
def test_portions_give_what_one_pass_gives(trained, folder, tmp_path, monkeypatch, small_bytes):
    monkeypatch.setattr(portions, "_SMALL_BYTES", small_bytes)
    with pytest.warns() as caught:
        whole = shardmill.load_model("d", trained.store).predict(folder, skip_rejected=True)
    result = trained.predict(folder, output=str(tmp_path / "out.parquet"))
    found = pq.read_table(tmp_path / "out.parquet")
    assert found["id"].to_pylist() == [*map(str, range(FILES * ROWS))]
    assert found.drop_columns("probability").equals(whole.drop_columns("probability"))
    np.testing.assert_allclose(found["probability"], whole["probability"], atol=2e-6)
    assert [one["code"] for one in result["warnings"]] == ["unseen_values", "label_leak", "drift", "rejected"]
    assert ["{code}: {message}".format(**one) for one in result["warnings"]] == [str(one.message) for one in caught]


@pytest.mark.slow
def test_a_stopped_run_scores_only_what_is_left_or_has_changed(trained, folder, tmp_path, monkeypatch):
    scored, score, is_broken = [], portions._score, True

    def watched(question, portion, *rest):
        if (first := portion.given[0].parts[0].path) == "32.csv" and is_broken:
            raise DataError("The disk is gone.")
        scored.append(first)
        return score(question, portion, *rest)

    monkeypatch.setattr(portions, "_score", watched)
    with pytest.raises(DataError, match="gone"):
        trained.predict(folder, output=str(tmp_path / "out.csv"))
    assert (sorted(scored), (tmp_path / "out.csv").exists()) == (["00.csv", "16.csv"], False)

    is_broken, scored[:] = False, []
    write_table(folder / "03.csv", **rows(ROWS, 3, 3 * ROWS, shift=-9))
    resumed = trained.predict(folder)
    assert sorted(scored) == ["00.csv", "32.csv"]
    assert resumed == trained.predict(folder)
    assert len(scored) == 5, "A run that has ended leaves nothing."


def test_a_csv_is_what_pythons_own_writer_gives():
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice(list('a1.e=+-@\t\r\n ",é'), rng.integers(5))) for _ in range(4000)]
    numbers = (rng.normal(size=4000) * 10.0 ** rng.integers(-8, 22, 4000)).round(7)
    numbers[:6] = 0, -0.0, 1, np.inf, 1e-4, 1e16
    columns = {"=text": [None, *texts[1:]], "number": [*numbers[:-1].tolist(), None], "whole": [None, -3] * 2000}
    expected = io.StringIO()
    cells = [columns, *zip(*columns.values(), strict=True)]
    csv.writer(expected).writerows([inert(cell) if isinstance(cell, str) else cell for cell in row] for row in cells)
    table = pa.table(columns)
    assert "".join(csv_lines([table[:10], table[10:]])) == expected.getvalue()
