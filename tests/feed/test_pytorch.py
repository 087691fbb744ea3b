"""`Dataset.torch` with the real PyTorch, and the example loops. Each runs in a process that has its framework."""

import os
import subprocess
import sys

import pytest
from support.annotations import write_scenes
from support.data import numbered_images, write, write_idx, write_photos
from support.servers import ROOT

pytestmark = pytest.mark.slow
WHOLE = {"split__validation": 0, "split__test": 0}


@pytest.fixture
def python(needs):
    def run(framework, *arguments, **environment):
        needs((ROOT / ".tools" / framework / framework).exists(), framework)
        environment |= {"PYTHONPATH": str(ROOT / ".tools" / framework), "GLOO_SOCKET_IFNAME": "lo"}
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture
def check(python, tmp_path):
    def run(mill, name, *arguments):
        mill.ingest(write_idx(tmp_path / "i", *numbered_images(203)), **WHOLE)
        python("torch", "-P", ROOT / "tests/support/torch_checks.py", name, mill.store, *arguments)

    return run


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_loaders_workers_share_each_new_epoch(mill, check, method):
    check(mill, "epochs", method)


def test_forked_workers_read_from_s3(s3_mill, check):
    check(s3_mill, "epochs", "fork")


def test_a_state_resumes_with_any_number_of_workers(mill, check):
    check(mill, "resuming")


def test_ranks_share_the_records_and_resume_from_another_number(mill, check, tmp_path):
    check(mill, "ranks", tmp_path / "meeting")


def test_strings_lists_and_boxes_come_as_pytorch_can_hold_them(mill, check, tmp_path):
    rows = '{"word": "a", "counts": [1, 2], "label": "p"}\n{"word": "b", "counts": [3], "label": "q"}\n'
    mill.ingest(write(tmp_path / "t.jsonl", rows), name="table", **WHOLE)
    mill.ingest(write_scenes(tmp_path / "s", "yolo", range(3)), name="boxes", **WHOLE)
    check(mill, "kinds")


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_the_example_loops_learn(mill, python, tmp_path, framework):
    mill.ingest(write_photos(tmp_path / "p", range(60)))
    printed = python(framework, ROOT / f"examples/{framework}_loop.py", "d", SHARDMILL_STORE=mill.store)
    assert printed.splitlines()[-1] == "epoch 10: validation accuracy 1.000"
