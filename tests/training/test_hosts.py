"""Hosts are processes on this machine, which reach each other on loopback."""

import itertools
import json
import socket
import subprocess
from contextlib import ExitStack, suppress

import keras
import numpy as np
import psutil
import pytest
from support.data import numbered_images, write, write_idx
from support.servers import until

from shardmill.storage.store import Store

pytestmark = pytest.mark.slow

# Unlike Adam, SGD shows any wrong scale of a gradient. The model's module also holds a run, for the test to kill it.
MODEL = """
import contextlib, os, pathlib, time
import keras
from shardmill.training.fit.loop import Loop

def build(data):
    if keras.config.backend() == "jax" and os.path.exists("hold"):
        with contextlib.suppress(FileExistsError):
            os.mkdir("late")
            time.sleep(35)  # One host comes to its first step later than CPUs wait to connect.
    pixels = keras.layers.Flatten()(keras.layers.Rescaling(1 / 255)(data.inputs))
    model = keras.Model(data.inputs, keras.layers.Dense(data.outputs, "softmax", kernel_regularizer="l2")(pixels))
    metrics = ["accuracy", keras.metrics.SparseTopKCategoricalAccuracy(2)]
    model.compile(keras.optimizers.SGD(0.1, 0.5), "sparse_categorical_crossentropy", metrics=metrics)
    return model

def count(loop, *arguments, count=Loop._count, **options):
    if loop.state.step == 9:
        pathlib.Path(f"held-{loop.backend.hosts.index}").write_text(str(os.getppid()))
        time.sleep(600)
    count(loop, *arguments, **options)

if os.path.exists("hold"):
    Loop._count = count
"""


def started(stack, mill, count, backend):
    settings = ("address=127.0.0.1", "checkpoint_seconds=0", "device=cpu", f"hosts={count}", f"backend={backend}")
    flags = [word for setting in settings for word in ("--set", f"train.{setting}")]
    command = mill.command("train", "d", "--direct", "--model", "held:build", "--epochs", 3, *flags)
    for _ in range(count):
        host = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True))
        stack.callback(host.kill)
        yield host


def answering_addresses(host):
    """Those of two of this machine's addresses at which any port of the host takes a connection."""
    processes = [psutil.Process(host.pid), *psutil.Process(host.pid).children()]
    ports = {one.laddr.port for process in processes for one in process.net_connections() if one.status == "LISTEN"}
    found = set()
    for name, port in itertools.product(("127.0.0.1", "127.0.0.2"), ports):
        with suppress(OSError), socket.create_connection((name, port), 2):
            found.add(name)
    return found


def history(mill, result):
    return Store(mill.store).dataset("d").run(result["run"]).history


@pytest.mark.parametrize(("backend", "victim", "later"), [("tensorflow", 1, 3), ("jax", 0, 1)])
def test_hosts_stop_when_one_dies_and_others_end_with_the_weights_of_one(
    mill, tmp_path, request, backend, victim, later
):
    """An epoch's last batch has one record, so a host has none. Three hosts do not divide the batch."""
    if backend == "jax":
        request.getfixturevalue("with_jax")
    write(tmp_path / "held.py", MODEL)
    mill.ingest(write_idx(tmp_path / "i", *numbered_images(401)), split__validation=40, split__test=40)
    assert mill.open().count("train") == 5 * 64 + 1

    hold, held = write(tmp_path / "hold", ""), tmp_path / "held-0"
    with ExitStack() as stack:
        hosts = list(started(stack, mill, 2, backend))
        until(lambda: (held.exists() and held.read_text()) or any(host.poll() is not None for host in hosts), 300)
        assert held.exists(), [host.communicate()[1] for host in hosts if host.poll() is not None]
        assert [answering_addresses(host) for host in hosts] == [{"127.0.0.1"}] * 2
        hosts.sort(key=lambda host: host.pid != int(held.read_text()))
        hosts.pop(victim).kill()
        output, _ = hosts[0].communicate(timeout=60)
        assert hosts[0].returncode == 1
        assert f"Training on several hosts broke off. Host {victim + 1}" in output

    hold.unlink()
    with ExitStack() as stack:
        said = [host.communicate(timeout=300) for host in list(started(stack, mill, later, backend))]
    assert all("Resuming at step 9," in errors for _, errors in said), said
    (together,) = {json.loads(output)["run"]: json.loads(output) for output, _ in said}.values()
    assert ("Each host reads all the records" in str(together["warnings"])) == (later == 3)
    assert not list(tmp_path.glob("store/datasets/d/runs/*/hosts/*"))

    settings = {"train__model": "held:build", "train__epochs": 3, "train__device": "cpu", "train__backend": backend}
    alone = mill.train(**settings, train__batch_size=2 * 32)
    found, expected = (keras.saving.load_model(result["model"]).get_weights() for result in (together, alone))
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
    for ours, theirs in zip(history(mill, together), history(mill, alone), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-4)
    assert (tmp_path / together["saved_model"] / "saved_model.pb").exists()
