"""Checks of `Dataset.torch`, for a process that has PyTorch. Run as `torch_checks.py CHECK STORE ARGUMENT...`.

The dataset `d` has 203 raw images, each with its number in its first two pixels.
"""

import json
import sys
from itertools import islice

import pytest
import torch
from torch import distributed
from torch.utils.data import DataLoader, IterableDataset

import shardmill

RECORDS = 203
ARGUMENTS = {"batch_size": 10, "window": 30}


def numbers(batches):
    return [[int(image[0, 0, 0]) * 256 + int(image[0, 1, 0]) for image in images] for images, _ in batches]


def loaded(batches, workers, method="fork", **options):
    return DataLoader(
        batches, batch_size=None, num_workers=workers, multiprocessing_context=method if workers else None, **options
    )


def epochs(store, method):
    data = shardmill.open_dataset("d", store)
    plain = data.batches(**ARGUMENTS)
    expected = [numbers(plain) for _ in range(5)]
    batches = data.torch(**ARGUMENTS)
    assert isinstance(batches, IterableDataset)
    assert numbers(batches) == expected[0]
    fresh, lasting = loaded(batches, 2, method), loaded(batches, 2, method, persistent_workers=True)
    assert len(fresh) == 21
    for loader, epoch in zip((fresh, fresh, lasting, lasting), expected[1:], strict=True):
        torch.manual_seed(0)  # The order must not hang on PyTorch's own seeds.
        assert sorted(numbers(loader)) == sorted(epoch)
    batches.set_epoch(1)
    assert sorted(numbers(lasting)) == sorted(expected[1])
    assert not {"tensorflow", "prefect"} & sys.modules.keys()


def resuming(store):
    data = shardmill.open_dataset("d", store)
    loader = loaded(data.torch(**ARGUMENTS), 3)
    _, second, third = (numbers(loader) for _ in range(3))

    batches = data.torch(**ARGUMENTS)
    batches.set_epoch(1)
    assert numbers(islice(loaded(batches, 3), 8)) == second[:8]
    state = json.loads(json.dumps(batches.state_dict(8)))
    assert batches.state_dict(21) == batches.state_dict() and batches.state_dict()["epoch"] == 2
    for workers, arranged in ((3, list), (2, sorted), (0, sorted)):
        resumed = data.torch(**ARGUMENTS)
        resumed.load_state_dict(state)
        resumed.set_epoch(1)
        for expected in (second[8:], third):
            assert arranged(numbers(loaded(resumed, workers))) == arranged(expected)
    with pytest.raises(shardmill.ShardmillError, match="total batch size 10, and this feed has 20"):
        data.torch(batch_size=20, window=30).load_state_dict(state)
    with pytest.raises(shardmill.ShardmillError, match="has 21 batches"):
        batches.state_dict(22)

    longer, shorter = (data.torch(batch_size=101, worker=(rank, 2), drop_remainder=False) for rank in range(2))
    whole = numbers(longer)
    assert (len(whole), len(numbers(shorter))) == (2, 1)
    longer.load_state_dict(shorter.state_dict(1))
    assert numbers(longer) == whole[1:]
    with pytest.raises(shardmill.ShardmillError, match="no whole batch of the 203 train records"):
        data.torch(worker=(0, 8))
    with pytest.raises(shardmill.ShardmillError, match="with records 0, and this feed has"):
        batches.load_state_dict(state | {"order": state["order"] | {"records": "0"}})


def kinds(store):
    [(columns, labels)] = shardmill.open_dataset("table", store).torch(shuffle=False)
    rows = sorted(zip(labels.tolist(), columns["word"], map(torch.Tensor.tolist, columns["counts"]), strict=True))
    assert rows == [(0, b"a", [1, 2]), (1, b"b", [3])]
    [(images, labels)] = loaded(shardmill.open_dataset("boxes", store).torch(image_size=32, augment=["flip"]), 2)
    assert (images.dtype, images.shape, labels["boxes"].shape) == (torch.uint8, (3, 32, 32, 3), (3, 3, 4))


def ranks(store, meeting):
    data = shardmill.open_dataset("d", store)
    made_before = data.torch(**ARGUMENTS, partitions=4)
    torch.multiprocessing.start_processes(_rank, (store, meeting, made_before), 2, start_method="fork")


def _rank(rank, store, meeting, made_before):
    distributed.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=2)
    data = shardmill.open_dataset("d", store)

    def together(batches):
        distributed.all_gather_object(both := [None, None], numbers(batches))
        return [sorted(first + second) for first, second in zip(*both, strict=True)]

    steps = together(loaded(data.torch(**ARGUMENTS), 1, "spawn"))
    assert len(steps) == 10 and len({number for step in steps for number in step}) == 200
    scored = numbers(data.torch(**ARGUMENTS, shuffle=False))
    assert sum(map(len, scored)) == len(range(rank, RECORDS, 2))

    alone = data.torch(batch_size=20, window=30, partitions=4, worker=(0, 1), drop_remainder=True)
    expected = list(map(sorted, numbers(alone)))
    assert sorted(together(loaded(made_before, 2))) == sorted(expected)
    made_before.load_state_dict(alone.state_dict(4))
    assert together(made_before) == expected[4:]
    distributed.destroy_process_group()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
