"""TFDS, Grain and LitData, in their own environment. KIND is raw or photos.

peers.py build PEER KIND SOURCE OUTPUT
peers.py read PEER KIND ROUNDS OUTPUT     prints each epoch's seconds and records, as JSON
"""

import functools
import io
import json
import os
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

BATCH, SIDE = 128, 128


@functools.cache
def items(kind, source):
    """What `record` takes, and the label, for each item."""
    source = Path(source)
    if kind == "photos":
        return [(path, at) for at, folder in enumerate(sorted(source.iterdir())) for path in sorted(folder.iterdir())]
    images = np.fromfile(source / "train-images-idx3-ubyte", np.uint8, offset=16).reshape(-1, 28, 28, 1)
    return list(zip(images, np.fromfile(source / "train-labels-idx1-ubyte", np.uint8, offset=8).tolist(), strict=True))


def record(kind, source, number):
    """Raw pixels, or a JPEG shrunk with `draft`."""
    item, label = items(kind, source)[number]
    if kind == "raw":
        return item.tobytes(), label
    image, out = Image.open(item), io.BytesIO()
    size = [round(side * SIDE / min(image.size)) for side in image.size]
    image.draft("RGB", size)
    image.convert("RGB").resize(size).save(out, "JPEG", quality=90)
    return out.getvalue(), label


def collated(kind, records):
    data, labels = zip(*records, strict=True)
    if kind == "raw":
        return np.frombuffer(b"".join(data), np.uint8).reshape(-1, 28, 28, 1), np.array(labels)
    import simplejpeg

    def centre(pixels):
        top, left = ((side - SIDE) // 2 for side in pixels.shape[:2])
        return pixels[top : top + SIDE, left : left + SIDE]

    return np.stack([centre(simplejpeg.decode_jpeg(jpeg)) for jpeg in data]), np.array(labels)


def offline_tfds():
    import tensorflow_datasets as tfds

    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    tfds.disable_progress_bar()
    return tfds


def build_tfds(kind, source, output):
    tfds = offline_tfds()

    class Bench(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {"image": np.bytes_, "label": np.int64}
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, _):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            for number in range(len(items(kind, source))):
                yield number, dict(zip(("image", "label"), record(kind, source, number), strict=True))

    Bench(data_dir=output).download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))


def read_tfds(kind, output):
    import tensorflow as tf

    tfds, auto = offline_tfds(), tf.data.AUTOTUNE
    builder = tfds.builder_from_directory(f"{output}/bench/1.0.0")
    records = builder.as_dataset("train", shuffle_files=True, read_config=tfds.ReadConfig(try_autocache=False))
    records = records.shuffle(10_000)

    def pixels(batch):
        return tf.reshape(tf.io.decode_raw(batch["image"], tf.uint8), [-1, 28, 28, 1]), batch["label"]

    def centre(one):
        corner = (tf.io.extract_jpeg_shape(one["image"])[:2] - SIDE) // 2
        return tf.io.decode_and_crop_jpeg(one["image"], tf.concat([corner, [SIDE, SIDE]], 0), channels=3), one["label"]

    batches = records.batch(BATCH).map(pixels, auto) if kind == "raw" else records.map(centre, auto).batch(BATCH)
    return batches.prefetch(auto)


def build_grain(kind, source, output):
    """Grain only reads. Its own format is ArrayRecord; a record here is a label byte and the image."""
    from array_record.python.array_record_module import ArrayRecordWriter

    os.makedirs(output)
    writer = ArrayRecordWriter(f"{output}/train.array_record", "group_size:1,uncompressed")
    for number in range(len(items(kind, source))):
        data, label = record(kind, source, number)
        writer.write(bytes([label]) + data)
    writer.close()


def read_grain(kind, output):
    import grain

    records = grain.MapDataset.source(grain.sources.ArrayRecordDataSource(f"{output}/train.array_record")).shuffle(0)
    batches = records.batch(BATCH, batch_fn=lambda some: collated(kind, [(data[1:], data[0]) for data in some]))
    return batches.to_iter_dataset(grain.ReadOptions(num_threads=0 if kind == "raw" else 4, prefetch_buffer_size=8))


def build_litdata(kind, source, output):
    import litdata

    numbers, make = list(range(len(items(kind, source)))), functools.partial(record, kind, source)
    litdata.optimize(make, numbers, output, chunk_bytes="64MB", num_workers=os.cpu_count(), verbose=False)


def read_litdata(kind, output):
    import litdata

    records, collate = litdata.StreamingDataset(output, shuffle=True), functools.partial(collated, kind)
    return litdata.StreamingDataLoader(records, batch_size=BATCH, num_workers=os.cpu_count(), collate_fn=collate)


def epoch(read, kind, output):
    started = time.perf_counter()
    records = sum(len(labels) for _, labels in read(kind, output))
    return time.perf_counter() - started, records


if __name__ == "__main__":
    action, peer, kind, argument, output = sys.argv[1:]
    work = globals()[f"{action}_{peer}"]
    if action == "build":
        work(kind, argument, output)
    else:
        next(iter(work(kind, output)))  # Its imports are not timed.
        print(json.dumps([epoch(work, kind, output) for _ in range(int(argument))]))
