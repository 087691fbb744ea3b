"""What a command costs before it works, and what Prefect adds."""

import sys
from pathlib import Path

import inputs
import rows
from measure import ROUNDS, WORK, alternately, clear, ingest, run, shardmill
from support.prefect import prefect_server

EMPTY_FLOW = "import prefect; prefect.flow(lambda: None, name='empty')()"


def python(code, **environment):
    return lambda: run(sys.executable, "-c", code, **environment)


def light_commands():
    ingest(inputs.fashion(), "--set", "quality.duplicates=drop")
    bare, click, libraries, usage, show = alternately(
        python("pass"),
        python("import click"),
        python("import click; from pydantic import BaseModel"),
        lambda: run(Path(sys.executable).with_name("shardmill"), "--help"),
        lambda: shardmill("show", "bench"),
        rounds=5 * ROUNDS,
    )
    rows.slower("`--help`; `python -c pass`", usage, bare)
    rows.slower("The same; importing click", usage, click, 10)
    rows.slower("`show`; importing click and pydantic", show, libraries, 10)


def afresh(*arguments, **environment):
    def way():
        clear()
        return shardmill(*arguments, **environment)

    return way


def prefect_ingest():
    clear(WORK / "server")
    with prefect_server(WORK / "server") as api:
        server = {"PREFECT_API_URL": api.url}
        python(EMPTY_FLOW, **server)()  # The server's first requests are slow.
        direct, flow, empty = alternately(
            afresh("ingest", inputs.fashion(), "--direct"),
            afresh("ingest", inputs.fashion(), **server),
            python(EMPTY_FLOW, **server),
        )
    rows.longer("`ingest` of Fashion-MNIST against a running server; `--direct`", flow, direct, 5)
    rows.slower("The same; an empty flow", flow, empty)


def whole_run():
    command = ("run", "--model", "softmax")
    afresh(*command)()  # Prefect's database is made once.
    direct, embedded = alternately(afresh(*command, "--direct"), afresh(*command))
    rows.longer("`run --model softmax` on the sample, with the embedded server; `--direct`", embedded, direct)


BENCHMARKS = (light_commands, prefect_ingest, whole_run)
