"""Slow models, full disks, idle devices and limits."""

import os
import resource
import shutil
import tempfile
from pathlib import Path

import grpc
import pytest
from rig import FORECAST, reading, sample, wait_for

SLOW = FORECAST + "[models.m.training]\nshed = false\nrehearsal = 256\n[models.m.batch]\nmax_size = 4\nmax_queued = 8\n"


def balanced(service, total):
    model = service.model()
    return model["received"] == sum(model["outcomes"].values()) == total


def test_a_slow_model_keeps_its_backlog_in_the_journal_and_its_connection(serve, idle_broker):
    broker = idle_broker.start("allow_anonymous true\n")  # which drops what a subscriber leaves beyond 1,000
    service, client, longest = serve(SLOW, broker, 'keep_alive = "1s"'), broker.client(), 0
    for first in range(0, 2500, 500):
        for step in range(first, first + 500):
            client.publish("in/d", reading(step))
        wait_for(lambda sent=first + 500: service.metric("mqtt_received_total") == sent, "the service to take them")
        longest = max(longest, service.metric("backlog_messages"))
    assert longest > 0
    wait_for(lambda: service.count() == 2500, "the backlog")
    assert balanced(service, 2500)
    assert (service.metric("mqtt_disconnects_total"), service.metric("backlog_bytes")) == (0, 0)


def test_past_the_backlog_the_broker_keeps_the_rest(serve, broker):
    service, client = serve(SLOW + 'max_backlog = "20kB"', broker), broker.client("out/#")
    sent = 0
    while "leaving the MQTT broker" not in service.log():
        for step in range(sent, sent + 500):
            last = client.publish("in/d", reading(step, id=step))
        last.wait_for_publish()
        sent += 500
    wait_for(lambda: service.count() == sent, "all that the broker kept")
    results = client.take(int(service.metric("samples_total")))
    assert [r["id"] for r in results if r["outcome"] == "accepted"] == [str(step) for step in range(sent)]


def test_dropping_answers_and_counts_each_sample_and_ends_with_the_overload(serve):
    service = serve(SLOW + 'overload = "drop"')
    report = service.ask("simulate", "--seconds", "0.3", "--batch", "8", "--rate", "40000")
    assert report["answered"] == report["sent"] == report["accepted"] + service.count("dropped") > report["accepted"]
    assert balanced(service, report["sent"])
    assert service.api.ingest([sample(0)])[0].outcome == 1


def test_a_filling_disk_keeps_samples_out_until_there_is_room(serve, broker):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        room = shutil.disk_usage(folder).free - 12 * 2**20
        service, client = serve(broker=broker, server=f'data_dir = "{folder}"\nmin_free = "{room}B"'), broker.client()
        Path(folder, "filler").write_bytes(bytes(16 * 2**20))
        wait_for(lambda: "leaving the MQTT broker" in service.log(), "the service to leave")
        assert "nearly full" in service.get("/readyz")[1]
        with pytest.raises(grpc.RpcError, match="nearly full") as refusal:
            service.api.ingest([sample(0)])
        assert refusal.value.code() == grpc.StatusCode.UNAVAILABLE
        client.publish("in/d", reading(1)).wait_for_publish()
        assert service.count() == 0

        os.remove(Path(folder, "filler"))
        wait_for(lambda: service.ready() and service.count() == 1, "the sample that the broker kept")
        service.stop()


def test_writes_that_fail_refuse_samples_and_lose_none(serve):
    service = serve()
    service.api.ingest([sample(0)])
    unlimited = resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (20_000, unlimited[1]))
    with pytest.raises(grpc.RpcError, match="File too large"):
        service.api.ingest([sample(i) for i in range(1, 1000)])
    assert "File too large" in service.run("checkpoint", code=1).stderr
    resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, unlimited)
    wait_for(service.ready, "a new journal")
    service.api.ingest([sample(1)])
    assert service.metric("checkpoint_failures_total") >= 1
    service.kill()
    assert balanced(serve(), 2)


def test_idle_devices_expire_with_no_traffic_and_stay_so(serve):
    models = FORECAST.replace("inputs", 'max_devices = 200\ndevice_expiry = "1s"\ninputs')
    service = serve(models)
    results = service.api.ingest([sample(0, str(device)) for device in range(201)])
    assert "max_devices" in results[-1].reason
    wait_for(lambda: service.metric("devices_expired_total") == 200, "them to expire")
    service.kill()
    service = serve(models)
    assert service.metric("devices") == 0
    assert service.api.ingest([sample(0, "200")])[0].reason == ""


def test_a_service_that_can_accept_no_connection_stops(serve):
    service = serve()
    service.api.ingest([sample(0)])
    limits = resource.prlimit(service.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(service.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    service.run("status", code=1)
    assert service.process.wait() == 1
    service.killed = True
    assert serve().count() == 1


def test_streams_past_the_limit_are_refused_until_one_closes(serve):
    service = serve(server="max_streams = 1")

    def watch():
        stream = service.api.call("Watch", {})
        try:
            return next(stream) and stream
        except grpc.RpcError as error:
            assert (error.code(), "max_streams" in error.details()) == (grpc.StatusCode.RESOURCE_EXHAUSTED, True)

    first = watch()
    assert first and not watch()
    first.cancel()
    wait_for(watch, "room").cancel()
