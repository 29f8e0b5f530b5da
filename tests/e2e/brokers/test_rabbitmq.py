"""The MQTT tests that need no setting of Mosquitto's, against one RabbitMQ. Debian 12's speaks only MQTT 3.1.1."""

import pytest
import test_mqtt
from broker_rig import RabbitMq
from rig import reading, wait_for


@pytest.fixture(scope="module")
def rabbitmq(tmp_path_factory):
    made = RabbitMq(tmp_path_factory.mktemp("rabbitmq"))
    try:
        yield made.start()
    finally:
        made.stop()


@pytest.fixture
def broker(rabbitmq):
    rabbitmq.url = f"tcp://127.0.0.1:{rabbitmq.port}"
    yield rabbitmq
    while rabbitmq.clients:
        rabbitmq.clients.pop().close()


@pytest.mark.parametrize(
    "test",
    [
        test_mqtt.test_broken_payloads_are_answered_counted_and_logged_sparingly,
        test_mqtt.test_protobuf_payloads,
        test_mqtt.test_alerts_are_published_however_the_sample_came,
        test_mqtt.test_labels_are_answered,
        test_mqtt.test_sigterm_publishes_the_answers_to_all_that_was_taken,
    ],
)
def test_as_with_mosquitto(serve, broker, test):
    test(serve, broker)


@pytest.mark.parametrize("qos", [0, 1])
def test_results_come_back_in_order(serve, broker, qos):
    test_mqtt.test_results_come_back_in_order_through_a_tiny_queue(serve, broker, "3.1.1", qos)


@pytest.mark.parametrize(("connections", "qos"), [(1, 1), (2, 0)])
def test_the_session_keeps_samples_while_the_service_is_away(serve, broker, connections, qos):
    serve(broker=broker, mqtt=f"connections = {connections}").stop()
    client = broker.client("out/#")
    for step in range(20):
        client.publish("in/d", reading(step, id=step), qos)
    client.publish("out/marker", {}, qos)
    assert client.take(1) == [{"topic": "out/marker"}]
    service = serve(broker=broker, mqtt=f"connections = {connections}")
    assert [result["id"] for result in client.take(20)] == [str(step) for step in range(20)]
    assert service.metric("mqtt_sessions_lost_total") == 0


def test_websocket(serve, broker):
    broker.url = f"ws://127.0.0.1:{broker.web_port}/ws"
    test_mqtt.test_labels_are_answered(serve, broker)


def test_a_dot_in_a_topic_divides_it(serve, broker):
    service, client = serve(broker=broker), broker.client("out/#")
    for device in ("10.0.1.15", "d"):
        client.publish(f"in/{device}", reading(0))
    assert client.take(1)[0]["device"] == "d"
    wait_for(lambda: service.metric("mqtt_received_total") == 1, "only that message")
