"""A table of labels and groups beside files, as one program or another has saved it."""

from collections import Counter
from pathlib import Path

import pytest
from support.data import write, write_photos

from shardmill.errors import DataError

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
        (["1", "500", "1.000"], {}),
        (["1", "1.0"], {"source__types": {"label": "string"}}),
    ],
)
def test_codes_stay_apart(mill, tmp_path, codes, settings):
    mill.ingest(labelled(tmp_path / "p", codes * 10), source__task="classification", **settings)
    assert counts(mill) == dict.fromkeys(codes, 10)


def test_a_rename_holds_for_every_spelling(mill, tmp_path):
    mill.ingest(labelled(tmp_path / "p", ["0", "1", "0.0", "1.0"] * 8), source__rename={"0.0": "no", "1": "yes"})
    assert counts(mill) == {"no": 16, "yes": 16}


def test_a_rename_may_keep_two_spellings_apart(mill, tmp_path):
    mill.ingest(labelled(tmp_path / "p", ["1", "1.0"] * 8), source__rename={"1": "a", "1.0": "b"})
    assert counts(mill) == {"a": 8, "b": 8}


def test_among_words_two_spellings_of_a_number_stop(mill, tmp_path):
    with pytest.raises(DataError, match="1 and 1.0 differ only in their zeros"):
        mill.ingest(labelled(tmp_path / "p", ["1", "1.0", "other"] * 8))


@pytest.mark.parametrize(
    ("header", "row", "settings", "classes"),
    [
        ("filename,class,xmin,ymin,xmax,ymax", "{},{},1,1,5,5", {}, ["1", "2"]),
        ("ImageId,ClassId,EncodedPixels", "{},{},1 20", {"source__format": "rle_columns"}, ["background", "1", "2"]),
        ("image,tags", "{},7 {}", {"source__label": "tags", "source__task": "multilabel"}, ["1", "2", "7"]),
    ],
    ids=["boxes", "run lengths", "tags"],
)
def test_so_it_is_for_annotations(mill, tmp_path, header, row, settings, classes):
    folder = write_photos(tmp_path / "p", range(40), ["img"])
    for labels in (["1", "2"] * 15 + ["1.0", "2.0"] * 5, ["1.0", "2.0"] * 20):
        rows = [row.format(f"img/{n}.png", label) for n, label in enumerate(labels)]
        write(folder / "labels.csv", "\n".join([header, *rows]))
        assert mill.ingest(folder, **settings)["classes"] == classes


@pytest.mark.parametrize("at_once", [False, True])
def test_labels_that_have_lost_their_zeros_stop(mill, tmp_path, at_once):
    if not at_once:
        mill.ingest(labelled(tmp_path / "p", ["01", "02"] * 10))
    folder = labelled(tmp_path / "p", ["01", "02"] * 10 + ["1", "2"] * 5)
    with pytest.raises(DataError, match=r'source.rename=.*1.*"01".*2.*"02"'):
        mill.ingest(folder)
    mill.ingest(folder, source__rename={"1": "01", "2": "02"})
    assert counts(mill) == {"01": 15, "02": 15}


@pytest.mark.parametrize(("odd_one", "spelling"), [("19", "{}.0"), ("unknown-19", "{}.0"), ("19", "{:03}")])
def test_a_group_stays_together_in_either_spelling(mill, tmp_path, odd_one, spelling):
    patients = [*map(str, range(19)), odd_one] * 2 + [spelling.format(n) for n in range(19)]
    folder = write_photos(tmp_path / "p", range(len(patients)), ["img"])
    rows = [f"img/{n}.png,{patient},{'abc'[n % 3]}" for n, patient in enumerate(patients)]
    write(folder / "labels.csv", "\n".join(["image,patient,label", *rows]))
    mill.ingest(folder, split__group="patient")
    homes = {(int(Path(record["source"]).stem) % 20, record["split"]) for record in mill.records()}
    assert len(homes) == 20 and len({split for _, split in homes}) == 3


@pytest.mark.slow
def test_a_model_is_scored_alike_on_either_spelling(mill, tmp_path):
    mill.run(labelled(tmp_path / "p", ["0", "1"] * 15), train__model="softmax", train__epochs=1)
    folders = labelled(tmp_path / "a", ["0", "1"] * 20), labelled(tmp_path / "b", ["0.0", "1.0"] * 20)
    plain, resaved = (mill.cli("evaluate", "d", folder) for folder in folders)
    assert resaved["metrics"] == plain["metrics"]


def test_a_group_stays_together_in_either_letter_case(mill, tmp_path):
    def rows(letter, first):
        return "x,patient,label\n" + "".join(f"{first + n},{letter}{n % 30},{'ab'[n % 2]}\n" for n in range(120))

    write(tmp_path / "d/1.csv", rows("P", 0))
    write(tmp_path / "d/2.csv", rows("p", 120))
    mill.ingest(tmp_path / "d", split__group="patient")
    pairs = {(record["patient"].lower(), record["split"]) for record in mill.records()}
    assert (len(pairs), len({split for _, split in pairs})) == (30, 3)


@pytest.mark.parametrize(("before", "after"), ["Pp", "pP", "PP"])
def test_a_withdrawn_group_comes_back_to_its_split_in_either_letter_case(mill, tmp_path, before, after):
    def ingest(*files):
        for letter, groups, first in files:
            rows = "".join(f"{first + n},{letter}{groups[n % 30]},{'ab'[n // 30]}\n" for n in range(60))
            write(tmp_path / f"d/{first}.csv", f"x,patient,label\n{rows}")
        mill.ingest(tmp_path / "d", split__group="patient", accept=True)
        return {record["patient"].lower(): record["split"] for record in mill.records()}

    splits = ingest((before, range(30), 0), (before, range(30, 60), 100))
    (tmp_path / "d/100.csv").unlink()
    assert len(ingest()) == 30
    assert ingest((after, range(30, 60), 200)) == splits
