"""Changing the configuration of a running service."""

import json
import shutil
import signal
import subprocess
from contextlib import ExitStack

import grpc
import pytest
from ahead_rig import HORIZON, KEYS, coming_json
from incident_rig import COOL, HOT, Hook, Plant, limited, states
from reload_rig import Load, at_gate, changed, edit, folder_of, make_gate, reload, small, uploading, wired
from rig import PATIENCE, TIDEMILL, Service, json_lines, reading, sample, tidemill, wait_for


def watch(service, model):
    stream = service.api.call("Watch", {"model": model})
    next(stream)
    return stream


def ending_of(stream):
    with pytest.raises(grpc.RpcError) as ended:
        list(stream)
    return ended.value.code().name, ended.value.details()


def names(service):
    return [model["name"] for model in service.ask("status")["models"]]


def test_under_load_no_sample_is_lost_and_other_models_go_on(serve, broker):
    service = serve(wired("m", "horizon = 2") + wired("steady") + small("old"), broker)
    client = broker.client("out/#", "moved/#")
    watches = {name: watch(service, name) for name in ("m", "steady", "old")}
    with ExitStack() as running:
        load, steady = Load(service, client, "m"), Load(service, client, "steady")
        running.callback(load.stop), running.callback(steady.stop)
        load.advance()

        def reload_slowly(gate, code):
            make_gate(folder_of(service, gate))
            edit(service, "", small(gate))
            with service.spawn("reload", "--json") as reloading:
                with at_gate(folder_of(service, gate)):
                    load.advance("mqtt", "stream")
                    steady.advance()
                    assert service.ready() and service.count(model="m") is None
                report = json.loads(reloading.communicate(timeout=PATIENCE)[0])
            assert reloading.returncode == code, report
            load.advance()
            return report

        edit(service, "horizon = 2", "horizon = 5\nquantiles = [0.5]")
        edit(service, small("old"), "")
        assert changed(reload_slowly("x", 0)) == {
            "models.m": ["horizon", "quantiles"],
            "models.x": [],
            "models.old": [],
        }

        # This one fails at its last model, whose only checkpoint has a sound header.
        good = service.config.read_text()
        folder_of(service, "z").mkdir()
        whole = (service.config.parent / service.ask("checkpoint", "--model", "m")["path"]).read_bytes()
        (folder_of(service, "z") / "checkpoint-00000001").write_bytes(whole[:-100])
        edit(service, "horizon = 5", "horizon = 7")
        edit(service, "", small("z", "horizon = 5"))
        assert "damaged" in reload_slowly("y", 1)["problem"]
        assert names(service) == ["m", "steady", "x"]

        service.config.write_text(good.replace("out/steady", "moved/steady"))
        assert changed(reload(service)) == {"models.steady": ["output.topic"]}
        steady.advance()

    for each in (load, steady):
        total = sum(each.sent.values())
        wait_for(lambda: service.count(model=each.model) == total, "every sample")  # noqa: B023
        outcomes = [result.outcome for batch in each.batches for result in batch.results]
        assert outcomes == [1] * (each.sent["stream"] + each.sent["unary"])
        assert [answer["outcome"] for answer in each.answers] == ["accepted"] * each.sent["http"]
    assert {len(answer["forecast"]["b"]["value"]) for answer in load.answers} == {2, 5}
    assert service.count("duplicate") == service.count("late") == service.metric("mqtt_disconnects_total") == 0
    shapes = {
        (batch.schema.horizon, len(batch.results[0].forecast), len(batch.results[0].quantiles))
        for batch in load.batches
    }
    assert shapes == {(2, 4, 0), (5, 10, 10)}
    published = client.take(load.sent["mqtt"] + steady.sent["mqtt"])
    for each in (load, steady):
        times = [result["time"] for result in published if result["model"] == each.model]
        assert times == sorted(set(times)) and len(times) == each.sent["mqtt"]
    assert {result["topic"] for result in published} == {"out/m/mqtt", "out/steady/mqtt", "moved/steady/mqtt"}

    assert ending_of(watches["m"]) == ("UNAVAILABLE", 'model "m" was changed by a reload; watch it again')
    assert ending_of(watches["old"]) == ("NOT_FOUND", 'model "old" was removed by a reload')
    seen = 0
    while seen < sum(steady.sent.values()):
        seen += len(next(watches["steady"]).batch.results)
    watches["steady"].cancel()


def test_a_crash_in_a_reload_loses_no_message_that_was_acknowledged(serve, broker):
    service, client = serve(wired("m", qos=1), broker), broker.client("out/#")
    make_gate(folder_of(service, "z"))
    edit(service, "", "horizon = 2\n" + small("z"))
    service.process.send_signal(signal.SIGHUP)
    with at_gate(folder_of(service, "z")):
        for step in range(20):
            client.publish("m/d", reading(step))
        wait_for(lambda: service.metric("mqtt_received_total") == 20, "the messages")
        service.kill()
    service = serve(wired("m", qos=1), broker)
    assert [each["outcome"] for each in client.take(20)] == ["accepted"] * 20
    assert service.count() == 20 and not (folder_of(service, "m") / "held-messages").exists()


@pytest.mark.parametrize("server", ["", "journal = false"])
def test_a_renamed_model_gets_all_that_came_meanwhile_though_its_queue_is_short(serve, broker, server):
    model = wired("m", 'batch = { max_queued = 16, max_size = 8, overload = "drop" }', qos=1)
    service, client = serve(model, broker, server=server), broker.client("out/#")
    make_gate(folder_of(service, "z"))
    edit(service, "[models.m]", "[models.z]")
    with service.spawn("reload") as reloading:
        with at_gate(folder_of(service, "z")):
            for step in range(100):
                client.publish("m/d", reading(step))
            wait_for(lambda: service.metric("mqtt_received_total") == 100, "the messages")
        assert reloading.wait(PATIENCE) == 0
    assert [(each["model"], each["outcome"]) for each in client.take(100)] == [("z", "accepted")] * 100


@pytest.mark.parametrize(
    ("edits", "reader"),
    [
        ([(wired("a", qos=1), ""), ('"b/{device}"', '"a/{device}"')], "b"),
        ([('"a/{device}"', '"new/{device}"'), ("out/b", "out/moved")], None),
    ],
    ids=["b takes over a's topic", "a leaves its topic only when nothing else can fail"],
)
def test_no_message_is_lost_while_a_reload_waits_for_a_busy_model(serve, broker, edits, reader):
    service, client = serve(wired("a", qos=1) + wired("b", qos=1), broker), broker.client("out/#")
    for old, new in edits:
        edit(service, old, new)
    with ExitStack() as waiting:
        with uploading(service, "b"):
            reloading = waiting.enter_context(service.spawn("reload"))
            wait_for(lambda: service.count(model="b") is None, "the reload to wait")
            for step in range(10):
                client.publish("a/d", reading(step))
            wait_for(lambda: service.metric("mqtt_received_total") == 10, "the messages")
        assert reloading.wait(PATIENCE) == 0
    if reader:
        assert [(each["model"], each["outcome"]) for each in client.take(10)] == [(reader, "accepted")] * 10


def test_a_model_with_a_new_output_answers_while_another_is_opened(serve):
    service = serve(small("m"))
    make_gate(folder_of(service, "z"))
    edit(service, "", 'output = { metric_devices = ["d"] }\n' + small("z"))
    with service.spawn("reload") as reloading:
        with at_gate(folder_of(service, "z")):
            assert service.api.ingest([sample(0)], model="m")[0].outcome == 1
        assert "[models.m] output.metric_devices: changed" in reloading.communicate(timeout=PATIENCE)[0]


def test_retained_values_known_ahead_reach_a_new_model_and_a_new_name(serve, broker):
    def model(name):
        return f'[models.{name}]\n{KEYS}source = {{ ahead_topic = "prices", time = "time" }}\n'

    def taken():
        return [each["known_ahead"]["taken"] for each in service.ask("status")["models"]]

    service = serve(model("m"), broker)
    broker.client().publish("prices", json.dumps([row | {"wind": 2} for row in coming_json(1)]), retain=True)
    wait_for(lambda: taken() == [HORIZON], "the prices")
    edit(service, "", model("n"))
    reload(service)
    wait_for(lambda: taken() == [HORIZON, HORIZON], "the prices for the new model")
    edit(service, '"temp"', '"wind"')
    reload(service)
    wait_for(lambda: taken() == [2 * HORIZON, HORIZON], "the wind")


@pytest.mark.parametrize("first", ["nothing", "results"])
def test_topics_come_move_and_go_on_the_connections_that_stand(serve, broker, first):
    service = serve(small("m", 'output = { alert_topic = "alerts/{device}" }' if first == "results" else ""), broker)
    client = broker.client("out/#")
    edit(service, "", wired("n"))
    assert "does not name its model" in reload(service)["warnings"][0]
    client.publish("n/d", reading(0))
    assert client.take(1)[0]["outcome"] == "accepted"

    edit(service, '"n/{device}"', '"elsewhere/{device}"')
    reload(service)
    client.publish("n/d", reading(1))
    client.publish("elsewhere/d", reading(2))
    assert client.take(1)[0]["inputs"]["a"] == pytest.approx(reading(2)["a"])
    wait_for(lambda: service.metric("mqtt_received_total") == 2, "the count of messages")
    assert service.metric("mqtt_ignored_total") == service.metric("mqtt_disconnects_total") == 0

    # What a removed model has learnt is there when it comes back.
    whole = service.config.read_text()
    service.config.write_text(whole[: whole.index("[models.n]")])
    assert "[models.n]: removed" in service.run("reload").stdout and names(service) == ["m"]
    service.config.write_text(whole)
    assert "[models.n]: added, from its checkpoint" in service.run("reload").stdout
    assert service.count(model="n") == 2


def test_a_wrong_file_changes_nothing_and_says_why(serve):
    service = serve(small("m"), server='max_memory = "260MiB"\nkeep_days = 3')
    service.api.ingest([sample(0)])
    stream, good = watch(service, "m"), service.config.read_text()
    assert service.metric("last_reload_successful") == 1
    token = '[tokens.t]\nfile = "absent"\nroles = "admin"\n'
    cases = [
        ("inputs", "imputs", 2, 'unknown key "imputs"'),
        ("hidden = 8", "hidden = 16", 2, 'cannot keep what it has learnt: network.hidden was "8" and is now "16"'),
        ("", token, 2, 'cannot read "absent"'),
        ("", '[sinks.s]\ntype = "webhook"\nurl_file = "absent"\n', 2, 'cannot read "absent"'),
        ("", "".join(small(f"n{number}") for number in range(6)), 2, "max_memory is"),
        (
            "keep_days = 3",
            "keep_days = 4\njournal = false",
            1,
            "restart is needed for `journal`, `keep_days` under [server]",
        ),
        ("", '[mqtt]\nurl = "tcp://127.0.0.1:1"\n', 1, "restart is needed for adding or removing [mqtt]"),
    ]
    for old, new, code, cause in cases:
        service.config.write_text(good + "horizon = 3\n" + small("extra"))
        edit(service, old, new)
        assert cause in service.run("reload", code=code).stderr
    service.config.unlink()
    service.process.send_signal(signal.SIGHUP)
    wait_for(lambda: f"did not reload {service.config}: cannot read" in service.log(), "the refusal")
    assert service.metric("last_reload_successful") == 0
    assert service.metric("reloads_total", outcome="refused") == len(cases) + 1
    service.api.ingest([sample(1)])
    assert len(next(stream).batch.results[0].forecast) == 2
    stream.cancel()

    service.config.write_text(good.replace("keep_days = 3", "max_streams = 1024 # as ever"))
    assert service.run("reload").stdout == "Reloaded; nothing differed.\n"
    assert service.metric("last_reload_successful") == 1


def test_a_new_model_takes_its_memory_from_the_room_of_the_others(serve):
    service = serve(small("m"), server='max_memory = "260MiB"')

    def room():
        return service.api.call("GetStatus", {"model": "m"}).models[0].memory.room_for_devices

    def outcomes(first, count):
        batches = (
            [sample(0, f"d{n}") for n in range(at, min(at + 500, first + count))]
            for at in range(first, first + count, 500)
        )
        return [result.outcome for batch in batches for result in service.api.ingest(batch, model="m")]

    alone = room()
    edit(service, "", small("n"))
    reload(service)
    shared = room()
    assert 0 < shared < alone / 2
    checkpoint = service.ask("checkpoint", "--model", "m")["id"]
    service.run("rollback", str(checkpoint), "--model", "m")
    assert outcomes(0, shared + 3).count(1) == shared

    edit(service, small("n"), "")
    reload(service)
    assert outcomes(shared + 3, 3) == [1] * 3
    edit(service, "", small("n"))
    assert f"model m has {shared + 3} devices, and max_memory would leave" in reload(service, code=2)["problem"]


def test_incidents_stay_and_follow_new_limits_and_sinks(serve):
    with Hook() as first, Hook() as second:
        service, plant = serve(first.sink() + limited()), Plant()
        plant.send(service, HOT, "hot")
        first.wait_for(("hot", "open"))
        service.run("silence", "quiet", "--for", "1h")

        edit(service, "max = 90", "max = 50")
        assert changed(reload(service)) == {"models.m": ["alerts.limits.a.max"]}
        plant.send(service, 60, "warm", "quiet")
        first.wait_for(("hot", "open"), ("warm", "open"))
        assert states(service) == [("hot", "open"), ("warm", "open"), ("quiet", "open")]

        # What waits for a sink goes to its new address, and the model is left running.
        first.answer, stream = (lambda _: 503), watch(service, "m")
        plant.send(service, COOL, "hot")
        wait_for(lambda: service.metric("incident_delivery_failures_total"), "a failure")
        edit(service, first.url, second.url)
        assert changed(reload(service)) == {"sinks.hook": ["url"]}
        second.wait_for(("hot", "resolved"))

        first.answer = lambda _: 200
        edit(service, second.sink(), first.sink("other"))
        assert changed(reload(service)) == {"sinks.other": [], "sinks.hook": []}
        plant.send(service, HOT, "new")
        wait_for(lambda: first.story()[-1] == ("new", "open"), "the new sink")
        assert second.story() == [("hot", "resolved")] and not stream.done()
        stream.cancel()


@pytest.mark.parametrize("form", ["jsonl", "csv"])
def test_send_follows_a_new_horizon_or_says_that_its_table_cannot(serve, tmp_path, form):
    output = tmp_path / f"results.{form}"
    service = serve(small("m", 'horizon = 3\nsource = { time = "time" }'))
    command = [TIDEMILL, "send", "-", "--config", service.config, "--server", service.grpc, "--output", output]
    rows = [json.dumps(reading(step)) + "\n" for step in range(1500)]  # more than one read of a pipe takes
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as send:
        send.stdin.write("".join(rows[:-5]))
        send.stdin.flush()
        wait_for(lambda: service.count() or send.poll() is not None, "the first rows")
        edit(service, "horizon = 3", "horizon = 2")
        reload(service)
        errors = send.communicate("".join(rows[-5:]), timeout=PATIENCE)[1]
    assert service.count() == len(rows), errors
    if form == "csv":
        assert send.returncode == 1 and "a reload changed the results' columns" in errors
    else:
        steps = [len(each["forecast"]["b"]["value"]) for each in json_lines(output.read_text())]
        assert send.returncode == 0 and (len(steps), steps[0], steps[-1]) == (len(rows), 3, 2)


def test_sighup_during_the_start_waits_for_its_end(tmp_path):
    make_gate(tmp_path / "tidemill-data/models/m")
    service = Service(tmp_path, small("m"))
    try:
        with at_gate(folder_of(service, "m")):
            edit(service, "", small("n"))
            service.process.send_signal(signal.SIGHUP)
        service.wait_until_listening()
        wait_for(lambda: f"reloaded {service.config}" in service.log(), "the reload")
        assert "[models.n]: added" in service.log() and names(service) == ["m", "n"]
    finally:
        service.stop()


def test_check_says_what_would_happen_and_does_none_of_it(serve, tmp_path):
    service = serve(small("m") + small("old"), server="keep_days = 3")
    service.api.ingest([sample(0), sample(1)], model="m")
    service.run("checkpoint", "--model", "m")
    good = service.config.read_text().replace(small("old"), small("new"))

    def check(text, *flags, code=0):
        (tmp_path / "next.toml").write_text(text)
        done = tidemill(
            "check", "--config", "next.toml", *(flags or ("--server", service.grpc)), code=code, cwd=tmp_path
        )
        return done.stdout + done.stderr

    assert check(good.replace("[models.m]", "[models.m]\nhorizon = 9")).splitlines() == [
        "Model m keeps what it has learnt: checkpoint 1 has 2 samples of 1 devices.",
        "Model new has no checkpoint.",
        "Model old is not in the file, and its stored state stays on disk.",
        "The service can start with next.toml.",
        "Compared with the running service:",
        "[models.m] horizon: opened again with what it has learnt, while its samples wait",
        "[models.new]: added",
        "[models.old]: removed, and its stored state stays on disk",
    ]
    assert "[server] keep_days: needs a restart" in check(good.replace("keep_days = 3", "keep_days = 4"), code=1)
    assert "running" not in check(good.replace("keep_days = 3", "keep_days = 4"), "--offline")
    assert "network.hidden was" in check(good.replace("hidden = 8", "hidden = 4"), "--offline", code=2)
    assert "next.toml, line" in check(good + "nonsense", code=2)
    assert '"absent"' in check(good + '[tokens.t]\nfile = "absent"\nroles = "read"\n', code=2)
    assert names(service) == ["m", "old"] and not folder_of(service, "new").exists()
    assert service.metric("reloads_total") == 0

    service.stop()
    service.killed = True
    shutil.rmtree(tmp_path / "tidemill-data")
    assert "It was not compared with a running service" in check(good)
    assert not (tmp_path / "tidemill-data").exists()
