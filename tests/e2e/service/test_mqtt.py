import json
import signal

import pytest
from rig import FORECAST, LABELLED, PATIENCE, reading, wait_for, wave

PROTOBUF = FORECAST.replace('time = "time"\nid = "id"', 'format = "protobuf"')
HELD = "[models.m.batch]\nmax_size = 4096\nmax_delay = '50s'\n"  # samples stay in the queue


@pytest.mark.parametrize(("version", "qos"), [("3.1.1", 0), ("3.1.1", 1), ("5", 0), ("5", 1)])
@pytest.mark.threads
def test_results_come_back_in_order_through_a_tiny_queue(serve, broker, version, qos):
    models = FORECAST.replace("qos = 1", f"qos = {qos}").replace('id = "id"', f'id = "id"\nqos = {qos}')
    service = serve(models + "[models.m.batch]\nmax_size = 4\nmax_queued = 4\n", broker, f'version = "{version}"')
    client = broker.client("out/#")
    for step in range(500):
        client.publish("in/b7", reading(step, id=step), qos)
    results = client.take(500)
    assert [(r["topic"], r["id"], r["outcome"]) for r in results] == [
        ("out/b7", str(i), "accepted") for i in range(500)
    ]
    assert {"topic": "out/b7", **service.ask("predict", "--device", "b7")} == results[-1]
    published = 500 + service.metric("alerts_total")
    wait_for(lambda: service.metric("mqtt_published_total") == published, "the count of publishes")
    assert (service.metric("mqtt_received_total"), service.metric("mqtt_outbox_dropped_total")) == (500, 0)
    assert service.metric("journal_lost_total") == 0


def test_broken_payloads_are_answered_counted_and_logged_sparingly(serve, broker):
    service, client = serve(broker=broker), broker.client("out/#")
    broken = [b"Offline", b"", b'{"a": 1', b"\xff\xfe\x00", b'{"status": "up"}', b'{"a": 1, "time": "\xff soon"}'] * 20
    watch = service.api.call("Watch", {})
    next(watch)
    for step, payload in enumerate(broken):
        client.publish("in/bad", payload)
        client.publish("in/good", reading(step))
    results = client.take(2 * len(broken))
    assert all(r["topic"] == "out/bad" and r["outcome"] == "rejected" and r["reason"] for r in results[0::2])
    assert all(r["topic"] == "out/good" and r["outcome"] == "accepted" for r in results[1::2])
    assert (service.count(), service.count("rejected")) == (120, 120)
    assert 1 <= service.log().count("rejected a sample") < 10

    watched = []
    while len(watched) < len(results):  # a string that is not UTF-8 would make a response unreadable
        watched += next(watch).batch.results
    assert [r.reason for r in watched] == [r.get("reason", "") for r in results]

    client.publish("in/good", b'{"a": nan, "b": 1e300}')
    assert client.take(1)[0]["inputs"]["a"] is None


def test_protobuf_payloads(serve, broker):
    service = serve(PROTOBUF, broker)
    client = broker.client("out/#")
    rows = [{"values": [2, 1]}, {"device": "a/b#", "values": [4, 3]}, {"values": [5]}]
    client.publish("in/d", service.api.message("SampleBatch", columns=["b", "a"], samples=rows).SerializeToString())
    client.publish("in/d", b"\xff\xff")
    first, named, short, broken = client.take(4)
    assert (first["topic"], first["inputs"]) == ("out/d", {"a": 1, "b": 2})
    assert (named["topic"], named["device"]) == ("out/a%2Fb%23", "a/b#")
    assert "1 values" in short["reason"] and "not a tidemill.v1.SampleBatch" in broken["reason"]


@pytest.mark.parametrize("version", ["3.1.1", "5"])
def test_overlapping_filters_do_not_double_a_sample(serve, idle_broker, version):
    broker = idle_broker.start(more="allow_duplicate_messages true\n")
    models = "".join(
        f'[models.{name}]\ntask = "forecast"\nbackend = "cpu"\ninputs = ["a"]\n[models.{name}.source]\n'
        f'topic = "{topic}"\n[models.{name}.output]\ntopic = "out/{name}"\n'
        for name, topic in [("row", "in/x/{device}"), ("column", "in/{device}/y")]
    )
    service, client = serve(models, broker, f'version = "{version}"'), broker.client("out/#")
    for topic in ("in/x/y", "in/p/q", "in/x/last", "in/last/y"):
        client.publish(topic, {"a": 1})
    got = sorted((r["model"], r["device"]) for r in client.take(4))
    assert got == [("column", "last"), ("column", "x"), ("row", "last"), ("row", "y")]
    assert (service.count(), service.metric("mqtt_ignored_total")) == (4, 1)


@pytest.mark.parametrize("version", ["3.1.1", "5"])
def test_waits_for_the_broker_and_subscribes_again(serve, idle_broker, version):
    service = serve(broker=idle_broker, mqtt=f'version = "{version}"', ready=False)
    assert service.get("/readyz") == (503, "not connected to the MQTT broker\n")
    assert service.get("/healthz")[0] == 200
    assert service.api.ingest([{"values": [1, 2]}])[0].outcome == 1
    wait_for(lambda: f"cannot connect to the MQTT broker at {idle_broker.url}" in service.log(), "a warning")
    for step in range(2):
        idle_broker.start()
        wait_for(service.ready, "/readyz")
        client = idle_broker.client("out/#")
        client.publish("in/d", reading(step))
        assert client.take(1)[0]["outcome"] == "accepted"
        idle_broker.stop()
        wait_for(lambda: not service.ready(), "/readyz to fail")
        assert service.metric("mqtt_connected") == 0


def test_a_retained_message_is_learnt_once(serve, broker):
    client = broker.client("out/#")
    client.publish("in/d", {"a": 1, "b": 2}, retain=True).wait_for_publish()
    service = serve(broker=broker, mqtt='client_id = "service"')
    assert client.take(1)[0]["inputs"] == {"a": 1, "b": 2}

    # A client with the same id makes the broker drop the service, and keep what is retained.
    usurper = type(client.paho)(client.paho.callback_api_version, "service", clean_session=True)
    usurper.connect("127.0.0.1", broker.port)
    wait_for(lambda: service.metric("mqtt_ignored_total") == 1, "the retained message to come again")
    usurper.disconnect()
    client.publish("in/d", {"a": 3, "b": 4}, retain=True)
    assert client.take(1)[0]["inputs"] == {"a": 3, "b": 4}
    assert (service.count(), service.metric("mqtt_disconnects_total")) == (2, 1)


def test_alerts_are_published_however_the_sample_came(serve, broker):
    service, client = serve(broker=broker), broker.client("alert/#", "out/#")
    rows = [{"device": "d", "time_unix_nano": (i + 1) * 10**9, "values": wave(i)} for i in range(1501)]
    rows[-1]["values"] = [900, 900]
    alerts = [r.id for r in service.api.ingest(rows) if r.alert]
    assert alerts
    client.publish("in/marker", reading(0))
    *published, marker = client.take(len(alerts) + 1)
    assert [(r["topic"], r["id"], r["alert"]) for r in published] == [("alert/d", each, True) for each in alerts]
    assert marker["topic"] == "out/marker"  # so no result of a gRPC sample was published


def test_labels_are_answered(serve, broker):
    service, client = serve(LABELLED, broker), broker.client("answers/#")
    for step in range(4):
        client.publish("pumps/p/data", reading(step, id=step))
    for label in ({"id": 0, "fault": "ok"}, {"time": reading(4)["time"], "fault": "leak"}, {"id": 9, "fault": "ok"}):
        client.publish("pumps/p/label", label)
    client.publish("pumps/p/label", b"junk")
    answers = client.take(4)
    assert [(a["topic"], a["outcome"]) for a in answers] == [
        ("answers/p", outcome) for outcome in ("matched", "matched", "unknown", "rejected")
    ]
    assert answers[1]["samples"] == 3
    assert (service.count(), service.count("rejected")) == (4, 0)  # the label topic also matches the samples' filter


def test_a_stalled_broker_holds_up_no_model(serve, broker):
    service, client = serve(PROTOBUF + HELD, broker, "max_outbox = 100"), broker.client()
    rows = [{"values": wave(step)} for step in range(3000)]
    client.publish("in/d", service.api.message("SampleBatch", columns=["a", "b"], samples=rows).SerializeToString())
    wait_for(lambda: service.metric("queue_depth") == 3000, "the samples to queue")
    broker.process.send_signal(signal.SIGSTOP)
    try:
        assert len(service.api.ingest(rows[:1096])) == 1096  # fills the batch
        dropped = service.metric("mqtt_outbox_dropped_total")
        assert dropped > 2000 and service.metric("mqtt_outbox_depth") <= 100
    finally:
        broker.process.send_signal(signal.SIGCONT)
    kept = 3000 + service.metric("alerts_total") - dropped
    wait_for(lambda: service.metric("mqtt_published_total") == kept, "the rest to be published")
    assert "outbox is full" in service.log()


@pytest.mark.parametrize("connected", [True, False])
def test_a_stalled_broker_does_not_hold_up_the_stop(serve, broker, connected):
    if connected:
        service, client = serve(FORECAST + HELD, broker), broker.client()
        for step in range(300):
            client.publish("in/d", reading(step))
        wait_for(lambda: service.metric("queue_depth") == 300, "the samples to queue")
    broker.process.send_signal(signal.SIGSTOP)
    try:
        if not connected:
            service = serve(broker=broker, ready=False)
        service.stop()
    finally:
        broker.process.send_signal(signal.SIGCONT)
    assert ("the broker did not take" in service.log()) == connected


@pytest.mark.threads
def test_sigterm_publishes_the_answers_to_all_that_was_taken(serve, broker):
    service = serve(FORECAST + HELD, broker)
    client = broker.client("out/#")
    for step in range(1000):
        client.publish("in/d", json.dumps(reading(step, id=step)))
    wait_for(lambda: service.metric("queue_depth") == 1000, "the samples to queue")
    service.process.terminate()
    assert service.process.wait(PATIENCE) == 0
    assert [r["id"] for r in client.take(1000)] == [str(step) for step in range(1000)]


def test_a_web_proxy_in_the_environment_is_not_used(serve, broker, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{broker.port}")  # which is no proxy
    assert serve(broker=broker).ask("simulate", "--via", "mqtt", "--rate", "100", "--seconds", "0.1")["accepted"] == 10
