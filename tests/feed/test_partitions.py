"""With `partitions`, a step holds the same records on any number of workers."""

import numpy as np
import pytest
from support.data import numbered_images, numbers_in, write_idx

from shardmill.errors import ConfigError

WHOLE = {"split__validation": 0, "split__test": 0}
RECORDS = 1009  # One more than 42 steps of 24, so that all workers but one end with an empty batch.


@pytest.fixture
def data(mill, tmp_path, in_process):
    """In three cohorts, of which one is tiny."""
    images, labels = numbered_images(RECORDS)
    for count in (700, 705, RECORDS):
        mill.ingest(write_idx(tmp_path / "i", images[:count], labels[:count]), **WHOLE)
    return mill.open()


def steps(data, workers, total=24, **arguments):
    """The images of each step, from all workers, in the order of their bytes."""
    arguments = {"batch_size": total // workers, "partitions": 12, "window": 100} | arguments
    feeds = [data.batches(worker=(at, workers), **arguments) for at in range(workers)]
    return [sorted(image.tobytes() for images, _ in step for image in images) for step in zip(*feeds, strict=True)]


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [{}, {"shuffle": False}, {"drop_remainder": True}, {"window": 5}])
def test_every_number_of_workers_has_the_same_steps(data, arguments):
    alone = steps(data, 1, epochs=2, **arguments)
    for workers in (2, 3, 12):
        assert steps(data, workers, epochs=2, **arguments) == alone
    epoch = [image for step in alone[: len(alone) // 2] for image in step]
    assert len(epoch) == len(set(epoch)) == RECORDS - ("drop_remainder" in arguments)


def test_a_batch_need_not_be_a_multiple_of_the_partitions(data):
    assert steps(data, 2, total=10) == steps(data, 1, total=10)


def test_a_run_resumes_on_another_number_of_workers_with_the_same_augmentation(data):
    arguments = {"epochs": 2, "augment": ["flip", "colour", "resized_crop"]}
    whole = steps(data, 4, **arguments)
    for step in (5, 42, 43, 60):
        assert steps(data, 3, start_step=step, **arguments) == whole[step:]


def test_tensorflow_gets_the_empty_last_batch_too(data):
    arguments = {"batch_size": 12, "partitions": 2, "worker": (1, 2), "epochs": 2}
    found = list(data.feed(**arguments).as_numpy_iterator())
    np.testing.assert_equal(found, list(data.batches(**arguments)))
    assert [len(labels) for _, labels in found] == ([12] * 42 + [0]) * 2


def test_the_order_is_mixed_and_new_in_each_epoch(data):
    order = np.concatenate([numbers_in(images) for images, _ in data.batches(partitions=4, window=100, epochs=2)])
    first, second = order.reshape(2, -1)
    assert abs(np.corrcoef(np.argsort(first), np.argsort(second))[0, 1]) < 0.3
    assert all(20 < (stretch >= 705).sum() < 40 for stretch in first[:1000].reshape(10, -1))  # 30 in 100 came last.


def test_partitions_that_the_workers_cannot_share_are_refused(data):
    with pytest.raises(ConfigError, match="multiple of the number of workers, 3, not 8"):
        data.batches(worker=(0, 3), partitions=8)
