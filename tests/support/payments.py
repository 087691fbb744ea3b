"""Payments, of which the large ones abroad are mostly flagged, and a server that answers about them."""

import contextlib
import json
import os
import subprocess
import sys

import numpy as np

from support.data import write_table


def payments(count, seed=0, start=0):
    rng = np.random.default_rng(seed)
    amounts, countries = rng.lognormal(5, 1, count).round(2), rng.choice(["NO", "NA", "DE"], count, p=[0.6, 0.1, 0.3])
    risks = np.log(amounts) - 6 + (countries != "NO") + rng.normal(0, 0.5, count)
    columns = {
        "id": list(range(start, start + count)),
        "amount": amounts.tolist(),
        "items": rng.integers(1, 9, count).tolist(),
        "country": countries.tolist(),
        "online": (rng.random(count) < 0.3).tolist(),
        "day": [f"2024-03-{day:02}" for day in rng.integers(1, 29, count)],
        "label": np.where(risks > 0.5, "flagged", "fine").tolist(),
    }
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def write_rows(path, rows):
    return write_table(path, **{name: [row[name] for row in rows] for name in rows[0]})


@contextlib.contextmanager
def api_server(store, model, *flags, **environment):
    """Yields the process, with its `url`."""
    command = [sys.executable, "-m", "shardmill", "api", model, "--port", "0", "--store", store, "--json", *flags]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, env=os.environ | environment) as process:
        try:
            process.url = json.loads(process.stdout.readline())["url"].replace("0.0.0.0", "127.0.0.1")
            yield process
        finally:
            process.terminate()
