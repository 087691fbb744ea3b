"""A run's model on batches that were read and decoded beforehand, as the least that `predict` could take.

`bare_model.py STORE DATASET RUN BATCHES INPUT` pickles the input's batches. Without INPUT it runs the model on them.
"""

import pickle
import sys
from pathlib import Path

from shardmill import Config
from shardmill.inference.items import in_fuller_batches
from shardmill.inference.loaded import LoadedRun
from shardmill.inference.raw_input import read_each
from shardmill.storage.store import Store

store, dataset, run, file, *source = sys.argv[1:]
loaded = LoadedRun(Store(store).dataset(dataset), run, Config())
if source:
    found = in_fuller_batches(read_each(source, loaded.needs, loaded.config, lambda _: None))
    Path(file).write_bytes(pickle.dumps([batch for items in found for batch in loaded.batches(items)]))
else:
    print(sum(len(loaded.on_keras.embed(batch)) for batch in pickle.loads(Path(file).read_bytes())))
