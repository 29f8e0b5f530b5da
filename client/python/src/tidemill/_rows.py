"""Dicts, sequences, NumPy arrays and pandas objects as rows: dicts under the names that the model uses."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence, Sized
from datetime import datetime
from typing import Any, TypeAlias

from ._own_keys import SourceKeys, has_all, is_date_text, loosely
from ._values import is_a

Row: TypeAlias = dict[Any, Any]
# A dict, a named tuple, a pandas Series, or values in the order of the columns.
Reading: TypeAlias = Mapping[str, Any] | Iterable[Any]
# A pandas frame, a NumPy array, a dict of columns, or any number of readings.
Table: TypeAlias = Mapping[str, Any] | Iterable[Any]

IDENTITY = ("device", "time", "id")
_TIME_NAMES = ("timestamp", "datetime", "date", "ts")


class Key:
    """Where a row holds what is not a column of the model, whatever those are called."""

    DEVICE, TIME, ID, LABEL, WINDOW = (object() for _ in range(5))


_KEYS = {"device": Key.DEVICE, "time": Key.TIME, "id": Key.ID, "label": Key.LABEL}


def keyed(arguments: Mapping[str, Any]) -> Row:
    return {_KEYS[name]: value for name, value in arguments.items() if value is not None}


def _lacks(key: object, row: Row, stated: Row) -> bool:
    return key not in row and key not in stated


class RowReader:
    """Thread-safe. A table must have all of `required`, and a single reading at least one of them.

    Both must have those of `insist` (device, time, id) for which `fields` names a key. With `own`, a device or a time
    that is not found otherwise is looked for under the data's own names.
    """

    def __init__(
        self,
        required: Sequence[str],
        optional: Sequence[str],
        fields: Mapping[str, str],
        insist: Sequence[str],
        own: SourceKeys | None = None,
    ) -> None:
        names = [*required, *optional]
        self._sources: dict[Any, str] = {name: fields.get(name, name) for name in names}
        for name in IDENTITY:
            if name in fields or name not in names:
                self._sources[_KEYS[name]] = fields.get(name, name)
        self._known = set(self._sources.values())
        self._needed = [self._sources[name] for name in required]
        self._named = {_KEYS[name]: fields[name] for name in insist if name in fields}
        self._own = own
        # Such as ("site", "device") or ("Time",), which the plain name would find too, but read in part or as UTC.
        self._own_first = {
            _KEYS[name]: keys
            for name, keys in ((("device", own.device), ("time", own.time)) if own else ())
            if name not in fields and keys != (name,) and name in map(loosely, keys)
        }
        # Taken for the sample's id too, it would make all of a device's samples but the first duplicates.
        if own and "id" in own.device and "id" not in fields:
            self._sources.pop(Key.ID, None)

    def one(self, reading: Reading, columns: Sequence[str] | None, **given: Any) -> Row:
        """What is `given` (device, time, id, label) comes before what the reading holds."""
        stated = keyed(given)
        return self._row(reading, columns, stated) | stated

    def many(self, table: Table, columns: Sequence[str] | None, **given: Any) -> Iterator[Row]:
        """Each of `given` is one value for all rows, or has one for each."""
        stated = keyed(given)
        found = _columns_of(table)
        rows: Iterator[Row]
        if found is None:
            if isinstance(table, str | bytes):
                raise ValueError("the data is text: parse it first")
            readings = self._cells(table)
            count, rows = len(readings), (self._row(reading, columns, stated) for reading in readings)
            first = readings[0] if readings else None
            headings: Any = first if isinstance(first, Mapping) else columns or ()
        else:
            if columns is not None:
                raise ValueError("the data names its own columns: rename them, or use `fields`")
            count, rows = self._from_columns(found, stated)
            headings = dict(found)

        each: dict[Any, list[Any]] = {}
        for name, value in given.items():
            if isinstance(value, str) and value in headings:
                raise ValueError(f"{name}={value!r} takes values, not a column's name: pass the column itself")
            if isinstance(value, Iterable) and not isinstance(value, str):
                each[_KEYS[name]] = values = _listed(value)
                if len(values) != count:
                    raise ValueError(f"`{name}` has {len(values)} values for {count} rows")
            elif name == "id" and value is not None and count > 1:
                raise ValueError("`id` must have one value for each row, or all but the first would be duplicates")
        for number, row in enumerate(rows):
            row.update(stated)
            for key, values in each.items():
                row[key] = values[number]
            yield row

    def _cells(self, values: Any) -> list[Any]:
        return _listed(values)

    def _row(self, reading: Any, columns: Sequence[str] | None, stated: Row) -> Row:
        moment = None
        if not isinstance(reading, Mapping):
            if is_a(reading, "pandas", "Series"):
                moment, reading = reading.name, dict(reading.items())
            elif hasattr(reading, "_asdict"):
                moment, reading = getattr(reading, "Index", None), reading._asdict()
            else:
                reading = self._name_values(reading, columns)
        reading = self._renamed(reading)
        if not any(source in reading for source in self._needed) and not self._has_window(reading):
            raise ValueError(f"it has none of {self._needed!r:.200}, but {list(reading)!r:.200}")
        row = {key: reading[source] for key, source in self._sources.items() if source in reading}
        if len(row) < len(reading):
            row |= self._respelt(reading, row, stated)
        # A frame's row, with its index.
        if isinstance(moment, datetime) or is_a(moment, "pandas", "Period") or is_date_text(moment):
            row.setdefault(Key.TIME, moment)
        self._check_named(row, stated)
        if own := self._own:
            self._leave_to_own(row, reading)
            if _lacks(Key.DEVICE, row, stated) and (device := own.device_of(reading)) is not None:
                row[Key.DEVICE] = device
            if _lacks(Key.TIME, row, stated) and (keys := own.time_keys(reading, self._known)):
                row[Key.TIME] = own.time_of(reading, keys)
        return row

    def _leave_to_own(self, row: Row, reading: Mapping[Any, Any]) -> None:
        for key, keys in self._own_first.items():
            if has_all(reading, keys):
                row.pop(key, None)

    def _renamed(self, reading: Mapping[Any, Any]) -> Mapping[Any, Any]:
        return reading

    def _has_window(self, names: Container[Any]) -> bool:
        return Key.WINDOW in self._sources and self._sources[Key.WINDOW] in names

    def _respelt(self, data: Mapping[Any, Any], row: Row, stated: Row) -> Row:
        """The time and the device that `data` has only in another letter case, or with other spaces or underscores."""
        found: Row = {}
        for key in (Key.TIME, Key.DEVICE):
            if key in row or key in stated or key not in self._sources:
                continue
            wanted = loosely(self._sources[key])
            alike = [name for name in data if name not in self._known and loosely(name) == wanted]
            if len(alike) > 1:
                raise ValueError(f"is {alike[0]!r} or {alike[1]!r} the {self._sources[key]}? Name one in `fields`")
            if alike:
                found[key] = data[alike[0]]
        return found

    def _may_be_time(self, name: Any, column: Any) -> bool:
        if _holds_times(column):
            return True
        if name in self._known:
            return False
        return loosely(name) in _TIME_NAMES or (is_a(column, "pandas", "Index") and any(map(is_date_text, column[:1])))

    def _name_values(self, values: Any, columns: Sequence[str] | None) -> Mapping[str, Any]:
        if isinstance(values, str | bytes):
            raise ValueError("it is text: parse it first")
        if is_a(values, "numpy", "void"):
            return {name: values[name] for name in values.dtype.names}
        if is_a(values, "numpy", "ndarray"):
            values = _listed(values)
        elif not isinstance(values, Iterable):
            values = [values]
        elif not isinstance(values, Sequence):
            raise ValueError(f"it is a {type(values).__name__}, and must be a dict, a list, an array or a Series")
        names = self._needed if columns is None else list(columns)
        if len(values) != len(names):
            raise ValueError(f"it has {len(values)} values for the columns {names}")
        if columns is not None:
            self._check_headings(names)
        return dict(zip(names, values, strict=True))

    def _from_columns(self, found: list[tuple[Any, Any]], stated: Row) -> tuple[int, Iterator[Row]]:
        self._check_headings([name for name, _ in found])
        by_name = dict(found)
        picked = {key: by_name[source] for key, source in self._sources.items() if source in by_name}
        picked |= self._respelt(by_name, picked, stated)
        if Key.TIME not in picked and Key.TIME not in stated and Key.TIME not in self._named:
            times = [(name, column) for name, column in found if self._may_be_time(name, column)]
            if index := [column for _, column in times if is_a(column, "pandas", "Index")]:
                picked[Key.TIME] = index[0]
            elif times and not (self._own and self._own.has_time(_first_cells(by_name))):
                raise ValueError(f"is the column {times[0][0]!r} the time? Pass it as `time`, or leave it out")
        self._check_named(picked, stated)
        picked |= self._own_columns(by_name, picked, stated)
        for key, column in picked.items():
            if isinstance(column, str | Mapping) or not isinstance(column, Iterable):
                raise ValueError(f"{self._sources[key]!r} is not a column of values; one reading goes to `send`")
        lists = [self._cells(column) for column in picked.values()]
        if len(lengths := {len(each) for each in lists}) > 1:
            raise ValueError(f"the columns differ in length: {sorted(lengths)}")
        return lengths.pop(), (dict(zip(picked, values, strict=True)) for values in zip(*lists, strict=True))

    def _own_columns(self, columns: Mapping[Any, Any], picked: Row, stated: Row) -> Row:
        found: Row = {}
        if own := self._own:
            first = _first_cells(columns)
            self._leave_to_own(picked, first)
            if _lacks(Key.DEVICE, picked, stated) and own.device_of(first) is not None:
                found[Key.DEVICE] = [own.device_of(reading) for reading in _as_readings(columns, own.device)]
            if _lacks(Key.TIME, picked, stated) and (keys := own.time_keys(first, self._known)):
                found[Key.TIME] = [own.time_of(reading, keys) for reading in _as_readings(columns, keys)]
        return found

    def _check_headings(self, names: list[Any]) -> None:
        unique = set(names)
        if absent := [name for name in self._needed if name not in unique]:
            raise ValueError(f"there is no column {absent[0]!r} among {names!r:.200}")
        if len(unique) < len(names) and (twice := [name for name in self._sources.values() if names.count(name) > 1]):
            raise ValueError(f"there are two columns {twice[0]!r}")

    def _check_named(self, row: Row, stated: Row) -> None:
        for key, source in self._named.items():
            if key not in row and key not in stated:
                raise ValueError(f"there is no {source!r}, which `fields` names")


class SequenceReader(RowReader):
    """Also takes a bare sequence as a reading, and puts it under `whole`: a column's name, or Key.WINDOW."""

    def __init__(
        self,
        whole: Any,
        inputs: Sequence[str],
        categories: Sequence[str],
        optional: Sequence[str],
        fields: Mapping[str, str],
        insist: Sequence[str],
        own: SourceKeys | None = None,
    ) -> None:
        super().__init__([*inputs, *categories], optional, fields, insist, own)
        self._whole = whole
        self._inputs = [self._sources[name] for name in inputs]
        if whole is Key.WINDOW and "window" not in (*inputs, *categories, *optional):
            self._sources[whole] = fields.get("window", "window")
            self._known.add(self._sources[whole])

    def many(self, table: Table, columns: Sequence[str] | None, **given: Any) -> Iterator[Row]:
        if is_a(table, "pandas", "Series"):
            table = table.rename(self._sources.get(self._whole))  # type: ignore[union-attr]
        return super().many(table, columns, **given)

    def _cells(self, values: Any) -> list[Any]:
        return list(values) if is_a(values, "numpy", "ndarray") and values.ndim > 1 else _listed(values)

    def _row(self, reading: Any, columns: Sequence[str] | None, stated: Row) -> Row:
        window = self._whole is Key.WINDOW
        if window and is_a(reading, "pandas", "DataFrame"):
            self._check_inputs(list(reading.columns))
            reading = reading[self._inputs].to_numpy()
        elif window and columns is not None and not isinstance(reading, Mapping):
            self._check_inputs(list(columns))
            steps = reading.T if is_a(reading, "numpy", "ndarray") else list(zip(*reading, strict=True))
            return super()._row(steps, columns, stated)
        elif columns is not None or self._has_names(reading):
            return super()._row(reading, columns, stated)
        self._check_named({}, stated)
        return {self._whole: reading}

    def _has_names(self, reading: Any) -> bool:
        if is_a(reading, "pandas", "Series"):
            return any(name in self._known for name in reading.index)
        return isinstance(reading, Mapping) or hasattr(reading, "_asdict") or is_a(reading, "numpy", "void")

    def _check_inputs(self, names: list[Any]) -> None:
        unique = set(names)
        if absent := [name for name in self._inputs if name not in unique]:
            raise ValueError(f"there is no column {absent[0]!r} among {names!r:.200}")

    def _check_headings(self, names: list[Any]) -> None:
        super()._check_headings([*names, *(set(self._inputs) - set(names))] if self._has_window(names) else names)


def _columns_of(table: Any) -> list[tuple[Any, Any]] | None:
    """Each name and column, a frame's index included; or None if the table is made of rows."""
    if is_a(table, "pandas", "Series"):
        table = table.to_frame()
    if is_a(table, "pandas", "DataFrame"):
        levels = [table.index.get_level_values(level) for level in range(table.index.nlevels)]
        return [*((level.name, level) for level in levels if level.name not in table.columns), *table.items()]
    if isinstance(table, Mapping):
        return list(table.items())
    if names := getattr(_dtype(table), "names", None):
        return [(name, table[name]) for name in names]
    return None


def _first_cells(columns: Mapping[Any, Any]) -> dict[Any, Any]:
    lists = {name: each for name, each in columns.items() if isinstance(each, Iterable) and isinstance(each, Sized)}
    return {name: next(iter(column), None) for name, column in lists.items() if not isinstance(column, str)}


def _as_readings(columns: Mapping[Any, Any], keys: Sequence[Any]) -> list[dict[Any, Any]]:
    """With only the columns that `keys`, which may be JSON pointers, lead to."""
    names = [key if key in columns else key.split("/")[1] for key in keys]
    return [dict(zip(names, cells, strict=True)) for cells in zip(*(_listed(columns[n]) for n in names), strict=True)]


def _holds_times(column: Any) -> bool:
    return getattr(_dtype(column), "kind", "") == "M" or is_a(_dtype(column), "pandas", "PeriodDtype")


def _dtype(values: Any) -> Any:
    return getattr(values, "dtype", None)


def _listed(values: Any) -> list[Any]:
    if is_a(values, "pandas", "DataFrame"):
        return list(values.to_dict("records"))
    # `tolist` is much the faster, but strips NumPy's times of their unit.
    return list(values.tolist() if getattr(_dtype(values), "kind", "M") not in "Mm" else values)
