"""Any worker's HTTP API answers for all devices."""

import pytest
from api_rig import HttpApi
from cluster_rig import PARTITIONS, PUMPS, partition_of
from incident_rig import HOT, limited
from rig import reading, wait_for

pytestmark = pytest.mark.cluster

DEVICES = [f"barn/{number:02}" for number in range(18)]
assert {partition_of(device) for device in DEVICES} == set(range(PARTITIONS))


def test_what_is_posted_to_one_worker_is_read_from_another(workers):
    models = limited("web", 'known_ahead = ["price"]\n').replace("seasons = false", "") + PUMPS.replace(
        "pumps", "webpumps"
    )
    first, second = map(HttpApi, workers(models).start_all(2))
    prices = [reading(9, device=name, price=1) for name in DEVICES]
    known = first.do("POST /models/{model}/known-ahead", prices, {"ignore_unknown": "true"}, model="web")
    assert known == {"taken": len(DEVICES), "rejected": []}
    rows = [reading(step, device=name, a=HOT) for step in range(3) for name in DEVICES]
    results = first.do("POST /models/{model}/samples", rows, model="web")["results"][-len(DEVICES) :]
    for name, result in zip(DEVICES, results, strict=True):
        latest = second.do("GET /models/{model}/devices/{device}/forecast", model="web", device=name)
        assert (latest["device"], latest["forecast_times"]) == (name, result["forecast_times"])
    assert second.do("GET /models/{model}/forecasts/sum", model="web")["devices"] == len(DEVICES)

    def incidents():
        return second.do("GET /models/{model}/incidents", query={"kind": "limit"}, model="web")["incidents"]

    wait_for(lambda: len(incidents()) == len(DEVICES), "every incident")
    first.do("POST /models/{model}/incidents/{incident}/acknowledge", model="web", incident=incidents()[0]["incident"])
    wait_for(lambda: incidents()[0]["acknowledged"], "the acknowledgement")
    first.do("DELETE /models/{model}/devices/{device}", model="web", device=DEVICES[0])
    listed = second.do("GET /models/{model}/devices", model="web")["devices"]
    assert [each["device"] for each in listed] == DEVICES[1:]

    first.do("POST /models/{model}/samples", [reading(0, device=name) for name in DEVICES], model="webpumps")
    labels = [{"device": name, "time": reading(1)["time"], "fault": "leak"} for name in DEVICES]
    answers = second.do("POST /models/{model}/labels", labels, model="webpumps")["answers"]
    assert [(each["device"], each["outcome"]) for each in answers] == [(name, "matched") for name in DEVICES]
