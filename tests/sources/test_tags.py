import csv
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.data import encoded, write

from shardmill.errors import ConfigError, DataError

TAGS = [["boat"], [], ["boat", "sea"], ["sea"]] * 3
ONE_CELL = {"source__task": "multilabel"}


def write_csv(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def stored(mill):
    """Each labelled record's tags, in the order of its column n."""
    classes, records = mill.open().classes, sorted(mill.records(), key=lambda record: record["n"])
    return [[classes[at] for at in record["label"]] for record in records if record["split"] != "unlabelled"]


@pytest.fixture(params=["table", "images"])
def source(request, tmp_path, in_process):
    """Writes rows as a table, or as a table that names images."""

    def make(rows, name="rows.csv", first=0):
        rows = [{"n": n, "size": n / 4} | row for n, row in enumerate(rows, first)]
        for row in rows if request.param == "images" else ():
            row["image"] = f"pic{row['n']}.png"
            write(tmp_path / "s" / row["image"], encoded(np.full((4, 4, 3), row["n"], np.uint8)))
        if name.endswith(".csv"):
            write_csv(tmp_path / "s" / name, rows)
        else:
            write(tmp_path / "s" / name, "\n".join(map(json.dumps, rows)))
        return tmp_path / "s"

    return make


@pytest.mark.parametrize(
    "spell",
    [" ".join, "|".join, ", ".join, str, json.dumps, lambda tags: str(np.array(tags)), lambda tags: str(tuple(tags))],
)
def test_tags_in_one_cell(mill, source, spell):
    result = mill.ingest(source([{"tags": spell(tags[::-1])} for tags in TAGS]), **ONE_CELL)
    assert (result["task"], result["classes"], stored(mill)) == ("multilabel", ["boat", "sea"], TAGS)


def test_one_separator_holds_for_the_whole_column_and_for_later_versions(mill, source):
    mill.ingest(source([{"tags": "film noir"}, {"tags": "drama; film noir"}]), **ONE_CELL)
    assert stored(mill) == [["film noir"], ["drama", "film noir"]]
    mill.ingest(source([{"tags": "film noir"}, {"tags": "drama"}]))
    assert stored(mill) == [["film noir"], ["drama"]]
    mill.ingest(source([{"tags": "film noir"}, {"tags": "drama"}]), source__tag_separator=" ")
    assert stored(mill) == [["film", "noir"], ["drama"]]


SETS = [[name for at, name in enumerate(["boat", "car", "sea", "sky"]) if n >> at & 1] for n in range(16)] * 2


@pytest.mark.parametrize(
    ("spell", "separator"),
    [
        (lambda tags: "{" + ",".join(tags) + "}", None),
        (lambda tags: str(set(tags)), None),
        (lambda tags: str(list(np.array(tags))), None),
        (lambda tags: "[" + ", ".join(f"u'{tag}'" for tag in tags) + "]", None),
        (lambda tags: "[" + ",".join(f"u'{tag}'" for tag in tags) + "]", None),
        (lambda tags: "[" + " ".join(map(repr, np.array(tags))) + "]", None),
        (lambda tags: str(np.array(tags, "S")), " "),
        (lambda tags: "{" + ",".join([*tags, "NULL"]) + "}", None),
        (lambda tags: "[" + "|".join(tags) + "]", "|"),
        (lambda tags: "[" + " ".join(tags) + "]", " "),
    ],
)
def test_tags_in_other_brackets(mill, source, spell, separator):
    mill.ingest(source([{"tags": spell(tags)} for tags in SETS]), source__tag_separator=separator, **ONE_CELL)
    assert stored(mill) == SETS


@pytest.mark.parametrize(
    ("spell", "message"),
    [
        (lambda tags: "sea; sky" if tags == ["sea", "sky"] else ", ".join(tags), "with ',' between them"),
        (lambda tags: "[" + "|".join(tags) + "]", r"with '\|' between them"),
        (lambda tags: "[" + " ".join(tags) + "]", "with ' ' between them"),
        (lambda tags: "(" + ", ".join(tags) + ")", "cut inside brackets"),
        (lambda tags: "|".join(f"{{{tag}}}" for tag in tags), "cut inside brackets"),
    ],
)
def test_tags_that_are_cut_in_the_wrong_places_stop(mill, source, spell, message):
    folder = source([{"tags": spell(tags)} for tags in SETS])
    with pytest.raises(DataError, match=message):
        mill.ingest(folder, **ONE_CELL)
    assert mill.ingest(folder, accept=True, **ONE_CELL)["version"] == 1


@pytest.mark.parametrize("cell", ['{"sea": 1, "boat": 0}', "{'choices': ['a', 'b']}", '[{"name": "sea"}]', "{3: 1}"])
def test_keys_and_values_are_no_tags(mill, source, cell):
    with pytest.raises(DataError, match="tags has keys and values"):
        mill.ingest(source([{"tags": cell}] * 4), **ONE_CELL)


def test_an_apostrophe_is_no_quote(mill, source):
    mill.ingest(source([{"tags": "{men's wear|boat}"}, {"tags": "{sea}"}]), source__tag_separator="|", **ONE_CELL)
    assert stored(mill) == [["boat", "men's wear"], ["sea"]]


def test_a_later_class_of_several_tags_stops_unless_it_is_accepted(mill, source):
    mill.ingest(source([{"label": name} for name in ["Car", "Truck"] * 20]))
    folder = source([{"label": name} for name in ["Car", "Truck", "Car, Truck"] * 20], "more.csv", first=50)
    with pytest.raises(DataError, match="'Car, Truck' would be a new class.*several tags"):
        mill.ingest(folder)
    assert mill.ingest(folder, accept=True)["classes"][-1] == "Car, Truck"


def test_intervals_are_classes(mill, source):
    names = ["(0, 10]", "(20, 30)", "[10, 20]", "[30, inf]"]
    assert mill.ingest(source([{"label": name} for name in names * 10]))["classes"] == names


def test_a_later_file_with_another_mark_stops_unless_it_is_accepted(mill, source):
    mill.ingest(source([{"tags": "|".join(tags)} for tags in SETS]), **ONE_CELL)
    folder = source([{"tags": "sea;sky"}], "more.csv", first=50)
    with pytest.raises(DataError, match="'sea;sky' is other tags"):
        mill.ingest(folder)
    assert mill.ingest(folder, accept=True)["classes"][-1] == "sea;sky"


def test_tags_may_have_marks_of_their_own(mill, source):
    names = ["Education", "Nursing", "Education, Nursing", "Infant, Newborn", "sea", "lion", "sea lion", "a) first"]
    names += [":)", ":("]
    result = mill.ingest(source([{"tags": f"{name}|Infant"} for name in names]), **ONE_CELL)
    assert set(result["classes"]) == {*names, "Infant"}


@pytest.mark.parametrize("spell", [str, json.dumps, "|".join, ", ".join, lambda tags: "{" + ",".join(tags) + "}"])
def test_several_tags_are_not_taken_for_one_class(mill, source, spell):
    folder = source([{"label": spell(tags)} for tags in SETS if tags])
    with pytest.raises(DataError, match="looks like several tags.*multilabel"):
        mill.ingest(folder)
    assert len(mill.ingest(folder, source__task="classification")["classes"]) == 15


def test_a_column_of_lists(mill, source):
    mill.ingest(source([{"seen": tags[::-1] * 2} for tags in TAGS], "rows.jsonl"), source__label="seen")
    assert stored(mill) == TAGS


def test_columns_of_0_and_1_keep_their_order_and_other_values_are_rejects(mill, source):
    rows = [{"sea": int("sea" in tags), "boat": "true" * ("boat" in tags), "car": 0} for tags in TAGS]
    folder = source([*rows, {"sea": -1, "boat": "", "car": 0}])
    result = mill.ingest(folder, source__label="sea,boat,car", quality__max_rejected=0.1)
    assert (result["classes"], stored(mill)) == (["sea", "boat", "car"], TAGS)
    assert (result["rejected"]["count"], result["skipped"]) == (1, 0)
    assert "sea" not in result["features"]


def test_a_test_table_without_tags_is_unlabelled(mill, source):
    source([{}] * 3, "test.csv", first=20)
    rows = [{"sea": int("sea" in tags), "boat": int("boat" in tags)} for tags in TAGS]
    result = mill.ingest(source(rows, "train.csv"), source__label="sea,boat")
    assert (result["splits"]["unlabelled"]["records"], stored(mill)) == (3, TAGS)


@pytest.mark.parametrize("name", ["more.csv", "more.jsonl"])
def test_a_table_that_lacks_one_column_of_tags_is_an_error(mill, source, name):
    source([{"sea": 1}] * 3, name, first=20)
    folder = source([{"sea": 0, "boat": 1}] * 3, name.replace("more", "rows"))
    with pytest.raises(DataError, match=f"{name}, but no column boat"):
        mill.ingest(folder, source__label="sea,boat")


def test_another_order_is_no_change_and_another_tag_is_a_relabelling(mill, source):
    rows = [{"tags": " ".join(tags)} for tags in TAGS]
    mill.ingest(source(rows), **ONE_CELL)
    rows[1:3] = [{"tags": "air"}, {"tags": "sea boat"}]
    result = mill.ingest(source(rows))
    assert (result["changes"]["relabelled"], result["classes"]) == (1, ["boat", "sea", "air"])


def test_without_the_task_a_cell_is_one_class_as_before(mill, source):
    result = mill.ingest(source([{"label": "sea boat"}, {"label": "sea"}] * 3))
    assert (result["task"], result["classes"]) == ("classification", ["sea", "sea boat"])


def test_a_label_for_each_word_is_not_taken_for_tags(mill, tmp_path):
    rows = [{"words": ["in", f"w{n}", "Oslo"][n % 2 :], "tags": ["O", "O", "PLACE"][n % 2 :]} for n in range(20)]
    table = write(tmp_path / "t.jsonl", "\n".join(map(json.dumps, rows)))
    with pytest.raises(ConfigError, match="tags has a label for each item of words.*multilabel"):
        mill.ingest(table, source__label="tags")
    assert mill.ingest(table, source__label="tags", source__task="multilabel")["task"] == "multilabel"
    table = write(tmp_path / "u.jsonl", "\n".join(map(json.dumps, [*rows, {"words": ["a", "b"], "tags": ["O"]}])))
    assert mill.ingest(table, name="u", source__label="tags")["task"] == "multilabel"


def test_vectors_are_not_taken_for_tags(mill, source):
    with pytest.raises(DataError, match="vector of 0 and 1"):
        mill.ingest(source([{"y": [0, 1, 0]}, {"y": [1, 1, 0]}], "rows.jsonl"), source__label="y")
    with pytest.raises(ConfigError, match="no tags"):
        mill.ingest(source([{"y": [0.5, 1.5]}, {"y": [2.5]}], "rows.jsonl"), source__label="y")


def test_a_vector_in_a_cell_of_text_is_not_taken_for_tags(mill, source):
    with pytest.raises(DataError, match="vector of 0 and 1"):
        mill.ingest(source([{"tags": "[0, 1, 0]"}, {"tags": "[1. 1. 0.]"}]), **ONE_CELL)


def test_in_brackets_blanks_part_numbers_and_no_names(mill, source):
    mill.ingest(source([{"tags": "[sea lion, boat]"}, {"tags": "[sea lion]"}, {"tags": "[3 7]"}]), **ONE_CELL)
    assert list(map(sorted, stored(mill))) == [["boat", "sea lion"], ["sea lion"], ["3", "7"]]


def test_the_rows_that_name_one_file_are_one_set_of_tags(mill, tmp_path, in_process):
    for n in range(3):
        write(tmp_path / f"s/pic{n}.png", encoded(np.full((4, 4, 3), 80 * n, np.uint8)))
    rows = [{"image": f"pic{n}.png", "n": n, "tags": tag} for n, tag in [(0, "sea"), (1, "sea"), (0, "boat"), (2, "")]]
    mill.ingest(write_csv(tmp_path / "s/tags.csv", rows).parent, **ONE_CELL)
    assert stored(mill) == [["boat", "sea"], ["sea"], []]


def one_hot(names, count=12):
    return [{name: int(n % len(names) == at) for at, name in enumerate(names)} for n in range(count)]


@pytest.mark.parametrize("names", [["nut", "bolt", "clip"], ["1", "2", "3"]])
def test_one_hot_columns_are_one_class_and_stay_so(mill, source, names):
    source([dict.fromkeys(names, "")] * 3, "test.csv", first=100)
    first = mill.ingest(folder := source(one_hot(names, 48)), source__label=",".join(names))
    assert (first["task"], first["classes"]) == ("classification", names)
    source([*one_hot(names, 48), dict.fromkeys(names, 1), dict.fromkeys(names, 0)])
    assert mill.ingest(folder)["rejected"]["count"] == 2
    labels = {one["n"]: one.get("label") for one in mill.records() if one["split"] != "unlabelled"}
    assert labels == {n: n % 3 for n in range(48)}


def test_one_hot_columns_are_tags_if_asked_and_tags_stay_tags(mill, source):
    rows = one_hot(["nut", "bolt"])
    assert mill.ingest(source(rows), name="e", source__label="nut,bolt", **ONE_CELL)["task"] == "multilabel"
    assert mill.ingest(source([*rows, {"nut": 0, "bolt": 0}]), source__label="nut,bolt")["task"] == "multilabel"
    assert mill.ingest(source(rows))["task"] == "multilabel"


def test_several_columns_are_no_number(mill, source):
    with pytest.raises(ConfigError, match="names several columns"):
        mill.ingest(source(one_hot(["nut", "bolt"])), source__label="nut,bolt", source__task="regression")


def test_ids_in_a_list_get_the_names_that_parquet_declares(mill, tmp_path, in_process):
    declared = {"labels": {"_type": "Sequence", "feature": {"_type": "ClassLabel", "names": ["joy", "fear", "awe"]}}}
    table = pa.table({"n": [0, 1, 2], "labels": [[1, 0], [], [1]]})
    metadata = {"huggingface": json.dumps({"info": {"features": declared}})}
    pq.write_table(table.replace_schema_metadata(metadata), tmp_path / "t.parquet")
    assert mill.ingest(tmp_path / "t.parquet", source__label="labels")["classes"] == ["joy", "fear", "awe"]
    assert stored(mill) == [["fear", "joy"], [], ["fear"]]


def test_texts_are_joined_to_their_tags(mill, tmp_path, in_process):
    for n in range(len(TAGS)):
        write(tmp_path / f"s/texts/doc{n}.txt", f"text {n}")
    rows = [{"file": f"texts/doc{n}.txt", "n": n, "tags": "|".join(tags)} for n, tags in enumerate(TAGS)]
    result = mill.ingest(write_csv(tmp_path / "s/tags.csv", rows).parent, **ONE_CELL)
    assert "text" in result["features"]
    assert stored(mill) == TAGS
