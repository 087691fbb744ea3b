"""Other loaders on original photos, in the peers' environment.

loaders.py build PEER SOURCE OUTPUT
loaders.py read PEER SOURCE OUTPUT     prints an epoch's seconds and records, as JSON

Each gives what Shardmill does: shuffled uint8 batches of the centre of each photo, scaled with a bilinear filter.
"""

import functools
import io
import json
import os
import random
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

BATCH, SIDE, CORES = 128, 224, len(os.sched_getaffinity(0))


@functools.cache
def labelled(source):
    return [(path, at) for at, folder in enumerate(sorted(source.iterdir())) for path in sorted(folder.iterdir())]


def by_pillow(file):
    """With `draft`, which decodes at a reduced scale, and with the crop and the scaling in one step."""
    image = Image.open(file)
    image.draft("RGB", (SIDE, SIDE))
    (width, height), side = image.size, min(image.size)
    centre = ((width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2)
    image = image if image.mode == "RGB" else image.convert("RGB")
    return np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, centre))


def stored(item):
    return item[0].read_bytes(), item[1]


def stored_at(source, number):
    return stored(labelled(source)[number])


def collated(records):
    return np.stack([by_pillow(io.BytesIO(jpeg)) for jpeg, _ in records]), np.array([label for _, label in records])


def as_tensors(records):
    """Tensors leave a worker through shared memory, where arrays would be pickled."""
    import torch

    return tuple(map(torch.from_numpy, collated(records)))


def read_torch(source, output):
    from torch.utils.data import DataLoader

    def collate(items):
        return as_tensors(list(map(stored, items)))

    return DataLoader(labelled(source), BATCH, shuffle=True, num_workers=CORES, collate_fn=collate)


def read_spdl(source, output):
    """With its own decoder and scaler, which are FFmpeg's."""
    import spdl.io
    from spdl.pipeline import PipelineBuilder

    scaling = f"crop=w='min(iw,ih)':h='min(iw,ih)',scale={SIDE}:{SIDE}:flags=bilinear,format=pix_fmts=rgb24"

    def load(items):
        paths, labels = zip(*items, strict=True)
        images = spdl.io.load_image_batch(list(map(str, paths)), width=None, height=None, filter_desc=scaling)
        return spdl.io.to_numpy(images), np.array(labels)

    items = random.sample(labelled(source), len(labelled(source)))
    steps = PipelineBuilder().add_source(items).aggregate(BATCH).pipe(load, concurrency=CORES).add_sink(4)
    pipeline = steps.build(num_threads=CORES)
    with pipeline.auto_stop():
        yield from pipeline


def build_grain(source, output):
    """A record is a label byte and the JPEG."""
    from array_record.python.array_record_module import ArrayRecordWriter

    os.makedirs(output)
    writer = ArrayRecordWriter(f"{output}/train.array_record", "group_size:1,uncompressed")
    for jpeg, label in map(stored, labelled(source)):
        writer.write(bytes([label]) + jpeg)
    writer.close()


def read_grain(source, output):
    import grain

    records = grain.MapDataset.source(grain.sources.ArrayRecordDataSource(f"{output}/train.array_record")).shuffle(0)
    batches = records.batch(BATCH, batch_fn=lambda some: collated([(data[1:], data[0]) for data in some]))
    return batches.to_iter_dataset(grain.ReadOptions(num_threads=2 * CORES, prefetch_buffer_size=4 * CORES))


def build_litdata(source, output):
    import litdata

    numbers, make = list(range(len(labelled(source)))), functools.partial(stored_at, source)
    litdata.optimize(make, numbers, output, chunk_bytes="64MB", num_workers=CORES, verbose=False)


def read_litdata(source, output):
    import litdata

    records = litdata.StreamingDataset(output, shuffle=True)
    return litdata.StreamingDataLoader(records, batch_size=BATCH, num_workers=CORES, collate_fn=as_tensors)


def epoch(read, source, output):
    started, records = time.perf_counter(), 0
    for images, labels in read(source, output):
        assert tuple(images.shape) == (len(labels), SIDE, SIDE, 3)
        records += len(labels)
    return time.perf_counter() - started, records


if __name__ == "__main__":
    action, peer, source, output = sys.argv[1:]
    work = globals()[f"{action}_{peer}"]
    if action == "build":
        work(Path(source), output)
    else:
        epoch(work, Path(source), output)  # For the imports. Part of an epoch would leave reads going in the timed one.
        print(json.dumps(epoch(work, Path(source), output)))
