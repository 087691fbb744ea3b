"""How a loader's workers share an epoch, and agree on which it is."""

import copy
from itertools import zip_longest

from hypothesis import given
from hypothesis import strategies as st

from shardmill.feed.turns import RankEpochs, left_after, stretches


def handed_on(steps, workers):
    """As a DataLoader does: one from each worker in turn, passing over those that have ended."""
    parts = [[step for some in part for step in some] for part in stretches(steps, workers)]
    return [step for turn in zip_longest(*parts) for step in turn if step is not None]


@given(st.integers(0, 40), st.integers(1, 6), st.integers(1, 6), st.data())
def test_what_is_left_goes_on_in_the_same_order_and_is_whole_for_other_workers(count, workers, others, data):
    left = [range(count)]
    expected = handed_on(left, workers)
    assert sorted(expected) == list(range(count))
    for _ in range(3):
        done = data.draw(st.integers(0, len(expected)))
        left, expected = left_after(left, workers, done), expected[done:]
        assert handed_on(left, workers) == expected
        assert sorted(handed_on(left, others)) == sorted(expected)


def test_workers_that_start_together_get_one_epoch():
    progress = RankEpochs()

    def epochs(*joiners, rank=0):
        return [progress.join(rank, token, worker, 2)["epoch"] for token, worker in joiners]

    assert epochs((7, 1), (7, 0), (7, 0), (7, 1)) == [0, 0, 1, 1]  # Persistent workers keep their token.
    assert epochs((8, 0), (9, 0), (8, 1), (9, 1)) == [2, 3, 2, 3]  # Two loaders at once.
    assert epochs((10, 0), (11, 1), (11, 0)) == [4, 5, 5]  # One was ended before all its workers had started.
    assert epochs((7, 0), rank=1) == [0]
    apart = copy.deepcopy(progress)
    assert (epochs((12, 0)), apart.upcoming(0)["epoch"]) == ([6], 6)
