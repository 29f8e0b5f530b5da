"""The shipped example of predictive maintenance, in a backtest."""

import re
import signal
import subprocess

import pumps
import pytest
from rig import ROOT, TIDEMILL, json_lines, tidemill, wait_for

EXAMPLE = (ROOT / "deploy/examples/maintenance.toml").read_text() + "[models.health.network]\nhidden = 16\n"
FLAGS = ["--config", "c.toml", "--model", "health", "--labels", "failures.csv"]
DAY = 86400 // pumps.STEP
# Each runs until it fails, and then sends nothing. Three run at a time.
RUN_TO_FAILURE = {f"p{n}": (70 * n, 70 * n + 209, [70 * n + 209]) for n in range(40)}


def backtest(folder, *flags, model=EXAMPLE):
    (folder / "c.toml").write_text(model)
    return tidemill("replay", "pumps.csv", *FLAGS, "--output", "out", *flags, cwd=folder).stderr


def figures(pattern, said):
    return [float(each) for each in re.search(pattern, said).groups()]


def test_work_orders_a_week_late_teach_it_to_warn(tmp_path):
    pumps.write(tmp_path, {"p": (0, 21 * DAY, list(range(250, 21 * DAY, 250)))})
    said = backtest(tmp_path, "--label-delay", "7d", "--incidents", "found")
    assert "60 matched, 0 expired" in said and "OUT OF ROOM" not in said
    caught, failures = figures(r"Failures caught: (\d+) of (\d+)", said)
    assert failures == 60 and 25 <= caught <= 40  # the first 20 come before any label
    assert any(each["kind"] == "class" for each in json_lines((tmp_path / "found").read_text()))


def test_too_little_room_is_loud(tmp_path):
    pumps.write(tmp_path, {"p": (0, 2 * DAY, [250])})
    said = backtest(tmp_path, "--label-delay", "1d", model=EXAMPLE.replace("1_200_000", "360"))
    assert "0 matched, 1 expired" in said and f"OUT OF ROOM: {2 * DAY + 1 - 360} rows" in said
    assert 8 * DAY < figures(r"Raise max_waiting from 360 to about (\d+)", said)[0] < 10 * DAY


@pytest.mark.parametrize("delay, by_device", [("30m", False), ("3h", False), ("10", False), ("30m", True)])
def test_machines_that_stop_when_they_fail_are_learnt_and_every_row_is_scored(tmp_path, delay, by_device):
    pumps.write(tmp_path, RUN_TO_FAILURE | {"healthy": (0, 100, [])}, by_device)
    said = backtest(tmp_path, "--label-delay", delay)
    assert "40 matched" in said and figures(r"Failures caught: (\d+) of 40", said)[0] >= 25

    results = json_lines((tmp_path / "out").read_text())
    rows = [line.split(",") for line in (tmp_path / "pumps.csv").read_text().splitlines()[1:]]
    failing = [pump != "healthy" and int(step) > RUN_TO_FAILURE[pump][1] - 15 for pump, _, step, *_ in rows]
    called = [result["class"] == "failing" for result in results]
    right = sum(one and other for one, other in zip(failing, called, strict=True))
    expected = [100 * right / sum(called), 100 * right / sum(failing)]
    assert figures(r'"failing" +([\d.]+)% +([\d.]+)%', said) == pytest.approx(expected, abs=0.051)
    assert expected[1] > 60


def test_the_report_scores_failures_and_draws_the_truth(tmp_path):
    pumps.write(tmp_path, {"<p>": (0, 1000, [300, 600, 900])})
    with (tmp_path / "failures.csv").open("a") as failures:
        failures.write(f"<p>,{pumps.START + 600 * pumps.STEP + 1},ok\n")  # withdrawn
    said = backtest(tmp_path, "--label-delay", "2h", "--report", "page.html")
    page = (tmp_path / "page.html").read_text()
    assert re.search(r"Failures caught: \d of 2\.", said)[0] in page.split("<pre>")[0]
    assert page.count("<tr><td>&lt;p&gt;</td>") == 2
    truths = re.findall(r'<path class="actual" d="([^"]+)"', page)
    assert len(truths) == 4 and all(len(set(re.findall(r"[ML][\d.]+[ ,]([\d.]+)", path))) == 2 for path in truths)


def test_a_classifier_that_would_warn_of_nothing_is_told_so(tmp_path):
    pumps.write(tmp_path, {"p": (0, 100, [50])})
    assert "set alerts.classes" in backtest(tmp_path, model=re.sub(r"classes = \{.*", "", EXAMPLE))


def test_a_stopped_backtest_ends_with_the_same_scores_and_its_last_rows_still_wait(tmp_path, serve):
    pumps.write(tmp_path, RUN_TO_FAILURE)
    model = 'server.checkpoint_interval = "10ms"\n' + EXAMPLE
    whole, results = backtest(tmp_path, "--label-delay", "3h", model=model), (tmp_path / "out").read_text()
    rows, flags = (tmp_path / "pumps.csv").read_bytes(), ["--label-delay", "3h", "--save"]
    command = [TIDEMILL, "replay", "-", *FLAGS, "--output", "out", *flags]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE) as stopped:
        stopped.stdin.write(rows[: rows.index(b"\n", len(rows) * 3 // 4) + 1])
        stopped.stdin.flush()
        wait_for(lambda: list(tmp_path.glob("tidemill-data/models/health/checkpoint-*[0-9]")), "a checkpoint")
        stopped.send_signal(signal.SIGKILL)
    said = backtest(tmp_path, *flags, model=model)
    assert "Going on after row" in said and (tmp_path / "out").read_text() == results
    scores = r"Failures caught.*\nFalse incidents.*"
    assert re.search(scores, said)[0] == re.search(scores, whole)[0]

    service = serve(EXAMPLE[EXAMPLE.index("[models.health]") :])
    assert service.metric("waiting_samples", model="health") > 0
    failed = pumps.START + pumps.STEP * RUN_TO_FAILURE["p7"][1] + 1
    answer = service.ask("label", "--model", "health", "--device", "p7", "--time", str(failed), "--class", "ok")
    assert answer["samples"] == service.metric("corrected_samples_total", model="health") == 15
