"""The console's chart of the latest samples, in Chromium, and the routes that feed it."""

import http.client
import json
import math
import random
import urllib.parse

import pytest
from browser import HOSTILE, click, line, pick, shows
from rig import FORECAST, LABELLED, sample, wait_for

TOKEN = "a-token-for-reading"
AHEAD = FORECAST.replace('inputs = ["a", "b"]', 'inputs = ["a", "b"]\ntargets = ["b", "a"]\nhorizon = 3')


def live(service, route, **query):
    status, text = service.get(f"/live/{route}?{urllib.parse.urlencode(query)}")
    return json.loads(text) if status == 200 else status


def test_the_chart_moves_with_the_results_of_a_device_with_a_hostile_name(serve, page):
    service = serve(AHEAD)
    page.open(f"http://{service.http}/#span=samples")
    shows(page, "trace-title", "Waiting for data")
    results = service.api.ingest([sample(step, HOSTILE) for step in range(100)])
    shows(page, "trace-title", f"b of {HOSTILE}")
    assert line(page, "Actual", 100) == [result.inputs[1] for result in results]
    assert line(page, "Forecast", 100) == [None] + [result.forecast[0] for result in results[:-1]]
    assert line(page, "Ahead", 4) == [results[-1].inputs[1], *results[-1].forecast[:3]]
    assert line(page, "Interval", 103)[-4:] == [results[-2].upper[0], *results[-1].upper[:3]]
    assert line(page, "Lower end", 103)[-3:] == results[-1].lower[:3]

    results += service.api.ingest([sample(step, HOSTILE) for step in range(100, 2500)])
    results += service.api.ingest([{**sample(2500, HOSTILE), "values": [5000, math.nan]}, sample(0, "-first")])[:1]
    assert results[-1].alert
    shows(page, "devices", "2")
    shows(page, "alerts", HOSTILE)
    assert line(page, "Actual", 200)[-2:] == [results[-2].inputs[1], None]
    pick(page, "column", "a")
    shows(page, "trace-title", f"a of {HOSTILE}")
    assert line(page, "Alert", 1) == [5000]
    assert line(page, "Ahead", 4)[1:] == results[-1].forecast[3:]
    page.until("['loss', 'throughput'].every((id) => Chart.getChart(id).data.datasets[0].data.some(({y}) => y > 0))")

    click(page, "#fleet a", "-first")
    shows(page, "trace-title", "a of -first")
    page.run("document.querySelector('#alerts a').click()")
    shows(page, "trace-title", HOSTILE)
    page.run("location.hash = 'device=<b>nobody'")
    shows(page, "trace-note", "<b>nobody")
    assert page.run("[document.scripts.length, document.querySelectorAll('img, b').length]") == [2, 0]
    requests = [each["request"] for each in page.seen("Network.requestWillBeSent")]
    assert all(each["url"].startswith((f"http://{service.http}/", "data:")) for each in requests)
    assert {each["method"] for each in requests} == {"GET"}


def test_a_forecast_stands_until_the_next_and_the_headline_names_the_best_baseline(serve, page):
    models = FORECAST.replace("inputs =", "horizon = 8\nforecast_every = 5\ninputs =")
    service = serve(models + 'metric_devices = "d"\n')
    results = service.api.ingest([sample(step) for step in range(100)])
    for step in range(100, 105):
        if not results[-1].forecast:
            results += service.api.ingest([sample(step)])
    made, step = results[-1], len(results)
    passed_over = service.api.ingest([sample(step), sample(step + 2)])  # with a gap
    assert made.forecast and not any(result.forecast for result in passed_over)
    page.open(f"http://{service.http}/#span=samples")
    assert line(page, "Forecast", step + 2)[-2:] == [made.forecast[0], made.forecast[2]]
    assert line(page, "Ahead", 6)[1:] == made.forecast[3:8]
    assert service.metric("device_forecast_upper", column="a") == pytest.approx(made.upper[2])

    skill = service.model()["recent"]["skill"]
    shows(page, "error-label", f"Error vs {skill['best_baseline'].replace('_', ' ')}")
    assert float(page.run("document.getElementById('error').textContent")) == float(f"{skill['mae_ratio']:.2g}")


def test_the_page_shows_each_task_on_a_phone_and_says_when_the_service_is_gone(serve, page):
    service = serve(LABELLED)
    [state] = service.api.ingest([sample(0, "x" * 256)], model="state")
    labelled = [{**sample(step), "categories": ["eco"], "label_values": [step, 1]} for step in range(40)]
    life = service.api.ingest(labelled, model="life", category_columns=["mode"], label_columns=["hours", "wear"])[-1]
    page.open(f"http://{service.http}/#model=state&column=leak", width=380)
    assert line(page, "Probability", 1) == [state.probabilities[1]]
    assert page.run("document.documentElement.scrollWidth") <= 380
    pick(page, "model", "life")
    assert line(page, "Prediction", 40)[-1] == life.prediction[0]
    service.kill()
    shows(page, "state", "does not answer")


def test_with_tokens_the_page_asks_for_one(serve, page, monkeypatch):
    monkeypatch.setenv("READER", TOKEN)
    monkeypatch.setenv("SENDER", "a-token-for-sending")
    service = serve(
        FORECAST + '[tokens.r]\nenv = "READER"\nroles = "read"\n[tokens.s]\nenv = "SENDER"\nroles = "ingest"\n'
    )
    batch = {"columns": ["a", "b"], "samples": [sample(0, "private")]}
    service.api.call("Ingest", {"batch": batch}, token="a-token-for-sending")
    assert [live(service, route, model="m") for route in ("status", "devices", "trace")] == [401] * 3
    page.open(f"http://hostile.example.org:{service.http.split(':')[1]}/")  # with tokens, any name will do
    page.until("!document.getElementById('sign-in').hidden")
    for token, refusal in (("wrong", "not one of the service's"), ("a-token-for-sending", "the role read")):
        page.enter("#token", token)
        shows(page, "refusal", refusal)
    assert "private" not in page.run("document.body.textContent")
    page.enter("#token", f" {TOKEN} ")
    shows(page, "trace-title", "a of private")
    assert not any(TOKEN in each["request"]["url"] for each in page.seen("Network.requestWillBeSent"))


def test_a_site_that_resolves_to_the_service_reads_no_device(serve, page):
    service = serve(FORECAST + 'metric_devices = "private"\n')
    service.api.ingest([sample(0, "private")])
    page.open(f"http://hostile.example.org:{service.http.split(':')[1]}/healthz")
    page.call("Page.setBypassCSP", enabled=True)  # the site's own page would have no such policy
    page.call("Page.reload")
    routes = ["/metrics", "/live/status", "/live/devices?model=m", "/live/trace?model=m&device=private&column=a"]
    assert all(service.get(route)[0] == 200 for route in routes)
    wait_for(lambda: len(page.seen("Runtime.executionContextsCleared")) >= 2, "the reload")
    assert page.run(f"Promise.all({routes}.map(async (route) => (await fetch(route)).status))") == [403] * 4


def test_a_resampled_model_shows_its_rows_and_not_its_readings(serve):
    rows = 'horizon = "3h"\nresample = "1h"\ngrace = "1h"\naggregate = { a = "sum" }'
    service, hour = serve(FORECAST.replace('backend = "cpu"', rows)), 3600 * 10**9
    hours = [0, 1, 2, 4, 9, 10]
    readings = [
        {"device": "d", "time_unix_nano": (480_000 + at) * hour + half * hour // 2, "values": [at + 1, 0]}
        for at in hours
        for half in (0, 1)
    ]
    service.api.ingest(readings[:2])
    assert live(service, "trace", model="m", device="d", column="a") == 404  # no row has closed
    closers = service.api.ingest(readings[2:])[::2]
    past = live(service, "trace", model="m", device="d", column="a")["past"]
    assert [(point["time"], point["actual"]) for point in past] == [
        ((480_000 + at) * 3_600_000, 2 * (at + 1)) for at in hours[:-1]
    ]
    for point, closer in zip(past[1:], closers, strict=False):
        given = dict(zip(closer.forecast_times_unix_nano, closer.forecast, strict=False))
        assert point["predicted"] == given[point["time"] * 10**6]


def request(service, path, **headers):
    connection = http.client.HTTPConnection(service.http)
    connection.request("GET", path, headers={name.replace("_", "-"): value for name, value in headers.items()})
    response = connection.getresponse()
    return response.status, response.read()


def test_only_names_that_no_stranger_can_own_are_answered(serve):
    service = serve()
    private = ["localhost", "tidemill", "10.1.2.3", "[::1]", "[::ffff:10.1.2.3]", "Pi.LOCAL", "host.docker.internal"]
    public = ["example.org", "127.0.0.1.example.org", "localhost.example.org", "example.org.", "example.notlocal"]
    for names, status in ((private, 200), (public, 403)):
        for host in names + [f"{name}:9464" for name in names]:
            assert request(service, "/live/status", Host=host)[0] == status, host
    assert request(service, "/metrics", Host="example.org")[0] == 200  # which here names no device


def test_a_request_cannot_multiply_the_work_of_a_file(serve):
    service = serve()
    whole = request(service, "/static/chart.min.js")
    assert whole[0] == 200 and b"Chart.js" in whole[1]
    assert request(service, "/static/chart.min.js", Range="bytes=0-,0-,0-", Accept_Encoding="br, gzip") == whole


def test_what_is_kept_is_bounded_and_any_device_can_be_followed(serve):
    service = serve(FORECAST + 'metric_devices = ["d1400", "d1400"]\n')
    names, steps, chance = [f"d{number}" for number in range(1500)], {}, random.Random(1)

    def send(devices):
        for device in devices:
            steps[device] = steps.get(device, -1) + 1
        service.api.ingest([sample(steps[device], device) for device in devices])

    def times(device):
        return [point["time"] for point in live(service, "trace", model="m", device=device, column="a")["past"]]

    send(names)
    assert len(live(service, "devices", model="m")["devices"]) == 1024
    assert len(times("d0")) == 1
    for device in chance.sample(names, 100):
        send({device, *chance.sample(names, 5), "d1400", "d0"})
        first = times(device)
        assert first[-1] == sample(steps[device])["time_unix_nano"] / 1e6
        send([device])
        assert times(device) == [*first, first[-1] + 60_000]
        assert len(times("d0")) == steps["d0"] + 1  # one that is being looked at keeps its place
    assert len(times("d1400")) == steps["d1400"] + 1
    assert len(live(service, "devices", model="m")["devices"]) <= 1024 + 32
    assert len(times("d1")) == 1
    assert service.get("/metrics")[1].count("\ntidemill_device_actual{") == 2
    for wrong in ({"model": "x"}, {"device": "x"}, {"device": b"\xff"}, {"column": "x"}):
        assert live(service, "trace", **{"model": "m", "device": "d0", "column": "a", **wrong}) == 404
