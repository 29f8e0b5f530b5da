"""What the HTTP API does, and that its OpenAPI document says so. test_http_access.py has who may use it."""

import re
import socket
from contextlib import ExitStack

import grpc
import pytest
from api_rig import DOCUMENT, OPERATIONS, SOURCES, HttpApi, resolved
from openapi_spec_validator import OpenAPIV31SpecValidator
from rig import FORECAST, LABELLED, PATIENCE, Service, json_lines, reading, sample, wait_for

MODELS = f"""
[models.m]
task = "forecast"
backend = "cpu"
inputs = ["a", "b"]
horizon = 4
quantiles = [0.1, 0.9]
known_ahead = ["price"]
network = {{ hidden = 8 }}
alerts = {{ limits = {{ a = {{ max = 90 }} }} }}

[models.long]
task = "forecast"
backend = "cpu"
inputs = ["a", "b"]
source = {{ device = "device", time = "time", field = "tag", value = "v" }}

[models.mapped]
task = "forecast"
backend = "cpu"
inputs = ["a"]
network = {{ hidden = 8 }}
[models.mapped.source]
device = ["site", "unit"]
time = "at"
time_zone = "Europe/Rome"
id = "seq"
fields = {{ a = "/values/t" }}
{LABELLED}"""
SAMPLES = "POST /models/{model}/samples"
DEVICE = "/models/{model}/devices/{device}"
INCIDENTS = "/models/{model}/incidents"
SILENCES = "/models/{model}/silences"
ODD = "barn/south 100% [é]*?"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    started = Service(tmp_path_factory.mktemp("api"), MODELS)
    try:
        started.wait_until_listening()
        wait_for(started.ready, "/readyz")
        yield started
    finally:
        started.stop()


@pytest.fixture
def api(service):
    return HttpApi(service)


def test_the_document_is_valid_and_is_the_one_served(api):
    OpenAPIV31SpecValidator(DOCUMENT).validate()
    assert api.do("GET /openapi.json") == DOCUMENT


def test_the_document_has_just_the_routes_and_parameters_that_are_served(api):
    sources = "".join(path.read_text() for path in SOURCES.glob("*_routes.cc"))
    assert {*re.findall(r'\{"([A-Z]+)",\s+"(/[^"]*)"', sources), ("GET", "/openapi.json")} == set(OPERATIONS)
    for (method, path), operation in OPERATIONS.items():
        names = {"device": "d", "incident": "i", "silence": "s"}
        cause = api.refused(400, f"{method} {path}", query={"surplus": 1}, **names)
        documented = {resolved(each)["name"] for each in operation.get("parameters", [])}
        assert set(re.findall(r'"(\w+)"', cause)) == documented | {"surplus"}, path
        assert api.send("PUT", path.format(model="m", **names))[0] == 405
        assert set(api.headers["Allow"].split(", ")) - {"HEAD"} == {own for own, at in OPERATIONS if at == path}
    for method in ("GET", "POST"):
        status, answer = api.send(method, "/models/m/devices/barn/south")
        assert status == 404 and "%2F" in answer["error"]


def use_forecasts(api, service):
    price = {"time": reading(41)["time"], "price": 1}
    rows = [price | {"issued": "2023-11-02T00:00:00Z"}, price | {"price": "dear"}, price | {"device": ODD}]
    answer = api.do("POST /models/{model}/known-ahead", rows)
    assert (answer["taken"], [each["row"] for each in answer["rejected"]]) == (2, [1])

    results = api.do(SAMPLES, [reading(step, device=name) for step in range(40) for name in (ODD, "north")])["results"]
    assert [(each["device"], each["outcome"]) for each in results] == [(ODD, "accepted"), ("north", "accepted")] * 40
    service.run("pause", "--model", "m")  # with values known ahead, each query forecasts anew
    latest = api.do(f"GET {DEVICE}/forecast", device=ODD)
    assert latest["forecast_times"] == results[-2]["forecast_times"]
    assert latest == service.ask("predict", "--model", "m", "--device", ODD)

    query = {"device": [ODD, "north", "absent"], "page_size": 1}
    first = api.do("GET /models/{model}/devices", query=query)
    second = api.do("GET /models/{model}/devices", query=query | {"page_token": first["next_page_token"]})
    assert [each["device"] for each in first["devices"] + second["devices"]] == [ODD, "north"]
    assert (first["total"], first["unknown"]) == (2, ["absent"])
    for query, names in (
        ({"search": "SOUTH"}, [ODD]),
        ({"pattern": "[bn][ao]r*", "reverse": "true"}, ["north", ODD]),
        ({"search": "north", "seen_since": "1h"}, []),
        ({"search": "north", "not_seen_since": "2024-01-01T00:00:00+01:00"}, ["north"]),
    ):
        assert [each["device"] for each in api.do("GET /models/{model}/forecasts", query=query)["results"]] == names
    total = api.do("GET /models/{model}/forecasts/sum", query={"device": [ODD, "north"], "step": "1m"})
    parts = (each["forecast"]["a"]["value"] for each in (latest, api.do(f"GET {DEVICE}/forecast", device="north")))
    assert total["sum"]["a"]["value"] == pytest.approx([sum(step) for step in zip(*parts, strict=True)])
    assert api.do(f"GET {DEVICE}", device=ODD)["latest"] == latest

    by_step = api.do("GET /models/{model}")["lifetime"]["skill_by_step"]
    assert [each["first_step"] for each in by_step] == [1, 2, 3]
    assert api.do("GET /status").keys() == service.ask("status").keys()
    assert [each["schema"]["horizon"] for each in api.do("GET /models")["models"] if each["name"] == "m"] == [4]
    api.do(f"DELETE {DEVICE}", device="north")
    for route in (f"DELETE {DEVICE}", f"GET {DEVICE}", f"GET {DEVICE}/forecast"):
        assert "north" in api.refused(404, route, device="north")


def use_incidents(api, service):
    api.do(SAMPLES, [reading(40, device=name, a=95) for name in (ODD, "barn/south 100% éxy")])
    wait_for(lambda: len(api.do(f"GET {INCIDENTS}", query={"kind": "limit"})["incidents"]) == 2, "the incidents")
    mine = {"device": ODD, "kind": "limit"}
    [incident] = [each["incident"] for each in api.do(f"GET {INCIDENTS}", query=mine)["incidents"]]
    done = api.do(f"POST {INCIDENTS}/{{incident}}/acknowledge", {"by": "Ada", "note": "on it"}, incident=incident)
    assert (done["acknowledged"]["by"], done["acknowledged"]["note"]) == ("Ada", "on it")
    assert done in json_lines(service.run("incidents", "--model", "m", "--json").stdout)
    assert api.do(f"GET {INCIDENTS}", query=mine | {"unacknowledged": "true"})["incidents"] == []
    assert api.do(f"POST {INCIDENTS}/{{incident}}/mark-false", incident=incident)["state"] == "resolved"
    assert api.do(f"GET {INCIDENTS}", query=mine | {"state": "open"})["incidents"] == []
    api.refused(404, f"POST {INCIDENTS}/{{incident}}/acknowledge", incident="none")

    silence = api.do(f"POST {SILENCES}", {"devices": "barn/*", "seconds": 3600, "by": "Ada"})
    assert api.do(f"GET {SILENCES}")["silences"] == [silence]
    api.do(f"DELETE {SILENCES}/{{silence}}", silence=silence["silence"])
    api.refused(404, f"DELETE {SILENCES}/{{silence}}", silence=silence["silence"])


def test_every_operation_works_and_its_answers_fit_the_document(api, service):
    use_forecasts(api, service)
    use_incidents(api, service)
    api.do(SAMPLES, reading(0, id="first"), {"device": "pump"}, model="state")
    labels = [{"device": "pump", "id": "first", "fault": fault} for fault in ("leak", "rust")]
    answers = api.do("POST /models/{model}/labels", labels, model="state")["answers"]
    assert [each["outcome"] for each in answers] == ["matched", "rejected"]
    api.do("GET /openapi.json")
    assert api.succeeded == set(OPERATIONS)


def test_samples_are_read_by_the_source_and_rejected_alone(api):
    row = {"site": "x", "unit": 7, "at": "2026-01-05 12:00", "seq": 1, "values": {"t": 2.5}}
    rows = [row, row, row | {"seq": 2, "at": "soon"}, row | {"seq": 3, "site": None}]
    results = api.do(SAMPLES, rows, model="mapped")["results"]
    assert [each["outcome"] for each in results] == ["accepted", "duplicate", "rejected", "rejected"]
    assert [results[0][key] for key in ("device", "time", "inputs")] == ["x/7", "2026-01-05T11:00:00Z", {"a": 2.5}]
    noisy = row | {"seq": 4, "at": "2026-01-05 12:01", "values": {"t": 1, "rssi": -70}}
    assert '"rssi"' in api.refused(400, SAMPLES, noisy, model="mapped")
    assert api.do(SAMPLES, noisy, {"ignore_unknown": "true"}, model="mapped")["results"][0]["outcome"] == "accepted"
    [bare] = api.do(SAMPLES, b'{"a": NaN, "b": 1}')["results"]
    assert (bare["device"], bare["inputs"]) == ("default", {"a": None, "b": 1}) and bare["time"]
    [texts] = api.do(SAMPLES, {"a": "2.5", "b": "unavailable"}, {"device": "house"})["results"]  # as Home Assistant
    assert (texts["device"], texts["inputs"]) == ("house", {"a": 2.5, "b": None})
    parts = [{"device": "d", "time": 1_700_000_000, "tag": tag, "v": value} for tag, value in (("a", 1), ("b", 2))]
    assert [each["inputs"] for each in api.do(SAMPLES, parts, model="long")["results"]] == [{"a": 1, "b": 2}]
    assert api.do(SAMPLES, {"device": "", "a": 1})["results"][0]["outcome"] == "rejected"
    assert api.do(SAMPLES, {"device": "", "a": 1}, {"device": "shed"})["results"][0]["device"] == "shed"
    assert api.do(SAMPLES, []) == {"results": []}


@pytest.mark.parametrize(
    ("route", "body", "query", "cause"),
    [
        (SAMPLES, b"", None, "not a JSON object"),
        (SAMPLES, b'[{"a": 1}, {"a": 2]', None, "not valid JSON"),
        (SAMPLES, b'{"a": 1}\n{"a": 2}', None, "Text follows"),
        (SAMPLES, b'{"device": "\xff", "a": 1}', None, "not valid JSON"),
        (SAMPLES, [{"a": 1}, {"a": 1, "B": 2}], None, 'unknown key "B"'),
        (SAMPLES, [{}, {}], None, "no usable value"),
        (SAMPLES, [{"a": 1}] * 16385, None, "more than"),
        (SAMPLES, {"device": "x", "a": 1}, {"device": "y"}, "both"),
        (SAMPLES, {"a": 1}, {"device": ""}, "must be a name"),
        ("POST /models/{model}/labels", {}, None, "takes no labels"),
        (f"POST {SILENCES}", {"devices": "*", "second": 1}, None, 'unknown key "second"'),
        (f"POST {SILENCES}", {"devices": "*"}, None, "`seconds` is missing"),
        (f"POST {SILENCES}", {"seconds": 1}, None, "pattern"),
        (f"POST {SILENCES}", [{"devices": "*", "seconds": 1}], None, "not a JSON object"),
        (f"GET {INCIDENTS}", None, {"state": "new"}, "open or resolved"),
        (f"GET {INCIDENTS}", None, {"since": "lately"}, "ISO 8601"),
        (f"GET {INCIDENTS}", None, {"kind": ["limit", "stuck"]}, "twice"),
        (f"GET {INCIDENTS}", None, {"incident": ""}, "must be an id"),
        ("GET /models/{model}/forecasts/sum", None, {"pattern": ""}, "must be a pattern"),
        ("GET /models/{model}/devices", None, {"not_seen_since": ""}, "ISO 8601"),
        ("GET /models/{model}/devices", None, {"not_seen_since": 3600}, "ISO 8601"),
        ("GET /models/{model}/devices", None, {"order": "size"}, "size"),
        ("GET /models/{model}/devices", None, {"page_size": -1}, "whole number"),
        ("GET /models/{model}/devices", None, {"page_size": 1001}, "1000"),
        ("GET /models/{model}/devices", None, {"reverse": "perhaps"}, "true or false"),
        ("GET /models/{model}/devices", None, {"device": b"\xff"}, "UTF-8"),
    ],
)
def test_a_wrong_request_is_told_why_and_changes_nothing(api, route, body, query, cause):
    before = api.do("GET /models/{model}")["received"]
    assert cause in api.refused(400, route, body, query)
    assert api.do("GET /models/{model}")["received"] == before


def test_an_unknown_model_and_a_body_that_is_too_large_are_errors_in_json(api):
    assert '"mapped"' in api.refused(404, "GET /models/{model}", model="other")
    most = api.do("GET /models/{model}")["max_request_bytes"]
    assert "at most" in api.refused(413, SAMPLES, headers={"Content-Length": str(most + 1)})
    assert len(api.do(SAMPLES, b'{"a": 1,' + b" " * 2_000_000 + b'"device": "wordy"}')["results"]) == 1


def test_bodies_share_the_room_of_grpc_requests_and_give_it_back(serve):
    service = serve(FORECAST, server='max_memory = "160MB"')
    api, (host, port) = HttpApi(service), service.http.split(":")
    head = "POST /api/v1/models/m/samples HTTP/1.1\r\nContent-Type: application/json\r\nContent-Length: 1000000\r\n\r\n"
    padded = b'{"a": 1' + b" " * 400_000 + b"}"
    bulky = [sample(0, "bulky") | {"text": "x" * 900_000}]
    api.do(SAMPLES, padded)
    service.api.ingest(bulky)
    with ExitStack() as clients:

        def crowded():
            client = clients.enter_context(socket.create_connection((host, int(port)), PATIENCE))
            client.sendall(head.encode() + b" " * 200_000)
            return api.ask(SAMPLES, padded)[0] == 429

        assert any(crowded() for _ in range(100))
        assert api.headers["Retry-After"] == "1"

        def grpc_is_refused():
            crowded()
            try:
                service.api.ingest(bulky)
            except grpc.RpcError as error:
                return error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
            return False

        assert any(grpc_is_refused() for _ in range(100))
        api.do("GET /status")
    wait_for(lambda: api.ask(SAMPLES, padded)[0] == 200, "the room to be given back")
