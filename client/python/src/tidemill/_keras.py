"""A Keras model as weights for `tidemill import`, and the configuration that fits them. It never imports Keras."""

import json
import os
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from ._connection import FilePath

# They do nothing to a prediction.
_IDLE = ("InputLayer", "Identity", "Dropout", "SpatialDropout1D", "AlphaDropout", "GaussianDropout", "GaussianNoise")
_LSTM_OPTIONS = {"activation": "tanh", "recurrent_activation": "sigmoid", "stateful": False, "return_state": False}
_LEAST_SPREAD = 1e-7  # Normalization divides by no less
_MAX_OUTPUTS = 1024


def from_keras(
    model: Any,
    path: FilePath,
    *,
    name: str = "model",
    inputs: Sequence[str] | None = None,
    tokens: str = "tokens",
    label: str | Sequence[str] | None = None,
    classes: Sequence[str] | None = None,
) -> str:
    """Writes the model's weights to `path` as safetensors, and returns its `[models.NAME]` tables as TOML.

    A layer or an option with which Tidemill would predict differently raises ValueError, and nothing is written.

    Args:
        model: A built Sequential or functional model, whose layers form one chain.
        name: The model's name in the configuration.
        inputs: The names of a step's values. By default "0", "1" and so on.
        tokens: With an Embedding, the field that has the ids.
        label: The field that has the truth; for a regression with several outputs, one for each.
        classes: In the order of the outputs. By default "0", "1" and so on. With these, linear outputs are logits.
    """
    if not re.fullmatch("[A-Za-z0-9_-]+", name):
        raise ValueError(f"the name {name!r} may have only letters, digits, - and _")
    network = _Network()
    for layer in _chain(model):
        try:
            network.add(layer)
        except ValueError as error:
            raise ValueError(f"cannot convert the layer {layer.name!r} ({type(layer).__name__}): {error}") from None
    if not network.dense:
        raise ValueError("cannot convert the model: it must end in a Dense layer")

    tensors, shape = network.tensors(), network.shape()
    keys = _task_keys(network, label, classes) | _input_keys(network, inputs, tokens)
    if "tokens" in keys and "classes" in keys:
        keys["blend"] = False  # so that the answers stay the network's own
    if steps := model.inputs[0].shape[1]:
        keys["max_steps"] = int(steps)
    if network.padding is not None:
        keys["padding"] = network.padding
    # Names that were made up here are left out, so that they can be changed in the configuration.
    named = {key: list(value) for key, value in (("inputs", inputs), ("classes", classes)) if value is not None}
    _save(Path(path), tensors, {"version": 1, "task": keys["task"], "padding": network.padding, **named, **shape})
    return _table(f"models.{name}", keys) + "\n" + _table(f"models.{name}.network", shape)


def _kind(thing: Any) -> str:
    """Empty for a class of the user's own, which may do anything."""
    return type(thing).__name__ if type(thing).__module__.partition(".")[0] == "keras" else ""


def _chain(model: Any) -> list[Any]:
    if _kind(model) not in ("Sequential", "Functional"):
        raise ValueError(f"cannot convert a {type(model).__name__}: it must be a Sequential or a functional model")
    if not model.built:
        raise ValueError("cannot convert the model: it has no weights until it is built")
    if _kind(model) == "Sequential":
        return list(model.layers)

    config, layers = model.get_config(), list(model.layers)
    calls = {entry["name"]: entry["inbound_nodes"] for entry in config["layers"]}
    masked = False
    for before, layer in pairwise(layers):
        masked |= _kind(before) == "Masking" or bool(getattr(before, "mask_zero", False))
        call, *others = calls[layer.name]
        if others or [_source(each) for each in call["args"]] != [before.name]:
            raise ValueError(f"cannot convert the layer {layer.name!r}: it must read only {before.name!r}, and once")
        for option, value in call["kwargs"].items():
            if value and not (option == "mask" and masked):
                raise ValueError(f"cannot convert the layer {layer.name!r}: it is called with `{option}`")
    if len(model.outputs) != 1 or model.outputs[0] is not layers[-1].output:
        raise ValueError(f"cannot convert the model: its only output must be that of {layers[-1].name!r}")
    return layers


def _source(argument: Any) -> Any:
    return argument["config"].get("keras_history", [None])[0] if isinstance(argument, dict) else None


def _require(layer: Any, **wanted: Any) -> None:
    config = layer.get_config()
    for option, value in wanted.items():
        if config.get(option, value) != value:
            raise ValueError(f"it has {option}={config[option]!r:.60}, and must have {value!r}")


class _Network:
    """Takes layers in their order, and keeps their weights as Keras lays them out."""

    def __init__(self) -> None:
        self.embedding: Any = None
        self.padding: float | None = None
        self.mask_dropper = ""  # the name of a layer that does not hand the mask on
        self.scales: dict[str, Any] = {}
        self.lstms: list[list[list[Any]]] = []  # by layer and direction: kernel, recurrent kernel, bias
        self.pooling = ""
        self.dense: list[list[Any]] = []  # kernel, bias
        self.activation = ""  # of the last of them

    def add(self, layer: Any) -> None:
        kind = _kind(layer)
        if layer.dtype_policy.name not in ("float32", "float64") and kind != "InputLayer":
            raise ValueError(f"it has dtype={layer.dtype_policy.name!r}, and must have 'float32'")
        _require(layer, lora_rank=None)
        if kind in ("Embedding", "Masking", "Normalization"):
            self._add_input(kind, layer)
        elif kind in ("LSTM", "Bidirectional"):
            self._add_lstm(kind, layer)
        elif kind == "GlobalMaxPooling1D":
            self._add_pooling(layer)
        elif kind == "Dense":
            self._add_dense(layer)
        elif kind in ("Activation", "ReLU", "Softmax"):
            self._add_activation(kind, layer)
        elif kind not in _IDLE:
            raise ValueError("Tidemill has no such layer")
        if self.padding is not None and not layer.supports_masking:
            self.mask_dropper = self.mask_dropper or layer.name

    def _add_input(self, kind: str, layer: Any) -> None:
        import numpy

        follows_mask = self.padding is not None and kind != "Normalization"
        if self.lstms or self.scales or self.embedding is not None or follows_mask:
            raise ValueError("before the first LSTM there may be an Embedding, or a Masking and then a Normalization")
        if kind == "Embedding":
            self.embedding, self.padding = layer.get_weights()[0], 0 if layer.mask_zero else None
        elif kind == "Masking":
            self.padding = float(layer.mask_value)
            if not numpy.isfinite(self.padding):
                raise ValueError(f"it has mask_value={self.padding}, and must have a finite one")
        else:
            _require(layer, invert=False)
            if tuple(layer.axis) not in ((), (-1,), (2,)):
                raise ValueError(f"it has axis={layer.axis}, and must have -1 or None")
            mean, variance = (numpy.asarray(each, dtype=float).ravel() for each in (layer.mean, layer.variance))
            self.scales = {"input.mean": mean, "input.spread": numpy.maximum(numpy.sqrt(variance), _LEAST_SPREAD)}

    def _add_lstm(self, kind: str, layer: Any) -> None:
        if self.pooling:
            raise ValueError("it comes after the steps were pooled")
        if self.mask_dropper:
            raise ValueError(
                f"it reads the masked steps too, which Tidemill never does, since {self.mask_dropper!r} has "
                "supports_masking=False and does not hand the mask on"
            )
        _require(layer, merge_mode="concat")
        directions = [layer] if kind == "LSTM" else [layer.forward_layer, layer.backward_layer]
        if self.lstms and len(directions) != len(self.lstms[0]):
            raise ValueError("either every LSTM is Bidirectional, or none is")
        for reverse, each in enumerate(directions):
            if _kind(each) != "LSTM":
                raise ValueError(f"it wraps a {type(each).__name__}, and must wrap an LSTM")
            _require(each, **_LSTM_OPTIONS, go_backwards=bool(reverse))
        self.lstms.append([_with_bias(each) for each in directions])
        self.pooling = "" if layer.return_sequences else "last"

    def _add_pooling(self, layer: Any) -> None:
        _require(layer, data_format="channels_last", keepdims=False)
        if not self.lstms or self.pooling:
            raise ValueError("it must follow an LSTM with return_sequences=True")
        if self.padding is not None:
            raise ValueError("with mask_zero or Masking, Keras pools the masked steps too, and Tidemill never does")
        self.pooling = "max"

    def _add_dense(self, layer: Any) -> None:
        if not self.pooling:
            raise ValueError("it must follow an LSTM with return_sequences=False, or GlobalMaxPooling1D")
        if self.dense and self.activation != "relu":
            raise ValueError(f"the Dense before it has activation={self.activation!r:.60}, and must have 'relu'")
        self.dense.append(_with_bias(layer))
        self.activation = layer.get_config()["activation"]

    def _add_activation(self, kind: str, layer: Any) -> None:
        if self.activation != "linear":
            raise ValueError("it must follow a Dense that has no activation")
        _require(layer, max_value=None, negative_slope=0, threshold=0, axis=-1)
        self.activation = layer.get_config().get("activation", kind.lower())

    @property
    def hidden(self) -> int:
        return max(len(recurrent) for layer in self.lstms for _, recurrent, _ in layer)

    @property
    def features(self) -> int:
        return len(self.lstms[0][0][0])

    def shape(self) -> dict[str, Any]:
        """The keys of [models.NAME.network]."""
        keys = {
            "hidden": self.hidden,
            "layers": len(self.lstms),
            "bidirectional": len(self.lstms[0]) == 2,
            "pooling": self.pooling,
            "dense": [len(bias) for _, bias in self.dense[:-1]],
        }
        if self.embedding is not None:
            keys["vocabulary"], keys["embedding"] = self.embedding.shape
        return keys

    def tensors(self) -> dict[str, Any]:
        """Tidemill's layers are equally wide. A narrower one gains units with no weights, whose output is always 0."""
        import numpy

        hidden = self.hidden

        def spread(matrix: Any, places: Any, size: int) -> Any:
            wide = numpy.zeros((size, *matrix.shape[1:]), "<f4")
            wide[places] = matrix
            return wide

        out = {name: numpy.broadcast_to(values, self.features).astype("<f8") for name, values in self.scales.items()}
        if self.embedding is not None:
            out["embedding.weight"] = self.embedding.astype("<f4")
        below, width = list(range(self.features)), self.features  # where the layer below has its outputs
        for number, directions in enumerate(self.lstms):
            for suffix, (kernel, recurrent, bias) in zip(("", "_reverse"), directions, strict=False):
                units = range(len(recurrent))
                gates = [gate * hidden + unit for gate in range(4) for unit in units]  # i, f, g, o in both
                parts = {
                    "weight_ih": spread(kernel, below, width).T,
                    "weight_hh": spread(recurrent, units, hidden).T,
                    "bias_ih": bias,
                    "bias_hh": numpy.zeros_like(bias),
                }
                out |= {f"lstm.{part}_l{number}{suffix}": spread(parts[part], gates, 4 * hidden) for part in parts}
            below = [side * hidden + unit for side, each in enumerate(directions) for unit in range(len(each[1]))]
            width = len(directions) * hidden
        for number, (kernel, bias) in enumerate(self.dense):
            name = "head" if number == len(self.dense) - 1 else f"dense.{number}"
            out |= {f"{name}.weight": spread(kernel, below, width).T, f"{name}.bias": bias.astype("<f4")}
            below, width = list(range(len(bias))), len(bias)
        return out


def _with_bias(layer: Any) -> list[Any]:
    import numpy

    weights = list(layer.get_weights())
    return weights if layer.get_config()["use_bias"] else [*weights, numpy.zeros(weights[0].shape[1])]


def _task_keys(network: _Network, label: str | Sequence[str] | None, classes: Sequence[str] | None) -> dict[str, Any]:
    outputs, activation = len(network.dense[-1][1]), network.activation
    if activation not in ("linear", "sigmoid" if outputs == 1 else "softmax") or outputs > _MAX_OUTPUTS:
        raise ValueError(
            f"cannot convert the last Dense layer, with {outputs} units and activation={activation!r:.60}: it must be "
            f"linear, a sigmoid of one unit or a softmax of several, with at most {_MAX_OUTPUTS}"
        )
    labels = [label] if isinstance(label, str) else label
    if activation == "linear" and classes is None:
        usual = ["label"] if outputs == 1 else [f"label_{number}" for number in range(outputs)]
        return {"task": "regress", "label": _names("label", labels, usual)}
    numbers = [str(number) for number in range(max(2, outputs))]
    [field] = _names("label", labels, ["label"])
    return {"task": "classify", "label": field, "classes": _names("classes", classes, numbers)}


def _input_keys(network: _Network, inputs: Sequence[str] | None, tokens: str) -> dict[str, Any]:
    if network.embedding is None:
        count = network.features
        return {"sample": "sequence", "inputs": count if inputs is None else _names("inputs", inputs, [""] * count)}
    if inputs is not None:
        raise ValueError("a model with an Embedding has no `inputs`; name the field of its ids with `tokens`")
    return {"tokens": tokens}


def _names(argument: str, given: Sequence[str] | None, usual: list[str]) -> list[str]:
    if given is None:
        return usual
    if isinstance(given, str) or len(given) != len(usual) or not all(isinstance(name, str) for name in given):
        raise ValueError(f"`{argument}` is {given!r:.200}, and must be a list of {len(usual)} names")
    return list(given)


def _table(name: str, keys: dict[str, Any]) -> str:
    """These values are spelt alike in JSON and TOML, but for the one character."""
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in keys.items())
    return f"[{name}]\n" + "".join(lines).replace("\x7f", "\\u007f")


def _save(path: Path, tensors: dict[str, Any], settings: dict[str, Any]) -> None:
    header: dict[str, Any] = {"__metadata__": {"format": "pt", "tidemill": json.dumps(settings)}}
    offset = 0
    for name, tensor in tensors.items():
        ends = [offset, offset := offset + tensor.nbytes]
        header[name] = {"dtype": f"F{8 * tensor.itemsize}", "shape": tensor.shape, "data_offsets": ends}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    unfinished = path.with_name(f"{path.name}.{os.getpid()}.tmp")
    try:
        with unfinished.open("xb") as file:
            file.write(len(text).to_bytes(8, "little") + text)
            file.writelines(tensor.tobytes() for tensor in tensors.values())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
