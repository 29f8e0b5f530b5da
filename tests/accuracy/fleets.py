"""Fleets on a regular grid, the moments from which their day-ahead forecasts are scored, and the score."""

import csv
import gzip
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

AGES = ("settled", "young")
LEVELS = (0.1, 0.5, 0.9)
GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples spread evenly, and fall at all times of day


class Case(NamedTuple):
    """A forecast to be made once the device's row `origin`, counted from 0, has arrived."""

    device: str
    target: str
    origin: int


class Score(NamedTuple):
    """Each over the absolute error of the same time yesterday."""

    error: float  # absolute, of the median
    loss: float  # twice the mean pinball loss at LEVELS

    def __str__(self) -> str:
        return f"{self.error:.3f} / {self.loss:.3f}"


Forecast = Sequence[Sequence[float]]  # [LEVELS, steps]
Forecasts = Mapping[Case, Forecast]


@dataclass(frozen=True)
class Layout:
    day: int  # rows a day, which is the horizon
    zone: str = "UTC"
    known: tuple[str, ...] = ()  # the columns that are known ahead; the others are targets


FLEETS = {
    "water": Layout(24, "Europe/Rome"),
    "cloud": Layout(288),
    "homes": Layout(24),
    "roofs": Layout(24),
    "transformer": Layout(96),
    "grid": Layout(48, "Australia/Melbourne", ("temp", "holiday")),
    "rentals": Layout(24, known=("temp", "hum", "holiday", "rain")),
    "solar": Layout(24, known=("sun", "cloud")),
}


@dataclass(frozen=True)
class Fleet:
    name: str
    layout: Layout
    devices: list[str]
    targets: list[str]
    times: list[str]
    series: dict[tuple[str, str], list[float | None]]  # by device and column, with a value for each time

    @staticmethod
    def read(path: Path, layout: Layout, days: int | None = None) -> "Fleet":
        """The score counts in rows, so a file that is off its grid is refused."""
        with gzip.open(path, "rt", newline="", encoding="utf-8-sig") as file:
            header, *rows = (row for row in csv.reader(file) if row)
        if header[:2] != ["device", "time"] or not set(layout.known) < set(header[2:]):
            raise ValueError(
                f"{path} must have the columns {', '.join(['device', 'time', *layout.known])} and a target"
            )
        devices = list(dict.fromkeys(row[0] for row in rows))
        if len(rows) < 16 * layout.day * max(1, len(devices)):
            raise ValueError(f"{path} has less than 16 days")
        rows = rows[: days * layout.day * len(devices)] if days else rows
        times = [row[1] for row in rows[:: len(devices)]]
        instants = [datetime.fromisoformat(time) for time in times]
        if any(instant.tzinfo is None for instant in instants):
            raise ValueError(f"the times of {path} must have an offset, such as Z")
        steps = {later - earlier for earlier, later in pairwise(instants)}
        in_turn = [row[:2] for row in rows] == [[device, time] for time in times for device in devices]
        if steps != {timedelta(days=1) / layout.day} or not in_turn or any(len(row) != len(header) for row in rows):
            raise ValueError(f"{path} must have a whole row for each device in turn, {layout.day} times a day")
        series = {
            (device, column): [float(row[place]) if row[place] else None for row in rows[turn :: len(devices)]]
            for turn, device in enumerate(devices)
            for place, column in enumerate(header[2:], 2)
        }
        targets = [column for column in header[2:] if column not in layout.known]
        return Fleet(path.name.partition(".")[0], layout, devices, targets, times, series)

    def rows(self, columns: Sequence[str]) -> Iterator[dict[str, str | float | None]]:
        for place, time in enumerate(self.times):
            for device in self.devices:
                yield {"device": device, "time": time} | {name: self.series[device, name][place] for name in columns}

    def cases(self, age: str) -> list[Case]:
        """`young` is from day 3 to day 14, and `settled` the second half. There are at most two origins a day."""
        day, length = self.layout.day, len(self.times)
        first, last, most = (3 * day, 14 * day, 80) if age == "young" else (length // 2, length - day - 1, 240)
        count = min(max(1, most // (len(self.devices) * len(self.targets))), 2 * (last - first) // day)
        origins = sorted({first + int((last - first) * (turn * GOLDEN % 1)) for turn in range(count)})
        return [Case(device, name, origin) for device in self.devices for name in self.targets for origin in origins]

    def baseline(self, case: Case, days_back: int) -> Forecast:
        """The values of so many days before. Where there is none, and with 0 days, the last value."""
        values, day = self.series[case.device, case.target], self.layout.day
        last = next((value for value in values[case.origin :: -1] if value is not None), 0.0)
        places = (case.origin + step - days_back * day for step in range(1, day + 1))
        earlier = (values[place] if 0 <= place <= case.origin else None for place in places)
        return [[last if value is None else value for value in earlier]] * len(LEVELS)

    def score(self, forecasts: Forecasts, cases: Sequence[Case]) -> Score:
        """Ratios are taken for each device's target, and then averaged. A step counts if yesterday's value is known."""
        day = self.layout.day
        sums: dict[tuple[str, str], list[float]] = {}
        for case in cases:
            values = self.series[case.device, case.target]
            own = sums.setdefault((case.device, case.target), [0.0, 0.0, 0.0])
            places = range(case.origin + 1, case.origin + 1 + day)
            for place, *quantiles in zip(places, *forecasts[case], strict=True):
                actual, yesterday = values[place], values[place - day]
                if actual is None or yesterday is None:
                    continue
                misses = [actual - quantile for quantile in quantiles]
                own[0] += abs(actual - yesterday)
                own[1] += abs(misses[LEVELS.index(0.5)])
                own[2] += 2 * fmean(miss * (level - (miss < 0)) for level, miss in zip(LEVELS, misses, strict=True))
        return Score(*(fmean(own[figure] / own[0] for own in sums.values() if own[0] > 0) for figure in (1, 2)))
