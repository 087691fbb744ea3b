"""How a source is read is settled at its first ingest, and changes only when the user changes it."""

import copy
import random
import shutil

import pytest
from support.data import write
from support.surveys import lay_out, table

from shardmill.errors import ConfigError, DataError

pytestmark = pytest.mark.usefixtures("in_process")

PETS = [f"{n}.png" for n in range(12)]
BREEDS = {name: ("pug", "collie", "manx")[n % 3] for n, name in enumerate(PETS)}


def in_folders(*folders, count=6):
    """Photos with names of their own, each with its folder's name as its class."""
    return {
        f"{folder}/{at}{n:02}.png": folder.rpartition("/")[2] for at, folder in enumerate(folders) for n in range(count)
    }


def labels(mill, key="source"):
    classes = mill.open().classes
    return {record[key]: classes[record["label"]] for record in mill.records()}


def add_category(source):
    rows = [(name, breed, "cat" if breed == "manx" else "dog") for name, breed in BREEDS.items()]
    write(source / "pets.csv", table("file,breed,category", rows))


@pytest.fixture
def pets(mill, tmp_path):
    source = lay_out(tmp_path / "pets", PETS, {"pets.csv": table("file,breed", BREEDS.items())})
    mill.ingest(source)
    return source


def test_a_new_column_becomes_the_label_only_by_guessing_again(mill, pets):
    add_category(pets)
    assert (mill.ingest(pets)["label"], labels(mill)) == ("breed", BREEDS)

    again = mill.ingest(pets, ingest__guess_again=True)
    assert {'- label = "breed"', '+ label = "category"'} <= set("\n".join(again["notes"]).splitlines())
    assert labels(mill) == {name: "cat" if breed == "manx" else "dog" for name, breed in BREEDS.items()}
    later = mill.ingest(pets)
    assert (later["label"], later["changed"]) == ("category", False)


def test_a_label_column_that_is_gone_is_not_replaced_by_another(mill, pets):
    write(pets / "pets.csv", table("file,category", [(name, "ab"[n % 2]) for n, name in enumerate(PETS)]))
    with pytest.raises((ConfigError, DataError), match="breed"):
        mill.ingest(pets)
    assert labels(mill) == BREEDS


def test_a_second_year_does_not_make_the_years_the_classes(mill, tmp_path):
    both = in_folders("2023/cat", "2023/dog", "2024/cat", "2024/dog")
    source = lay_out(tmp_path / "s", [name for name in both if name.startswith("2023")])
    mill.ingest(source)
    assert mill.ingest(lay_out(source, both))["classes"] == ["cat", "dog"]
    assert labels(mill) == both


def test_a_test_folder_that_arrives_beside_the_classes_is_no_class_unasked(mill, tmp_path):
    source = lay_out(tmp_path / "s", in_folders("cat", "dog"))
    mill.ingest(source)
    with pytest.raises(DataError, match="'test' would be a class"):
        mill.ingest(lay_out(source, in_folders("cat", "dog", "test")))
    assert mill.ingest(source, source__task="classification")["classes"] == ["cat", "dog", "test"]


def test_predictions_that_are_saved_beside_the_tables_do_not_become_records(mill, tmp_path):
    for name, numbers in (("train", range(30)), ("test", range(30, 40)), ("test_predictions", range(40, 50))):
        write(tmp_path / f"s/{name}.csv", table("n,label", [(n, "ab"[n % 2]) for n in numbers]))
        result = mill.ingest(tmp_path / "s", split__test=0)
    assert (len(mill.records()), result["skipped"]) == (40, 1)


def test_a_new_class_folder_fits_and_a_data_file_that_fits_no_entry_is_a_counted_reject(mill, tmp_path):
    source = lay_out(tmp_path / "s", in_folders("cat", "dog", count=10))
    first, grown = mill.ingest(source), in_folders("cat", "dog", "ant", count=10)
    grown["dog/other.jpg"] = "dog"
    second = mill.ingest(lay_out(source, [*grown, "cover.png"], {"README.md": "Pets.\n"}))
    assert (second["recipe"], second["classes"], labels(mill)) == (first["recipe"], ["cat", "dog", "ant"], grown)
    assert second["rejected"]["examples"] == [{"source": "cover.png", "reason": "fits no entry of the recipe"}]
    assert (second["rejected"]["count"], second["skipped"]) == (1, 1)


@pytest.mark.parametrize(
    ("today", "tomorrow"),
    [("sales-2024-12-31.csv", "sales-2025-01-01.csv"), ("2024/12/31/part-0.csv", "2025/01/01/part-0.csv")],
)
def test_the_next_days_file_fits(mill, tmp_path, today, tomorrow):
    for name, numbers in ((today, range(20)), (tomorrow, range(20, 40))):
        write(tmp_path / "s" / name, table("n,label", [(n, "ab"[n % 2]) for n in numbers]))
        result = mill.ingest(tmp_path / "s")
    assert (result["converted"], labels(mill, "n")) == (20, {n: "ab"[n % 2] for n in range(40)})


def test_a_written_recipe_is_remembered_and_a_new_guess_stands_though_no_record_changes(mill, tmp_path):
    expected, written = in_folders("cat", "dog", count=12), [{"files": "{label:cat|dog}/*.png", "as": "image"}]
    source = lay_out(tmp_path / "s", expected)
    mill.ingest(source, source__read=written)
    remembered = mill.ingest(lay_out(source, ["ant/0.png"]), accept=True)
    assert (remembered["recipe"], remembered["rejected"]["count"], labels(mill)) == (written, 1, expected)

    (source / "ant/0.png").unlink()
    again = mill.ingest(source, ingest__guess_again=True)
    assert '- files = "{label:cat|dog}/*.png"' in "\n".join(again["notes"])
    assert (again["recipe"] != written, again["converted"]) == (True, 0)
    later = mill.ingest(lay_out(source, ["ant/0.png"]), accept=True)
    assert (later["recipe"], labels(mill)) == (again["recipe"], expected | {"ant/0.png": "ant"})


def test_guessing_again_at_the_same_recipe_says_so_and_makes_no_version(mill, pets):
    again = mill.ingest(pets, ingest__guess_again=True)
    assert (again["version"], again["changed"]) == (1, False)
    assert "The recipe is the same as before." in again["notes"]


@pytest.mark.parametrize(
    ("photos", "files", "recipe"),
    [
        (in_folders("cat", "dog"), {}, None),
        (PETS, {"pets.csv": table("file,breed", BREEDS.items())}, None),
        (PETS, {name.replace("png", "cls"): breed for name, breed in BREEDS.items()}, None),
        ((), {"t.csv": table("n,label", enumerate("ab" * 10))}, None),
        (
            (),
            {"x.csv": table("n,x", enumerate(range(20))), "y.csv": table("n,label", enumerate("ab" * 10))},
            [{"files": "x.csv", "as": "table"}, {"files": "y.csv", "as": "table"}],
        ),
    ],
    ids=["folders", "list", "sidecars", "table", "joined tables"],
)
def test_an_unchanged_source_is_not_guessed_read_or_converted_again(mill, tmp_path, monkeypatch, photos, files, recipe):
    source = lay_out(tmp_path / "s", photos, files)
    first = mill.ingest(source, source__read=recipe)
    for step in (
        "sources.guess.layouts.guess_recipe",
        "ingest.read.surveyor.Inspection.run",
        "ingest.read.scan.EncodeJob",
    ):
        monkeypatch.setattr(f"shardmill.{step}", lambda *_, step=step, **__: pytest.fail(f"{step} ran again"))
    second = mill.ingest(source)
    assert (second["version"], second["changed"], second["converted"]) == (1, False, 0)
    assert second["recipe"] == first["recipe"]


class Growing:
    """A source that gains columns, files, folders and strays at random. `truth` has each item's label."""

    def __init__(self, folder, kind, seed):
        self.folder, self.kind, self.rng = folder, kind, random.Random(f"{kind} {seed}")
        self.key = "n" if kind == "table" else "source"
        self.classes, self.truth, self.tables = ["cat", "dog"], {}, {}
        self.columns = ["label" if kind == "table" else "breed"]
        self.lures = self.rng.sample(["category", "class", "target", "split", "label", "fold"], 6)
        self.top = self.rng.choice(["", "2023/"])
        self.more_files(24)

    def more_files(self, count=4):
        for n in range(len(self.truth), len(self.truth) + count):
            label = self.classes[n % len(self.classes)]
            path = f"{self.top}{label}/{n}.png" if self.kind == "folders" else f"photos/{self.top}{n}.png"
            key = n if self.kind == "table" else path
            self.truth[key] = label
            self.tables.setdefault(f"{self.top}rows.csv" if self.kind == "table" else "rows.csv", []).append(key)
            lay_out(self.folder, [path] * (self.kind != "table"))
        self._write_tables()

    def more_classes(self):
        self.classes.append(f"ant{len(self.classes)}")
        self.more_files(6)

    def more_folders(self):
        self.top = f"{self.rng.choice(['2024', '2025', 'test', 'train'])}/"
        self.more_files()

    def more_columns(self):
        self.columns.append(next(name for name in self.lures if name not in self.columns))
        self._write_tables(anyway=True)

    def more_strays(self):
        strays = {
            "README.md": "Pets.\n",
            "classes.txt": "dog\ncat\n",
            "meta.json": '{"by": "me"}',
            "test.txt": "0.png\n",
        }
        lay_out(
            self.folder, self.rng.sample(["cover.png", "masks/0.png"], 1), dict(self.rng.sample([*strays.items()], 2))
        )

    def _write_tables(self, anyway=False):
        if self.kind == "folders" and not anyway:
            return
        for name, keys in self.tables.items():
            header = ",".join(["n" if self.kind == "table" else "file", *self.columns])
            rows = [
                (key, self.truth[key], *[("train", "test")[at % 3 == 0]] * (len(self.columns) - 1))
                for at, key in enumerate(keys)
            ]
            write(self.folder / name, table(header, rows))


@pytest.mark.parametrize("kind", ["folders", "photos with a table", "table"])
def test_as_a_source_grows_each_ingest_stops_or_leaves_the_old_labels_and_splits(mill_at, tmp_path, kind):
    passed, stopped = 0, []
    for seed in range(2):
        mill, source = mill_at(tmp_path / f"store{seed}"), Growing(tmp_path / f"source{seed}", kind, seed)
        steps = ["more_files", "more_classes", "more_folders", "more_columns", "more_strays"]
        mill.ingest(source.folder)
        splits = {record[source.key]: record["split"] for record in mill.records()}
        for step in source.rng.sample(steps, len(steps)):
            before, files = copy.deepcopy(source), shutil.copytree(source.folder, tmp_path / f"{step}{seed}")
            getattr(source, step)()
            try:
                mill.ingest(source.folder, accept=step == "more_classes")  # Its new class has only two records.
            except (ConfigError, DataError) as error:
                stopped.append(f"{seed}, {step}: {error}")
                shutil.rmtree(source.folder)
                files.rename(source.folder)  # The step is taken back, or it would stop all later ones too.
                source = before
                continue
            now = {record[source.key]: record["split"] for record in mill.records()}
            assert {key: now.get(key) for key in splits} == splits, (seed, step)
            known = {key: label for key, label in labels(mill, source.key).items() if key in source.truth}
            assert known == {key: source.truth[key] for key in source.truth.keys() & now.keys()}, (seed, step)
            splits, passed = now, passed + 1
    assert passed > 2 * len(stopped), "\n".join(stopped)
