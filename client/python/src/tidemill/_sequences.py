"""A user's window, tokens or text as the fields of a sample. Arrays are never walked number by number."""

import array
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ._values import is_a, is_missing, to_number

# Numbers of fields: Sample.values, Sample.float_values and SampleBatch.samples.
_VALUES, _FLOAT_VALUES, SAMPLES = 4, 10, 5


def wire_field(number: int, parts: Sequence[bytes]) -> list[bytes]:
    """The parts of a protobuf field that holds `parts`. Fields of a message may be joined in any order."""
    head, size = bytearray([number << 3 | 2]), sum(map(len, parts))
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return [bytes([*head, size]), *parts]


def to_prose(value: Any, name: str) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):  # as TensorFlow's datasets give it
        return value.decode()
    if is_missing(value):
        return ""
    raise ValueError(f"{name!r} is {value!r:.60}, and must be text")


def to_tokens(value: Any, name: str) -> list[int]:
    tokens = _items(value, repr(name))
    if set(map(type, tokens)) - {int}:
        tokens = [_to_token(each, name) for each in tokens]
    if tokens and not -(2**31) <= min(tokens) <= max(tokens) < 2**31:
        raise ValueError(f"{name!r} has the id {max(tokens, key=abs)}, which is beyond any vocabulary")
    return tokens


def _to_token(value: Any, name: str) -> int:
    if hasattr(value, "__len__") or not (number := to_number(value, name)).is_integer():
        raise ValueError(f"{name!r} has {value!r:.60}, and must be a flat list of whole numbers")
    return int(number)


def encode_window(window: Any, inputs: Sequence[str]) -> list[bytes]:
    """`window` is [steps, inputs], or for one input also [steps]."""
    if (numbers := _as_numbers(window)) is not None:
        if numbers.shape[1:] != (len(inputs),) and not (numbers.ndim == 1 and (len(inputs) == 1 or not numbers.size)):
            raise ValueError(f"the window is {list(numbers.shape)}, and must be [steps, {len(inputs)}]")
        return _encode_array(numbers)
    values = array.array("d")
    for number, step in enumerate(_items(window, "the window")):
        row = _items(step, "a step") if _is_list(step) else [step]
        if len(row) != len(inputs):
            raise ValueError(f"step {number} of the window has {len(row)} values for {len(inputs)} inputs")
        values.extend(map(to_number, row, inputs))
    return _encode_doubles(values)


def encode_columns(row: Mapping[Any, Any], inputs: Sequence[str]) -> list[bytes]:
    """Each input that `row` has is a list with a value for each step."""
    given = {name: row[name] for name in inputs if name in row and not is_missing(row[name])}
    columns = {name: _column(value, name) for name, value in given.items()}
    lengths = {len(column) for column in columns.values()}
    if len(lengths) > 1:
        raise ValueError(f"the inputs differ in length: {sorted(lengths)}")
    gap = [math.nan] * max(lengths, default=0)
    ordered = [columns.get(name, gap) for name in inputs]
    if (numpy := sys.modules.get("numpy")) is not None:
        return _encode_array(numpy.stack(ordered, axis=1))
    return _encode_doubles(array.array("d", (value for step in zip(*ordered, strict=True) for value in step)))


def _column(values: Any, name: str) -> Any:
    numbers = _as_numbers(values)
    if numbers is not None and numbers.ndim == 1:
        return numbers
    return [to_number(value, name) for value in _items(values, repr(name))]


def _as_numbers(values: Any) -> Any:
    """An array, if NumPy is in use and `values` are plain numbers; otherwise None."""
    if (numpy := sys.modules.get("numpy")) is None:
        return None
    if is_a(values, "numpy.ma", "MaskedArray") and values.dtype.kind in "fiub":
        return numpy.where(numpy.ma.getmaskarray(values), math.nan, values.data)
    try:
        numbers = numpy.asarray(values)
    except ValueError:  # its steps differ in size
        return None
    return numbers if numbers.dtype.kind in "fiub" else None


def _encode_array(numbers: Any) -> list[bytes]:
    """Doubles stay doubles, since a meter's reading has more digits than a float."""
    narrow = numbers.itemsize <= (4 if numbers.dtype.kind == "f" else 2)
    data = numbers.astype("<f4" if narrow else "<f8", copy=False).tobytes()
    return wire_field(_FLOAT_VALUES if narrow else _VALUES, [data])


def _encode_doubles(values: "array.array[float]") -> list[bytes]:
    if sys.byteorder == "big":
        values.byteswap()
    return wire_field(_VALUES, [values.tobytes()])


def _is_list(value: Any) -> bool:
    has_axes = getattr(value, "ndim", 1) > 0
    return has_axes and isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | set)


def _items(value: Any, what: str) -> list[Any]:
    if not _is_list(value):
        raise ValueError(f"{what} is {value!r:.60}, and must be a list with an entry for each step")
    if hasattr(value, "tolist"):
        return list(value.tolist())
    return list(value)
