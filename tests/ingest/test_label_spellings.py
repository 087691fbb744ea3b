"""A table of labels beside files, as one program or another has saved it."""

from collections import Counter

import pytest
from support.data import write, write_photos

RESAVED = [
    (["0", "1"], ["0.0", "1.0"]),
    (["0.0", "1.0"], ["0", "1"]),
    (["-1", "1"], ["-1.00", "1.00"]),
    (["False", "True"], ["FALSE", "TRUE"]),
]


def labelled(folder, labels):
    write_photos(folder, range(len(labels)), ["img"])
    write(folder / "labels.csv", "image,label\n" + "".join(f"img/{n}.png,{label}\n" for n, label in enumerate(labels)))
    return folder


def counts(mill):
    return Counter(mill.open().classes[record["label"]] for record in mill.records())


@pytest.mark.parametrize(("first", "second"), RESAVED)
def test_two_spellings_in_one_table_are_one_class(mill, tmp_path, first, second):
    mill.ingest(labelled(tmp_path / "p", first * 10 + second * 5))
    assert list(counts(mill).values()) == [15, 15]


@pytest.mark.parametrize(("first", "second"), RESAVED)
def test_a_table_that_is_saved_again_changes_nothing(mill, tmp_path, first, second):
    mill.ingest(labelled(tmp_path / "p", first * 15))
    assert not mill.ingest(labelled(tmp_path / "p", second * 15))["changed"]
    assert counts(mill) == dict.fromkeys(first, 15)


@pytest.mark.parametrize(
    ("codes", "settings"),
    [
        (["250", "250.0", "250.1"], {}),
        (["1", "1.0", "beta"], {}),
        (["1", "1.0"], {"source__types": {"label": "string"}}),
    ],
)
def test_codes_stay_apart(mill, tmp_path, codes, settings):
    mill.ingest(labelled(tmp_path / "p", codes * 10), source__task="classification", **settings)
    assert counts(mill) == dict.fromkeys(codes, 10)


def test_a_rename_holds_for_every_spelling(mill, tmp_path):
    mill.ingest(labelled(tmp_path / "p", ["0", "1", "0.0", "1.0"] * 8), source__rename={"0.0": "no", "1": "yes"})
    assert counts(mill) == {"no": 16, "yes": 16}


@pytest.mark.slow
def test_a_model_is_scored_alike_on_either_spelling(mill, tmp_path):
    mill.run(labelled(tmp_path / "p", ["0", "1"] * 15), train__model="softmax", train__epochs=1)
    folders = labelled(tmp_path / "a", ["0", "1"] * 20), labelled(tmp_path / "b", ["0.0", "1.0"] * 20)
    plain, resaved = (mill.cli("evaluate", "d", folder) for folder in folders)
    assert resaved["metrics"] == plain["metrics"]
