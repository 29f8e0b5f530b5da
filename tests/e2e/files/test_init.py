"""`init` writes a configuration that reads the data that it was shown."""

import json
import subprocess
import tomllib
from datetime import datetime, timedelta

import pytest
from rig import PATIENCE, TIDEMILL, json_lines, tidemill, wave

TIMES = [datetime(2026, 3, 11) + timedelta(hours=step) for step in range(72)]


def table(header, row):
    return header + "\n" + "".join(row(i, time, *wave(i)) + "\n" for i, time in enumerate(TIMES))


FILES = {
    "logger": (
        table(
            "Logger 7\n\nDate;Time;Temp °C;Flow;;",
            lambda i, t, a, b: f"{t:%d/%m/%Y;%H.%M.%S};" + f"{a:.2f};{b if i else -200:.1f};;".replace(".", ","),
        ),
        ["Temp °C", "Flow"],
        {"time": ["Date", "Time"], "time_format": "%d/%m/%Y %H.%M.%S", "missing": "-200"},
    ),
    "r": (
        table('"date","a","note"', lambda i, t, a, b: f'"{i + 1}","{t}",{a},"ok"'),
        ["a"],
        {"time": "date"},
    ),
    "parts": (
        table(
            "No,year,month,day,hour,a,site_code",
            lambda i, t, a, b: f"{2 * i},{t:%Y,%m,%d,%H},{a},x\n0,{t:%Y,%m,%d,%H},{b},y",
        ),
        ["a"],
        {"device": "site_code", "time": ["year", "month", "day", "hour"], "time_format": "%Y %m %d %H"},
    ),
    "nested": (
        table(
            "",
            lambda i, t, a, b: json.dumps(
                {"device_id": 7, "ts": f"{t}Z", "in": {"t": a}, "out": {"t": a, "rh": b}, "rssi": -i}
            ),
        ),
        ["in_t", "out_t", "rh"],
        {"device": "device_id", "time": "ts", "fields": {"in_t": "/in/t", "out_t": "/out/t", "rh": "/out/rh"}},
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_from_a_file(tmp_path, name):
    text, inputs, source = FILES[name]
    (tmp_path / "data").write_text(text)
    said = tidemill("init", "data", "--output", "c.toml", cwd=tmp_path).stderr
    assert "The time is in" in said and "skips 0" in said
    model = tomllib.loads((tmp_path / "c.toml").read_text())["models"]["sensors"]
    assert model == {"task": "forecast", "inputs": inputs, "source": source}
    results = json_lines(tidemill("replay", "data", "--config", "c.toml", cwd=tmp_path).stdout)
    assert {r["outcome"] for r in results} == {"accepted"} and results[-1]["time"] == "2026-03-13T23:00:00Z"
    assert "exists already" in tidemill("init", "data", "--output", "c.toml", cwd=tmp_path, code=2).stderr


@pytest.mark.parametrize(
    ("text", "flag", "value"),
    [
        ("day,a\n01/02/2026,1\n02/02/2026,3\n", "--time-format", "%m/%d/%Y"),
        ("day,a\n26/02/01 10:00,1\n26/02/01 11:00,3\n", "--time-format", "%y/%m/%d %H:%M"),
        ("n;a\nx;1,234\ny;2,345\n", "--decimal", ","),
        ("n,°C\nx,1\ny,2\n", "--encoding", "latin1"),
    ],
)
def test_what_is_ambiguous_is_asked_for(tmp_path, text, flag, value):
    (tmp_path / "data").write_bytes(text.encode("latin1"))
    assert flag in tidemill("init", tmp_path / "data", code=1).stderr
    assert f'"{value}"' in tidemill("init", tmp_path / "data", flag, value).stdout


def test_irregular_readings_bring_a_suggestion(tmp_path):
    (tmp_path / "data").write_text(table("ts,a", lambda i, t, a, b: f"{1_700_000_000 + 240 * i + 100 * (i % 3)},{a}"))
    assert '# resample = "10m"' in tidemill("init", tmp_path / "data").stdout


BROKERS = {
    "json": (
        "tele/#",
        {"tele/d/LWT": "Online", "tele/d/SENSOR": '{"Time": "2026-01-01T10:00:00", "DHT": {"Temperature": 4}}'},
        {"inputs": ["Temperature"]},
        {"topic": "tele/{device}/+", "time": "Time", "fields": {"Temperature": "/DHT/Temperature"}},
    ),
    "scalar": (
        "#",
        {"d/status": "online", "d/sensor/temp/state": "4", "d/binary_sensor/door/state": "ON"},
        {"inputs": ["temp", "door"], "resample": "1m"},
        {"topic": "{device}/+/{field}/state"},
    ),
    "senml": ("s/+", {"s/d": '[{"bn": "u:", "n": "temp", "v": 4}]'}, {"inputs": ["temp"]}, {"topic": "s/{device}"}),
    "influx": (
        "lines",
        {"lines": "m,device=d temp=4,n=2i"},
        {"inputs": ["temp", "n"]},
        {"topic": "lines", "device": "device"},
    ),
    "influx measurements": (
        "lines",
        {"lines": "temperature,host=d value=21.1\nhumidity,host=d value=55.1,dew=3"},
        {"inputs": ["temperature.value", "humidity.value", "dew"], "resample": "1m"},
        {"topic": "lines", "device": "host"},
    ),
}


@pytest.mark.parametrize("kind", BROKERS)
def test_from_a_broker(serve, broker, kind):
    topic, messages, wanted, source = BROKERS[kind]
    client = broker.client("tidemill/#")
    command = [TIDEMILL, "init", "--broker", broker.url, "--topic", topic, "--seconds", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as init:
        assert any("Listening" in line for line in init.stderr)
        for message in messages.items():
            client.publish(*message, retain=True)
        text, said = init.communicate(timeout=PATIENCE)
    assert init.returncode == 0, said
    model = tomllib.loads(text)["models"]["sensors"]
    assert model["source"] == {"format": kind.split()[0], **source} and {key: model[key] for key in wanted} == wanted

    serve(text)
    while (result := client.take(1)[0])["outcome"] == "rejected":
        pass
    assert (result["outcome"], result["device"]) == ("accepted", "d")


def test_a_silent_topic_and_wrong_flags_are_explained(broker):
    listen = ["init", "--topic", "a/#", "--seconds", "0.1", "--broker"]
    assert "no message came" in tidemill(*listen, broker.url, code=1).stderr
    assert "tcp://HOST:PORT" in tidemill(*listen, "http://127.0.0.1", code=2).stderr
    assert "name a FILE" in tidemill("init", code=2).stderr
