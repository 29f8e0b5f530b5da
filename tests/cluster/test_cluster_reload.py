"""A reload on one worker of a cluster."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from cluster_rig import Device
from incident_rig import Hook, Plant, limited
from reload_rig import changed, edit, reload, small
from rig import wait_for

pytestmark = pytest.mark.cluster

DEVICES = [f"d{number}" for number in range(18)]


def test_each_worker_takes_new_alerts_sinks_and_outputs_and_names_the_rest(nats, workers):
    cluster = workers(limited("reloaded"))
    first, second = cluster.start_all(2)
    plant = Plant()
    plant.send(first, 60, *DEVICES)

    good = first.config.read_text()
    edit(first, "", "horizon = 2\n" + small("more"))
    report = json.loads(first.run("reload", "--json", code=1).stdout)
    assert report["verdict"] == "needs_restart"
    assert changed(report) == {"models.more": [], "models.reloaded": ["horizon"]}
    first.config.write_text(good)

    with ExitStack() as stack, Hook() as hook, ThreadPoolExecutor() as pool:
        pager, rounds = Device(stack, nats, 0, "reloaded/#"), 1
        for worker in (first, second):
            edit(worker, "max = 90", "max = 70")
            edit(worker, "", 'output = { incident_topic = "reloaded/{device}" }\n' + hook.sink())
            reloading = pool.submit(reload, worker)
            while not reloading.done():
                plant.send((first, second)[rounds % 2], 60, *DEVICES)
                rounds += 1
            assert changed(reloading.result())["models.reloaded"] == ["alerts.limits.a.max", "output.incident_topic"]
        plant.send(first, 80, *DEVICES)
        assert cluster.total("reloaded") == (rounds + 1) * len(DEVICES)

        def over_the_limit(records):
            return {each["device"] for each in records if each["kind"] == "limit"}

        wait_for(lambda: over_the_limit(list(hook.taken)) == set(DEVICES), "every incident")
        published = []
        while over_the_limit(published) != set(DEVICES):
            published += pager.take(1)
