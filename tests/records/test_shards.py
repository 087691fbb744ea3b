from pathlib import Path

import numpy as np
import pytest
from support.data import write

from shardmill.errors import DamageError
from shardmill.records import shards
from shardmill.records.index import read_statistics
from shardmill.records.statistics import measure
from shardmill.storage.store import Store


def test_a_shard_that_is_checked_in_runs_has_the_index_and_the_errors_of_one_that_is_read_whole(
    mill, tmp_path, monkeypatch, in_process
):
    monkeypatch.setattr(shards, "_RUN_BYTES", 1)
    rows = "".join(f"{n},w{n % 7},{'ab'[n % 2]}\n" for n in range(90_000))
    mill.ingest(write(tmp_path / "t.csv", "n,word,label\n" + rows))
    dataset = Store(mill.store).dataset("d")
    manifest = dataset.manifest(1)
    folder, shard = dataset.folder, manifest.splits["train"][0]

    shards.verify_shard(folder, shard)
    data, bounds = shards.read_shard(folder, shard)
    assert len(list(shards.checked_runs(folder, shard, bounds, 4096))) > 3
    assert read_statistics(folder, shard) == measure([(data, bounds)], shard.records, manifest.layout.features, set())

    for place, cause in ((bounds[15_000] + 20, "fails its CRC"), (bounds[15_000] + 7, "is cut short or has a wrong")):
        Path(folder.url(shard.path)).write_bytes(data ^ (np.arange(len(data)) == place))
        with pytest.raises(DamageError, match=f"record 15,001 {cause}"):
            list(shards.checked_runs(folder, shard, bounds, 4096))
