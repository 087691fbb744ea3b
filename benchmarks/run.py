"""Run each benchmark beside its baseline, in alternating rounds, and print a Markdown table.

Name some to run only those: `make bench ONLY="raw table"`. docs/benchmarks.md has the method.
"""

import json
import os
import shutil
import sys
from pathlib import Path

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "tests"))

import inputs  # noqa: E402
from measure import memory_row, row, run  # noqa: E402
from support import servers  # noqa: E402

ROUNDS = 3
WORK = Path(os.environ.get("BENCH_DIR", HERE.parent / ".tools" / "bench")).absolute()
STORE, CACHE = WORK / "store", WORK / "cache"
SMALL = ("--set", "image.size=128")


def ingest(source, *flags, fresh=True, store=STORE, watch=False):
    for folder in (STORE, CACHE) if fresh else ():
        shutil.rmtree(folder, ignore_errors=True)
    seconds, output, peak = run(
        sys.executable,
        "-m",
        "shardmill",
        "ingest",
        source,
        "--direct",
        "--json",
        "--store",
        store,
        "--name",
        "bench",
        *flags,
        watch=watch,
    )
    result = json.loads(output)
    assert result["duplicates"]["count"] == result["rejected"]["count"] == 0
    return peak if watch else seconds


def against_script(work, script, target, source, *flags):
    rounds = [
        (run(sys.executable, HERE / "baselines.py", script, source, WORK / "baseline")[0], ingest(source, *flags))
        for _ in range(ROUNDS)
    ]
    baseline, ours = zip(*rounds, strict=True)
    row(work, ours, baseline, target)


def feeds(kind, store, **environment):
    found = json.loads(run(sys.executable, HERE / "feeds.py", kind, store, "bench", ROUNDS, **environment)[1])
    return found["memory"], lambda key: [[one[key] for one in found[side]] for side in ("ours", "baseline")]


def raw():
    source = inputs.raw_images(WORK / "raw", 600_000)
    everything = ("--set", "split.validation=0", "--set", "split.test=0")
    against_script("Ingest 600,000 raw images; `Example` loop", "raw", 5, source)
    memory_row("Its peak memory, imports included", ingest(source, *everything, watch=True), 1e9)
    memory, times = feeds("raw", STORE)
    row("Feed them; hand-tuned `tf.data`", *times("seconds"), 1.5)
    memory_row("Its peak memory, above its imports", memory, 1e9)


def table():
    against_script(
        "Ingest a CSV of a million rows; `csv` and the loop",
        "table",
        5,
        inputs.table(WORK / "table.csv", 10**6),
        "--label",
        "i_label",
    )


def large_table():
    source = inputs.table(WORK / "large.csv", 19_500_000)
    memory_row(
        f"Peak memory on a {source.stat().st_size / 1e9:.1f} GB CSV",
        ingest(source, "--label", "i_label", watch=True),
        2e9,
    )


def photos():
    against_script(
        "Ingest 3,000 photos at 128 px; Pillow loop", "photos", 2, inputs.photos(WORK / "photos", range(3000)), *SMALL
    )


def versions():
    source, extra = inputs.photos(WORK / "many", range(20_000)), inputs.photos(WORK / "extra", range(20_000, 20_200))
    first, same, added = [], [], []
    for _ in range(ROUNDS):
        for file in extra.glob("*/*"):
            (source / file.relative_to(extra)).unlink(missing_ok=True)
        first.append(ingest(source, *SMALL))
        same.append(ingest(source, fresh=False))
        shutil.copytree(extra, source, dirs_exist_ok=True)
        added.append(ingest(source, fresh=False))
    row("Add 1% to 20,000 photos; their first ingest", added, first, 1 / 0.15)
    row("Find that nothing changed; the same", same, first, 1 / 0.05)


def s3():
    source = inputs.photos(WORK / "many", range(20_000))
    shutil.rmtree(WORK / "minio", ignore_errors=True)
    with servers.minio(WORK / "minio") as port, servers.proxy(port, delay=0.02) as slow:
        os.environ.update(servers.s3_environment(port))
        ingest(source, *SMALL, store="s3://data/store")
        _, times = feeds("s3", "s3://data/store", **servers.s3_environment(slow))
    row("First epoch of photos from MinIO; download, then run", *times("seconds"), 1)
    row("Its first batch; the same", *times("first"), 3)


if __name__ == "__main__":
    benchmarks = {work.__name__: work for work in (raw, table, large_table, photos, versions, s3)}
    WORK.mkdir(parents=True, exist_ok=True)
    os.environ.update(servers.OFFLINE, SHARDMILL_CACHE=str(CACHE))
    print("| Work; baseline | Shardmill | Baseline | Times as fast | Target |\n|---|---|---|---|---|")
    for name in sys.argv[1:] or benchmarks:
        if name == "raw" and not inputs.FASHION.exists():
            print("raw is skipped: install Debian's dataset-fashion-mnist.", file=sys.stderr)
        elif name in ("photos", "versions", "s3") and not inputs.photo_files():
            print(f"{name} is skipped: set PHOTOS to a folder of JPEGs in class folders.", file=sys.stderr)
        else:
            benchmarks[name]()
