"""Kill ingests at random moments.

After each kill a reader must see the old version or the whole new one, and in the end the shards must be
those of an undisturbed run.
"""

import random
import subprocess
import sys
import time

from support import data

from shardmill.records.shards import verify_shard
from shardmill.storage.store import Store


def start(source, store, workers):
    flags = ["--direct", "--name", "soak", "--store", store, "--workers", str(workers), "--set", "shards.target_mb=0.1"]
    return subprocess.Popen(
        [sys.executable, "-m", "shardmill", "ingest", source, *flags],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


def published(store):
    dataset = Store(store).dataset("soak")
    shards = manifest.shards if (manifest := dataset.latest()) else []
    for shard in shards:
        verify_shard(dataset.folder, shard)
    return [shard.checksum for shard in shards]


def soak(work, stores, wanted):
    sources = [
        data.write_idx(work / str(count), *(a[:count] for a in data.numbered_images(6000, side=16)))
        for count in (4000, 6000)
    ]
    expected, longest = [[]], 0
    for source in sources:
        started = time.monotonic()
        assert start(source, f"{stores}/undisturbed", 2).wait() == 0
        longest = max(longest, time.monotonic() - started)
        expected.append(published(f"{stores}/undisturbed"))
    rng, kills, rounds = random.Random(0), 0, 0
    while kills < wanted:
        store, rounds = f"{stores}/{rounds}", rounds + 1
        for version, source in enumerate(sources, start=1):
            while True:
                started, process = time.monotonic(), start(source, store, rng.choice([1, 2]))
                try:
                    assert process.wait(longest * rng.uniform(0.5, 1) if kills < wanted else None) == 0
                    longest = time.monotonic() - started  # The kills follow the machine's speed.
                    break
                except subprocess.TimeoutExpired:
                    process.kill()
                    process.wait()
                    kills, longest = kills + 1, longest * 1.02
                assert published(store) in expected[version - 1 : version + 1]
            assert published(store) == expected[version]
    print(
        f"{stores.partition('/')[0] or 'disk:'} {kills} kills of ingests in {rounds} stores, and nothing was lost.",
        flush=True,
    )
