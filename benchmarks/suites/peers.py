"""Other libraries that turn the same data into shards and batches."""

import inputs
import rows
from measure import ALL_TRAIN, HERE, ROUNDS, SHRUNK, WORK, alternately, clear, feeds, ingest, program

PYTHON = HERE.parent / ".tools/peers/bin/python"
PEERS = {"tfds": "TFDS", "grain": "Grain", "litdata": "LitData"}
OFFLINE = {
    "LITDATA_DISABLE_VERSION_CHECK": "1",
    "DATA_OPTIMIZER_CACHE_FOLDER": str(WORK / "peer-cache"),
    "DATA_OPTIMIZER_DATA_CACHE_FOLDER": str(WORK / "peer-cache" / "data"),
}


def against_peers(what, kind, source, count, *flags):
    if not PYTHON.exists():
        raise inputs.Lacking("run `make .tools/peers`")

    def call(action, peer, argument):
        if action == "build":
            clear(WORK / peer)
        return program("peers", action, peer, kind, argument, WORK / peer, python=PYTHON, **OFFLINE)

    builders = (lambda peer=peer: call("build", peer, source) for peer in PEERS)
    ours, *theirs = alternately(lambda: ingest(source, *ALL_TRAIN, *flags), *builders)
    for name, seconds in zip(PEERS.values(), theirs, strict=True):
        rows.faster(f"Ingest {what}; {name}", ours, seconds)
    ours = feeds()[1]("ours")
    for peer, name in PEERS.items():
        seconds, counts = zip(*call("read", peer, ROUNDS).json, strict=True)
        assert set(counts) == {count}
        rows.faster(f"Feed them; {name}", ours, seconds)


def raw_peers():
    against_peers("200,000 raw images", "raw", inputs.raw_images("raw-200000", 200_000), 200_000)


def photo_peers():
    against_peers("3,000 photos at 128 px", "photos", inputs.photos("photos", range(3000)), 3000, *SHRUNK)


BENCHMARKS = (raw_peers, photo_peers)
