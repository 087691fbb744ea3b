"""Requests that are answered together get what each would get alone, which is what `predict` gives."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.data import write, write_photos
from support.payments import payments, write_rows
from support.servers import file_server

from shardmill.api import limits
from shardmill.api.batch import Answerer, PredictRequest
from shardmill.api.document import openapi_of, page_of
from shardmill.config.resolve import located
from shardmill.errors import TooLargeError
from shardmill.inference.loaded import LoadedRun
from shardmill.inference.predictor import Predictor
from shardmill.storage.store import Store

GOOD = payments(3, seed=1)


def answerer_of(mill, name="d"):
    dataset, run = Store(mill.store).run(name)
    return Answerer(LoadedRun(dataset, run.run, located(mill.config(download__allow_private=["127.0.0.1"]))))


@pytest.fixture(scope="module")
def model(paying):
    return answerer_of(paying)


def by_predict(model, *files):
    predictor = Predictor(model.loaded, model.usual, None, False)
    return [one for batch in predictor.of_inputs([*map(str, files)]) for one in predictor.columns.predictions(batch)]


def assert_same(found, expected):
    assert [(one["class"], one.get("id")) for one in found] == [(one["class"], one.get("id")) for one in expected]
    assert [one["probability"] for one in found] == pytest.approx([one["probability"] for one in expected], abs=3e-6)


ROW = st.fixed_dictionaries(
    {
        "id": st.integers(0, 10**12) | st.just("a-7"),
        "amount": st.none() | st.floats(0, 1e5) | st.integers(0, 999) | st.sampled_from(["12.5", " 7 ", "NA", ""]),
        "items": st.none() | st.integers(0, 9) | st.just(2.5),
        "country": st.sampled_from(["NO", "NA", " DE ", "", "null", "PE", None]),
        "online": st.sampled_from([True, False, None, "yes"]),
        "day": st.sampled_from(["2024-03-02", "2024-03-02T23:30:00-02:00", "2024-03-02 10:00", "31/03/2024", None]),
    }
)


@settings(max_examples=25)
@given(st.lists(st.lists(ROW, min_size=1, max_size=3), min_size=1, max_size=3))
def test_each_row_gets_what_predict_gives_it_alone(model, tmp_path_factory, requests):
    file = tmp_path_factory.getbasetemp() / "row.jsonl"
    for rows, reply in zip(requests, model.replies([PredictRequest(rows) for rows in requests]), strict=True):
        assert [one["source"] for one in reply.body["predictions"]] == [f"rows:{at + 1}" for at in range(len(rows))]
        expected = [by_predict(model, write(file, json.dumps(row)))[0] for row in rows]
        assert_same(reply.body["predictions"], expected)


@pytest.mark.parametrize(
    ("column", "cell"),
    [("amount", "plenty"), ("amount", [1, 2]), ("amount", {"a": 1}), ("online", "maybe"), ("day", "01/02/2024")],
)
def test_a_bad_row_is_rejected_by_its_column_and_harms_no_other(model, column, cell):
    bad = GOOD[1] | {column: cell}
    (clean,) = model.replies([PredictRequest(GOOD)])
    mixed, alone, other = model.replies(
        [PredictRequest([GOOD[0], bad, GOOD[2]]), PredictRequest([bad]), PredictRequest(GOOD)]
    )
    assert_same(mixed.body["predictions"], clean.body["predictions"][::2])
    assert_same(other.body["predictions"], clean.body["predictions"])
    ((source, reason),) = (reject.values() for reject in mixed.body["rejected"])
    assert source == "rows:2"
    assert column in reason
    assert column in str(alone.error)


def test_a_misspelt_column_is_no_empty_cell_and_another_letter_case_is_no_misspelling(model):
    misspelt = {name.replace("amount", "amont"): cell for name, cell in GOOD[0].items()}
    capitals = {name.upper(): cell for name, cell in GOOD[0].items()}
    (reply,) = model.replies([PredictRequest([misspelt, capitals, GOOD[0]])])
    assert "lacks the column amount" in reply.body["rejected"][0]["reason"]
    assert_same(*([one] for one in reply.body["predictions"]))


def test_plain_rows_of_many_requests_take_one_call_of_the_model_and_no_reader(model, monkeypatch):
    model.usual()
    calls, scored = [], model.loaded.scored
    monkeypatch.setattr(model.loaded, "scored", lambda items: calls.append(len(items)) or scored(items))
    monkeypatch.setattr("shardmill.api.batch.read_each", None)
    rows = payments(300, seed=2)
    replies = model.replies([PredictRequest(rows[at : at + 100]) for at in (0, 100, 200)])
    assert calls == [300]
    assert [one["id"] for reply in replies for one in reply.body["predictions"]] == [str(at) for at in range(300)]


def test_a_request_that_is_too_large_or_has_a_wrong_flag_fails_alone(model):
    many, table = (
        PredictRequest(GOOD[:1] * (limits.ITEMS + 1)),
        "amount,items,country,online,day\n" + "1,1,NO,no,\n" * 10_001,
    )
    requests = [many, PredictRequest(files=[("a.csv", table.encode())]), PredictRequest(GOOD, explain=True)]
    *refused, explained = model.replies(requests)
    assert [type(reply.error) for reply in refused] == [TooLargeError] * 2
    assert "a.csv has more than" in str(refused[1].error)  # While it is surveyed, and not once it has been read.
    assert explained.body["predictions"][0]["reasons"][0]["column"] in ("amount", "country")


def test_the_documents_example_is_answered_and_its_page_keeps_names_as_text(model):
    openapi = openapi_of(model.loaded)
    example = openapi["paths"]["/predict"]["post"]["requestBody"]["content"]["application/json"]["example"]
    assert set(example["rows"][0]) == {"amount", "items", "country", "online", "day"}
    assert model.replies([PredictRequest(example["rows"])])[0].body["count"] == 1
    example["rows"][0]["country"] = openapi["info"]["title"] = "</textarea><script>"
    page = page_of(openapi)
    assert page.count("<script>") == 1
    assert "//" not in page


@pytest.fixture(scope="module")
def photos(mill_at, tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    mill = mill_at(folder / "store")
    mill.run(write_photos(folder / "photos", range(30)), train__model="softmax", train__epochs=2)
    return answerer_of(mill), sorted(write_photos(folder / "new", [90, 91]).glob("*/*"))


def test_uploads_get_what_their_files_get_and_a_broken_one_is_rejected(photos):
    model, files = photos
    uploads = [(file.name, file.read_bytes()) for file in files]
    one, other = model.replies(
        [PredictRequest(files=[*uploads[:3], ("cut.png", uploads[0][1][:60])]), PredictRequest(files=uploads[3:])]
    )
    assert_same(one.body["predictions"] + other.body["predictions"], by_predict(model, *files))
    assert [found["source"] for found in one.body["predictions"]] == ["90.png", "91.png", "90.png"]
    assert [reject["source"] for reject in one.body["rejected"]] == ["cut.png"]


def test_no_path_is_opened_and_no_url_fetched_that_a_request_names(photos, monkeypatch):
    (model, files), seen = photos, []
    monkeypatch.chdir(files[0].parent)
    with file_server({"/a.png": files[0].read_bytes()}, seen=seen) as port:
        url = f"http://127.0.0.1:{port}"
        names = [str(files[0]), files[0].name, f"../{files[0].parent.name}/{files[0].name}", f"{url}/a.png"]
        tables = [PredictRequest(files=[("list.csv", f"image\n{name}\n".encode())]) for name in names]
        others = [PredictRequest([{"image": name}]) for name in names] + [
            PredictRequest(files=[(name, b"")]) for name in names
        ]
        replies = model.replies(tables + others)
        assert [type(reply.error).__name__ for reply in replies] == ["DataError"] * 12
        assert not seen
        assert by_predict(model, write(files[0].parents[2] / "links.csv", f"image\n{url}/a.png\n"))  # It could be had.


@pytest.mark.slow
def test_a_number_that_means_null_does_so_in_rows_and_a_transform_gets_no_stray_word(mill, tmp_path):
    rows = [row | {"items": -999} if row["label"] == "flagged" and row["id"] % 2 else row for row in payments(300)]
    write(
        tmp_path / "rules.py",
        "import pyarrow.compute as pc\ndef f(t): return t.append_column('many', pc.greater(t['items'], 4))",
    )
    source, settings = write_rows(tmp_path / "t.csv", rows), {"train__model": "table", "train__epochs": 3}
    for name, more in {"plain": {}, "transformed": {"source__transform": "rules:f"}}.items():
        mill.run(source, name=name, source__nulls=["-999"], **settings, **more)
        model = answerer_of(mill, name)
        (reply,) = model.replies(
            [PredictRequest([GOOD[0] | {"items": cell, "more": {}} for cell in (-999, None, "-999", "x")])]
        )
        assert_same(
            reply.body["predictions"], by_predict(model, write_rows(tmp_path / "a.csv", [GOOD[0] | {"items": ""}])) * 3
        )
        assert reply.body["rejected"] == [{"source": "rows:4", "reason": "items is not a number: 'x'"}]


def test_texts_come_as_rows_or_as_files(mill, tmp_path):
    folder = tmp_path / "texts"
    for at in range(40):
        write(folder / "ab"[at % 2] / f"{at}.txt", f"a {('good', 'bad')[at % 2]} film, the {at}th that I saw")
    mill.run(folder, train__model="text", train__epochs=2)
    model, text = answerer_of(mill), "\ufeffa bad film,\r\nor\r/etc/hostname\r\n"
    expected = by_predict(model, write(folder.parent / "new.txt", text))
    requests = [PredictRequest([{"text": text, "id": "new"}]), PredictRequest([{"review": text, "id": "new"}])]
    for reply in model.replies([*requests, PredictRequest(files=[("new.txt", text.encode())])]):
        assert_same(reply.body["predictions"], expected)
