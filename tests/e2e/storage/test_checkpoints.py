"""Rolling back, loading, warm starts, and what released versions stored."""

import json
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from make_stored import incidents_of, numbers_of
from rig import FORECAST, ROOT, TIDEMILL, json_lines, reading, sample, tidemill, wait_for

CLASSIFY = """
[models.m]
task = "classify"
backend = "cpu"
inputs = ["a", "b"]
label = "y"
classes = ["0", "1"]
source.time = "time"
"""


def write_rows(path, steps):
    path.write_text(
        "time,id,a,b,y\n" + "".join("{time},{0},{a},{b},{1}\n".format(i, i // 6 % 2, **reading(i)) for i in steps)
    )


def test_a_rollback_outlasts_a_crash_and_a_damaged_checkpoint(serve):
    service = serve()
    assert "no checkpoint yet" in service.run("checkpoints").stdout
    service.api.ingest([sample(i) for i in range(100)])
    good, forecast = service.ask("checkpoint"), service.ask("predict", "--device", "d")
    service.api.ingest([sample(i, "poison") for i in range(50)])
    assert "roll back to checkpoint 2" in service.run("rollback", str(good["id"])).stdout
    assert service.ask("predict", "--device", "d") == forecast
    service.api.ingest([sample(100)])
    newest = Path(service.ask("checkpoints")["checkpoints"][-1]["path"])
    service.kill()
    newest.write_bytes(newest.read_bytes()[:-1])

    service = serve()
    assert [service.model()[key] for key in ("samples", "received", "devices")] == [101, 101, 1]
    assert "no checkpoint 9" in service.run("rollback", "9", code=1).stderr


def test_rolling_back_under_load_answers_every_sample(serve):
    service = serve()
    fleet = service.spawn("simulate", "--seconds", "1", "--batch", "100", "--json")
    wait_for(service.count, "samples")
    service.ask("rollback", str(service.ask("checkpoint")["id"]))
    assert [each["id"] for each in service.ask("checkpoints")["checkpoints"]] == [1, 2, 3, 4]
    report, model = json.loads(fleet.communicate()[0]), service.model()
    assert report["accepted"] == report["sent"]
    assert model["received"] == model["samples"]


def test_a_replay_in_two_parts_is_one_run_and_serve_carries_on(serve, tmp_path):
    (tmp_path / "c.toml").write_text(FORECAST)
    for name, steps in (("first", range(700)), ("second", range(700, 1500)), ("all", range(1500))):
        write_rows(tmp_path / name, steps)

    def replay(*args, code=0):
        return tidemill("replay", *args, "--config", "c.toml", cwd=tmp_path, code=code)

    whole = replay("all").stdout
    assert not (tmp_path / "tidemill-data").exists()
    assert replay("first", "--save").stdout + replay("second", "--save").stdout == whole
    assert "has had these rows" in replay("second", "--save", code=1).stderr
    assert serve().ask("predict") == json_lines(whole)[-1]


def test_a_journal_cannot_stand_in_for_a_damaged_warm_start(serve, tmp_path):
    (tmp_path / "c.toml").write_text(FORECAST)
    write_rows(tmp_path / "rows", range(100))
    tidemill("replay", "rows", "--config", "c.toml", "--save", cwd=tmp_path)
    service = serve()
    service.api.ingest([sample(100)])
    service.kill()
    (tmp_path / "tidemill-data/models/m/checkpoint-00000001").write_text("junk")
    assert "every checkpoint" in tidemill("serve", "--config", service.config, cwd=tmp_path, code=1).stderr


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_replay_goes_on_where_it_was(tmp_path, how):
    (tmp_path / "c.toml").write_text('server.checkpoint_interval = "10ms"\n' + CLASSIFY)
    write_rows(tmp_path / "rows", range(6000))
    rows, flags = (tmp_path / "rows").read_bytes(), ["--config", "c.toml", "--label-delay", "30m"]
    whole = tidemill("replay", "rows", *flags, cwd=tmp_path).stdout

    flags += ["--save", "--output", "out"]
    with subprocess.Popen([TIDEMILL, "replay", "-", *flags], cwd=tmp_path, stdin=subprocess.PIPE) as stopped:
        stopped.stdin.write(rows[: len(rows) * 3 // 4])
        stopped.stdin.flush()
        wait_for(lambda: list(tmp_path.glob("tidemill-data/models/m/checkpoint-*[0-9]")), "a checkpoint")
        stopped.send_signal(how)
    assert stopped.returncode != 0
    assert "Going on after row" in tidemill("replay", "rows", *flags, cwd=tmp_path).stderr
    assert (tmp_path / "out").read_text() == whole


def test_a_checkpoint_from_elsewhere_is_loaded_if_it_is_whole_and_fits(serve, tmp_path):
    write_rows(tmp_path / "rows", range(300))
    for name, text in (("trained", FORECAST.replace("models.m", "models.n")), ("other", CLASSIFY)):
        (tmp_path / "c.toml").write_text(f'server.data_dir = "{name}"\n{text}')
        tidemill("replay", "rows", "--config", "c.toml", "--save", cwd=tmp_path)
    good = tmp_path / "trained/models/n/checkpoint-00000001"
    (tmp_path / "cut").write_bytes(good.read_bytes()[:-1])

    service = serve()
    assert "task was" in service.run("load", tmp_path / "other/models/m/checkpoint-00000001", code=2).stderr
    assert "cut short" in service.run("load", tmp_path / "cut", code=1).stderr
    assert "cannot read" in service.run("load", tmp_path / "absent", code=2).stderr
    assert service.count() == 0
    assert service.ask("load", good)["samples"] == service.count() == 300
    assert not list(tmp_path.glob("tidemill-data/models/m/upload*"))


@pytest.mark.parametrize("fixture", sorted((ROOT / "tests/e2e/stored").glob("v*")), ids=lambda path: path.name)
def test_what_a_release_stored_opens_whole(serve, tmp_path, fixture):
    """A fixture is never changed. make_stored.py adds one for each new version of the format."""
    shutil.copytree(fixture / "data", tmp_path / "tidemill-data")
    service = serve((fixture / "models.toml").read_text())
    assert "damaged" not in service.log()
    expected = json.loads((fixture / "expected.json").read_text())
    for model in service.ask("status")["models"]:
        wanted = expected[model["name"]]
        assert {key: model[key] for key in wanted["status"]} == wanted["status"]
        assert set(wanted.get("incidents", ())) <= set(incidents_of(service, model["name"]))
        for device, numbers in wanted["predictions"].items():
            result = service.api.call("Predict", {"model": model["name"], "device": device}).result
            # The journal's samples are learnt as this release learns, and intervals adapt faster than anything else.
            split = len(result.forecast) or len(numbers)
            assert numbers_of(result)[:split] == pytest.approx(numbers[:split], rel=1e-3)
            assert result.stale or numbers_of(result)[split:] == pytest.approx(numbers[split:], rel=2e-2)


@pytest.mark.parametrize(("version", "horizon"), [("v1", 1), ("v1", 30), ("v2", 1), ("v2", 30)])
def test_what_a_release_stored_takes_another_horizon_and_quantiles(serve, tmp_path, version, horizon):
    fixture = ROOT / "tests/e2e/stored" / version
    shutil.copytree(fixture / "data", tmp_path / "tidemill-data")
    text = re.sub(r"quantiles = .*\n", "", (fixture / "models.toml").read_text()).replace('["k"]', '["new", "k"]')
    text = re.sub(r"horizon = \d+", f"horizon = {horizon}\nquantiles = [0.5]", text)
    expected = json.loads((fixture / "expected.json").read_text())
    service = serve(text)
    assert "damaged" not in service.log()
    for model in service.ask("status")["models"]:
        assert model["outcomes"] == expected[model["name"]]["status"]["outcomes"]
    for name in {"f", "d"} & set(expected):
        for device, numbers in expected[name]["predictions"].items():
            result = service.api.call("Predict", {"model": name, "device": device}).result
            assert len(result.forecast) == horizon * (1 if name == "f" else 2)
            assert numbers_of(result)[0] == pytest.approx(numbers[0], rel=0.2)
