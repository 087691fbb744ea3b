"""A model of many columns runs on a few arrays, and gives the same answers."""

import keras
import numpy as np
from keras import layers, ops

from shardmill.models.layers.stacks import Stacked


def test_stacks_become_inputs_and_a_column_that_is_also_read_alone_stays_one():
    inputs = {name: keras.Input((), name=name) for name in "dcba"} | {"list": keras.Input((2,), name="list")}
    a, b, c, d, listed = (inputs[name] for name in (*"abcd", "list"))
    blocks = [ops.stack([c, a, b], axis=1), ops.stack([d, a * 2], axis=1), listed]
    model = keras.Model(inputs, layers.Dense(2)(ops.concatenate(blocks, axis=1)))
    random = np.random.default_rng(0)
    batch = {name: random.normal(size=(7, *one.shape[1:])).astype(np.float32) for name, one in inputs.items()}

    stacked = Stacked.of(model)
    assert sorted(stacked.columns, key=str) == [["c", "a", "b"], "a", "d", "list"]
    model.set_weights([2 * weights for weights in model.get_weights()])
    np.testing.assert_array_equal(stacked.model(stacked.arrays(batch)), model(batch))


def test_a_subclass_is_run_as_it_is():
    class Doubled(keras.Model):
        def call(self, inputs):
            return 2 * super().call(inputs)

    inputs = {name: keras.Input((), name=name) for name in "ab"}
    model = Doubled(inputs, ops.stack(list(inputs.values()), axis=1))
    assert Stacked.of(model).model is model


def test_columns_of_different_types_are_left_for_the_model_to_stack():
    inputs = {"count": keras.Input((), dtype="int32", name="count"), "price": keras.Input((), name="price")}
    model = keras.Model(inputs, ops.stack(list(inputs.values()), axis=1))
    assert Stacked.of(model).model is model


def test_dropout_and_penalties_still_act_in_training():
    inputs = {name: keras.Input((), name=name) for name in "ab"}
    dense = layers.Dense(1, kernel_initializer="ones", kernel_regularizer=keras.regularizers.L2(0.5))
    stacked = Stacked.of(keras.Model(inputs, dense(layers.Dropout(0.5)(ops.stack(list(inputs.values()), axis=1)))))
    arrays = stacked.arrays(dict.fromkeys("ab", np.ones(200, np.float32)))
    assert np.unique(stacked.model(arrays, training=False)).tolist() == [2]
    assert np.unique(stacked.model(arrays, training=True)).tolist() == [0, 2, 4]
    assert float(sum(stacked.model.losses)) == 1
