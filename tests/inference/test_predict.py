"""`predict` and `diff` on a competition's tables, and on its photos."""

import csv
import io
import json
import os
import pty
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from support import servers
from support.data import encoded, write

import shardmill
from shardmill.cli.commands.predict import _print
from shardmill.cli.entry import shardmill as program
from shardmill.errors import ConfigError, DataError
from shardmill.inference import answers

ODD = "-odd\x1b[31m"
SEXES, COLOURS = ["male", "female"], {"red": (200, 20, 20), "source": (20, 20, 200)}


def command(mill, *arguments):
    done = CliRunner().invoke(program, [*map(str, arguments), "--store", mill.store], catch_exceptions=False)
    assert done.exit_code == 0, done.stderr
    return done.stdout


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


@pytest.fixture(scope="module")
def passengers(tmp_path_factory, mill_at):
    """Women survive. The rows from 200 on have no label."""
    home = tmp_path_factory.mktemp("passengers")
    rows = [f"{number},{SEXES[number % 2]},{20 + number % 7}.5" for number in range(220)]
    labelled = [f"{row},{number % 2}" for number, row in enumerate(rows[:200])]
    write(home / "in/train.csv", "\n".join(["PassengerId,sex,age,Survived", *labelled]))
    write(home / "in/test.csv", "\n".join(["PassengerId,sex,age", *rows[200:]]))
    write(home / "sample.csv", "PassengerId,Survived\n" + "".join(f"{number},0\n" for number in range(219, 199, -1)))
    mill = mill_at(home / "store")
    mill.run(home / "in", source__label="Survived", source__id="PassengerId", train__epochs=10, train__include=["sex"])
    return mill, home


@pytest.fixture(scope="module")
def photos(tmp_path_factory, mill_at):
    """One class has the name of a column, and one unlabelled photo a name that would colour a terminal."""
    home = tmp_path_factory.mktemp("photos")
    for number in range(40):
        name, colour = list(COLOURS.items())[number % 2]
        pixels = (np.random.default_rng(number).integers(0, 30, (8, 8, 3)) + colour).astype(np.uint8)
        where = f"train/{name}/{number}" if number < 36 else f"test/{ODD if number == 39 else number}"
        write(home / f"in/{where}.png", encoded(pixels))
    mill = mill_at(home / "store")
    mill.run(home / "in", train__model="softmax", train__epochs=20, train__learning_rate=0.05)
    return mill, home


def test_a_stored_split_gets_the_answers_and_ids_of_its_file(passengers):
    mill, home = passengers
    raw = rows_of(command(mill, "predict", "d", home / "in/test.csv", "--format", "csv", "--probabilities"))
    assert list(raw[0]) == ["source", "class", "probability", "PassengerId", "0", "1"]
    assert [(row["PassengerId"], row["class"]) for row in raw] == [(str(n), str(n % 2)) for n in range(200, 220)]
    stored = mill.predict(split="unlabelled")
    assert [notice["code"] for notice in stored["warnings"]] == ["label_leak"]
    assert {found["id"]: found["probabilities"]["1"] for found in stored["predictions"]} == pytest.approx(
        {row["PassengerId"]: float(row["1"]) for row in raw}, abs=1e-5
    )
    assert all(found["label"] == str(int(found["id"]) % 2) for found in mill.predict(split="test@1")["predictions"])


def test_a_submission_has_the_samples_columns_and_order_or_is_not_written(passengers, tmp_path):
    mill, home = passengers
    out = tmp_path / "submission.csv"
    command(mill, "predict", "d", "--split", "unlabelled", "--submission", home / "sample.csv", "-o", out)
    expected = ["PassengerId,Survived", *(f"{number},{number % 2}" for number in range(219, 199, -1))]
    assert out.read_text().splitlines() == expected
    with pytest.raises(DataError, match=r"20 of the ids in .*sample.csv got no prediction: 219"):
        mill.predict(split="test", submission=str(home / "sample.csv"), output=str(out))
    assert out.read_text().splitlines() == expected
    mill.predict(home / "in/test.csv", submission=str(home / "sample.csv"), output=str(out), probabilities=True)
    assert [round(float(row["Survived"])) for row in rows_of(out.read_text())] == [1, 0] * 10


def test_values_that_the_model_never_saw_are_warned_of(passengers, tmp_path):
    mill, _ = passengers
    result = mill.predict(write(tmp_path / "new.csv", "sex,age\nM,250.5\nF,300.5\nfemale,280.5\n"))
    assert [notice["code"] for notice in result["warnings"]] == ["unseen_values", "unseen_values", "label_leak"]
    sex, age, _ = (notice["message"] for notice in result["warnings"])
    assert sex.startswith("67% of the values in sex are unknown to the model, such as 'M', 'F'. It learnt '")
    assert age.startswith("100% of the values in age")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "either the input"),
        ({"split": "holdout"}, "d@1 has no holdout records. Its splits: train, validation, test, unlabelled"),
        ({"split": "test", "format": "parquet"}, "needs a file"),
        ({"split": "test", "output": "/"}, "is a folder"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused(passengers, settings, message):
    with pytest.raises(ConfigError, match=message):
        passengers[0].predict(**settings)


def test_other_input_stays_out_of_a_scheduled_jobs_output(passengers, tmp_path):
    mill, home = passengers
    job = write(tmp_path / "job.toml", '[predict]\nsplit = "unlabelled"\noutput = "out/{run}.json"\n')
    assert len(command(mill, "predict", "d", home / "in/test.csv", "--config", job).splitlines()) == 21
    assert not (tmp_path / "out").exists()
    printed = json.loads(command(mill, "predict", "d", "--config", job, "--json"))
    assert json.loads((tmp_path / f"out/{printed['run']}.json").read_text()) == printed


def test_a_signed_url_is_read_and_its_signature_is_in_no_answer(passengers):
    mill, home = passengers

    class Signed(BaseHTTPRequestHandler):
        def do_GET(self):
            rows = (home / "in/test.csv").read_bytes()
            self.send_response(200 if self.path.endswith("?signature=sesame") else 403)
            self.send_header("Content-Length", str(len(rows)))
            self.end_headers()
            self.wfile.write(rows)

    with HTTPServer(("127.0.0.1", 0), Signed) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        result = mill.predict(f"http://127.0.0.1:{server.server_port}/new.csv?signature=sesame")
        server.shutdown()
    assert (result["count"], "sesame" in json.dumps(result)) == (20, False)


@pytest.fixture
def by_query(photos):
    """A server whose /photo?7 is the unlabelled photo 7, and the requests that it has had."""
    asked = []

    class Photos(servers.Handler):
        def do_GET(self):
            asked.append(self.path)
            self.reply(200, (photos[1] / f"in/test/{self.path.partition('?')[2] or 38}.png").read_bytes())

    with servers.serving(Photos) as port:
        yield f"http://127.0.0.1:{port}/photo", asked


def test_urls_that_differ_only_in_their_queries_each_get_their_own_answer(photos, by_query):
    mill, url = photos[0], by_query[0]
    urls = [f"{url}?36", f"{url}?37", url]
    by_flow = pa.Table.from_pylist(mill.predict(*urls)["predictions"])
    for table in (by_flow, shardmill.load_model("d", mill.store).predict(urls)):
        assert table["class"].to_pylist() == ["red", "source", "red"]
        sources = table["source"].to_pylist()
        assert (len(set(sources)), {source.partition("#")[0] for source in sources}) == (3, {url})
    earlier, _ = (mill.config(predict__inputs=[one]) for one in urls[:2])
    (found,) = shardmill.flows.predict(earlier)["predictions"]
    assert (found["source"], found["class"]) == (url, "red")


def test_what_is_set_for_the_source_is_not_applied_to_other_input(photos, by_query, in_process, monkeypatch):
    (mill, home), (url, asked) = photos, by_query
    monkeypatch.setenv("SHARDMILL_SOURCE_QUERY", "36")
    assert (mill.predict(url)["count"], asked) == (1, ["/photo"])
    settings = {"download__sha256": "0" * 64, "source__labels": "labels.csv"}
    assert shardmill.flows.predict(mill.config(predict__inputs=[str(home / "in/test")], **settings))["count"] == 4
    assert shardmill.flows.predict(mill.config(predict__inputs=[url], **settings))["count"] == 1


def test_files_get_names_unchanged_and_a_terminal_gets_no_escapes(photos, tmp_path, monkeypatch):
    mill, home = photos
    monkeypatch.setattr(answers, "_CELLS_AT_ONCE", 1)
    command(mill, "predict", "d", home / "in/test", "--probabilities", "-o", tmp_path / "x.parquet")
    table = pq.read_table(tmp_path / "x.parquet")
    assert table.column_names == ["source", "class", "probability", "id", "red", "source_2"]
    assert table["id"].to_pylist() == [ODD, "36", "37", "38"]
    assert table["class"].to_pylist() == ["source", "red", "source", "red"]
    piped = command(mill, "predict", "d", home / "in/test", "--format", "csv")
    assert rows_of(piped)[0]["source"] == str(home / f"in/test/{ODD}.png")

    ours, theirs = pty.openpty()
    with open(theirs, "w") as terminal, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", terminal)
        _print([piped])
        shown = os.read(ours, 10_000).decode()
    os.close(ours)
    assert ("\x1b" in shown, r"odd\x1b[31m" in shown) == (False, True)


def test_a_sample_may_name_files_and_ask_for_each_class(photos, tmp_path):
    mill, _ = photos
    sample = write(tmp_path / "sample.csv", f"file,source,red\n38.png,0,0\ntest/37,0,0\n{ODD},0,0\n")
    result = mill.predict(split="unlabelled", submission=str(sample), output=str(tmp_path / "out.csv"))
    found = [(row["file"], round(float(row["red"]))) for row in rows_of(Path(result["output"]).read_text())]
    assert found == [("38.png", 1), ("test/37", 0), (ODD, 0)]
    assert "1 items are in no row" in result["warnings"][0]["message"]


@pytest.mark.filterwarnings("ignore:label_leak")
def test_a_loaded_model_takes_files_bytes_arrays_and_tables(photos, passengers):
    mill, home = photos
    model, red, blue = shardmill.load_model("d", mill.store), home / "in/test/36.png", home / "in/test/37.png"
    table = model.predict([red, blue.read_bytes(), str(blue)])
    assert table["source"].to_pylist() == [str(red), "1", str(blue)]
    assert table["class"].to_pylist() == ["red", "source", "source"]
    pixels = np.tile(np.uint8(list(COLOURS.values()))[:, None, None], (1, 8, 8, 1))
    assert model.predict(pixels)["class"].to_pylist() == model.classes
    with pytest.raises(DataError, match="skip_rejected"):
        model.predict([red, b"no photo"])
    with pytest.warns(UserWarning, match="rejected"):
        assert len(model.predict([red, b"no photo"], skip_rejected=True)) == 1

    model = shardmill.load_model("d", passengers[0].store)
    rows = [{"sex": "female", "age": 21.5}, {"sex": "male", "age": 22}]
    assert model.predict(rows)["class"].to_pylist() == ["1", "0"]
    with pytest.warns(UserWarning, match="unseen_values"):
        model.predict(pa.table({"sex": ["F"], "age": [21.5]}))
    with pytest.raises(DataError, match="needs a column that is missing"):
        model.predict({"sex": ["male"]})


@pytest.mark.slow
def test_texts_are_labelled_from_files_and_from_memory(mill, tmp_path):
    for number in range(40):
        mood = ["bad", "good"][number % 2]
        write(tmp_path / f"reviews/{mood}/{number}.txt", f"It was {mood}, take {number}.")
    mill.run(tmp_path / "reviews")
    [found] = mill.predict(tmp_path / "reviews/good/7.txt")["predictions"]
    assert (found["id"], found["class"]) == ("7", "good")
    model = shardmill.load_model("d", mill.store)
    texts = ["It was good, take 7.", "It was bad, take 8."]
    for given in ({"text": texts}, [text.encode() for text in texts]):
        table = model.predict(given)
        assert table["class"].to_pylist() == ["good", "bad"]
        assert table["probability"][0].as_py() == pytest.approx(found["probability"], abs=1e-5)


def test_two_runs_differ_in_settings_scores_and_answers(passengers):
    mill, _ = passengers
    blind = mill.train(train__epochs=1, train__exclude=["sex"])
    wrong = [
        found["source"]
        for found in mill.predict(split="test", model=blind["run"])["predictions"]
        if found["class"] != found["label"]
    ]
    result = json.loads(command(mill, "diff", "d", blind["run"], "--json"))
    assert result["settings"] == {
        "train.epochs": [10, 1],
        "train.exclude": [[], ["sex"]],
        "train.include": [["sex"], []],
    }
    accuracy = [1, pytest.approx(1 - len(wrong) / 20)]
    assert result["scores"]["test"]["accuracy"] == result["same_records"]["scores"]["accuracy"] == accuracy
    assert sorted(found["source"] for found in result["disagreements"]["examples"]) == sorted(wrong) != []
    assert all(found["from"] == found["label"] != found["to"] for found in result["disagreements"]["examples"])
    assert f"They disagree on {len(wrong)} of the 20 test records" in command(mill, "diff", "d", blind["run"])


@pytest.mark.slow
def test_a_bucket_is_labelled_into_a_bucket(photos, s3_mill):
    from shardmill.storage.locations import open_folder

    (mill, home), bucket = photos, open_folder(s3_mill.store)
    for file in (home / "in/train/red").iterdir():
        bucket.write(f"new/{file.name}", file.read_bytes())
    result = mill.predict(bucket.url("new"), output=bucket.url("out/{time}.parquet"))
    [name] = bucket.names("out")
    assert (result["output"], "predictions" in result) == (bucket.url(f"out/{name}"), False)
    assert pq.read_table(pa.BufferReader(bucket.read(f"out/{name}")))["class"].to_pylist() == ["red"] * 18


def test_input_is_not_read_by_the_source_of_a_config_nearby(passengers, tmp_path, monkeypatch):
    mill, home = passengers
    expected = command(mill, "predict", "d", home / "in/test.csv", "--format", "csv")
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "shardmill.toml", '[source]\nuri = "logs"\nformat = "own:Logs"\nskip_lines = 5\nid = "sex"\n')
    assert command(mill, "predict", "d", home / "in/test.csv", "--format", "csv") == expected

    write(tmp_path / "odd.csv", "exported today\nPassengerId:sex:age\n7:female:21.5\n")
    typed = ["--set", "source.delimiter=:", "--set", "source.skip_lines=1"]
    (row,) = rows_of(command(mill, "predict", "d", tmp_path / "odd.csv", "--format", "csv", *typed))
    assert (row["PassengerId"], row["class"]) == ("7", "1")


def test_a_submissions_one_column_rates_the_class_that_it_is_named_after(passengers, tmp_path):
    mill, home = passengers
    sample = write(tmp_path / "sample.csv", (home / "sample.csv").read_text().replace("Survived", "0"))
    mill.predict(
        home / "in/test.csv", submission=str(sample), output=str(out := tmp_path / "o.csv"), probabilities=True
    )
    assert [round(float(row["0"])) for row in rows_of(out.read_text())] == [0, 1] * 10


@pytest.mark.parametrize(("name", "cause"), [("new.csv", "is the input"), ("a.xlsx", "xlsx files cannot be written")])
def test_an_output_that_would_replace_the_input_or_belie_its_name_is_refused(passengers, tmp_path, name, cause):
    source = write(tmp_path / "new.csv", text := "sex,age\nmale,25.5\n")
    with pytest.raises(ConfigError, match=cause):
        passengers[0].predict(source, output=str(tmp_path / name))
    assert source.read_text() == text
