"""Run each benchmark beside its baseline, and print Markdown tables. docs/benchmarks.md has the method.

Name suites or benchmarks to run only those: `make bench ONLY="feed raw_ingest"`.
"""

import importlib
import os
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import rows
from inputs import Lacking
from measure import CACHE, WORK
from support.servers import OFFLINE

SUITES = (
    "ingest",
    "release",
    "feed",
    "batches",
    "train",
    "features",
    "peers",
    "start_up",
    "in_use",
    "growth",
    "quality",
)

if __name__ == "__main__":
    WORK.mkdir(parents=True, exist_ok=True)
    for name in [name for name in os.environ if name.startswith(("SHARDMILL_", "PREFECT_", "AWS_"))]:
        del os.environ[name]
    os.environ.update(OFFLINE, SHARDMILL_CACHE=str(CACHE), PREFECT_HOME=str(WORK / "prefect"))
    suites = {name: importlib.import_module(f"suites.{name}").BENCHMARKS for name in SUITES}
    wanted = set(sys.argv[1:] or SUITES)
    if unknown := wanted - {*SUITES, *(one.__name__ for suite in suites.values() for one in suite)}:
        sys.exit(f"There is no benchmark {unknown.pop()}. The suites are: {', '.join(SUITES)}.")
    for name, suite in suites.items():
        if chosen := [benchmark for benchmark in suite if wanted & {name, benchmark.__name__}]:
            print(f"\n## {name}\n")
            rows.header()
        for benchmark in chosen:
            try:
                benchmark()
            except Lacking as remedy:
                print(f"{benchmark.__name__} is skipped: {remedy}.", file=sys.stderr)
