"""Sorting and looking up hashes, against plain Python."""

import numpy as np
import pytest

from shardmill.records.grouping import positions_in, stable_order
from shardmill.records.hashes import mixed


def alike_hashes(count, seed):
    """Many are equal, many differ in their lowest bits alone, and many in their highest alone."""
    rng = np.random.default_rng(seed)
    high, low = (rng.integers(0, 2**32, 12, np.uint64) for _ in range(2))
    return rng.choice(high, count) << np.uint64(32) | rng.choice(np.append(low, np.arange(9, dtype=np.uint64)), count)


@pytest.mark.parametrize("count", [0, 1, 2, 127, 128, 129, 255, 256, 257, 70_000])
def test_the_order_is_that_of_a_stable_sort(count):
    for keys in (alike_hashes(count, count), mixed(np.arange(count)), np.arange(count) % 3 - 1):
        assert stable_order(keys).tolist() == sorted(range(count), key=keys.tolist().__getitem__)


@pytest.mark.parametrize(("known", "wanted"), [(0, 5), (5, 0), (300, 300), (300, 1), (300, 30), (40, 3000)])
def test_a_hash_is_found_at_its_first_place_or_not_at_all(known, wanted):
    for seed in range(20):
        hashes = alike_hashes(known + wanted, seed)
        there = hashes[:known].tolist()
        expected = [there.index(one) if one in there else -1 for one in hashes[known:].tolist()]
        assert positions_in(hashes[:known], hashes[known:]).tolist() == expected


def test_a_value_is_scrambled_alike_in_an_array_of_any_length():
    values = np.arange(200_000)
    assert mixed(values, 3)[::9999].tolist() == [int(mixed(np.array([one]), 3)[0]) for one in values[::9999]]
