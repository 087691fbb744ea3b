"""Accents in cells, names and arguments, where the locale knows only ASCII."""

import json
import os
import subprocess
import sys
import zipfile

import pytest
from support.data import write

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
TABLE = "städte,größe\n" + "".join(f"Zürich {n},{'é東'[n % 2]}\n" for n in range(20))


def run(*arguments, **environment):
    done = subprocess.run([sys.executable, *arguments], env=os.environ | environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return done.stdout


def test_the_command_reads_and_prints_accents(mill, tmp_path):
    write(tmp_path / "données/été.csv", TABLE)
    store = ["--store", mill.store]
    run("-m", "shardmill", "ingest", "données", "--label", "größe", "--direct", *store, **ASCII)
    assert mill.open("données").classes == ["é", "東"]
    assert "Zürich" in run("-m", "shardmill", "head", "données", *store, **ASCII).decode()
    assert b"\\u6771" in run("-m", "shardmill", "show", "données", *store, PYTHONIOENCODING="latin-1")


@pytest.mark.slow
@pytest.mark.parametrize("source", ["folder", "packed.zip"])
def test_the_library_reads_files_with_accents_in_their_names(mill, tmp_path, source):
    write(tmp_path / "folder/été.csv", TABLE)
    with zipfile.ZipFile(tmp_path / "packed.zip", "w") as archive:
        archive.writestr("été.csv", TABLE)
    script = f"""
from shardmill.orchestration.mode import run_without_prefect
run_without_prefect()
import json, shardmill.flows
config = shardmill.Config(store={mill.store!r}, source=dict(uri={source!r}, label={"größe"!a}))
print(json.dumps(shardmill.flows.ingest(config)["classes"]))
"""
    assert json.loads(run("-c", script, **ASCII)) == ["é", "東"]
