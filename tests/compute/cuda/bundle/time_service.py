"""Times the whole service, a checkpoint and a day-ahead fleet on each back end named.

It prints cells for the bundle's table: row, column and value, with tabs. TIDEMILL names the executable.
"""

import argparse
import json
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from running import TIDEMILL, Service, serving

DAY = 96  # quarter-hours
WINDOW = 32


def require_backend(service: Service, backend: str) -> None:
    """A model that has moved to the CPU would be timed as if it were on the card."""
    if not service.model()["backend"].startswith(backend):
        raise RuntimeError(f"the model has left {backend}:\n{service.log.read_text()}")


def time_service(backend: str, devices: int, seconds: float) -> Iterator[tuple[str, float]]:
    """Samples that were both answered and learnt, once every device has a window; then a checkpoint of that fleet."""
    with serving(keys=f'backend = "{backend}"\n') as service:
        load = ("simulate", "--devices", devices, "--in-flight", 65536)
        while service.model()["samples"] < 2 * WINDOW * devices:
            service.ask(*load, "--seconds", min(seconds, 1))
        before = service.model()["samples_trained"]
        fleet = service.ask(*load, "--seconds", seconds)
        learnt = min(fleet["accepted"], service.model()["samples_trained"] - before)
        service.ask("checkpoint")
        require_backend(service, backend)
        yield "service, samples/s", learnt / fleet["seconds"]
        yield "checkpoint, ms", 1000 * service.model()["storage"]["checkpoint_seconds"]


def write_meters(path: Path, meters: int, days: int) -> None:
    """Each has a daily wave of its own, lower weekends and noise."""
    draw = random.Random(1)
    phases = [draw.uniform(0, math.tau) for _ in range(meters)]
    with path.open("w") as out:
        out.write("time,device,kw\n")
        for step in range(days * DAY):
            when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(1_767_571_200 + 900 * step))
            level = 2 if step // DAY % 7 >= 5 else 3
            for meter, phase in enumerate(phases):
                out.write(
                    f"{when},m{meter},{level + math.sin(math.tau * step / DAY + phase) + draw.gauss(0, 0.2):.3f}\n"
                )


def time_day_ahead(backend: str, meters: Path, samples: int) -> Iterator[tuple[str, float]]:
    """A replay that forecasts the next day after every sample and discards the results. It includes the start."""
    config = meters.with_name("day-ahead.toml")
    config.write_text(
        f'[models.m]\ntask = "forecast"\ninputs = ["kw"]\nhorizon = {DAY}\nquantiles = {json.dumps([0.1, 0.5, 0.9])}\n'
        f'backend = "{backend}"\n[models.m.source]\ndevice = "device"\ntime = "time"\n'
    )
    start = time.perf_counter()
    line = [TIDEMILL, "replay", meters.name, "--config", config.name, "--output", os.devnull]
    done = subprocess.run(line, cwd=meters.parent, check=False, capture_output=True, text=True)
    if done.returncode != 0 or "has moved from" in done.stderr:
        raise RuntimeError(done.stderr)
    yield "day ahead, samples/s", samples / (time.perf_counter() - start)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="+", metavar="BACKEND")
    parser.add_argument("--devices", type=int, default=20_000, help="of the service")
    parser.add_argument("--seconds", type=float, default=10, help="for which the service is timed")
    parser.add_argument("--meters", type=int, default=2000, help="of the day-ahead fleet")
    parser.add_argument("--days", type=int, default=14, help="of their history")
    asked = parser.parse_args()
    failed = False
    with tempfile.TemporaryDirectory() as folder:
        meters = Path(folder) / "meters.csv"
        write_meters(meters, asked.meters, asked.days)
        for backend in asked.backends:
            for work, cells in {
                "service, samples/s": time_service(backend, asked.devices, asked.seconds),
                "day ahead, samples/s": time_day_ahead(backend, meters, asked.meters * asked.days * DAY),
            }.items():
                try:
                    for row, value in cells:
                        print(row, backend, round(value), sep="\t", flush=True)
                except RuntimeError as error:
                    print(work, backend, "FAILED", sep="\t", flush=True)
                    print(f"{work}, {backend}: {error}", file=sys.stderr)
                    failed = True
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
