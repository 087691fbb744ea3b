from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill.records.encode import feature_pieces
from shardmill.records.framing import frame_examples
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

    found = measure([(data, bounds)], len(bounds) - 1, features, opaque=set())["n"]
    assert list(found.common) == Counter(map(str, numbers)).most_common(COMMON_IN_A_SHARD)


def test_the_first_long_list_does_not_decide_whether_any_value_is_common():
    features = [Feature(name="n", type="int64", repeated=True)]
    lists = pa.array([list(range(10, 5000)), [7] * 20_000], pa.large_list(pa.int64()))
    data, bounds = frame_examples(feature_pieces(features, {"n": lists}))
    assert measure([(data, bounds)], len(bounds) - 1, features, opaque=set())["n"].common[0] == ("7", 20_000)


@pytest.mark.parametrize("kind", ["int64", "float32", "string"])
def test_a_large_shard_counts_a_value_of_one_in_a_hundred_exactly_and_none_where_all_are_rare(kind):
    def common(numbers):
        features = [Feature(name="n", type=kind)]
        column = pa.array(np.random.default_rng(0).permutation(numbers)).cast(kind)
        data, bounds = frame_examples(feature_pieces(features, {"n": column}))
        return measure([(data, bounds)], len(bounds) - 1, features, opaque=set())["n"].common

    assert common(np.append(np.arange(10, 29_710), [7] * 300))[0] == ("7", 300)
    assert common(np.arange(30_000)) == ()
    assert {count for _, count in common(np.arange(30_000) % COMMON_IN_A_SHARD)} == {300}
