"""Real Keras models, converted."""

import os
import re
import tomllib

import numpy as np
import pytest
from numpy.testing import assert_allclose
from python_rig import tidemill as library
from rig import ROOT, tidemill

pytestmark = pytest.mark.filterwarnings("ignore:.*does not support masking")


def masking(layer, hands_on=True):
    """Keras 3.16's recurrent layers heed a mask, but by default keep it from the next."""
    layer.supports_masking = hands_on
    return layer


@pytest.fixture(scope="module")
def keras(tmp_path_factory):
    os.environ.update(KERAS_BACKEND="jax", KERAS_HOME=str(tmp_path_factory.mktemp("keras")), JAX_PLATFORMS="cpu")
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # compiling is nearly all of these tests' time
    import keras

    return keras


def test_converted_models_predict_as_keras_does(keras, serve, tmp_path, monkeypatch):
    layers, random = keras.layers, np.random.default_rng(0)
    monkeypatch.chdir(tmp_path)
    example = {}
    exec(re.findall(r"```python\n(.*?)```", (ROOT / "docs/how-to/weights.md").read_text(), re.S)[2], example)

    ids = random.integers(1, 30, (6, 200))
    ids[0, 3:], ids[1, :190], ids[2, 5:9], ids[3] = 0, 0, 0, 0
    windows = (random.standard_normal((6, 7, 3)) * [1, 5, 20] + [0, 10, -40]).astype("f4")
    padded = windows.copy()
    padded[0, 4:], padded[1, :2], padded[2, 3] = -1.1, -1.1, -1.1
    pooled = keras.Sequential(
        [
            keras.Input((None,), dtype="int32"),
            layers.Embedding(30, 4),
            layers.SpatialDropout1D(0.2),
            layers.Bidirectional(layers.LSTM(5, return_sequences=True, dropout=0.1)),
            layers.GlobalMaxPooling1D(),
            layers.Dense(2),
            layers.Softmax(),
        ]
    )
    scaled = keras.Sequential(
        [
            keras.Input((7, 3)),
            layers.Masking(-1.1),
            layers.Normalization(mean=[0, 10, -40], variance=[1, 25, 400]),
            masking(layers.LSTM(6, return_sequences=True)),
            layers.LSTM(4, use_bias=False),
            layers.Dense(5, activation="relu"),
            layers.Dropout(0.5),
            layers.Dense(2, use_bias=False),
        ]
    )
    top = start = keras.Input((7, 3))
    for layer in (
        layers.Masking(-1.1),
        masking(layers.Bidirectional(layers.LSTM(3, return_sequences=True))),
        layers.Bidirectional(layers.LSTM(5), backward_layer=layers.LSTM(4, go_backwards=True)),
        layers.Dense(4),
        layers.ReLU(),
        layers.Dense(3, activation="softmax"),
    ):
        top = layer(top)

    cases = {
        "reviews": (example["model"], ids, {"classes": ["bad", "good"]}),
        "pooled": (pooled, ids[:, :9], {}),
        "scaled": (scaled, padded, {"inputs": ["x", 'a "y"', "größe\x7f"], "label": ["p", "q"]}),
        "functional": (keras.Model(start, top), padded, {}),
    }
    config = ""
    for name, (model, _, names) in cases.items():
        for weight in model.trainable_weights:
            weight.assign(random.uniform(-1, 1, weight.shape) * (0.25 if name == "reviews" else 0.8))
        config += library.from_keras(model, name, name=name, **names)
    assert config.startswith((tmp_path / "tidemill.toml").read_text())
    assert tomllib.loads(config)["models"]["scaled"]["inputs"] == cases["scaled"][2]["inputs"]
    (tmp_path / "tidemill.toml").write_text(config)
    for name in cases:
        tidemill("import", name, "--config", "tidemill.toml", "--model", name)

    service = serve(config)
    for name, (model, x, _) in cases.items():
        theirs = model.predict_on_batch(x)
        assert np.ptp(theirs, axis=0).min() > 1e-3
        with library.Client(service.grpc, model=name, sigmoid=name == "reviews") as client:
            ours = client.predict_on_batch(x)
        assert ours.shape == theirs.shape
        assert_allclose(ours, theirs, atol=2e-5, err_msg=name)


def test_what_would_change_predictions_is_refused_by_name(keras, tmp_path):
    layers = keras.layers

    def lstm(**options):
        return layers.LSTM(2, kernel_initializer="zeros", recurrent_initializer="zeros", **options)

    def dense(units=1, **options):
        return layers.Dense(units, kernel_initializer="zeros", **options)

    class Dense(layers.Dense):
        def call(self, inputs):
            return 2 * super().call(inputs)

    def chain(*parts):
        return keras.Sequential([keras.Input((4, 2), batch_size=1), *parts])

    def graph(build):
        start = keras.Input((4, 2))
        return keras.Model(start, build(start))

    steps = {"return_sequences": True}
    for model, cause in [
        (chain(lstm(activation="relu", name="odd"), dense()), "'odd' .LSTM.: it has activation='relu'"),
        (chain(lstm(recurrent_activation="hard_sigmoid"), dense()), "recurrent_activation"),
        (chain(lstm(go_backwards=True), dense()), "go_backwards"),
        (chain(lstm(stateful=True), dense()), "stateful"),
        (chain(lstm(dtype="mixed_float16"), dense()), "mixed_float16"),
        (chain(layers.Bidirectional(lstm(), merge_mode="sum"), dense()), "merge_mode"),
        (chain(layers.Bidirectional(lstm(**steps)), lstm(), dense()), "every LSTM is Bidirectional"),
        (chain(lstm(**steps), layers.GlobalAveragePooling1D(), dense()), "GlobalAveragePooling1D"),
        (chain(layers.Masking(), lstm(**steps), layers.GlobalMaxPooling1D(), dense()), "masked steps"),
        (chain(layers.Masking(), masking(lstm(**steps), False), lstm(), dense()), "supports_masking=False"),
        (chain(layers.Normalization(), layers.Masking(), lstm(), dense()), "a Masking and then"),
        (chain(layers.Normalization(axis=1), lstm(), dense()), "axis"),
        (chain(lstm(**steps), dense()), "return_sequences=False"),
        (chain(lstm(), dense(activation="tanh"), dense()), "'tanh'"),
        (chain(lstm(), dense(), layers.ReLU(6), dense()), "max_value"),
        (chain(lstm(), dense(3, activation="sigmoid")), "3 units and activation='sigmoid'"),
        (chain(lstm(), Dense(1, kernel_initializer="zeros")), "no such layer"),
        (chain(lstm()), "end in a Dense"),
        (keras.Sequential([lstm(), dense()]), "built"),
        (graph(lambda x: dense()(lstm()(2 * x))), "must read only"),
        (graph(lambda x: 2 * dense()(lstm()(x))), "only output"),
        (graph(lambda x: dense()(layers.Dropout(0.5)(lstm()(x), training=True))), "called with `training`"),
    ]:
        with pytest.raises(ValueError, match=cause):
            library.from_keras(model, tmp_path / "never")
    with pytest.raises(ValueError, match="a list of 2 names"):
        library.from_keras(chain(lstm(), dense()), tmp_path / "never", inputs=["one"])
    assert not list(tmp_path.iterdir())
