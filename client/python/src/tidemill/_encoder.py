"""Rows as the API's samples and labels."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from ._api import Message, message_class
from ._own_keys import SourceKeys
from ._results import Schema
from ._rows import IDENTITY, Key, Reading, Row, RowReader, SequenceReader, Table, keyed
from ._sequences import SAMPLES, encode_columns, encode_window, to_prose, to_tokens, wire_field
from ._times import to_nanos
from ._values import is_a, is_missing, to_class, to_name, to_number

T = TypeVar("T")

# The service's limits.
MAX_BATCH = 16384
MAX_HISTORY = 4096
MAX_OUTPUTS = 2**22
MAX_REQUEST_BYTES = 2**27
_MAX_NAME_BYTES = 256
# No model takes a larger one, which could make its request too large for the others in it.
_MAX_SAMPLE_BYTES = 2**25

_Sample = message_class("Sample")
_SampleBatch = message_class("SampleBatch")


class Encoder:
    """Thread-safe. An encoded sample is the bytes of a SampleBatch that has only it, so samples join as bytes."""

    def __init__(
        self, schema: Schema, fields: Mapping[str, str], own: SourceKeys, most_samples: int = 0, most_bytes: int = 0
    ) -> None:
        """The last two are what the service's memory allows in a request, or 0 from a service that does not say."""
        whole = "window" if schema.windows else schema.text or schema.tokens
        known = [*IDENTITY, *([whole] if whole else []), *schema.inputs, *schema.categories, *schema.labels]
        known += schema.known_ahead
        if unknown := [name for name in fields if name not in known]:
            raise ValueError(f"`fields` has {unknown[0]!r}, which is not one of {known!r:.500}")
        self.schema = schema
        self._windows = schema.windows
        self.most_samples = most_samples or MAX_BATCH
        self.most_bytes = most_bytes or MAX_REQUEST_BYTES
        # Of labels or values known ahead, which take little room as they are sent and much more once they are read.
        self.most_rows = min(MAX_BATCH, self.most_bytes // 256)
        self.batch_size = min(
            256,
            self.most_samples,
            MAX_OUTPUTS // max(1, len(schema.targets) * schema.horizon * (1 + len(schema.quantiles))),
        )
        self._samples = _reader(schema, schema.labels, fields, insist=IDENTITY, own=own)
        self._history = _reader(schema, (), fields, insist=("time",), own=own)
        self._lone = _reader(schema, schema.labels, fields, insist=())
        # A label may have an id or a time, so it need not have what `fields` names.
        self._labels = RowReader(schema.labels, (), fields, insist=("device",), own=own)
        self.label_columns = () if schema.task == "classify" else schema.labels
        self._heading: bytes = _SampleBatch(
            model=schema.model,
            columns=schema.inputs,
            category_columns=schema.categories,
            label_columns=self.label_columns,
        ).SerializeToString()

    def sample(self, reading: Reading, columns: Sequence[str] | None, **given: Any) -> bytes:
        try:
            return self._encode(self._samples.one(reading, columns, **given))
        except ValueError as error:
            raise ValueError(f"cannot read the sample: {error}") from None

    def samples(self, table: Table, columns: Sequence[str] | None, **given: Any) -> list[bytes]:
        return convert_rows(self._samples.many(table, columns, **given), self._encode)

    def batch(self, samples: Iterable[bytes]) -> Message:
        return _SampleBatch.FromString(b"".join([self._heading, *samples]))

    def rows(self, table: Table) -> list[Row]:
        """Of samples that stand alone, so that no column can be mistaken for their time."""
        return convert_rows(self._lone.many(table, None, time=0), dict)

    def lone_samples(self, rows: list[Row]) -> list[bytes]:
        """They have no device, time or id."""
        return convert_rows(iter(rows), lambda row: self._serialize(self._contents(row), row))

    def batch_request(self, samples: Sequence[bytes]) -> bytes:
        """A request whose first field is a batch of these, made with one copy of them."""
        if (size := len(self._heading) + sum(map(len, samples))) > MAX_REQUEST_BYTES - 16:
            raise ValueError(
                f"the batch takes {size / 2**20:.1f} MiB, and the limit is {MAX_REQUEST_BYTES >> 20}: "
                "make it smaller, or float32"
            )
        return b"".join(wire_field(1, [self._heading, *samples]))

    def history(self, table: Table, columns: Sequence[str] | None, device: str, time: Any) -> tuple[Message, list[int]]:
        """The last rows of `device`, or of the table's only one, and their indexes."""
        samples = convert_rows(self._history.many(table, columns, time=time), self._with_device)
        devices = {owner for owner, _ in samples}
        if len(devices) > 1 and not device:
            raise ValueError("the history has several devices: name one with `device`")
        rows = [row for row, (owner, _) in enumerate(samples) if len(devices) == 1 or owner == device][-MAX_HISTORY:]
        if not rows:
            raise ValueError(f"the history has no rows of {device!r}" if devices else "the history has no rows")
        return self.batch(samples[row][1] for row in rows), rows

    def _with_device(self, row: Row) -> tuple[str, bytes]:
        fields = _identity(row) | self._contents(row)
        return fields["device"], self._serialize(fields, row)

    def label(self, value: Any, **given: Any) -> dict[str, Any]:
        self._check_labelled()
        return self._label_fields({Key.LABEL: value, **keyed(given)})

    def labels(self, table: Table, **given: Any) -> list[dict[str, Any]]:
        self._check_labelled()
        return convert_rows(self._labels.many(table, None, **given), self._label_fields)

    def _check_labelled(self) -> None:
        if not self.schema.labels:
            raise ValueError(f"the model {self.schema.model!r} takes no labels")

    def _encode(self, row: Row) -> bytes:
        fields = _identity(row) | self._contents(row)
        if not fields["id"] and ("time_unix_nano" not in fields or self.schema.task == "next_token"):
            fields["id"] = os.urandom(12).hex()  # by which the service knows it if it is sent again
        return self._serialize(fields, row)

    def _serialize(self, fields: dict[str, Any], row: Row) -> bytes:
        encoded: bytes
        if self._windows:
            inputs = self.schema.inputs
            window = encode_window(row[Key.WINDOW], inputs) if Key.WINDOW in row else encode_columns(row, inputs)
            encoded = b"".join(wire_field(SAMPLES, [_Sample(**fields).SerializeToString(), *window]))
        else:
            encoded = _SampleBatch(samples=[fields]).SerializeToString()
        if len(encoded) > _MAX_SAMPLE_BYTES:
            raise ValueError(f"it takes {len(encoded) >> 20} MiB, far more than max_steps allows")
        return encoded

    def _contents(self, row: Row) -> dict[str, Any]:
        """All but a window."""
        schema, fields = self.schema, dict[str, Any]()
        if not self._windows:
            fields["values"] = [
                value if type(value := row.get(name)) is float else to_number(value, name) for name in schema.inputs
            ]
        if schema.text:
            fields["text"] = to_prose(row.get(schema.text), schema.text)
        if schema.tokens:
            fields["tokens"] = to_tokens(row.get(schema.tokens), schema.tokens)
        if self.schema.categories:
            fields["categories"] = [checked_name(row.get(name), name) for name in self.schema.categories]
        if self.schema.labels or Key.LABEL in row:
            fields |= self._truth(row)
        return fields

    def _label_fields(self, row: Row) -> dict[str, Any]:
        return _identity(row) | self._truth(row)

    def _truth(self, row: Row) -> dict[str, Any]:
        self._check_labelled()
        names = self.schema.labels
        stated = row.get(Key.LABEL, row)
        if isinstance(stated, Mapping) or is_a(stated, "pandas", "Series"):
            if stated is not row and not any(name in stated for name in names):
                raise ValueError(f"the label has none of {list(names)}")
            values = [stated.get(name) for name in names]
        elif is_missing(stated):
            return {}
        else:
            values = list(stated) if isinstance(stated, Iterable) and not isinstance(stated, str) else [stated]
        if len(values) != len(names):
            raise ValueError(f"the label has {len(values)} values for {list(names)}")
        if self.schema.task == "classify":
            return {"label_class": to_class(values[0], names[0], self.schema.classes)}
        numbers = [to_number(value, name) for value, name in zip(values, names, strict=True)]
        return {"label_values": numbers} if any(map(math.isfinite, numbers)) else {}


def _reader(
    schema: Schema,
    labels: Sequence[str],
    fields: Mapping[str, str],
    insist: Sequence[str],
    own: SourceKeys | None = None,
) -> RowReader:
    if not schema.whole_sequences:
        return RowReader([*schema.inputs, *schema.categories], labels, fields, insist, own)
    if schema.windows:
        return SequenceReader(Key.WINDOW, schema.inputs, schema.categories, labels, fields, insist, own)
    if name := schema.text or schema.tokens:
        return SequenceReader(name, [name, *schema.inputs], schema.categories, labels, fields, insist, own)
    return SequenceReader(schema.categories[0], (), schema.categories, labels, fields, insist, own)


def _identity(row: Row) -> dict[str, Any]:
    fields: dict[str, Any] = {"device": "", "id": checked_name(row[Key.ID], "id") if Key.ID in row else ""}
    if Key.DEVICE in row:
        fields["device"] = checked_name(row[Key.DEVICE], "device")
        if not fields["device"]:
            raise ValueError("its device is missing")
    if Key.TIME in row:
        # Its time of arrival, among older samples, would make the next of them late.
        if is_missing(row[Key.TIME]):
            raise ValueError("its time is missing")
        fields["time_unix_nano"] = to_nanos(row[Key.TIME])
    return fields


def checked_name(value: Any, name: str) -> str:
    text = value if type(value) is str else to_name(value, name)
    if len(text.encode()) > _MAX_NAME_BYTES:
        raise ValueError(f"{name!r} is longer than {_MAX_NAME_BYTES} bytes")
    return text


def convert_rows(rows: Iterator[Row], convert: Callable[[Row], T]) -> list[T]:
    done: list[T] = []
    try:
        for row in rows:
            done.append(convert(row))
    except ValueError as error:
        raise ValueError(f"cannot read row {len(done)}, so nothing was sent: {error}") from None
    return done
