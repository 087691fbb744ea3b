import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from shardmill.errors import NoBackboneError
from shardmill.models.published import published_weights

ARRAYS = {
    "kernel": np.arange(6, dtype=np.float32).reshape(2, 3),
    "half": np.array([0.5, -2, 3], np.float16),
    "brain": np.array([0.5, -2, 3], ml_dtypes.bfloat16),
    "steps": np.array(7, np.int64),
    "mask": np.array([True, False, True]),
    "none": np.zeros((0, 4), np.float32),
}


def test_weights_are_read_as_the_library_wrote_them(tmp_path):
    save_file(ARRAYS, tmp_path / "model.safetensors", metadata={"format": "pt"})
    found = published_weights(str(tmp_path))
    assert found.keys() == ARRAYS.keys()
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: data[:-1],
        lambda data: data + b"\0",
        lambda data: data.replace(b"[2,3]", b"[2,2]"),
        lambda data: b"version https://git-lfs.github.com/spec/v1",
    ],
    ids=["cut short", "too long", "wrong shape", "a pointer in its place"],
)
def test_a_damaged_file_is_refused(tmp_path, spoil):
    file = tmp_path / "model.safetensors"
    save_file(ARRAYS, file)
    file.write_bytes(spoil(file.read_bytes()))
    with pytest.raises(NoBackboneError, match="cannot be had .model.safetensors"):
        published_weights(str(tmp_path))
