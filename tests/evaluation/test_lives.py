"""Retraining that is left alone. `make lives` has longer lives, with events at random."""

import numpy as np
import pytest
from support import worlds
from support.data import write
from support.lives import Life
from support.worlds import as_csv

from shardmill.errors import ChangeError

pytestmark = [pytest.mark.slow, pytest.mark.without_exports]

QUICK = {"train__epochs": 6, "train__learning_rate": 0.02}


def outcomes(rounds):
    assert max(one.regret for one in rounds) <= 0.02, rounds
    return [one.outcome for one in rounds[1:]]


def test_a_table_lives_through_faults_and_real_changes(mill, tmp_path):
    events = {1: "ageing", 2: "grams", 3: "all_in_grams", 4: "leak", 5: "swapped"}
    rounds = Life(mill, worlds.Tickets(tmp_path / "t", 0), tmp_path, QUICK).live(5, events)
    assert outcomes(rounds) == ["promoted", "stopped", "accepted", "promoted", "waits"]
    assert min(one.accuracy for one in rounds) > 0.8


@pytest.mark.parametrize("world", [worlds.Texts, worlds.Photos])
def test_files_live_through_faults_and_a_new_class(mill, tmp_path, world):
    rounds = Life(mill, world(tmp_path / "f", 0), tmp_path).live(3, {1: "stray", 2: "new_class", 3: "swapped"})
    assert outcomes(rounds) == ["stopped", "promoted", "waits"]


def rows(count, seed, flipped=0.0, start=0):
    rng = np.random.default_rng(seed)
    values, luck = rng.normal(size=(count, 2)).round(4), rng.random(count)
    return [
        {
            "at": start + at,
            "a": a,
            "b": b,
            "label": ["no", "yes"][int((a + b > 0) ^ (luck[at] < 0.05) ^ (luck[at] > 1 - flipped))],
        }
        for at, (a, b) in enumerate(values.tolist())
    ]


def test_swapped_labels_in_a_split_by_time_wait_until_they_are_accepted(mill, tmp_path):
    source = write(tmp_path / "t/1.csv", as_csv(rows(600, 0))).parent
    first = mill.retrain(source, split__time="at", **QUICK)
    write(source / "2.csv", as_csv(rows(2000, 1, flipped=1, start=600)))
    for _ in range(2):
        waiting = mill.retrain(source)
        assert (waiting["promoted"], waiting["waits"]) == (False, True)
        assert all(words in waiting["reason"] for words in ("new labels look wrong", "where it had", "--accept"))
    assert (waiting["train"], mill.cli("show", "d")["promoted"]["run"]) == (None, first["train"]["run"])
    accepted = mill.retrain(source, accept=True)
    assert (accepted["promoted"], accepted["waits"], "is accepted" in accepted["reason"]) == (True, False, True)


def test_clean_arrivals_do_not_drown_out_a_batch_that_waits(mill, tmp_path):
    source = write(tmp_path / "t/1.csv", as_csv(rows(1000, 0))).parent
    mill.retrain(source, **QUICK)
    for name, some in (("2", rows(46, 1, flipped=1, start=1000)), ("3", rows(900, 2, start=2000))):
        write(source / f"{name}.csv", as_csv(some))
        result = mill.retrain(source)
        assert (result["waits"], "of 46 new labels look wrong: 2.csv" in result["reason"]) == (True, True)
    write(source / "2.csv", as_csv(rows(46, 1, start=1000)))
    assert mill.retrain(source)["promoted"]


def test_an_acceptance_of_something_else_or_of_nothing_lets_no_wrong_labels_in(mill, tmp_path):
    def with_city(some, blank=False):
        return as_csv([{"city": "" if blank else "xyz"[row["at"] % 3]} | row for row in some])

    source = write(tmp_path / "t/1.csv", with_city(rows(600, 0))).parent
    mill.retrain(source, **QUICK)
    write(source / "2.csv", with_city(rows(900, 1, flipped=1, start=600)))
    assert mill.retrain(source, accept=True)["waits"]
    write(source / "3.csv", with_city(rows(30, 2, start=1500), blank=True))
    result = mill.retrain(source, accept=True)
    assert ("city is empty" in result["ingest"]["accepted"][0], result["waits"]) == (True, True)


def test_a_column_that_new_files_fill_for_one_class_alone_is_left_out(mill, tmp_path):
    source = write(tmp_path / "t/1.csv", as_csv(rows(600, 0))).parent
    mill.retrain(source, **QUICK)
    write(
        source / "2.csv",
        as_csv([{"refund": row["b"] if row["label"] == "yes" else ""} | row for row in rows(200, 1, start=600)]),
    )
    assert mill.retrain(source)["train"]["new_leaks"] == ["refund"]


def test_small_losses_do_not_add_up(mill, tmp_path):
    """Each model sees one column less, and is within the tolerance of the one before."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(3000, 8)).round(3)
    table = [dict(zip("abcdefgh", row, strict=True)) | {"label": "ny"[sum(row) > 0]} for row in values.tolist()]
    source, settings = (
        write(tmp_path / "t.csv", as_csv(table)),
        QUICK | {"retrain__tolerance": 0.14, "split__test": 0.4},
    )
    verdicts = [mill.retrain(source, train__exclude=list("abc"[:count]), **settings) for count in (0, 1, 3)]
    assert [one["promoted"] for one in verdicts] == [True, True, False]
    assert verdicts[2]["reason"].startswith(f"Worse on the earlier test records of {verdicts[0]['train']['run']}")


def test_a_model_is_not_credited_with_rows_that_it_may_have_learnt_by_heart(mill, tmp_path):
    def export(noise):
        rng = np.random.default_rng(0)
        values = rng.normal(size=(500, 60))
        labels = values[:, 0] + rng.normal(size=500) > 0
        table = [{f"c{at}": round(x + noise, 4) for at, x in enumerate(row)} for row in values.tolist()]
        return write(
            tmp_path / "t.csv", as_csv([row | {"label": "ny"[int(y)]} for row, y in zip(table, labels, strict=True)])
        )

    by_heart = {"train__epochs": 25, "train__learning_rate": 0.01, "split__validation": 0, "split__test": 0.3}
    own = mill.retrain(export(0), **by_heart)["train"]["metrics"]["test"]["accuracy"]
    again = mill.retrain(export(0.001))
    assert (again["ingest"]["changes"]["added"], again["waits"]) == (500, True)
    assert "may have trained on these in another form" in again["reason"]
    accepted = mill.retrain(export(0.001), accept=True)
    assert accepted["promoted"], accepted["reason"]
    assert accepted["verdict"]["scores"]["test"]["promoted"] == own < 0.8


def test_a_column_that_gives_the_label_away_is_left_out_until_someone_wants_it(mill, tmp_path):
    def leaks(result):
        return [one["message"] for one in result["train"]["warnings"] if one["code"] == "label_leak"]

    table = [row | {"code": int(row["label"] == "yes")} for row in rows(600, 0)]
    first = mill.retrain(write(tmp_path / "t.csv", as_csv(table)), **QUICK)
    assert (
        "code only restates the label" in leaks(first)[0],
        first["train"]["metrics"]["test"]["accuracy"] < 0.99,
    ) == (True, True)

    table = [row | {"refund": at % 7 + 10 * (row["code"] ^ (at % 50 == 0))} for at, row in enumerate(table)]
    for some in (table[:-20], table):
        result = mill.retrain(write(tmp_path / "t.csv", as_csv(some)))
        assert "refund has come to give the label away, so it is left out" in leaks(result)[1]
    assert not mill.predict(write(tmp_path / "new.csv", "a,b\n1,1\n"))["warnings"]
    assert mill.retrain(tmp_path / "t.csv", accept=True)["train"]["settings"]["train.include"] == ["refund"]
    assert mill.retrain(tmp_path / "t.csv", train__include=["code"])["train"]["metrics"]["test"]["accuracy"] == 1


def test_a_column_that_is_gone_is_accepted_once(mill, tmp_path):
    table = [row | {"c": at % 3} for at, row in enumerate(rows(400, 0))]
    mill.retrain(write(tmp_path / "t.csv", as_csv(table)), **QUICK)
    with pytest.raises(ChangeError, match="the feature c is gone"):
        mill.retrain(write(tmp_path / "t.csv", as_csv(rows(400, 0))))
    assert mill.retrain(tmp_path / "t.csv", accept=True)["promoted"]


def test_a_score_on_three_records_is_too_few_to_tell(mill, tmp_path):
    from shardmill.cli import summaries

    result = mill.retrain(write(tmp_path / "t.csv", as_csv(rows(30, 0))), train__epochs=1)
    assert "on 3 records: too few to tell" in "\n".join(summaries.both(result))
    assert "too few to tell" in result["reason"]
