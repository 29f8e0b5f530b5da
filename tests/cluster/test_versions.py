"""What differs between versions of nats-server. `./dev test` runs those marked `versions` on two."""

import re
from contextlib import ExitStack

import pytest
from cluster_rig import LEVELS, NATS_VERSION, Device, Nats, Workers, with_topics
from rig import ROOT, reading, sample, wait_for

pytestmark = [pytest.mark.cluster, pytest.mark.versions]
since_2_10 = pytest.mark.skipif(NATS_VERSION < (2, 10), reason="nats-server 2.9 disconnects such a publisher")
DOTTED = ["10.0.1.15", "10.0.11.5", ".", "a..b", ".start", "end.", "v1.2"]


@pytest.fixture
def guarded(tmp_path):
    """One server, with the users that the manual gives."""

    def make(edit=lambda users: users):
        (users,) = re.findall(r"```\n(authorization \{.*?)```", (ROOT / "docs/how-to/security.md").read_text(), re.S)
        users = re.sub(r"\$\w+_PASSWORD", "secret", users).replace("user: worker", "user: w")
        model = with_topics("boiler").replace("out/boiler", "tidemill/boiler")
        return Workers(running, Nats(running, tmp_path, model, servers=1, users=edit(users)), tmp_path, model)

    with ExitStack() as running:
        yield make


@since_2_10
def test_a_message_of_qos_2_is_learnt_once(nats, workers):
    cluster = workers(with_topics("twice"))
    cluster.start_all(1)
    device = Device(cluster.stack, nats, 0, "out/twice/#")
    for step in range(5):
        device.publish("twice/site/d", {"a": step, "b": 0}, qos=2)  # with no time, so a copy would be accepted
    wait_for(lambda: device.acknowledged == 5, "NATS to have them")
    device.publish("twice/site/d", {"a": 5, "b": 0}, qos=1)
    assert [result["inputs"]["a"] for result in device.take(6)] == list(range(6))
    assert cluster.total("twice") == 6


@since_2_10
def test_a_name_with_dots_is_one_device_over_either_transport(nats, workers):
    cluster = workers(with_topics("dots"), averaging_interval="0s")
    first, second = cluster.start_all(2)
    device = Device(cluster.stack, nats, 0, "out/dots/#")
    for number, name in enumerate(DOTTED):
        device.publish(f"dots/site.a/{name}", reading(0), qos=number % 2)
    got = {(result["topic"], result["device"], result["outcome"]) for result in device.take(len(DOTTED))}
    assert got == {("out/dots/" + name.replace(".", "%2E"), name, "accepted") for name in DOTTED}
    assert {result.outcome for result in first.api.ingest([sample(0, name) for name in DOTTED])} == {2}
    second.stop()
    cluster.start(1, 2)
    cluster.wait_until_settled()
    assert sum(status.devices for status in cluster.statuses()) == len(DOTTED)


def test_a_name_of_two_levels_is_one_device_over_either_transport(nats, workers):
    cluster = workers(LEVELS, averaging_interval="0s")
    first, _ = cluster.start_all(2)
    device = Device(cluster.stack, nats, 0, "out/levels/#")
    names = [f"inverter{number}/{channel}" for number in range(4) for channel in ("0", "dc", "")]
    for name in names:
        for field in ("other", "a"):
            device.publish("levels/" + name.replace("/", f"/{field}/"), {"v": 1, "time": reading(0)["time"]})
    got = {(result["device"], result["outcome"]) for result in device.take(len(names))}
    assert got == {(name, "accepted") for name in names}
    first.api.ingest([sample(1, name) for name in names])
    wait_for(lambda: cluster.total("levels") == 2 * len(names), "the counts")
    assert sum(status.devices for status in cluster.statuses()) == len(names)


def test_the_manuals_permissions_let_devices_work_and_no_more(guarded):
    cluster = guarded()
    (worker,) = cluster.start_all(1)
    levels = (0, 1, 2) if NATS_VERSION >= (2, 10) else (0, 1)
    devices = [Device(cluster.stack, cluster.nats, 0, "tidemill/#", qos=qos) for qos in levels]
    assert [device.granted for device in devices] == [[qos] for qos in levels]
    spy = Device(cluster.stack, cluster.nats, 0, "$TIDEMILL/#", "$MQTT/msgs/#", "$MQTT/sub/#", qos=0)
    for step, device in zip(levels, devices, strict=True):
        device.publish("tidemill/boiler/forged", {}, qos=0)
        device.publish("boiler/site/d", reading(step), qos=step)
        assert [each.take(1)[0]["outcome"] for each in devices] == ["accepted"] * len(devices)
    assert spy.granted[:2] == [128, 128]
    assert worker.metric("nats_publish_failures_total") == 0


def test_results_that_nats_does_not_take_are_counted(guarded):
    denial = 'permissions: {publish: {deny: ["tidemill.boiler.barred", "$MQTT.msgs.tidemill.boiler.unstored"]}}'
    cluster = guarded(lambda users: users.replace("user: w,", f"user: w, {denial},"))
    (worker,) = cluster.start_all(1)
    device = Device(cluster.stack, cluster.nats, 0)
    for count, name in enumerate(["barred", "unstored"], start=1):
        device.publish(f"boiler/site/{name}", reading(0))
        wait_for(lambda count=count: worker.metric("nats_publish_failures_total") == count, f"the failure of {name}")
    assert "did not confirm that it stored a result" in worker.log()
    assert "2 not published" in worker.run("status").stdout
