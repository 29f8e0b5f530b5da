"""A time or a device that the data hold under a name of their own, and that the caller has not pointed out."""

import re
import time as clock
import warnings
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any
from zoneinfo import ZoneInfo

from ._times import to_datetime, to_nanos
from ._values import is_a, is_missing, to_name

# These say when the reading was taken. Any other, such as "calibrated", may hold the time of something else.
_READING_TIME = re.compile(
    r"t|ts|tst|when|date|(date|unix|epoch|event|sample|reading|utc)?(time|timestamp|ts|epoch)(utc|s|ms|us|ns)?"
    r"|(measured|observed|recorded|sampled|logged|taken|created)at"
)
_ANY_TIME = re.compile(r"time|date|stamp|seen|[a-z](At|Ts)$|_(at|ts)$")
_DATE = re.compile(r"\s*\d{1,4}([-/.])\d{1,2}\1\d{2,4}(?![\d.])")
_OFFSET = re.compile(r"\d:?\d\d(:?\d\d)?([.,]\d+)?\s*(Z|[+-]\d\d(:?\d\d)?)\s*$")
_ABSENT = object()
_YEAR = 365 * 86400 * 10**9


def loosely(name: Any) -> str:
    return str(name).lower().replace(" ", "").replace("_", "")


def is_date_text(value: Any) -> bool:
    return isinstance(value, str) and _DATE.match(value) is not None


@dataclass(frozen=True)
class SourceKeys:
    """What the model's source says of its messages. A service that does not tell gives the defaults."""

    device: tuple[str, ...] = ()
    time: tuple[str, ...] = ()
    time_zone: str = ""
    own_time_format: bool = False

    def device_of(self, reading: Mapping[Any, Any]) -> str | None:
        """None unless the reading has all of the source's keys. Empty if one of them has no value."""
        if not has_all(reading, self.device):
            return None
        parts = [to_name(_pick(reading, key), key) for key in self.device]
        return "/".join(parts) if all(parts) else ""

    def has_time(self, reading: Mapping[Any, Any]) -> bool:
        return has_all(reading, self.time)

    def time_keys(self, reading: Mapping[Any, Any], used: Container[Any]) -> tuple[Any, ...]:
        """Where the reading has its time, if anywhere. One that only may be it gives a warning."""
        if self.has_time(reading):
            return self.time
        unused = {name: value for name, value in reading.items() if name not in used and not is_missing(value)}
        named = [name for name in unused if _READING_TIME.fullmatch(loosely(name)) and _is_moment(unused[name])]
        if not named:
            _warn_of_times(unused)
            return ()
        values = [unused[name] for name in named]
        if not all(_is_readable(value) and not _is_day(value) for value in values) or (
            len({to_nanos(value) // 10**9 for value in values}) > 1
        ):
            raise ValueError(f"is {named[0]!r} the time? Pass it as `time`, name it in `fields`, or leave it out")
        return (named[0],)

    def time_of(self, reading: Mapping[Any, Any], keys: tuple[Any, ...]) -> Any:
        values = [_pick(reading, key) for key in keys]
        if any(map(is_missing, values)):
            raise ValueError("its time is missing")
        value = values[0] if len(values) == 1 else " ".join(map(str, values))
        if self.own_time_format and not (_is_moment(value) and _is_readable(value)):
            raise ValueError(
                f"{keys[0]!r} has the time {value!r:.60}, and the client does not apply the source's `time_format` or "
                "`time_unit`: pass it as a datetime in `time`"
            )
        if self.time_zone in ("", "UTC") or not _is_local(value):
            return value
        nanos = to_nanos(value)
        offset = ZoneInfo(self.time_zone).utcoffset(to_datetime(nanos).replace(tzinfo=None))
        return to_datetime(nanos) - offset if offset else value


def _pick(reading: Mapping[Any, Any], key: Any) -> Any:
    """`key` may be a JSON pointer."""
    if key in reading or not str(key).startswith("/"):
        return reading.get(key, _ABSENT)
    found: Any = reading
    for part in key[1:].split("/"):
        part = part.replace("~1", "/").replace("~0", "~")
        if isinstance(found, list) and part.isdecimal() and int(part) < len(found):
            found = found[int(part)]
        else:
            found = found.get(part, _ABSENT) if isinstance(found, Mapping) else _ABSENT
    return found


def has_all(reading: Mapping[Any, Any], keys: Iterable[str]) -> bool:
    return bool(keys) and all(_pick(reading, key) is not _ABSENT for key in keys)


def _is_readable(value: Any) -> bool:
    try:
        to_nanos(value)
    except ValueError:
        return False
    return True


def _is_dated(value: Any) -> bool:
    return isinstance(value, date) or is_date_text(value) or is_a(value, "numpy", "datetime64")


def _is_moment(value: Any) -> bool:
    """A number must mean a time from 2001 to next year, or any count would do."""
    return _is_dated(value) or (_is_readable(value) and 10**18 < to_nanos(value) < clock.time_ns() + _YEAR)


def _is_day(value: Any) -> bool:
    """With no time of day, which another key may hold."""
    return type(value) is date or (is_date_text(value) and len(value.strip()) <= 10)


def _is_local(value: Any) -> bool:
    if isinstance(value, datetime):
        return value.utcoffset() is None
    return _is_day(value) or (_is_dated(value) and not (isinstance(value, str) and _OFFSET.search(value)))


def _warn_of_times(unused: Mapping[Any, Any]) -> None:
    for name, value in unused.items():
        if (
            _is_dated(value)
            or loosely(name) in ("ts", "timestamp")
            or (_ANY_TIME.search(str(name)) and _is_moment(value))
        ):
            warnings.warn(
                f"{name!r} looks like a time, but the time of arrival is used: if it says when the reading was taken, "
                "pass it as `time` or name it in `fields`, and otherwise leave it out",
                stacklevel=2,
            )
