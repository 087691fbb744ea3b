from types import SimpleNamespace

import keras
import numpy as np

from shardmill.models.inputs import as_tensors
from shardmill.models.networks.tables import LinearAndDeep
from shardmill.models.profile import Input, Profile


def trunk_of(columns):
    card = SimpleNamespace(profile=Profile(inputs=tuple(columns)))
    return keras.Model(*LinearAndDeep.trunk(SimpleNamespace(card=card)))


def test_each_columns_features_stand_side_by_side_in_the_order_of_the_columns(tmp_path):
    """That is the order of the weights in every model that was stored."""
    trunk_of(
        [
            Input(name="stack", role="category", vocabulary=("red", "")),
            Input(name="pair", role="number", width=2, mean=(1, 2), deviation=(1, 2), has_nulls=True),
            Input(name="note", role="words", vocabulary=("good",)),
            Input(name="size", role="number", mean=(10,), deviation=(5,)),
            Input(name="wine", role="category", vocabulary=("white", "red")),
            Input(name="count", role="number", mean=(1,), deviation=(1,), has_nulls=True, flag="count/missing"),
        ]
    ).save(tmp_path / "trunk.keras")
    batch = {
        "stack": np.array([b"red", b"white"], object),
        "pair": np.array([[2, np.nan], [1, 6]], np.float32),
        "note": np.array([b"good", b"bad"], object),
        "size": np.array([20, 1e9], np.float32),
        "wine": np.array([b"red", b""], object),
        "count": np.array([0, 4], np.float32),
        "count/missing": np.array([True, False]),
    }
    features = keras.saving.load_model(tmp_path / "trunk.keras")(as_tensors(batch))
    assert np.asarray(features).tolist() == [
        [*(0, 1, 0), *(1, 0, 0, 1), *(0, 1), 2, *(0, 0, 1), *(0, 1)],
        [*(1, 0, 0), *(0, 2, 0, 0), *(1, 0), 10, *(1, 0, 0), *(3, 0)],
    ]


def test_more_columns_add_no_layers_but_their_inputs():
    def steps(count):
        numbers = [Input(name=f"n{at}", role="number", mean=(0,), deviation=(1,)) for at in range(count)]
        categories = [Input(name=f"c{at}", role="category", vocabulary=("a", str(at))) for at in range(count)]
        return len(trunk_of(numbers + categories).operations) - 2 * count

    assert steps(20) == steps(2)
