"""Quantiles between workers, and the keys that choose what a worker publishes."""

import grpc
import pytest
from cluster_rig import PARTITIONS, SMALL, Device, partition_of, with_topics
from rig import reading, sample

pytestmark = pytest.mark.cluster

KEYS = f"horizon = 3\nquantiles = [0.1, 0.9]\nforecast_every = 4\n{SMALL}"
MODEL = with_topics("sparse", keys=KEYS).replace(
    "output = { ", 'output = { publish = "forecasts", fields = ["time", "forecast.quantiles"], '
)
NAMES = list({partition_of(f"d{number}"): f"d{number}" for number in range(50)}.values())


def test_quantiles_come_through_any_worker_and_only_new_forecasts_are_published(nats, workers):
    cluster = workers(MODEL, averaging_interval="0s")
    a, b = cluster.start_all(2)
    results = a.api.ingest([sample(step, name) for step in range(41) for name in NAMES])
    assert {(len(r.forecast), len(r.upper), len(r.quantiles)) for r in results} == {(0, 0, 0), (6, 6, 12)}
    newest = {result.device: result for result in results if result.forecast}
    assert len(newest) == PARTITIONS
    for name, result in newest.items():
        assert b.api.call("Predict", {"device": name}).result.quantiles == result.quantiles

    device = Device(cluster.stack, nats, 0, "out/sparse/#")
    for step in range(9):
        device.publish("sparse/site/new", reading(step))
    published = device.take(3)
    assert all(list(each) == ["topic", "model", "device", "time", "outcome", "forecast"] for each in published)
    quantiles = b.ask("predict", "--device", "new")["forecast"]["a"]["quantiles"]
    assert published[-1]["forecast"]["a"] == {"quantiles": quantiles}

    # As in the middle of a rolling update: one worker's levels must not be given under the other's names.
    b.stop()
    b = cluster.start(1, 2, models=MODEL.replace("[0.1, 0.9]", "[0.25, 0.75]"))
    cluster.wait_until_settled()
    with pytest.raises(grpc.RpcError, match="another configuration"):
        a.api.ingest([sample(41, name) for name in NAMES])
