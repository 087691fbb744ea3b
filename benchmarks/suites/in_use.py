"""The API beside a plain FastAPI handler, the false alarms of the check for drift, and `predict`."""

import asyncio
import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import aiohttp
import inputs
import numpy as np
import pyarrow.csv
import rows
from measure import HERE, ROUNDS, WORK, alternately, ingest, program, run, shardmill
from support.servers import answers, free_port, until

from shardmill.execution.pools import TENSORFLOW_ENVIRONMENT

STORE = WORK / "in-use-store"
TRAIN_ROWS, CLIENTS, SECONDS = 20_000, 32, 5


def _first_rows(name, count):
    with inputs.learnable_table("learnable-1000000.csv", 1_000_000).open() as lines:
        (WORK / name).write_text("".join(next(lines) for _ in range(count + 1)))
    return WORK / name


def _trained():
    """The default model of a table's first rows, and the whole table."""
    trained = shardmill("run", _first_rows("in-use.csv", TRAIN_ROWS), "--name", "bench", "--direct", store=STORE)
    return trained.json["train"], inputs.learnable_table("learnable-1000000.csv", 1_000_000)


@contextlib.contextmanager
def _server(command, port):
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            until(lambda: answers(port, "/health"), 200)
            yield f"http://127.0.0.1:{port}/predict"
        finally:
            process.terminate()


async def _load(url, bodies, clients):
    """The seconds that each request took, and all together. Each client sends its next when it has an answer."""
    times, started = [], time.perf_counter()

    async def client(session, first):
        while (sent := time.perf_counter()) < started + SECONDS:
            body = bodies[(first + len(times)) % len(bodies)]
            async with session.post(url, data=body, headers={"Content-Type": "application/json"}) as reply:
                assert reply.status == 200, await reply.text()
                await reply.read()
            times.append(time.perf_counter() - sent)

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(client(session, first) for first in range(clients)))
    return times, time.perf_counter() - started


def api():
    trained, table = _trained()
    some = next(pyarrow.csv.open_csv(table)).slice(0, 1000).to_pylist()
    bodies, ports = [json.dumps({"rows": [row]}) for row in some], [free_port() for _ in range(3)]
    plain = [sys.executable, HERE / "programs/plain_api.py", trained["model"]]
    commands = [
        [sys.executable, "-m", "shardmill", "api", "bench", "--store", STORE, "--port", ports[0]],
        [*plain, ports[1], "eager"],
        [*plain, ports[2], "compiled"],
    ]
    with contextlib.ExitStack() as stack:
        urls = [stack.enter_context(_server(*one)) for one in zip(commands, ports, strict=True)]

        def measured(clients, figure, rounds=ROUNDS):
            turns = [[figure(*asyncio.run(_load(url, bodies, clients))) for url in urls] for _ in range(rounds)]
            return zip(*turns, strict=True)

        measured(1, lambda *_: None, rounds=1)  # The plain handlers are warmed up too.
        alone, *plain_alone = measured(1, lambda times, _: median(times))
        busy, *plain_busy = measured(CLIENTS, lambda times, seconds: 1000 * seconds / len(times))
    rows.at_most("One row, in milliseconds at the median", 1000 * median(alone), 10)
    rows.faster("The same; a plain handler that calls `model(row)`", alone, plain_alone[0])
    rows.faster("The same; one that calls `model.predict_on_batch(row)`", alone, plain_alone[1])
    rows.faster(f"1,000 requests from {CLIENTS} clients; `model(row)`", busy, plain_busy[0], 5)
    rows.faster("The same; `model.predict_on_batch(row)`", busy, plain_busy[1], 5)


def false_alarms():
    _, table = _trained()
    for size, (alarms, batches) in program("alarms", STORE, table, TRAIN_ROWS).json.items():
        rows.share(f"False alarms in {batches:,} batches of {int(size):,} new rows", np.divide(alarms, batches), 0.02)


def _predict(model, source):
    """Not with --json, which would print all the answers."""
    command = Path(sys.executable).with_name("shardmill")
    return run(command, "predict", model, source, "-o", WORK / "answers.parquet", "--store", STORE)


def scoring():
    table, small = inputs.learnable_table("learnable-1000000.csv", 1_000_000), _first_rows("few.csv", 344)
    shardmill("run", table, "--name", "large", "--direct", store=STORE)
    _predict("large", small)  # The first measures the model's reference.
    ours, theirs = alternately(lambda: _predict("large", table), lambda: ingest(table))
    rows.slower("`predict` on a million rows, to Parquet; their ingest", ours, theirs, 4)
    imports = (sys.executable, "-c", "import numpy, pyarrow.parquet, pydantic")
    ours, theirs = alternately(lambda: _predict("large", small), lambda: run(*imports))
    rows.slower("`predict` on 344 rows; importing NumPy, Arrow and pydantic", ours, theirs)
    rows.at_most("The same, in seconds", median(ours), 2)


def _beside_bare_model(what, learnt, source, count):
    trained = shardmill("run", learnt, "--name", what, "--direct", store=STORE).json["train"]
    bare = ("bare_model", STORE, what, trained["run"], WORK / "batches.pickle")
    program(*bare, source)
    _predict(what, next(learnt.glob("*/*")))

    def backbone_alone():
        ran = program(*bare, **TENSORFLOW_ENVIRONMENT)
        assert ran.json == count
        return ran

    ours, theirs = alternately(lambda: _predict(what, source), backbone_alone)
    rows.slower(f"`predict` on {count:,} {what}; their bare backbone", ours, theirs)


def scoring_texts():
    _beside_bare_model("texts", inputs.texts("texts-100", 100), inputs.texts("texts-10000", 10_000), 10_000)


def scoring_photos():
    _beside_bare_model(
        "photos", inputs.photos("photos-50", range(0, 500, 10)), inputs.photos("photos-600", range(600)), 600
    )


BENCHMARKS = (api, false_alarms, scoring, scoring_texts, scoring_photos)
