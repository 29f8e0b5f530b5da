"""Reads the public data sets as their authors published them. docs/reference/accuracy.md says where they come from."""

import csv
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path


@dataclass
class Reading:
    device: str
    time: datetime | None
    values: list[float | None]
    label: str = ""
    text: str = ""


@dataclass
class Stream:
    inputs: list[str]
    readings: list[Reading] = field(default_factory=list)


class Folder:
    """Finds files by name, at any depth."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def find(self, pattern: str) -> list[Path]:
        if found := sorted(self.root.rglob(pattern)):
            return found
        raise FileNotFoundError(f"there is no {pattern} under {self.root}")

    def rows(self, name: str, separator: str = ",") -> Iterator[list[str]]:
        with self.find(name)[0].open(newline="", encoding="utf-8") as file:
            yield from csv.reader(file, delimiter=separator)

    def series(self, name: str) -> Stream:
        """An ISO time, then numbers."""
        rows = self.rows(name)
        stream = Stream(next(rows)[1:])
        for time, *numbers in rows:
            stream.readings.append(Reading("one", datetime.fromisoformat(time), [float(n) for n in numbers]))
        return stream

    def air_quality(self) -> Stream:
        """Without NMHC(GT), which is missing for nine tenths of the year."""
        rows = self.rows("AirQualityUCI.csv", ";")
        places = {name: i for i, name in enumerate(next(rows)) if name not in ("Date", "Time", "NMHC(GT)", "")}
        stream = Stream(list(places))
        for row in filter(any, rows):
            numbers = (float(row[i].replace(",", ".")) for i in places.values())
            time = datetime.strptime(row[0] + row[1], "%d/%m/%Y%H.%M.%S")
            stream.readings.append(Reading("one", time, [None if n == -200 else n for n in numbers]))
        return stream

    def beijing(self) -> Stream:
        """Every station in the folder, as one fleet."""
        stream = Stream(["PM2.5", "PM10", "NO2", "O3", "TEMP", "PRES", "DEWP", "WSPM"])
        for path in self.find("PRSA_Data_*.csv"):
            for row in csv.DictReader(path.read_text().splitlines()):
                time = datetime(int(row["year"]), int(row["month"]), int(row["day"]), int(row["hour"]))
                values = [None if row[name] == "NA" else float(row[name]) for name in stream.inputs]
                stream.readings.append(Reading(row["station"], time, values))
        stream.readings.sort(key=lambda reading: str(reading.time))
        return stream

    def occupancy(self, name: str) -> Stream:
        rows = self.rows(name)
        stream = Stream(next(rows)[1:-1])
        for _, time, *numbers, label in rows:
            stream.readings.append(Reading("room", datetime.fromisoformat(time), [float(n) for n in numbers], label))
        return stream

    def sentences(self) -> Stream:
        """Shuffled, since each class has a file of its own."""
        stream = Stream([])
        for label in ("pos", "neg"):
            lines = self.find(f"rt-polarity.{label}")[0].read_bytes().splitlines()
            stream.readings += [Reading("one", None, [], label, line.decode("latin-1")) for line in lines]
        random.Random(0).shuffle(stream.readings)
        return stream

    def turbofans(self, name: str) -> Stream:
        stream = Stream([f"sensor{i}" for i in range(24)])
        for line in self.find(name)[0].read_text().splitlines():
            engine, _, *numbers = line.split()
            stream.readings.append(Reading(f"{name}/{engine}", None, [float(n) for n in numbers]))
        return stream
