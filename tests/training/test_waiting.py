"""Each test makes one stage of the input many times slower than all the rest."""

import time

import numpy as np
import pytest
from support import servers
from support.data import encoded, numbered_images, write, write_idx, write_photos

pytestmark = pytest.mark.slow


def test_a_slow_store_is_named_as_the_cause_of_waiting(s3_through, minio, tmp_path):
    with servers.proxy(
        minio, lambda request: time.sleep(0.1 * (request.command == "GET" and ".tfrecord" in request.path))
    ) as port:
        mill = s3_through(port)
        mill.ingest(write_idx(tmp_path / "i", *numbered_images(1000)))
        result = mill.train(train__model="softmax", train__epochs=2, feed__threads=1, cache__blocks_mb=0)
    assert result["input_wait"] > 0.3
    cause = "The cause is reading from the store, or unpacking very many columns. Raise feed.threads"
    assert cause in " ".join(result["notes"])


def test_large_photos_are_named_as_the_cause(mill, tmp_path):
    """PNG, unlike JPEG, cannot be decoded at a smaller size."""
    for number in range(40):
        write(tmp_path / f"p/{number % 2}/{number}.png", encoded(np.full((2000, 2000, 3), 3 * number, np.uint8)))
    result = mill.run(tmp_path / "p", train__model="softmax", train__epochs=4, train__batch_size=2)
    assert "The cause is decoding. Ingest with image.size" in " ".join(result["notes"])


LIGHT = """
import keras

def build(data):
    corner = keras.layers.Rescaling(1 / 255)(data.inputs[:, 0, 0])
    return keras.Model(data.inputs, keras.layers.Dense(data.outputs)(corner))
"""


def test_augmenting_is_named_as_the_cause(mill, tmp_path):
    write(tmp_path / "light.py", LIGHT)
    source = write_photos(tmp_path / "p", range(50))  # Small ones, so that there is little to read or decode.
    settings = {"train__augment": ["crop", "flip", "colour"], "train__batch_size": 16, "train__epochs": 6}
    result = mill.run(source, train__model="light:build", train__image_size=600, **settings)
    assert "The cause is augmenting. Choose fewer changes in train.augment" in " ".join(result["notes"])
