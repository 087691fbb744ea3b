"""Ten times the data, and stores with very many shards or versions."""

import sys

import inputs
import rows
from measure import ALL_TRAIN, STORE, alternately, clear, feeds, ingest, run, shardmill

from shardmill.storage.store import Store

OPEN = f"import shardmill; shardmill.open_dataset('bench', {str(STORE)!r})"


def tenfold(what, make, count, *flags):
    """One round of the large size, between two of the small."""

    def measured(items):
        ingested = ingest(make(items), *ALL_TRAIN, *flags, watch=True)
        verified = shardmill("verify", "bench")
        memory, seconds = feeds(rounds=1)
        times = {"Ingest": ingested.seconds, "`verify`": verified.seconds, "An epoch": seconds("ours")[0]}
        return times, memory, ingested.memory.own_peak

    (before, small_feed, small_planner), (large, feed, planner), (after, *_) = map(measured, (count, 10 * count, count))
    for work in large:
        name = f"{work}, {10 * count:,} {what}; {count:,}" if work == "Ingest" else f"{work}; the same"
        rows.slower(name, [large[work]], [before[work], after[work]], 12)
    rows.more_memory("The feed's memory; the same", feed, small_feed, 1.2)
    rows.memory_for_each("The planner's memory; the same", planner, small_planner, 9 * count, 200)
    clear()


def raw_growth():
    tenfold("raw images", lambda count: inputs.raw_images(f"raw-{count}", count), 600_000)


def table_growth():
    tenfold("rows", lambda count: inputs.table(f"rows-{count}.csv", count), 10**6, "--label", "i_label")


def file_growth():
    tenfold("files", lambda count: inputs.photos(f"files-{count}", range(count), 128), 20_000)


def planner_growth():
    """Sources whose files may have their facts elsewhere, which the planner must look for."""
    small, large = 20_000, 200_000
    sources = {
        "photos with a table": lambda count: inputs.listed_photos(f"listed-{count}", count),
        "texts": lambda count: inputs.texts(f"texts-{count}", count),
        "photos with a COCO file": lambda count: inputs.small_annotated_photos(f"coco-{count}", count, "coco"),
        "photos with YOLO files": lambda count: inputs.small_annotated_photos(f"yolo-{count}", count, "yolo"),
    }
    for what, make in sources.items():
        few, many = (ingest(make(count), *ALL_TRAIN, watch=True).memory.own_peak for count in (small, large))
        rows.memory_for_each(f"The planner's memory, {large:,} {what}; {small:,}", many, few, large - small, 250)


def opening():
    show, opened = alternately(lambda: shardmill("show", "bench"), lambda: run(sys.executable, "-c", OPEN))
    return {"`show`": show, "`open_dataset`": opened, "The first batch": feeds(rounds=1)[1]("ours", "first")}


def crowded_stores():
    source = inputs.raw_images("raw-200000", 200_000)
    ingest(source, *ALL_TRAIN)
    few = opening()
    dataset, manifest = Store(str(STORE)).version("bench")
    for version in range(2, 1001):
        assert dataset.publish(manifest.model_copy(update={"version": version, "parent": version - 1}))
    for work, seconds in opening().items():
        rows.slower(f"{work} with 1,000 versions; with one", seconds, few[work])
    assert len(ingest(source, *ALL_TRAIN, "--set", "shards.target_mb=0.0167").json["splits"]["train"]["shards"]) > 9999
    for work, seconds in opening().items():
        rows.slower(f"{work} with 10,000 shards; with 4", seconds, few[work])


BENCHMARKS = (raw_growth, table_growth, file_growth, planner_growth, crowded_stores)
