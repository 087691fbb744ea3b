from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from shardmill.records import framing
from shardmill.records.decode import decode_records
from shardmill.records.encode import encode_features
from shardmill.records.framing import HEADER, check_crcs, frame_examples, record_bounds
from shardmill.schema.features import Feature

EDGE_SIZES = st.sampled_from([*range(105, 132), *range(16365, 16390)]).map(bytes)
KINDS = {
    "int64": (st.integers(-(2**63), 2**63 - 1), pa.int64(), "int64_list"),
    "float32": (st.floats(width=32, allow_nan=False), pa.float32(), "float_list"),
    "bytes": (st.binary(max_size=20) | EDGE_SIZES, pa.large_binary(), "bytes_list"),
}


@given(st.data())
def test_tensorflow_and_our_decoder_get_every_value_back(tmp_path_factory, data):
    rows, features, columns, arrays = data.draw(st.integers(1, 6)), [], {}, {}
    for name in data.draw(
        st.lists(st.text(st.characters(codec="utf-8"), min_size=1), min_size=1, max_size=3, unique=True)
    ):
        kind, repeated = data.draw(st.sampled_from(list(KINDS))), data.draw(st.booleans())
        values, arrow, _ = KINDS[kind]
        cells = st.lists(values, max_size=4) if repeated else st.none() | values
        features.append(Feature(name=name, type=kind, repeated=repeated))
        columns[name] = data.draw(st.lists(cells, min_size=rows, max_size=rows))
        arrays[name] = pa.array(columns[name], pa.large_list(arrow) if repeated else arrow)
    with mock.patch("shardmill.records.encode._CACHED_ROWS", data.draw(st.integers(1, 6))):
        framed, bounds = frame_examples([encode_features(features, arrays)])
    path = tmp_path_factory.getbasetemp() / "property.tfrecord"
    path.write_bytes(framed.tobytes())

    examples = [
        tf.train.Example.FromString(record) for record in tf.data.TFRecordDataset(str(path)).as_numpy_iterator()
    ]
    for feature in features:
        found = [list(getattr(e.features.feature[feature.name], KINDS[feature.type][2]).value) for e in examples]
        assert found == [v if feature.repeated else [] if v is None else [v] for v in columns[feature.name]]
    assert np.array_equal(record_bounds(framed), bounds)
    check_crcs(framed, bounds)
    assert decode_records(framed, bounds[:-1] + HEADER, features).to_pydict() == columns


def test_a_null_takes_the_default_in_tensorflows_parser():
    framed, bounds = frame_examples([encode_features([Feature(name="x", type="int64")], {"x": pa.array([None, 3])})])
    payloads = [framed[bounds[at] + 12 : bounds[at + 1] - 4].tobytes() for at in (0, 1)]
    assert tf.io.parse_example(payloads, {"x": tf.io.FixedLenFeature([], tf.int64, -1)})["x"].numpy().tolist() == [
        -1,
        3,
    ]


@pytest.mark.parametrize("block_bytes", [50, 1 << 19])
def test_every_flipped_bit_fails_the_crc_of_its_own_record(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(framing, "_CHECKED_BYTES", block_bytes)
    with tf.io.TFRecordWriter(str(tmp_path / "shard")) as writer:
        for size in (3, 0, 70, 1, 9):
            writer.write(bytes(range(size)))
    data = np.fromfile(tmp_path / "shard", np.uint8)
    bounds = record_bounds(data)
    check_crcs(data, bounds)
    for bit in range(8 * len(data)):
        damaged = data.copy()
        damaged[bit // 8] ^= 1 << bit % 8
        with pytest.raises(framing.FramingError, match=f"record {np.searchsorted(bounds, bit // 8, 'right')} fails"):
            check_crcs(damaged, bounds)


NUMBERS = {
    "int64": (st.integers(0, 300) | KINDS["int64"][0], pa.int64()),
    "float32": KINDS["float32"][:2],
    "float64": (st.floats(), pa.float64()),
}


@given(st.data())
def test_neighbouring_numbers_get_the_bytes_that_protobuf_gives_each_alone(data):
    rows, features, arrays = data.draw(st.integers(1, 8)), [], {}
    expected = [b""] * rows
    for at, kind in enumerate(data.draw(st.lists(st.sampled_from(list(NUMBERS)), min_size=1, max_size=6))):
        name = str(at) * data.draw(st.sampled_from([1, 99, 100, 110]))
        cells = data.draw(st.lists(st.none() | NUMBERS[kind][0], min_size=rows, max_size=rows))
        features.append(Feature(name=name, type=kind))
        arrays[name] = pa.array([None, *cells], NUMBERS[kind][1])[1:]
        expected = [before + _entries(name, kind, cell) for before, cell in zip(expected, cells, strict=True)]
    assert encode_features(features, arrays).to_pylist() == expected


def _entries(name, kind, cell):
    with np.errstate(over="ignore"):
        lists = {name: ("int64_list", cell) if kind == "int64" else ("float_list", np.float32(cell))}
    if kind == "float64":
        lists[f"{name}/float64"] = ("bytes_list", np.float64(cell).tobytes())
    return b"".join(
        tf.train.Features(feature={key: {} if cell is None else {field: {"value": [value]}}}).SerializeToString()
        for key, (field, value) in lists.items()
    )
