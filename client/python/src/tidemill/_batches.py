"""The arrays of `train_on_batch` and `predict_on_batch`. Only these calls need NumPy."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ._api import Message
from ._encoder import MAX_OUTPUTS, Encoder
from ._results import Schema, read_token
from ._rows import Key, Row
from ._values import is_a, meaning

# A prediction's request is kept small, so that other callers of the model get their turns.
_PART_BYTES = 2**25


class Trained(NamedTuple):
    """What `predict_on_batch` would have given before the update, and the mean loss of that."""

    predictions: Any
    loss: float


class TopTokens(NamedTuple):
    """For `next_token`: two arrays [n, k], with the likeliest token first."""

    tokens: Any
    probabilities: Any


def read_batch(encoder: Encoder, x: Any, y: Any, lengths: Any) -> list[bytes]:
    """A sample for each of `x`, labelled unless `y` is None."""
    import numpy

    schema = encoder.schema
    if not schema.whole_sequences:
        raise ValueError(f'the model {schema.model!r} follows devices step by step; a batch needs sample = "sequence"')
    if hasattr(x, "__array__") and not is_a(x, "numpy", "ndarray") and not is_a(x, "pandas", "DataFrame", "Series"):
        x = numpy.asarray(x)  # another library's tensor
    if is_a(x, "numpy", "ndarray") and x.dtype.kind in "fiub" and (schema.tokens or schema.windows):
        axes = (2,) if schema.tokens else (2, 3) if len(schema.inputs) == 1 else (3,)
        if x.ndim not in axes:
            wanted = "[n, steps]" if schema.tokens else f"[n, steps, {len(schema.inputs)}]"
            raise ValueError(f"X is {list(x.shape)}, and must be {wanted}")
    rows = encoder.rows(x)
    if not schema.tokens and not schema.windows:
        _unwrap(rows, schema.text or schema.categories[0])
    if y is not None:
        for row, label in zip(rows, _one_each(_read_labels(schema, y), "Y", len(rows)), strict=True):
            row[Key.LABEL] = label
    if lengths is not None:
        for row, length in zip(rows, _one_each(numpy.asarray(lengths).tolist(), "lengths", len(rows)), strict=True):
            _cut(schema, row, length)
    return encoder.lone_samples(rows)


def _unwrap(rows: list[Row], key: str) -> None:
    """Keras's input of strings is [n, 1], and a tensor holds them as bytes."""
    for row in rows:
        cell: Any = row.get(key)
        if (isinstance(cell, list | tuple) and len(cell) == 1) or getattr(cell, "shape", None) == (1,):
            (row[key],) = cell
        if isinstance(row.get(key), bytes):
            row[key] = row[key].decode()


def _one_each(values: Any, name: str, count: int) -> list[Any]:
    if not isinstance(values, list) or len(values) != count:
        raise ValueError(f"{name} has {len(values) if isinstance(values, list) else 'no'} rows, and X has {count}")
    return values


def _cut(schema: Schema, row: Row, length: Any) -> None:
    if not schema.tokens and not schema.windows:
        raise ValueError("`lengths` is for windows and tokens")
    for key in [schema.tokens] if schema.tokens else [Key.WINDOW, *schema.inputs]:
        if not hasattr(row.get(key), "__len__"):
            continue
        if length not in range(len(row[key]) + 1):
            raise ValueError(f"`lengths` has {length!r} for a sequence of {len(row[key])} steps")
        row[key] = row[key][: int(length)]


def _read_labels(schema: Schema, y: Any) -> Any:
    import numpy

    if not schema.labels:
        raise ValueError(f"the model {schema.model!r} predicts each token of X, and takes no Y")
    if isinstance(y, Mapping) or is_a(y, "pandas", "DataFrame"):
        names = schema.classes if schema.classes and all(name in y for name in schema.classes) else schema.labels
        if absent := [name for name in names if name not in y]:
            raise ValueError(f"Y has no column {absent[0]!r}")
        y = numpy.stack([y[name] for name in names], axis=1)
    labels = numpy.asarray(y.tolist() if getattr(y, "dtype", None) == numpy.dtype(object) else y)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if not schema.classes or labels.dtype.kind not in "fiub" or labels.ndim == 0:
        return labels.tolist()
    return [schema.classes[index] for index in _class_indexes(schema.classes, labels)]


def _class_indexes(classes: Sequence[str], labels: Any) -> list[int]:
    import numpy

    if labels.ndim > 1:
        if labels.shape[1:] != (len(classes),):
            raise ValueError(f"Y is {list(labels.shape)}, and must be [n], [n, 1] or, one-hot, [n, {len(classes)}]")
        wrong = ~(numpy.isin(labels, (0, 1)).all(axis=1) & (labels.sum(axis=1) == 1))
        if wrong.any():
            raise ValueError(f"row {wrong.argmax()} of Y is not one-hot; each sample has exactly one class")
        return list(labels.argmax(axis=1))
    if any(isinstance(meaning(name), float) and meaning(name) != index for index, name in enumerate(classes)):
        raise ValueError(f"a number in Y could be a name or an index of {list(classes)!r:.200}: give text, or one-hot")
    wrong = ~numpy.isin(labels, range(len(classes)))
    if wrong.any():
        raise ValueError(f"Y has {labels[wrong][0]}, which is not the index of one of the {len(classes)} classes")
    return list(labels.astype(int))


def split(encoder: Encoder, samples: list[bytes], outputs: int) -> Iterator[list[bytes]]:
    """Into requests that are within the service's limits, if each result has `outputs` numbers."""
    most = min(encoder.most_samples, MAX_OUTPUTS // max(1, outputs))
    most_bytes = min(_PART_BYTES, encoder.most_bytes // 2)
    part: list[bytes] = []
    size = 0
    for sample in samples:
        if part and (len(part) == most or size + len(sample) > most_bytes):
            yield part
            part, size = [], 0
        part.append(sample)
        size += len(sample)
    if part:
        yield part


def read_predictions(schema: Schema, results: Sequence[Message], sigmoid: bool) -> Any:
    import numpy

    if schema.task == "next_token":
        # The model may have met new tokens between two requests.
        shape = (len(results), min((len(result.next_tokens) for result in results), default=0))
        likeliest = [token for result in results for token in result.next_tokens[: shape[1]]]
        tokens = numpy.array([read_token(each) for each in likeliest], dtype=int if schema.tokens else str)
        return TopTokens(tokens.reshape(shape), numpy.array([each.probability for each in likeliest]).reshape(shape))
    width = len(schema.classes or schema.labels)
    rows = [(result.probabilities if schema.classes else result.prediction)[:] for result in results]
    values = numpy.array([row or [math.nan] * width for row in rows], dtype=float).reshape(len(rows), width)
    return values[:, 1:] if sigmoid else values
