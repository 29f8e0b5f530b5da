"""The HTTP API opens no way round what guards gRPC, and none to a web page of another origin."""

import itertools
import json
import ssl

import pytest
from api_rig import OPERATIONS, HttpApi
from browser import Browser, needs_chromium
from rig import FORECAST, Service, reading
from test_access import TOKENS, guarded, pem  # noqa: F401 (fixtures)

SAMPLES = "POST /models/{model}/samples"
NAMES = {"device": "d", "incident": "i", "silence": "s"}
WRITES = [f"{method} {path}" for method, path in OPERATIONS if method != "GET"]
# The gRPC twin of each operation, by the roles that it takes beside admin.
TWINS = {
    ("ingest", "read", "respond"): "getStatus listModels getModel",
    ("ingest",): "addSamples addLabels setKnownAhead",
    ("read",): "listDevices inspectDevice getForecast listForecasts sumForecasts",
    ("read", "respond"): "listIncidents listSilences",
    ("respond",): "acknowledgeIncident markIncidentFalse addSilence endSilence",
    (): "deleteDevice",
}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def may(api, headers=None):
    """Whether it may read, and whether it may write. All routes of a kind must agree."""
    verdicts = {True: set(), False: set()}
    for method, path in OPERATIONS.keys() - {("GET", "/openapi.json")}:
        status = api.ask(f"{method} {path}", headers=headers, **NAMES)[0]
        verdicts[method == "GET"].add(status not in (401, 403))
    [reads], [writes] = verdicts[True], verdicts[False]
    return reads, writes


def test_every_route_wants_the_role_of_its_twin(guarded):  # noqa: F811
    api = HttpApi(guarded)
    roles = {name: {*held, "admin"} for held, names in TWINS.items() for name in names.split()}
    assert may(api) == may(api, bearer("wrong")) == (False, False)
    assert api.headers["WWW-Authenticate"] == "Bearer"
    for (method, path), operation in OPERATIONS.items():
        if path == "/openapi.json":
            continue
        codes = {role: api.ask(f"{method} {path}", headers=bearer(TOKENS[role]), **NAMES)[0] for role in TOKENS}
        documented = {role for way in operation["security"] for role in way.get("token", [])} | {"admin"}
        assert {role for role, code in codes.items() if code != 403} == roles[operation["operationId"]] == documented
    assert may(api, bearer(TOKENS["admin"]) | {"X-Forwarded-For": "x", "Host": "mill.example.org"}) == (True, True)

    api.do(SAMPLES, {"device": "secret", "time": "never", "a": 1}, headers=bearer(TOKENS["ingest"]))
    for route in ("GET /status", "GET /models/{model}"):
        shown = {role: "secret" in json.dumps(api.do(route, headers=bearer(TOKENS[role]))) for role in TOKENS}
        assert shown == {"ingest": False, "read": True, "respond": False, "admin": True}


@pytest.mark.parametrize(
    ("key", "http", "direct", "forwarded"),
    [
        (None, "127.0.0.1", (True, True), (True, False)),
        # This is loopback too, but for all that the service knows it is a name that other machines reach.
        (None, "127.1", (True, False), (True, False)),
        ("write", "127.1", (True, True), (True, True)),
        ("read", "127.0.0.1", (True, False), (True, False)),
        ("off", "127.0.0.1", (False, False), (False, False)),
    ],
)
def test_without_tokens_it_writes_only_where_grpc_would_unless_told(tmp_path, key, http, direct, forwarded):
    keys = "allow_anonymous = true\n" + (f'http_api = "{key}"\n' if key else "")
    service = Service(tmp_path, keys + FORECAST, http=f"{http}:0")
    try:
        service.wait_until_listening()
        service.http = service.http.replace(http, "127.0.0.1")
        api = HttpApi(service)
        assert (may(api), may(api, {"X-Forwarded-For": "x"})) == (direct, forwarded)
        assert forwarded[1] or "http_api" in api.refused(403, SAMPLES, headers={"Forwarded": "for=x"})
    finally:
        service.stop()


@pytest.mark.parametrize(
    ("tokens", "key", "allowed"), [(False, False, False), (True, False, False), (True, True, True)]
)
def test_a_demand_for_client_certificates_turns_it_off(serve, pem, monkeypatch, tokens, key, allowed):  # noqa: F811
    monkeypatch.setenv("ADMIN_TOKEN", TOKENS["admin"])
    tls = f'certificate = "{pem}/here.crt"\nkey = "{pem}/here.key"\nclient_ca = "{pem}/ca.crt"\nhttps = true\n'
    table = '[tokens.admin]\nenv = "ADMIN_TOKEN"\nroles = "admin"\n' if tokens else ""
    service = serve(table + FORECAST, server='http_api = "write"\n' * key + f"[server.tls]\n{tls}", ready=False)
    api = HttpApi(service, ssl.create_default_context(cafile=pem / "ca.crt"))
    assert may(api, bearer(TOKENS["admin"])) == (allowed, allowed)
    assert may(api) == (False, False)


def test_the_key_cannot_undo_client_certificates_without_tokens(tmp_path, pem):  # noqa: F811
    tls = f'certificate = "{pem}/here.crt"\nkey = "{pem}/here.key"\nclient_ca = "{pem}/ca.crt"\n'
    service = Service(tmp_path, f'http_api = "read"\n[server.tls]\n{tls}{FORECAST}')
    assert service.process.wait() == 2 and "client certificate" in service.log()


def test_what_browsers_and_proxies_say_of_the_origin_decides(serve):
    service = serve(server='http_api = "write"')
    api, proxied = HttpApi(service), {"X-Forwarded-For": "x"}
    for headers in (
        {"Origin": f"http://{service.http}"},
        {"Origin": "https://mill.example.org", "Sec-Fetch-Site": "same-origin"},
        {"Origin": "http://mill.example.org:8080", "X-Forwarded-Host": "mill.example.org:8080"},
        {"Origin": "http://mill:8080", "Host": "mill"} | proxied,
        {"Sec-Fetch-Mode": "cors"},  # as Node.js sends it
    ):
        assert may(api, headers) == (True, True), headers
    for headers in (
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "http://mill:8080", "Host": "mill"},
        {"Origin": "http://hostile.example.org", "X-Forwarded-Host": "mill.example.org"},
        {"Origin": f"http://{service.http}", "Sec-Fetch-Site": "same-site"},
        {"Sec-Fetch-Site": "cross-site"},
    ):
        assert may(api, headers) == (True, False), headers
    rebound = {"Host": "hostile.example.org", "Origin": "http://hostile.example.org", "Sec-Fetch-Site": "same-origin"}
    assert may(api, rebound) == (False, False)
    for route in (each for each in WRITES if each.startswith("POST")):
        for kind in (None, "text/plain", "application/x-www-form-urlencoded", "text/plain; application/json"):
            api.refused(415, route, headers={"Content-Type": kind}, **NAMES)
    api.refused(415, SAMPLES, headers={"Content-Encoding": "gzip"})
    api.do(SAMPLES, reading(0), headers={"Content-Type": "Application/JSON; charset=utf-8"})


@needs_chromium
def test_in_chromium_only_a_page_of_the_own_origin_can_write(serve, tmp_path):
    service, browser = serve(), Browser(tmp_path / "browser")
    rebound = service.http.replace("127.0.0.1", "hostile.example.org")

    def post(origin, target, mode="cors"):
        browser.open(f"http://{origin}/healthz")
        browser.call("Page.setBypassCSP", enabled=True)  # a stranger's page would not have the service's policy
        browser.call("Page.navigate", url=f"http://{origin}/healthz?again")
        browser.until("location.search === '?again' && document.readyState === 'complete'")
        options = {"method": "POST", "body": json.dumps(reading(0)), "headers": {"Content-Type": "application/json"}}
        fetch = f"fetch('http://{target}/api/v1/models/m/samples', {json.dumps(options | {'mode': mode})})"
        return browser.run(f"{fetch}.then(answer => answer.status, () => 'blocked')")

    try:
        assert post(rebound, rebound) == 403
        assert post(rebound, service.http) == "blocked"
        post(rebound, service.http, "no-cors")
        assert service.metric("request_errors_total", cause="denied") == 2  # the other never passed its preflight
        assert service.model()["received"] == 0
        assert post(service.http, service.http) == 200
    finally:
        browser.quit()


def test_a_reload_changes_who_may_do_what_and_loses_no_request(serve, tmp_path):
    service = serve()
    api, text = HttpApi(service), service.config.read_text()
    service.config.write_text(text.replace('task = "forecast"', 'task = "forecast"\nhorizon = 3'))
    with service.spawn("reload") as reloading:
        steps = itertools.takewhile(lambda _: reloading.poll() is None, itertools.count())
        outcomes = [api.do(SAMPLES, reading(step))["results"][0]["outcome"] for step in steps]
    assert reloading.returncode == 0 and set(outcomes) <= {"accepted"}
    status = api.do("GET /models/{model}")
    assert (status["schema"]["horizon"], status["samples"]) == (3, len(outcomes))

    (tmp_path / "token").write_text(TOKENS["admin"])
    text = service.config.read_text().replace("[server]", '[server]\nhttp_api = "read"')
    service.config.write_text(text + '[tokens.t]\nfile = "token"\nroles = "admin"\n')
    service.run("reload")
    assert (may(api), may(api, bearer(TOKENS["admin"]))) == ((False, False), (True, False))
