"""Puts faults into the fleets, and counts the incidents that default settings open with and without them."""

import json
import random
import subprocess
import tempfile
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from fleets import Fleet
from replayed import TIDEMILL, write_csv

DAYS_APART = 20
DAYS_TO_RESOLVE = 3
TRIALS = 3


class Shape(NamedTuple):
    hours: int
    kind: str  # of the incident that should open


SHAPES = {
    "night load": Shape(3, "anomaly"),
    "no start": Shape(8, "anomaly"),
    "leak": Shape(48, "anomaly"),
    "slow leak": Shape(72, "anomaly"),
    "frozen": Shape(12, "stuck"),
    "nulls": Shape(12, "missing"),
}


@dataclass(frozen=True)
class Span:
    """A fault, or an incident from its opening to its resolution."""

    device: str
    target: str
    kind: str
    rows: range


def replay_incidents(rows: Path, config: Path) -> list[Any]:
    records = rows.with_name("incidents.jsonl")
    command: list[str | Path] = [TIDEMILL, "replay", rows, "--config", config, "--incidents", records]
    done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(done.stderr)
    return [json.loads(line) for line in records.read_text(encoding="utf-8").splitlines()]


def incidents_of(fleet: Fleet) -> list[Span]:
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "tidemill.toml")
        config.write_text(
            f'[models.m]\ntask = "forecast"\ninputs = {json.dumps(fleet.targets)}\n'
            f'source = {{ device = "device", time = "time", time_zone = "{fleet.layout.zone}" }}\n'
        )
        records = replay_incidents(
            write_csv(Path(folder, "rows.csv"), fleet.targets, fleet.rows(fleet.targets)), config
        )
    instants = [datetime.fromisoformat(time) for time in fleet.times]

    def row(record: Any) -> int:
        return bisect_right(instants, datetime.fromisoformat(record["time"])) - 1

    ends = {each["incident"]: row(each) for each in records if each["state"] == "resolved"}
    return [
        Span(each["device"], each["input"], each["kind"], range(row(each), ends.get(each["incident"], len(instants))))
        for each in records
        if each["state"] == "open"
    ]


def inject(values: list[float | None], name: str, origin: int, day: int) -> range:
    """Sizes go by the range of the usual day that follows `origin`. No rows are returned if there is a gap nearby."""
    stretch = [value for value in values[origin - 7 * day : origin + 4 * day] if value is not None]
    if len(stretch) < 11 * day:
        return range(0)
    usual = [median(stretch[slot : 7 * day : day]) for slot in range(day)]
    floor, swing, length = min(usual), max(usual) - min(usual), SHAPES[name].hours * day // 24
    load = [sum(usual[(start + i) % day] for i in range(length)) for start in range(day)]
    start = load.index(min(load)) if name == "night load" else load.index(max(load)) if name == "no start" else 0
    for i, value in enumerate(stretch[7 * day + start :][:length]):
        faulty: float | None = None
        if name in ("night load", "leak"):
            faulty = value + 0.7 * swing
        elif name == "slow leak":
            faulty = value + 1.5 * swing * (i + 1) / length
        elif name == "no start":
            faulty = floor + 0.3 * (value - usual[(start + i) % day])
        elif name == "frozen":
            faulty = stretch[7 * day]
        values[origin + start + i] = faulty
    return range(origin + start, origin + start + length)


def trial(fleet: Fleet, seed: int) -> Iterator[tuple[str, bool]]:
    """The kind of each fault in the second half of the stream, and whether it was found and then resolved."""
    chance, day, faults = random.Random(seed), fleet.layout.day, []
    series = {key: list(values) for key, values in fleet.series.items()}
    for (device, target), values in series.items():
        for earliest in range(len(values) // 2, len(values) - 10 * day, DAYS_APART * day):
            name = chance.choice(list(SHAPES))
            if target in fleet.targets and (rows := inject(values, name, earliest + chance.randrange(3 * day), day)):
                faults.append(Span(device, target, SHAPES[name].kind, rows))
    opened = incidents_of(replace(fleet, series=series))
    for fault in faults:
        alike = (each.rows for each in opened if replace(each, rows=fault.rows) == fault)
        latest = fault.rows.stop + DAYS_TO_RESOLVE * day
        yield (
            fault.kind,
            any(fault.rows.start <= rows.start <= fault.rows.stop and rows.stop < latest for rows in alike),
        )


def report(fleets: Sequence[Fleet]) -> None:
    print("\nFor each fleet: incidents a month in each half with no faults put in, and the faults that were found")
    for fleet in fleets:
        half = len(fleet.times) // 2
        months = len(fleet.devices) * len(fleet.targets) * half / fleet.layout.day / 30
        late = [each.rows.start >= half for each in incidents_of(fleet) if each.kind in ("anomaly", "stuck")]
        outcomes = [outcome for seed in range(TRIALS) for outcome in trial(fleet, seed)]
        found = ", ".join(
            f"{kind} {outcomes.count((kind, True))} of {sum(each == kind for each, _ in outcomes)}"
            for kind in ("anomaly", "stuck", "missing")
        )
        print(f"{fleet.name:<12} {late.count(False) / months:.1f}, {sum(late) / months:.1f}; {found}", flush=True)
