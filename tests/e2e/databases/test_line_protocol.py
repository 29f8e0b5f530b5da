"""The real InfluxDB 1 and VictoriaMetrics, and a stand-in for what only InfluxDB 2 asks."""

import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import unquote

import pytest
from database_rig import ODD, START, InfluxDb, VictoriaMetrics, drained, failure, forecaster, minutes
from incident_rig import wait_until_delivered
from rig import LABELLED, wait_for

MODEL = forecaster('quantiles = [0.1, 0.9]\nalerts = { kinds = ["limit"], limits = { b = { max = 3.5 } } }')
LOGIN = 'username = "admin"\npassword_env = "INFLUX_PASSWORD"\n'


@pytest.fixture(scope="module")
def influx_server(tmp_path_factory):
    with InfluxDb(tmp_path_factory.mktemp("influx")) as server:
        server.admit()
        yield server


@pytest.fixture
def influx(influx_server, monkeypatch):
    monkeypatch.setenv("INFLUX_PASSWORD", "secret")
    return influx_server


def forecasts_of(results):
    """Of the target b."""
    return {
        (each.device, step + 1, time): each.forecast[3 + step]
        for each in results
        for step, time in enumerate(each.forecast_times_unix_nano)
    }


def test_influxdb_gets_each_point_once_when_its_database_is_there(influx, serve, tmp_path):
    config = MODEL + LABELLED + influx.sink(f'{LOGIN}database = "a plant&co"') + influx.sink(LOGIN, "nameless")
    service = serve(config)
    results = service.api.ingest(minutes(range(5), ODD), model="m")
    (state,) = service.api.ingest(minutes([0]), model="state")
    failure(service, "404")
    failure(service, "400", "nameless")
    assert service.metric("sink_rows_refused_total") == 0
    service.kill()
    (tmp_path / "tidemill-data/models/state/answered").unlink()
    influx.rows('CREATE DATABASE "a plant&co"')
    service = serve(config)
    drained(service)
    wait_until_delivered(service, len(ODD), "db")

    def rows(what):
        return influx.rows(f"SELECT * FROM tidemill_{what}", "a plant&co")

    points = rows("forecast WHERE target = 'b'")
    assert {(unquote(row["device"]), int(row["step"]), row["time"]): row["value"] for row in points} == forecasts_of(
        results
    )
    assert all(row["issued"] == row["time"] // 10**9 - 60 * int(row["step"]) for row in points)
    assert all(row["lower"] <= row["upper"] and row["q0.1"] <= row["q0.9"] for row in points)
    assert {ODD[0], ODD[2]} < {row["device"] for row in points}
    assert sorted(row["value"] for row in rows("actual WHERE input = 'b' AND model = 'm'")) == sorted([*range(5)] * 5)
    predicted = {row["output"]: (row["value"], row["chosen"]) for row in rows("prediction")}
    classes = zip(["ok", "leak"], state.probabilities, strict=True)
    assert predicted == {name: (value, name == state.predicted_class) for name, value in classes}
    incidents = rows("incident")
    assert {(unquote(row["device"]), row["kind"], row["open"]) for row in incidents} == {
        (each, "limit", 1) for each in ODD
    }
    assert all(row["incident"] and "b is 4" in row["summary"] for row in incidents)


def test_an_incident_that_opens_as_another_ends_does_not_replace_that_point(influx, serve):
    influx.rows("CREATE DATABASE successive")
    service = serve(MODEL + influx.sink(f'{LOGIN}database = "successive"\nwrite = "incidents"'))
    for step, value in [(0, 9), (1, 0), (1, 9)]:
        service.api.ingest([{**minutes([step])[0], "values": [20, value]}])
    wait_until_delivered(service, 3, "db")
    stories = {}
    for row in influx.rows("SELECT * FROM tidemill_incident", "successive"):
        stories.setdefault(row["incident"], []).append((row["time"] // 10**9 - START, row["open"]))
    assert sorted(stories.values()) == [[(0, 1), (60, 0)], [(60, 1)]]


def test_points_that_influxdb_drops_or_cannot_read_are_counted_and_block_nothing(influx, serve):
    influx.rows("CREATE DATABASE brief WITH DURATION 1d")
    service = serve(forecaster() + influx.sink(f'{LOGIN}database = "brief"\nwrite = "actuals"'))
    now = int(time.time())
    service.api.ingest(minutes(range(3), ["old"]) + minutes(range(4), ["new"], now))
    status = drained(service)
    assert (status["written"], status["refused"]) == (8, 6)
    assert "beyond retention policy" in service.log()
    endless = {"device": "wild", "time_unix_nano": 2**63 - 1, "values": [1, 2]}
    service.api.ingest([*minutes([4], ["new"], now), endless, *minutes([5], ["new"], now)])
    status = drained(service)
    assert (status["written"], status["refused"]) == (12, 8)
    assert len(influx.rows("SELECT * FROM tidemill_actual", "brief")) == 12


def test_victoriametrics_gets_the_same_names_and_values_by_either_path(serve, tmp_path_factory):
    with VictoriaMetrics(tmp_path_factory.mktemp("victoria")) as victoria:
        service = serve(MODEL + victoria.sink() + victoria.sink('bucket = "b"\nwrite = "actuals"', "second"))
        expected = forecasts_of(service.api.ingest(minutes(range(5), ODD)))
        assert (drained(service)["refused"], drained(service, "second")["written"]) == (0, 10 * len(ODD))
        wait_until_delivered(service, len(ODD), "db")

        def points(name, count):
            def found():
                series = victoria.series(name)
                rows = [
                    (each["metric"], time * 10**6, value)
                    for each in series
                    for time, value in zip(each["timestamps"], each["values"], strict=True)
                ]
                return len(rows) == count and rows

            return wait_for(found, f"{count} points of {name}")

        forecasts = points('tidemill_forecast_value{target="b"}', len(expected))
        got = {(unquote(tags["device"]), int(tags["step"]), time): value for tags, time, value in forecasts}
        assert got == pytest.approx(expected)
        points("tidemill_forecast_q0.9", 2 * len(expected))
        points("tidemill_actual_value", 10 * len(ODD))  # which both sinks wrote
        assert {unquote(tags["device"]) for tags, _, _ in points("tidemill_incident_open", len(ODD))} == set(ODD)


def test_a_bucket_is_written_by_the_second_api_with_a_token(serve, tmp_path):
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            requests.append((self.path, self.headers["Authorization"], body))
            self.send_response(429 if len(requests) == 1 else 204)
            self.end_headers()

        def log_message(self, *_):
            pass

    (tmp_path / "token").write_text("abc==\n")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        keys = f'url = "http://127.0.0.1:{server.server_port}"\nbucket = "b/1"\norg = "o&o"\ntoken_file = "token"\n'
        service = serve(f'{forecaster()}[sinks.db]\ntype = "influx"\n{keys}')
        service.api.ingest(minutes([0]))
        assert drained(service)["failures"] == 1
        server.shutdown()
    path, authorization, body = requests[1]
    assert (path.lower(), authorization) == ("/api/v2/write?bucket=b%2f1&precision=ns&org=o%26o", "Token abc==")
    assert requests[0] == requests[1]
    assert body.startswith("tidemill_actual,device=d,input=a,model=m value=20") and body.endswith(
        f" {START}000000000\n"
    )
