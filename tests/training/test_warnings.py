from pathlib import Path

import numpy as np
import pytest
from support.data import write, write_photos

from shardmill.cli import summaries


def messages(result, code):
    return [notice["message"] for notice in result["warnings"] if notice["code"] == code]


@pytest.mark.slow
def test_a_leak_and_unused_settings_are_named_in_the_json_the_report_the_summary_and_predict(mill, tmp_path):
    rng = np.random.default_rng(0)
    rows = [f"{rng.normal() + died:.3f},{['yes', 'no'][died]},{1 - died}" for died in rng.integers(0, 2, 200)]
    source = write(tmp_path / "t.csv", "\n".join(["age,alive,survived", *rows]))
    unused = {"train__augment": ["flip"], "train__image_size": 8, "train__unfreeze": 2}
    result = mill.run(source, source__label="survived", train__epochs=3, train__include=["alive"], **unused)
    (leak,) = messages(result, "label_leak")
    assert "column alive" in leak
    named = [message.split()[0] for message in messages(result, "unused_setting")]
    assert sorted(named) == ["train.augment", "train.image_size", "train.unfreeze"]
    assert summaries.run(result)[-1] == f"Warning: {leak}"
    assert summaries.with_hint(summaries.run(result), "A hint")[-1] == f"Warning: {leak}"
    report = Path(result["report"]).read_text()
    assert report.index(leak) < report.index("<h2>Run ")
    assert messages(mill.predict(source), "label_leak") == [leak]

    mended = mill.retrain(source, train__epochs=1, train__exclude=["alive"], retrain__warm_start=True)["train"]
    assert not messages(mended, "label_leak")
    assert "It starts afresh" in " ".join(mended["notes"])


@pytest.mark.slow
def test_the_time_is_no_input_unless_it_is_included_and_neither_it_nor_a_constant_drifts(mill, tmp_path):
    def arrived(count):
        rows = [f"{day // 3}.5,{day * 7 % 10},0.1,{day * 7 % 10 * 2 + day % 3}.5" for day in range(count)]
        return write(tmp_path / "t.csv", "\n".join(["day,x,rate,y", *rows]) + "\n")

    settings = {"source__label": "y", "split__time": "day", "train__epochs": 1, "quality__drift": "fail"}
    result = mill.run(arrived(210), train__class_weights="balanced", **settings)
    assert "day (split.time)" in " ".join(result["notes"])
    assert messages(result, "unused_setting") == ["train.class_weights has no effect: the task is regression."]
    assert "split.time" not in " ".join(mill.run(arrived(990), train__include=["day"], **settings)["notes"])


def test_a_split_of_classes_that_were_never_trained_on_gets_a_reason_and_no_score(mill, tmp_path):
    write_photos(tmp_path / "p/train", range(20))
    write_photos(tmp_path / "p/test", range(5), ["blue"])
    result = mill.retrain(tmp_path / "p", train__model="softmax", train__epochs=1)
    assert ("test" in result["train"]["metrics"], list(result["verdict"]["scores"])) == (False, ["validation"])
    assert "No class of the test split, such as blue, has a train record" in messages(result["train"], "no_score")[0]


def test_copies_of_train_records_are_left_out_of_the_scores(mill, tmp_path):
    write_photos(tmp_path / "p/train", range(20))
    write_photos(tmp_path / "p/test", range(17, 25))
    result = mill.run(tmp_path / "p", train__model="softmax", train__epochs=1, split__validation=0)
    assert result["scored"] == {"test": {"records": 10, "left_out": 6}}
    assert messages(result, "trained_on")[0].startswith("6 of the 16 test records are left out")
