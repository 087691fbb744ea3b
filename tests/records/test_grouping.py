"""Sorting and looking up hashes, against plain Python."""

import numpy as np
import pytest

from shardmill.records import stretches
from shardmill.records.grouping import ContentSet, content_ids, find_contents, positions_in, sole_matches, stable_order
from shardmill.records.hashes import mixed


@pytest.fixture(autouse=True, params=[64, 1 << 17])
def stretch(request, monkeypatch):
    monkeypatch.setattr(stretches, "_STRETCH", request.param)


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


@pytest.mark.parametrize(("known", "wanted"), [(0, 5), (5, 0), (1, 1), (127, 128), (200, 200), (300, 30), (30, 300)])
def test_a_sole_match_is_an_equal_hash_that_has_no_twin_on_either_side(known, wanted):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        ordinary = mixed(np.arange(200), seed)
        hashes = np.append(ordinary, alike_hashes(200, seed))
        ours, theirs = (rng.choice(hashes, count) for count in (known, wanted))
        for one, found in zip(theirs.tolist(), sole_matches(ours, theirs).tolist(), strict=True):
            is_sole = (ours == one).sum() == (theirs == one).sum() == 1
            allowed = {ours.tolist().index(one) if is_sole else -1}
            assert found in allowed | (set() if one in ordinary else {-1})  # A near twin may leave it open.


@pytest.mark.parametrize("count", [0, 1, 127, 128, 500])
def test_contents_are_equal_only_if_both_halves_are(count):
    first = alike_hashes(2 * count, count)
    known, others = np.split(np.column_stack([first, mixed(first)]), 2)
    wanted = np.concatenate([others, known ^ np.array([0, 1], np.uint64)])
    there = known.tolist()
    expected = [there.index(one) if one in there else -1 for one in wanted.tolist()]
    assert find_contents(known, wanted).tolist() == expected
    assert ContentSet.of(known).has(wanted).tolist() == [at >= 0 for at in expected]
    ids = content_ids(np.concatenate([known, wanted[count:]])).tolist()
    assert ids[:count] == [there.index(one) for one in there]
    assert all(first_copy >= count for first_copy in ids[count:])


def test_a_value_is_scrambled_alike_in_an_array_of_any_length():
    values = np.arange(200_000)
    assert mixed(values, 3)[::9999].tolist() == [int(mixed(np.array([one]), 3)[0]) for one in values[::9999]]
