"""An ingest loads nothing that only a model needs."""

import subprocess
import sys

from support.data import write

_INGEST = """
import sys
from shardmill.cli import main
try:
    main(["ingest", sys.argv[1], "--direct", "--store", sys.argv[2]])
except SystemExit as end:
    assert end.code == 0
print(*sys.modules, file=sys.stderr)
"""


def test_a_direct_ingest_of_a_table_imports_no_training_and_no_cloud(tmp_path):
    write(tmp_path / "t.csv", "x,label\n" + "".join(f"{at},{'ab'[at % 2]}\n" for at in range(40)))
    command = [sys.executable, "-c", _INGEST, tmp_path / "t.csv", tmp_path / "store"]
    loaded = set(subprocess.run(command, capture_output=True, text=True, check=True).stderr.split())
    assert "shardmill.ingest.plan.planner" in loaded
    assert not loaded & {
        "scipy",
        "chardet",
        "prefect",
        "shardmill.training",
        "shardmill.models",
        "shardmill.storage.s3",
    }


def test_a_flow_keeps_its_name_once_its_module_is_imported():
    import shardmill.flows.train
    import shardmill.tasks.evaluate

    assert callable(shardmill.flows.train) and callable(shardmill.tasks.evaluate)
    assert shardmill.tasks.evaluate_input.__name__ == "evaluate_input"
    assert {*shardmill.flows.__all__} <= {*dir(shardmill.flows)}
