"""`replay --incidents`."""

import re
import signal
import subprocess
from collections import Counter

import pytest
from rig import TIDEMILL, json_lines, tidemill, wait_for

MODEL = """
[models.m]
task = "forecast"
inputs = ["level"]
seasons = false
alerts.limits = { level = { max = 90 } }
network.hidden = 8
history = { device = "device", time = "time" }
"""
REPLAY = ["replay", "rows.csv", "--config", "c.toml"]


def write(folder, steps=600, model=MODEL):
    """Two tanks, each of which is too full for 10 steps of every 100."""
    rows = (
        f"{device},{1_770_000_000 + 60 * step},{100 if 50 <= step % 100 < 60 else 10 + step % 7}\n"
        for step in range(steps)
        for device in "ab"
    )
    (folder / "rows.csv").write_text("device,time,level\n" + "".join(rows))
    (folder / "c.toml").write_text(model)


def counted(summary):
    (line,) = re.findall(r"Incidents opened: (.*)\.", summary)
    return {kind: int(count) for count, kind in re.findall(r"(\d+) (\w+)", line)}


def test_incidents_are_written_in_order_and_counted_by_kind(tmp_path):
    write(tmp_path)
    said = tidemill(*REPLAY, "--incidents", "found", cwd=tmp_path).stderr
    text = (tmp_path / "found").read_text()
    records = json_lines(text)
    limits = [each for each in records if each["kind"] == "limit" and each["device"] == "a"]
    assert [each["state"] for each in limits] == ["open", "resolved"] * 6
    assert [each["incident"] for each in limits[::2]] == [each["incident"] for each in limits[1::2]]
    assert (limits[0]["model"], limits[0]["input"], limits[0]["value"]) == ("m", "level", 100)
    opened = Counter(each["kind"] for each in records if each["state"] == "open")
    assert counted(said) == opened

    assert counted(tidemill(*REPLAY, cwd=tmp_path).stderr) == opened
    twice = tidemill(*REPLAY, "--epochs", "2", "--output", "out", "--incidents", "-", cwd=tmp_path)
    assert twice.stdout == text and counted(twice.stderr) == opened


def test_a_quiet_replay_empties_the_file(tmp_path):
    write(tmp_path, steps=5)
    (tmp_path / "found").write_text("of an earlier replay\n")
    assert "Incidents opened: none." in tidemill(*REPLAY, "--incidents", "found", cwd=tmp_path).stderr
    assert (tmp_path / "found").read_text() == ""


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_replay_gives_the_same_file(tmp_path, how):
    write(tmp_path, steps=4000, model='server.checkpoint_interval = "10ms"\n' + MODEL)
    tidemill(*REPLAY, "--incidents", "whole", cwd=tmp_path)
    rows, flags = (tmp_path / "rows.csv").read_bytes(), ["--save", "--output", "out", "--incidents", "found"]
    command = [TIDEMILL, "replay", "-", "--config", "c.toml", *flags]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE) as stopped:
        stopped.stdin.write(rows[: rows.index(b"\n", len(rows) * 3 // 4) + 1])
        stopped.stdin.flush()
        wait_for(lambda: list(tmp_path.glob("tidemill-data/models/m/checkpoint-*[0-9]")), "a checkpoint")
        stopped.send_signal(how)
    with (tmp_path / "found").open("a") as found:
        found.write('{"torn')
    assert "Going on after row" in tidemill(*REPLAY, *flags, cwd=tmp_path).stderr
    assert (tmp_path / "found").read_text() == (tmp_path / "whole").read_text()


@pytest.mark.parametrize(
    "flags, words",
    [
        (["--incidents", "rows.csv"], "the incidents would overwrite rows.csv"),
        (["--incidents", "./c.toml"], "the incidents would overwrite c.toml"),
        (["--incidents", "out", "--output", "out"], "the incidents would overwrite out"),
        (["--incidents", "out", "--report", "out"], "the report would overwrite out"),
        (["--incidents", "-"], "give them an --output"),
        (["--incidents", "absent/found"], "cannot write the incidents to absent/found"),
    ],
)
def test_a_path_that_will_not_do_is_refused_before_anything_is_written(tmp_path, flags, words):
    write(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert words in tidemill(*REPLAY, *flags, cwd=tmp_path, code=2).stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_failed_write_is_an_error_and_saves_nothing(tmp_path):
    write(tmp_path)
    said = tidemill(*REPLAY, "--save", "--incidents", "/dev/full", cwd=tmp_path, code=1).stderr
    assert "cannot write to /dev/full: No space left" in said
    assert not list(tmp_path.glob("tidemill-data/models/m/checkpoint-*"))
