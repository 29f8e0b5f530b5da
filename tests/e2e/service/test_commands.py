"""The commands that talk to a service."""

import json
import re

import pytest
from rig import FORECAST, LABELLED, PATIENCE, ROOT, free_port, json_lines, tidemill, wait_for, wave

COMMANDS = ["serve", "send", "predict", "watch", "status", "profile", "label", "pause", "resume", "reset", "simulate"]
COMMANDS += ["checkpoint", "checkpoints", "rollback", "load"]
COMMANDS += ["devices", "forecasts", "sum", "inspect", "delete-device"]
COMMANDS += ["incidents", "acknowledge", "mark-false", "silence", "silences", "unsilence"]


def csv_file(folder, steps, name="rows.csv"):
    rows = (f"{step},{1_700_000_000 + 60 * step},{wave(step)[0]},{wave(step)[1]}\n" for step in steps)
    (folder / name).write_text("id,time,a,b\n" + "".join(rows))
    return folder / name


def send(service, path, *flags):
    return json_lines(service.run("send", path, "--config", service.config, *flags).stdout)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_and_the_manual_has_every_flag(command):
    text = tidemill(command, "--help").stdout
    assert f"Example:\n  tidemill {command}" in text
    manual = (ROOT / "docs/reference/commands.md").read_text()
    assert [flag for flag in re.findall(r"^  (--[\w-]+)", text, re.M) if f"`{flag}" not in manual] == []


def test_wrong_calls_exit_with_2_and_other_failures_with_1(serve):
    address = f"127.0.0.1:{free_port()}"
    assert f"the service at {address} is unavailable" in tidemill("status", "--server", address, code=1).stderr
    service = serve(FORECAST + LABELLED)
    for args, code, words in [
        (["predict", "--model", "m", "--device", b"\xff"], 2, "is not UTF-8"),
        (["predict", "--model", "m", "--device", "nobody"], 1, "nobody"),
        (["predict", "--model", "x"], 1, 'no model "x"'),
        (["pause"], 2, "name a model"),
        (["simulate"], 2, "--model"),
        (["simulate", "--model", "m", "--via", "mqtt"], 2, "without [mqtt]"),
        (["simulate", "--rate", "nan"], 2, "--rate"),
        (["simulate", "--prefix", "a/#"], 2, "--prefix"),
        (["label", "--model", "m", "--class", "ok"], 2, "takes no labels"),
        (["label", "--model", "state", "--class", "fire"], 2, "fire"),
        (["label", "--model", "life", "--value", "3"], 2, "NAME=NUMBER"),
    ]:
        assert words in service.run(*args, code=code).stderr


def test_send_gives_what_replay_gives(serve, tmp_path):
    service, path = serve(FORECAST + "[models.m.training]\nshed = false\n"), csv_file(tmp_path, range(700))
    lines = path.read_text().splitlines()
    lines[300] = "x,not a time,1,2"
    path.write_text("\n".join(lines))
    sent, replayed = send(service, path), json_lines(tidemill("replay", path, "--config", service.config).stdout)
    assert [r["outcome"] for r in sent] == ["accepted"] * 299 + ["rejected"] + ["accepted"] * 400
    assert sent[299]["reason"] == replayed[299]["reason"]
    assert sent[:299] == replayed[:299] and sent[300:] == replayed[300:]
    assert {r["outcome"] for r in send(service, csv_file(tmp_path, [698, 699]), "--rate", "50")} == {"duplicate"}


def test_send_refuses_before_anything_is_learnt(serve, tmp_path):
    service, good = serve(), csv_file(tmp_path, range(5))
    (tmp_path / "short.csv").write_text("id,time,a\n1,1700000000,2\n")
    assert '"b"' in service.run("send", good, tmp_path / "short.csv", "--config", service.config, code=1).stderr
    assert "overwrite" in service.run("send", good, "--config", service.config, "--output", good, code=2).stderr
    assert service.count() == 0 and len(good.read_text().splitlines()) == 6


def test_predict_and_watch(serve, tmp_path):
    service = serve()
    watchers = [service.spawn("watch", "--count", "40", *flags) for flags in (["--json"], [])]
    assert [watcher.stderr.readline() for watcher in watchers] == ["watching m\n"] * 2
    results = send(service, csv_file(tmp_path, range(40)))
    as_json, readable = (watcher.communicate(timeout=PATIENCE)[0] for watcher in watchers)
    assert json_lines(as_json) == results
    assert re.fullmatch(r"2023-\S+  default  loss \S+.*next: a=\S+ b=\S+", readable.splitlines()[-1])

    assert service.ask("predict") == results[-1]
    assert f"{results[-1]['forecast']['a']['value'][0]:.7g}" in service.run("predict").stdout
    other = service.ask("predict", "--history", csv_file(tmp_path, range(100, 5200)), "--config", service.config)
    assert other["inputs"]["a"] == wave(5199)[0]
    assert service.count() == 40


def test_a_device_name_cannot_steer_the_terminal(serve):
    service, name = serve(), "a\x1b[2J\nb"
    service.api.ingest([{"device": name, "values": [1, 2]}])
    assert "\x1b" not in service.run("predict", "--device", name).stdout
    assert service.ask("predict", "--device", name)["device"] == name


def test_status_pause_resume_and_reset(serve, tmp_path):
    service = serve()

    def model():
        return service.ask("status")["models"][0]

    assert model()["recent"]["loss"] is None
    service.run("pause")
    send(service, csv_file(tmp_path, range(400)))
    paused = model()
    assert (paused["name"], paused["samples"], paused["devices"], paused["steps"]) == ("m", 400, 1, 0)
    assert paused["training"] is False and paused["schema"]["task"] == "forecast"
    assert re.search(r"m on cpu.*training paused\n(.*\n){2}  samples +400 accepted", service.run("status").stdout)

    service.run("resume")
    send(service, csv_file(tmp_path, range(400, 800)))
    assert model()["steps"] > 0 and model()["training"] is True

    service.run("reset", "--device", "default")
    service.run("predict", code=1)
    assert send(service, csv_file(tmp_path, [0]))[0]["outcome"] == "accepted"  # no longer late


def test_label_by_flags_and_from_a_file(serve, tmp_path):
    service = serve(LABELLED)
    send(service, csv_file(tmp_path, range(6)), "--model", "state")
    label = ["label", "--model", "state"]
    assert service.run(*label, "--id", "0", "--class", "ok").stdout == "default 0: matched, 1 sample\n"
    assert service.ask(*label, "--time", "2023-11-14T22:15:30Z", "--class", "leak")["samples"] == 2

    (tmp_path / "labels.csv").write_text("id,fault\n3,ok\n4,fire\n77,ok\n5,leak\n")
    done = service.run(*label, tmp_path / "labels.csv", "--config", service.config, "--json", code=1)
    assert [a["outcome"] for a in json_lines(done.stdout)] == ["matched", "rejected", "unknown", "matched"]
    assert "2 of 4 labels did not match" in done.stderr

    service.api.ingest([{"id": "s", "values": [1, 2], "categories": ["x"]}], model="life", category_columns=["mode"])
    assert service.ask("label", "--model", "life", "--id", "s", "--value", "wear=0.5")["outcome"] == "matched"


@pytest.mark.parametrize("model", ["m", "state", "life"])
def test_the_fleet_can_be_learnt(serve, model):
    service = serve(FORECAST + LABELLED + f"[models.{model}.training]\nshed = false\nrehearsal = 4\n")
    while service.count() < 20_000:
        report = service.ask("simulate", "--model", model, "--devices", "10", "--rate", "1e6", "--seconds", "0.02")
        assert report["accepted"] == report["answered"] > 0
    assert service.metric("error_ratio", model=model) < 0.5


def test_two_fleets_run_together_over_mqtt_and_grpc(serve, broker):
    service = serve(broker=broker)
    common = ["simulate", "--devices", "7", "--seconds", "0.5", "--json"]
    fleets = [
        service.spawn(*common, "--prefix", "a", "--via", "mqtt", "--rate", "400"),
        service.spawn(*common, "--prefix", "b", "--via", "mqtt", "--qos", "1", "--config", service.config),
        service.spawn(*common, "--prefix", "c", "--in-flight", "64"),
    ]
    outputs = [fleet.communicate(timeout=PATIENCE) for fleet in fleets]
    assert [fleet.returncode for fleet in fleets] == [0, 0, 0], outputs
    reports = [json.loads(out) for out, _ in outputs]
    assert reports[0]["sent"] == 200
    for report in reports:
        assert report["sent"] == report["answered"] == report["accepted"]
        assert 0 < report["latency_p50_ms"] <= report["latency_p99_ms"] <= report["latency_max_ms"]
    assert (service.count(), service.metric("devices")) == (sum(report["sent"] for report in reports), 21)


def test_profile_tells_an_idle_model_from_a_busy_one(serve):
    service = serve(FORECAST + "[models.m.network]\nhidden = 256\n[models.m.training]\nshed = false\n")
    assert "Bottleneck: input. No samples arrived" in service.run("profile", "--seconds", "0.1").stdout
    fleet = service.spawn(
        "simulate", "--seconds", str(PATIENCE), "--devices", "2", "--batch", "8", "--in-flight", "512"
    )
    try:
        wait_for(lambda: service.metric("train_steps_total"), "training to start")
        # A short look may fall within one batch of a slow machine.
        found = wait_for(lambda: (p := service.ask("profile", "--seconds", "1"))["bottleneck"] != "input" and p, "load")
    finally:
        fleet.kill()
        fleet.communicate()
    assert found["bottleneck"] == "compute" and "`hidden`" in found["advice"]
    assert 0 <= found["serial_share"] <= 1 and found["threads"] == service.metric("threads") >= 1


def test_status_and_profile_cover_every_model_of_a_configuration(serve):
    service = serve(LABELLED)
    config = ("--config", service.config)
    assert [model["name"] for model in service.ask("status", *config)["models"]] == ["state", "life"]
    assert [model["name"] for model in service.ask("status", *config, "--model", "life")["models"]] == ["life"]
    assert len(service.run("profile", *config, "--seconds", "0.1", "--json").stdout.splitlines()) == 2
    assert "--model" in service.run("pause", *config, code=2).stderr
