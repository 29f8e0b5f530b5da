"""`max_memory`: what is refused, what a restart makes of it, and how large the process gets."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
from python_rig import tidemill as client_library
from rig import FORECAST, Service, sample, wait_for

INPUTS = [f"x{i}" for i in range(8)]
WIDE = f"""
[models.m]
backend = "cpu"
inputs = {INPUTS}
source = {{ topic = "in/{{device}}", time = "time" }}
"""
FAR = WIDE + 'task = "forecast"\nhorizon = 1024\nseasons = false\nnetwork.hidden = 4\n'
SHAPES = {
    "quantiles": (190, WIDE + 'task = "forecast"\nhorizon = 24\nquantiles = [0.1, 0.5, 0.9]\n'),
    "waiting": (180, WIDE + 'task = "classify"\nlabel = "y"\nclasses = ["p", "q"]\n'),
}


def budget(megabytes):
    return f'max_memory = "{megabytes}MB"'


def assert_peak_within(service, megabytes):
    process = Path(f"/proc/{service.process.pid}")
    if not re.search(r"lib[at]san", (process / "maps").read_text()):
        assert int(re.findall(r"VmHWM:\s+(\d+)", (process / "status").read_text())[0]) * 1024 <= megabytes * 10**6


def offer(service, devices, step=0):
    """Those that are accepted. Every other must be refused by the name of a setting."""
    devices, results = list(devices), []
    for first in range(0, len(devices), 500):
        results += service.api.ingest([sample(step, str(device)) for device in devices[first : first + 500]])
    assert all(result.outcome == 1 or re.search("max_memory|max_devices", result.reason) for result in results)
    return [int(result.device) for result in results if result.outcome == 1]


def send_fleet(service, devices, steps):
    for step in steps:
        time = (1772438400 + 1800 * step) * 10**9
        rows = [{"device": str(d), "time_unix_nano": time, "values": [(step + d) % 48] * 8} for d in range(devices)]
        for first in range(0, devices, 50):
            service.api.ingest(rows[first : first + 50], columns=INPUTS)


def test_the_log_status_and_metrics_give_the_room_and_a_full_model_refuses_only_new_devices(serve):
    service = serve(server=budget(170))
    room = service.model()["memory"]["room_for_devices"]
    assert f"model m has room for {room} devices, at " in service.log()
    assert service.metric("max_memory_bytes") == service.ask("status")["max_memory_bytes"] == 170e6
    assert service.metric("bytes_per_device") * room < 170e6 and service.metric("resident_memory_bytes") > 0
    assert offer(service, range(room + 5)) == list(range(room))
    assert offer(service, [room, 0], step=1) == [0]
    assert (service.metric("room_for_devices"), service.metric("refused_for_memory_total")) == (0, 6)
    assert "for 0 more devices" in service.run("status").stdout


@pytest.mark.parametrize("checkpoint", [False, True])
def test_a_recovery_takes_and_refuses_what_was_taken_and_refused_whatever_the_budget_now(serve, checkpoint):
    service = serve(server=budget(180))
    room = service.model()["memory"]["room_for_devices"]
    offer(service, range(10))
    if checkpoint:
        service.run("checkpoint")
    assert offer(service, range(10, room + 100)) == list(range(10, room))
    before = service.model()["outcomes"]
    service.kill()

    service = serve(FORECAST.replace("inputs", "max_devices = 5\ninputs"), server=budget(165))
    assert service.model()["outcomes"] == before
    assert offer(service, [room - 1, room], step=1) == [room - 1]
    before = service.model()["outcomes"]
    service.kill()

    service = serve(server=budget(400))
    assert service.model()["outcomes"] == before
    assert offer(service, [room], step=2) == [room]
    service.stop()
    assert f"keeps its {room + 1} devices" in serve(server=budget(165)).log()


@pytest.mark.parametrize("shape", SHAPES)
def test_a_full_model_fits_once_it_has_grown_and_through_a_checkpoint_and_a_recovery(serve, shape):
    megabytes, model = SHAPES[shape]
    service = serve(model, server=budget(megabytes))
    room = service.model()["memory"]["room_for_devices"]
    send_fleet(service, room + 100, range(1))
    send_fleet(service, room, range(1, 34))
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(send_fleet, service, room, range(34, 40))
        wait_for(lambda: service.count() > 34 * room, "the samples to flow")
        service.run("checkpoint")
        sending.result()
    assert_peak_within(service, megabytes)
    service.kill()
    service = serve(model, server=budget(megabytes))
    assert service.count() == 40 * room
    assert_peak_within(service, megabytes)


def test_a_burst_of_small_messages_with_large_results_fits(serve, broker):
    service, client = serve(FAR + 'output.topic = "out/{device}"\n', broker, server=budget(450)), broker.client()
    for _ in range(2000):  # each repeat is answered with the whole forecast, at little cost
        client.publish("in/d", {"time": 1772438400, **dict.fromkeys(INPUTS, 1)})
    wait_for(lambda: service.metric("samples_total") == 2000, "the burst")
    assert_peak_within(service, 450)


def test_requests_that_would_swell_are_refused_and_clients_size_theirs_to_fit(serve):
    service = serve(FAR, server=budget(450))
    most = service.model()["max_batch_samples"]
    rows = [{"device": "d", "time_unix_nano": 1, "values": [1] * 8}] * (most + 1)
    with pytest.raises(grpc.RpcError, match=f"at most {most}; split it, or raise max_memory"):
        service.api.ingest(rows, columns=INPUTS)
    with ThreadPoolExecutor(24) as pool:
        calls = [pool.submit(service.api.ingest, rows[1:], columns=INPUTS) for _ in range(24)]
    refusals = [call.exception() for call in calls if call.exception()]
    assert len(refusals) < 24 and all(each.code() == grpc.StatusCode.RESOURCE_EXHAUSTED for each in refusals)
    with client_library.Client(service.grpc) as client:
        assert len(client.send_many([dict.fromkeys(INPUTS, 1) | {"time": 1}] * 5 * most)) == 5 * most
    assert_peak_within(service, 450)


def test_streams_wait_for_room(serve):
    service = serve(FAR, server=budget(450))
    rows = [{"device": "d", "time_unix_nano": 1, "values": [1] * 8}] * service.model()["max_batch_samples"]
    request = {"batch": {"columns": INPUTS, "samples": rows}}
    streams = [service.api.call("IngestStream", [request] * 2) for _ in range(12)]
    with ThreadPoolExecutor(12) as pool:
        answered = pool.map(lambda stream: sum(len(each.batch.results) for each in stream), streams)
    assert list(answered) == [2 * len(rows)] * 12
    assert_peak_within(service, 450)


def test_millions_of_empty_samples_are_refused_before_they_are_parsed(serve):
    service = serve(server=budget(4000))
    samples = b"\x2a\x00" * 8_000_000
    with pytest.raises(grpc.RpcError, match="split it"):
        service.api.call("Ingest", b"\x0a\x80\xc8\xd0\x07" + samples)
    assert_peak_within(service, 150)


def test_a_budget_that_cannot_hold_the_models_is_a_mistake(tmp_path):
    service = Service(tmp_path, f"{budget(60)}\n{FORECAST}")
    assert service.process.wait() == 2
    assert "max_memory is 60.0 MB, and these models may need" in service.log()
