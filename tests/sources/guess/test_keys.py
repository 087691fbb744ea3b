"""Which file a row is about."""

import json
import unicodedata

import pyarrow as pa
import pytest
from pyarrow import parquet
from support.surveys import drafted, lay_out, read, table

from shardmill.errors import ConfigError, DataError
from shardmill.storage.local import LocalFolder

PHOTOS = [f"pics/all/im{n}.png" for n in range(8)]
LABELS = {name: "ab"[n % 2] for n, name in enumerate(PHOTOS)}


@pytest.mark.parametrize(
    "key",
    [
        "pics/all/im{}.png",
        "pics\\all\\im{}.png",
        "all/im{}.png",
        "im{}.png",
        "im{}",
        "all/im{}",
        "/x/pics/all/im{}.png",
    ],
)
@pytest.mark.parametrize("name", ["labels.csv", "meta/labels.csv", "l.jsonl", "l.json", "l.parquet", "list.txt"])
def test_any_kind_of_key_in_any_kind_of_table_finds_its_file(tmp_path, key, name):
    rows = [{"image": key.format(n), "breed": "ab"[n % 2]} for n in range(8)]
    text = {"csv": table("image,breed", [row.values() for row in rows]), "txt": table("", map(dict.values, rows), " ")}
    text["json"] = json.dumps(rows, indent=1)
    lay_out(tmp_path, PHOTOS, {name: text.get(name.rpartition(".")[2], "\n".join(map(json.dumps, rows)))})
    if name.endswith("parquet"):
        parquet.write_table(pa.Table.from_pylist(rows), tmp_path / name)
    found = read(tmp_path)
    assert (found.labels, found.features, found.skipped, found.survey.warnings) == (LABELS, {}, set(), ())


@pytest.mark.parametrize("entry", [lambda label: label, lambda label: {"label": label, "n": 1}])
def test_a_json_object_may_map_keys_to_labels(tmp_path, entry):
    entries = {name.rpartition("/")[2]: entry(label) for name, label in LABELS.items()}
    assert read(lay_out(tmp_path, PHOTOS, {"y.json": json.dumps(entries)})).labels == LABELS


def test_row_numbers_and_labels_that_fit_file_names_are_not_the_key(tmp_path):
    rows = [(n, n % 2, 7 - n) for n in range(8)]
    lay_out(tmp_path, [f"{n}.png" for n in range(8)], {"a.csv": table(",label,id", rows)})
    assert read(tmp_path).labels == {f"{7 - n}.png": str(n % 2) for n in range(8)}


def test_a_table_of_one_split_never_names_the_files_of_another(tmp_path):
    photos = [f"train/{n}.png" for n in range(1, 8)] + [f"test/{n}.png" for n in range(3)]
    lay_out(tmp_path, photos, {"train.csv": table("id,label", [(n, "ab"[n % 2]) for n in range(8)])})
    found = read(tmp_path)
    assert found.rejects == {"train.csv:2": "no such file: 0"}
    assert found.counts == {("train", "a"): 3, ("train", "b"): 4, ("unlabelled", None): 3}


@pytest.mark.parametrize("other", ["pics/more/im3.png", "pics/all/im3.jpg"])
def test_a_key_that_fits_two_files_is_an_error(tmp_path, other):
    lay_out(tmp_path, [*PHOTOS, other], {"labels.csv": table("id,label", [(f"im{n}", "ab"[n % 2]) for n in range(8)])})
    with pytest.raises(DataError, match=r"labels.csv:5: 'im3' fits both") as caught:
        read(tmp_path, source__label="label")
    assert other in str(caught.value)
    assert read(tmp_path, source__exclude=[other]).labels == LABELS


def test_rows_with_no_file_and_files_in_no_row_are_named(tmp_path):
    rows = [(f"im{n}", "ab"[n % 2]) for n in (99, 0, 1, 2, 3, 4, 5, 6)]
    found = read(lay_out(tmp_path, PHOTOS, {"labels.csv": table("", rows)}), source__exclude=["im6.png"])
    assert found.rejects == {"labels.csv:1": "no such file: im99"}
    assert found.skipped == {PHOTOS[7]}
    assert PHOTOS[7] in found.warnings("unlisted_files")
    assert list(found.labels) == PHOTOS[:6]


def test_accents_match_in_either_spelling(tmp_path):
    photos = [unicodedata.normalize("NFD", f"in/é{n}.png") for n in range(4)]
    lay_out(tmp_path, photos, {"l.csv": table("id,label", [(f"é{n}", "x") for n in range(4)])})
    assert list(read(tmp_path).labels) == photos


def test_source_labels_names_a_table_of_which_few_files_are_here(tmp_path):
    rows = [(f"im{n}", "ab"[n % 2]) for n in range(200, -1, -1)]
    lay_out(tmp_path, PHOTOS, {"all.csv": table("id,label", rows), "other.csv": "a,b\n1,2\n"})
    assert set(drafted(tmp_path, "all.csv may hold labels").labels.values()) == {None}
    found = read(tmp_path, source__labels="all.csv")
    assert (found.labels, len(found.rejects)) == (LABELS, 193)
    with pytest.raises(ConfigError, match="no column of .*other.csv names the source's files"):
        read(tmp_path, source__labels="other.csv")
    with pytest.raises(ConfigError, match="has no table al.csv.*all.csv, other.csv"):
        read(tmp_path, source__labels="al.csv")


def test_a_single_list_finds_its_files_around_it(tmp_path):
    files = {
        "paths.txt": table("", LABELS.items(), " "),
        "ids.csv": table("id,y", [(f"im{n}", "ab"[n % 2]) for n in range(8)]),
    }
    lay_out(tmp_path, PHOTOS, files)
    assert read(tmp_path / "paths.txt").labels == LABELS
    assert read(tmp_path / "ids.csv").format == "table"
    assert read(tmp_path / "ids.csv", source__format="list").labels == LABELS


def test_listed_files_are_not_looked_up_on_the_disk_again(tmp_path, monkeypatch):
    def lookups(count, key):
        source = tmp_path / f"{count}{len(key)}"
        rows = [(key.format(n), "x", n) for n in range(count)]
        lay_out(source, files={f"in/{n}.png": "" for n in range(count)} | {"l.csv": table("file,label,n", rows)})
        asked, stat = [], LocalFolder.stat
        with monkeypatch.context() as patch:
            patch.setattr(LocalFolder, "stat", lambda folder, path: asked.append(path) or stat(folder, path))
            patch.setattr("shardmill.sources.media.whole_files.FileReader.read", lambda *_: [])
            assert len(read(source).survey.parts) == count
        return len(asked)

    for key in ("in/{}.png", "{}.png"):
        assert lookups(100, key) == lookups(400, key)
