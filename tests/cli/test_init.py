"""`init` writes the recipe, or its draft."""

import tomllib
from types import SimpleNamespace

from click.testing import CliRunner
from support.data import write, write_photos

from shardmill.cli.entry import shardmill as program
from shardmill.schema.recipe import Entry, Recipe


def written(tmp_path):
    return tomllib.loads((tmp_path / "shardmill.toml").read_text())


def test_the_recipe_takes_the_place_of_the_hints_and_an_ingest_obeys_it(mill, tmp_path):
    write_photos(tmp_path / "p", range(5))
    settings = ["source.format=images", "source.exclude=*.tmp", "split.test=2", "ingest.guess_again=true"]
    result = mill.cli("init", "p", *(f"--set={setting}" for setting in settings))
    config = written(tmp_path)
    assert (result["doubts"], [entry["as"] for entry in result["recipe"]]) == ([], ["image"])
    assert (config["source"]["read"], config["source"]["exclude"]) == (result["recipe"], ["*.tmp"])
    assert ("format" in config["source"], "ingest" in config, config["split"]) == (False, False, {"test": 2})
    ingested = mill.cli("ingest", "--direct")
    assert (ingested["recipe"], sorted(ingested["classes"])) == (result["recipe"], ["green", "red"])


def test_a_config_that_is_replaced_does_not_pass_on_its_recipe(mill, tmp_path):
    write(tmp_path / "shardmill.toml", '[[source.read]]\nfiles = "*.csv"\nas = "table"\n')
    write_photos(tmp_path / "p", range(5))
    assert [entry["as"] for entry in mill.cli("init", "p", "--force")["recipe"]] == ["image"]


def test_a_draft_is_written_with_its_doubts(mill, tmp_path, monkeypatch):
    entries = (Entry.of("image", r"{id:\d+}.png"), Entry.of("table", "t.csv", on={"file name": "id"}, header=False))
    doubts = ("No entry reads a\x1b.png.", "Two columns may be the label:\nkind, breed.")
    draft = SimpleNamespace(recipe=Recipe(read=entries, label="kind"), doubts=doubts, notes=(), survey=None)
    monkeypatch.setattr("shardmill.ingest.starter.draft_for", lambda listing, surveyor: draft)
    write_photos(tmp_path / "p", range(2))
    done = CliRunner().invoke(program, ["init", "p", "--store", mill.store], catch_exceptions=False)
    assert (done.exit_code, "  Two columns may be the label:\n  kind, breed.\n" in done.stdout) == (0, True)
    assert written(tmp_path)["source"] == {"uri": "./p", "label": "kind", "read": [one.as_written() for one in entries]}
    assert "# kind, breed.\n[[source.read]]\n" in (tmp_path / "shardmill.toml").read_text()


def test_without_a_source_there_is_no_recipe(mill, tmp_path):
    result = mill.cli("init")
    assert (result["recipe"], result["doubts"], written(tmp_path)["source"]) == (None, [], {})
