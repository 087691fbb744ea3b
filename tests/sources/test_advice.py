"""The rule that whatever a message offers, a setting or a draft, succeeds on the input that caused it."""

import re
import tempfile
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
from support import layouts
from support.annotations import voc
from support.data import encoded, write
from support.layouts import PARTS, lines, photos, sentence
from support.surveys import lay_out, table, write_tar

import shardmill
from shardmill.config.load import keys, load_config
from shardmill.errors import ConfigError, DataError

pytestmark = pytest.mark.usefixtures("in_process")

SECTIONS = "|".join({key.partition(".")[0] for key in keys() if "." in key})
GUESS_AGAIN = "ingest.guess_again=true"
SETTING = re.compile(rf"\b(?:{SECTIONS})\.[\w.]+=")


def offers_in(message):
    """Each way on that a message gives: a text for `--set`, or the text of a config."""
    prose, mark, draft = message.partition("\n[source]")
    offers = [found[0] + value_at(prose[found.end() :]) for found in SETTING.finditer(prose)]
    offers += [GUESS_AGAIN] * ("--guess-again" in prose)
    return [*dict.fromkeys(offers), *([mark + draft] if mark else [])]


def value_at(text):
    """A word or a number, or else the shortest start of the text that is a value in TOML."""
    if text[0] not in "\"'[{":
        return re.match(r"[\w-]+(\.\d+)?", text)[0]
    for end in range(2, len(text) + 1):
        try:
            tomllib.loads(f"value = {text[:end]}")
        except tomllib.TOMLDecodeError:
            continue
        return text[:end]
    raise AssertionError(f"No value can be pasted from {text!r}")


@dataclass
class Stop:
    """Files that stop an ingest with a message that has `cause` in it. The dataset may have held others `before`."""

    cause: str
    files: dict
    settings: tuple = ()
    before: dict = field(default_factory=dict)

    def ingest(self, folder, offer=None):
        """In a store and on a copy of its own, as the command line would."""
        flags = {"store": str(folder / "store"), "name": "d", "source.uri": str(folder / "source")}
        if self.before:
            lay_out(folder / "source", files=self.before)
            shardmill.flows.ingest(load_config(None, flags, self.settings))
            for name in self.before.keys() - self.files.keys():
                (folder / "source" / name).unlink()
        lay_out(folder / "source", files=self.files)
        file = str(write(folder / "shardmill.toml", offer)) if offer and offer.startswith("\n[source]") else None
        return shardmill.flows.ingest(load_config(file, flags, [*self.settings, *[offer] * bool(offer and not file)]))

    def message(self, folder):
        with pytest.raises((ConfigError, DataError), match=self.cause) as caught:
            self.ingest(folder)
        return str(caught.value)


def labelled(labels, start=0):
    return table("x,label", enumerate(labels, start))


def in_classes(top="", count=6):
    return photos(f"{top}{part}/{part[0]}{len(top)}{n}.png" for part in PARTS[:2] for n in range(count))


def tar_of(members):
    with tempfile.TemporaryDirectory() as folder:
        return write_tar(Path(folder, "a.tar"), members).read_bytes()


FLAT = photos(f"{n}.png" for n in range(12))
ROWS = {"t.csv": labelled("ab" * 15)}
INCOMES = ["<=50K", ">50K"] * 10
DRAFT = "not certain how to read"
STOPS = {
    "a label before each text": Stop(DRAFT, layouts.label_then_text()),
    "parallel lines": Stop(DRAFT, layouts.parallel_lines()),
    "labels in a second table": Stop(DRAFT, layouts.labels_in_second_table()),
    "an aligned list": Stop(DRAFT, layouts.aligned_list()),
    "the class in the name": Stop(DRAFT, layouts.class_in_file_name()),
    "examples beside classes": Stop(DRAFT, layouts.examples_beside_classes()),
    "an input and a target": Stop(DRAFT, layouts.input_and_target()),
    "masks in class folders": Stop(DRAFT, layouts.masks_share_stem()),
    "two folders of masks": Stop("Several sets", layouts.two_mask_folders()),
    "a folder beside the splits": Stop(
        "look like splits", in_classes("train/") | in_classes("test/") | in_classes("further/")
    ),
    "few long texts": Stop(
        "many lines",
        {f"{part}/all.txt": lines(map(sentence, range(at * 30, at * 30 + 30))) for at, part in enumerate(PARTS)},
    ),
    "folders or a column": Stop(
        "could be the classes",
        in_classes() | {"info.csv": table("file,finish", zip(in_classes(), ["matt", "gloss"] * 6, strict=True))},
    ),
    "folders or boxes": Stop(
        "have boxes",
        in_classes() | {name.replace("png", "xml"): voc((8, 6), [("head", 1, 1, 5, 5)]) for name in in_classes()},
    ),
    "an unknown format": Stop("Cannot tell", {f"{n}.xyz": bytes([0, n, 255]) for n in range(12)}),
    "an unknown format in classes": Stop(
        "no known format", {f"{PARTS[n % 2]}/{n}.xyz": bytes([0, n]) for n in range(12)}
    ),
    "no header": Stop("looks like data", {"t.csv": table("", [(n % 7, n + 0.5, n % 2) for n in range(30)])}),
    "a quote that is never closed": Stop(
        "never closed", {"t.csv": labelled("ab" * 3) + '"6,a\n' + labelled("ab" * 2, 7)[8:]}
    ),
    "tables of two formats": Stop(
        "several formats", ROWS | {"u.jsonl": '{"x": 99, "label": "a"}\n'}, ('source.read=[{files="*", as="table"}]',)
    ),
    "labels with no features": Stop(
        "no features",
        {
            "train.csv": table("id,x,y,label", [(n, n % 5, n % 7, "ab"[n % 2]) for n in range(30)]),
            "more.csv": "id,label\n40,a\n41,b\n",
        },
        ('source.read=[{files="*.csv", as="table"}]',),
    ),
    "a word among numeric labels": Stop(
        "has numbers, but also", {"t.csv": labelled([*(n + 0.5 for n in range(99)), "soon"])}
    ),
    "a key that fits two files": Stop(
        "fits both", FLAT | photos(["0.jpg"]) | {"t.csv": table("file,label", enumerate("ab" * 6))}
    ),
    "keys that each fit two files": Stop(
        f"fits both|{DRAFT}", FLAT | photos(["0.jpg", "1.jpg"]) | {"t.csv": table("file,label", enumerate("ab" * 6))}
    ),
    "a sidecar that fits two members": Stop(
        "fits both",
        {
            "a.tar": tar_of(
                photos(f"{n}.{end}" for n in range(12) for end in ("jpg", "png"))
                | {f"{n}.cls": str(n % 2) for n in range(12)}
            )
        },
    ),
    "white among shades in masks": Stop(
        "looks like a class",
        photos(f"images/{n}.png" for n in range(12))
        | {f"masks/{n}.png": encoded(np.resize(np.uint8([0, 60, 255]), (6, 8))) for n in range(12)},
    ),
    "run lengths in no stated order": Stop(
        "in which order the pixels count",
        photos(f"images/p{n}.png" for n in range(12))
        | {"train.csv": table("id,rle", [(f"p{n}", f"{n + 1} 2 20 3") for n in range(12)])},
    ),
    "numbers that are no YOLO boxes": Stop(
        "is in pixels",
        photos(f"images/{n}.png" for n in range(12)) | {f"labels/{n}.txt": f"{n % 2} 30 20 9 9" for n in range(12)},
    ),
    "boxes with decimal commas": Stop(
        "a box needs numbers",
        FLAT
        | {
            "boxes.csv": table(
                "filename,class,xmin,ymin,xmax,ymax", [(name, "nut", '"1,5"', 1, '"5,5"', 5) for name in FLAT]
            )
        },
    ),
    "a label with no table": Stop("has no effect", in_classes(), ("source.label=breed",)),
    "two days": Stop(
        "too few",
        {"t.csv": table("x,day,label", [(n, f"2024-03-0{1 + n // 20}", "ab"[n % 2]) for n in range(30)])},
        ("split.time=day",),
    ),
    "one day": Stop(
        "too few",
        {"t.csv": table("x,day,label", [(n, "2024-03-01", "ab"[n % 2]) for n in range(30)])},
        ("split.time=day",),
    ),
    "labels with a full stop in test": Stop(
        r"'<=50K\.' for '<=50K'",
        {"train.csv": labelled(INCOMES), "test.csv": labelled([f"{label}." for label in INCOMES], 20)},
    ),
    "labels that are ids": Stop("look like ids", {"t.csv": labelled(f"user-{n}" for n in range(30))}),
    "placeholders in test": Stop(
        "placeholders", {"train.csv": labelled("ab" * 10), "test.csv": labelled(["unknown"] * 12, 20)}
    ),
    "one class for all of test": Stop(
        "placeholders", {"train.csv": labelled([0, 1] * 10), "test.csv": labelled([0] * 12, 20)}
    ),
    "rejects of several causes": Stop("was rejected", {"t.csv": labelled("ab" * 10) + "20,\n21,\n22,a,b\n23,a,b\n"}),
    "files that fit no entry": Stop(
        "fits no entry",
        in_classes() | photos(f"nut/more/{n}.png" for n in range(3)),
        ('source.read=[{files="{label}/*.png", as="image"}]',),
    ),
    "new files that fit no entry": Stop(
        "fits no entry", in_classes() | photos(f"cover [{n}].png" for n in range(3)), before=in_classes()
    ),
    "a new layout": Stop(
        "matches no file", {"t.jsonl": lines(f'{{"x": {n}, "label": "{"ab"[n % 2]}"}}' for n in range(30))}, before=ROWS
    ),
    "a loss": Stop("unmounted", {"t.csv": labelled("ab" * 4)}, before=ROWS),
    "a new type": Stop("schema", {"t.csv": table("x,label", [(f"n{n}", "ab"[n % 2]) for n in range(30)])}, before=ROWS),
    "drift": Stop(
        "drifted",
        {"t.csv": labelled("ab" * 200, 9000)},
        ("quality.drift=fail",),
        before={"t.csv": labelled("ab" * 200)},
    ),
}


def follow(stop, folder, offer):
    """A new guess may stop as a first one does. Its draft must then work."""
    try:
        return stop.ingest(folder / "once", offer)
    except ConfigError as error:
        if offer != GUESS_AGAIN or DRAFT not in str(error):
            raise
        return stop.ingest(folder / "twice", offers_in(str(error))[-1])


def test_offers_are_taken_from_a_message_as_a_user_would_copy_them():
    message = 'Set source.exclude=["a].b", "c"], source.decimal="," or quality.max_lost=0.5. Or split.time=none.'
    assert offers_in(f"{message}\n[source]\nlabel = 'source.x=1'") == [
        *['source.exclude=["a].b", "c"]', 'source.decimal=","', "quality.max_lost=0.5", "split.time=none"],
        "\n[source]\nlabel = 'source.x=1'",
    ]


@pytest.mark.parametrize("case", STOPS)
def test_whatever_a_message_offers_succeeds(tmp_path, case):
    message, refused = STOPS[case].message(tmp_path / "first"), []
    assert offers_in(message), f"There is no way on in: {message}"
    for at, offer in enumerate(offers_in(message)):
        try:
            assert follow(STOPS[case], tmp_path / str(at), offer)["splits"]["train"]["records"]
        except (ConfigError, DataError) as error:
            refused.append(f"{offer} gives: {error}")
    assert not refused, "\n".join([message, *refused])


def test_the_offered_renaming_makes_both_spellings_one_class(tmp_path):
    stop = STOPS["labels with a full stop in test"]
    (offer,) = offers_in(stop.message(tmp_path))
    result = stop.ingest(tmp_path, offer)
    assert (result["classes"], result["splits"]["test"]["records"]) == (["<=50K", ">50K"], 20)


ONE_CAUSE = {
    "no label": {"t.csv": labelled(["a", "b", "a", ""] * 8)},
    "too many cells": {"t.csv": labelled(["a", "b", "a", "b", "a", "b,c"] * 8)},
    "different numbers of cells": {"t.csv": labelled([*"ab" * 15, *("a" + ",c" * n for n in range(1, 6))])},
    "missing files": FLAT | {"t.csv": table("file,label", [(f"{n}.png", "ab"[n % 2]) for n in range(18)])},
    "damaged photos": in_classes() | {f"nut/cut{n}.png": FLAT[f"{n}.png"][: 60 + n] for n in range(4)},
}


@pytest.mark.parametrize("cause", ONE_CAUSE)
def test_a_higher_limit_is_never_offered_for_rejects_that_share_one_cause(tmp_path, cause):
    assert "max_rejected" not in Stop("was rejected", ONE_CAUSE[cause]).message(tmp_path)


def test_a_higher_limit_is_not_offered_for_keys_that_find_no_partner(tmp_path):
    recipe = 'source.read=[{files="{id}.png", as="image"}, {files="t.csv", as="table"}]'
    files = FLAT | {"t.csv": table("id,label", enumerate("ab" * 9))}
    assert "max_rejected" not in Stop("finds no partner: id=12", files, (recipe,)).message(tmp_path)
