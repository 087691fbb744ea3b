"""How the commands show a recipe, its changes and its drafts."""

import signal
import tomllib

import pytest
from click.testing import CliRunner
from support.data import write

from shardmill.cli import dry_run, entry, summaries
from shardmill.errors import DataError

ENTRIES = [{"files": ["a/{id}.png", "b/{id}.png"], "as": "image", "name": "low"}, {"files": "t.csv", "as": "table"}]
CHANGE = 'The recipe changes:\n- files = "a"\n+ files = "b"'


@pytest.fixture
def result(mill, tmp_path):
    ingested = mill.ingest(write(tmp_path / "t.csv", "a,label\n1,x\n2,y\n"))
    return ingested | {"recipe": ENTRIES, "label": "breed", "skipped_examples": [], "warnings": []}


def test_show_and_a_dry_run_print_the_recipe_ready_to_paste(result):
    shown = summaries.dataset(result | {"versions": [1], "promoted": None, "runs": []})
    for lines in (shown, dry_run._summary(result | {"notes": []}, [])):
        pasted = "\n".join(lines[lines.index("[source]") :])
        assert tomllib.loads(pasted) == {"source": {"label": "breed", "read": ENTRIES}}


def test_only_the_ingest_that_settles_the_recipe_sums_it_up(result):
    assert summaries.version(result)[2:5] == [
        "  Recipe     a/{id}.png, b/{id}.png as image, named low",
        "             t.csv as table",
        "  Label      breed",
    ]
    for later in ({"version": 2}, {"changed": False}):
        assert "  Recipe" not in "".join(summaries.version(result | later))


def test_a_change_of_the_recipe_is_shown_though_no_record_changed(result):
    result |= {"changed": False, "notes": ["Read with commas.", CHANGE]}
    both = summaries.both({"ingest": result, "train": None})
    for lines in (summaries.version(result), both, dry_run._summary(result, [])):
        assert lines[-3:] == CHANGE.split("\n")


@pytest.mark.parametrize(
    ("flags", "wanted"), [([], False), (["--guess-again"], True), (["--guess-again", "--dry-run"], True)]
)
def test_the_flag_sets_guess_again(mill, monkeypatch, flags, wanted):
    configs = []
    monkeypatch.setattr("shardmill.cli.commands.ingest.run_flow", lambda name, config, *_, **__: configs.append(config))
    monkeypatch.setattr(dry_run, "dry_run", lambda config, *_: configs.append(config))
    CliRunner().invoke(entry.shardmill, ["ingest", "p", *flags], catch_exceptions=False)
    assert [config.ingest.guess_again for config in configs] == [wanted]


def test_an_errors_draft_reaches_the_terminal_as_it_is(monkeypatch, capsys):
    message = f'Unexplained: NAME\nPaste this:\n\n[[source.read]]\nfiles = "{"long/ " * 40}"'

    def fail(*_, **__):
        raise DataError(message.replace("NAME", "a\x1b[2J"))

    monkeypatch.setattr(entry.shardmill, "main", fail)
    monkeypatch.setattr(entry, "collect_seldom", lambda: None)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    with pytest.raises(SystemExit):
        entry.main(["ingest", "p"])
    assert capsys.readouterr().err == "Error: " + message.replace("NAME", r"a\x1b[2J") + "\n"
