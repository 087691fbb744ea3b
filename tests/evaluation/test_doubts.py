"""Changes that a new test split cannot show, since it has changed with them. None may promote a worse model."""

import numpy as np
import pytest
from support.data import write
from support.worlds import as_csv

from shardmill.errors import ChangeError, ConfigError
from shardmill.ingest.erasure import erase_past
from shardmill.storage.store import Store

pytestmark = [pytest.mark.without_exports, pytest.mark.slow]

QUICK = {"train__model": "table", "train__epochs": 6, "train__learning_rate": 0.03}
SWAPPED = {"c1": "c2", "c2": "c1"}


def rows(count, seed, renamed=()):
    """Six classes, around the corners of a hexagon."""
    rng = np.random.default_rng(seed)
    classes = rng.integers(6, size=count)
    points = np.stack([np.cos(classes * np.pi / 3), np.sin(classes * np.pi / 3)], 1) + rng.normal(0, 0.2, (count, 2))
    labels = [dict(renamed).get(f"c{at}", f"c{at}") for at in classes]
    return [{"a": a, "b": b, "label": label} for (a, b), label in zip(points.round(4).tolist(), labels, strict=True)]


@pytest.fixture
def export(tmp_path):
    return lambda name, some: write(tmp_path / "t" / name, as_csv(some)).parent


def test_swapped_or_lost_classes_wait_and_mended_labels_do_not(mill, export):
    noisy = [row | {"label": f"c{at % 6}"} if at % 5 == 0 else row for at, row in enumerate(rows(1200, 0))]
    mill.retrain(export("1.csv", noisy), **QUICK)
    assert not mill.retrain(export("1.csv", rows(1200, 0)))["waits"]
    swapped = mill.retrain(export("1.csv", rows(1200, 0, SWAPPED)))
    assert swapped["waits"] and "relabelled records the model in use has accuracy 0" in swapped["reason"]
    source = export("1.csv", [row for row in rows(1200, 0) if row["label"] != "c2"])
    lost = mill.retrain(source)
    assert lost["waits"] and "none are left: c2." in lost["reason"]
    assert mill.retrain(source, accept=True)["promoted"]


def test_a_wait_outlasts_the_last_sound_month_and_comes_back_with_a_rollback(mill, export):
    export("0.csv", rows(500, 0))
    first = mill.retrain(source := export("1.csv", rows(500, 1)), **QUICK)["train"]["run"]
    for month in (2, 3):
        (source / f"{month - 2}.csv").unlink()
        assert mill.retrain(export(f"{month}.csv", rows(500, month, SWAPPED)))["waits"]
    assert mill.retrain(source, accept=True)["promoted"]
    mill.cli("promote", first)
    assert mill.retrain(export("4.csv", rows(30, 4, SWAPPED)))["waits"]


def test_a_swap_waits_also_with_a_new_seed_and_in_a_new_export(mill, export):
    mill.retrain(export("1.csv", rows(900, 0)), **QUICK)
    reseeded = mill.retrain(export("1.csv", rows(900, 0, SWAPPED)), split__seed=1)
    assert reseeded["waits"] and "Most records of c1, c2 have other labels" in reseeded["reason"]
    replaced = mill.retrain(export("1.csv", rows(900, 1, SWAPPED)))
    assert replaced["waits"] and "takes most 'c1' for 'c2', and the reverse" in replaced["reason"]


def test_a_changed_world_is_accepted_while_some_old_records_remain(mill, export):
    turned = {f"c{at}": f"c{(at + 1) % 6}" for at in range(6)}
    mill.retrain(export("1.csv", rows(1200, 0)), **QUICK)
    source = export("1.csv", rows(1200, 0)[:300] + rows(900, 1, turned))
    assert mill.retrain(source)["waits"]
    assert mill.retrain(source, accept=True)["promoted"]


def test_a_refusal_can_be_accepted_after_more_rows_have_come(mill, export):
    mill.retrain(export("1.csv", [row | {"c": at % 3} for at, row in enumerate(rows(400, 0))]), **QUICK)
    settings = {"quality__allow_schema_change": True}
    assert "--accept" in mill.retrain(export("1.csv", rows(400, 0)), **settings)["reason"]
    assert mill.retrain(export("2.csv", rows(10, 1)), accept=True, **settings)["promoted"]


def test_an_accepted_loss_of_a_column_lets_no_swap_in(mill, export):
    numbered = [{"id": f"k{at}"} for at in range(600)]
    before = [id | row | {"c": at % 3} for at, (id, row) in enumerate(zip(numbered, rows(600, 0), strict=True))]
    mill.retrain(export("1.csv", before), **QUICK)
    source = export("1.csv", [id | row for id, row in zip(numbered, rows(600, 0, SWAPPED), strict=True)])
    with pytest.raises(ChangeError, match="the feature c is gone"):
        mill.retrain(source)
    assert mill.retrain(source, accept=True)["waits"]


def test_new_tags_on_old_rows_go_through_and_swapped_ones_wait(mill, export):
    def tagged(names):
        values = np.random.default_rng(0).normal(size=(900, 6)).round(3)
        tags = ["|".join(name for name, x in zip(names, row, strict=False) if x > 0.3) for row in values]
        some = [dict(zip("abcdef", row, strict=True)) | {"tags": one} for row, one in zip(values, tags, strict=True)]
        return export("1.csv", some)

    mill.retrain(tagged("pqrs"), source__label="tags", source__task="multilabel", **QUICK | {"train__epochs": 20})
    grown = mill.retrain(tagged("pqrstu"))
    assert not grown["waits"], grown["reason"]
    assert "Most records of p, q have other labels" in mill.retrain(tagged("qprstu"))["reason"]


def test_a_pool_that_gets_its_labels_does_not_wait(mill, export):
    export("unlabelled.csv", [{"a": row["a"], "b": row["b"]} for row in rows(1000, 1)])
    mill.retrain(source := export("train.csv", rows(400, 0)), **QUICK)
    (source / "unlabelled.csv").unlink()
    assert not mill.retrain(export("train.csv", rows(400, 0) + rows(1000, 1)))["waits"]


def test_new_groups_are_not_taken_for_wrong_labels(mill, export):
    rng = np.random.default_rng(0)
    patients = rng.normal(size=(260, 12))
    ill = patients[:, 0] + patients[:, 1] * patients[:, 2] + rng.normal(size=260) * 0.7 > 0
    visits = [
        {"patient": f"p{at}", **dict(zip("abcdefghijkl", values.round(3), strict=True)), "label": "ny"[int(ill[at])]}
        for at in range(260)
        for values in patients[at] + rng.normal(size=(10, 12)) * 0.25
    ]
    mill.retrain(export("1.csv", visits[:2000]), split__group="patient", **QUICK)
    assert "look wrong" not in mill.retrain(export("2.csv", visits[2000:]))["reason"]


def test_the_refusal_of_an_experiment_accepts_no_later_batch(mill, export):
    source = export("1.csv", rows(600, 0))
    mill.retrain(source, **QUICK)
    assert not mill.retrain(source, train__exclude=["a"])["promoted"]
    assert mill.retrain(export("2.csv", rows(1200, 1, SWAPPED)), accept=True)["waits"]


def test_after_a_reshuffle_a_few_fair_records_do_not_decide_alone(mill, export):
    def reshuffled(seed):
        some = np.random.default_rng(seed).permutation(rows(600, 0)).tolist()
        export("test.csv", some[:60])
        return export("train.csv", some[60:])

    mill.retrain(reshuffled(0), **QUICK)
    weak = mill.retrain(reshuffled(1), train__exclude=["b"])
    assert weak["verdict"]["scores"]["test"]["records"] < 20
    assert not weak["promoted"] and weak["verdict"]["scores"]["candidate's test"]["candidate"] < 0.75
    assert "has trained on all but" in weak["verdict"]["warnings"][0]["message"]


def test_rows_that_may_be_known_in_another_form_get_no_warm_start(mill, export):
    mill.retrain(export("1.csv", rows(300, 0)), retrain__warm_start=True, **QUICK)
    moved = [row | {"a": row["a"] + 0.001, "b": row["b"] + 0.001} for row in rows(300, 0)]
    assert mill.retrain(export("1.csv", moved))["train"]["trained_since"] == 2


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_rollback_revokes_an_accepted_unit_also_after_gc(mill, export, by_hand):
    def priced(count, seed, unit):
        values = np.random.default_rng(seed).normal(size=(count, 2)).round(3)
        return [{"a": a + 3 * (unit > 1), "b": b, "label": round((100 + 9 * a + 5 * b) * unit, 1)} for a, b in values]

    first = mill.retrain(export("1.csv", priced(600, 0, 1)), **QUICK)["train"]["run"]
    with pytest.raises(ChangeError, match="unit"):
        mill.retrain(source := export("2.csv", priced(600, 1, 100)))
    if by_hand:
        mill.cli("ingest", source, "--name", "d", "--accept", "--direct")
        mill.cli("promote", mill.cli("train", "d", "--like", first, "--direct")["run"])
    else:
        assert mill.retrain(source, accept=True)["promoted"]
    mill.cli("promote", first)
    if not by_hand:
        assert "To use its model again, run `shardmill promote d-v2-" in mill.retrain(source)["reason"]
    assert mill.retrain(export("3.csv", priced(30, 2, 100)))["waits"]
    mill.cli("gc", "--keep", "1")
    assert mill.retrain(export("4.csv", priced(30, 3, 100)))["waits"]


def test_a_shift_in_the_classes_shares_does_not_wait(mill, export):
    rng = np.random.default_rng(0)

    def month(share):
        leaves = rng.random(25_000) < share
        values = (rng.normal(size=(len(leaves), 4)) + 0.55 * leaves[:, None]).round(4)
        labels = np.where(leaves, "leave", "stay")
        some = [dict(zip("abcd", row, strict=True), label=one) for row, one in zip(values, labels, strict=True)]
        return export("1.csv", some)

    mill.retrain(month(0.27), train__model="table", train__epochs=3)
    shifted = mill.retrain(month(0.33))
    assert not shifted["waits"], shifted["reason"]


def test_gc_spares_the_run_with_which_a_wait_began(mill, export):
    turned = {f"c{at}": f"c{(at + 3) % 6}" for at in range(6)}
    mill.retrain(export("1.csv", rows(900, 0)), **QUICK)
    first = mill.retrain(export("2.csv", rows(90, 1, turned)))
    second = mill.retrain(export("3.csv", rows(2500, 2)))
    third = mill.retrain(export("4.csv", rows(500, 3)))
    assert first["waits"] and second["waits"] and third["waits"]
    assert mill.cli("gc", "--keep", "1")["datasets"][0]["runs"] == [second["train"]["run"]]
    assert "of 90 new labels look wrong" in mill.retrain(export("5.csv", rows(50, 4)))["reason"]


def test_an_erasure_does_not_answer_a_wait(mill, export):
    turned = {f"c{at}": f"c{(at + 3) % 6}" for at in range(6)}
    mill.retrain(export("1.csv", rows(900, 0)), **QUICK)
    first = mill.retrain(export("2.csv", rows(90, 1, turned)))
    assert first["waits"] and mill.retrain(export("2.csv", rows(90, 1, turned)[10:]))["waits"]
    dataset = Store(mill.store).dataset("d")
    with pytest.raises(ConfigError, match=f"the verdict on {first['train']['run']} waits for you"):
        erase_past(mill.config(), dataset, dry_run=False)
    assert not mill.retrain(export("2.csv", rows(90, 1)[10:]))["waits"]
    assert first["train"]["run"] in erase_past(mill.config(), dataset, dry_run=False).runs


def test_the_label_that_a_checked_one_replaces_is_no_input(mill, export):
    def read(result):
        return {one["column"] for one in result["train"]["importance"]}

    def checked(count):
        return [row | {"first": "c0" if at % 10 == 0 else row["label"]} for at, row in enumerate(rows(count, 0))]

    unchecked = [{name: row[name] for name in ("a", "b", "first")} for row in checked(600)]
    mill.retrain(export("1.csv", unchecked), source__label="first", **QUICK)
    assert read(mill.retrain(source := export("1.csv", checked(600)), source__label="label")) == {"a", "b"}
    assert read(mill.retrain(export("1.csv", checked(600)[:590]))) == {"a", "b"}
    assert read(mill.retrain(source, train__include=["first"])) == {"a", "b", "first"}
