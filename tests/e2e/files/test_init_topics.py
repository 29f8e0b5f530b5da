"""`init` keeps apart the series that a broker carries."""

import json
import subprocess
import tomllib

import pytest
from init_rig import init as init
from init_rig import levels_of, near, run
from rig import PATIENCE, TIDEMILL

STEPS = range(40)


def each_step(*makers):
    return [make(i) for i in range(8) for make in makers]


def sender(topic, level, shape=lambda value, i: value):
    return lambda i: (topic, json.dumps(shape(near(level, i), i)))


def tags(value, i):
    entries = [
        {"id": f"Oven.{n}", "v": 0 if i == 4 else value + n, "q": i != 4, "t": 1772438400000 + 1000 * i} for n in (0, 9)
    ]
    return {"timestamp": 1772438400500 + 1000 * i, "values": entries}


TOPICS = {
    "tag lists": (each_step(sender("gw/a", 100, tags), sender("gw/b", 200, tags)), [100, 109, 200, 209], "gw/{device}"),
    "victron": (
        each_step(
            *(
                sender(
                    f"N/{site}/system/0/Battery/{field}", level + more, lambda value, i: {"value": value, "max": 100}
                )
                for site, more in (("a1b2", 0), ("0f1e", 5))
                for field, level in (("Soc", 70), ("Voltage", 50))
            )
        ),
        [50, 55, 70, 75],
        "N/{device}/system/{device}/Battery/{field}",
    ),
    "opendtu": (
        each_step(*(sender(f"solar/11{n // 2}/{n % 2}/power", 500 + n) for n in range(4))),
        [500, 501, 502, 503],
        "solar/{device}/{device}/{field}",
    ),
    "shelly": (
        each_step(
            *(sender(f"pro/status/switch:{n}", n, lambda value, i, n=n: {"id": n, "apower": value}) for n in (0, 1))
        ),
        [0, 1],
        "pro/+/{device}",
    ),
    "ids in the payload": (
        each_step(*(sender("gw/data", 20 + n, lambda value, i, n=n: {"sensor": n, "temp": value}) for n in (1, 2, 3))),
        [21, 22, 23],
        "gw/+",
    ),
    "influx tags": (
        [("lines", f"disk,host=h{n // 2},path=p{n % 2} used={near(n, i)}") for i in range(3) for n in range(4)],
        [0, 1, 2, 3],
        "lines",
    ),
    "ids in both": (
        each_step(
            *(
                sender(f"gw/{n // 2}", n, lambda value, i, n=n: {"node": n % 2, "a": value, "b": value})
                for n in range(4)
            )
        ),
        None,
        "narrower --topic",
    ),
}


def listen(broker, messages, *flags):
    client = broker.client()
    command = [TIDEMILL, "init", "--broker", broker.url, "--topic", "#", "--seconds", "2", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert any("Listening" in line for line in process.stderr)
        for message in messages:
            client.publish(*message, qos=0)
        return process.communicate(timeout=PATIENCE)


@pytest.mark.parametrize("name", TOPICS)
def test_topics(broker, tmp_path, name):
    messages, levels, wanted = TOPICS[name]
    text, said = listen(broker, messages)
    if levels is None:
        assert not text and "cannot tell" in said and wanted in said
        return
    assert tomllib.loads(text)["models"]["sensors"]["source"]["topic"] == wanted, said
    (tmp_path / "c.toml").write_text(text)
    lines = "".join(json.dumps({"topic": topic, "payload": payload}) + "\n" for topic, payload in messages)
    assert levels_of(run("decode", "--config", tmp_path / "c.toml", text=lines).stdout) == [[n] for n in levels]


def test_fields_of_one_device_among_many_are_gathered(broker):
    topics = ["a/volts", "a/amps", *(f"{device}/volts" for device in "bcdefg")]
    text, said = listen(broker, each_step(*(sender(topic, 5) for topic in topics)))
    assert "resample" in tomllib.loads(text)["models"]["sensors"], said


def test_a_tag_has_its_own_time(init):
    assert init("".join(json.dumps(tags(near(5, i), i)) + "\n" for i in STEPS))[0]["source"]["time"] == "t"


def test_sparkplug_metrics_are_left_out_by_name(broker):
    names = [b"Table/Speed", b"Oven/Temp", b"Modem/RSSI"]
    birth = b"".join(bytes([0x12, len(name) + 6, 0x0A, len(name)]) + name + b"\x20\x03\x50\x15" for name in names)
    text, said = listen(broker, [("spBv1.0/plant/NBIRTH/edge", birth + b"\x18\x00")], "--ignore", "Oven/Temp")
    assert tomllib.loads(text)["models"]["sensors"]["inputs"] == ["Table/Speed"]
    assert 'housekeeping: "Modem/RSSI"' in said


def test_sparkplug(broker):
    # A timestamp, the metric "Temp" as the Int32 21 under the alias 1, and the message's number.
    birth = b"\x08\x80\xd0\x95\xff\xbc\x31" + b"\x12\x0c\x0a\x04Temp\x10\x01\x20\x03\x50\x15" + b"\x18\x00"
    text, said = listen(broker, [("spBv1.0/plant/NBIRTH/edge", birth)])
    model = tomllib.loads(text)["models"]["sensors"]
    assert model["source"] == {"format": "sparkplug", "topic": "spBv1.0/#"}, said
    assert model["inputs"] == ["Temp"] and model["aggregate"] == {"Temp": "hold"}
    data = b"\x12\x04\x10\x01\x50\x15\x18\x01"
    assert "no birth named a metric" in listen(broker, [("spBv1.0/plant/NDATA/edge", data)])[1]
