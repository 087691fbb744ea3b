"""Each target's answers as a table, and where two of them disagree. No model is needed for that."""

import base64
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from support.data import encoded

from shardmill.inference.answers import Columns, Outputs
from shardmill.inference.unseen import UnseenValues
from shardmill.models.profile import Input, Profile
from shardmill.targets.classes import Classes
from shardmill.targets.detection import Detection
from shardmill.targets.number import Number
from shardmill.targets.segmentation import Segmentation
from shardmill.targets.tags import Tags


def box(label, left):
    return {"label": label, "probability": 0.9, "xmin": left, "ymin": 0.0, "xmax": left + 10, "ymax": 10.0}


def mask(columns):
    pixels = np.zeros((10, 100), np.uint8)
    pixels[:, :columns] = 1
    return {"width": 100, "height": 10, "shares": {"a": 0.5}, "mask": base64.b64encode(encoded(pixels)).decode()}


def table_of(target, *answers):
    predictions = [{"source": "x", **answer, "id": None} for answer in answers]
    return pa.concat_tables(Columns(target, "id", labelled=False, probabilities=False).tables([list(predictions)]))


@pytest.mark.parametrize("target", [Number(), Classes(["source", "b", "id"])])
def test_a_table_that_is_made_at_once_has_what_each_answer_has(target):
    outputs = np.random.default_rng(0).dirichlet([0.3] * 3, 5000).astype(np.float32)[:, : target.outputs]
    labels = ["b" if target.classes else 1.5] * 5000
    batch = Outputs(pa.array(map(str, range(5000))), outputs, pa.array([None, "7"] * 2500), labels)
    columns = Columns(target, "id", labelled=True, probabilities=bool(target.classes))
    at_once, by_row = (pa.concat_tables(columns.tables([one])) for one in (batch, columns.predictions(batch)))
    assert at_once.equals(by_row)


def test_a_first_answer_that_is_empty_does_not_decide_the_types():
    boxes = table_of(Detection(["a"]), {"boxes": []}, {"boxes": [box("a", 1.5), box("a", 30.0)]})
    assert (boxes["xmin"].to_pylist(), boxes["label"].to_pylist()) == ([None, 1.5, 30], [None, "a", "a"])
    tags = table_of(Tags(["a"]), *({"tags": given, "probabilities": {"a": 0.7}} for given in ([], ["a"])))
    assert (tags["tags"].to_pylist(), tags["probabilities"].to_pylist()) == ([[], ["a"]], [[], [0.7]])
    [masks] = table_of(Segmentation(["a", "b"]), mask(3)).to_pylist()
    assert (masks["shares"], masks["mask"][:4]) == ([("a", 0.5)], b"\x89PNG")


@pytest.mark.parametrize(
    ("target", "answer", "alike", "unlike", "gap"),
    [
        (Number(), {"value": 10}, {"value": 10.4}, {"value": 8}, 2),
        (Tags(), {"tags": ["a", "b"]}, {"tags": ["b", "a"]}, {"tags": ["a", "c"]}, 2),
        (Detection(), {"boxes": [box("a", 0)]}, {"boxes": [box("a", 2)]}, {"boxes": [box("b", 0), box("a", 6)]}, 3),
        (Detection(), {"boxes": []}, {"boxes": []}, {"boxes": [box("a", 0)]}, 1),
        (Segmentation(), mask(50), mask(53), mask(70), 0.2),
    ],
)
def test_answers_disagree_beyond_small_differences(target, answer, alike, unlike, gap):
    version = SimpleNamespace(statistics={"label": SimpleNamespace(deviation=5)})
    assert [target.disagreement(answer, other, version) for other in (alike, unlike)] == [0, gap]


@pytest.mark.parametrize(
    ("learnt", "usual", "strange"),
    [
        (Input(name="c", role="words", vocabulary=("good", "film")), ["A good new film."] * 9, ["Un bon rôle"] * 9),
        (Input(name="c", role="category", vocabulary=("a", "b")), ["a", "b", "a", "z"], ["a", None]),
        (Input(name="c", role="category", vocabulary=tuple(map(str, range(99)))), ["1", "x"] * 10, ["x"] * 20),
        (Input(name="c", role="number", mean=(4,), deviation=(1,)), [3, 9, 5, None], [4, 4000]),
    ],
)
def test_only_much_of_a_column_being_unknown_is_a_warning(learnt, usual, strange):
    counts = []
    for values in (usual, strange):
        unseen = UnseenValues(Profile(inputs=(learnt,)))
        for value in values:
            unseen.add(pa.table({"c": pa.array([value], pa.array(values).type)}))
        counts.append(len(unseen.warnings))
    assert counts == [0, 1]


def test_unknown_dates_are_shown_as_dates():
    learnt = Input(name="c", role="number", mean=(86_400e6,), deviation=(1e6,))
    unseen = UnseenValues(Profile(inputs=(learnt,)), dates={"c"})
    unseen.add(pa.table({"c": [365 * 86_400 * 10**6, None]}))
    assert "such as 1971-01-01, an empty cell. It learnt dates around 1970-01-02," in unseen.warnings[0].message
