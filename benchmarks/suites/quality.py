"""The default model for tables beside LightGBM and CatBoost, on the same held-out quarter of public tables."""

import json
import resource
import statistics
import sys

import rows
from inputs import Lacking
from measure import HERE, WORK, clear, run, shardmill

LIBRARIES = HERE.parent / ".tools" / "quality"
CLASSES, NUMBER = "classification", "regression"

# Each is a table of Rdatasets: its package, its name, its label, the task, and the columns that are left out.
CHOSEN_ON = (
    ("modeldata", "credit_data", "Status", CLASSES),
    ("modeldata", "hpc_data", "class", CLASSES),
    ("modeldata", "mlc_churn", "churn", CLASSES),
    ("ISLR", "OJ", "Purchase", CLASSES),
    ("modeldata", "concrete", "compressive_strength", NUMBER),
    ("modeldata", "Sacramento", "price", NUMBER),
    ("mosaicData", "Births", "births", NUMBER, "wday", "year", "month", "day_of_year", "day_of_month", "day_of_week"),
)
REPORTED = (
    ("modeldata", "attrition", "Attrition", CLASSES),
    ("modeldata", "cells", "class", CLASSES, "case"),
    ("modeldata", "lending_club", "Class", CLASSES),
    ("modeldata", "wa_churn", "churn", CLASSES),
    ("openintro", "email", "spam", CLASSES),
    ("modeldata", "ames", "Sale_Price", NUMBER),
    ("modeldata", "deliveries", "time_to_delivery", NUMBER),
    ("modeldata", "hotel_rates", "avg_price_per_room", NUMBER),
    ("lme4", "InstEval", "y", NUMBER),
)


def _peers(*arguments):
    if not LIBRARIES.exists():
        raise Lacking("run `make .tools/quality`")
    return run(sys.executable, HERE / "programs" / "table_peers.py", *arguments, PYTHONPATH=str(LIBRARIES))


def _ratio(package, name, label, task, *dropped):
    folder = WORK / "tables" / name
    if not (folder / "peers.json").exists():
        (folder / "source").mkdir(parents=True, exist_ok=True)
        _peers("write", package, name, folder, *dropped)
        (folder / "peers.json").write_text(json.dumps(_peers("score", folder, label, task).json))
    clear()
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    ran = shardmill("run", folder / "source", "--direct", "--label", label, "--set", f"source.task={task}").json[
        "train"
    ]
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    metric, peers = "rmse" if task == NUMBER else "loss", json.loads((folder / "peers.json").read_text())
    error = ran["metrics"]["test"][metric]
    records = 4 * (ran["scored"]["test"]["records"] + ran["scored"]["test"]["left_out"])
    rows.error(
        f"{name}, about {round(records, -2):,} rows, by {metric}; {seconds:.0f} s of processor time", error, peers, 1.15
    )
    return error / min(peers.values())


def _on(tables, title):
    rows.at_most(f"The geometric mean, on {title}", statistics.geometric_mean([_ratio(*table) for table in tables]), 1)


def tables_chosen_on():
    _on(CHOSEN_ON, "the tables that the defaults were chosen on")


def other_tables():
    _on(REPORTED, "the other tables")


BENCHMARKS = (tables_chosen_on, other_tables)
