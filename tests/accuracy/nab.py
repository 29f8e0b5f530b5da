"""The Numenta Anomaly Benchmark's standard profile (Lavin and Ahmad, 2015)."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

FALSE_ALARM = 0.11
MISS = -1.0


@dataclass(frozen=True)
class Scored:
    scores: Sequence[float]
    windows: Sequence[range]  # of rows, in order


def curve(distance: float) -> float:
    """From nearly 1 a window's length before its end, through 0 there, to -1 far behind it."""
    return -math.tanh(2.5 * distance) if distance <= 3 else -1.0


def detections(series: Scored) -> Iterator[tuple[float, range | None, float]]:
    """For each row past the probation: its score, its window, and what an alarm there is worth."""
    probation = min(len(series.scores) * 15 // 100, 750)
    for row in range(probation, len(series.scores)):
        window = next((each for each in reversed(series.windows) if each.start <= row), None)
        if window is None:
            yield series.scores[row], None, -FALSE_ALARM
        elif row in window:
            yield series.scores[row], window, curve((row - window.stop) / len(window)) / curve(-1)
        else:
            yield series.scores[row], None, FALSE_ALARM * curve((row - window[-1]) / (len(window) - 1))


def by_threshold(everything: Sequence[Scored]) -> dict[float, float]:
    """The benchmark's score at each threshold: 0 for silence, and 100 for each window's first row and nothing else."""
    rows = [(i, *detection) for i, series in enumerate(everything) for detection in detections(series)]
    rows.sort(key=lambda row: row[1], reverse=True)
    perfect = (1 - MISS) * sum(len(series.windows) for series in everything)
    earned: dict[tuple[int, range], float] = {}
    total, scores = 0.0, {math.inf: 0.0}
    for threshold, alarms in groupby(rows, key=lambda row: row[1]):
        for series, _, window, worth in alarms:
            if window is None:
                total += worth
            elif worth > (before := earned.get((series, window), MISS)):  # only a window's earliest alarm counts
                earned[series, window] = worth
                total += worth - before
        scores[threshold] = 100 * total / perfect
    return scores
