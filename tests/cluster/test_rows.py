"""The clock that closes `resample` rows, while part of the cluster is away; and last wills."""

import time

import pytest
from cluster_rig import SMALL, WILLS, Device, forecast, partition_of
from rig import sample, wait_for

pytestmark = pytest.mark.cluster


@pytest.mark.threads
def test_rows_wait_for_senders_that_a_dead_worker_holds_up(workers):
    cluster = workers(forecast("rows", f'resample = "1m"\ngrace = "2s"\n{SMALL}'), averaging_interval="0s")
    healthy, doomed = cluster.start_all(2)
    own = {each.partition for each in healthy.models()[0].cluster.owned}
    device = next(name for name in map(str, range(99)) if partition_of(name) in own)

    def outcome(early):
        """Of a reading that is so many nanoseconds before the end of one row."""
        (result,) = healthy.api.ingest([sample(0, device) | {"time_unix_nano": 1_700_000_040 * 10**9 - early}])
        return result.outcome

    time.sleep(0.5)  # for each to have heard the other
    doomed.kill()
    assert outcome(3) == 1
    time.sleep(4)  # as a sender would, that waits for the dead worker's answer
    assert outcome(2) == 1

    watch = healthy.api.call("Watch", {"model": "rows"})
    next(watch)
    cluster.start(1, 2)
    assert next(watch).batch.results[0].device == device  # the row, which the clock has closed
    watch.cancel()
    wait_for(lambda: outcome(1) != 1, "the row to be closed")


def test_a_last_will_reaches_the_worker_that_has_the_device(nats, workers):
    cluster = workers(WILLS, averaging_interval="0s")
    cluster.start_all(2)
    client, names = Device(cluster.stack, nats, 0, "out/wills/#"), [f"d{number}" for number in range(8)]
    for name in names:
        client.publish(f"wills/{name}/data", {"a": 1, "b": 2})
        for state in ("online", "offline"):
            client.publish(f"wills/{name}/LWT", {"state": state})
    got = [(each["device"], each["outcome"], each["inputs"]["a"]) for each in client.take(2 * len(names))]
    assert sorted(got, key=lambda each: each[0]) == [(name, "accepted", a) for name in names for a in (1, None)]
