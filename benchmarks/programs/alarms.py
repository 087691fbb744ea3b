"""Of the batches of each size in a table's later rows, how many does the model's check take for a drift?"""

import json
import sys

import pyarrow.csv

import shardmill
from shardmill.inference.in_memory import PlainRows
from shardmill.watch.drift import drift_of
from shardmill.watch.measures import end_to_end

store, path, trained_on = sys.argv[1:]
model, table = shardmill.load_model("bench", store), pyarrow.csv.read_csv(path).slice(int(trained_on), 400_000)
loaded, reference = model._loaded, model._usual()
items = PlainRows(loaded.needs).items(table, [""] * len(table))
measures, found = end_to_end([scored.measures for scored in loaded.scored(items)]), {}
for size in (20, 50, 200, 2000, 20_000):
    starts = range(0, len(table) - size + 1, size)[:2000]
    batches = ({measure: values[start : start + size] for measure, values in measures.items()} for start in starts)
    found[size] = sum(bool(drift_of(reference.counted(one), reference).message) for one in batches), len(starts)
print(json.dumps(found))
