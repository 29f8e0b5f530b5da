"""Sparkplug B as pysparkplug sends it, through Mosquitto."""

import gzip
import itertools
import json
import socket
import subprocess
import zlib

import pysparkplug as sp
import pytest
from pysparkplug._protobuf import Payload
from rig import PATIENCE, ROOT, TIDEMILL, json_lines, wait_for

pytestmark = pytest.mark.filterwarnings("ignore:Callback API version 1")

MODEL = """
[models.m]
task = "forecast"
backend = "cpu"
inputs = ["a", "b"]
[models.m.source]
format = "sparkplug"
[models.m.output]
topic = "out/{device}"
qos = 1
"""
START = 1_700_000_040_000  # a whole minute
INT16, FLOAT = sp.DataType.INT16, sp.DataType.FLOAT


def metric(name, value, kind=INT16, alias=None, at=None):
    return sp.Metric(timestamp=at, name=name, datatype=kind, value=value, alias=alias)


def answers(client, count):
    return [(each["outcome"], each["device"], *each["inputs"].values()) for each in client.take(count)]


class Node:
    """Sends as a gateway does: names and types in its births, and then only aliases."""

    def __init__(self, client, names=("a", "b")):
        self.client, self.names, self.sent, self.seq = client, names, [], itertools.count()

    def send(self, end, kind, second, *metrics):
        payload = kind(timestamp=START + 1000 * second, seq=next(self.seq) % 256, metrics=metrics)
        self.sent.append((f"spBv1.0/plant/{end}", payload.encode()))
        self.client.publish(*self.sent[-1])

    def births(self, second, *values):
        self.seq = itertools.count()
        self.send("NBIRTH/n", sp.NBirth, second, metric("bdSeq", 3, sp.DataType.INT64))
        metrics = (metric(name, value, alias=i) for i, (name, value) in enumerate(zip(self.names, values, strict=True)))
        self.send("DBIRTH/n/d", sp.DBirth, second, *metrics)

    def data(self, second, alias, value):
        self.send("DDATA/n/d", sp.DData, second, metric(None, value, alias=alias))


def test_an_edge_node_is_followed_from_its_birth_to_its_will(serve, broker, monkeypatch):
    # paho-mqtt 2 has dropped this setting, which pysparkplug still makes.
    monkeypatch.setattr("paho.mqtt.client.Client.message_retry_set", lambda *_, **__: None, raising=False)
    service, results = serve(MODEL, broker), broker.client("out/#")
    node = sp.EdgeNode("plant", "edge", [metric("uptime", 1)])
    node.register(sp.Device("pump", [metric("a", -5), metric("b", 21.3, FLOAT)]))
    node.connect("127.0.0.1", port=broker.port)
    paho = node._client._client
    try:
        assert answers(results, 1) == [("accepted", "plant/edge/pump", -5, 21.3)]
        node.update_device("pump", [metric("a", -300, at=sp.get_current_timestamp())])
        node.update_device("pump", [metric("b", None, FLOAT)])
        assert [each[2:] for each in answers(results, 2)] == [(-300, 21.3), (-300, None)]
    finally:
        paho.loop_stop()
    paho.socket().shutdown(socket.SHUT_RDWR)
    assert [each[1:] for each in answers(results, 1)] == [("plant/edge/pump", None, None)]
    assert service.metric("sparkplug_gaps_total", model="m") == 0


def test_births_and_values_outlast_a_kill_and_repeats_change_nothing(serve, broker, tmp_path):
    service, client = serve(MODEL, broker), broker.client("out/#")
    node = Node(client)
    node.births(0, 1, 2)
    for second in range(1, 21):
        node.data(second, 0, -second)
    assert answers(client, 21)[-1] == ("accepted", "plant/n/d", -20, 2)
    wait_for(lambda: service.metric("mqtt_received_total") == 22, "the last message to be stored")
    service.kill()

    for message in node.sent:  # as a broker does that has not seen them acknowledged
        client.publish(*message)
    node.data(21, 1, -7)
    service = serve(MODEL, broker)
    while (last := answers(client, 1)[0])[3] == 2:  # a recovery may give results again
        pass
    assert last == ("accepted", "plant/n/d", -20, -7)
    wait_for(lambda: service.count() == 22, "the count")
    assert [service.count("late"), service.count("rejected"), service.metric("sparkplug_gaps_total")] == [0, 0, 0]

    service.stop()
    (tmp_path / "tidemill-data/models/m/sessions/CURRENT").write_text("damaged")
    service = serve(MODEL, broker)
    node.data(22, 1, 0)
    assert "set rebirth = true" in client.take(1)[0]["reason"]
    assert "sessions is damaged" in service.log()


def test_the_example_asks_for_births_and_holds_values_in_its_rows(serve, broker):
    example = (ROOT / "deploy/examples/devices/sparkplug.toml").read_text()
    service = serve(example.replace("tcp://127.0.0.1:1883", broker.url).replace("resample", 'grace = "1h"\nresample'))
    commands, client = broker.client("spBv1.0/+/NCMD/#"), broker.client("tidemill/#")
    node = Node(client, ("Flow", "Motor/Current"))
    node.data(0, 0, 1)
    node.data(1, 0, 2)
    assert [each["outcome"] for each in client.take(2)] == ["rejected"] * 2
    asked = commands.inbox.get(timeout=PATIENCE)
    (command,) = sp.NCmd.decode(asked.payload).metrics
    assert (asked.topic, command.name, command.value) == ("spBv1.0/plant/NCMD/n", "Node Control/Rebirth", True)

    node.births(60, 0, 12)
    node.data(105, 0, 80)
    next(node.seq)
    node.data(120, 1, 13)
    closing = client.take(3)[-1]
    assert closing["row"]["inputs"] == {"flow": 20, "current": 12}
    assert service.metric("sparkplug_gaps_total") == 1
    assert service.metric("sparkplug_rebirth_requests_total") >= 1
    assert "seq is 4 where 3 was due" in service.log()


def test_decode_shows_every_type_and_compressed_payloads(tmp_path):
    (tmp_path / "c.toml").write_text(MODEL)
    values = {"BOOLEAN": True, "FLOAT": -1.5, "DOUBLE": 1e-9}
    for bits in (8, 16, 32, 64):
        values |= {f"INT{bits}": -(2 ** (bits - 1)), f"UINT{bits}": 3 * 2 ** (bits - 2)}
    payloads = [
        sp.NBirth(timestamp=START, seq=0, metrics=(metric("a", value, sp.DataType[kind]),)).encode()
        for kind, value in values.items()
    ]
    plain = [sp.NBirth(timestamp=START, seq=0, metrics=(metric("a", value),)).encode() for value in (7, 8)]
    bodies = [
        gzip.compress(plain[0]),
        zlib.compress(plain[1]),
        zlib.compress(plain[1])[:-6],
        zlib.compress(bytes(2**25)),
    ]
    payloads += [Payload(uuid="SPBV1.0_COMPRESSED", body=body).SerializeToString() for body in bodies]
    lines = "\n".join(json.dumps({"topic": "spBv1.0/g/NBIRTH/n", "payload_hex": each.hex()}) for each in payloads)
    command = [TIDEMILL, "decode", "--config", tmp_path / "c.toml"]
    done = subprocess.run(command, input=lines, capture_output=True, text=True, check=True, timeout=PATIENCE)
    *read, cut, huge = json_lines(done.stdout)
    assert [float(each["inputs"]["a"]) for each in read] == [*values.values(), 7, 8]
    assert "damaged" in cut["skipped"]
    assert "16 MiB" in huge["skipped"]


def test_a_nodes_death_ends_its_devices_rows_and_opens_an_incident(serve, broker):
    model = MODEL.replace("backend", 'resample = "1m"\ngrace = "1h"\nbackend') + 'incident_topic = "incidents/{device}"'
    serve(model, broker)
    client, incidents = broker.client("out/#"), broker.client("incidents/#")
    node = Node(client)
    node.births(0, 1, 2)
    node.data(30, 0, 3)
    for session in (2, 3):  # the will of the session before, and then its own
        will = sp.NDeath(timestamp=START - 10**6, bd_seq_metric=metric("bdSeq", session, sp.DataType.INT64))
        client.publish("spBv1.0/plant/NDEATH/n", will.encode())
    assert answers(client, 3)[-1] == ("accepted", "plant/n/d", None, None)
    (opened,) = incidents.take(1)
    assert (opened["kind"], opened["device"], opened["state"]) == ("silent", "plant/n/d", "open")

    node.births(300, 5, 6)
    node.data(360, 0, 7)
    assert [each["row"]["inputs"] for each in client.take(2)][-1] == {"a": 5, "b": 6}
    assert incidents.take(1)[0]["state"] == "resolved"


def test_an_input_that_a_reload_adds_needs_no_new_birth(serve, broker):
    service, client = serve(MODEL, broker), broker.client("out/#")
    node = Node(client, ("a", "b", "c"))
    node.births(0, 1, 2, 3)
    client.take(1)
    service.config.write_text(service.config.read_text().replace('"b"]', '"b", "c"]'))
    service.run("reload")
    node.data(1, 2, -4)
    assert answers(client, 1) == [("accepted", "plant/n/d", 1, 2, -4)]
