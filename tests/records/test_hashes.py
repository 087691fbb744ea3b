import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
import xxhash

from shardmill.records.arrays import BINARY
from shardmill.records.framing import FramingError, frame_examples, record_bounds
from shardmill.records.hashes import contents_of


@pytest.mark.parametrize("sizes", [[700] * 900, range(1500), [20_000, 0, 90_000]], ids=["even", "small", "large"])
def test_values_of_any_size_get_their_own_hash_and_crc(sizes, tmp_path):
    values = [np.random.default_rng(at).bytes(size) for at, size in enumerate(sizes)]
    array = pa.array([b"not part of it", *values], BINARY)[1:]
    assert contents_of(array).tobytes() == b"".join(map(xxhash.xxh3_128_digest, values))
    (tmp_path / "shard").write_bytes(frame_examples([array])[0].tobytes())
    read = tf.data.TFRecordDataset(str(tmp_path / "shard")).as_numpy_iterator()
    assert all(record.endswith(value) for record, value in zip(read, values, strict=True))


def test_expected_bounds_are_checked_and_not_believed():
    data, bounds = frame_examples([pa.array([b"a", b"bcd", b"ef"], BINARY)])
    assert record_bounds(data, bounds + np.array([0, 1, 0, 0])).tolist() == bounds.tolist()
    data[bounds[1]] += 1
    with pytest.raises(FramingError):
        record_bounds(data, bounds)
