"""Measures a forecaster's error against its rate as it sheds rehearsal, and draws that for the manual."""

import argparse
import json
import math
import subprocess
import sys
from array import array
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import matplotlib.pyplot as plt
from fleets import FLEETS, Fleet
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from public_data import Folder

ROOT = Path(__file__).resolve().parents[2]
DRIVER = ROOT / "build/tests/accuracy/shedding_driver"
PICTURE = ROOT / "docs/images/shedding.png"
# Steps of rehearsal for each 256 samples. The first is a model that sheds nothing, which takes 31.
REHEARSALS = (-1, 8, 2, 0)


@dataclass(frozen=True)
class Point:
    rate: float  # samples a second
    error: float  # absolute, over that of the last value


def table_of(fleet: Fleet) -> bytes:
    numbers = array("d")
    for place, time in enumerate(fleet.times):
        for device in fleet.devices:
            values = (fleet.series[device, target][place] for target in fleet.targets)
            numbers.append(datetime.fromisoformat(time).timestamp())
            numbers.extend(math.nan if value is None else value for value in values)
    return numbers.tobytes()


def measure(fleet: Fleet, horizon: int, rehearsals: int) -> Point:
    trial = f"{len(fleet.times)} {len(fleet.devices)} {len(fleet.targets)} {horizon} {rehearsals}\n"
    done = subprocess.run([DRIVER], input=trial.encode() + table_of(fleet), capture_output=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(done.stderr.decode())
    return Point(**json.loads(done.stdout))


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev shedding", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the public fleets, at any depth")
    folder = Folder(parser.parse_args().folder)
    try:
        fleets = [Fleet.read(folder.find(f"fleets/{name}.csv.gz")[0], FLEETS[name]) for name in FLEETS]
    except (FileNotFoundError, ValueError) as error:
        parser.error(str(error))

    figure, panels = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
    for panel, title in zip(panels, ("One step ahead", "A day ahead"), strict=True):
        for fleet in fleets:
            horizon = 1 if panel is panels[0] else fleet.layout.day
            points = [measure(fleet, horizon, rehearsals) for rehearsals in REHEARSALS]
            figures = "  ".join(f"{point.error:.4f} at {point.rate:>7,.0f}/s" for point in points)
            print(f"{fleet.name:<12} horizon {horizon:<4} {figures}", flush=True)
            added = [100 * (point.error / points[0].error - 1) for point in points]
            panel.plot([point.rate for point in points], added, marker="o", label=fleet.name)
        panel.set(title=title, xscale="log", xlabel="Samples a second, on one core")
        panel.xaxis.set(major_formatter=StrMethodFormatter("{x:,.0f}"), minor_formatter=NullFormatter())
        panel.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        panel.grid(which="both", alpha=0.3)
    panels[0].set_ylabel("Error added to that of full rehearsal (%)")
    panels[0].legend()
    figure.savefig(PICTURE, dpi=90)
    return 0


if __name__ == "__main__":
    sys.exit(main())
