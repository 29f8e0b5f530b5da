"""Brokers that refuse, limit, forget and fall silent."""

import time
from contextlib import ExitStack

import pytest
from broker_rig import CONNACK, CONNECT, DISCONNECT, PINGREQ, PUBLISH, SUBACK, Relay, packet
from rig import FORECAST, ROOT, reading, wait_for

FIVE = 'version = "5"\n'
NO_OUTPUT = FORECAST[: FORECAST.index("[models.m.output]")]
NO_SOURCE = FORECAST.replace('topic = "in/{device}"\n', "")


@pytest.fixture
def relay():
    with ExitStack() as stack:
        yield lambda *arguments: Relay(stack, *arguments)


def is_answered(client, step, device="d"):
    client.publish(f"in/{device}", reading(step, id=step))
    return client.take(1)[0]["id"] == str(step)


@pytest.mark.threads
def test_it_comes_back_after_being_told_to_leave(serve, broker, relay):
    door = relay(broker)
    service, client = serve(broker=door, mqtt=FIVE), broker.client("out/#")
    for connection in list(door.clients):
        connection.sendall(packet(DISCONNECT, b"\x8b\x08\x1f\x00\x05up\nto"))
    wait_for(lambda: service.metric("mqtt_disconnects_total") == 2 and service.ready(), "both to come back")
    assert is_answered(client, 0)
    assert service.log().count('it said server shutting down, "up\\') == 2
    assert service.metric("mqtt_sessions_lost_total") == 0


def test_a_broker_that_falls_silent_makes_the_service_unready(serve, broker, relay):
    silent = False
    service = serve(broker=relay(broker, lambda *_: b"" if silent else None), mqtt='keep_alive = "1s"')
    silent = True
    wait_for(lambda: not service.ready(), "the silence to be noticed")


def test_a_broker_that_answers_only_pings_is_left(serve, broker, relay):
    door = relay(broker, lambda kind, body: b"" if kind == PUBLISH and b"out/gone" in body else None)
    service, client = serve(broker=door, mqtt='keep_alive = "2s"'), broker.client("out/#")
    client.publish("in/gone", reading(0))
    wait_for(lambda: service.metric("mqtt_outbox_dropped_total") == 1, "the result to be given up")
    assert "acknowledges nothing" in service.log()
    assert is_answered(client, 1)


@pytest.mark.parametrize("keys", [FIVE, 'max_packet_size = "700B"'])
def test_an_oversized_result_costs_no_other(serve, idle_broker, keys):
    broker = idle_broker.start(more="max_packet_size 700\n")
    service, client = serve(broker=broker, mqtt=keys), broker.client("out/#")
    client.publish("in/" + "x" * 250, reading(0))
    assert is_answered(client, 1)
    assert (service.metric("mqtt_refused_total"), service.metric("mqtt_disconnects_total")) == (1, 0)
    assert "a packet may have 700 with its header" in service.log()
    assert "it refused 1 messages" in service.run("status").stdout


def test_a_result_that_ends_the_only_connection_is_not_sent_again(serve, idle_broker):
    broker = idle_broker.start(more="max_packet_size 700\n")
    service, client = serve(broker=broker, mqtt="connections = 1"), broker.client("out/#")
    client.publish("in/" + "x" * 250, reading(0))
    wait_for(lambda: service.metric("mqtt_outbox_dropped_total") == 1, "the result to be given up")
    assert is_answered(client, 1)
    assert service.metric("mqtt_disconnects_total") == 1


def test_a_refused_publish_is_logged_and_counted(serve, idle_broker, tmp_path):
    (tmp_path / "rules").write_text("topic readwrite in/#\ntopic readwrite out/d\n")
    # With `max_queued_messages 0`, Debian's Mosquitto would also hang up.
    broker = idle_broker.start(f"allow_anonymous true\nacl_file {tmp_path}/rules\n")
    service, client = serve(broker=broker, mqtt=FIVE), broker.client("out/d")
    client.publish("in/secret", reading(0))
    assert is_answered(client, 1)
    wait_for(lambda: service.metric("mqtt_published_total") == 1, "the acknowledgement")
    assert service.metric("mqtt_refused_total") == 1
    assert '"out/secret": the broker said not authorized' in service.log()


def test_a_broker_without_qos_1_or_retained_messages(serve, idle_broker):
    broker = idle_broker.start(more="max_qos 0\nretain_available false\n")
    service, client = serve(FORECAST + "retain = true\npublish = 'all'\n", broker, FIVE), broker.client("out/#")
    for step in range(3):
        client.publish("in/d", reading(step), qos=0)
    assert [result["outcome"] for result in client.take(3)] == ["accepted"] * 3
    for said in ('grants only QoS 0 for "in/+"', "takes only QoS 0", "retains no messages"):
        assert said in service.log()
    assert service.metric("mqtt_disconnects_total") == 0


@pytest.mark.parametrize("version", ["3.1.1", "5"])
def test_a_refused_subscription_is_explained(serve, broker, relay, version):
    door = relay(broker, lambda kind, body: packet(kind, body[:-1] + b"\x80") if kind == SUBACK else None)
    service = serve(NO_OUTPUT, door, f'version = "{version}"', ready=False)
    wait_for(lambda: 'cannot subscribe to "in/+": the broker refuses it' in service.log(), "the refusal")
    assert not service.ready()


def test_the_brokers_keep_alive_and_session_expiry_are_heeded(serve, broker, relay):
    said = []

    def edit(kind, body):
        said.append(kind)
        if kind == CONNACK:  # with a keep-alive of a second, and a session of an hour
            return packet(kind, body[:2] + b"\x08\x13\x00\x01\x11" + (3600).to_bytes(4))

    service = serve(NO_OUTPUT, relay(broker, edit), FIVE + 'keep_alive = "1h"')
    wait_for(lambda: PINGREQ in said, "a ping")
    assert said[: said.index(PINGREQ)].count(CONNECT) == 1
    assert service.log().count("keeps messages for only 3600 s") == 1


@pytest.mark.parametrize("version", ["3.1.1", "5"])
def test_a_lost_session_is_counted_even_across_a_restart(serve, broker, version):
    def start():
        return serve(broker=broker, mqtt=f'version = "{version}"')

    start().stop()
    service = start()
    assert service.metric("mqtt_sessions_lost_total") == 0
    broker.stop()
    broker.start()
    wait_for(lambda: service.metric("mqtt_sessions_lost_total") == 1 and service.ready(), "the loss to be noticed")
    service.stop()
    broker.stop()
    broker.start()
    service = start()
    assert service.ask("status")["broker"]["sessions_lost"] == 1
    assert "no longer has the session" in service.log()


@pytest.mark.parametrize(("models", "connections"), [(FORECAST, 2), (NO_OUTPUT, 1), (NO_SOURCE, 1)], ids="bio")
def test_a_second_connection_is_made_only_if_it_is_needed(serve, broker, relay, models, connections):
    door = relay(broker)
    serve(models, door)
    assert len(door.clients) == connections


@pytest.mark.threads
def test_one_connection_loses_no_sample_to_a_restart(serve, idle_broker):
    broker = idle_broker.start(more="use_username_as_clientid true\n")
    keys = 'username = "mill"\nconnections = 1'
    slow = FORECAST + "[models.m.batch]\nmax_size = 4096\nmax_delay = '1s'\n"
    service, client = serve(slow, broker, keys), broker.client("out/#", username="reader")
    for step in range(50):
        client.publish("in/d", reading(step, id=step))
    wait_for(lambda: service.metric("mqtt_received_total") == 50, "the samples")
    assert service.metric("mqtt_disconnects_total") == 0
    service.stop()
    assert [result["id"] for result in client.take(50)] == [str(step) for step in range(50)]
    client.publish("in/d", reading(50, id=50)).wait_for_publish()
    serve(slow, broker, keys)
    assert client.take(1)[0]["id"] == "50"


def test_the_rate_of_publishing_is_limited_and_does_not_hold_up_a_stop(serve, broker):
    service, client = serve(broker=broker, mqtt="max_publish_rate = 20"), broker.client("out/#")
    began = time.monotonic()
    for step in range(3000):  # whose results would take longer than a test waits
        client.publish("in/d", reading(step))
    client.take(21)
    assert time.monotonic() - began >= 0.99
    wait_for(lambda: service.count() == 3000, "the samples")
    service.stop()
    assert "the broker did not take the last" in service.log()


@pytest.mark.parametrize("file", ["deploy/examples/mosquitto.conf", "docker/mosquitto.conf"])
def test_the_shipped_settings_keep_what_is_published_at_qos_0(serve, idle_broker, file):
    lines = (ROOT / file).read_text().splitlines(keepends=True)
    broker = idle_broker.start("".join(line for line in lines if not line.startswith(("listener", "persistence"))))
    serve(broker=broker).stop()
    client = broker.client("out/#")
    client.publish("in/d", reading(0), qos=0)
    client.publish("marker", b"").wait_for_publish()
    serve(broker=broker)
    assert client.take(1)[0]["outcome"] == "accepted"


def test_a_backlog_of_qos_0_that_holds_up_the_subscription_is_waited_out(serve, idle_broker, relay):
    broker, count = idle_broker.start(more="queue_qos0_messages true\n"), 120

    def slow(kind, _):
        time.sleep(0.1 if kind == PUBLISH else 0)

    door = relay(broker, slow)
    serve(NO_OUTPUT, door).stop()
    client = broker.client()
    for step in range(count):
        client.publish("in/d", reading(step), qos=0)
    client.publish("marker", b"").wait_for_publish()
    service = serve(NO_OUTPUT, door)
    wait_for(lambda: service.count() == count, "the whole backlog")
    assert "no answer" not in service.log()
