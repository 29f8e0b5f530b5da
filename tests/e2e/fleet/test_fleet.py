"""Listing, summing, inspecting and deleting devices, through the commands, gRPC and Python."""

import csv
import io
import json
import math
import random
from datetime import UTC, datetime, timedelta

import grpc
import pandas as pd
import pytest
from python_rig import tidemill as client
from rig import LABELLED, Service, tidemill, wait_for
from sequence_models import EVENTS, TEXT

START, HOURS = 1_772_438_400, 24 * 10
LAST = datetime.fromtimestamp(START + 3600 * (HOURS - 1), UTC)
MODEL = """
[models.m]
task = "forecast"
backend = "cpu"
inputs = ["a", "b"]
horizon = 4
quantiles = [0.1, 0.9]
network = { hidden = 8 }
training = { rehearsal = 1 }
source = { time = "time", device = "device" }
alerts = { kinds = ["limit"], limits = { b = { max = 100 } } }
output = { metric_devices = ["doomed"] }
"""
SERVICE = "tidemill.v1.FleetService"
NAMES = ["=hot", "Barn/north", "barn/south", "late", "new", "wild"]


def cycle(hour):
    return round(20 + 5 * math.sin(hour * math.pi / 12), 2)


def history():
    """`wild` changes in its last two days, `late` stops two hours early, and `=hot` ends above its limit."""
    noise = random.Random(0)
    for hour in range(HOURS):
        yield "barn/south", hour, cycle(hour), 3
        yield "Barn/north", hour, cycle(hour) + noise.gauss(0, 0.2), 3
        yield "wild", hour, cycle(hour) + noise.gauss(0, 5 if hour > HOURS - 48 else 0.2), 3
        if HOURS - 20 < hour < HOURS - 2:
            yield "late", hour, cycle(hour), 3
    yield from [("=hot", HOURS - 2, 1, 3), ("=hot", HOURS - 1, 1, 500), ("new", HOURS - 1, 1, 3)]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """A service straight after a warm start, which has had no sample."""
    folder = tmp_path_factory.mktemp("fleet")
    (folder / "replay.toml").write_text(MODEL)
    rows = "".join(f"{device},{START + 3600 * hour},{a},{b}\n" for device, hour, a, b in history())
    (folder / "rows.csv").write_text("device,time,a,b\n" + rows)
    tidemill("replay", "rows.csv", "--config", "replay.toml", "--save", "--output", "/dev/null", cwd=folder)
    service = Service(folder, MODEL)
    try:
        service.wait_until_listening()
        wait_for(service.ready, "/readyz")
        yield service
    finally:
        service.stop()


def listed(service, *flags):
    return [each["device"] for each in service.ask("devices", *flags)["devices"]]


def table(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_orders_and_selections(fleet):
    assert listed(fleet) == NAMES == listed(fleet, "--reverse")[::-1]
    worst = fleet.ask("devices", "--order", "error")["devices"]
    assert (worst[0]["device"], worst[0]["last_seen"]) == ("wild", f"{LAST:%FT%TZ}")
    assert worst[0]["error"] > 1.5 > worst[1]["error"]
    assert [(each["device"], each["error"]) for each in worst[-2:]] == [("=hot", None), ("new", None)]
    ratios = [each["mae_ratio"] for each in fleet.ask("devices", "--order", "mae_ratio", "--count", "4")["devices"]]
    assert ratios == sorted(ratios, reverse=True)
    assert listed(fleet, "--order", "last_seen", "--reverse")[0] == "late"
    assert listed(fleet, "--order", "open_incidents", "--reverse")[-1] == "=hot"
    assert listed(fleet, "--with-incidents") == ["=hot"]
    assert listed(fleet, "--pattern", "barn/*") == ["barn/south"]
    assert listed(fleet, "--search", "ARN/") == ["Barn/north", "barn/south"]
    assert listed(fleet, "--not-seen-since", f"{LAST:%FT%TZ}") == ["late"]
    assert listed(fleet, "wild", "late", "wild", "--seen-since", f"{LAST:%FT%TZ}") == ["wild"]
    assert listed(fleet, "--not-seen-since", str(int(LAST.timestamp()))) == ["late"]
    assert "needs a unit" in fleet.run("devices", "--not-seen-since", "3600", code=2).stderr
    for flag in ("--pattern", "--seen-since", "--not-seen-since"):
        assert "is empty" in fleet.run("devices", flag, "", code=2).stderr


def test_pages_and_tables(fleet):
    first = fleet.ask("devices", "--count", "4")
    rest = fleet.ask("devices", "--count", "2", "--page-token", first["next_page_token"])
    assert [each["device"] for each in first["devices"] + rest["devices"]] == NAMES
    assert (first["total"], rest["total"], rest["next_page_token"]) == (6, 6, "")
    shown = fleet.run("devices", "--count", "4")
    assert [line.split()[0] for line in shown.stdout.splitlines()] == ["device", *NAMES[:4]]
    assert "4 of 6 devices" in shown.stderr
    assert [row["device"] for row in table(fleet.run("devices", "--csv").stdout)] == ["'=hot", *NAMES[1:]]
    assert "another order" in fleet.run("devices", "--reverse", "--page-token", first["next_page_token"], code=2).stderr
    missing = fleet.run("devices", "wild", "nobody", "--json", code=1)
    assert json.loads(missing.stdout)["unknown"] == ["nobody"]
    assert '"nobody"' in missing.stderr


@pytest.mark.parametrize(
    ("method", "fields", "cause"),
    [
        ("ListDevices", {"page_size": 1001}, "the limit is 1000"),
        ("ListDevices", {"page_token": "AAAA"}, "not one that the service gave"),
        ("ListDevices", {"order": 257}, "no such order"),
        ("GetForecasts", {"selection": {"names": ["d"] * 1001}}, "1001 devices are named"),
        ("GetForecasts", {"selection": {"pattern": "a\0"}}, "no NUL"),
        ("SumForecasts", {"step_nanos": -1}, "the step of a sum"),
        ("InspectDevice", {}, "1 to 256 bytes"),
        ("DeleteDevice", {}, "1 to 256 bytes"),
    ],
)
def test_bad_requests_are_told_why(fleet, method, fields, cause):
    with pytest.raises(grpc.RpcError) as refusal:
        fleet.api.call(method, fields, SERVICE)
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert cause in refusal.value.details()


def test_forecasts_are_those_of_predict_and_add_up_by_time(fleet):
    results = fleet.ask("forecasts", "late", "wild", "barn/south")["results"]
    assert results == [fleet.ask("predict", "--device", name) for name in ("barn/south", "late", "wild")]
    assert [row["device"] for row in table(fleet.run("forecasts", "--pattern", "w*", "--csv").stdout)] == ["wild"]

    total = json.loads(fleet.run("sum", "late", "wild", "barn/south", "new", "nobody", "--json", code=1).stdout)
    assert total["sum"]["a"]["devices"] == [1, 1, 3, 3, 2, 2]
    assert (total["devices"], [each["device"] for each in total["left_out"]]) == (3, ["new", "nobody"])
    for at, time in enumerate(total["forecast_times"]):
        parts = [
            {key: each["forecast"]["a"][key][each["forecast_times"].index(time)] for key in ("value", "lower", "upper")}
            for each in results
            if time in each["forecast_times"]
        ]
        expected = {key: sum(part[key] for part in parts) for key in parts[0]}
        reach = math.hypot(*(part["upper"] - part["value"] for part in parts))
        expected["independent_upper"] = expected["value"] + reach
        assert {key: total["sum"]["a"][key][at] for key in expected} == pytest.approx(expected)

    [wild] = [each["forecast"]["a"]["value"] for each in results if each["device"] == "wild"]
    rows = [row for row in table(fleet.run("sum", "wild", "--step", "2h", "--csv").stdout) if row["target"] == "a"]
    assert [float(row["value"]) for row in rows] == pytest.approx([sum(wild[:2]) / 2, sum(wild[2:]) / 2])
    assert "not every device counts" in fleet.run("sum").stderr


def test_a_sum_for_too_many_times_is_refused_and_a_step_cures_it(serve):
    inputs = [f"x{number}" for number in range(16)]
    service = serve(
        f'[models.m]\ntask = "forecast"\nbackend = "cpu"\ninputs = {json.dumps(inputs)}\nhorizon = 32\n'
        "network = { hidden = 8 }\ntraining = { rehearsal = 1 }\n"
    )
    with client.Client(service.grpc) as model:
        for late in range(33):  # each by so many seconds
            rows = [{"time": START + 3600 * hour + late} | dict.fromkeys(inputs, 1) for hour in range(3)]
            model.send_many(rows, device=str(late))
        assert len(model.sum_forecasts(range(32))) == 16384
        assert "more than 1024 different times" in service.run("sum", code=2).stderr
        assert list(model.sum_forecasts(step=3600).devices) == [33] * 16 * 32


def test_a_device_has_its_last_week(fleet):
    device = fleet.ask("inspect", "barn/south")
    assert device["latest"] == fleet.ask("predict", "--device", "barn/south")
    assert (device["history"]["step_seconds"], device["history"]["times"][-1]) == (3600, f"{LAST:%FT%TZ}")
    week = [cycle(hour) for hour in range(HOURS - 168, HOURS)]
    assert device["history"]["values"] == {"a": pytest.approx(week, abs=0.005), "b": [3] * 168}
    assert len(table(fleet.run("inspect", "barn/south", "--csv").stdout)) == 168
    assert "Its latest result" in fleet.run("inspect", "barn/south").stdout
    assert fleet.ask("inspect", "new")["history"]["values"] == {"a": [1], "b": [3]}
    assert "no device" in fleet.run("inspect", "nobody", code=1).stderr


def test_python_gives_frames(fleet):
    with client.Client(fleet.grpc) as model:
        worst = model.devices(order="error", count=2)
        assert (worst.device[0], worst.last_seen[0], len(worst), worst.attrs["total"]) == ("wild", LAST, 2, 6)
        assert list(model.devices(not_seen_since=LAST).device) == ["late"]
        assert list(model.devices(search="none").columns) == list(worst.columns)
        with pytest.raises(client.NotFoundError, match="nobody"):
            model.devices(["wild", "nobody"])
        assert model.devices(["wild", "nobody"], partial=True).attrs["unknown"] == ["nobody"]
        with pytest.raises(client.NotFoundError, match="nobody"):
            model.sum_forecasts(["wild", "nobody"])
        assert model.sum_forecasts(["wild", "nobody"], partial=True).attrs["left_out_count"] == 1
        assert list(model.devices(not_seen_since=datetime.now(UTC) - LAST + timedelta(hours=1)).device) == ["late"]
        for wrong in ({"not_seen_since": 3600}, {"pattern": ""}):
            with pytest.raises(ValueError, match=min(wrong)):
                model.devices(**wrong)

        forecasts = model.forecasts(search="barn")
        assert list(forecasts["quantiles.0.9"][:4]) == model.predict("Barn/north").forecast["a"].quantiles[0.9]
        total = model.sum_forecasts(search="barn", step=timedelta(hours=1)).set_index(["target", "time"])
        pd.testing.assert_series_equal(total.value, forecasts.groupby(["target", "time"]).value.sum())
        assert model.forecasts("new").time.isna().all()

        device = model.inspect("barn/south")
        assert (device.last_seen, device.spacing, device.latest) == (
            LAST,
            timedelta(hours=1),
            model.predict("barn/south"),
        )
        assert device.history.a[LAST] == pytest.approx(cycle(HOURS - 1), abs=0.005)


def test_nothing_of_a_deleted_device_stays(serve):
    service = serve(MODEL)
    with client.Client(service.grpc) as model:
        rows = [{"time": START + 3600 * hour, "a": cycle(hour), "b": 500} for hour in range(40)]
        model.send_many(rows, device="doomed")
        wait_for(lambda: model.incidents(state="open"), "the incident")
        assert 'device="doomed"' in service.get("/metrics")[1]
        service.run("delete-device", "doomed")
        assert model.devices().empty
        assert "doomed" not in service.get("/metrics")[1] + json.dumps(service.ask("status"))
        wait_for(lambda: not model.incidents(state="open"), "the incident to be resolved")
        with pytest.raises(client.NotFoundError):
            model.delete_device("doomed")
        assert model.send(rows[0], device="doomed").outcome == "accepted"
        assert len(model.inspect("doomed").history) == 1


def test_every_kind_of_model_lists(serve):
    service = serve(LABELLED + TEXT + EVENTS)
    readings = {
        "state": lambda i: {"a": i, "b": 1, "id": i},
        "life": lambda i: {"a": i, "b": 1, "mode": "on", "hours": i, "wear": 1},
        "text": lambda i: {"note": "pump runs", "mood": ["bad", "good"][i % 2]},
        "events": lambda i: {"event": "ab"[i % 2]},
    }
    for name, reading in readings.items():
        with client.Client(service.grpc, model=name) as model:
            model.send_many([reading(i) for i in range(100)], device="d")  # next_token scores after an update
            for i in range(12 if name == "state" else 0):
                model.label("ok", device="d", id=i)
            [row] = model.devices(order="error").itertuples()
            assert row.device == "d" and row.error > 0 and math.isnan(row.mae_ratio), name
            assert list(model.forecasts().device) == ["d"]
            assert model.inspect("d").latest.id == model.predict("d").id
        assert service.ask("inspect", "d", "--model", name)["history"]["times"] == []
        assert "only forecasts" in service.run("sum", "--model", name, code=2).stderr
