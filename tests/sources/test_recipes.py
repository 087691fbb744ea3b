"""Recipes that a user writes from nothing: the readers, the keys of an entry, the roles, and the errors."""

import csv
import io
import json
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import servers
from support.annotations import CLASSES, scene, write_scenes
from support.data import encoded, numbered_images, write, write_idx
from support.sounds import sound_file, tone
from support.surveys import lay_out, photo, read, table, write_tar

from shardmill.errors import ConfigError, DataError, NoMatchError
from shardmill.records.framing import masked_crc

WHOLE = {"split__validation": 0, "split__test": 0}


def entry(reader, files, **keys):
    return {"files": files, "as": reader, **keys}


def obey(source, *entries, **settings):
    return read(source, source__read=list(entries), **settings)


def rows(found, *names):
    return sorted(tuple(record[name] for name in names) for record in found.records)


def drawn(n):
    return np.triu(np.ones((6, 8), np.uint8), n)


def pixels_of(data):
    return np.array(Image.open(io.BytesIO(data))).tolist()


def test_scans_are_joined_to_their_drawings_on_split_and_id(mill, in_process, tmp_path):
    places = [(split, id) for split in ("training", "test") for id in ("01", "02", "03")]
    for n, (split, id) in enumerate(places):
        write(tmp_path / f"scans/{split}/photos/{id}.tif", encoded(np.full((6, 8, 3), 9 * n, np.uint8), "TIFF"))
        write(tmp_path / f"scans/{split}/drawn/{id}_final.gif", encoded(drawn(n), "GIF"))
        write(tmp_path / f"scans/{split}/outline/{id}_final.gif", encoded(drawn(0), "GIF"))
    recipe = [entry("image", "{split}/photos/{id}.tif"), entry("mask", "{split}/drawn/{id}_final.gif")]
    write(
        tmp_path / "shardmill.toml",
        '[source]\nuri = "scans"\nlabel = "mask"\nexclude = ["*/outline/*"]\n'
        + "".join(f'[[source.read]]\nfiles = "{one["files"]}"\nas = "{one["as"]}"\n' for one in recipe),
    )
    result = mill.ingest(None, split__validation=0)
    assert (result["recipe"], result["task"], result["rejected"]["count"]) == (recipe, "segmentation", 0)
    assert {one["source"]: (one["split"], pixels_of(one["mask"])) for one in mill.records()} == {
        f"{split}/photos/{id}.tif": (split.removesuffix("ing"), drawn(n).tolist())
        for n, (split, id) in enumerate(places)
    }


def test_the_class_may_be_in_the_name_and_a_split_with_no_labels_is_unlabelled(tmp_path):
    lay_out(tmp_path, ["train/cat.0.jpg", "train/cat.1.jpg", "train/dog.0.jpg", "test/1.jpg", "test/2.jpg"])
    found = obey(tmp_path, entry("image", ["{split:train}/{label}.*.jpg", "{split:test}/*.jpg"]))
    assert found.counts == {("train", "cat"): 2, ("train", "dog"): 1, ("unlabelled", None): 2}


def test_texts_and_labels_in_parallel_files_are_joined_on_split_and_line(tmp_path):
    files = {"train.sentences": "so good\nso bad\nfine\n", "train.answers": "up\ndown\nup\n"}
    lay_out(tmp_path, files=files | {"dev.sentences": "awful\ngreat\n", "dev.answers": "down\nup\n"})
    found = obey(tmp_path, entry("lines", "{split}.sentences"), entry("lines", "{split}.answers", name="label"))
    assert rows(found, "split", "text", "label") == [
        *[("train", "fine", "up"), ("train", "so bad", "down"), ("train", "so good", "up")],
        *[("validation", "awful", "down"), ("validation", "great", "up")],
    ]


def test_a_blank_line_does_not_shift_the_labels_of_parallel_files(tmp_path):
    lay_out(tmp_path, files={"a.sentences": "so good\n\nso bad\n", "a.answers": "up\nflat\ndown\n"})
    found = obey(tmp_path, entry("lines", "a.sentences"), entry("lines", "a.answers", name="label"))
    assert {(one["text"], one["label"]) for one in found.records if one["text"]} == {
        ("so good", "up"),
        ("so bad", "down"),
    }


def test_two_images_that_share_an_id_are_one_record(tmp_path):
    lay_out(tmp_path, [f"{side}/{n}.png" for side in ("day", "night") for n in (1, 2, 10)] + ["day/3.png"])
    found = obey(tmp_path, entry("image", "day/{id}.png", name="day"), entry("image", "night/{id}.png", name="night"))
    assert rows(found, "day", "night") == sorted((photo(f"day/{n}.png"), photo(f"night/{n}.png")) for n in (1, 2, 10))
    assert list(found.rejects) == ["day/3.png"]


@pytest.mark.parametrize(
    ("reader", "extension", "contents"),
    [
        ("image", "png", [photo("a"), photo("b")]),
        ("audio", "wav", [sound_file(tone(400)), sound_file(tone(800))]),
        ("text", "txt", ["one\ntwo", "three"]),
        ("file", "dat", [b"\0\1", b"\2"]),
    ],
    ids=["image", "audio", "text", "file"],
)
def test_a_reader_of_whole_files_gives_a_row_for_each(tmp_path, reader, extension, contents):
    lay_out(tmp_path, files={f"a/0.{extension}": contents[0], f"b/0.{extension}": contents[1]})
    found = obey(tmp_path, entry(reader, f"{{label}}/*.{extension}"))
    assert found.labels == {f"a/0.{extension}": "a", f"b/0.{extension}": "b"}
    assert [content in record.values() for content, record in zip(contents, found.records, strict=True)] == [True] * 2


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "x,label\n1,a\n2,b\n"),
        ("t.weird", "x\tlabel\n1\ta\n2\tb\n"),
        ("t.jsonl", '{"x": 1, "label": "a"}\n{"x": 2, "label": "b"}\n'),
        ("t.json", '[{"x": 1, "label": "a"}, {"x": 2, "label": "b"}]'),
    ],
    ids=["csv", "unknown", "jsonl", "json"],
)
def test_table_reads_any_table_format(tmp_path, name, text):
    found = obey(lay_out(tmp_path, files={name: text}), entry("table", name))
    assert rows(found, "x", "label") == [(1, "a"), (2, "b")]


@pytest.mark.parametrize(
    ("labels", "files"),
    [
        (entry("sidecar", "*.cls", name="label"), {"0.cls": "cat\n", "1.cls": "dog\n"}),
        (entry("sidecar", "*.json"), {"0.json": '{"label": "cat"}', "1.json": '{"label": "dog"}'}),
        (
            entry("map", "m.json", on={"file": "image"}),
            {"m.json": '{"1.png": {"label": "dog"}, "0.png": {"label": "cat"}}'},
        ),
        (entry("table", "t.csv", on={"shot": "image"}), {"t.csv": "shot,label\n1.png,dog\n0.png,cat\n"}),
        (entry("lines", "l.txt", line="{label} <- {image}"), {"l.txt": "dog <- 1.png\ncat <- 0.png\n"}),
    ],
    ids=["cls", "json", "map", "table", "lines"],
)
def test_rows_of_any_reader_label_the_files_that_they_name(tmp_path, labels, files):
    found = obey(lay_out(tmp_path, ["0.png", "1.png"], files), entry("image", "*.png"), labels)
    assert (found.labels, found.rejects) == ({"0.png": "cat", "1.png": "dog"}, {})


@pytest.mark.parametrize(
    "boxes",
    [
        [entry("coco", "annotations/instances.json")],
        [entry("voc", "Annotations/*.xml"), entry("classes", "classes.txt")],
        [entry("yolo", "labels/*.txt"), entry("classes", "classes.txt")],
        [entry("boxes", "boxes.csv")],
    ],
    ids=lambda entries: entries[0]["as"],
)
def test_each_format_of_boxes_is_a_reader(mill, in_process, tmp_path, boxes):
    source = write_scenes(tmp_path / "s", boxes[0]["as"], range(3))
    classes = mill.ingest(source, source__read=[entry("image", "images/*.png"), *boxes], **WHOLE)["classes"]
    records = {record["source"]: record for record in mill.records()}
    for seed in range(3):
        (picture, _, drawn_boxes), record = scene(seed), records[f"images/{seed}.png"]
        edges = np.reshape(record["boxes"], (-1, 4)) * ([picture.height, picture.width] * 2)
        assert [classes[id] for id in record["label"]] == CLASSES
        assert edges.round().tolist() == [[top, left, bottom, right] for _, left, top, right, bottom in drawn_boxes]


@pytest.mark.parametrize("reader", ["idx", "numpy", "fixed", "cifar10", "cifar100"])
def test_each_format_of_packed_images_is_a_reader(tmp_path, reader):
    images, labels = numbered_images(8, side=32)
    keys, planes = {}, 3 if "cifar" in reader else 1
    if reader == "idx":
        write_idx(tmp_path, images, labels)
    elif reader == "numpy":
        np.savez(tmp_path / "train.npz", x=images, y=labels)
    else:
        keys, coarse = {"shape": [32, 32]} if reader == "fixed" else {}, b"\x09" * (reader == "cifar100")
        records = (
            coarse + bytes([label]) + image.tobytes() * planes for image, label in zip(images, labels, strict=True)
        )
        write(tmp_path / "train.bin", b"".join(records))
    found = obey(tmp_path, entry(reader, "{split}", **keys))
    assert [(one["split"], int(one["label"]), one["image_raw"]) for one in found.records] == [
        ("train", label, np.repeat(image, planes).tobytes()) for image, label in zip(images, labels, strict=True)
    ]


def test_tfrecord_is_a_reader(tmp_path):
    example = b"\x0a\x0c\x0a\x0a\x0a\x01x\x12\x05\x1a\x03\x0a\x01\x07"  # The int64 feature x = 7.
    size = struct.pack("<Q", len(example))
    write(tmp_path / "a.rec", b"".join(part + struct.pack("<I", masked_crc(part)) for part in (size, example)))
    assert rows(obey(tmp_path, entry("tfrecord", "*.rec")), "x") == [(7,)]


def test_urls_is_a_reader(mill, in_process, tmp_path):
    class Photos(servers.Handler):
        def do_GET(self):
            self.reply(200, photo(self.path))

    with servers.serving(Photos) as port:
        links = table("at,label", [(f"http://127.0.0.1:{port}/{name}.png", name) for name in "ab"])
        recipe = [entry("urls", "links.csv", url_column="at")]
        source = lay_out(tmp_path / "s", files={"links.csv": links})
        result = mill.ingest(source, source__read=recipe, download__allow_private=["127.0.0.1"], **WHOLE)
    found = {result["classes"][record["label"]]: record["image"] for record in mill.records()}
    assert found == {"a": photo("/a.png"), "b": photo("/b.png")}


def test_members_cuts_the_paths_inside_a_tar(tmp_path):
    write_tar(tmp_path / "train.tar", {name: photo(name) for name in ("cat/0.png", "dog/1.png", "cover.png")})
    found = obey(tmp_path, entry("webdataset", "{split}.tar", members="{label}/*.png"))
    assert rows(found, "split", "label", "image") == [
        ("train", "cat", photo("cat/0.png")),
        ("train", "dog", photo("dog/1.png")),
    ]
    assert found.rejects == {"train.tar/cover.png": "fits no entry of the recipe"}


def test_members_cuts_the_paths_of_the_files_that_a_column_names(tmp_path):
    lay_out(tmp_path, ["cat/0.png", "dog/1.png"], {"t.csv": "shot,age\ncat/0.png,3\ndog/1.png,5\n"})
    found = obey(tmp_path, entry("table", "t.csv"), {"as": "image", "name": "shot", "members": "{label}/*"})
    assert rows(found, "label", "age") == [("cat", 3), ("dog", 5)]


def test_skip_and_but_leave_files_out_of_an_entry(tmp_path):
    lay_out(tmp_path, ["a.png", "a_depth.png", "b.png", "b_depth.png", "logo.png"])
    found = obey(
        tmp_path,
        entry("image", "{id}.png", but="*_depth.png"),
        entry("image", "{id}_depth.png", name="depth_map"),
        entry("skip", "logo.png"),
    )
    assert found.column("depth_map") == {"a.png": photo("a_depth.png"), "b.png": photo("b_depth.png")}
    assert (found.skipped, found.rejects) == ({"logo.png"}, {})


def test_the_files_that_a_submission_names_are_unlabelled(tmp_path):
    files = {"t.csv": "id,label\n0,a\n1,b\n", "answer.csv": "id,label\n2,a\n"}
    lay_out(tmp_path, ["0.png", "1.png", "2.png"], files)
    found = obey(
        tmp_path, entry("image", "{id}.png"), entry("table", "t.csv"), entry("submission", "answer.csv", on="id")
    )
    assert found.counts == {(None, "a"): 1, (None, "b"): 1, ("unlabelled", None): 1}


def test_name_says_which_column_holds_the_line(tmp_path):
    lay_out(tmp_path, files={"up.txt": "so good\ngreat\n", "down.txt": "so bad\n"})
    found = obey(tmp_path, entry("lines", "{label}.txt", name="review"))
    assert rows(found, "review", "label") == [("great", "up"), ("so bad", "down"), ("so good", "up")]


def test_line_cuts_each_line_and_one_that_does_not_fit_is_a_reject_at_its_own_line(tmp_path):
    lay_out(tmp_path, files={"a.txt": "up so good\n\nalone\ndown so bad\n"})
    found = obey(tmp_path, entry("lines", "a.txt", line="{label} {text}"))
    assert (rows(found, "label", "text"), list(found.rejects)) == ([("down", "so bad"), ("up", "so good")], ["a.txt:3"])


def test_columns_names_a_table_with_no_header_and_drop_leaves_some_out(tmp_path):
    lay_out(tmp_path, files={"a.data": "1,secret,p\n2,hidden,q\n"})
    found = obey(tmp_path, entry("table", "a.data", columns=["x", "note", "label"], drop=["note"]))
    assert rows(found, "x", "label") == [(1, "p"), (2, "q")]
    assert "note" not in found.records[0]


@pytest.fixture
def harvests(tmp_path):
    features = table("site,week,rain", [("north", 1, 10), ("north", 2, 20), ("south", 1, 30)])
    crops = table("site,week,crop", [("south", 1, "rye"), ("north", 2, "oats"), ("north", 1, "corn")])
    return lay_out(tmp_path, files={"rain.csv": features, "crops.csv": crops})


@pytest.mark.parametrize(
    "keys",
    [{}, {"on": ["site", "week"]}, {"columns": ["s", "w", "crop"], "header": True, "on": {"s": "site", "w": "week"}}],
    ids=["shared", "listed", "mapped"],
)
def test_tables_are_joined_on_the_columns_that_they_share_or_that_on_names(harvests, keys):
    found = obey(harvests, entry("table", "rain.csv"), entry("table", "crops.csv", **keys), source__label="crop")
    assert rows(found, "rain", "label") == [(10, "corn"), (20, "oats"), (30, "rye")]


def test_a_row_that_finds_two_partners_is_an_error_that_gives_all_three_lines(harvests):
    with pytest.raises(DataError, match=r"rain.csv:2 finds two partners: crops.csv:3 and crops.csv:4.*many = true"):
        obey(harvests, entry("table", "rain.csv"), entry("table", "crops.csv", on="site", drop=["week"]))


def test_many_makes_a_record_for_each_partner(tmp_path):
    lay_out(tmp_path, ["a.png", "b.png"], {"t.csv": "id,caption\na,a cat\nb,a dog\na,it sleeps\n"})
    found = obey(tmp_path, entry("image", "{id}.png"), entry("table", "t.csv", many=True))
    assert rows(found, "source", "caption") == [("a.png", "a cat"), ("a.png", "it sleeps"), ("b.png", "a dog")]


def test_a_formats_settings_hold_for_their_own_entry_alone(tmp_path):
    german = "Wägung\nid;kg;ort\n1;1,250;Köln\n2;2,500;k.A.\n".encode("cp850")
    lay_out(tmp_path, files={"de.csv": german, "en.csv": "id,m,town,label\n1,1.250,k.A.,a\n2,2.500,Málaga,b\n"})
    own = {"delimiter": ";", "decimal": ",", "encoding": "cp850", "skip_lines": 1, "nulls": ["k.A."]}
    found = obey(tmp_path, entry("table", "en.csv"), entry("table", "de.csv", **own))
    assert rows(found, "m", "town", "kg", "ort") == [(1.25, "k.A.", 1.25, "Köln"), (2.5, "Málaga", 2.5, None)]


def test_a_formats_settings_hold_for_a_table_that_is_joined_to_files(tmp_path):
    lay_out(tmp_path, ["1.png", "2.png"], {"t.csv": "id;kg;ort\n1;1,250;Ulm\n2;2,500;k.A.\n"})
    found = obey(tmp_path, entry("image", "{id}.png"), entry("table", "t.csv", decimal=",", nulls=["k.A."]))
    assert rows(found, "kg", "ort") == [(1.25, "Ulm"), (2.5, None)]


def test_a_pattern_may_give_its_files_a_constant(tmp_path):
    lay_out(tmp_path, ["a/0.png", "b/0.png", "c/0.png"])
    files = ["{split=train}{label=ok}a/*", "{split=train}{label=bad}b/*", "{split=test}{label=ok}c/*"]
    assert rows(obey(tmp_path, entry("image", files)), "source", "split", "label") == [
        ("a/0.png", "train", "ok"),
        ("b/0.png", "train", "bad"),
        ("c/0.png", "test", "ok"),
    ]


@pytest.mark.parametrize(("label", "group"), [("site", "vet"), ("vet", "site")])
def test_roles_name_columns_of_paths_and_of_tables_alike(tmp_path, label, group):
    cells = {"north/1.png": {"site": "north", "vet": "ann"}, "south/2.png": {"site": "south", "vet": "bob"}}
    lay_out(tmp_path, cells, {"t.csv": "id,vet,part\n1,ann,train\n2,bob,val\n"})
    entries = entry("image", "{site}/{id}.png"), entry("table", "t.csv")
    found = obey(tmp_path, *entries, source__label=label, split__group=group, split__column="part")
    assert found.labels == {path: own[label] for path, own in cells.items()}
    assert found.column("group") == {path: own[group] for path, own in cells.items()}
    assert found.column("split") == {"north/1.png": "train", "south/2.png": "validation"}


def test_a_column_of_a_tables_path_may_be_its_label(tmp_path):
    lay_out(tmp_path, files={"wine-red.csv": "acid\n1\n2\n", "wine-white.csv": "acid\n3\n"})
    found = obey(tmp_path, entry("table", "wine-{colour}.csv"), source__label="colour")
    assert rows(found, "acid", "label") == [(1, "red"), (2, "red"), (3, "white")]


def test_a_path_may_give_a_number_to_learn_and_a_time_to_split_by(mill, in_process, tmp_path):
    ages = {f"2024-03-{day:02}_{day + 20}.png": day + 20 for day in range(1, 11)}
    recipe = [entry("image", "{day}_{age}.png")]
    roles = {"source__label": "age", "source__task": "regression", "split__time": "day"}
    mill.ingest(lay_out(tmp_path / "s", ages), source__read=recipe, split__validation=0, split__test=0.2, **roles)
    assert {record["source"]: (record["label"], record["split"]) for record in mill.records()} == {
        name: (age, "test" if age > 28 else "train") for name, age in ages.items()
    }


def test_a_pattern_that_matches_nothing_shows_real_paths(tmp_path):
    lay_out(tmp_path, ["data/cat/0.png", "data/dog/1.png"], {"data/t.csv": "a,b\n1,2\n"})
    with pytest.raises(NoMatchError) as caught:
        obey(tmp_path, entry("image", "{label}/*.png"))
    assert [text for text in ("{label}/*.png", "data/cat/0.png", "data/t.csv") if text not in str(caught.value)] == []


def test_a_join_that_finds_nothing_shows_the_keys_of_both_sides(tmp_path):
    lay_out(tmp_path, ["img_1.png", "img_2.png"], {"t.csv": "id,label\n1,a\n2,b\n"})
    with pytest.raises(NoMatchError, match=r"t\.csv.*id=1; id=2.*id=img_1; id=img_2"):
        obey(tmp_path, entry("image", "{id}.png"), entry("table", "t.csv"))


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([entry("image", "*.png"), entry("mask", "a*.png")], r'a\.png fits both .*"\*\.png".*"a\*\.png"'),
        ([entry("imgae", "*.png")], "imgae.*Did you mean image"),
        ([entry("image", "*.png", colums=["a"])], "no key colums.*columns"),
        ([{"files": "*.png"}], "needs the key as"),
        ([entry("table", "t.csv", decimal="x")], r"t\.csv.*decimal"),
        ([entry("skip", "*")], "no entry gives any records"),
        ([entry("image", "{id}.png"), entry("table", "t.csv")], "shares no column.*key, label.*id"),
        ([entry("image", "{id}.png"), entry("table", "t.csv", on="kye")], "kye.*key"),
        ([entry("image", "{id:a}.png"), entry("image", "{id:b}.png", on="id")], "id=b.*id=a"),
        ([entry("image", "{split:[ab]}.png")], r"'a' is not the name of a split.*\{split=train\}"),
        ([entry("table", "t.csv", columns=["x", "y", "z"])], r"t\.csv has 2 columns.*3: x, y, z"),
    ],
)
def test_a_faulty_recipe_is_told_its_fault(tmp_path, entries, message):
    lay_out(tmp_path, ["a.png", "b.png"], {"t.csv": "key,label\na,p\nb,q\n"})
    with pytest.raises((ConfigError, DataError), match=message):
        obey(tmp_path, *entries)


def test_rejects_of_a_join_to_files_keep_their_own_file_and_line(tmp_path):
    first, second = (
        'id,note,label\n0,"two\nlines",a\n\n9,x,b\n1,x,b\n',
        "id,note,label\n2,x,a\n3,too,many,cells\n8,x,a\n",
    )
    lay_out(tmp_path, ["0.png", "1.png", "2.png"], {"a.csv": first, "b.csv": second})
    found = obey(tmp_path, entry("image", "{id}.png"), entry("table", "*.csv"))
    assert found.labels == {"0.png": "a", "1.png": "b", "2.png": "a"}
    assert sorted(found.rejects) == ["a.csv:5", "b.csv:3", "b.csv:4"]
    assert ("id=9" in found.rejects["a.csv:5"], "id=8" in found.rejects["b.csv:4"]) == (True, True)


def test_rejects_of_joined_tables_keep_their_own_file_and_line(mill, in_process, tmp_path):
    files = {
        "x1.csv": "id,x\n1,1\n2,2\n",
        "x2.csv": "id,x\n\n3,3\n4,4\n5,oops\n",
        "y.jsonl": "\n".join(json.dumps({"id": id, "label": "ab"[id % 2]}) for id in (5, 77, 3, 2, 1)),
    }
    recipe = [entry("table", "x*.csv"), entry("table", "y.jsonl")]
    settings = {"source__types": {"x": "int"}, "quality__max_rejected": 1} | WHOLE
    result = mill.ingest(lay_out(tmp_path / "s", files=files), source__read=recipe, **settings)
    listed = csv.DictReader(Path(result["rejected"]["file"]).read_text().splitlines())
    assert sorted(row["source"] for row in listed) == ["x2.csv:4", "x2.csv:5", "y.jsonl:2"]
    assert sorted(record["x"] for record in mill.records()) == [1, 2, 3]


@pytest.mark.parametrize("first", [[], [entry("image", "{id}.png")]], ids=["rows", "files"])
def test_each_joined_table_is_typed_by_its_own_settings(tmp_path, first):
    tables = {
        "us.csv": 'id,price,sold,stock\na,"1,250",01/02/2024,3\nb,"2,500",03/04/2024,4\n',
        "de.csv": "id;weight;made;left\na;1,250;01/02/2024;k.A.\nb;2,500;03/04/2024;7\n",
    }
    lay_out(tmp_path, ["a.png", "b.png"] if first else [], tables)
    us = entry("table", "us.csv", decimal=".", day_first=False)
    found = obey(tmp_path, *first, us, entry("table", "de.csv", decimal=",", day_first=True, nulls=["k.A."]))
    assert rows(found, "price", "weight", "left") == [(1250, 1.25, None), (2500, 2.5, 7)]
    days = np.array(rows(found, "sold", "made"), "datetime64[us]").astype("datetime64[D]").astype(str)
    assert days.tolist() == [["2024-01-02", "2024-02-01"], ["2024-03-04", "2024-04-03"]]


ROWS_OF_X = {
    "x.csv": 'n,text\n0,"two\nlines"\n1,b\n\n2,c\n',
    "x.jsonl": "".join(json.dumps({"n": n, "text": "t"}) + "\n" for n in range(3)),
}


@pytest.mark.parametrize("name", ROWS_OF_X)
@pytest.mark.parametrize("keys", [{"as": "table"}, {"as": "lines", "name": "label", "skip_lines": 1}])
def test_a_join_by_position_counts_rows_and_needs_equally_many(tmp_path, name, keys):
    lay_out(tmp_path, files={name: ROWS_OF_X[name], "y.csv": "label\nzero\none\ntwo\n"})
    recipe = [entry("table", name), {"files": "y.csv", "on": "line", **keys}]
    assert rows(obey(tmp_path, *recipe), "n", "label") == [(0, "zero"), (1, "one"), (2, "two")]
    write(tmp_path / "y.csv", "label\nzero\ntwo\n")
    with pytest.raises(DataError, match=f"{name} has 3 rows, and y.csv has 2"):
        obey(tmp_path, *recipe)


def test_a_damaged_row_stops_a_join_by_position(tmp_path):
    lay_out(tmp_path, files={"x.csv": "n,m\n0,0\n1,1,1\n2,2\n3,3\n", "y.csv": "label\nzero\none\ntwo\n"})
    with pytest.raises(DataError, match=r"x\.csv:3: .* joined by their positions"):
        obey(tmp_path, entry("table", "x.csv"), entry("table", "y.csv", on="line"))
