"""The calls about a model's devices, taken together. Those that give data frames need pandas."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, Unpack

from ._api import Message, enum_words, message_class
from ._connection import Connection
from ._errors import NotFoundError, UnavailableError
from ._results import Result, Results, Schema, read_results, read_schema
from ._times import to_datetime, to_nanos
from ._values import to_name

if TYPE_CHECKING:
    import pandas

Order: TypeAlias = Literal["name", "last_seen", "error", "mae_ratio", "open_incidents"]
Names: TypeAlias = Iterable[str | int] | str | None

_ORDERS = {word: number for number, word in enum_words("DeviceOrder").items() if number}
_FIGURES = ("error", "mae_ratio", "anomaly")
_LARGEST_PAGE = 1000


class Selection(TypedDict, total=False):
    """Which devices a call is about. They must meet all that is given."""

    pattern: str  # as in a shell
    search: str  # a part of the name, in any case
    with_incidents: bool
    seen_since: Any  # these two take what `send` takes for a time, or a timedelta for how long ago
    not_seen_since: Any


@dataclass(frozen=True)
class Device:
    """How one device is doing. A figure that is not known is None."""

    device: str
    last_seen: datetime | None
    spacing: timedelta | None
    error: float | None  # of the last few days, in units of its own long-run error
    mae_ratio: float | None  # against its best baseline
    anomaly: float | None
    open_incidents: int
    latest: Result | None
    _response: Message = field(repr=False, compare=False)

    @property
    def history(self) -> "pandas.DataFrame":
        """Its last week, by time and with a column for each target."""
        import pandas

        past = self._response.history
        length = len(past.times_unix_nano)
        targets = enumerate(self._response.schema.targets)
        columns = {target: past.values[i * length : (i + 1) * length] for i, target in targets}
        return pandas.DataFrame(columns, pandas.DatetimeIndex(_times(past.times_unix_nano), name="time"), dtype=float)


def _given(message: Message, name: str) -> Any:
    return getattr(message, name) if message.HasField(name) else None


def _times(nanos: Iterable[int | None]) -> "pandas.Series[Any]":
    import pandas

    # The least integer is NaT. Beside a None, the others would become floats.
    whole = pandas.Series([-(2**63) if each is None else each for each in nanos], dtype="int64")
    return whole.astype("datetime64[ns]").dt.tz_localize("UTC")


def _seen_time(key: str, value: Any) -> int:
    if isinstance(value, timedelta):
        return to_nanos(datetime.now(UTC) - value)
    nanos = to_nanos(value)
    # One such as 3600 was hardly meant as a time in 1970.
    if isinstance(value, Real) and 0 != nanos < 10**18:
        raise ValueError(f"`{key}` is {value!r}; give a datetime, or a timedelta for how long ago")
    return nanos


def _selection(names: Names, which: Selection) -> dict[str, Any]:
    if unknown := set(which) - set(Selection.__annotations__):
        raise TypeError(f"devices cannot be selected by {min(unknown)!r}")
    fields: dict[str, Any] = {key: value for key, value in which.items() if value is not None}
    for key in ("seen_since", "not_seen_since"):
        if key in fields:
            fields[f"{key}_unix_nano"] = _seen_time(key, fields.pop(key))
    if fields.get("pattern") == "":
        raise ValueError("`pattern` is empty; leave it out for all devices")
    if names is not None:
        fields["names"] = [to_name(name, "device") for name in ([names] if isinstance(names, str) else names)]
        if not fields["names"]:
            raise ValueError("`names` is empty; leave it out for all devices")
    return fields


def _gaps(responses: Sequence[Message], partial: bool) -> dict[str, Any]:
    """What the responses leave out, which is an error unless the caller will take a part."""
    absent = sorted({worker for response in responses for worker in response.absent_workers})
    unknown = list(getattr(responses[-1], "unknown", ()))
    if absent and not partial:
        message = f"the workers {absent} are away or catching up; `partial=True` gives the others' devices"
        raise UnavailableError(message, "UNAVAILABLE")
    if unknown and not partial:
        raise NotFoundError(f"the model has nothing of {unknown!r:.200}; `partial=True` gives the others", "NOT_FOUND")
    return {"absent_workers": absent, "unknown": unknown}


def _forecast_rows(results: Iterable[Result]) -> Iterator[tuple[Any, ...]]:
    for result in results:
        times = result.forecast_times_ns
        for target, forecast in result.forecast.items():
            steps = zip(forecast.value, forecast.lower, forecast.upper, *forecast.quantiles.values(), strict=True)
            for step, numbers in enumerate(steps):
                yield result.device, target, step + 1, times[step] if times else None, result.stale, numbers


def _forecast_frame(schema: Schema, results: Iterable[Result]) -> "pandas.DataFrame":
    import pandas

    rows = list(_forecast_rows(results))
    columns: dict[str, Any] = {}
    for at, (name, kind) in enumerate({"device": "string", "target": "string", "step": "int64"}.items()):
        columns[name] = pandas.Series([row[at] for row in rows], dtype=kind)
    columns["time"] = _times(row[3] for row in rows)
    for at, name in enumerate(["value", "lower", "upper", *(f"quantiles.{level}" for level in schema.quantiles)]):
        columns[name] = pandas.Series([row[5][at] if at < len(row[5]) else None for row in rows], dtype="float64")
    columns["stale"] = pandas.Series([row[4] for row in rows], dtype="bool")
    return pandas.DataFrame(columns)


class FleetCalls:
    """The part of `Client` that is about all of a model's devices."""

    _connection: Connection
    _model: str

    def devices(
        self,
        names: Names = None,
        *,
        order: Order = "name",
        reverse: bool = False,
        count: int | None = None,
        partial: bool = False,
        **which: Unpack[Selection],
    ) -> "pandas.DataFrame":
        """A row for each device. The frame's `attrs` have the `total` that are selected.

        Args:
            names: Up to 1,000 devices. By default all.
            order: Names rise, and by the others the largest comes first.
            count: The most to give. By default all.
            partial: Do not raise if a name is unknown or a cluster's worker is absent. They are then in `attrs`, as
                `unknown` and `absent_workers`.
            which: `pattern`, `search`, `with_incidents`, `seen_since` and `not_seen_since`.
        """
        import pandas

        pages = self._pages("ListDevices", _selection(names, which), order, reverse, count)
        rows = [summary for page in pages for summary in page.devices]
        columns = {
            "device": pandas.Series([row.device for row in rows], dtype="string"),
            "last_seen": _times(_given(row, "last_seen_unix_nano") for row in rows),
            "spacing_seconds": pandas.Series([row.spacing_nanos / 1e9 or None for row in rows], dtype="float64"),
            **{name: pandas.Series([_given(row, name) for row in rows], dtype="float64") for name in _FIGURES},
            "open_incidents": pandas.Series([row.open_incidents for row in rows], dtype="int64"),
        }
        frame = pandas.DataFrame(columns)
        frame.attrs.update(_gaps(pages, partial), total=pages[-1].total)
        return frame

    def forecasts(
        self,
        names: Names = None,
        *,
        order: Order = "name",
        reverse: bool = False,
        count: int | None = None,
        partial: bool = False,
        **which: Unpack[Selection],
    ) -> "pandas.DataFrame":
        """The devices' latest forecasts, with a row for each device, target and step.

        The arguments are as in `devices`. A model that does not forecast gives what `Results.to_frame` does.
        """
        pages = self._pages("GetForecasts", _selection(names, which), order, reverse, count)
        schema = read_schema(pages[-1].batch.schema)
        results = Results(result for page in pages for result in read_results(page.batch))
        frame = _forecast_frame(schema, results) if schema.task == "forecast" else results.to_frame()
        frame.attrs.update(_gaps(pages, partial), total=pages[-1].total)
        return frame

    def sum_forecasts(
        self,
        names: Names = None,
        *,
        step: timedelta | float | None = None,
        partial: bool = False,
        **which: Unpack[Selection],
    ) -> "pandas.DataFrame":
        """The sum of the devices' latest forecasts, with a row for each target and time.

        The column `devices` says how many count at that time. The frame's `attrs` have `devices`, `stale`,
        `left_out_count`, and in `left_out` the reasons for the first 100 of those.

        Args:
            step: Adds up by periods of this length, as a timedelta or seconds. By default, by exact times.
            partial: Do not raise if a device in `names` is left out, or a cluster's worker is absent.
        """
        import pandas

        seconds = step.total_seconds() if isinstance(step, timedelta) else step or 0
        query = {"model": self._model, "selection": _selection(names, which), "step_nanos": round(seconds * 1e9)}
        answer = self._connection.call("SumForecasts", **query)
        times, targets = answer.forecast_times_unix_nano[:], answer.schema.targets
        columns = {
            "target": pandas.Series([target for target in targets for _ in times], dtype="string"),
            "time": _times(times * len(targets)),
            "devices": pandas.Series(answer.counts[:], dtype="int64"),
            "value": pandas.Series(answer.forecast[:], dtype="float64"),
        }
        for name in ("lower", "upper", "independent_lower", "independent_upper"):
            columns[name] = pandas.Series(getattr(answer, name)[:], dtype="float64")
        frame = pandas.DataFrame(columns)
        frame.attrs.update({name: getattr(answer, name) for name in ("devices", "stale", "left_out_count")})
        frame.attrs["left_out"] = {each.device: each.reason for each in answer.left_out}
        frame.attrs["absent_workers"] = _gaps([answer], partial)["absent_workers"]
        if names is not None and answer.left_out_count and not partial:
            message = f"the sum lacks {frame.attrs['left_out']!r:.200}; `partial=True` gives that of the others"
            raise NotFoundError(message, "NOT_FOUND")
        return frame

    def inspect(self, device: str | int) -> Device:
        """One device's figures, latest result and last week."""
        response = self._connection.call("InspectDevice", model=self._model, device=to_name(device, "device"))
        summary = response.summary
        return Device(
            device=summary.device,
            last_seen=to_datetime(summary.last_seen_unix_nano) if summary.HasField("last_seen_unix_nano") else None,
            spacing=timedelta(microseconds=summary.spacing_nanos / 1000) or None,
            open_incidents=summary.open_incidents,
            latest=Result(read_schema(response.schema), response.latest) if response.HasField("latest") else None,
            _response=response,
            **{name: _given(summary, name) for name in _FIGURES},
        )

    def delete_device(self, device: str | int) -> None:
        """Forgets a device, and resolves its incidents. If it sends again, it is a new device."""
        request = message_class("DeleteDeviceRequest")(model=self._model, device=to_name(device, "device"))
        self._connection.call_once("DeleteDevice", request)

    def _pages(
        self, method: str, selection: dict[str, Any], order: Order, reverse: bool, count: int | None
    ) -> list[Message]:
        if order not in _ORDERS:
            raise ValueError(f"`order` is {order!r:.60}, and must be one of {', '.join(_ORDERS)}")
        if count is not None and operator.index(count) < 1:
            raise ValueError("`count` must be 1 or more; leave it out for all")
        query = {"model": self._model, "selection": selection, "order": _ORDERS[order], "reverse": reverse}
        pages, fetched, token = [], 0, ""
        while True:
            size = _LARGEST_PAGE if count is None else min(count - fetched, _LARGEST_PAGE)
            page = self._connection.call(method, page_size=size, page_token=token, **query)
            pages.append(page)
            fetched += len(page.devices if method == "ListDevices" else page.batch.results)
            if not (token := page.next_page_token) or fetched == count:
                return pages
