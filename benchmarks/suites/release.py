"""Each kind of ingest, against the same one in the last release."""

import sys

import inputs
import rows
from measure import ROUNDS, SHRUNK, STORE, clear, run

LAST_RELEASE = "ead6a00"
SOURCES = {
    "600,000 raw images": (lambda: inputs.raw_images("raw-600000", 600_000), ()),
    "A CSV of a million rows": (lambda: inputs.table("rows-1000000.csv", 10**6), ("--label", "i_label")),
    "2,000 CSVs of 20 rows": (lambda: inputs.small_tables("small-tables", 2000, 20), ("--label", "i_label")),
    "3,000 photos at 128 px": (lambda: inputs.photos("photos", range(3000)), SHRUNK),
    "3,000 photos with boxes": (lambda: inputs.annotated_photos("annotated", range(3000)), SHRUNK),
    "20,000 small photos with a table": (lambda: inputs.listed_photos("listed-20000", 20_000), ()),
    "20,000 small photos with a COCO file": (lambda: inputs.small_annotated_photos("coco-20000", 20_000, "coco"), ()),
    "20,000 texts": (lambda: inputs.texts("texts-20000", 20_000), ()),
}


def twice(source, flags, **environment):
    """The seconds of a first ingest, and of one that finds no change."""
    clear()
    command = ("shardmill", "ingest", source, *flags, "--direct", "--name", "bench", "--json", "--store", STORE)
    first, again = (run(sys.executable, "-P", "-m", *command, **environment) for _ in range(2))
    assert (first.json["rejected"]["count"], again.json["changed"]) == (0, False)
    return first.seconds, again.seconds


def last_release():
    old = str(inputs.released(f"released-{LAST_RELEASE}", LAST_RELEASE) / "site")
    for what, (make, flags) in SOURCES.items():
        source = make()
        rounds = []
        for number in range(2 * ROUNDS):  # Each goes first as often as the other.
            ways = {"ours": {}, "old": {"PYTHONPATH": old}}
            found = {way: twice(source, flags, **ways[way]) for way in sorted(ways, reverse=bool(number % 2))}
            rounds.append((*found["ours"], *found["old"]))
        first, again, old_first, old_again = zip(*rounds, strict=True)
        rows.slower(f"{what}; release 0.2", first, old_first, 1)
        rows.slower("Unchanged; the same", again, old_again, 1)


BENCHMARKS = (last_release,)
