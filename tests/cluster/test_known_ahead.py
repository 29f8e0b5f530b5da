"""Values known ahead reach the worker that owns a device, and the fleet's reach every worker."""

import shutil

import pytest
from ahead_rig import HORIZON, NOW, coming, coming_json, give, holds, teach, with_ahead_topic
from cluster_rig import FLEET_AHEAD, OWN_AHEAD, Device, partition_of, with_topics
from rig import wait_for

pytestmark = pytest.mark.cluster

NAMES = list({partition_of(f"d{number}"): f"d{number}" for number in range(50)}.values())


def taken(cluster):
    return sum(status.known_ahead.taken for status in cluster.statuses())


def test_values_outlast_a_lost_volume_and_follow_devices_to_a_new_worker(nats, workers):
    cluster = workers(FLEET_AHEAD, averaging_interval="0s")
    a, b = cluster.start_all(2)
    teach(a, NAMES)
    assert give(b, coming(1)).taken == HORIZON
    assert all(holds(worker, name, 1) for worker in (a, b) for name in NAMES)
    [rejected] = give(a, {"columns": ["price"], "rows": [*coming(1)["rows"], {"values": [1]}]}).rejected
    assert rejected.row == HORIZON and "which time" in rejected.reason

    expected = dict.fromkeys(NAMES, 3) | dict.fromkeys(NAMES[::2], 4)
    for name in NAMES[::2]:
        give(a, coming(4, name))
    b.run("checkpoint")
    b.kill()
    shutil.rmtree(b.folder)
    assert give(a, coming(2)).taken == HORIZON
    before = taken(cluster)
    Device(cluster.stack, nats, 0).publish("town/prices", coming_json(3))
    wait_for(lambda: taken(cluster) == before + HORIZON, "the message")

    cluster.start(1, 2)
    cluster.wait_until_settled()
    assert all(holds(a, name, value) for name, value in expected.items())
    c = cluster.start(2, 3)
    cluster.wait_until_settled()
    assert all(holds(c, name, value) for name, value in expected.items())
    give(c, coming(0))
    assert all(holds(a, name, 0) for name in NAMES[1::2])


def test_a_devices_messages_reach_its_owner(nats, workers):
    cluster = workers(OWN_AHEAD, averaging_interval="0s")
    a, b = cluster.start_all(2)
    teach(b, NAMES)
    device = Device(cluster.stack, nats, 1)
    for value, name in enumerate(NAMES):
        device.publish(f"own/prices/{name}", coming_json(value), qos=value % 2)
    wait_for(lambda: taken(cluster) == 2 * NOW + len(NAMES) * HORIZON, "the messages")
    assert all(holds(a, name, value) for value, name in enumerate(NAMES))


def test_workers_that_differ_in_their_columns_go_by_the_names(workers):
    model = with_ahead_topic("renamed", "prices")
    cluster = workers(model, averaging_interval="0s")
    a = cluster.start(0, 2)
    b = cluster.start(1, 2, models=model.replace('["price", "temp"]', '["temp", "wind", "price"]'))
    cluster.wait_until_settled()
    teach(a, NAMES)
    for value, (sender, asked) in enumerate(((a, b), (b, a))):
        for name in NAMES:
            give(sender, coming(value, name))
        assert all(holds(asked, name, value) for name in NAMES)


def test_only_a_model_with_the_key_has_the_fleets_stream(nats, workers):
    workers(with_topics("without"))
    workers(with_ahead_topic("with", "prices"))
    streams = nats.request("$JS.API.STREAM.NAMES")["streams"]
    assert "tidemill_with_fleet" in streams and "tidemill_without_fleet" not in streams
    assert "tidemill_without_0" in streams
