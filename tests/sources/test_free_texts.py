"""Texts that look like something else: like quoting, like notes beside the data, or like ids."""

import pytest
from support.data import write

from shardmill.errors import DataError
from shardmill.models.profile import learn_profile, train_sample
from shardmill.schema.settings import TrainSettings
from shardmill.storage.store import Store


def reviews(path, changed):
    texts = {n: f"review {n}" for n in range(100)} | changed
    return write(path, "text,label\n" + "".join(f"{text},{'ab'[n % 2]}\n" for n, text in texts.items()))


@pytest.mark.parametrize("last", [40, 99])
def test_rows_that_stray_quotes_join_stop_an_ingest(mill, tmp_path, last):
    source = reviews(tmp_path / "t.csv", {10: '"so I said', last: 'a screen of 27"'})
    with pytest.raises(DataError, match=r"t\.csv:12 \(two quotes join several rows"):
        mill.ingest(source)
    assert mill.ingest(source, source__quotes=False)["converted"] == 100
    mill.ingest(source, name="e", source__quotes=True)
    assert len(mill.records("e")) == 100 - (last - 10)


@pytest.mark.parametrize(
    "poem", ["Roses are red,\nviolets, they say,\nare blue,\nand so on", "Flat 1,Rose Court\n1 High St,Leeds\nLS1 4AB"]
)
def test_a_poem_or_an_address_is_one_cell(mill, tmp_path, poem):
    assert not mill.ingest(reviews(tmp_path / "t.csv", {10: f'"{poem}"'}))["rejected"]["count"]
    assert poem in {record["text"] for record in mill.records()}


def test_documents_are_not_taken_for_notes(mill, tmp_path):
    for n in range(40):
        write(tmp_path / f"s/{'ab'[n % 2]}/{n}.txt", f"ticket {n}")
    for name in ("a/license-key-lost.txt", "a/LICENSE-CC-BY.txt", "a/readme.zh-CN.txt", "a/notes.md", "about.md"):
        write(tmp_path / "s" / name, f"the file {name}")
    assert mill.ingest(tmp_path / "s")["converted"] == 41
    for name in ("b/1.md", "b/2.md"):
        write(tmp_path / "s" / name, f"the ticket {name}")
    assert [one["source"] for one in mill.ingest(tmp_path / "s")["rejected"]["examples"]] == ["b/1.md", "b/2.md"]


def name_of(n):
    return f"{chr(65 + n % 20)}nna {chr(65 + n // 20)}son"


@pytest.mark.parametrize("more", [{}, {"channel": "xyz"}])
def test_short_phrases_are_words_and_codes_and_names_are_ids(mill, tmp_path, more):
    rows = [
        [
            f"c{n}",
            f"red{n % 20} shoe{n // 20}",
            *(f"{values[n % 3]},AB {n},{name_of(n)}" for values in more.values()),
            "ab"[n % 2],
        ]
        for n in range(400)
    ]
    header = ["id", "query", *(f"{name},ticket,person" for name in more), "label"]
    mill.ingest(write(tmp_path / "t.csv", "".join(",".join(row) + "\n" for row in [header, *rows])))
    dataset, manifest = Store(mill.store).version("d")
    profile = learn_profile(train_sample(dataset.folder, manifest, manifest.layout.body), manifest, TrainSettings())
    assert (profile.inputs[0].name, profile.inputs[0].role) == ("query", "words")
    assert set(profile.left_out) == {"id", *["ticket", "person"] * len(more)}
