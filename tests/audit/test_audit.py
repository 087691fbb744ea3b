"""Faults are planted in made-up data, and the audit must name them."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.annotations import write_scenes
from support.backbones import tiny_dinov2
from support.data import write, write_photos
from support.sounds import write_tones

import shardmill


def audit(mill, **settings):
    return shardmill.flows.audit(mill.config(**settings))


def sources(findings):
    return [one["source"] for one in findings]


def table(path, header, rows):
    return write(path, "".join(",".join(map(str, row)) + "\n" for row in [header, *rows]))


def line(at):
    return f"t.csv:{at + 2}"


def measurements(count, seed=0):
    """Rows of four numbers and a class, which the numbers tell."""
    kinds = np.arange(count) % 3
    numbers = np.random.default_rng(seed).normal(size=(count, 4)) + 4 * np.eye(4)[kinds]
    return [[*row.round(4), "abc"[kind]] for row, kind in zip(numbers, kinds, strict=True)]


HEADER = ["w", "x", "y", "z", "label"]


def test_a_table_has_its_wrong_labels_its_near_copy_and_its_wild_row_named(mill, tmp_path):
    rows = measurements(300)
    wrong = range(0, 300, 30)
    for at in wrong:
        rows[at][4] = "b"
    rows[100][3] = 400
    rows.append([round(rows[7][0] + 0.001, 4), *rows[7][1:]])
    mill.ingest(table(tmp_path / "t.csv", HEADER, rows), source__label="label")
    found = mill.cli("audit", "d", "--direct", "-o", "mine.csv")
    top = found["suspect_labels"][: len(wrong)]
    assert set(sources(top)) == set(map(line, wrong))
    assert {(one["label"], one["suggested"]) for one in top} == {("b", "a")}
    scores = [one["score"] for one in found["suspect_labels"]]
    assert scores == sorted(scores, reverse=True) and len(scores) < 15
    assert [set(group["sources"]) for group in found["near_duplicates"]] == [{line(7), line(300)}]
    assert found["outliers"][0]["source"] == line(100) and len(found["outliers"]) <= 3
    with open("mine.csv", encoding="utf-8-sig", newline="") as file:
        assert sources(csv.DictReader(file))[: len(scores)] == sources(found["suspect_labels"])
    assert line(100) in Path(found["report"]).read_text()
    assert "may hold your corrections" in mill.cli("audit", "d", "-o", "mine.csv", code=2)["error"]["message"]


def test_a_number_in_the_wrong_unit_is_suspect(mill, tmp_path):
    rows = [[*row[:4], round(50 + 3 * row[0] - 2 * row[1], 2)] for row in measurements(300)]
    right, rows[17][4] = rows[17][4], rows[17][4] * 1000
    mill.ingest(table(tmp_path / "t.csv", HEADER, rows), source__label="label")
    first = audit(mill)["suspect_labels"][0]
    assert (first["source"], first["suggested"]) == (line(17), pytest.approx(right, abs=3))


def test_texts_have_their_wrong_labels_a_reworded_copy_and_a_foreign_one_named(mill, tmp_path):
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("aeinorst"), 6)) for _ in range(460)]
    topics = {"good": words[:30], "bad": words[30:60]}
    rows = [
        [" ".join(rng.permutation([*rng.choice(topics[name], 8), *rng.choice(words[60:], 22)])), name]
        for name in ["good", "bad"] * 150
    ]
    wrong = range(0, 300, 30)
    for at in wrong:
        rows[at][1] = "bad"
    rows += [[rows[1][0].upper() + " indeed", "bad"], ["Съешь же ещё этих мягких французских булок", "good"]]
    mill.ingest(table(tmp_path / "t.csv", ["text", "label"], rows), source__label="label")
    found = audit(mill)
    assert set(sources(found["suspect_labels"][: len(wrong)])) == set(map(line, wrong))
    assert [set(group["sources"]) for group in found["near_duplicates"]] == [{line(1), line(300)}]
    assert sources(found["outliers"]) == [line(301)]


def test_labels_that_nothing_predicts_are_not_called_wrong(mill, tmp_path):
    labels = np.random.default_rng(1).choice(["a", "b"], 300)
    rows = [[*row[:4], label] for row, label in zip(measurements(300), labels, strict=True)]
    mill.ingest(table(tmp_path / "t.csv", HEADER, rows), source__label="label")
    found = audit(mill)
    assert found["suspect_labels"] == []
    assert any("no better than a guess" in warning["message"] for warning in found["warnings"])


def test_copies_do_not_vouch_for_each_other_and_those_across_splits_come_first(mill, tmp_path):
    rows = measurements(150)
    rows[0][4] = "c"
    table(tmp_path / "s/train.csv", HEADER, rows + [rows[0]] * 7)
    table(tmp_path / "s/test.csv", HEADER, [[round(rows[50][0] + 0.001, 4), *rows[50][1:]], *measurements(9, seed=1)])
    mill.ingest(tmp_path / "s", source__label="label", split__validation=0)
    found = audit(mill)
    assert [(one["label"], one["suggested"]) for one in found["suspect_labels"][:8]] == [("c", "a")] * 8
    leak, copies = found["near_duplicates"]
    assert (leak["sources"], leak["splits"]) == (["train.csv:52", "test.csv:2"], ["train", "test"])
    assert len(copies["sources"]) == 8
    assert [warning["code"] for warning in found["warnings"]] == ["near_leaks"]


def test_boxes_are_searched_and_it_is_said_that_their_labels_are_not_judged(mill, tmp_path):
    write_scenes(tmp_path / "s", "voc", range(12))
    mill.ingest(tmp_path / "s")
    found = audit(mill, train__model=str(tiny_dinov2(tmp_path / "dino")))
    assert (found["suspect_labels"], found["checks"]["near_duplicates"]["done"]) == ([], True)
    assert "judges classes and numbers, and the task is detection" in found["warnings"][0]["message"]


def test_of_recordings_only_exact_copies_are_found_and_it_is_said(mill, tmp_path):
    write_tones(tmp_path / "s", range(6))
    first = min((tmp_path / "s").glob("*/*"))
    shutil.copy(first, first.with_stem("again"))
    mill.ingest(tmp_path / "s")
    found = audit(mill)
    assert [{Path(name).stem for name in group["sources"]} for group in found["near_duplicates"]] == [
        {first.stem, "again"}
    ]
    assert all("cannot look into recordings" in check["detail"] for check in found["checks"].values())


@pytest.mark.slow
@pytest.mark.usefixtures("in_process")
def test_an_audit_and_a_training_share_their_features(mill, tmp_path):
    photos = write_photos(tmp_path / "p", range(25), size=(66, 70))
    (photos / "red/3.png").rename(photos / "green/<b>wrong.png")
    model = str(tiny_dinov2(tmp_path / "dino"))
    mill.ingest(photos)
    found = audit(mill, train__model=model)
    assert (found["embedded"], sources(found["suspect_labels"])) == (50, ["green/<b>wrong.png"])
    page = Path(found["report"]).read_text()
    assert "&lt;b&gt;wrong.png" in page and "data:image/" in page
    assert mill.run(photos, train__model=model, train__epochs=1)["embedded"] == 0
    again = audit(mill)
    assert (again["embedded"], again["suspect_labels"]) == (0, found["suspect_labels"])


def test_gc_frees_a_page_with_its_version_and_never_a_csv(mill, tmp_path):
    mill.ingest(write_photos(tmp_path / "p", range(5)))
    old = audit(mill)
    mill.ingest(write_photos(tmp_path / "p", range(6)))
    new = audit(mill)
    mill.cli("gc", "--keep", 1)
    assert [Path(file).exists() for file in (old["report"], old["csv"], new["report"])] == [False, True, True]
