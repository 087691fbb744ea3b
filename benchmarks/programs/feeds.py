"""Time an epoch of each way to feed, in alternating rounds. Run as `feeds.py STORE FOLDER ROUNDS WAY...`; prints JSON.

The first way is Shardmill's. FOLDER is the source, for the way that reads it and not the shards.
"""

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

AUTO, BATCH, BUFFER, SIDE = tf.data.AUTOTUNE, 128, 10_000, 128
LABEL = {"label": tf.io.FixedLenFeature([], tf.int64)}
RAW, ENCODED = ({name: tf.io.FixedLenFeature([], tf.string)} | LABEL for name in ("image_raw", "image"))


def pixels(parsed, *batch):
    return tf.reshape(tf.io.decode_raw(parsed["image_raw"], tf.uint8), [*batch, 28, 28, 1]), parsed["label"]


def centre(jpeg):
    corner = (tf.io.extract_jpeg_shape(jpeg)[:2] - SIDE) // 2
    return tf.io.decode_and_crop_jpeg(jpeg, tf.concat([corner, [SIDE, SIDE]], 0), channels=3)


def shuffled(shards):
    return tf.data.TFRecordDataset(shards, num_parallel_reads=AUTO).shuffle(BUFFER)


def ours(data, source):
    return data.feed("train", BATCH, cache_mb=0)


def batches(data, source):
    return data.batches("train", BATCH, cache_mb=0)


def tuned(data, source):
    records = shuffled(data.shards("train")).batch(BATCH)
    return records.map(lambda batch: pixels(tf.io.parse_example(batch, RAW), -1), AUTO).prefetch(AUTO)


def guide(data, source):
    records = tf.data.TFRecordDataset(data.shards("train")).shuffle(BUFFER)
    return records.map(lambda record: pixels(tf.io.parse_single_example(record, RAW)), AUTO).batch(BATCH).prefetch(AUTO)


def queues(data, source):
    v1 = tf.compat.v1
    with tf.Graph().as_default():
        _, record = v1.TFRecordReader().read(v1.train.string_input_producer(data.shards("train"), num_epochs=1))
        example = pixels(v1.parse_single_example(record, RAW))
        batch = v1.train.shuffle_batch(
            example, BATCH, BUFFER + 3 * BATCH, BUFFER, num_threads=os.cpu_count(), allow_smaller_final_batch=True
        )
        session, coordinator = v1.Session(), v1.train.Coordinator()
        session.run(v1.local_variables_initializer())
        threads = v1.train.start_queue_runners(session, coordinator)
    try:
        while True:
            yield session.run(batch)
    except tf.errors.OutOfRangeError:
        coordinator.request_stop()
        coordinator.join(threads)
        session.close()


def tuned_photos(data, source, shards=None):
    def decode(record):
        parsed = tf.io.parse_single_example(record, ENCODED)
        return centre(parsed["image"]), parsed["label"]

    return shuffled(shards or data.shards("train")).map(decode, AUTO).batch(BATCH).prefetch(AUTO)


def directory(data, source):
    import keras

    options = {"batch_size": BATCH, "image_size": (SIDE, SIDE), "crop_to_aspect_ratio": True, "verbose": False}
    return keras.utils.image_dataset_from_directory(source, **options)


def decoding_alone(data, source, held={}):  # noqa: B006
    """TensorFlow's limit: the JPEGs are in memory, and there is no reading, checking or shuffling."""
    if not held:
        held["records"] = tf.data.Dataset.from_tensor_slices([record["image"] for record in data.records("train")])
    return held["records"].map(lambda jpeg: (centre(jpeg), 0), AUTO).batch(BATCH).prefetch(AUTO)


def batched_features(data, source):
    """A column's first letter is its type."""
    kinds = {"i": (tf.int64, 0), "f": (tf.float32, float("nan")), "s": (tf.string, "")}
    names = [name for name in next(data.records("train")) if name != "label"]
    # A null is an empty feature, for which the default stands in.
    features = {name: tf.io.FixedLenFeature([], *kinds[name[0]]) for name in names} | LABEL
    threads = dict.fromkeys(("reader_num_threads", "parser_num_threads", "prefetch_buffer_size"), AUTO)
    return tf.data.experimental.make_batched_features_dataset(
        data.shards("train"), BATCH, features, label_key="label", num_epochs=1, shuffle_buffer_size=BUFFER, **threads
    )


def downloaded_first(data, source):
    with tempfile.TemporaryDirectory() as folder:
        copies = [os.path.join(folder, str(at)) for at in range(len(data.shards("train")))]
        s3fs.S3FileSystem().get(data.shards("train"), copies)
        yield from tuned_photos(data, source, copies)


def epoch(way, data, source, most=None):
    """Seconds to the first batch and to the last. Building the pipeline counts."""
    started, first, records = time.perf_counter(), None, 0
    for _, labels in way(data, source):
        first = first or time.perf_counter() - started
        records += labels.shape[0]
        if most and records >= most:
            return None
    assert records == data.count("train"), f"{way.__name__} gave {records} records"
    return {"first": first, "seconds": time.perf_counter() - started}


if __name__ == "__main__":
    store, source, rounds, *names = sys.argv[1:]
    data, ways = shardmill.open_dataset("bench", store), {name: globals()[name] for name in names}
    imported = psutil.Process().memory_info().rss
    with Watch(psutil.Process()) as watch:
        epoch(ways[names[0]], data, source)
    for name in set(names[1:]) - {"queues"}:  # Untimed, so that no way pays for its first call.
        epoch(ways[name], data, source, most=BUFFER)
    results = {name: [] for name in ways}
    for _ in range(int(rounds)):
        for name, way in ways.items():
            results[name].append(epoch(way, data, source))
    print(json.dumps({"memory": watch.peak - imported, "epochs": results}))
