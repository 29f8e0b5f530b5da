import json
from contextlib import ExitStack

import pytest
from cluster_rig import SMALL, Nats, Workers, forecast, partition_of
from rig import sample

pytestmark = pytest.mark.cluster

NAMES = [f"d{number:02}" for number in range(20)]


def test_any_worker_answers_for_the_fleet_and_names_one_that_is_gone(workers):
    a, b = workers(forecast("census", SMALL + "horizon = 2\n"), averaging_interval="0s").start_all(2)
    a.api.ingest([sample(step, name) for step in range(4) for name in NAMES])
    of_a = {each.partition for each in a.models()[0].cluster.owned}
    here = [name for name in NAMES if partition_of(name) in of_a]
    there = [name for name in NAMES if name not in here]
    assert here and there

    first = a.ask("devices", "--count", "7")
    rest = b.ask("devices", "--page-token", first["next_page_token"])
    assert [each["device"] for each in first["devices"] + rest["devices"]] == NAMES
    assert (first["total"], first["absent_workers"], rest["next_page_token"]) == (20, [], "")
    results = a.ask("forecasts")["results"]
    assert (
        results[NAMES.index(there[0])] == a.ask("inspect", there[0])["latest"] == b.ask("predict", "--device", there[0])
    )
    total = json.loads(b.run("sum", *NAMES, "nobody", "--json", code=1).stdout)
    assert (total["sum"]["a"]["devices"], total["left_out_count"]) == ([20, 20], 1)
    assert total["sum"]["a"]["value"][1] == pytest.approx(sum(each["forecast"]["a"]["value"][1] for each in results))
    a.run("delete-device", there.pop())
    assert b.ask("devices")["total"] == 19

    b.kill()
    done = a.run("devices", "--json", code=1)
    partial = json.loads(done.stdout)
    assert ([each["device"] for each in partial["devices"]], partial["absent_workers"]) == (here, [1])
    assert "worker 1" in done.stderr
    assert a.ask("inspect", here[0])["device"] == here[0]


def test_an_answer_may_be_larger_than_a_message_of_nats(tmp_path):
    model = forecast("wide", SMALL + "horizon = 48\n")
    names = [f"d{number:03}" for number in range(150)]  # each forecast has 336 numbers of 8 bytes
    with ExitStack() as running:
        nats = Nats(running, tmp_path, model, servers=1, max_payload="64KB")
        a, b = Workers(running, nats, tmp_path, model, averaging_interval="0s").start_all(2)
        a.api.ingest([sample(step, name) for step in range(2) for name in names])
        page = a.ask("forecasts", "--count", "0")
        assert ([each["device"] for each in page["results"]], page["absent_workers"]) == (names, [])
        for at in (0, 75, -1):
            assert page["results"][at] == b.ask("predict", "--device", names[at])
