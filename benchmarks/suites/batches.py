"""An epoch of `Dataset.batches`, against the least that its work could take and against other loaders."""

import inputs
import rows
from measure import ALL_TRAIN, HERE, ROUNDS, STORE, WORK, clear, feeds, ingest, photo_epochs, program
from suites import peers

PHOTOS, RAW_IMAGES, ROWS = 3000, 600_000, 10**6
FFMPEG = HERE.parent / ".tools/ffmpeg/lib"
GIL_SECONDS = 10  # Of processor time.


def ingest_photos():
    source = inputs.photos(f"alone-{PHOTOS}", range(PHOTOS))
    ingest(source, *ALL_TRAIN)
    return source


def original_photos():
    ingest_photos()
    ours, alone = photo_epochs(("plain", STORE), ("decoding_alone", STORE))
    rows.slower(f"{PHOTOS:,} original photos at 224 px; decoding them alone", ours, alone, 2)


def against_loaders(loaders, target, built=False, **environment):
    """`built` says that they read a format of their own, and not the files."""
    if not peers.PYTHON.exists():
        raise inputs.Lacking("run `make .tools/peers`")
    source = ingest_photos()

    def call(action, peer):
        return program(
            "loaders", action, peer, source, WORK / peer, python=peers.PYTHON, **peers.OFFLINE, **environment
        )

    def theirs(peer):
        seconds, count = call("read", peer).json
        assert count == PHOTOS, f"{peer} gave {count} photos"
        return seconds

    for peer in loaders if built else ():
        clear(WORK / peer)
        call("build", peer)
    rounds = [[photo_epochs(("plain", STORE), rounds=1)[0][0], *map(theirs, loaders)] for _ in range(ROUNDS)]
    ours, *others = zip(*rounds, strict=True)
    for name, seconds in zip(loaders.values(), others, strict=True):
        rows.faster(f"{PHOTOS:,} original photos at 224 px; {name}", ours, seconds, target)


def against_pytorch():
    against_loaders({"torch": "PyTorch's `DataLoader`"}, 2)


def against_spdl():
    if not FFMPEG.exists():
        raise inputs.Lacking("run `make .tools/ffmpeg`")
    against_loaders({"spdl": "SPDL"}, 1, LD_LIBRARY_PATH=str(FFMPEG))


def against_grain_and_litdata():
    against_loaders({"grain": "Grain", "litdata": "LitData"}, 1, built=True)


def annotated_batches():
    ingest_photos()
    stores = {"boxes": WORK / "store-boxes", "masks": WORK / "store-masks"}
    clear(*stores.values())
    for make, (kind, store) in zip((inputs.annotated_photos, inputs.masked_photos), stores.items(), strict=True):
        ingest(make(f"{kind}-{PHOTOS}", range(PHOTOS)), *ALL_TRAIN, store=store, fresh=False)
    classified, *annotated = photo_epochs(*(("augmented", store) for store in (STORE, *stores.values())))
    for kind, seconds in zip(stores, annotated, strict=True):
        rows.slower(f"{PHOTOS:,} augmented photos with {kind}; with classes", seconds, classified, 1.5)


def raw_batches():
    ingest(inputs.raw_images(f"raw-{RAW_IMAGES}", RAW_IMAGES), *ALL_TRAIN)
    _, seconds = feeds("tuned", ours="batches")
    rows.faster(f"{RAW_IMAGES:,} raw images; hand-tuned `tf.data`", seconds("batches"), seconds("tuned"), 6)


def table_batches():
    ingest(inputs.table(f"rows-{ROWS}.csv", ROWS), "--label", "i_label", *ALL_TRAIN)
    _, seconds = feeds("batched_features", ours="batches")
    rows.faster(f"{ROWS:,} rows; `make_batched_features_dataset`", seconds("batches"), seconds("batched_features"), 8)


def gil_share():
    ingest_photos()
    held = program("gil", STORE, GIL_SECONDS, "resized_crop", "flip", "colour").json
    rows.share("The share of decoding and augmenting that holds the GIL", held, 0.05)


BENCHMARKS = (
    original_photos,
    against_pytorch,
    against_spdl,
    against_grain_and_litdata,
    annotated_batches,
    raw_batches,
    table_batches,
    gil_share,
)
