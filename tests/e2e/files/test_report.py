"""The whole forecasts, the errors by step and the worst devices in the report of `replay`."""

import json
import math
import random
import re
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from rig import LABELLED, PATIENCE, TIDEMILL

START = datetime(2026, 1, 5, tzinfo=UTC)
MODEL = '[models.m]\ntask = "forecast"\nbackend = "cpu"\ninputs = ["flow"]\nhorizon = 24\n'
UNTIMED = '[models.m.source]\ndevice = "device"\n'
TIMED = UNTIMED + 'time = "time"\ntime_zone = "Europe/Rome"\n'


@pytest.fixture
def report(tmp_path):
    """Twelve days of six devices, hourly. Gives the page, if there is one, and standard error."""
    noise, lines = random.Random(1), ["device,time,flow"]
    for hour in range(12 * 24):
        time = (START + timedelta(hours=hour)).isoformat()
        for device in ("d0", "d1", "d2", "d3", "d4", "<i>"):
            lines.append(f"{device},{time},{50 + 10 * math.sin(hour * math.tau / 24) + noise.gauss(0, 0.5):.2f}")
    (tmp_path / "rows.csv").write_text("\n".join(lines))

    def run(*flags, config=MODEL + TIMED, code=0):
        page = tmp_path / "r.html"
        page.unlink(missing_ok=True)
        (tmp_path / "c.toml").write_text(config)
        words = [TIDEMILL, "replay", "--config", "c.toml", "--output", "out", "--report", page, *flags, "rows.csv"]
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == code, done.stderr
        return page.read_text() if page.exists() else None, done.stderr

    return run


def charts(page, heading):
    """By caption, the points of each kind of line in that section."""
    section = page.split(f"<h2>{heading}</h2>")[1].split("<h2>")[0]
    return {
        caption: {
            kind: [(float(x), float(y)) for x, y in re.findall(r"[ML]([\d.]+) ([\d.]+)", path)]
            for kind, path in re.findall(r'<path class="(.*?)" d="(.*?)"', body)
        }
        for caption, body in re.findall(r"<figcaption>(.*?)</figcaption>(.*?)</figure>", section, re.DOTALL)
    }


def test_whole_forecasts_are_spread_over_the_run(report):
    page, _ = report()
    drawn = charts(page, "Device d0")
    days = [int(caption.split()[3][-2:]) for caption in drawn]
    assert len(days) == 4 and days == sorted(days) and days[0] <= 8 and days[-1] >= 14
    for lines in drawn.values():
        assert [len(lines[kind]) for kind in ("predicted", "baseline", "band")] == [24, 24, 48]
        for (x, actual), (then, yesterday) in zip(lines["actual"][-24:], lines["baseline"], strict=True):
            assert x == then and abs(actual - yesterday) < 25  # a step is up to 21, and the cycle 160
    assert "one step before" not in page and "Device d4" not in page


def test_errors_by_step_and_the_worst_devices_are_listed(report):
    page, _ = report()
    steps, worst = (page.split(f'<table id="{name}">')[1].split("</table>")[0] for name in ("steps", "worst"))
    assert re.findall(r"<tr><td>(\d+|All)", steps) == ["1", "2", "3", "5", "9", "17", "All"]
    assert re.search("<td>All</td><td>(yesterday|last week)</td>", steps)  # every day is alike
    (lines,) = charts(page, "Error by step ahead").values()
    assert len(lines["predicted"]) == len(lines["quantile-loss"]) == 6
    listed = re.findall(r"<tr><td>(.*?)</td>", worst)
    assert "&lt;i&gt;" in listed and "<i>" not in page
    assert [caption.split(":")[0] for caption in charts(page, "The worst devices")] == listed[:5]


def test_times_and_devices_can_be_chosen(report):
    times = ("--report-at", "2026-01-12 06:30", "--report-at", "2026-01-10T00:00Z")
    page, _ = report(*times, "--report-device", "<i>")
    captions = list(charts(page, "Device &lt;i&gt;"))
    assert captions == ["flow, from Sat 2026-01-10 01:00", "flow, from Mon 2026-01-12 06:00"]
    assert "Device d0" not in page and "Times are in Europe/Rome" in page


def test_the_errors_under_a_chart_are_those_of_the_results(report, tmp_path):
    page, _ = report("--report-at", "2026-01-10T00:00Z", "--report-device", "d2")
    results = [each for each in map(json.loads, (tmp_path / "out").read_text().splitlines()) if each["device"] == "d2"]
    flows, now = [each["inputs"]["flow"] for each in results], 5 * 24
    guesses = (results[now]["forecast"]["flow"]["value"], flows[now - 23 : now + 1], [flows[now]] * 24)
    errors = [sum(abs(guess - flows[now + step]) for step, guess in enumerate(each, 1)) / 24 for each in guesses]
    note = re.search(r"this forecast (\S+), yesterday (\S+), the last value (\S+?)<", page.split("<h2>Device d2")[1])
    assert [float(number) for number in note.groups()] == pytest.approx(errors, rel=0.01)


@pytest.mark.parametrize(
    "config", [MODEL + "forecast_every = 7\n" + TIMED, MODEL + 'resample = "2h"\n' + TIMED, MODEL + UNTIMED]
)
def test_forecasts_are_whole_however_they_are_paced(report, config):
    drawn = charts(report(config=config)[0], "Device d1")
    assert len(drawn) == 4
    for lines in drawn.values():
        assert [x for x, _ in lines["predicted"]] == [x for x, _ in lines["actual"][-24:]]


def test_a_choice_that_the_run_lacks_fails_but_leaves_the_page(report):
    page, errors = report("--report-at", "2026-01-10", "--report-at", "2027-01-10", code=1)
    assert "covers 2027-01-10 00:00" in errors and "from 2026-01-05 01:00 to 2026-01-17 00:00" in errors
    assert len(charts(page, "Device d0")) == 1
    assert "d9" in report("--report-device", "d9", code=1)[1]


@pytest.mark.parametrize(
    ("flags", "config", "cause"),
    [
        (["--report-at", "10/01/2026"], MODEL + TIMED, "a time such as"),
        (["--report-at", "20260110"], MODEL + TIMED, "a time such as"),
        (["--report-at", "2026-01-10"] * 17, MODEL + TIMED, "at most 16"),
        (["--report-device", "d0"] * 9, MODEL + TIMED, "at most 8"),
        (["--report-at", "2026-01-10"], MODEL + UNTIMED, "no times"),
        (["--report-at", "2026-01-10", "--model", "state"], LABELLED, "makes none"),
    ],
)
def test_a_choice_that_cannot_be_followed_is_refused_at_once(report, tmp_path, flags, config, cause):
    page, errors = report(*flags, config=config, code=2)
    assert cause in errors and page is None and not (tmp_path / "out").exists()
