"""Files that are too new put a deployment's ingest off, but not for ever."""

import importlib
import os
import time

import pytest
from support.data import write

import shardmill
from shardmill.errors import ChangeError, DataError
from shardmill.ingest.read import deferral


@pytest.fixture
def deployed(monkeypatch):
    def deploy(settle_seconds=60, is_scheduled=True):
        scan, predict = (importlib.import_module(f"shardmill.tasks.{name}") for name in ("scan", "predict"))
        for task in (scan, predict):
            monkeypatch.setattr(task, "settle_seconds", lambda config: settle_seconds)
        monkeypatch.setattr(scan, "is_scheduled", lambda: is_scheduled)

    return deploy


@pytest.fixture
def export(tmp_path):
    def written(number, unit=1, is_settled=True):
        rows = (f"{n},{(60.5 + n % 23) * unit},{'ab'[n % 2]}\n" for n in range(number * 100, number * 100 + 100))
        file = write(tmp_path / f"s/part-{number}.csv", "n,kg,label\n" + "".join(rows))
        if is_settled:
            os.utime(file, (1, 1))
        return file

    return written


@pytest.fixture
def ingest(mill, export, deployed, tmp_path):
    for number in range(4):
        export(number)
    mill.ingest(tmp_path / "s")
    deployed()
    return lambda **settings: mill.ingest(tmp_path / "s", **settings)


@pytest.fixture
def much_later(monkeypatch):
    return lambda: monkeypatch.setattr(deferral, "_PATIENCE", 0)


def test_a_rolling_window_is_published_though_one_file_is_always_new(mill, ingest, export, much_later):
    export(0).unlink()
    export(4)
    export(5, is_settled=False)
    assert [ingest()["changed"] for _ in range(2)] == [False, False]
    much_later()
    assert ingest()["waiting"] == 1 and {record["n"] for record in mill.records()} == set(range(100, 500))


def test_a_fault_does_not_hide_behind_a_file_that_is_always_new(ingest, export, much_later):
    export(4, unit=1000)
    export(5, is_settled=False)
    assert not ingest()["changed"]
    much_later()
    with pytest.raises(ChangeError, match="Has its unit changed"):
        ingest()
    assert ingest(accept=True)["changed"]


def test_a_file_that_keeps_changing_does_not_lose_its_records(mill, ingest, export, much_later):
    export(3, is_settled=False)
    assert not ingest()["changed"]
    much_later()
    with pytest.raises(DataError, match=r"part-3\.csv had changed again"):
        ingest()
    assert len(mill.records()) == 400


def test_an_ingest_that_finds_no_change_ends_the_wait(ingest, export, much_later):
    export(3, is_settled=False)
    ingest()
    export(3)
    ingest()
    much_later()
    export(0).unlink()
    export(4, is_settled=False)
    assert not ingest()["changed"]


def test_a_run_that_no_schedule_started_waits_for_an_upload(mill, ingest, export, deployed):
    deployed(settle_seconds=1, is_scheduled=False)
    export(4, is_settled=False)
    assert ingest()["waiting"] == 0 and len(mill.records()) == 500


def test_scoring_waits_for_a_file_and_leaves_out_one_that_still_grows(mill, export, deployed, tmp_path, monkeypatch):
    mill.run(export(0), train__model="table", train__epochs=1)
    export(1, is_settled=False)
    growing = export(2, is_settled=False)
    deployed()
    with monkeypatch.context() as patch:
        sleep = time.sleep
        patch.setattr(time, "sleep", lambda seconds: export(1) if seconds == 60 else sleep(seconds))
        result = shardmill.flows.predict(mill.config(predict__inputs=[str(tmp_path / "s")]))
    assert (result["count"], result["rejected"]) == (200, [{"source": growing.name, "reason": "is still arriving"}])
    monkeypatch.setattr(time, "sleep", lambda seconds: seconds == 60 or sleep(seconds))
    with pytest.raises(DataError, match=r"part-2\.csv is still arriving"):
        shardmill.flows.predict(mill.config(predict__inputs=[str(growing)]))
