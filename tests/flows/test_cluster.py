"""Conversion, stored features and scoring on Dask: a real scheduler with two workers, and a local cluster."""

import contextlib
import json
import subprocess
import sys

import numpy as np
import pytest
from distributed import Client
from support.annotations import write_scenes
from support.backbones import tiny_dinov2
from support.data import numbered_images, upload, write, write_idx, write_photos
from support.prefect import background, kill_family
from support.servers import counting, free_port, until
from support.sounds import write_tones

from shardmill.storage.locations import open_folder

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def cluster(folder, **environment):
    """Yields a client, and the workers' processes."""
    port, quiet = free_port(), ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    worker = ("dask", "worker", f"tcp://127.0.0.1:{port}", *quiet, "--nthreads", 1, "--no-nanny")
    with (
        background(folder / "scheduler", "dask", "scheduler", "--port", port, *quiet),
        background(folder / "one", *worker, **environment) as one,
        background(folder / "two", *worker, **environment) as two,
        Client(f"tcp://127.0.0.1:{port}", timeout=100, set_as_default=False) as client,
    ):
        client.wait_for_workers(2, timeout=100)
        yield client, (one, two)


def shard_names(result):
    """A shard is named by the checksum of its bytes."""
    return {name: [path.rpartition("/")[2] for path in split["shards"]] for name, split in result["splits"].items()}


def test_the_shards_are_those_of_a_local_run_also_when_a_worker_is_killed(mill, s3_mill, api, tmp_path):
    images, labels = numbered_images(3000, side=100)
    write_idx(tmp_path / "i/files", images, labels)
    source = upload(tmp_path / "i", f"{s3_mill.store}-source") + "/files"
    with cluster(tmp_path) as (client, workers):
        flags = ("--name", "d", "--set", f"ingest.cluster={client.scheduler.address}", "--set", "shards.target_mb=1")
        with subprocess.Popen(s3_mill.command("ingest", source, *flags), stdout=subprocess.PIPE) as flow:
            shards = open_folder(f"{s3_mill.store}/datasets/d/shards")
            until(lambda: len(shards.names()) > 6, 200)
            assert not open_folder(f"{s3_mill.store}/datasets/d/versions").names()
            kill_family(workers[0])
            result = json.loads(flow.communicate()[0])
        assert len(client.nthreads()) == 1
    assert shard_names(result) == shard_names(mill.ingest(tmp_path / "i/files", shards__target_mb=1))
    stored = np.frombuffer(b"".join(sorted(record["image_raw"] for record in s3_mill.records())), np.uint8)
    assert (stored.reshape(images.shape) == images).all()


def test_record_bytes_pass_through_neither_the_scheduler_nor_the_flow(s3_through, minio, api, tmp_path):
    """The flow reaches MinIO and the scheduler through relays that count bytes. The workers go straight."""
    s3_mill = s3_through(minio)
    images, labels = numbered_images(6000, side=100)
    write_idx(tmp_path / "i/files", images, labels)
    source = upload(tmp_path / "i", f"{s3_mill.store}-source") + "/files"
    with (
        cluster(tmp_path) as (client, _),
        counting(minio) as to_store,
        counting(int(client.scheduler.address.rpartition(":")[2])) as to_scheduler,
    ):
        flags = ("--set", f"ingest.cluster=tcp://127.0.0.1:{to_scheduler.port}")
        result = s3_through(to_store.port).cli("ingest", source, *flags)
    assert result["converted"] == len(images)
    assert 0 < to_scheduler.bytes < images.nbytes / 50
    assert 0 < to_store.bytes < images.nbytes / 5


def test_what_the_workers_cannot_see_is_refused_at_the_start(s3_mill, api, tmp_path):
    source = upload(write_photos(tmp_path / "p", range(5)), f"{s3_mill.store}-source/p")
    with cluster(tmp_path, AWS_SECRET_ACCESS_KEY="wrong") as (client, _):
        flags = ("--set", f"ingest.cluster={client.scheduler.address}")
        assert "cannot see the store" in s3_mill.cli("ingest", source, *flags, code=2)["error"]["message"]
        s3_mill.store = str(tmp_path / "store")
        assert "cannot see the source" in s3_mill.cli("ingest", source, *flags, code=2)["error"]["message"]
    assert not list(tmp_path.rglob("*.tfrecord"))


def test_a_local_cluster_writes_the_same_shards(mill, s3_mill, tmp_path):
    source = write_photos(tmp_path / "p", range(20))
    assert shard_names(s3_mill.cli("ingest", source, "--set", "ingest.cluster=local")) == shard_names(
        mill.ingest(source)
    )


def test_tables_boxes_masks_tags_and_audio_give_the_shards_of_a_local_run(mill, s3_mill, api, tmp_path):
    """Each source is in S3, and is read by Dask's workers under Prefect. The tags are those of recordings."""
    sources = {format: write_scenes(tmp_path / format, format, range(10)) for format in ("coco", "masks")}
    sources["table"] = write(
        tmp_path / "t/t.csv", "n,label\n" + "".join(f"{n},{'ab'[n % 2]}\n" for n in range(20))
    ).parent
    sources["tags"] = tones = write_tones(tmp_path / "tags", range(5))
    rows = (f"{path.relative_to(tones)},{n % 2},{n % 3 // 2}\n" for n, path in enumerate(sorted(tones.glob("*/*"))))
    write(tones / "tags.csv", "file,odd,third\n" + "".join(rows))
    kinds = []
    with cluster(tmp_path) as (client, _):
        for name, source in sources.items():
            label = "odd,third" if name == "tags" else None
            flags = ["--name", name, "--set", f"ingest.cluster={client.scheduler.address}"]
            flags += ["--label", label] if label else []
            remote = s3_mill.cli("ingest", upload(source, f"{s3_mill.store}-source/{name}"), *flags)
            assert shard_names(remote) == shard_names(mill.ingest(source, name=name, source__label=label))
            kinds.append(remote["task"])
    assert kinds == ["detection", "segmentation", "classification", "multilabel"]
    assert "audio" in remote["features"]


def test_features_and_answers_are_those_of_a_local_run_also_when_a_worker_is_killed(mill, mill_at, tmp_path):
    photos, backbone = write_photos(tmp_path / "p", range(400), size=(30, 32)), str(tiny_dinov2(tmp_path / "dino"))
    alone = mill_at(tmp_path / "alone")
    expected = alone.run(photos, train__model=backbone)
    with cluster(tmp_path) as (client, workers):
        address = client.scheduler.address
        mill.ingest(photos)
        found = mill.train(train__model=backbone, ingest__cluster=address)
        assert all(client.run(lambda: "keras" in sys.modules).values())
        assert (found["embedded"], found["metrics"]["test"]) == (800, pytest.approx(expected["metrics"]["test"], 1e-3))

        command = mill.command("predict", "d", photos, "--set", f"ingest.cluster={address}")
        with subprocess.Popen(command, stdout=subprocess.PIPE) as predicting:
            until(lambda: client.processing().get(next(iter(client.nthreads()))), 200)
            kill_family(workers[0])
            answers = json.loads(predicting.communicate()[0])["predictions"]
        flags = ("--split", "train", "--set", f"ingest.cluster={address}")
        split = mill.cli("predict", "d", *flags, apart=True)["predictions"]
    for ours, theirs in ((answers, alone.predict(photos)), (split, alone.predict(split="train"))):
        assert [(one["source"], one["class"]) for one in ours] == [
            (one["source"], one["class"]) for one in theirs["predictions"]
        ]


def test_a_local_cluster_scores_tables(mill, tmp_path):
    mill.run(write(tmp_path / "t.csv", "n,label\n" + "".join(f"{n}.5,{'ab'[n > 50]}\n" for n in range(100))))
    for at in range(40):
        write(tmp_path / f"in/{at:02}.csv", f"n\n{at}.5\n{at + 60}.5\n")
    answers = mill.cli("predict", "d", tmp_path / "in", "--set", "ingest.cluster=local", apart=True)["predictions"]
    assert [one["class"] for one in answers] == ["a", "b"] * 40


CLOSED_DURING_A_HEARTBEAT = """
import asyncio, threading, distributed
from shardmill.execution.cluster import local_cluster_options
from shardmill.schema.settings import IngestSettings

beating = threading.Event()

async def unanswered(**_):
    beating.set()
    await asyncio.sleep(100)

options = local_cluster_options(IngestSettings(workers=1))
with distributed.Client(**options) as one, distributed.Client(**options):
    one.cluster.scheduler.handlers["heartbeat_worker"] = unanswered
    assert beating.wait(100)
"""


def test_local_clusters_start_side_by_side_and_close_without_a_word():
    done = subprocess.run([sys.executable, "-c", CLOSED_DURING_A_HEARTBEAT], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_large_table_and_an_append_to_it_give_the_shards_of_a_local_run(mill, s3_mill, api, tmp_path):
    """A cell in the middle of five chunks makes decimals of the numbers that the sample has as whole."""
    rows = [f"{n},{n % 97 if n != 60_000 else 2.5},{'x' * 300},{'ab'[n % 2]}\n" for n in range(121_000)]
    with cluster(tmp_path) as (client, _):
        flags = ("--name", "d", "--set", f"ingest.cluster={client.scheduler.address}")
        for some in (rows[:120_000], rows + rows[:3]):
            folder = write(tmp_path / "t/t.csv", "n,x,text,label\n" + "".join(some)).parent
            remote = s3_mill.cli("ingest", upload(folder, f"{s3_mill.store}-source"), *flags)
            assert shard_names(remote) == shard_names(mill.ingest(folder))
    assert (remote["features"]["x"], remote["changes"]["added"], remote["duplicates"]["count"]) == ("float", 1003, 3)
