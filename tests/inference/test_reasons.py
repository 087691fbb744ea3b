"""What drives a model, and the reasons for each of its answers, on labels whose make-up is known."""

import csv
from pathlib import Path

import numpy as np
import pytest
from support.data import write_photos, write_table

import shardmill
from shardmill.errors import ConfigError

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.mark.slow
def test_importance_and_effects_are_those_of_the_sum_that_made_the_label(mill, tmp_path):
    rng = np.random.default_rng(0)
    strong, weak, noise = rng.normal(size=(3, 1500)).round(3)
    city = rng.choice(["$Oslo$", "東京"], 1500)
    price = 100 + 10 * strong - 3 * weak + 12 * (city == "東京")
    result = mill.run(write_table(tmp_path / "t.csv", noise=noise, weak=weak, city=city, strong=strong, label=price))
    importance = {one["column"]: one["score"] for one in result["importance"]}
    assert list(importance) == ["strong", "city", "weak", "noise"]
    # A shuffle adds an error of the term's deviation times the root of 2.
    np.testing.assert_allclose(list(importance.values()), np.array([10, 6, 3, 0]) * 2**0.5, atol=1.5)
    assert "The effect of strong" in (page := Path(result["report"]).read_text()) and "The effect of city" in page

    rows = {"noise": [2, 0], "weak": [2, None], "city": ["$Oslo$", "東京"], "strong": [1.5, -1]}
    first, second = mill.predict(write_table(tmp_path / "new.csv", **rows), explain=True)["predictions"]
    assert first["reasons"][0]["column"] == "strong" and first["reasons"][0]["value"] == 1.5
    effects = {one["column"]: one["effect"] for one in first["reasons"]}
    np.testing.assert_allclose([effects[name] for name in rows], [0, -6, -6, 15], atol=2)
    usual = [one["value"] - sum(reason["effect"] for reason in one["reasons"]) for one in (first, second)]
    assert usual[0] == pytest.approx(usual[1], abs=0.02) and usual[0] == pytest.approx(price.mean(), abs=3)
    assert {"column": "weak", "value": None}.items() <= next(
        r for r in second["reasons"] if r["column"] == "weak"
    ).items()

    mill.predict(tmp_path / "new.csv", explain=True, output=str(tmp_path / "out.csv"))
    cells = [row["reasons"] for row in csv.DictReader((tmp_path / "out.csv").read_text().splitlines())]
    assert cells[0].startswith("strong=1.5 (+1")
    alone = shardmill.load_model("d", mill.store).predict(
        {name: values[:1] for name, values in rows.items()}, explain=True
    )
    assert alone["reasons"][0].as_py()[:14] == cells[0][:14]


@pytest.mark.slow
def test_a_reason_is_about_the_class_that_is_answered(mill, tmp_path):
    rng = np.random.default_rng(0)
    size, noise = rng.normal(size=(2, 400)).round(3)
    labels = np.where(size + rng.normal(0, 0.3, 400) > 0, "large", "small")
    mill.run(write_table(tmp_path / "t.csv", noise=noise, size=size, label=labels), train__model="table")
    answers = mill.predict(write_table(tmp_path / "new.csv", noise=[0, 0], size=[2, -2]), explain=True)["predictions"]
    assert [(one["class"], one["reasons"][0]["column"]) for one in answers] == [("large", "size"), ("small", "size")]
    assert all(0.35 < one["reasons"][0]["effect"] < 0.65 for one in answers)


def test_a_model_without_columns_has_no_reasons(mill, tmp_path):
    result = mill.run(write_photos(tmp_path / "p", range(10)), train__model="softmax", train__epochs=1)
    assert not result["importance"]
    with pytest.raises(ConfigError, match="--explain is for models of tables"):
        mill.predict(tmp_path / "p", explain=True)
