"""What makes two Keras fits the same run."""

import keras

from sparsewire.spark.fit.digest import digest


def build(activation="relu", rate=0.1, seed=0):
    keras.utils.set_random_seed(seed)
    x = keras.Input((2,))
    model = keras.Model(x, keras.layers.Dense(1)(keras.layers.Dropout(0.1)(keras.layers.Dense(2, activation)(x))))
    model.compile(keras.optimizers.Adam(rate), keras.losses.MeanSquaredError())
    return model


def test_the_names_that_keras_numbers_do_not_count_and_all_else_does():
    assert digest(build()) == digest(build())
    assert len({digest(model) for model in (build(), build("tanh"), build(rate=0.2), build(seed=1))}) == 4
