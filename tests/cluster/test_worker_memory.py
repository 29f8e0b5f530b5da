"""A worker within `max_memory`."""

from collections import Counter
from contextlib import ExitStack

import pytest
from cluster_rig import PARTITIONS, Nats, Workers, forecast, partition_of
from rig import sample

pytestmark = pytest.mark.cluster


def taken(worker, names, step=0):
    results = []
    for first in range(0, len(names), 500):
        results += worker.api.ingest([sample(step, name) for name in names[first : first + 500]])
    assert all(result.outcome == 1 or "raise max_memory" in result.reason for result in results)
    return [result.device for result in results if result.outcome == 1]


def test_a_worker_that_reads_its_partitions_again_keeps_the_same_devices_even_with_less_memory(tmp_path):
    model = forecast("full")
    with ExitStack() as running:
        cluster = Workers(running, Nats(running, tmp_path, model, servers=1), tmp_path, model, 'max_memory = "180MB"')
        (worker,) = cluster.start_all(1)
        room = worker.models()[0].memory.room_for_devices
        names = [str(number) for number in range(room + 500)]
        first = taken(worker, names[:10])
        worker.run("checkpoint")
        first += taken(worker, names[10:])
        assert Counter(map(partition_of, first)) == dict.fromkeys(range(PARTITIONS), room // PARTITIONS)

        worker.kill()
        cluster.server = 'max_memory = "165MB"'
        (worker,) = cluster.start_all(1)
        assert cluster.total("full") == len(first)
        assert taken(worker, names, step=1) == first
