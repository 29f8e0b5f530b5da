"""Scores the default settings on public data, beside a trivial baseline, as docs/reference/accuracy.md says."""

import argparse
import csv
import json
import math
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime
from itertools import groupby
from pathlib import Path
from statistics import fmean, mode, pvariance
from typing import Any

import day_ahead
import faults
import live
import nab
from fleets import AGES, FLEETS, Fleet
from public_data import Folder, Stream
from replayed import TIDEMILL

FORECAST = 'task = "forecast"\n'
LONGEST_LIFE = 125


def replay(stream: Stream, keys: str, incidents: list[Any] | None = None) -> list[Any]:
    """Returns the results, and adds the records of incidents to the list that is given for them."""
    timed = stream.readings[0].time is not None
    with tempfile.TemporaryDirectory() as folder:
        rows, config = Path(folder, "rows.csv"), Path(folder, "tidemill.toml")
        with rows.open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            writer.writerow(["device", "time", "label", "text", *stream.inputs])
            writer.writerows([each.device, each.time, each.label, each.text, *each.values] for each in stream.readings)
        source = 'source.device = "device"\n' + ('source.time = "time"\n' if timed else "")
        reads = f"inputs = {json.dumps(stream.inputs)}" if stream.inputs else 'text = "text"'
        config.write_text(f"[models.m]\n{reads}\n{keys}{source}")
        done = subprocess.run([TIDEMILL, "replay", rows, "--config", config], capture_output=True, check=False)
        if incidents is not None:
            incidents += faults.replay_incidents(rows, config)
    if done.returncode != 0:
        raise RuntimeError(done.stderr.decode())
    return [json.loads(line) for line in done.stdout.splitlines()]


def etth2(folder: Folder, horizon: int) -> str:
    whole = folder.series("ETTh2.csv")
    stream = Stream(whole.inputs, whole.readings[:14400])
    results = replay(stream, f"{FORECAST}horizon = {horizon}\n")
    ours, baseline = [], []
    for column, name in enumerate(stream.inputs):
        truth = [reading.values[column] or 0.0 for reading in stream.readings]
        variance = pvariance(truth[:2880])
        for origin in range(3599, len(truth) - horizon):
            for actual, value in zip(
                truth[origin + 1 : origin + 1 + horizon], values(results[origin], name), strict=True
            ):
                ours.append((value - actual) ** 2 / variance)
                baseline.append((truth[origin] - actual) ** 2 / variance)
    return f"MSE {fmean(ours):.3f}; the last value {fmean(baseline):.3f}"


def values(result: Any, name: str) -> list[float]:
    return list(result["forecast"][name]["value"])


def settled(stream: Stream, results: list[Any], column: int) -> Iterator[tuple[float, float, Any]]:
    """Each value past its device's first quarter, the last one known before it, and the forecast made for it."""
    pairs = sorted(zip(stream.readings, results, strict=True), key=lambda pair: pair[0].device)
    for _, group in groupby(pairs, key=lambda pair: pair[0].device):
        own, last = list(group), None
        for place, (reading, _) in enumerate(own):
            if (actual := reading.values[column]) is None:
                continue
            if last is not None and place > len(own) // 4:
                yield actual, last, own[place - 1][1]["forecast"][stream.inputs[column]]
            last = actual


def one_step(stream: Stream) -> str:
    results, ratios, inside = replay(stream, FORECAST), [], []
    for column in range(len(stream.inputs)):
        cases = list(settled(stream, results, column))
        ours = sum((forecast["value"][0] - actual) ** 2 for actual, _, forecast in cases)
        ratios.append(ours / sum((last - actual) ** 2 for actual, last, _ in cases))
        inside += [forecast["lower"][0] <= actual <= forecast["upper"][0] for actual, _, forecast in cases]
    return f"{fmean(ratios):.3f} of the last value's error; the 90% interval holds {fmean(inside):.1%}"


def occupancy(folder: Folder) -> str:
    taught, asked = folder.occupancy("datatraining.txt"), folder.occupancy("datatest2.txt").readings
    commonest = mode(reading.label for reading in taught.readings)
    stream = Stream(taught.inputs, taught.readings + [replace(reading, label="") for reading in asked])
    results = replay(stream, 'task = "classify"\nlabel = "label"\nclasses = ["0", "1"]\n')[-len(asked) :]
    ours = fmean(result["class"] == reading.label for result, reading in zip(results, asked, strict=True))
    return f"accuracy {ours:.3f}; the commonest class {fmean(each.label == commonest for each in asked):.3f}"


def turbofans(folder: Folder) -> str:
    stream = folder.turbofans("train_FD001.txt")
    for _, life in groupby(reversed(stream.readings), key=lambda reading: reading.device):
        for left, reading in enumerate(life):
            reading.label = str(min(left, LONGEST_LIFE))
    mean = fmean(float(reading.label) for reading in stream.readings)
    stream.readings += folder.turbofans("test_FD001.txt").readings
    latest = {result["device"]: result for result in replay(stream, 'task = "regress"\nlabel = "label"\n')}
    truth = [min(int(left), LONGEST_LIFE) for left in folder.find("RUL_FD001.txt")[0].read_text().split()]
    ours = [latest[f"test_FD001.txt/{engine + 1}"]["prediction"]["label"] for engine in range(len(truth))]
    rmse, baseline = (math.dist(guesses, truth) / math.sqrt(len(truth)) for guesses in (ours, [mean] * len(truth)))
    return f"RMSE {rmse:.1f} cycles; the mean label {baseline:.1f}"


def sentiment(folder: Folder) -> str:
    stream = folder.sentences()
    keys = 'task = "classify"\nlabel = "label"\nclasses = ["neg", "pos"]\n'
    reference = "network = { embedding = 256, hidden = 128, bidirectional = true, dense = [128] }\n"

    def accuracy(more: str) -> float:
        pairs = list(zip(replay(stream, keys + more), stream.readings, strict=True))
        return fmean(result["class"] == reading.label for result, reading in pairs[len(pairs) * 3 // 4 :])

    alone = accuracy(f"{reference}blend = false\n")
    return f"accuracy {accuracy(reference):.3f}; without the blend {alone:.3f}; the default network {accuracy(''):.3f}"


def anomalies(folder: Folder) -> str:
    everything, openings = [], []
    for name, spans in json.loads(folder.find("*windows.json")[0].read_text()).items():
        if not name.startswith(("realAWSCloudwatch/", "realKnownCause/")):
            continue
        stream = folder.series(name)
        times = [reading.time for reading in stream.readings]
        edges = [[times.index(datetime.fromisoformat(edge)) for edge in span] for span in spans]
        records: list[Any] = []
        results = replay(stream, FORECAST, records)
        windows = [range(first, last + 1) for first, last in edges]
        opened = {record["time"] for record in records if record["state"] == "open"}
        everything.append(nab.Scored([result.get("anomaly") or 0.0 for result in results], windows))
        openings.append(
            nab.Scored([each["time"] in opened and each["outcome"] == "accepted" for each in results], windows)
        )
    lines = []
    for part, which in {
        "all": slice(None),
        "first, third...": slice(0, None, 2),
        "the others": slice(1, None, 2),
    }.items():
        by_threshold = nab.by_threshold(everything[which])
        best = max(by_threshold, key=by_threshold.__getitem__)
        default = by_threshold[min(threshold for threshold in by_threshold if threshold >= 0.75)]
        lines.append(
            f"{part}: {by_threshold[best]:.1f} at a threshold of {best:.2f}, {default:.1f} at 0.75, "
            f"incidents {nab.by_threshold(openings[which]).get(1, 0):.1f}"
        )
    return "; ".join(lines)


MEASURES: dict[str, Callable[[Folder], str]] = {
    "etth2-1": lambda folder: etth2(folder, 1),
    "etth2-24": lambda folder: etth2(folder, 24),
    "etth2": lambda folder: one_step(folder.series("ETTh2.csv")),
    "air": lambda folder: one_step(folder.air_quality()),
    "beijing": lambda folder: one_step(folder.beijing()),
    "taxi": lambda folder: one_step(folder.series("nyc_taxi.csv")),
    "occupancy": occupancy,
    "turbofans": turbofans,
    "sentiment": sentiment,
    "anomalies": anomalies,
}


def parse_arguments() -> argparse.Namespace:
    parts = [*MEASURES, *AGES, "faults", "live"]
    parser = argparse.ArgumentParser(prog="./dev accuracy", description=__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=Path, help="holds the public files, at any depth")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, metavar="PART", help=", ".join(parts))
    parser.add_argument(
        "--fleets",
        nargs="+",
        choices=list(FLEETS),
        metavar="FLEET",
        help=f"of {', '.join(FLEETS)} (default: all, but only water for live)",
    )
    parser.add_argument("--days", type=int, help="for a quick trial, use only each fleet's first days; at least 16")
    parser.add_argument("--chronos", action="store_true", help="score Chronos-2 too; it takes minutes for each fleet")
    args = parser.parse_args()
    if args.days is not None and args.days < 16:
        parser.error("--days must be at least 16")
    if args.chronos and not set(AGES) & set(args.only):
        parser.error("--chronos needs the part settled or young")
    return args


def main() -> int:
    args = parse_arguments()
    folder, failures = Folder(args.folder), []

    def not_measured(name: str, error: Exception) -> None:
        print(f"{name:<10} not measured: {error}", flush=True)
        failures.append(name)

    def fleets(default: list[str]) -> Iterator[Fleet]:
        for name in dict.fromkeys(args.fleets or default):
            try:
                yield Fleet.read(folder.find(f"fleets/{name}.csv.gz")[0], FLEETS[name], args.days)
            except (FileNotFoundError, ValueError) as error:
                not_measured(name, error)

    for name in (part for part in args.only if part in MEASURES):
        try:
            print(f"{name:<10} {MEASURES[name](folder)}", flush=True)
        except FileNotFoundError as error:
            not_measured(name, error)
    if ages := [age for age in AGES if age in args.only]:
        day_ahead.report(list(fleets(list(FLEETS))), ages, args.chronos)
    if "faults" in args.only:
        faults.report(list(fleets(list(FLEETS))))
    if "live" in args.only:
        for fleet in fleets(["water"]):
            comparison = live.compare(fleet)
            print(f"\n{comparison}", flush=True)
            if not comparison.held:
                failures.append("live")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
