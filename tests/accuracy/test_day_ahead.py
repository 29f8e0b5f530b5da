"""The day-ahead score and the live run, on a made-up fleet."""

import gzip
import math
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

import day_ahead
import live
import pytest
import replayed
from fleets import AGES, Fleet, Layout

HOURLY = Layout(24)


def write_fleet(folder: Path, days: int, without_row: int | None = None) -> Path:
    noise, start = random.Random(1), datetime(2026, 1, 5, tzinfo=UTC)

    def value(hour: int) -> float:
        return math.sin(hour * math.tau / 24) + noise.gauss(0, 0.2)

    rows = [
        f"{device},{(start + timedelta(hours=hour)).isoformat()},{size * value(hour):.3f}\n"
        for hour in range(24 * days)
        for device, size in (("small", 1), ("large", 100))
    ]
    path = folder / "made_up.csv.gz"
    text = "device,time,flow\n" + "".join(row for number, row in enumerate(rows) if number != without_row)
    path.write_bytes(gzip.compress(text.encode()))
    return path


def test_yesterday_scores_one_and_the_truth_nothing(tmp_path: Path) -> None:
    fleet = Fleet.read(write_fleet(tmp_path, 20), HOURLY)
    for age in AGES:
        assert day_ahead.scores(fleet, [age], day_ahead.baseline(1))[age] == pytest.approx((1, 1))
        assert day_ahead.scores(fleet, [age], day_ahead.baseline(0))[age].error > 2
    cases = fleet.cases("settled")
    truth = {case: [fleet.series[case[:2]][case.origin + 1 + step] or 0.0 for step in range(24)] for case in cases}
    assert fleet.score({case: [values] * 3 for case, values in truth.items()}, cases) == (0, 0)
    # Too low is nine times as bad for the 90% quantile as for the 10% one.
    low = {case: [value - 1 for value in values] for case, values in truth.items()}
    first = fleet.score({case: [low[case], truth[case], truth[case]] for case in cases}, cases)
    last = fleet.score({case: [truth[case], truth[case], low[case]] for case in cases}, cases)
    assert first.loss > 0 and last.loss == pytest.approx(9 * first.loss)


def test_a_file_that_is_off_its_grid_is_refused(tmp_path: Path) -> None:
    with pytest.raises(ValueError, match="each device in turn"):
        Fleet.read(write_fleet(tmp_path, 20, without_row=101), HOURLY)
    with pytest.raises(ValueError, match="12 times a day"):
        Fleet.read(write_fleet(tmp_path, 20), Layout(12))


def test_a_replay_beats_yesterday_on_a_noisy_cycle(tmp_path: Path) -> None:
    score = day_ahead.scores(Fleet.read(write_fleet(tmp_path, 30), HOURLY), ["settled"], replayed.forecast)["settled"]
    assert 0.6 < score.error < 1 and score.loss < score.error  # the noise alone gives 0.71


def test_a_killed_service_takes_every_sample_and_forecasts_on(tmp_path: Path) -> None:
    fleet = Fleet.read(write_fleet(tmp_path, 30), HOURLY)
    fleet.series["small", "flow"][400:403] = [None] * 3
    comparison = live.compare(fleet)
    assert 0 < comparison.killed_after < comparison.accepted == comparison.sent == 2 * 30 * 24 - 3
    assert comparison.scored >= live.LEAST_SCORED * comparison.cases and comparison.live.error < 1
