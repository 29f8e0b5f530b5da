"""The comparison with the best plain baseline, wherever a user reads it."""

import json
import random
import re

import pytest
from python_rig import tidemill as library
from rig import FORECAST, tidemill

MODEL = (
    FORECAST.replace("inputs =", "horizon = 24\ninputs =") + "[models.m.history]\ndevice = 'device'\ntime = 'time'\n"
)


def daily_rows():
    """Six days of three devices, whose days are alike and whose hours are not."""
    noise = random.Random(1)
    day = [noise.uniform(0, 100) for _ in range(24)]
    return [
        {"device": device, "time": 1_700_000_000 + 3600 * hour}
        | {"a": day[hour % 24] + noise.gauss(0, 2), "b": day[(hour + 5) % 24] + noise.gauss(0, 2)}
        for hour in range(6 * 24)
        for device in ("north", "south", "east")
    ]


def test_the_summary_of_a_replay_begins_with_it(tmp_path):
    (tmp_path / "c.toml").write_text(MODEL)
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in daily_rows()))
    told = tidemill("replay", "rows.jsonl", "--config", "c.toml", cwd=tmp_path).stderr
    first = next(line for line in told.splitlines() if not re.match(r"\d+ rows|\S+ info ", line))
    verdict, ratio = re.fullmatch(
        r"(Better|NO BETTER) than the best plain baseline: .* ([\d.]+) times that of the same time yesterday\.", first
    ).groups()
    assert (verdict == "Better") == (float(ratio) < 1)
    for expected in ('"b" ', "17 to 24 ", '"south" ', "Seasons: 3 of 3 devices", "times that of the last value"):
        assert expected in told


def test_status_and_metrics_agree_and_metrics_name_no_device(serve):
    service = serve(MODEL)
    with library.Client(service.grpc) as client:
        client.send_many(daily_rows())
        client.pause()
        status, printed = client.status()["models"][0], service.model()
    for key in ("recent", "lifetime", "worst_devices", "seasons", "parts"):
        assert status[key] == printed[key]
    assert list(status["parts"]) == ["lstm", "ridge", "seasons"]
    recent, worst = status["recent"], status["worst_devices"]
    assert recent["skill"]["best_baseline"] == "yesterday"
    assert [each["name"] for each in recent["skill_by_target"]] == ["a", "b"]
    assert [each["last_step"] for each in recent["skill_by_step"]] == [1, 2, 4, 8, 16, 24]
    assert {each["device"] for each in worst} == {"north", "south", "east"}

    b, far = recent["skill_by_target"][1]["skill"], recent["skill_by_step"][-1]["skill"]
    for name, labels, expected in (
        ("mae_ratio", {}, recent["skill"]["mae_ratio"]),
        ("quantile_loss_ratio", {}, recent["skill"]["quantile_loss_ratio"]),
        ("lifetime_mae_ratio", {}, status["lifetime"]["skill"]["mae_ratio"]),
        ("best_baseline", {"baseline": "yesterday"}, 1),
        ("best_baseline", {}, 1),
        ("mae", {"column": "b"}, b["mae"]),
        ("best_baseline_mae", {"column": "b"}, b["best_baseline_mae"]),
        ("horizon_mae_ratio", {"steps": "17-24"}, far["mae_ratio"]),
        ("horizon_coverage", {"steps": "17-24"}, far["coverage"]),
        ("worst_device_mae_ratio", {"rank": 1}, max(each["mae_ratio"] for each in worst)),
        ("seasonal_devices", {}, 3),
        ("season_bytes", {}, status["seasons"]["bytes"]),
    ):
        assert expected is not None and service.metric(name, **labels) == pytest.approx(expected), name
    assert "south" not in service.get("/metrics")[1]

    text = service.run("status").stdout
    assert f"lately {recent['skill']['mae_ratio']:.3f} times that of the same time yesterday" in text
    assert re.search(rf'"{worst[0]["device"]}" +{worst[0]["mae_ratio"]:.3f}', text)
