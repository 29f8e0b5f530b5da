"""A fleet's day-ahead forecasts from `tidemill replay`, with default settings."""

import csv
import json
import os
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from fleets import LEVELS, Case, Fleet, Forecast, Forecasts

TIDEMILL = os.environ.get("TIDEMILL", str(Path(__file__).resolve().parents[2] / "build/tidemill"))


def model_config(fleet: Fleet) -> str:
    """It ends within the source's table."""
    layout = fleet.layout
    return (
        f'[models.m]\ntask = "forecast"\ninputs = {json.dumps(fleet.targets)}\n'
        f"horizon = {layout.day}\nquantiles = {list(LEVELS)}\n"
        + (f"known_ahead = {json.dumps(layout.known)}\n" if layout.known else "")
        + f'[models.m.source]\ndevice = "device"\ntime = "time"\ntime_zone = "{layout.zone}"\n'
    )


def quantiles_of(result: Any, target: str) -> Forecast:
    return [result["forecast"][target]["quantiles"][str(level)] for level in LEVELS]


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[dict[str, Any]]) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, ["device", "time", *columns])
        writer.writeheader()
        writer.writerows(rows)
    return path


def forecast(fleet: Fleet, cases: Sequence[Case]) -> Forecasts:
    """The results of a fleet can take gigabytes, so they are read as they come."""
    wanted: dict[int, list[Case]] = {}
    for case in cases:
        wanted.setdefault(case.origin * len(fleet.devices) + fleet.devices.index(case.device), []).append(case)
    made = {}
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        config, known = Path(folder, "tidemill.toml"), fleet.layout.known
        config.write_text(model_config(fleet))
        rows = write_csv(Path(folder, "rows.csv"), fleet.targets, islice(fleet.rows(fleet.targets), max(wanted) + 1))
        command: list[str | Path] = [TIDEMILL, "replay", rows, "--config", config]
        if known:
            command += ["--ahead", write_csv(Path(folder, "ahead.csv"), known, fleet.rows(known))]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, bufsize=1 << 20) as replay:
            for number, line in enumerate(replay.stdout or ()):
                for case in wanted.get(number, ()):
                    made[case] = quantiles_of(json.loads(line), case.target)
        if replay.returncode != 0:
            log.seek(0)
            raise RuntimeError(log.read())
    return made
