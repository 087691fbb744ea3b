"""The same input gives the released shards, splits and feed order.

The values are in conversions.json. `record.py` took them from release 0.1.0, with the cases of `cases.py`.
"""

import pytest

from pins import cases

RELEASED = cases.released("conversions")


@pytest.mark.parametrize("name", cases.CONVERTED)
def test_splits_shards_and_feed_order_are_the_released_ones(mill, tmp_path, name):
    case = cases.CONVERTED[name]
    for version, count in enumerate(case.counts, 1):
        assert mill.cli("ingest", *case.arguments(tmp_path, count))["version"] == version
        data, released = mill.open(name), RELEASED["versions"][f"{name}@{version}"]
        assert data.classes == released["classes"]
        assert case.members(data) == released["members"]
        assert cases.shard_checksums(data) == released["shards"]

    # In the same test, so that each source is ingested once.
    for feed, (version, arguments) in cases.FEEDS.items():
        if version.startswith(f"{name}@"):
            assert cases.batches(mill.open(version), arguments) == RELEASED["feeds"][feed], feed
