"""The README's commands and the examples, as they are written, from an installed copy in another folder."""

import ast
import os
import re
import shutil
import subprocess
import sys

import pytest
from support.data import write, write_photos
from support.servers import ROOT

pytestmark = pytest.mark.slow
NEWEST_PYTHON = ROOT / ".tools/python/bin/python"  # The newest that TensorFlow supports.


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """The working tree as a repository of its own."""
    folder = tmp_path_factory.mktemp("clone")
    listed = subprocess.check_output(["git", "ls-files", "-co", "--exclude-standard"], cwd=ROOT, text=True)
    for name in listed.splitlines():
        if (ROOT / name).is_file():
            write(folder / name, (ROOT / name).read_bytes())
    commit = "git -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false commit -qm copy"
    subprocess.run(f"git init -q && git add -A && {commit}", shell=True, cwd=folder, check=True)
    return folder


def installed(folder, requirement, python=sys.executable):
    """A function that runs shell lines in an empty environment, into which pip has installed Shardmill with no pins."""
    subprocess.run([python, "-m", "venv", folder / "env"], check=True)
    subprocess.run([folder / "env/bin/pip", "install", "--quiet", "--no-compile", requirement], check=True)
    for name in ("flows", "tasks", "storage", "deployments"):
        write(folder / "work" / name / "__init__.py", "raise SystemExit('the wrong package')")
    environment = os.environ | {"PATH": f"{folder}/env/bin{os.pathsep}{os.environ['PATH']}", "PYTHONPATH": "."}

    def shell(lines):
        done = subprocess.run(
            ["sh", "-ec", lines], cwd=folder / "work", env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert f"{folder}/env/lib/" in shell("python -c 'import shardmill; print(shardmill.__file__)'")
    return shell


def test_the_readme_works_from_a_git_url(clone, tmp_path):
    shell = installed(tmp_path, f"git+file://{clone}")
    write_photos(tmp_path / "work/photos", range(30))
    write_photos(tmp_path / "work/new-photos", [50], ["green"])
    lines = [line for block in blocks("sh") for line in block.splitlines()]
    # `.ci/run` calls make's targets itself, and the install is the one above.
    assert {line.split()[0] for line in lines} == {"make", "pip", "shardmill"}
    for target in (line.split()[1] for line in lines if line.startswith("make")):
        assert f"make {target}\n" in (ROOT / ".ci/run").read_text()
    output = shell("\n".join(line for line in lines if line.startswith("shardmill")))
    assert all(words in output for words in ("test accuracy", "report.html", "shardmill ui"))
    assert re.search(r"green/50.png +green", output)
    (snippet,) = blocks("python")
    assert "val_accuracy" in shell(f"python {write(tmp_path / 'snippet.py', snippet)}")


def test_the_examples_work_from_a_wheel_on_the_newest_python(clone, tmp_path, needs):
    """Those that need a Prefect server are run by the tests of the flows, and the loops by those of the feed."""
    needs(NEWEST_PYTHON.exists(), "Python 3.14 (from conda-forge, through micromamba)")
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", tmp_path, clone], check=True)
    shell = installed(tmp_path, next(tmp_path.glob("*.whl")), NEWEST_PYTHON)
    shutil.copytree(ROOT / "examples", tmp_path / "work", dirs_exist_ok=True)
    lines = (
        f'::1 - - [01/Mar/2024:10:{n:02}:00 +0100] "GET /{n} HTTP/1.1" {200 + 204 * (n % 2)} 9\n' for n in range(40)
    )
    write(tmp_path / "work/logs/a.log", "".join(lines))
    commands = {
        path.stem: ast.get_docstring(ast.parse(path.read_text())).splitlines()[-1]
        for path in (ROOT / "examples").glob("*.py")
    }
    assert commands.keys() == {
        "log_source",
        "wide_model",
        "announce_new_data",
        "own_flow",
        "tidy_rows",
        "torch_loop",
        "jax_loop",
    }
    assert "published, 40 records converted" in shell(commands["log_source"])
    orders = "".join(f"2024-03-{n + 1:02},{n % 5},{n * 3},{n}@example.com,{'ny'[n % 2]}\n" for n in range(30))
    write(tmp_path / "work/orders.csv", f"ordered,quantity,total,email,returned\n{orders}")
    assert "published, 24 records converted" in shell(commands["tidy_rows"])
    assert "wide_model:build on the CPU" in shell(commands["wide_model"])
