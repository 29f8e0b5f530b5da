"""Tables of values known ahead, as the API's rows."""

import math
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from ._encoder import checked_name, convert_rows
from ._own_keys import loosely
from ._results import Schema
from ._rows import Key, Row, RowReader, Table, _listed
from ._times import to_nanos
from ._values import is_a, is_missing, to_number

# The service's limits, for each column.
_MAX_FOR_DEVICE = 16384
_MAX_FOR_FLEET = 2**20
_MEANS_MISSING = ("", "na", "n/a", "nan", "null", "none", "-", "unavailable", "unknown")
_NAMING_ADVICE = "A device goes under 'device', and a time of issue under 'issued'"

_Issued = tuple[float, dict[str, Any]]  # when a row became known, and the row


class _SomeColumns(RowReader):
    """Reads one table, which needs only one of the columns.

    Its device and time may have their own names, whatever `fields` says. As in a file, a name that is not there to the
    letter is the one that differs only in letter case, spaces and underscores.
    """

    def __init__(self, required: Sequence[str], optional: Sequence[str], fields: Mapping[str, str]) -> None:
        super().__init__(required, optional, fields, insist=())
        self._plain = {
            key: name for key, name in ((Key.TIME, "time"), (Key.DEVICE, "device")) if name not in self._known
        }
        self._wanted = {source for key, source in self._sources.items() if key is not Key.ID} | {*self._plain.values()}
        self._spellings: dict[tuple[Any, ...], list[Any]] = {}
        self.headings: dict[Any, bool] = {}  # those met so far, and whether each is used

    def _spelt(self, names: Iterable[Any]) -> list[Any]:
        given = tuple(names)
        if given not in self._spellings:
            spelt = list(given)
            for wanted in sorted(self._wanted.difference(given)):
                alike = [name for name in spelt if name not in self._wanted and loosely(name) == loosely(wanted)]
                if len(alike) > 1:
                    raise ValueError(f"is {alike[0]!r} or {alike[1]!r} the {wanted}? Rename or drop one")
                if alike:
                    spelt[spelt.index(alike[0])] = wanted
            self._spellings[given] = spelt
        return self._spellings[given]

    def _renamed(self, reading: Mapping[Any, Any]) -> Mapping[Any, Any]:
        spelt = self._spelt(reading)
        for given, name in zip(reading, spelt, strict=True):
            self.headings[given] = name in self._wanted or name == "Index"  # that of `itertuples`
        return dict(zip(spelt, reading.values(), strict=True))

    def _from_columns(self, found: list[tuple[Any, Any]], stated: Row) -> tuple[int, Iterator[Row]]:
        spelt = self._spelt(name for name, _ in found)
        timed = any(name in spelt for name in (self._sources.get(Key.TIME), "time") if name is not None)
        for (given, column), name in zip(found, spelt, strict=True):
            index = is_a(column, "pandas", "Index")
            if not (index and name is None and column.dtype.kind in "iu"):  # the rows' numbers
                used = name in self._wanted or (index and not timed and self._may_be_time(name, column))
                self.headings["the index" if given is None else given] = used
        return super()._from_columns([(name, column) for name, (_, column) in zip(spelt, found, strict=True)], stated)

    def _respelt(self, data: Mapping[Any, Any], row: Row, stated: Row) -> Row:
        return {key: data[name] for key, name in self._plain.items() if name in data and key not in row}

    def _may_be_time(self, name: Any, column: Any) -> bool:
        return name != "issued" and super()._may_be_time(name, column)

    def _check_headings(self, names: list[Any]) -> None:
        names = self._spelt(names)
        if not any(name in names for name in self._needed):
            raise ValueError(f"there is none of the columns {self._needed} among {names!r:.200}")
        super()._check_headings([*names, *(name for name in self._needed if name not in names)])


def _number(value: Any, name: str) -> float:
    number = to_number(value, name)
    if math.isnan(number) and isinstance(value, str) and value.strip().lower() not in _MEANS_MISSING:
        raise ValueError(f"{name!r} is {value!r:.60}, which is not a number")
    return number


def read_known(
    schema: Schema,
    fields: Mapping[str, str],
    table: Table,
    columns: Sequence[str] | None,
    device: Any = None,
    time: Any = None,
) -> list[dict[str, Any]]:
    """The rows that have a value, each after those that it replaces.

    One `device` takes the rows that have none, and other devices' rows are left out. Several are one for each row.
    """
    names = schema.known_ahead
    if not names:
        raise ValueError(f"the model {schema.model!r} has no `known_ahead`")
    issued = [] if "issued" in names else ["issued"]
    reader = _SomeColumns(names, issued, fields)

    def read(row: Row) -> _Issued:
        if is_missing(row.get(Key.TIME)):
            raise ValueError("its time is missing")
        made = {
            "device": checked_name(row.get(Key.DEVICE), "device"),
            "time_unix_nano": to_nanos(row[Key.TIME]),
            "values": [_number(row.get(name), name) for name in names],
        }
        return to_nanos(row["issued"]) if issued and not is_missing(row.get("issued")) else -math.inf, made

    dated = convert_rows(reader.many(table, columns, time=time), read)
    if isinstance(device, str) and device in reader.headings:
        raise ValueError(f"device={device!r} takes values, not a column's name: pass the column itself")
    several = isinstance(device, Iterable) and not isinstance(device, str)
    if several:
        _name_devices(dated, _listed(device))
    if unused := [name for name, used in reader.headings.items() if not used]:
        warnings.warn(f"{unused!r:.200} is not used: the model takes {list(names)}. {_NAMING_ADVICE}", stacklevel=3)

    usable = [each for each in dated if any(map(math.isfinite, each[1]["values"]))]
    if dated and not usable:
        raise ValueError(f"no row has a number for {list(names)}")
    usable.sort(key=lambda each: each[0])
    only = "" if several else checked_name(device, "device")
    if only:
        usable = [each for whose in ("", only) for each in usable if each[1]["device"] == whose]
        if dated and not usable:
            raise ValueError(f"there are no rows of {only!r}")
    _check_agree(names, usable)
    return [row | {"device": only} if only else row for _, row in usable]


def _name_devices(dated: list[_Issued], devices: list[Any]) -> None:
    if len(devices) != len(dated):
        raise ValueError(f"`device` has {len(devices)} values for {len(dated)} rows")
    for number, ((_, row), device) in enumerate(zip(dated, devices, strict=True)):
        name = checked_name(device, "device")
        if name and row["device"] not in ("", name):
            raise ValueError(f"row {number} is of {row['device']!r}, but `device` says {name!r}; nothing was sent")
        row["device"] = name or row["device"]


def _check_agree(names: Sequence[str], dated: list[_Issued]) -> None:
    """Two values for one device, time and issue are most often two devices', under a column that is not read."""
    for column, name in enumerate(names):
        stated: dict[tuple[str, int, float], float] = {}
        for issued, row in dated:
            device, time, value = row["device"], row["time_unix_nano"], row["values"][column]
            if math.isfinite(value) and (earlier := stated.setdefault((device, time, issued), value)) != value:
                raise ValueError(
                    f"two rows {f'of {device!r}' if device else 'with no device'} give {name!r} as {earlier} and "
                    f"{value} for {datetime.fromtimestamp(time / 1e9, UTC)}, so nothing was sent. {_NAMING_ADVICE}"
                )


def check_room(schema: Schema, rows: list[dict[str, Any]]) -> None:
    """Refuses a table of which a model would take some rows and reject the rest."""
    for column, name in enumerate(schema.known_ahead if len(rows) > _MAX_FOR_DEVICE else ()):
        stated = {(row["device"], row["time_unix_nano"]) for row in rows if math.isfinite(row["values"][column])}
        for device, count in Counter(device for device, _ in stated).items():
            if count > (most := _MAX_FOR_DEVICE if device else _MAX_FOR_FLEET):
                whose = f"device {device!r}" if device else "the fleet"
                raise ValueError(f"{whose} has {name!r} at {count} times, and a model keeps {most}; nothing was sent")
