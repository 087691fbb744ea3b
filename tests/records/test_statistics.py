from collections import Counter

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from shardmill.records.encode import feature_pieces
from shardmill.records.framing import HEADER, frame_examples
from shardmill.records.statistics import COMMON_IN_A_SHARD, measure
from shardmill.schema.features import Feature


@given(
    times=st.lists(st.integers(1, 4), min_size=1, max_size=20),
    copies=st.sampled_from([1, 5, 100, 101]),
    lowest=st.sampled_from([-(2**63), -7, 0, 2**62]),
    step=st.sampled_from([1, 3, 2**50]),
)
def test_a_shard_keeps_its_commonest_integers_and_of_equally_common_ones_the_lowest(times, copies, lowest, step):
    numbers = [lowest + at * step for at, count in enumerate(times * copies) for _ in range(count)]
    features = [Feature(name="n", type="int64")]
    data, bounds = frame_examples(feature_pieces(features, {"n": pa.array(numbers[::-1])}))

    found = measure(data, bounds[:-1] + HEADER, features, opaque=set())["n"]
    assert list(found.common) == Counter(map(str, numbers)).most_common(COMMON_IN_A_SHARD)
