"""Incidents on their way to a webhook, the real Alertmanager and Mosquitto."""

import base64
import re
import ssl
import subprocess
import time
from datetime import datetime

import pytest
from incident_rig import COOL, HOT, Alertmanager, Hook, Plant, limited, receiver, wait_until_delivered
from rig import FORECAST, ROOT, sample, tidemill, wait_for

ODD = 'a/b "c"\n\\{é}#'


def test_an_outage_and_a_kill_lose_nothing_and_keep_the_order(serve, plant, hook):
    hook.answer = lambda _: 503
    service = serve(hook.sink() + limited())
    readings = [(device, value) for value in (HOT, COOL) * 2 for device in (ODD, *"abcdefghijklmnopqrs")]
    plant.play(service, readings)
    wait_for(lambda: receiver(service)["failures"] > 1 and receiver(service)["waiting"] == 80, "retries")
    assert "80 waiting, 0 lost; FAILING: it answered with the status 503" in service.run("status").stdout
    assert service.metric("incident_waiting_seconds", receiver="hook") > 0
    service.run("checkpoint")
    service.kill()

    answers = iter([200, 200, 429, 200, 500, 502] * 4)
    hook.answer = lambda _: next(answers, 200)
    service = serve(hook.sink() + limited())
    wait_until_delivered(service, 80)
    expected = [(device, "open" if value == HOT else "resolved") for device, value in readings]
    assert [(each["device"], each["state"]) for each in hook.taken] == expected
    assert hook.requests[-1][1]["Content-Type"] == "application/json"
    assert service.metric("incident_records_delivered_total") == 80
    assert (receiver(service)["lost"], receiver(service)["failure"]) == (0, "")


@pytest.mark.parametrize(("status", "other"), [(413, "good"), (400, "good"), (403, "good"), (403, "bad")])
def test_a_record_that_is_refused_for_good_blocks_no_other(serve, plant, hook, status, other):
    hook.answer = lambda record: status if record["value"] == 666 else 200
    service = serve(hook.sink() + limited())
    plant.play(service, [("bad", 666), ("bad", COOL), (other, HOT), (other, COOL)])
    wait_until_delivered(service, 2)
    assert hook.story() == [(other, "open"), (other, "resolved")]
    assert service.metric("incident_records_lost_total") == 2
    assert "gives up delivering incident" in service.log()


@pytest.mark.parametrize("status", [400, 404])
def test_a_wrong_address_loses_nothing(serve, plant, hook, status):
    hook.answer = lambda _: status
    service = serve(hook.sink() + limited())
    plant.send(service, HOT, "one", "two")
    wait_for(lambda: receiver(service)["failures"] >= 5, "retries")
    hook.answer = lambda _: 200
    wait_until_delivered(service, 2)


def test_a_receiver_that_hangs_holds_up_neither_the_others_nor_a_stop(serve, plant, hook):
    with Hook() as dead:
        dead.answer = lambda _: None
        config = dead.sink("dead", 'timeout = "5m"') + hook.sink() + limited()
        service = serve(config)
        plant.send(service, HOT, "d")
        wait_for(lambda: dead.requests, "the request")
        plant.send(service, COOL, "d")
        hook.wait_for(("d", "open"), ("d", "resolved"))
        service.stop()  # within PATIENCE, and so long before the timeout
        service.killed = True
        dead.answer = lambda _: 200
        serve(config)
        dead.wait_for(("d", "open"), ("d", "resolved"))
    assert len(hook.taken) == 2


def test_a_new_sink_hears_of_what_is_open_and_only_of_its_models(serve, plant, hook):
    service = serve(limited())
    plant.play(service, [("over", HOT), ("over", COOL), ("d", HOT)])
    service.stop()
    service.killed = True
    service = serve(hook.sink(more='models = "m"') + limited() + limited("other"))
    hook.wait_for(("d", "open"))
    assert service.metric("incident_records_waiting", model="other") is None


def certify(folder, name, *flags):
    command = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN={name}".split()
    files = ["-keyout", f"{name}.key", "-out", f"{name}.crt"]
    subprocess.run([*command, *files, *flags], cwd=folder, check=True, capture_output=True)


def test_tls_checks_both_sides(serve, plant, tmp_path):
    signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE", "-addext"]
    certify(tmp_path, "ca")
    certify(tmp_path, "here", *signed, "subjectAltName=IP:127.0.0.1")
    certify(tmp_path, "elsewhere", *signed, "subjectAltName=DNS:hooks.example")

    def context(name):
        made = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tmp_path / "ca.crt")
        made.load_cert_chain(tmp_path / f"{name}.crt", tmp_path / f"{name}.key")
        made.verify_mode = ssl.CERT_REQUIRED
        return made

    ca, own = 'tls.ca = "ca.crt"\n', 'tls.certificate = "elsewhere.crt"\ntls.key = "elsewhere.key"\n'
    with Hook(context("here")) as hook, Hook(context("elsewhere")) as misnamed:
        sinks = hook.sink(more=ca + own) + hook.sink("anonymous", ca) + hook.sink("doubting", own)
        service = serve(sinks + misnamed.sink("misnamed", ca + own) + limited())
        plant.send(service, HOT, "d")
        wait_until_delivered(service, 1)
        for name in ("anonymous", "doubting", "misnamed"):
            wait_for(lambda name=name: receiver(service, name)["failure"], f"{name} to fail")
        assert "certificate" in receiver(service, "doubting")["failure"]
        assert (len(hook.requests), misnamed.requests) == (1, [])


def test_secrets_come_from_files_that_may_be_replaced(serve, plant, hook, other_hook, tmp_path, monkeypatch):
    monkeypatch.setenv("all_proxy", other_hook.url)
    for name, text in {
        "token": "first-secret\n",
        "password": "pass secret\r\n",
        "url": f"{hook.url}?key=secret\n",
    }.items():
        (tmp_path / name).write_text(text)
    hook.answer = lambda _: 401
    sinks = hook.sink(more='token_file = "token"') + hook.sink("basic", 'username = "me"\npassword_file = "password"')
    sinks += '[sinks.keyed]\ntype = "webhook"\nurl_file = "url"\n'
    sinks += f'[sinks.proxied]\ntype = "webhook"\nurl = "{other_hook.url}"\nproxy = "{hook.url}"\n'
    service = serve(sinks + limited())
    plant.send(service, HOT, "d")

    def seen():
        return {(path, headers["Authorization"]) for path, headers in list(hook.requests)}

    basic = "Basic " + base64.b64encode(b"me:pass secret").decode()
    wanted = {
        ("/in", "Bearer first-secret"),
        ("/in", basic),
        ("/in?key=secret", None),
        (other_hook.url, None),
    }
    wait_for(lambda: seen() == wanted, "a request of each sink")
    (tmp_path / "token").write_text("second-secret")
    wait_for(lambda: ("/in", "Bearer second-secret") in seen(), "the new token")
    assert other_hook.requests == []
    assert "secret" not in (service.log() + service.run("status").stdout).replace(tmp_path.name, "")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ('url = "http://HOOK"', "type: is required"),
        ('type = "webhook"', "url: is required"),
        ('type = "webhook"\nurl = "ftp://HOOK"', "must begin with http"),
        ('type = "webhook"\nurl = "http://me:secret@HOOK"', "must not hold a user name"),
        ('type = "webhook"\nurl = "http://HOOK:secret"', "its URL is not"),
        ('type = "webhook"\nurl_file = "lines"', "its URL is not"),
        ('type = "webhook"\nurl = "http://HOOK"\ntls.ca = "lines"', "https://"),
        ('type = "webhook"\nurl = "https://HOOK"\ntls.ca = "lines"', "in PEM"),
        ('type = "webhook"\nurl = "http://HOOK"\ntoken_file = "absent"', 'cannot read "absent"'),
        ('type = "webhook"\nurl = "http://HOOK"\ntoken_file = "lines"', "on one line"),
        ('type = "webhook"\nurl = "http://HOOK"\nmodels = "x"', 'no model "x"'),
        ('type = "webhook"\nurl = "http://HOOK"\nlabels.a = "b"', "is only for"),
        ('type = "alertmanager"\nurl = "http://HOOK"\nlabels.a-b = "c"', "a label's name"),
        ('type = "alertmanager"\nurl = "http://HOOK"\nlabels.device = "c"', "sets for itself"),
    ],
)
def test_a_sink_that_cannot_work_is_refused_at_the_start(hook, tmp_path, keys, words):
    keys = keys.replace("HOOK", f"127.0.0.1:{hook.server.server_port}")
    (tmp_path / "lines").write_text("secret\nX-More: 1\n")
    server = '[server]\ngrpc = "127.0.0.1:0"\nhttp = "127.0.0.1:0"\n'
    (tmp_path / "c.toml").write_text(f"{server}[sinks.s]\n{keys}\n{limited()}")
    said = tidemill("serve", "--config", "c.toml", cwd=tmp_path, code=2).stderr
    assert words in said and "secret" not in said


def test_the_manuals_configuration_is_sound(tmp_path):
    [config] = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/how-to/incident-delivery.md").read_text(), re.S)
    (tmp_path / "c.toml").write_text(config)
    (tmp_path / "one.csv").write_text("temp,pressure\n1,2\n")
    tidemill("decode", "one.csv", "--config", "c.toml", cwd=tmp_path)


def test_alertmanager_pages_and_resolves_whatever_the_samples_times(serve, hook, tmp_path):
    def paged():
        return {(each["commonLabels"]["device"], each["status"]) for each in list(hook.taken)}

    past, future = Plant(), Plant(start=4_000_000_000)
    with Alertmanager(tmp_path, hook) as alertmanager:
        sink = f'[sinks.am]\ntype = "alertmanager"\nurl = "{alertmanager.url}/"\nresend_interval = "300ms"\n'
        service = serve(sink + 'labels = { severity = "page" }\n' + limited())
        began = time.time()
        past.send(service, HOT, ODD, "lasting")
        past.play(service, [("brief", HOT), ("brief", COOL)])
        future.send(service, HOT, "future")
        wait_for(lambda: receiver(service, "am")["failure"], "a failure")
        alertmanager.start()
        wait_until_delivered(service, 5, "am")
        firing = alertmanager.firing()
        assert firing.keys() == {ODD, "lasting", "future"}
        labels, notes = firing[ODD]["labels"], firing[ODD]["annotations"]
        assert [labels[key] for key in ("alertname", "severity", "model", "kind", "input")] == [
            *("TidemillIncident", "page", "m", "limit", "a")
        ]
        assert (notes["value"], notes["time"]) == ("95", "2023-11-14T22:14:20Z") and notes["summary"]
        for alert in firing.values():
            assert began - 1 < datetime.fromisoformat(alert["startsAt"]).timestamp() <= time.time()
        wait_for(lambda: paged() >= {(ODD, "firing"), ("future", "firing")}, "the pages")

        past.send(service, COOL, ODD)
        future.send(service, COOL, "future")
        wait_for(lambda: paged() >= {(ODD, "resolved"), ("future", "resolved")}, "the all-clear")
        alertmanager.kill()
        alertmanager.start()
        assert wait_for(alertmanager.firing, "open incidents to be sent again").keys() == {"lasting"}


def test_the_topic_gets_what_opened_while_the_broker_was_away(serve, plant, idle_broker):
    config = limited(more='output = { incident_topic = "incidents/{device}", qos = 0 }\n')
    service = serve(config, idle_broker, ready=False)
    plant.play(service, [("a/b", HOT), ("a/b", COOL), ("c", HOT)])
    service.run("checkpoint")
    service.kill()
    pager = idle_broker.start().client("incidents/#")
    service = serve(config, idle_broker)
    wait_until_delivered(service, 3, "mqtt")
    assert {message.qos for message in list(pager.inbox.queue)} <= {1}
    assert [(each["topic"], each["state"]) for each in pager.take(3)] == [
        *[("incidents/a%2Fb", "open"), ("incidents/a%2Fb", "resolved"), ("incidents/c", "open")]
    ]


def raise_alert(service, device):
    jump = sample(600, device) | {"values": [1e4, 1e4]}
    results = service.api.ingest([sample(step, device) for step in range(600)] + [jump])
    assert results[-1].alert
    return sum(result.alert for result in results)


@pytest.mark.parametrize("how", ["kill", "stop"])
def test_an_alert_that_a_restart_loses_is_counted_and_logged(serve, idle_broker, how):
    service = serve(FORECAST, idle_broker, ready=False)
    alerts = raise_alert(service, "first")
    service.run("checkpoint")
    getattr(service, how)()
    service.killed = True
    service = serve(FORECAST, idle_broker.start())
    assert service.metric("alerts_lost_total") == alerts
    assert f"has lost {alerts} alerts" in service.log()

    listener = idle_broker.client("alert/#")
    listener.take(raise_alert(service, "second"))
    service.stop()
    service.killed = True
    service = serve(FORECAST, idle_broker)
    assert service.model()["alerts_lost"] == alerts
    assert "has lost" not in service.log()
