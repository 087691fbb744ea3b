"""The same items get the same answers, in whatever form they come."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.data import encoded, write, write_photos
from support.worlds import as_csv

import shardmill
from shardmill.errors import DataError

pytestmark = pytest.mark.filterwarnings("ignore:unseen_values")
COUNTRIES = ["NA", "DE", "FR", "None", None]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("forms")


def trained(mill_at, folder, name, source, **settings):
    mill = mill_at(folder / "store")
    mill.run(source, name=name, train__epochs=3, train__learning_rate=0.03, **settings)
    return shardmill.load_model(name, mill.store)


@pytest.fixture(scope="module")
def table_model(mill_at, folder):
    """Its data had decimal commas, and Namibia among its countries."""
    rng, lines = np.random.default_rng(0), ["size;count;country;zip;label"]
    for size, count, country in zip(
        rng.uniform(0.5, 3, 400), rng.integers(9, size=400), rng.choice(5, 400), strict=True
    ):
        label = "ab"[int(size + (country == 0) + count / 9 > 2.4)]
        lines.append(f"{size:.2f};{count or 'NA'};{COUNTRIES[country] or ''};0{country}1;{label}".replace(".", ","))
    return trained(mill_at, folder, "table", write(folder / "t.csv", "\n".join(lines)))


ROW = st.fixed_dictionaries(
    {
        "size": st.none() | st.integers(500, 3000).map(lambda number: number / 1000),
        "count": st.none() | st.integers(0, 9),
        "country": st.sampled_from([*COUNTRIES, "PE"]),
        "zip": st.sampled_from(["001", "011", "999"]),
    }
)


@settings(max_examples=20)
@given(st.lists(ROW, min_size=1, max_size=4))
def test_rows_get_the_same_answers_in_every_form(table_model, folder, rows):
    def spelled(null="", around="{}", mark="."):
        def cell(name, value):
            text = f"{value:.3f}".replace(".", mark) if isinstance(value, float) else value
            return around.format(("" if name == "country" else null) if value is None else text)

        return [{name: cell(name, value) for name, value in row.items()} for row in rows]

    capitals = [{name.upper(): value for name, value in reversed(row.items())} for row in spelled()]
    pq.write_table(pa.Table.from_pylist(rows), folder / "in.parquet")
    forms = {
        "csv": write(folder / "in.csv", as_csv(spelled())),
        "capitals": write(folder / "capitals.csv", as_csv(capitals)),
        "as trained": write(folder / "commas.csv", as_csv(spelled("NA", mark=","), ";")),
        "json lines": write(folder / "in.jsonl", "\n".join(map(json.dumps, rows))),
        "parquet": folder / "in.parquet",
        "padded strings": spelled("N/A", " {} "),
        "columns": {name: [row[name] for row in rows] for name in rows[0]},
        "mixed cells": [
            row if at % 2 else text for at, (row, text) in enumerate(zip(rows, spelled("NA"), strict=True))
        ],
    }
    expected = [table_model.predict([row], probabilities=True)["a"][0].as_py() for row in rows]
    for name, form in forms.items():
        assert table_model.predict(form, probabilities=True)["a"].to_pylist() == pytest.approx(expected, abs=1e-5), name


def test_a_model_of_texts_answers_each_row_of_a_table(mill_at, folder):
    for at in range(40):
        write(folder / f"texts/{'ab'[at % 2]}/{at}.txt", f"{['good fine', 'bad null'][at % 2]} word{at}")
    model, texts = (
        trained(mill_at, folder, "texts", folder / "texts", train__model="text"),
        ["good, fine", "null", "bad word1", "12"],
    )
    expected = model.predict([text.encode() for text in texts])["probability"].to_pylist()
    rows = [{"id": f"r{at}", "Review": text} for at, text in enumerate(texts)]
    for form in (
        write(folder / "reviews.csv", as_csv(rows)),
        write(folder / "reviews.jsonl", "\n".join(map(json.dumps, rows))),
        [row | {"text": row["Review"]} for row in rows],
    ):
        answers = model.predict(form)
        assert (answers["probability"].to_pylist(), answers["id"][3].as_py()) == (pytest.approx(expected), "r3")
    with pytest.raises(DataError, match="needs one column of them. Call it text"):
        model.predict([{"title": "good", "body": "bad"}])
    assert model.predict([b"bad null"], threshold=1)["class"].to_pylist() == ["a"]


@pytest.mark.slow
def test_an_array_is_read_as_its_file_is(mill_at, folder):
    model = trained(mill_at, folder, "photos", write_photos(folder / "photos", range(12)))
    pixels = np.random.default_rng(0).integers(0, 256, (12, 16, 4), dtype=np.uint8)
    for image in (pixels, pixels[..., :3], pixels[..., 0]):
        expected = model.predict(encoded(image), probabilities=True)["red"].to_pylist()
        for form in (image, image[None], [image]):
            assert model.predict(form, probabilities=True)["red"].to_pylist() == pytest.approx(expected, abs=1e-5)
