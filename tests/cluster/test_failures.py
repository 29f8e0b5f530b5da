"""Whatever happens in mid-stream, each sample is accepted once. All state a time, so one that came twice would be
counted as a duplicate, and one out of order as late."""

import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from cluster_rig import PARTITIONS, Device, forecast, partition_of, with_topics
from rig import PATIENCE, reading, sample, wait_for

pytestmark = pytest.mark.cluster

DEVICES = [f"d{number}" for number in range(18)]
assert {partition_of(device) for device in DEVICES} == set(range(PARTITIONS))


class Traffic:
    """Sends every device's next sample, again and again, over gRPC to `worker` and, given a device, over MQTT."""

    def __init__(self, stack, worker, model, device=None):
        self.worker, self.model, self.device = worker, model, device
        self.steps, self.published, self.stopping = 0, 0, False
        pool = stack.enter_context(ThreadPoolExecutor())
        stack.callback(setattr, self, "stopping", True)
        self.jobs = [pool.submit(self.call)] + ([pool.submit(self.publish)] if device else [])

    def requests(self, steps):
        for step in steps:
            time.sleep(0.01)
            samples = [sample(step, device) for device in DEVICES]
            yield {"batch": {"model": self.model, "columns": ["a", "b"], "samples": samples}}

    def call(self):
        while not self.stopping:
            steps = range(self.steps, self.steps + 20)
            for step, response in zip(steps, self.worker.api.call("IngestStream", self.requests(steps)), strict=True):
                answered = [(result.device, result.time_unix_nano, result.outcome) for result in response.batch.results]
                assert answered == [(device, sample(step)["time_unix_nano"], 1) for device in DEVICES]
                self.steps += 1

    def publish(self):
        while not self.stopping:
            time.sleep(0.01)
            if self.published - self.device.acknowledged < 100:
                step, device = divmod(self.published, len(DEVICES))
                self.device.publish(f"topics/site/{DEVICES[device]}", reading(step))
                self.published += 1

    def flow(self):
        """Until more has been answered, of every partition."""
        steps, acknowledged = self.steps + 25, self.published + len(DEVICES)

        def flowed():
            for job in self.jobs:
                assert not job.done(), job.exception()
            return self.steps >= steps and (not self.device or self.device.acknowledged >= acknowledged)

        wait_for(flowed, "samples to be answered")

    def stop(self):
        self.stopping = True
        for job in self.jobs:
            job.result(PATIENCE)
        return self.steps * len(DEVICES)


def assert_each_once(cluster, model, sent, departed=0):
    wait_for(lambda: cluster.total(model) + departed >= sent, f"{sent} samples of {model}")
    cluster.wait_until_settled()
    assert cluster.total(model) + departed == sent
    assert [cluster.total(model, outcome) for outcome in ("late", "rejected")] == [0, 0]
    assert sum(status.devices for status in cluster.statuses() if status.name == model) == len(DEVICES)


@pytest.mark.threads
@pytest.mark.versions
def test_growing_and_losing_a_worker_a_volume_and_a_server(nats, workers):
    cluster = workers(forecast("calls") + with_topics("topics"), averaging_interval="500ms", handover_timeout="10m")
    first, _ = cluster.start_all(2)
    leaders = [[nats.leader_of(f"tidemill_{model}_{p}") for p in range(PARTITIONS)] for model in ("calls", "topics")]
    victim = max(range(3), key=lambda node: min(each.count(node) for each in leaders))
    device = Device(cluster.stack, nats, (victim + 1) % 3)
    traffic = Traffic(cluster.stack, first, "calls", device)
    traffic.flow()

    # As in a rolling update, the old workers still believe that they are two. Then one is restarted.
    cluster.start(2, 3)
    cluster.wait_until_settled()
    traffic.flow()
    cluster.running[1].stop()
    cluster.start(1, 3)
    traffic.flow()

    for lose_volume in (False, True):
        cluster.running[2].kill()
        if lose_volume:
            shutil.rmtree(cluster.running[2].folder)
        cluster.start(2, 3)
        traffic.flow()
    assert cluster.total("topics", "duplicate") == 0

    nats.kill(victim)
    traffic.flow()
    nats.start(victim)
    traffic.flow()

    assert_each_once(cluster, "calls", traffic.stop())
    assert cluster.total("calls", "duplicate") == 0
    assert_each_once(cluster, "topics", traffic.published)
    assert cluster.total("topics", "duplicate") <= device.repeats  # it was cut off, if the victim led NATS's own stream
    assert all(status.storage.journal_lost == 0 for status in cluster.statuses())


def test_shrinking_past_a_frozen_worker_which_then_returns(workers):
    cluster = workers(forecast("shrink"), handover_timeout="4s")
    first, second, frozen = cluster.start_all(3)
    traffic = Traffic(cluster.stack, first, "shrink")
    traffic.flow()
    saved = frozen.ask("checkpoint")["samples"]
    traffic.flow()

    frozen.process.send_signal(signal.SIGSTOP)
    del cluster.running[2]
    second.stop()
    second = cluster.start(1, 2)
    cluster.wait_until_settled()
    traffic.flow()
    frozen.process.send_signal(signal.SIGCONT)
    assert frozen.ended() == 1
    assert "others have taken its partitions" in frozen.log()
    traffic.flow()

    # Its volume has devices as they once were, which it must not bring back.
    cluster.start(2, 3)
    cluster.wait_until_settled()
    traffic.flow()
    sent = traffic.stop()
    assert saved > 0
    assert_each_once(cluster, "shrink", sent, departed=saved)
    assert cluster.total("shrink", "duplicate") == 0
    again = [sample(0, device) for device in DEVICES]
    assert {result.outcome for result in second.api.ingest(again)} == {2}  # what tells duplicates has moved twice

    # The count of the worker that started last does not outlast it.
    cluster.running.pop(2).stop()
    cluster.wait_until_settled()
    assert sum(status.devices for status in cluster.statuses()) == len(DEVICES)


def test_what_outlives_the_retention_is_reported_lost(workers):
    cluster = workers(forecast("brief"), server='checkpoint_interval = "500ms"', retention="2s", answer_timeout="2s")
    first, second = cluster.start_all(2)
    away = next(d for d in DEVICES if partition_of(d) == second.models()[0].cluster.owned[0].partition)
    second.stop()
    second.killed = True
    with pytest.raises(Exception, match="has stored it and will apply it, but its worker has not answered"):
        first.api.ingest([sample(0, away)])
    time.sleep(1.5)  # it is older than the retention by now, and NATS removes it by a timer
    second = cluster.start(1, 2)
    wait_for(lambda: second.metric("journal_lost_total") == 1, "the loss to be counted")
    assert "raise `retention`" in second.log()
