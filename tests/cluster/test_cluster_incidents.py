"""One store of incidents for all workers, and one delivery, while workers die and partitions move."""

from contextlib import ExitStack

import pytest
from cluster_rig import PARTITIONS, Device, partition_of
from incident_rig import COOL, HOT, Hook, Plant, flashes, limited, listed, states, wait_until_delivered
from rig import json_lines, wait_for

pytestmark = pytest.mark.cluster

DEVICES = [f"d{number}" for number in range(18)]
assert {partition_of(device) for device in DEVICES} == set(range(PARTITIONS))


@pytest.fixture
def hook():
    with Hook() as made:
        yield made


def test_any_worker_lists_and_acts_on_all_incidents(nats, workers, hook):
    cluster = workers(hook.sink() + limited("acts", 'output = { incident_topic = "acts/{device}" }\n'))
    first, second = cluster.start_all(2)
    with ExitStack() as stack:
        pager, plant = Device(stack, nats, 0, "acts/#"), Plant()
        second.run("silence", "d17", "--for", "1h")
        plant.send(first, HOT, *DEVICES)
        wait_for(lambda: len(listed(second)) == 18, "every incident")
        assert listed(first) == listed(second)
        for number, incident in enumerate(listed(first)):
            if incident["device"] != "d17":
                (first, second)[number % 2].run("mark-false", incident["incident"])
        [held] = listed(first, "--state", "open")
        second.run("acknowledge", held["incident"], "--by", "ann")
        assert listed(first, held["incident"])[0]["acknowledged"]["by"] == "ann"
        first.run("unsilence", json_lines(first.run("silences", "--json").stdout)[0]["silence"])
        wait_until_delivered(second, 35)
        wait_until_delivered(second, 35, "mqtt")
        assert len(hook.story()) == 35 and hook.story()[-1] == ("d17", "open")
        assert [(each["topic"], each["state"]) for each in pager.take(35)] == [
            (f"acts/{device}", state) for device, state in hook.story()
        ]
    # The samples came in one message for each partition, and each false alarm went the way of its device.
    for partition in range(PARTITIONS):
        marks = sum(partition_of(device) == partition for device in DEVICES[:17])
        assert nats.request(f"$JS.API.STREAM.INFO.tidemill_acts_{partition}")["state"]["messages"] == 1 + marks


def test_delivery_goes_on_while_workers_die_and_partitions_move(workers, hook):
    cluster = workers(hook.sink() + limited("moves"), handover_timeout="4s")
    first, second = cluster.start_all(2)
    hook.answer, plant = (lambda _: 503), Plant()
    plant.send(second, HOT, *DEVICES)
    wait_for(lambda: len(listed(second)) == 18, "every incident")
    first.kill()
    hook.answer = lambda _: 200
    wait_until_delivered(second, 18)

    second.kill()
    alone = cluster.start(0, 1, folder="new")
    cluster.wait_until_settled()
    plant.send(alone, COOL, *DEVICES)
    wait_until_delivered(alone, 36)
    assert sorted(states(alone)) == sorted((device, "resolved") for device in DEVICES)
    for device in DEVICES:
        assert [state for whose, state in hook.story() if whose == device] == ["open", "resolved"]


def test_a_newcomer_reads_a_stream_that_has_been_compacted(nats, workers):
    cluster = workers("[incidents]\nmax_stored = 100\n" + limited("compact"))
    first, plant = cluster.start_all(1)[0], Plant()
    plant.send(first, HOT, "lasting")
    for part in range(8):
        plant.play(first, flashes(200, part))
    info = "$JS.API.STREAM.INFO.tidemill_compact_incidents"
    wait_for(lambda: nats.request(info)["state"]["first_seq"] > 1, "a purge")
    plant.send(first, HOT, "last")
    second = cluster.start(1, 2)
    cluster.wait_until_settled()
    assert states(second, "--state", "open") == [("lasting", "open"), ("last", "open")]
    assert listed(second) == listed(first) and len(listed(first)) == 100


def test_a_missing_stream_is_made_and_filled_with_what_the_workers_have_open(nats, workers):
    cluster = workers(limited("older"))
    delete = "$JS.API.STREAM.DELETE.tidemill_older_incidents"
    nats.request(delete)  # as in a cluster that an earlier release set up
    first, second = cluster.start_all(2)
    Plant().send(first, HOT, *DEVICES)
    wait_for(lambda: second.metric("incidents_open") == 18, "every incident")
    cluster.stop()

    nats.request(delete)
    alone = cluster.start(0, 1)
    wait_for(lambda: alone.metric("incidents_open") == 18, "the incidents of the partitions that it took over too")
    nats.request(delete)
    Plant().send(alone, HOT, "new")
    wait_for(lambda: alone.metric("incidents_open") == 19 and not alone.metric("incident_store_failing"), "a new store")
    assert len(listed(alone)) == 19


def test_incidents_outlast_the_loss_of_their_streams_leader(nats, workers, hook):
    cluster = workers(hook.sink() + limited("elect"))
    [worker], plant = cluster.start_all(1), Plant()
    plant.send(worker, HOT, *DEVICES)
    wait_until_delivered(worker, 18)
    nats.kill(node := nats.leader_of("tidemill_elect_incidents"))
    try:
        plant.send(worker, COOL, *DEVICES)
        wait_until_delivered(worker, 36)
    finally:
        nats.start(node)
    assert len(hook.story()) == 36
