"""A limit on the size of files makes the running service's writes fail, as a full disk would."""

import resource
from contextlib import contextmanager

import grpc
import pytest
from rig import FORECAST, reading, sample, wait_for

SMALL = FORECAST + "[models.m.network]\nhidden = 8\n[models.m.training]\nrehearsal = 1\n"


@contextmanager
def files_of_at_most(size, service):
    before = resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (size, before[1]))
    yield
    if not service.killed:
        resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, before)


def publish_until_refused(service, broker):
    """40 messages, of which the first finds the journal failing."""
    client = broker.client()
    for step in range(40):
        last = client.publish("in/m", reading(step))
    last.wait_for_publish()
    wait_for(lambda: service.count() > 500, "an acknowledged message to be learnt")


@pytest.mark.parametrize("sync", ["1s", "0ms"])
def test_what_was_acknowledged_as_the_journal_failed_outlasts_a_kill(serve, broker, sync):
    service = serve(SMALL, broker, server=f'sync_interval = "{sync}"')
    service.api.ingest([sample(step) for step in range(500)])
    with files_of_at_most(20_000, service):  # which the journal is past, and no checkpoint fits in
        publish_until_refused(service, broker)
        assert service.metric("journal_unstored_total") == 0
        service.kill()
    service = serve(SMALL, broker)
    wait_for(lambda: service.count() == 540, "all of them")
    assert service.metric("journal_lost_total") == 0


def test_what_nothing_could_store_is_counted_and_safe_once_the_service_is_ready(serve, broker):
    service = serve(SMALL, broker)
    service.api.ingest([sample(step) for step in range(500)])
    with files_of_at_most(0, service):
        publish_until_refused(service, broker)
        assert service.metric("journal_unstored_total") > 0
        wait_for(lambda: service.metric("checkpoint_failures_total"), "the checkpoint that would have saved them")
        assert "takes no samples" in service.get("/readyz")[1]
    wait_for(service.ready, "a new journal")
    service.kill()
    service = serve(SMALL, broker)
    wait_for(lambda: service.count() == 540, "all of them")
    assert service.metric("journal_lost_total") == 0


def test_the_limit_on_devices_holds_after_the_first_write_has_failed(serve):
    service = serve(SMALL.replace("[models.m]\n", "[models.m]\nmax_devices = 3\n"))
    with files_of_at_most(0, service), pytest.raises(grpc.RpcError):
        service.api.ingest([sample(0)])
    wait_for(service.ready, "a new journal")
    service.api.ingest([sample(0, str(device)) for device in range(10)])
    assert service.metric("devices") == 3


def test_a_rollback_that_cannot_be_stored_changes_nothing(serve, tmp_path):
    service = serve(SMALL)
    small = service.ask("checkpoint")
    service.api.ingest([sample(0, str(device)) for device in range(2000)])
    large = service.ask("checkpoint")
    service.ask("rollback", str(small["id"]))
    # There is room for the model as it is, and none for the one to go back to.
    with files_of_at_most((small["bytes"] + large["bytes"]) // 2, service):
        assert "stays as it was" in service.run("rollback", str(large["id"]), code=1).stderr
    assert service.model()["devices"] == 0
    assert not list(tmp_path.glob("tidemill-data/models/m/replacement-*"))
    assert service.ask("rollback", str(large["id"]))["devices"] == 2000
    service.kill()
    assert serve(SMALL).model()["devices"] == 2000
