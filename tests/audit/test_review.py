"""What `retrain` says of the records that it has gained."""

import numpy as np
import pytest
from support.backbones import tiny_dinov2
from support.data import write, write_photos

pytestmark = pytest.mark.usefixtures("in_process")


def codes(result):
    return [warning["code"] for warning in result["warnings"]]


@pytest.mark.slow
def test_a_batch_of_wrong_photos_is_named_from_the_features_that_training_kept(mill, tmp_path):
    settings = {"train__model": str(tiny_dinov2(tmp_path / "dino")), "train__epochs": 1}
    photos = write_photos(tmp_path / "p", range(30), size=(66, 70))
    assert mill.retrain(photos, **settings)["audit"] is None
    write_photos(photos, range(100, 140), ["red"], looks_like="green", size=(66, 70))
    write_photos(photos, range(100, 105), ["green"], size=(66, 70))
    result = mill.retrain(photos, **settings)
    found = result["audit"]
    assert (result["train"]["embedded"], found["since"], found["new_records"]) == (45, 1, 45)
    assert {one["source"] for one in found["suspect_labels"]} == {f"red/{at}.png" for at in range(100, 140)}
    assert "suspect_labels" in codes(found)


@pytest.mark.slow
@pytest.mark.parametrize("sign", [1, -1])
def test_drift_is_seen_where_no_single_column_moves(mill, tmp_path, sign):
    def part(name, count, sign):
        rng = np.random.default_rng(count)
        x, noise, z = rng.normal(size=(3, count))
        rows = zip(x, sign * x + 0.1 * noise, z, np.where(z > 0, "up", "down"), strict=True)
        write(tmp_path / "s" / name, "x,y,z,label\n" + "".join(",".join(map(str, row)) + "\n" for row in rows))

    part("a.csv", 600, 1)
    mill.retrain(tmp_path / "s", source__label="label", train__epochs=1)
    part("b.csv", 200, sign)
    result = mill.retrain(tmp_path / "s", source__label="label", train__epochs=1)
    assert "drift" not in codes(result["ingest"])
    assert result["audit"]["drift"]["drifted"] == (sign < 0)
    assert codes(result["audit"]) == ["feature_drift"] * (sign < 0)
