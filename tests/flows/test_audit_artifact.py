import re
from pathlib import Path

import pytest
import requests
from support.data import write_photos

pytestmark = pytest.mark.slow


def test_an_audit_is_a_flow_run_whose_artifact_shows_the_suspects(mill, api, tmp_path):
    photos = write_photos(tmp_path / "p", range(21))
    (photos / "red/20.png").rename(photos / "green/misfiled.png")
    mill.ingest(photos)
    found = mill.cli("audit", "d")
    (run,) = api.find("flow_runs")
    (artifact,) = api.find("artifacts", artifacts={"key": {"any_": ["d-audit"]}})
    assert (run["name"], artifact["flow_run_id"]) == ("audit d@1", run["id"])
    assert [one["source"] for one in found["suspect_labels"]] == ["green/misfiled.png"]
    assert "misfiled" in artifact["data"]
    (link,) = re.findall(r"\]\((/shardmill/.*?)\)", artifact["data"])
    assert requests.get(api.dashboard + link, timeout=60).content == Path(found["report"]).read_bytes()
