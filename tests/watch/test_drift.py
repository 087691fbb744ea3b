"""A batch that is unlike what the model learnt from is told, and one that is like it is not."""

import shutil

import numpy as np
import pytest
from support.backbones import tiny_dinov2
from support.data import write_photos
from support.payments import payments, write_rows

from shardmill.storage.store import Store
from shardmill.watch.drift import drift_of
from shardmill.watch.measures import FEATURES, Measure
from shardmill.watch.reference import Reference
from shardmill.watch.report import watch_section
from shardmill.watch.summaries import summaries

AMOUNT, RARE, KIND = Measure("amount"), Measure("rare"), Measure("kind", ("'a'", "'b'", "'c'"))


def drawn(rng, count):
    return {
        AMOUNT: np.where(rng.random(count) < 0.1, np.nan, rng.normal(100, 10, count)),
        RARE: (rng.random(count) < 0.01).astype(float),
        KIND: rng.choice(3, count, p=[0.7, 0.29, 0.01]),
        FEATURES: rng.normal(size=(count, 24)) * np.arange(1, 25),
    }


def reference_of(rng, records):
    return Reference.from_bytes(Reference.of(drawn(rng, records), drawn(rng, records // 4)).to_bytes())


@pytest.mark.parametrize("records", [100, 5000])
@pytest.mark.parametrize("items", [20, 200, 5000])
def test_chance_alone_seldom_raises_an_alarm(records, items):
    rng, alarms = np.random.default_rng(items), 0
    for _ in range(20):
        reference = reference_of(rng, records)
        alarms += sum(bool(drift_of(reference.counted(drawn(rng, items)), reference).message) for _ in range(5))
    assert alarms <= 2


@pytest.mark.parametrize(
    ("measure", "change", "items", "words"),
    [
        (AMOUNT, lambda values: values / 1000, 20, "amount is below 55"),
        (AMOUNT, lambda values: values + 10, 500, "amount is "),
        (AMOUNT, lambda values: values * np.nan, 20, "amount is empty for 100% of it, against 10%"),
        (
            RARE,
            lambda values: (np.arange(len(values)) % 5 == 0) * 1.0,
            500,
            "rare is above 0 for 20% of it, against 1%",
        ),
        (KIND, lambda values: values * 0 + 1, 20, "kind is 'b' for 100% of it, against 29%"),
        (FEATURES, lambda values: values + 40 * (np.arange(24) < 2), 30, "the backbone sees other things"),
    ],
)
def test_a_change_is_named(measure, change, items, words):
    rng = np.random.default_rng(0)
    reference, batch = reference_of(rng, 20_000), drawn(rng, items)
    assert words in drift_of(reference.counted(batch | {measure: change(batch[measure])}), reference).message


def test_values_that_became_empty_are_not_told_as_a_rise_of_the_others():
    values = np.arange(900.0) % 3
    reference = Reference.of({AMOUNT: values}, {AMOUNT: values})
    found = drift_of(reference.counted({AMOUNT: np.where(values == 0, np.nan, values)}), reference)
    assert "amount is empty for 33% of it, against 0%" in found.message


def test_a_small_shift_is_measured_and_is_no_alarm_however_many_items_show_it():
    rng = np.random.default_rng(0)
    reference, batch = reference_of(rng, 20_000), drawn(rng, 50_000)
    found = drift_of(reference.counted(batch | {AMOUNT: batch[AMOUNT] + 2}), reference)
    assert found.message is None
    assert found.score == pytest.approx(0.16, abs=0.04)  # 50% against 58% are below the old median.


def codes(result):
    return [warning["code"] for warning in result["warnings"]]


@pytest.mark.slow
def test_scheduled_scoring_tells_a_drift_once_and_its_end_and_keeps_summaries(mill, tmp_path, monkeypatch):
    events = []
    monkeypatch.setattr("shardmill.orchestration.watching.announce", lambda event, *_: events.append(event))
    run = mill.run(write_rows(tmp_path / "payments.csv", payments(1500)), train__model="table")["run"]
    rows = payments(400, seed=1)
    usual, few = write_rows(tmp_path / "usual.csv", rows), write_rows(tmp_path / "few.csv", rows[:5])
    thousands = write_rows(tmp_path / "thousands.csv", [row | {"amount": row["amount"] / 1000} for row in rows])

    results = [mill.predict(file) for file in (usual, thousands, thousands, few)]
    assert [codes(result) for result in results] == [[], ["drift"], ["drift"], []]
    assert "amount is below" in results[1]["warnings"][0]["message"]
    assert events == ["shardmill.drift.detected"]
    mill.predict(usual)
    assert events == ["shardmill.drift.detected", "shardmill.drift.cleared"]
    assert codes(mill.predict(split="train")) == []

    dataset = Store(mill.store).dataset("d")
    works = [summary.work for summary in summaries(dataset, 2)]
    assert [(work.items, bool(work.alarm)) for work in works] == [(400, 0), (400, 1), (400, 1), (5, 0), (400, 0)]
    assert works[0].right == pytest.approx(sum(one["probability"] for one in results[0]["predictions"]), abs=0.01)
    assert [block.caption.split()[0] for block in watch_section(dataset).blocks[:3]] == ["Items", "Drift:", "Accuracy"]

    dataset.run_folder(run).write("reference.npz", b"cut short")
    assert codes(mill.predict(thousands)) == ["drift"]
    dataset.run_folder(run).delete(["reference.npz"])
    shutil.rmtree(dataset.folder.url("shards"))
    assert codes(mill.predict(thousands)) == ["not_watched"]


@pytest.mark.slow
@pytest.mark.parametrize("backbone", [False, True])
def test_photos_of_something_else_are_a_drift(mill, tmp_path, backbone):
    model = str(tiny_dinov2(tmp_path / "backbone")) if backbone else "softmax"
    mill.run(write_photos(tmp_path / "photos", range(150)), train__model=model, train__epochs=2)
    assert "drift" not in codes(mill.predict(write_photos(tmp_path / "like", range(200, 220))))
    others = write_photos(tmp_path / "others", range(200, 220), looks_like="blue")
    (message,) = (one["message"] for one in mill.predict(others)["warnings"] if one["code"] == "drift")
    assert ("the backbone sees" in message) == backbone


def test_a_few_values_beyond_all_that_was_learnt_are_told():
    rng = np.random.default_rng(0)
    reference, items = reference_of(rng, 5000), drawn(rng, 4000)
    items[AMOUNT][:260] = -9999
    assert "amount is below" in drift_of(reference.counted(items), reference).message
