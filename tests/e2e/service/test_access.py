"""Tokens, TLS and passwords, with certificates that the tests make."""

import queue
import socket
import ssl
import subprocess

import grpc
import pytest
from reload_rig import changed, edit, reload
from rig import FORECAST, Service, http_get, sample, tidemill, wait_for

TOKENS = {role: f"{role}-0123456789abcdef" for role in ("ingest", "read", "respond", "admin")}
NEEDS = {"Ingest": "ingest", "IngestStream": "ingest", "AddLabels": "ingest", "Predict": "read", "Watch": "read"}
NEEDS |= {"SetKnownAhead": "ingest"}
NEEDS |= {"TrainOnBatch": "ingest", "PredictOnBatch": "read"}


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    """NAME.crt and NAME.key: an authority and what it signed, and a stranger who signed for itself."""
    folder = tmp_path_factory.mktemp("pem")
    signed = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName="
    for name, flags in {
        "ca": "",
        "stranger": "",
        "here": signed + "IP:127.0.0.1",
        "renewed": signed + "IP:127.0.0.1",
        "elsewhere": signed + "DNS:broker.example",
        "client": signed + "DNS:client.example",
    }.items():
        make = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN={name} {flags}"
        files = ["-keyout", f"{name}.key", "-out", f"{name}.crt"]
        subprocess.run(make.split() + files, cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def guarded(serve, tmp_path, monkeypatch):
    monkeypatch.setenv("ADMIN_TOKEN", TOKENS["admin"])
    tables = '[tokens.admin]\nenv = "ADMIN_TOKEN"\nroles = "admin"\n'
    for role in ("ingest", "read", "respond"):
        (tmp_path / role).write_text(TOKENS[role] + "\r\n")
        tables += f'[tokens.{role}]\nfile = "{role}"\nroles = ["{role}"]\n'
    return serve(tables + FORECAST)


def outcome(service, method, token):
    try:
        request = [{}] if method.client_streaming else {}
        answer = service.api.call(method.name, request, method.containing_service.full_name, token)
        if method.server_streaming:
            next(answer)
            answer.cancel()
    except grpc.RpcError as error:
        if error.code() in (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED):
            return error.code().name
    return "let in"


def test_every_method_wants_its_role(guarded):
    for method in guarded.api.pool.FindServiceByName("tidemill.v1.TidemillService").methods:
        for token in (None, "wrong", TOKENS["admin"][:-1], TOKENS["admin"] + "x"):
            assert outcome(guarded, method, token) == "UNAUTHENTICATED", method.name
        for role, token in TOKENS.items():
            allowed = role in ("admin", NEEDS.get(method.name)) or method.name == "GetStatus"
            assert outcome(guarded, method, token) == ("let in" if allowed else "PERMISSION_DENIED"), method.name
    assert guarded.api.call("Check", {}, "grpc.health.v1.Health").status == 1
    assert "0123456789" not in guarded.log()


def test_readers_may_list_incidents_and_responders_may_act_on_them(guarded):
    for method in guarded.api.pool.FindServiceByName("tidemill.v1.IncidentService").methods:
        assert outcome(guarded, method, None) == outcome(guarded, method, "wrong") == "UNAUTHENTICATED"
        allowed = {role for role, token in TOKENS.items() if outcome(guarded, method, token) == "let in"}
        assert allowed == {"respond", "admin"} | ({"read"} if method.name.startswith("List") else set()), method.name


def test_readers_may_look_at_the_fleet_and_only_admins_delete_from_it(guarded):
    for method in guarded.api.pool.FindServiceByName("tidemill.v1.FleetService").methods:
        assert outcome(guarded, method, None) == outcome(guarded, method, "wrong") == "UNAUTHENTICATED"
        allowed = {role for role, token in TOKENS.items() if outcome(guarded, method, token) == "let in"}
        assert allowed == ({"admin"} if method.name == "DeleteDevice" else {"read", "admin"}), method.name


def test_the_latest_rejections_are_shown_to_readers_alone(guarded, tmp_path):
    rows = [{"device": "b7", "values": [1]}] * 2 + [{"device": "b8"}]
    guarded.api.call("Ingest", {"batch": {"columns": ["a", "b"], "samples": rows}}, token=TOKENS["ingest"])
    shown = {role: guarded.ask("status", "--token-file", tmp_path / role)["models"][0] for role in ("ingest", "read")}
    assert shown["ingest"]["rejections"] == []
    assert [(each["device"], each["count"]) for each in shown["read"]["rejections"]] == [("b8", 1), ("b7", 2)]
    assert shown["read"]["rejections"][0]["reason"] in guarded.run("status", "--token-file", tmp_path / "read").stdout


def test_http_wants_the_read_role_but_for_the_probes(guarded):
    codes = {role: http_get(f"http://{guarded.http}/metrics", token=token)[0] for role, token in TOKENS.items()}
    assert codes == {"ingest": 403, "read": 200, "respond": 403, "admin": 200}
    assert [guarded.get(path)[0] for path in ("/metrics", "/", "/healthz", "/readyz")] == [401, 401, 200, 200]


def test_commands_take_a_token_from_a_file_or_the_environment(guarded, tmp_path, monkeypatch):
    assert "needs a token" in guarded.run("status", code=1).stderr
    ingest = ("--token-file", tmp_path / "ingest")
    assert guarded.ask("simulate", "--seconds", "0.1", "--rate", "100", *ingest)["accepted"] == 10
    assert "role admin" in guarded.run("pause", *ingest, code=1).stderr
    monkeypatch.setenv("TIDEMILL_TOKEN", TOKENS["admin"])
    guarded.run("load", guarded.ask("checkpoint")["path"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[tokens.t]\nenv = "UNSET_TOKEN"\nroles = "read"', '"UNSET_TOKEN" is empty or not set'),
        ('[tokens.t]\nfile = "short"\nroles = "read"', "16 to 1024"),
        ('[server.tls]\ncertificate = "{pem}/here.crt"\nkey = "{pem}/client.key"', "that certificate's key"),
        ('[server.tls]\ncertificate = "absent"\nkey = "absent"', "No such file"),
    ],
)
def test_a_guard_that_cannot_work_stops_the_start(tmp_path, pem, text, cause):
    (tmp_path / "short").write_text("hunter2")
    service = Service(tmp_path, text.format(pem=pem) + FORECAST)
    assert service.process.wait() == 2
    assert cause in service.log() and "hunter2" not in service.log()


@pytest.mark.parametrize("key", ["grpc", "http"])
@pytest.mark.parametrize("host", ["0.0.0.0", "[::]", "127.0.0.1.example"])
def test_listening_beyond_loopback_must_be_asked_for(tmp_path, key, host):
    (tmp_path / "c.toml").write_text(f'server.{key} = "{host}:0"\n{FORECAST}')
    assert "allow_anonymous" in tidemill("serve", "--config", "c.toml", cwd=tmp_path, code=2).stderr


@pytest.mark.parametrize("mutual", [False, True])
def test_tls(serve, pem, mutual):
    keys = f'certificate = "{pem}/here.crt"\nkey = "{pem}/here.key"\nhttps = true\n'
    service = serve(server=f"[server.tls]\n{keys}" + (f'client_ca = "{pem}/ca.crt"' if mutual else ""), ready=False)

    def showing(name):
        return "--ca", pem / "ca.crt", "--certificate", pem / f"{name}.crt", "--key", pem / f"{name}.key"

    assert service.ask("simulate", "--seconds", "0.1", "--rate", "100", *showing("client"))["accepted"] == 10
    for flags in ((), ("--tls",), ("--ca", pem / "stranger.crt")):
        service.run("status", *flags, code=1)
    for flags in (showing("client")[:2], showing("stranger")):
        service.run("status", *flags, code=int(mutual))
    assert http_get(f"https://{service.http}/healthz", tls=ssl.create_default_context(cafile=pem / "ca.crt"))[0] == 200


@pytest.mark.parametrize("fault", [None, "name", "authority", "password", "certificate"])
def test_a_broker_with_tls_certificates_and_passwords(serve, idle_broker, pem, tmp_path, monkeypatch, fault):
    subprocess.run(["mosquitto_passwd", "-b", "-c", tmp_path / "passwords", "mill", "right-secret"], check=True)
    own = "elsewhere" if fault == "name" else "here"
    broker = idle_broker.start(
        f"cafile {pem}/ca.crt\ncertfile {pem}/{own}.crt\nkeyfile {pem}/{own}.key\nrequire_certificate true\n"
        f"password_file {tmp_path}/passwords\n"
    )
    broker.url = f"mqtts://127.0.0.1:{broker.port}"
    monkeypatch.setenv("BROKER_PASSWORD", "wrong-secret" if fault == "password" else "right-secret")
    ours = "stranger" if fault == "certificate" else "client"
    keys = (
        f'username = "mill"\npassword_env = "BROKER_PASSWORD"\n[mqtt.tls]\ncertificate = "{pem}/{ours}.crt"\n'
        f'key = "{pem}/{ours}.key"\nca = "{pem}/{"stranger" if fault == "authority" else "ca"}.crt"'
    )
    service = serve(broker=broker, mqtt=keys, ready=not fault)
    if fault:
        wait_for(lambda: "cannot connect" in service.log(), "the refusal")
        assert not service.ready() and "connected to" not in service.log()
    else:
        load = ("--via", "mqtt", "--seconds", "0.1", "--rate", "100")
        assert service.ask("simulate", "--config", service.config, *load)["accepted"] == 10
    assert "-secret" not in service.log() + service.run("status", "--json").stdout


def test_a_name_stays_a_name(serve, broker, tmp_path):
    service, client = serve(broker=broker), broker.client("alert/#")
    name = '../+/#\nerror forged"} 1'
    rows = [sample(i, name) for i in range(1501)]
    rows[-1]["values"] = [900, 900]
    service.api.ingest([*rows, {"device": name}])
    assert client.take(1)[0]["topic"].count("/") == 1
    service.run("checkpoint")
    wait_for(lambda: "forged" in service.log(), "the rejection")
    assert "\nerror forged" not in service.log() and "forged" not in service.get("/metrics")[1]
    assert not [path for path in tmp_path.rglob("*") if "forged" in path.name]


def test_a_replaced_token_stops_working_at_once_on_open_streams_too(guarded, tmp_path, monkeypatch):
    for method in guarded.api.pool.FindServiceByName("tidemill.v1.ConfigurationService").methods:
        assert {role for role, token in TOKENS.items() if outcome(guarded, method, token) == "let in"} == {"admin"}
    monkeypatch.setenv("TIDEMILL_TOKEN", TOKENS["admin"])
    requests = queue.Queue()
    ingest = guarded.api.call("IngestStream", iter(requests.get, None), token=TOKENS["ingest"])
    watches = {role: guarded.api.call("Watch", {}, token=TOKENS[role]) for role in ("read", "admin")}
    requests.put({"batch": {"columns": ["a", "b"]}})
    for stream in (ingest, *watches.values()):
        next(stream)

    for role in ("ingest", "read"):
        (tmp_path / role).write_text(TOKENS[role] + "-new")
    assert changed(reload(guarded)) == {"tokens.ingest": [], "tokens.read": []}
    for stream in (ingest, watches["read"]):
        with pytest.raises(grpc.RpcError) as ended:
            next(stream)
        assert ended.value.code() == grpc.StatusCode.UNAUTHENTICATED
    requests.put(None)
    metrics = f"http://{guarded.http}/metrics"
    assert [http_get(metrics, token=TOKENS["read"] + end)[0] for end in ("", "-new")] == [401, 200]
    guarded.api.call(
        "Ingest", {"batch": {"columns": ["a", "b"], "samples": [sample(0)]}}, token=TOKENS["ingest"] + "-new"
    )
    assert len(next(watches["admin"]).batch.results) == 1
    watches["admin"].cancel()


def test_a_first_token_closes_a_service_that_was_open(serve, tmp_path):
    service = serve()
    watch = service.api.call("Watch", {})
    next(watch)
    (tmp_path / "token").write_text(TOKENS["admin"])
    edit(service, "", '[tokens.first]\nfile = "token"\nroles = "admin"\n')
    reload(service)
    assert [service.get(path)[0] for path in ("/metrics", "/live/status")] == [401, 401]
    assert watch.code() == grpc.StatusCode.UNAUTHENTICATED
    assert "needs a token" in service.run("reload", code=1).stderr


def test_a_reload_replaces_the_certificates_of_grpc_and_http(serve, pem, tmp_path):
    def put(**files):
        for name, source in files.items():
            (tmp_path / name).write_text((pem / source).read_text())

    def served(address):
        host, port = address.rsplit(":", 1)
        context = ssl.create_default_context(cafile=pem / "ca.crt")
        context.check_hostname = False
        context.set_alpn_protocols(["h2", "http/1.1"])
        with socket.create_connection((host, int(port))) as plain, context.wrap_socket(plain) as link:
            return link.getpeercert()["subject"][0][0][1]

    def showing(name):
        return "--ca", pem / "ca.crt", "--certificate", pem / f"{name}.crt", "--key", pem / f"{name}.key"

    put(crt="here.crt", key="here.key", clients="ca.crt")
    keys = 'certificate = "crt"\nkey = "key"\nclient_ca = "clients"\nhttps = true\n'
    service = serve(server=f"[server.tls]\n{keys}", ready=False)
    put(crt="renewed.crt")
    assert "that certificate's key" in reload(service, *showing("client"), code=2)["problem"]
    assert [served(each) for each in (service.grpc, service.http)] == ["here"] * 2

    put(key="renewed.key", clients="stranger.crt")
    assert changed(reload(service, *showing("client"))) == {"server": []}
    assert [served(each) for each in (service.grpc, service.http)] == ["renewed"] * 2
    service.run("status", *showing("client"), code=1)
    service.run("status", *showing("stranger"))


def test_the_broker_s_new_password_is_used_at_the_next_connection(serve, idle_broker, tmp_path):
    def start_with(password):
        subprocess.run(["mosquitto_passwd", "-c", "-b", tmp_path / "users", "mill", password], check=True)
        idle_broker.start(f"password_file {tmp_path}/users\n")

    start_with("first")
    (tmp_path / "password").write_text("first")
    service = serve(broker=idle_broker, mqtt='username = "mill"\npassword_file = "password"')
    (tmp_path / "password").write_text("second")
    assert changed(reload(service)) == {"mqtt": []}
    assert service.ready() and service.metric("mqtt_disconnects_total") == 0
    idle_broker.stop()
    wait_for(lambda: not service.ready(), "the loss of the broker")
    start_with("second")
    wait_for(service.ready, "the new password")
