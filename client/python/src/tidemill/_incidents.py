"""A model's stored incidents, and the calls that act on them."""

import operator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal

from ._api import Message, enum_words, message_class
from ._connection import Connection
from ._times import to_datetime, to_nanos

_STATES = enum_words("IncidentState")
_LARGEST_PAGE = 1000


@dataclass(frozen=True)
class Remark:
    """Who did something, and why."""

    time: datetime
    by: str
    note: str


@dataclass(frozen=True)
class Incident:
    """An incident as it opened, and what has become of it. A field that does not apply is None."""

    id: str
    device: str  # empty for an outage of the whole fleet
    state: Literal["open", "resolved"]
    kind: str
    input: str
    time: datetime | None
    started: datetime | None
    value: float | None
    expected: float | None
    lower: float | None
    upper: float | None
    score: float | None
    forecast_time: datetime | None
    probability: float | None
    summary: str
    resolved: datetime | None
    resolution: str
    silenced: bool  # a silence has kept it from being delivered
    acknowledged: Remark | None
    marked_false: Remark | None


@dataclass(frozen=True)
class Silence:
    """A time for which some devices' new incidents are not delivered."""

    id: str
    devices: str
    ends: datetime
    added: Remark


def _read_remark(remark: Message) -> Remark:
    return Remark(to_datetime(remark.time_unix_nano), remark.by, remark.note)


def _read_silence(silence: Message) -> Silence:
    return Silence(silence.id, silence.devices, to_datetime(silence.ends_unix_nano), _read_remark(silence.added))


def _read_incident(incident: Message) -> Incident:
    def given(field: str, read: Any = float) -> Any:
        return read(getattr(incident, field)) if incident.HasField(field) else None

    fields = {name: getattr(incident, name) for name in ("id", "device", "kind", "input", "summary", "resolution")}
    fields |= {name: given(name) for name in ("value", "expected", "lower", "upper", "score", "probability")}
    fields |= {
        name: given(f"{name}_unix_nano", to_datetime) for name in ("time", "started", "forecast_time", "resolved")
    }
    fields |= {name: given(name, _read_remark) for name in ("acknowledged", "marked_false")}
    return Incident(state=_STATES[incident.state], silenced=incident.silenced, **fields)


def _id_of(thing: Incident | Silence | str) -> str:
    return thing if isinstance(thing, str) else thing.id


class IncidentCalls:
    """The part of `Client` that is about incidents."""

    _connection: Connection
    _model: str

    def incidents(
        self,
        *,
        id: str | None = None,
        pattern: str | None = None,
        state: Literal["open", "resolved"] | None = None,
        kind: str | None = None,
        unacknowledged: bool = False,
        since: Any = None,
        until: Any = None,
        count: int | None = None,
    ) -> list[Incident]:
        """The stored incidents that match, the latest first.

        Args:
            pattern: Only those of the devices whose names match it, as in `silence`.
            since: With `until`, bounds the incidents' `time`. Both take what `send` takes for a time.
            count: The most to give. By default all.
        """
        if state not in (None, "open", "resolved"):
            raise ValueError(f"`state` is {state!r:.60}, and must be 'open' or 'resolved'")
        if count is not None and operator.index(count) < 1:
            raise ValueError("`count` must be 1 or more; leave it out for all")
        query = {
            "model": self._model,
            "id": id,
            "devices": pattern,
            "state": state and f"INCIDENT_STATE_{state.upper()}",
            "kind": kind,
            "unacknowledged_only": unacknowledged,
            "since_unix_nano": None if since is None else to_nanos(since),
            "until_unix_nano": None if until is None else to_nanos(until),
        }
        found: list[Incident] = []
        token = ""
        while True:
            size = _LARGEST_PAGE if count is None else min(count - len(found), _LARGEST_PAGE)
            page = self._connection.call("ListIncidents", page_size=size, page_token=token, **query)
            found += map(_read_incident, page.incidents)
            if not (token := page.next_page_token) or len(found) == count:
                return found

    def acknowledge(self, incident: Incident | str, *, by: str = "", note: str = "") -> Incident:
        """Notes that somebody is dealing with an incident. It stays open, and keeps its first acknowledgement."""
        return self._remark_on("AcknowledgeIncident", incident, by, note)

    def mark_false(self, incident: Incident | str, *, by: str = "", note: str = "") -> Incident:
        """Resolves an incident as a false alarm, and makes similar ones less likely for its device."""
        return self._remark_on("MarkIncidentFalse", incident, by, note)

    def _remark_on(self, method: str, incident: Incident | str, by: str, note: str) -> Incident:
        response = self._connection.call(method, model=self._model, id=_id_of(incident), by=by, note=note)
        return _read_incident(response.incident)

    def silence(self, devices: str, duration: timedelta | float, *, by: str = "", note: str = "") -> Silence:
        """For a time, incidents that open on some devices are stored and not delivered.

        Args:
            devices: A pattern of names, as in a shell. An outage of the whole fleet goes by "_fleet".
            duration: A timedelta, or seconds.
        """
        seconds = duration.total_seconds() if isinstance(duration, timedelta) else duration
        make = message_class("AddSilenceRequest")
        request = make(model=self._model, devices=devices, seconds=seconds, by=by, note=note)
        return _read_silence(self._connection.call_once("AddSilence", request).silence)

    def silences(self) -> list[Silence]:
        """Those that have not ended, with the first to end first."""
        return [_read_silence(each) for each in self._connection.call("ListSilences", model=self._model).silences]

    def unsilence(self, silence: Silence | str) -> Silence:
        """Ends a silence now. The incidents that it held back are delivered if they are still open."""
        request = message_class("EndSilenceRequest")(model=self._model, id=_id_of(silence))
        return _read_silence(self._connection.call_once("EndSilence", request).silence)
