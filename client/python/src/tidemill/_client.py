"""Every call of the service."""

import math
import operator
import threading
import time as clock
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, Self
from weakref import WeakSet

from ._ahead import check_room, read_known
from ._api import Message, as_dict, enum_words, message_class
from ._batches import Trained, read_batch, read_predictions, split
from ._connection import Connection, FilePath, authorization, open_channel
from ._encoder import Encoder
from ._errors import RequestError, ServiceError, UnavailableError, naming_rows
from ._fleet import FleetCalls
from ._incidents import IncidentCalls
from ._own_keys import SourceKeys
from ._results import LabelAnswer, Result, Results, Schema, read_results, read_schema
from ._rows import Reading, Table
from ._stream import Stream
from ._values import to_name
from ._watch import Watch

_LABEL_OUTCOMES = enum_words("LabelOutcome")
_MAX_TOP_K = 1024


def _top_k(count: int | None) -> int:
    if count is not None and not 1 <= operator.index(count) <= _MAX_TOP_K:
        raise ValueError(f"top_k must be from 1 to {_MAX_TOP_K}")
    return count or 0


class Client(FleetCalls, IncidentCalls):
    """Talks to one model of a service. Thread-safe. It connects at the first call.

    Args:
        server: HOST:PORT of the service's gRPC API.
        model: Needed only if the service has several.
        fields: The data's own key or column for "device", "time", "id", "window" or any of the model's columns.
        sigmoid: For two classes, the batch calls give only the second's probability, as Keras's Dense(1, "sigmoid").
        token: By default, the variable TIDEMILL_TOKEN.
        tls: Use TLS, as each of the next three implies.
        ca: The PEM file that vouches for the service; by default gRPC's own list of authorities.
        certificate: A PEM file, for a service that wants a client certificate.
        key: That certificate's key.
        timeout: Seconds for one attempt at a call. Streams and checkpoints have no limit.
        retry_for: Seconds for which to wait out an outage, once the service has answered. May be 0 or math.inf.
    """

    def __init__(
        self,
        server: str = "127.0.0.1:50051",
        *,
        model: str | None = None,
        fields: Mapping[str, str] | None = None,
        sigmoid: bool = False,
        token: str | None = None,
        tls: bool = False,
        ca: FilePath | None = None,
        certificate: FilePath | None = None,
        key: FilePath | None = None,
        timeout: float = 60,
        retry_for: float = 300,
    ) -> None:
        if not 0 < timeout <= 10**6 or not retry_for >= 0:
            raise ValueError("timeout must be above 0 and at most a million seconds, and retry_for at least 0")
        metadata = authorization(token)
        channel = open_channel(server, tls, ca, certificate, key)
        self._connection = Connection(server, channel, metadata, timeout, retry_for)
        self._model = model or ""
        self._fields = dict(fields or {})
        self._sigmoid = sigmoid
        self._lock = threading.Lock()
        self._opened: WeakSet[Stream | Watch] = WeakSet()

    @property
    def schema(self) -> Schema:
        """The model's columns. They are asked for once."""
        return self._encoder.schema

    @cached_property
    def _encoder(self) -> Encoder:
        models = self._connection.call("GetStatus", model=self._model).models
        if len(models) != 1:
            names = [each.name for each in models]
            raise RequestError(f"name one of the service's models with `model`: {names}", "INVALID_ARGUMENT")
        schema = read_schema(models[0].schema)
        if self._sigmoid and len(schema.classes) != 2:
            raise ValueError(f"`sigmoid` is for two classes, and the model {schema.model!r} has {len(schema.classes)}")
        keys = models[0].source_keys
        own = SourceKeys(tuple(keys.device), tuple(keys.time), keys.time_zone, keys.own_time_format)
        return Encoder(schema, self._fields, own, models[0].max_batch_samples, models[0].max_request_bytes)

    def send(
        self,
        reading: Reading,
        *,
        device: str | int | None = None,
        time: Any = None,
        id: str | int | None = None,
        label: Any = None,
        columns: Sequence[str] | None = None,
    ) -> Result:
        """Sends one sample and waits for its result.

        Args:
            reading: A dict, a named tuple, a pandas Series, or a list or array of values. For a model of
                sequences, also the text, the ids or the [steps, inputs] window itself.
            device: As the next three, it comes before what the reading holds.
            time: A datetime, a NumPy or pandas time, ISO 8601 text, or a number since 1970. With no zone it is in UTC.
            id: A sample with neither time nor id is given a random id, so that it is safe to send again.
            label: A class, a number, or for several labels a dict or list.
            columns: Names a list's or array's values. By default the model's inputs, then its categories.
        """
        sample = self._encoder.sample(reading, columns, device=device, time=time, id=id, label=label)
        return read_results(self._connection.call("Ingest", batch=self._encoder.batch([sample])).batch)[0]

    def send_many(
        self,
        table: Table,
        *,
        device: Any = None,
        time: Any = None,
        id: Any = None,
        label: Any = None,
        columns: Sequence[str] | None = None,
    ) -> Results:
        """Sends a frame, an array, a dict of columns or any number of readings, and gives a result for each row.

        The other arguments are those of `send`, each with one value for all rows or one for each. If a row cannot be
        read, none is sent.
        """
        results = Results()
        stream = self.stream(results.append)
        try:
            stream.send_many(table, device=device, time=time, id=id, label=label, columns=columns)
            stream.flush()
        except ServiceError as error:
            error.results = results
            raise
        finally:
            stream.cancel()
        return results

    def stream(self, on_result: Callable[[Result], object] | None = None, *, max_pending: int = 8192) -> Stream:
        """Opens a stream, which sends samples without waiting for their results.

        Args:
            on_result: Gets each sample's result once, in order, on the stream's own thread. If it raises, the stream
                ends, and its next call raises the same.
            max_pending: While this many samples have no result, sending waits.
        """
        stream = Stream(self._connection, self._encoder, on_result, max_pending)
        with self._lock:
            self._opened.add(stream)
        return stream

    def predict(
        self,
        device: str | int | None = None,
        *,
        history: Table | None = None,
        time: Any = None,
        columns: Sequence[str] | None = None,
        top_k: int | None = None,
        what_if: Table | None = None,
    ) -> Result:
        """A device's latest result, or a prediction from the last 4,096 rows of `history`. It changes nothing.

        `time` and `columns` describe the history, as in `send_many`. If it has several devices, `device` picks one.
        `top_k` is how many `next_tokens` to give: by default the model's own `top_k`, or else 5.
        `what_if` is a table as for `send_ahead`, which stands in for the values known ahead in this forecast alone.
        """
        if hasattr(device, "__len__") and not isinstance(device, str | bytes):
            raise ValueError(
                "`predict` takes a device's name. For an array X of sequences, as in Keras, call predict_on_batch(X); "
                "for one device's past readings, call predict(history=X)"
            )
        name = to_name(device, "device")
        batch, rows = (None, []) if history is None else self._encoder.history(history, columns, name, time)
        count = _top_k(top_k)
        others = None
        if what_if is not None:
            whose = name or (batch and batch.samples[0].device) or "default"
            if not (known := read_known(self.schema, self._fields, what_if, None, device=whose)):
                raise ValueError("`what_if` has no rows")
            others = {"columns": self.schema.known_ahead, "rows": known}
        with naming_rows(rows, "the history"):
            response = self._connection.call(
                "Predict", model=self._model, device=name, history=batch, top_k=count, what_if=others
            )
        return Result(read_schema(response.schema), response.result)

    def send_ahead(
        self, table: Table, *, device: Any = None, time: Any = None, columns: Sequence[str] | None = None
    ) -> int:
        """Sends values known ahead, such as a weather forecast, and returns how many rows had any.

        The table has times and some of the model's `known_ahead` columns. A row with no device is for the whole fleet.
        Values replace those sent before for the same time; within the table, a column "issued" may say which is newer.
        With one `device`, the rows without a device are for it, and other devices' rows are left out.
        The other arguments are as in `send_many`. If a row cannot be read, or two contradict each other, none is sent.
        A column that is not used gives a warning.
        """
        rows = read_known(self.schema, self._fields, table, columns, device=device, time=time)
        check_room(self.schema, rows)
        size = self._encoder.most_rows
        for first in range(0, len(rows), size):
            known = {"columns": self.schema.known_ahead, "rows": rows[first : first + size]}
            if rejected := self._connection.call("SetKnownAhead", model=self._model, known_ahead=known).rejected:
                raise RequestError(f"{len(rejected)} rows were rejected: {rejected[0].reason}", "INVALID_ARGUMENT")
        return len(rows)

    def train_on_batch(self, x: Any, y: Any = None, *, lengths: Any = None) -> Trained:
        """Predicts a batch of sequences, and then takes one update on exactly these. It is never sent twice.

        A paused model answers, and takes no update.

        Args:
            x: Windows [n, steps, inputs], ids [n, steps], strings, lists of differing lengths, or a table of them.
            y: Numbers [n] or [n, labels]; or classes as indexes, names or one-hot rows.
            lengths: For each sequence, how many of its first steps count.

        Returns:
            What `predict_on_batch` would have given just before, and the mean loss of that. For `next_token` the
            predictions have as many columns as the model's own `top_k`, which by default is none.
        """
        samples = read_batch(self._encoder, x, y, lengths)
        with naming_rows(range(len(samples)), "X"):
            response = self._connection.call_once("TrainOnBatch", self._encoder.batch_request(samples))
        predictions = read_predictions(self.schema, response.batch.results, self._sigmoid)
        return Trained(predictions, response.loss if response.HasField("loss") else math.nan)

    def predict_on_batch(self, x: Any, *, lengths: Any = None, top_k: int | None = None) -> Any:
        """Changes nothing, and takes any number of sequences. The arguments are as in `train_on_batch` and `predict`.

        Returns:
            An array [n, labels] for `regress`, probabilities [n, classes] for `classify`, or `TopTokens`.
        """
        schema, count = self.schema, _top_k(top_k)
        options = message_class("PredictOnBatchRequest")(top_k=count).SerializeToString()
        results: list[Message] = []
        samples = read_batch(self._encoder, x, None, lengths)
        for part in split(self._encoder, samples, count or len(schema.classes or schema.labels)):
            with naming_rows(range(len(results), len(results) + len(part)), "X"):
                response = self._connection.call_with("PredictOnBatch", self._encoder.batch_request(part) + options)
            results += response.batch.results
        return read_predictions(schema, results, self._sigmoid)

    def watch(self, devices: str | int | Iterable[str | int] | None = None, *, alerts_only: bool = False) -> Watch:
        """Follows results from now on, however their samples come: those of all devices, or of some."""
        listed = devices if isinstance(devices, Iterable) and not isinstance(devices, str) else [devices]
        names = [] if devices is None else [to_name(device, "device") for device in listed]
        if devices is not None and not names:
            raise ValueError("`devices` is empty; leave it out to watch them all")
        request = message_class("WatchRequest")(model=self.schema.model, devices=names, alerts_only=alerts_only)
        watch = Watch(self._connection, request)
        with self._lock:
            self._opened.add(watch)
        return watch

    def label(
        self, value: Any, *, device: str | int | None = None, id: str | int | None = None, time: Any = None
    ) -> LabelAnswer:
        """Labels the earlier sample `id`, or without one the samples before an event at `time` (by default now)."""
        return self._add_labels([self._encoder.label(value, device=device, id=id, time=time)])[0]

    def label_many(self, table: Table, *, device: Any = None, id: Any = None, time: Any = None) -> list[LabelAnswer]:
        """The same for each row of a table that has the model's label columns."""
        return self._add_labels(self._encoder.labels(table, device=device, id=id, time=time))

    def _add_labels(self, labels: list[dict[str, Any]]) -> list[LabelAnswer]:
        answers: list[LabelAnswer] = []
        # A label has at most two names of 256 bytes, a class and its numbers; a request has 16 MiB.
        size = min(self._encoder.most_rows, 2**23 // (1024 + 8 * len(self.schema.labels)))
        for first in range(0, len(labels), size):
            part = labels[first : first + size]
            response = self._once("AddLabels", label_columns=self._encoder.label_columns, labels=part)
            answers += (LabelAnswer(_LABEL_OUTCOMES[one.outcome], one.samples, one.reason) for one in response.answers)
        return answers

    def status(self) -> dict[str, Any]:
        """What `tidemill status --json` prints. With no `model`, "models" has them all."""
        return as_dict(self._connection.call("GetStatus", model=self._model))

    def wait_until_ready(self, timeout: float = 60) -> None:
        """Waits for a service that may not have started yet, until its /readyz would answer 200."""
        deadline = clock.monotonic() + timeout
        request = message_class("GetStatusRequest")(model=self._model)
        while True:
            try:
                if self._connection.attempt("GetStatus", request, max(deadline - clock.monotonic(), 1)).ready:
                    return
                error = UnavailableError(f"the service at {self._connection.server} is not ready", "UNAVAILABLE")
            except UnavailableError as away:
                error = away
            if clock.monotonic() >= deadline:
                raise error
            clock.sleep(0.05)

    def pause(self) -> None:
        """Freezes the model's weights. It goes on answering."""
        self._connection.call("PauseTraining", model=self._model)

    def resume(self) -> None:
        """Lets a paused model learn again."""
        self._connection.call("ResumeTraining", model=self._model)

    def reset(self, device: str | int) -> None:
        """Forgets one device's state, scale and history."""
        self._once("ResetDevice", device=to_name(device, "device"))

    def checkpoint(self) -> dict[str, Any]:
        """Writes a checkpoint with every sample that has been answered, and describes it."""
        return as_dict(self._once("WriteCheckpoint", patient=True).checkpoint)

    def checkpoints(self) -> list[dict[str, Any]]:
        """Those that the model has kept, oldest first."""
        return [as_dict(each) for each in self._connection.call("ListCheckpoints", model=self._model).checkpoints]

    def rollback(self, checkpoint_id: int) -> dict[str, Any]:
        """Puts the model back as it was at a checkpoint. Describes the new checkpoint that this leaves."""
        return as_dict(self._once("Rollback", patient=True, checkpoint_id=checkpoint_id).checkpoint)

    def load(self, path: FilePath) -> dict[str, Any]:
        """The same with a checkpoint's file on this machine."""
        make = message_class("LoadCheckpointRequest")
        with Path(path).open("rb") as file:

            def parts() -> Iterator[Message]:
                yield make(model=self._model)
                while data := file.read(2**20):
                    yield make(data=data)

            return as_dict(self._connection.call_once("LoadCheckpoint", parts(), patient=True).checkpoint)

    def _once(self, method: str, *, patient: bool = False, **fields: Any) -> Message:
        request = message_class(f"{method}Request")(model=self._model, **fields)
        return self._connection.call_once(method, request, patient=patient)

    def close(self) -> None:
        """Closes its streams, which waits for their results, and its watches and connection."""
        with ExitStack() as closing, self._lock:
            closing.callback(self._connection.close)
            for opened in self._opened:
                if not opened.closed:
                    closing.callback(opened.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
