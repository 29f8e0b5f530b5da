"""Tables of values known ahead, as the API's rows."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ._encoder import checked_name, convert_rows
from ._results import Schema
from ._rows import Key, Row, RowReader, Table
from ._times import to_nanos
from ._values import is_missing, to_number

# The service's limits, for each column.
_MAX_FOR_DEVICE = 16384
_MAX_FOR_FLEET = 2**20


class _SomeColumns(RowReader):
    """A table needs only one of the columns. Its device and time may have their own names, whatever `fields` says."""

    def _respelt(self, data: Mapping[Any, Any], row: Row, stated: Row) -> Row:
        plain = {key: name for key, name in ((Key.TIME, "time"), (Key.DEVICE, "device")) if name not in self._known}
        found = {key: data[name] for key, name in plain.items() if name in data and key not in row}
        return found | super()._respelt(data, row | found, stated)

    def _may_be_time(self, name: Any, column: Any) -> bool:
        return name != "issued" and super()._may_be_time(name, column)

    def _check_headings(self, names: list[Any]) -> None:
        if not any(name in names for name in self._needed):
            raise ValueError(f"there is none of the columns {self._needed} among {names!r:.200}")
        super()._check_headings([*names, *(name for name in self._needed if name not in names)])


def read_known(
    schema: Schema, fields: Mapping[str, str], table: Table, columns: Sequence[str] | None, **given: Any
) -> list[dict[str, Any]]:
    """The rows that have a value, each after those that it replaces."""
    names = schema.known_ahead
    if not names:
        raise ValueError(f"the model {schema.model!r} has no `known_ahead`")
    issued = [] if "issued" in names else ["issued"]
    reader = _SomeColumns(names, issued, fields, insist=())

    def read(row: Row) -> tuple[float, dict[str, Any]]:
        if is_missing(row.get(Key.TIME)):
            raise ValueError("its time is missing")
        made = {
            "device": checked_name(row.get(Key.DEVICE), "device"),
            "time_unix_nano": to_nanos(row[Key.TIME]),
            "values": [to_number(row.get(name), name) for name in names],
        }
        return to_nanos(row["issued"]) if issued and not is_missing(row.get("issued")) else -math.inf, made

    dated = sorted(convert_rows(reader.many(table, columns, **given), read), key=lambda each: each[0])
    rows = [row for _, row in dated if any(map(math.isfinite, row["values"]))]
    if dated and not rows:
        raise ValueError(f"no row has a number for {list(names)}")
    return rows


def check_room(schema: Schema, rows: list[dict[str, Any]]) -> None:
    """Refuses a table of which a model would take some rows and reject the rest."""
    for column, name in enumerate(schema.known_ahead if len(rows) > _MAX_FOR_DEVICE else ()):
        stated = {(row["device"], row["time_unix_nano"]) for row in rows if math.isfinite(row["values"][column])}
        for device, count in Counter(device for device, _ in stated).items():
            if count > (most := _MAX_FOR_DEVICE if device else _MAX_FOR_FLEET):
                whose = f"device {device!r}" if device else "the fleet"
                raise ValueError(f"{whose} has {name!r} at {count} times, and a model keeps {most}; nothing was sent")


def what_if_rows(rows: list[dict[str, Any]], device: str) -> list[dict[str, Any]]:
    """The fleet's, and then those of `device`."""
    chosen = [row for whose in ("", device) for row in rows if row["device"] == whose]
    if not chosen:
        raise ValueError(f"`what_if` has no rows of {device!r}" if rows else "`what_if` has no rows")
    return chosen
