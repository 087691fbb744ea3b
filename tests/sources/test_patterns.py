"""The patterns of a recipe, on paths and on lines."""

import gzip
import unicodedata

import pyarrow as pa
import pytest
from support.surveys import lay_out, photo, read, table

from shardmill.errors import ConfigError
from shardmill.sources.files.patterns import captured_as, escaped, pattern_of

ODD_NAMES = ["a{b}", "{label}", "}{", "a*b", "**", "two  words ", "[ab]", "a+b(1)", "a.b", "why?", "^$|", "café", "猫"]


def cut(pattern, text, of_paths=True):
    """The columns that a pattern gives a text, or None if it does not match."""
    fits, columns = pattern_of(pattern, of_paths).cut(pa.array([text]))
    return {name: cells[0].as_py() for name, cells in columns.items()} if fits[0] else None


@pytest.mark.parametrize(
    ("pattern", "path", "columns"),
    [
        ("*.png", "a.png", {}),
        ("*.png", "cat/a.png", None),
        ("{id}.png", "cat/a.png", None),
        ("{id:.+}.png", "cat/a.png", None),
        ("{label}/{id}.png", "cat/a.png", {"label": "cat", "id": "a"}),
        ("**/{id}.png", "a.png", {"id": "a"}),
        ("**/{id}.png", "x/y/z/a.png", {"id": "a"}),
        ("x/**/a.png", "xy/a.png", None),
        ("cat/*.png", "old/cat/a.png", None),
        ("*.png", "a.png.bak", None),
        ("a.png", "aXpng", None),
        ("{label}_{id}.png", "great_dane_3.png", {"label": "great", "id": "dane_3"}),
        (r"{label}_{id:\d+}.png", "great_dane_3.png", {"label": "great_dane", "id": "3"}),
        (r"{year:\d{4}}{rest}.png", "202401.png", {"year": "2024", "rest": "01"}),
        ("{label:cat|dog}.png", "dog.png", {"label": "dog"}),
        ("{label:cat|dog}.png", "catfish.png", None),
        ("{kind:(a|b)+}-{n}.png", "abba-1.png", {"kind": "abba", "n": "1"}),
        ("{id}/{id}.png", "a/a.png", {"id": "a"}),
        ("{id}/{id}.png", "a/b.png", None),
        ("{_}-{id}.png", "x-1.png", {"id": "1"}),
        ("{label=cat}felines/*.png", "felines/a.png", {"label": "cat"}),
        ("{split}/*.png", "Training/a.png", {"split": "Training"}),
        ("{split}/*.png", "cats/a.png", None),
        ("{{a}}.png", "{a}.png", {}),
        ("*.jpg", "A.JPG", {}),
        ("cat/*.jpg", "CAT/a.jpg", None),
        ("./*.csv", "a.csv.gz", {}),
    ],
)
def test_a_pattern_matches_the_whole_path_and_cuts_it_into_columns(pattern, path, columns):
    assert cut(pattern, path) == columns


@pytest.mark.parametrize(
    ("pattern", "line", "columns"),
    [
        ("{label} {text}", "1 so good, a/b", {"label": "1", "text": "so good, a/b"}),
        ("{label} {text}", "1 \t so good", {"label": "1", "text": "so good"}),
        ("{label} {text}", "alone", None),
        (r"{text} {label:\d}", "top 3 films 0", {"text": "top 3 films", "label": "0"}),
        ("{label}:{_} {text}", "NUM:date When was it: now?", {"label": "NUM", "text": "When was it: now?"}),
        ("[{label}] {text}", "[a] b", {"label": "a", "text": "b"}),
        ("[{label}] {text}", "x [a] b", None),
    ],
)
def test_a_pattern_matches_the_whole_line_and_cuts_it_into_columns(pattern, line, columns):
    assert cut(pattern, line, of_paths=False) == columns


@pytest.mark.parametrize(
    ("pattern", "fault"), [("{id.png", "never closed"), ("{}.png", "names no column"), ("{id:(}.png", "regular exp")]
)
def test_a_broken_pattern_is_quoted_with_its_fault(pattern, fault):
    with pytest.raises(ConfigError, match=fault) as caught:
        pattern_of(pattern)
    assert pattern in str(caught.value)


@pytest.mark.parametrize("name", ODD_NAMES)
def test_any_name_can_be_spelled_so_that_it_matches_itself_alone(name):
    names = [*ODD_NAMES, "a", "ab", "axb"]
    assert [other for other in names if cut(f"{escaped(name)}/*", f"{other}/0.png") is not None] == [name]
    assert cut(f"{captured_as('site', name)}/*", f"{name}/0.png") == {"site": name}


@pytest.mark.parametrize("recipe", [[], [{"files": "{label}/*.png", "as": "image"}]], ids=["guessed", "written"])
def test_odd_names_of_folders_are_classes_as_they_stand(tmp_path, recipe):
    expected = {f"{name}/{at}{name}{n}.png": name.strip() for at, name in enumerate(ODD_NAMES) for n in range(2)}
    found = read(lay_out(tmp_path, expected), source__read=recipe)
    assert (found.labels, found.rejects) == (expected, {})


def test_odd_names_of_files_find_their_rows(tmp_path):
    rows = [(name.strip(), f"class {at % 2}") for at, name in enumerate(ODD_NAMES)]
    lay_out(tmp_path, [f"{name}.png" for name, _ in rows], {"rows.csv": table("id,label", rows)})
    found = read(tmp_path, source__read=[{"files": "{id}.png", "as": "image"}, {"files": "rows.csv", "as": "table"}])
    assert found.labels == {f"{name}.png": label for name, label in rows}


@pytest.mark.parametrize("on_disk", ["NFC", "NFD"])
@pytest.mark.parametrize("typed", ["NFC", "NFD"])
def test_accents_match_in_either_normal_form(tmp_path, on_disk, typed):
    paths = [unicodedata.normalize(on_disk, f"été/{name}.png") for name in ("crème", "piñón")]
    lay_out(tmp_path, paths, {"rows.csv": unicodedata.normalize(typed, "id,label\ncrème,a\npiñón,b\n")})
    images = {"files": unicodedata.normalize(typed, "été/{id}.png"), "as": "image"}
    found = read(tmp_path, source__read=[images, {"files": "rows.csv", "as": "table"}])
    assert {one["label"]: one["image"] for one in found.records} == {"a": photo(paths[0]), "b": photo(paths[1])}


def test_both_normal_forms_of_a_folder_are_one_class(tmp_path):
    lay_out(tmp_path, [unicodedata.normalize(form, f"{form}/café/0.png") for form in ("NFC", "NFD")])
    found = read(tmp_path, source__read=[{"files": "*/{label}/*.png", "as": "image"}])
    assert list(found.labels.values()) == ["café", "café"]


def test_the_first_pattern_that_fits_a_file_counts(tmp_path):
    lay_out(tmp_path, ["cat/dog-1.png", "cat/2.png"])
    found = read(tmp_path, source__read=[{"files": ["*/{label}-*.png", "{label}/*.png"], "as": "image"}])
    assert found.labels == {"cat/dog-1.png": "dog", "cat/2.png": "cat"}


def test_a_compressed_file_fits_the_pattern_of_the_plain_one(tmp_path):
    lay_out(tmp_path, files={"a.csv": "x,label\n1,p\n", "b.csv.gz": gzip.compress(b"x,label\n2,q\n")})
    found = read(tmp_path, source__read=[{"files": "*.csv", "as": "table"}])
    assert [(record["x"], record["label"]) for record in found.records] == [(1, "p"), (2, "q")]
