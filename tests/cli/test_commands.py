import subprocess
import sys

import pytest
from support.data import write, write_photos
from support.servers import free_port

from shardmill.cli.text import safe
from shardmill.reports.markdown import escaped
from shardmill.reports.values import inert


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["ingest", "absent"], 2, "absent does not exist"),
        (["ingest", "p", "--set", "split.valdation=3"], 2, "Did you mean split.validation?"),
        (["ingest", "p", "--set", "image.size=big"], 2, "image.size"),
        (["ingest", "p", "--name", "../x"], 2, "cannot name a dataset"),
        (["ingest", "p", "--nonsense"], 2, "--nonsense"),
        (["train", "absent"], 2, "no dataset absent"),
        (["run", "p", "--direct", "--model", "nonsense"], 2, "train.model"),
    ],
)
def test_a_wrong_call_gets_one_error_and_leaves_no_store(mill, tmp_path, arguments, code, message):
    write_photos(tmp_path / "p", range(2))
    assert message in mill.cli(*arguments, code=code)["error"]["message"]
    assert not (tmp_path / "store").exists()


def test_run_on_a_table_without_a_label_publishes_nothing(mill, tmp_path):
    (source := tmp_path / "t.csv").write_text("a,b\n" + "".join(f"{at},{at / 7}\n" for at in range(40)))
    assert "--label" in mill.cli("run", source, "--name", "d", "--direct", code=1)["error"]["message"]
    assert not list((tmp_path / "store").rglob("*.json"))


def test_a_store_that_cannot_be_written_is_an_error(mill, tmp_path):
    mill.store = "/proc/shardmill"  # Read-only even for root.
    assert (
        "/proc/shardmill"
        in mill.cli("ingest", write_photos(tmp_path / "p", range(2)), "--direct", code=1)["error"]["message"]
    )


@pytest.mark.slow
def test_a_prefect_server_that_is_down_points_to_direct(mill, tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_API_URL", f"http://127.0.0.1:{free_port()}/api")
    assert "--direct" in mill.cli("ingest", write_photos(tmp_path / "p", range(2)), code=1)["error"]["message"]


def test_init_writes_a_config_that_ingests_and_flags_beat_it(mill, tmp_path):
    write(tmp_path / "t.csv", "a;kind\n" + "".join(f"{n},5;x\n" for n in range(20)))
    mill.cli("init", "t.csv", "--label", "Kind", "--set", "split.test=5")
    assert 'label = "kind"' in (tmp_path / "shardmill.toml").read_text()
    assert mill.cli("ingest", "--direct")["splits"]["test"]["records"] == 5
    assert mill.cli("ingest", "--direct", "--set", "split.test=0")["splits"]["test"]["records"] == 0
    assert not {"changed", "converted"} & mill.cli("show", "t@1").keys()


@pytest.mark.parametrize(
    ("arguments", "heavy"),
    [(["--help"], "numpy"), (["--help"], "pydantic"), (["show", "d"], "numpy"), (["ingest", "p", "--direct"], "keras")],
)
def test_light_commands_load_neither_tensorflow_nor_prefect(mill, tmp_path, arguments, heavy):
    mill.ingest(write_photos(tmp_path / "p", range(2)))
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *mill.command(*arguments)[1:]], capture_output=True, text=True, check=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in loaded
    assert not loaded & {"tensorflow", "prefect", heavy}


def test_users_text_stays_text():
    assert safe("a\x1b[2Jb") == "a\\x1b[2Jb"
    assert escaped("![x](y)|<b> a_b") == r"\!\[x\](y)\|&lt;b&gt; a_b"
    assert [inert(cell) for cell in ("=1+1", "@x", "-1.5", "ok")] == ["'=1+1", "'@x", "-1.5", "ok"]
