"""Odd messages, and streams that an operator has damaged. Each test has one server of its own to upset."""

import json
from contextlib import ExitStack

import pytest
from cluster_rig import NATS_VERSION, Device, Nats, Workers, partition_of, with_topics
from rig import reading, sample, wait_for

pytestmark = pytest.mark.cluster

PARTITION = partition_of("d")
STREAM = f"tidemill_odd_{PARTITION}"


@pytest.fixture
def lone(tmp_path):
    def make(qos=1, **keys):
        model = with_topics("odd", qos)
        return Workers(running, Nats(running, tmp_path, model, servers=1), tmp_path, model, **keys)

    with ExitStack() as running:
        yield make


@pytest.mark.skipif(NATS_VERSION >= (2, 15), reason="it refuses such a topic")
def test_a_topic_that_nats_cannot_deliver_is_dropped_and_counted(lone):
    cluster = lone()
    (worker,) = cluster.start_all(1)
    device = Device(cluster.stack, cluster.nats, 0)
    for step in range(2):
        device.publish("odd/site/a\tb", reading(step))
    wait_for(lambda: worker.metric("journal_lost_total") >= 2, "the messages to be dropped")
    assert "cannot deliver a topic with a tab" in worker.log()
    for name in range(18):
        device.publish(f"odd/site/d{name}", reading(0))
    wait_for(lambda: cluster.total("odd") == 18, "the other devices' samples")
    assert worker.metric("journal_lost_total") == 2


@pytest.mark.versions
def test_large_messages_that_were_delivered_and_lost_come_again_in_order(lone):
    cluster = lone()
    device = Device(cluster.stack, cluster.nats, 0)
    for step in range(4):
        device.publish("odd/site/d", reading(step) | {"remark": "x" * 300_000 * (step < 3)})
    wait_for(lambda: device.acknowledged == 4, "NATS to store them")
    for step in range(2):  # as a worker that then died
        assert cluster.nats.request(f"$JS.API.CONSUMER.MSG.NEXT.$MQTT_msgs.{STREAM}")["time"] == reading(step)["time"]
    cluster.start_all(1)
    wait_for(lambda: cluster.total("odd") + cluster.total("odd", "late") == 4, "the samples")
    assert cluster.total("odd") == 4


@pytest.mark.versions
def test_a_source_at_qos_0_takes_each_message_once_and_directly(lone):
    cluster = lone(qos=0)
    cluster.start_all(1)
    device = Device(cluster.stack, cluster.nats, 0, "out/#", qos=0)
    for step in range(6):
        device.publish("odd/site/d", reading(step), qos=step % 2)
    assert [result["outcome"] for result in device.take(6)] == ["accepted"] * 6
    assert not cluster.nats.request("$JS.API.CONSUMER.NAMES.$MQTT_msgs")["consumers"]


def test_stray_text_in_a_partition_is_passed_over_and_a_later_release_is_not(lone):
    cluster = lone()
    (worker,) = cluster.start_all(1)
    subject = f"$TIDEMILL.tidemill.odd.in.{PARTITION}.calls"
    for stray in (b"hello", b"\x01 damaged", json.dumps(reading(0)).encode()):
        cluster.nats.request(subject, stray)
    assert [result.outcome for result in worker.api.ingest([sample(0, "d")])] == [1]
    cluster.nats.request(subject, b"\x02")
    assert worker.ended() == 1
    assert "a worker of a later release" in worker.log()


@pytest.mark.parametrize("already_stuck", [False, True])
def test_a_worker_that_cannot_hand_over_exits(lone, already_stuck):
    cluster = lone(handover_timeout="8s")
    (giver,) = cluster.start_all(1)
    cluster.nats.request("$JS.API.STREAM.DELETE.tidemill_odd_copies")
    if already_stuck:
        assert "could not put a checkpoint in NATS" in giver.run("checkpoint", code=1).stderr
    cluster.start(1, 2).killed = True
    assert giver.ended() == 1
    assert "cannot hand partitions over" in giver.log()


def test_a_worker_does_not_pass_over_the_messages_of_a_stream_that_began_again(lone):
    cluster = lone()
    (worker,) = cluster.start_all(1)
    for step in range(3):
        worker.api.ingest([sample(step, "d")])
    cluster.nats.request(f"$JS.API.STREAM.DELETE.{STREAM}")
    cluster.set_up()
    assert worker.ended() == 1
    assert f"the stream {STREAM} ends at message 0, but 3 have been read" in worker.log()
