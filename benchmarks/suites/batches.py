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


def against_loader(peer, name, target, built=False, **environment):
    """`built` says that it reads a format of its own, and not the files."""
    if not peers.PYTHON.exists():
        raise inputs.Lacking("run `make .tools/peers`")
    source = ingest_photos()

    def call(action):
        return program(
            "loaders", action, peer, source, WORK / peer, python=peers.PYTHON, **peers.OFFLINE, **environment
        )

    if built:
        clear(WORK / peer)
        call("build")
    ours, theirs = [], []
    for _ in range(ROUNDS):
        ours += photo_epochs(("plain", STORE), rounds=1)[0]
        seconds, count = call("read").json
        assert count == PHOTOS, f"{name} gave {count} photos"
        theirs.append(seconds)
    rows.faster(f"{PHOTOS:,} original photos at 224 px; {name}", ours, theirs, target)


def against_pytorch():
    against_loader("torch", "PyTorch's `DataLoader`", 2)


def against_spdl():
    if not FFMPEG.exists():
        raise inputs.Lacking("run `make .tools/ffmpeg`")
    against_loader("spdl", "SPDL", 1, LD_LIBRARY_PATH=str(FFMPEG))


def against_grain():
    against_loader("grain", "Grain", 1, built=True)


def against_litdata():
    against_loader("litdata", "LitData", 1, built=True)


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
    against_grain,
    against_litdata,
    annotated_batches,
    raw_batches,
    table_batches,
    gil_share,
)
