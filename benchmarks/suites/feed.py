"""An epoch of the feed, against TensorFlow's own ways to read the same shards."""

import os
import time
from unittest import mock

import inputs
import rows
from measure import ALL_TRAIN, ROUNDS, SHRUNK, STORE, WORK, clear, feeds, ingest
from support import servers


def plain_read():
    buffer, started = bytearray(1 << 20), time.perf_counter()
    for path in STORE.rglob("*.tfrecord"):
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass
    return time.perf_counter() - started


def raw_feed():
    ingest(inputs.raw_images("raw-600000", 600_000), *ALL_TRAIN)
    memory, seconds = feeds("tuned", "guide", "queues")
    rows.faster("600,000 raw images; hand-tuned `tf.data`", seconds("ours"), seconds("tuned"), 2)
    rows.faster("The same; the guide's `tf.data`", seconds("ours"), seconds("guide"), 12)
    rows.faster("The same; TF1 queue runners", seconds("ours"), seconds("queues"), 25)
    rows.slower("The same; a plain read of the shards", seconds("ours"), [plain_read() for _ in range(ROUNDS)])
    rows.memory("Its peak memory, above its imports", memory, 1e9)


def photo_feed():
    source = inputs.photos("many", range(20_000))
    ingest(source, *SHRUNK, *ALL_TRAIN)
    _, seconds = feeds("directory", "tuned_photos", "decoding_alone", source=source)
    rows.faster("20,000 photos at 128 px; `image_dataset_from_directory`", seconds("ours"), seconds("directory"), 6)
    rows.faster("The same; hand-tuned `tf.data`", seconds("ours"), seconds("tuned_photos"), 1)
    rows.slower("The same; TensorFlow decoding the JPEGs alone", seconds("ours"), seconds("decoding_alone"))


def table_feed():
    ingest(inputs.table("rows-1000000.csv", 10**6), "--label", "i_label", *ALL_TRAIN)
    _, seconds = feeds("batched_features")
    rows.faster("A million rows; `make_batched_features_dataset`", seconds("ours"), seconds("batched_features"), 1)


def s3_feed():
    source, store = inputs.photos("many", range(20_000)), "s3://data/store"
    clear(WORK / "minio")
    with servers.minio(WORK / "minio") as port, servers.proxy(port, delay=0.02) as slow:
        with mock.patch.dict(os.environ, servers.s3_environment(port)):
            ingest(source, *SHRUNK, store=store)
        _, seconds = feeds("downloaded_first", store=store, **servers.s3_environment(slow))
    rows.faster("Photos from MinIO; download, then `tf.data`", seconds("ours"), seconds("downloaded_first"), 1)
    rows.faster("Their first batch; the same", seconds("ours", "first"), seconds("downloaded_first", "first"), 3)


BENCHMARKS = (raw_feed, photo_feed, table_feed, s3_feed)
