"""What the service answers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

from ._api import Message, enum_words, finite, message_class
from ._times import to_datetime, to_text

if TYPE_CHECKING:
    import pandas

Outcome: TypeAlias = Literal["accepted", "duplicate", "late", "rejected", "dropped"]

OUTCOMES: dict[int, Outcome] = enum_words("Outcome")
_TASKS: dict[int, str] = enum_words("Task")


@dataclass(frozen=True)
class Schema:
    """What a model reads and predicts. `task` is "forecast", "regress", "classify" or "next_token"."""

    model: str
    task: str
    inputs: tuple[str, ...]
    categories: tuple[str, ...]
    targets: tuple[str, ...]
    horizon: int
    labels: tuple[str, ...]
    classes: tuple[str, ...]
    sequence: bool = False  # whether each sample is a whole sequence
    text: str = ""  # the name of the samples' text, if the model reads one
    tokens: str = ""  # likewise of their ids
    max_steps: int = 0
    quantiles: tuple[float, ...] = ()  # the levels that each forecast has, rising
    known_ahead: tuple[str, ...] = ()  # the numbers that are sent before their time

    @property
    def whole_sequences(self) -> bool:
        """Whether it takes `train_on_batch` and `predict_on_batch`."""
        return self.sequence or self.task == "next_token"

    @property
    def windows(self) -> bool:
        """Whether each input of a sample has a value for each step."""
        return self.sequence and not self.text and not self.tokens


def read_schema(message: Message) -> Schema:
    parts = {name: getattr(message, name) for name in ("model", "horizon", "sequence", "text", "tokens", "max_steps")}
    parts |= {name: tuple(getattr(message, name)) for name in ("inputs", "categories", "targets", "labels", "classes")}
    parts["known_ahead"] = tuple(message.known_ahead)
    return Schema(task=_TASKS.get(message.task, "unspecified"), quantiles=tuple(message.quantiles), **parts)


@dataclass(frozen=True)
class NextToken:
    """A word, an event or an id that may come next."""

    token: str | int
    probability: float


def read_token(message: Message) -> str | int:
    return int(message.id) if message.HasField("id") else str(message.word)


@dataclass(frozen=True)
class Forecast:
    """One target's next values, their interval and their quantiles, each with an entry for each step ahead."""

    value: list[float | None]
    lower: list[float | None]
    upper: list[float | None]
    quantiles: dict[float, list[float | None]] = field(default_factory=dict)  # by level, as in `quantiles[0.9]`


@dataclass(frozen=True)
class LabelAnswer:
    """What became of a label, how many samples it labelled, and why if it did not match."""

    outcome: Literal["matched", "expired", "unknown", "rejected"]
    samples: int
    reason: str


@dataclass(frozen=True)
class Row:
    """A device's readings of one `resample` period, gathered."""

    time_ns: int
    inputs: dict[str, float | None]

    @property
    def time(self) -> datetime:
        """The start of the period."""
        return to_datetime(self.time_ns)


class Result:
    """The answer to one sample, in the device's own units. A number that is not known is None."""

    # A field is decoded when it is asked for, since a fast stream's reader wants few of them.
    __slots__ = ("_message", "_schema")

    def __init__(self, schema: Schema, message: Message) -> None:
        self._schema = schema
        self._message = message

    @property
    def model(self) -> str:
        return self._schema.model

    @property
    def device(self) -> str:
        return str(self._message.device)

    @property
    def id(self) -> str:
        """The sample's own, or one assigned to it. A later label can refer to either."""
        return str(self._message.id)

    @property
    def time(self) -> datetime | None:
        """In UTC, cut to the microsecond."""
        return None if self.time_ns is None else to_datetime(self.time_ns)

    @property
    def time_ns(self) -> int | None:
        """Nanoseconds since 1970."""
        return int(self._message.time_unix_nano) if self._message.HasField("time_unix_nano") else None

    @property
    def outcome(self) -> Outcome:
        return OUTCOMES[self._message.outcome]

    @property
    def reason(self) -> str:
        """Why it was rejected or dropped."""
        return str(self._message.reason)

    @property
    def model_step(self) -> int:
        """How many updates the weights that answered had had."""
        return int(self._message.model_step)

    @property
    def inputs(self) -> dict[str, float | None]:
        return _named(self._schema.inputs, self._message.inputs)

    @property
    def row(self) -> Row | None:
        """With `resample`: the row that this closed, which the loss, the anomaly score and the alert are about."""
        if not self._message.HasField("row"):
            return None
        return Row(self._message.row.time_unix_nano, _named(self._schema.inputs, self._message.row.inputs))

    @property
    def loss(self) -> float | None:
        """In scaled units, of the earlier prediction that this sample or its label settled."""
        return finite(self._message.loss) if self._message.HasField("loss") else None

    @property
    def anomaly(self) -> float | None:
        """From 0 (ordinary) to 1."""
        return finite(self._message.anomaly) if self._message.HasField("anomaly") else None

    @property
    def alert(self) -> bool:
        return bool(self._message.alert)

    @property
    def stale(self) -> bool:
        """Whether the forecast rests on data that are overdue, so that its interval has been widened."""
        return bool(self._message.stale)

    @property
    def forecast(self) -> dict[str, Forecast]:
        """By target. Empty for other tasks, and for a sample that was rejected, dropped or passed over.

        With `forecast_every`, only some samples get a forecast. `Client.predict` makes one at any time.
        """
        message, steps, levels = self._message, self._schema.horizon, self._schema.quantiles
        if not message.forecast:
            return {}

        def run(numbers: Sequence[float], index: int) -> list[float | None]:
            return [finite(value) for value in numbers[index * steps : (index + 1) * steps]]

        return {
            target: Forecast(
                run(message.forecast, i),
                run(message.lower, i),
                run(message.upper, i),
                {
                    level: run(message.quantiles, i * len(levels) + j)
                    for j, level in enumerate(levels)
                    if message.quantiles
                },
            )
            for i, target in enumerate(self._schema.targets)
        }

    @property
    def forecast_times(self) -> list[datetime]:
        """One for each step, once the device's spacing is known."""
        return [to_datetime(nanos) for nanos in self.forecast_times_ns]

    @property
    def forecast_times_ns(self) -> list[int]:
        return list(self._message.forecast_times_unix_nano)

    @property
    def prediction(self) -> dict[str, float | None]:
        """For `regress`, by label."""
        return _named(self._schema.labels, self._message.prediction)

    @property
    def predicted_class(self) -> str | None:
        """For `classify`; the JSON's "class"."""
        return str(self._message.predicted_class) or None

    @property
    def probabilities(self) -> dict[str, float | None]:
        """For `classify`, by class."""
        return _named(self._schema.classes, self._message.probabilities)

    @property
    def next_tokens(self) -> list[NextToken]:
        """For `next_token`, from `predict` or with the model's `top_k`. The likeliest is first."""
        return [NextToken(read_token(each), each.probability) for each in self._message.next_tokens]

    def to_dict(self) -> dict[str, Any]:
        """The JSON that the service publishes and its commands print."""
        time = None if self.time_ns is None else to_text(self.time_ns)
        out: dict[str, Any] = {"model": self.model, "device": self.device, "id": self.id, "time": time}
        out["outcome"] = self.outcome
        if self.reason:
            out["reason"] = self.reason
        out["model_step"] = self.model_step
        if not self._schema.whole_sequences and len(self._message.inputs) == len(self._schema.inputs):
            out["inputs"] = self.inputs
        if row := self.row:
            out["row"] = {"time": to_text(row.time_ns), "inputs": row.inputs}
        out["loss"] = self.loss
        if not self._schema.sequence or self._schema.task == "next_token":
            out |= {"anomaly": self.anomaly, "alert": self.alert}
        if tokens := self.next_tokens:
            out["next_tokens"] = [{"token": each.token, "probability": each.probability} for each in tokens]
        if forecast := self.forecast:
            out["forecast"] = {target: _forecast_json(each) for target, each in forecast.items()}
            if self.stale:
                out["stale"] = True
            out["forecast_times"] = [to_text(nanos) for nanos in self.forecast_times_ns]
        labelled = {"prediction": self.prediction, "class": self.predicted_class, "probabilities": self.probabilities}
        return out | {key: value for key, value in labelled.items() if value}

    def __repr__(self) -> str:
        return f"Result({self.to_dict()})"

    def __eq__(self, other: object) -> bool:
        return self.to_dict() == other.to_dict() if isinstance(other, Result) else NotImplemented

    def __reduce__(self) -> tuple[Any, ...]:
        return self._restore, (self._schema, self._message.SerializeToString())

    @classmethod
    def _restore(cls, schema: Schema, data: bytes) -> Self:
        return cls(schema, message_class("Result").FromString(data))


class Results(list[Result]):
    """A list of results."""

    def to_frame(self) -> "pandas.DataFrame":
        """A row for each result. Nested keys of the JSON are joined with dots, and steps count from 1."""
        import pandas

        rows = [_flat(result) for result in self]
        names = dict.fromkeys(_COLUMNS) | {name: None for row in rows for name in row}
        columns = {}
        for name in names:
            values = [row.get(name) for row in rows]
            kind = _COLUMNS.get(name, "string" if name == "class" else "float64")
            if name.startswith("next_tokens.token."):
                kind = "string" if any(isinstance(value, str) for value in values) else "Int64"
            if kind == "time" or name == "row.time" or name.startswith("forecast_times."):
                # The least integer is NaT. Beside a None, the others would become floats.
                nanos = pandas.Series([-(2**63) if value is None else value for value in values], dtype="int64")
                columns[name] = nanos.astype("datetime64[ns]").dt.tz_localize("UTC")
            else:
                columns[name] = pandas.Series(values, dtype=kind)
        return pandas.DataFrame(columns)

    def to_array(self, part: Literal["value", "lower", "upper", "quantiles"] = "value") -> Any:
        """One model's forecasts as a NumPy array [results, targets, steps], or [results, targets, levels, steps].

        Targets and levels are in the schema's order. A result with no forecast is all NaN.
        """
        import numpy

        if part not in ("value", "lower", "upper", "quantiles"):
            raise ValueError(f"a forecast has no {part!r}; it has 'value', 'lower', 'upper' and 'quantiles'")
        if not self:
            return numpy.empty((0,) * (4 if part == "quantiles" else 3))
        schema = self[0]._schema
        if any(result._schema != schema for result in self):
            raise ValueError("the results are of several models")
        if schema.task != "forecast":
            raise ValueError(f"the model {schema.model!r} does not forecast")
        if part == "quantiles" and not schema.quantiles:
            raise ValueError(f"the model {schema.model!r} has no `quantiles` in its configuration")
        shape = (len(schema.targets), *([len(schema.quantiles)] if part == "quantiles" else []), schema.horizon)
        array = numpy.full((len(self), *shape), numpy.nan)
        for row, result in zip(array, self, strict=True):
            if numbers := getattr(result._message, "forecast" if part == "value" else part)[:]:
                row[...] = numpy.reshape(numbers, shape)
        return array


def _forecast_json(forecast: Forecast) -> dict[str, Any]:
    quantiles = {str(level): steps for level, steps in forecast.quantiles.items()}
    return {part: steps for part, steps in (vars(forecast) | {"quantiles": quantiles}).items() if steps}


_COLUMNS = {
    "device": "string",
    "id": "string",
    "time": "time",
    "outcome": "string",
    "reason": "string",
    "model_step": "int64",
    "loss": "float64",
    "anomaly": "float64",
    "alert": "bool",
}


def _flat(result: Result) -> dict[str, Any]:
    row = {name: getattr(result, "time_ns" if name == "time" else name) for name in _COLUMNS}
    for group in ("inputs", "prediction", "probabilities"):
        row |= {f"{group}.{name}": value for name, value in getattr(result, group).items()}
    if closed := result.row:
        row |= {"row.time": closed.time_ns} | {f"row.inputs.{name}": value for name, value in closed.inputs.items()}
    if result.predicted_class is not None:
        row["class"] = result.predicted_class
    for rank, token in enumerate(result.next_tokens, 1):
        row |= {f"next_tokens.{part}.{rank}": value for part, value in vars(token).items()}
    for target, forecast in result.forecast.items():
        parts = {"value": forecast.value, "lower": forecast.lower, "upper": forecast.upper}
        parts |= {f"quantiles.{level}": steps for level, steps in forecast.quantiles.items()}
        for part, steps in parts.items():
            row |= {f"forecast.{target}.{part}.{step}": value for step, value in enumerate(steps, 1)}
    if result.forecast:
        times: Sequence[int | None] = result.forecast_times_ns or [None] * result._schema.horizon
        row |= {f"forecast_times.{step}": nanos for step, nanos in enumerate(times, 1)}
    return row


def _named(names: Sequence[str], values: Sequence[float]) -> dict[str, float | None]:
    return dict(zip(names, map(finite, values), strict=True)) if len(names) == len(values) else {}


def read_results(batch: Message) -> list[Result]:
    schema = read_schema(batch.schema)
    return [Result(schema, message) for message in batch.results]
