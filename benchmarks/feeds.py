"""Time one epoch of each way to feed, in alternating rounds. Run as `feeds.py KIND STORE NAME ROUNDS`; prints JSON."""

import json
import os
import sys
import tempfile
import time

import psutil
import s3fs
import tensorflow as tf
from measure import Watch

import shardmill

AUTO = tf.data.AUTOTUNE


def tuned(shards, feature):
    records = tf.data.TFRecordDataset(shards, num_parallel_reads=AUTO).shuffle(10_000)
    spec = {feature: tf.io.FixedLenFeature([], tf.string), "label": tf.io.FixedLenFeature([], tf.int64)}
    if feature == "image_raw":

        def parse(batch):
            parsed = tf.io.parse_example(batch, spec)
            return tf.reshape(tf.io.decode_raw(parsed[feature], tf.uint8), [-1, 28, 28, 1]), parsed["label"]

        return records.batch(128).map(parse, num_parallel_calls=AUTO).prefetch(AUTO)

    def decode(record):
        parsed = tf.io.parse_single_example(record, spec)
        corner = (tf.io.extract_jpeg_shape(parsed[feature])[:2] - 128) // 2
        return tf.io.decode_and_crop_jpeg(parsed[feature], tf.concat([corner, [128, 128]], 0), channels=3), parsed[
            "label"
        ]

    return records.map(decode, num_parallel_calls=AUTO).batch(128).prefetch(AUTO)


def downloaded_first(data):
    with tempfile.TemporaryDirectory() as folder:
        copies = [os.path.join(folder, str(at)) for at in range(len(data.shards("train")))]
        s3fs.S3FileSystem().get(data.shards("train"), copies)
        yield from tuned(copies, "image")


def epoch(make):
    """Seconds to the first batch and to the last, and the records."""
    started, first, records = time.perf_counter(), None, 0
    for _, labels in make():
        first = first or time.perf_counter() - started
        records += labels.shape[0]
    return {"first": first, "seconds": time.perf_counter() - started, "records": records}


if __name__ == "__main__":
    kind, store, name, rounds = sys.argv[1:]
    data = shardmill.open_dataset(name, store)
    baseline = (lambda: downloaded_first(data)) if kind == "s3" else (lambda: tuned(data.shards("train"), "image_raw"))
    imported = psutil.Process().memory_info().rss
    with Watch(psutil.Process()) as watch:
        epoch(lambda: data.feed("train", cache_mb=0))
    epoch(baseline)  # Both have now been through once, untimed.
    results = {"ours": [], "baseline": [], "memory": watch.peak - imported}
    for seed in range(int(rounds)):
        results["baseline"].append(epoch(baseline))
        results["ours"].append(epoch(lambda: data.feed("train", seed=seed, cache_mb=0)))  # noqa: B023
    assert {found["records"] for found in results["ours"] + results["baseline"]} == {data.count("train")}
    print(json.dumps(results))
