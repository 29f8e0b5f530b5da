"""One value per topic, gathered into rows."""

import json
import random
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from python_rig import tidemill as python
from rig import json_lines, tidemill

MODEL = """
[models.m]
task = "forecast"
backend = "cpu"
inputs = ["a", "b"]
resample = "15m"
horizon = "30m"
aggregate = { b = "sum" }
training.shed = false
source = { topic = "in/{device}", device = "device", time = "time", time_zone = "Europe/Rome" }
output = { topic = "out/{device}", qos = 1 }
"""


@pytest.mark.threads
def test_live_and_replay_give_the_same_rows_while_the_clocks_go_back(serve, broker, tmp_path):
    rng, now, readings = random.Random(0), datetime(2026, 10, 24, 22, tzinfo=UTC).timestamp(), []
    for _ in range(600):
        now += rng.randrange(60)
        local = datetime.fromtimestamp(now, ZoneInfo("Europe/Rome")).strftime("%Y-%m-%d %H:%M:%S")
        readings.append({"device": f"d{rng.randrange(5)}", "time": local, rng.choice("ab"): rng.random()})
    service, client = serve(MODEL, broker), broker.client("out/#")
    for each in readings:
        client.publish(f"in/{each['device']}", each)
    live = client.take(len(readings))
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(each) + "\n" for each in readings))
    replayed = json_lines(tidemill("replay", tmp_path / "rows.jsonl", "--config", service.config).stdout)

    assert [{**result, "topic": f"out/{result['device']}"} for result in replayed] == live
    assert {result["outcome"] for result in live} == {"accepted"}
    hours = {result["row"]["time"][11:13] for result in live if "row" in result}
    assert {"00", "01"} <= hours  # in UTC; both are 02:00 in Rome


def test_the_clock_closes_a_row_and_its_result_is_published_and_watched(serve, broker):
    text = MODEL.replace('horizon = "30m"', 'horizon = 2\ngrace = "1s"')
    service, client = serve(text, broker), broker.client("out/#")
    with python.Client(service.grpc) as api, api.watch() as watch:
        end = "2026-01-01T00:14:59.9Z"
        api.send_many([{"a": 1, "b": 2, "time": end}, {"a": 2, "b": 3, "time": end}], device="d")
        closed = next(result for result in watch if result.row)
    assert closed.row.inputs == {"a": 1.5, "b": 5}
    assert client.take(1) == [{**closed.to_dict(), "topic": "out/d"}]
    assert closed.to_dict()["forecast_times"] == ["2026-01-01T00:15:00Z", "2026-01-01T00:30:00Z"]
    service.kill()
    assert serve(text, broker).ask("predict", "--device", "d")["forecast"] == closed.to_dict()["forecast"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [('"15m"', '"7m"', "horizon"), ('"15m"\nhorizon = "30m"', '"7m"', "evenly"), ("{ b =", "{ c =", "not in inputs")],
)
def test_mistakes_are_named(tmp_path, old, new, cause):
    (tmp_path / "c.toml").write_text(MODEL.replace(old, new))
    assert cause in tidemill("replay", "-", "--config", tmp_path / "c.toml", code=2).stderr


HELD = """
[models.m]
task = "forecast"
backend = "cpu"
inputs = ["power"]
resample = "200ms"
grace = "100ms"
aggregate = { power = "hold" }
source = { topic = "in/{device}", availability_topic = "will/{device}" }
output = { topic = "out/{device}", qos = 1 }
"""


def test_quiet_rows_are_published_until_a_last_will_ends_the_held_value(serve, broker):
    service, client = serve(HELD, broker), broker.client("out/#")

    def until(wanted):
        return next(result for _ in range(1000) if wanted(result := client.take(1)[0]))

    client.publish("will/stranger", "false")
    assert "has had no sample" in client.take(1)[0]["reason"]
    client.publish("will/d", "Online")
    client.publish("will/d", "asleep")
    assert "online or offline" in client.take(1)[0]["reason"]
    for power, will in [(7, "Offline"), (8, '{"state": "offline"}')]:
        client.publish("in/d", {"power": power})
        for _ in range(3):
            quiet = until(lambda result, power=power: result.get("row", {}).get("inputs") == {"power": power})
        assert not quiet.get("id") and not quiet.get("stale")
        client.publish("will/d", will)
        assert until(lambda result: result.get("id"))["inputs"] == {"power": None}
        assert service.ask("predict", "--device", "d")["stale"]


@pytest.mark.parametrize(("topic", "cause"), [("will", "needs {device}"), ("in/{device}", "must differ")])
def test_an_availability_topic_that_cannot_work_is_refused(tmp_path, topic, cause):
    (tmp_path / "c.toml").write_text(HELD.replace("will/{device}", topic))
    assert cause in tidemill("replay", "-", "--config", tmp_path / "c.toml", code=2).stderr
