"""Time an epoch of the CNN from shards, and from the same batches in memory. Run as `training.py STORE ROUNDS`.

Both use the training step of `shardmill train`. The batches in memory are already augmented.
"""

import json
import sys
import time

import keras

from shardmill import Config
from shardmill.feed.request import Request
from shardmill.models.card import Card
from shardmill.models.networks.images import SmallCnn
from shardmill.models.profile import Profile
from shardmill.storage.store import Store
from shardmill.training.backends.criterion import Criterion
from shardmill.training.backends.registry import backend_of
from shardmill.training.fit.batches import on_devices
from shardmill.training.fit.feeding import partitions_for
from shardmill.training.scoring.scorer import feed_for

if __name__ == "__main__":
    store, rounds = sys.argv[1:]
    config, (dataset, manifest) = Config(), Store(store).version("bench")
    described = {name: getattr(manifest, name) for name in ("classes", "layout", "format", "reading", "settings")}
    card = Card(model="cnn", image_shape=(28, 28, 1), profile=Profile(), **described)
    network = SmallCnn(card)
    model, optimizer, backend = network.build(None, None), keras.optimizers.Adam(), backend_of(config.train)
    optimizer.build(model.trainable_weights)
    criterion = Criterion(model, network.objective)
    step = backend.step(criterion, optimizer, xla=False)

    def from_shards():
        request = Request("train", 128, shuffle=True, augment=("crop",), partitions=partitions_for(1))
        return on_devices(feed_for(card, dataset.folder, manifest, request, config).batches(), criterion, backend)

    def epoch(batches):
        started = time.perf_counter()
        assert sum(step(batch).numpy()[2] for batch in batches) == manifest.count("train")
        return time.perf_counter() - started

    held = list(from_shards())
    for batch in (*held[:3], held[-1]):  # Compile for both sizes.
        step(batch)
    results = {"memory": [], "shards": []}
    for _ in range(int(rounds)):
        results["memory"].append(epoch(held))
        results["shards"].append(epoch(from_shards()))
    print(json.dumps(results))
