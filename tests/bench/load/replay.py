"""How replay with full rehearsal gains from a second thread, and that it gives the same results with it."""

import filecmp
import math
import random
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from running import TIDEMILL, VALUES, Row

INPUTS = [f"x{i}" for i in range(VALUES)]
PAIRS = 7  # of runs, in alternation


def write_fleet(path: Path, devices: int, rows: int) -> None:
    noise = random.Random(1)
    with path.open("w") as file:
        print("device,time", *INPUTS, sep=",", file=file)
        for step, device in (divmod(row, devices) for row in range(rows)):
            values = (f"{math.sin(step / 9 + device + i) + noise.gauss(0, 0.1):.3f}" for i in range(VALUES))
            print(f"d{device}", 1_700_000_000 + step, *values, sep=",", file=file)


def seconds_to_replay(rows: Path, threads: int, output: Path = Path("/dev/null")) -> float:
    config = rows.with_name("config.toml")
    source = 'source = { device = "device", time = "time" }'
    config.write_text(f'[models.m]\ntask = "forecast"\ninputs = {INPUTS}\nthreads = {threads}\n{source}\n')
    began = time.monotonic()
    subprocess.run([TIDEMILL, "replay", rows, "--config", config, "--output", output], check=True, capture_output=True)
    return time.monotonic() - began


def replay() -> list[Row]:
    report = []
    with tempfile.TemporaryDirectory() as folder:
        rows, outputs = Path(folder, "rows.csv"), [Path(folder, f"{threads}.jsonl") for threads in (1, 2)]
        for devices, count, goal in ((1000, 100_000, 1.7), (10, 30_000, None)):
            write_fleet(rows, devices, count)
            for threads, output in enumerate(outputs, 1):
                seconds_to_replay(rows, threads, output)
            if not filecmp.cmp(outputs[0], outputs[1], shallow=False):
                raise RuntimeError("replay gave different results on one thread and on two")
            pairs = [(seconds_to_replay(rows, 1), seconds_to_replay(rows, 2)) for _ in range(PAIRS)]
            gains = [one / two for one, two in pairs]
            rate = count / statistics.median(one for one, _ in pairs)
            report += [
                Row(f"Replay of {devices:,} devices, one thread", rate, "samples/s"),
                Row("  Two threads over one", statistics.median(gains), "times", at_least=goal),
                Row("  In the worst pair of runs", min(gains), "times"),
                Row("  In the best", max(gains), "times"),
            ]
    return report
