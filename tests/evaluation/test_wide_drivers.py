"""Of a wide table, only some columns are shuffled. Those that decide the label must be among them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardmill.storage.store import Store


@pytest.mark.slow
def test_many_idle_categories_do_not_hide_what_drives_the_model(mill, tmp_path):
    random = np.random.default_rng(0)
    columns = {f"c{at}": random.choice(list("ab"), 600) for at in range(210)} | {"size": random.normal(size=600)}
    label = columns["size"] + 2 * (columns["c209"] == "a") + random.normal(size=600) / 3
    pq.write_table(pa.table(columns | {"label": label}), tmp_path / "t.parquet")
    result = mill.run(tmp_path / "t.parquet", train__model="table", train__epochs=20)
    leading = Store(mill.store).dataset("d").run(result["run"]).importance[:2]
    assert {one.column for one in leading} == {"size", "c209"}
