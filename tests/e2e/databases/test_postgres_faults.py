"""A PostgreSQL that is away, stuck, guarded or choosy, and a service that is killed meanwhile."""

import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile

import pytest
from database_rig import START, drained, failure, forecaster, minutes, sink
from reload_rig import changed, edit, reload
from rig import wait_for


def paced(requests):
    for request in requests:
        time.sleep(0.002)
        yield request


@pytest.mark.threads
def test_no_row_is_lost_or_doubled_by_an_outage_a_stop_and_a_kill_under_load(postgres, serve, tmp_path):
    config = forecaster() + postgres.sink()
    service = serve(config)
    service.api.ingest(minutes(range(10)))
    drained(service)
    postgres.stop()
    service.api.ingest(minutes(range(10, 20)))
    failure(service, "connection")
    assert service.ready() and service.metric("sink_failing") == 1 and service.metric("sink_waiting_seconds") > 0
    service.stop()
    assert "leaves 80 rows in its backlog" in service.log()

    service = serve(config)
    assert sink(service)["waiting"] == 80
    with ThreadPoolExecutor() as pool:
        stream = ({"batch": {"columns": ["a", "b"], "samples": minutes([step], "uvwxy")}} for step in range(10**5))
        sending = pool.submit(list, service.api.call("IngestStream", paced(stream)))
        wait_for(lambda: service.count() > 200, "samples")
        service.run("checkpoint")
        before = service.count()
        wait_for(lambda: service.count() > before + 200, "more samples")
        service.kill()
        assert sending.exception()

    def check():
        status, samples = drained(service), service.count()
        assert (status["lost"], status["refused"], status["failure"]) == (0, 0, "")
        # A device's first sample gives no spacing, and so no times to forecast for.
        assert (postgres.count("actuals"), postgres.count("forecasts")) == (2 * samples, 6 * (samples - 6))
        return status["written"]

    service = serve(config)
    service.api.ingest(minutes(range(20, 30)))
    postgres.start()
    written = check()
    # As if the kill had come before these results were noted as answered.
    service.run("checkpoint")
    service.api.ingest(minutes(range(30, 40)))
    service.kill()
    (tmp_path / "tidemill-data/models/m/answered").unlink()
    service = serve(config)
    assert check() >= written + 2 * 80


def test_a_backlog_outlasts_a_change_of_the_model_and_the_later_of_two_rows_counts(postgres, serve, tmp_path):
    postgres.stop()
    service = serve(forecaster() + postgres.sink())
    service.api.ingest(minutes(range(3)))
    service.run("reset", "--device", "d")
    service.api.ingest([{**minutes([2])[0], "values": [7, 7]}])
    service.stop()
    postgres.start()
    drained(serve(forecaster(name="other").replace('"b"', '"c", "e"') + postgres.sink()))
    rows = postgres.rows("SELECT model, value FROM tidemill.actuals WHERE input = 'b' ORDER BY time")
    assert rows == [{"model": "m", "value": value} for value in (0, 1, 7)]


def test_a_refused_result_is_counted_and_a_table_that_takes_none_loses_none(postgres, serve):
    service = serve(forecaster() + postgres.sink('write = "actuals"'))
    service.api.ingest(minutes([0]))
    drained(service)
    postgres.run("ALTER TABLE tidemill.actuals ADD CHECK (input = 'a' OR value NOT IN (13, 77))")
    service.api.ingest(minutes(range(1, 100)))
    status = drained(service)
    assert (status["written"], status["refused"], postgres.count("actuals")) == (196, 4, 196)
    assert service.metric("sink_rows_refused_total", sink="db") == 4
    assert 'gives up 2 rows of device "d"' in service.log() and "23514" in service.log()

    postgres.run("ALTER TABLE tidemill.actuals ALTER value TYPE real")
    service.api.ingest(minutes([100]))
    failure(service, "22P03")
    postgres.run("DROP TABLE tidemill.actuals")
    assert (drained(service)["refused"], postgres.count("actuals")) == (4, 2)


def test_a_full_backlog_counts_its_loss_and_send_waits_in_place_of_causing_any(postgres, serve, tmp_path):
    postgres.stop()
    # A forecast takes 2.5 KB, so the backlog holds about 400.
    service = serve(forecaster(horizon=50) + postgres.sink('max_backlog = "1MiB"'))
    service.api.ingest(minutes(range(500)))
    status = sink(service)
    assert status["lost"] > 0 and status["lost"] + status["waiting"] == 2 * 500 + 100 * 499
    assert 0.9 * 2**20 < status["backlog_bytes"] <= status["max_backlog_bytes"] == 2**20
    assert "its backlog has reached `max_backlog`" in service.log()

    rows = "".join(f"d,{START + 60 * step},1,2\n" for step in range(500, 510))
    (tmp_path / "history.csv").write_text("device,time,a,b\n" + rows)
    service.config.write_text(service.config.read_text() + '[models.m.source]\ndevice = "device"\ntime = "time"\n')
    with service.spawn("send", tmp_path / "history.csv", "--config", service.config) as send:
        try:
            assert "waiting for the sink db" in send.stderr.readline()
            postgres.start()
            assert "10 accepted" in send.communicate(timeout=60)[1]
        finally:
            send.kill()
    after = drained(service)
    assert (after["lost"], after["written"]) == (status["lost"], status["waiting"] + 10 * 102)
    assert postgres.count("actuals") + postgres.count("forecasts") == after["written"]


def test_a_stop_waits_neither_for_a_locked_table_nor_for_a_server_that_says_nothing(postgres, serve):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        patient = 'timeout = "5m"\nwrite = "actuals"'
        unanswered = postgres.sink(patient, "mute").replace(str(postgres.port), str(mute.getsockname()[1]))
        service = serve(forecaster() + postgres.sink(patient) + unanswered)
        service.api.ingest(minutes([0]))
        drained(service)
        with subprocess.Popen(postgres.psql(), stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
            print("BEGIN; LOCK tidemill.actuals; SELECT 1;", file=holder.stdin, flush=True)
            holder.stdout.readline()
            service.api.ingest(minutes([1]))
            wait_for(lambda: postgres.rows("SELECT 1 FROM pg_locks WHERE NOT granted"), "the sink to be held up")
            service.stop()
            service = serve(forecaster() + postgres.sink('timeout = "200ms"'))
            failure(service, "timeout")
    drained(service)
    assert postgres.count("actuals") == 4


@pytest.mark.threads
def test_a_reload_adds_changes_and_removes_a_sink_and_misses_no_result(postgres, serve):
    service, table = serve(forecaster()), postgres.sink()
    edit(service, "", postgres.sink('password_file = "absent"\nwrite = "actuals"'))
    service.run("reload", code=2)
    edit(service, 'password_file = "absent"\n', "")
    assert changed(reload(service)) == {"sinks.db": []}

    stopping, absent = threading.Event(), postgres.url() + "_absent"
    steps = takewhile(lambda _: not stopping.is_set(), range(10**5))
    stream = ({"batch": {"model": "m", "columns": ["a", "b"], "samples": minutes([step])}} for step in steps)
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(list, service.api.call("IngestStream", paced(stream)))
        try:
            for old, new in [
                (postgres.url(), absent),
                ("horizon = 3", "horizon = 3\nalert_threshold = 0.9"),  # which opens the model again
                ("", forecaster(name="added")),
                (f'{absent}"\nwrite = "actuals"', f'{postgres.url()}"\n'),
            ]:
                edit(service, old, new)
                before = service.count()
                reload(service)
                wait_for(lambda before=before: service.count() > before + 5, "samples")
        finally:
            stopping.set()
        sent = len(sending.result())
    service.api.ingest(minutes([0]), model="added")
    drained(service)
    assert (postgres.count("actuals"), postgres.count("forecasts") > 0) == (2 * sent + 2, True)

    postgres.stop()
    service.api.ingest(minutes([1]), model="added")
    edit(service, table, "")
    assert changed(reload(service)) == {"sinks.db": []}
    assert service.ask("status")["sinks"] == [] and "leaves 8 rows in its backlog" in service.log()
    postgres.start()
    edit(service, "", table)
    reload(service)
    drained(service)
    assert postgres.count("actuals WHERE model = 'added'") == 4


def test_tls_is_verified_and_a_password_is_read_anew_from_its_file(postgres, serve, tmp_path):
    postgres.run("CREATE ROLE guarded LOGIN PASSWORD 'it''s secret'; CREATE SCHEMA tidemill AUTHORIZATION guarded")
    (tmp_path / "password").write_text("wrong secret\n")
    keys = 'password_file = "password"\ntls.ca = "{}"'
    sinks = postgres.sink(keys.format(postgres.folder / "server.crt"), user="guarded")
    sinks += postgres.sink(keys.format(postgres.folder / "stranger.crt"), "fooled", "guarded")
    service = serve(forecaster() + sinks)
    service.api.ingest(minutes([0]))
    failure(service, "password authentication failed")
    (tmp_path / "password").write_text("it's secret\n")
    assert (drained(service)["failure"], postgres.count("actuals")) == ("", 2)
    failure(service, "certificate verify failed", "fooled")
    assert "secret" not in service.log()
