"""kill -9 and damaged files. Without shedding a service computes what replay does, so "nothing lost and nothing learnt
twice" can be checked to the bit."""

import random
import signal
import time

import grpc
import pytest
from rig import FORECAST, Service, json_lines, reading, sample, tidemill, wait_for

EXACT = FORECAST + "[models.m.network]\nhidden = 8\n[models.m.training]\nshed = false\n"
OFTEN = 'checkpoint_interval = "20ms"'


def replayed(folder, count):
    """The forecast after `count` readings, from a run that nothing disturbed."""
    rows = "".join("{time},{0},{a!r},{b!r}\n".format(i, **reading(i)) for i in range(count))
    (folder / "rows.csv").write_text("time,id,a,b\n" + rows)
    (folder / "replay.toml").write_text(EXACT)
    return json_lines(tidemill("replay", "rows.csv", "--config", "replay.toml", cwd=folder).stdout)[-1]["forecast"]


def latest(service):
    return service.ask("predict", "--device", "default")["forecast"]


def send(service, first, last):
    return service.api.ingest([sample(i, "default") for i in range(first, last)])


def model_folder(tmp_path):
    return tmp_path / "tidemill-data/models/m"


@pytest.mark.parametrize("seed", [1, 2])
def test_what_grpc_answered_survives_and_what_is_sent_again_counts_once(serve, tmp_path, seed):
    rng, answered, total = random.Random(seed), 0, 3000
    for _ in range(5):
        service = serve(EXACT, server=OFTEN)
        assert service.model()["samples"] >= answered
        batches = [[sample(i, "default") for i in range(at, at + 10)] for at in range(answered, total, 10)]
        stream = service.api.call("IngestStream", ({"batch": {"columns": ["a", "b"], "samples": b}} for b in batches))
        fatal = rng.randrange(1, 40)
        try:
            for number, response in enumerate(stream):
                answered += len(response.batch.results)
                if number == fatal:
                    service.kill()
        except grpc.RpcError:
            assert service.killed
        service.stop()
    service = serve(EXACT)
    send(service, answered, total)
    model = service.model()
    assert (model["samples"], model["received"]) == (total, sum(model["outcomes"].values()))
    assert latest(service) == replayed(tmp_path, total)


@pytest.mark.parametrize("version", ["3.1.1", "5"])
def test_what_the_broker_delivered_or_kept_counts_once(serve, broker, tmp_path, version):
    rng, client = random.Random(3), broker.client()
    start = lambda: serve(EXACT, broker, f'version = "{version}"', server=OFTEN)  # noqa: E731
    for first in range(0, 2400, 600):
        service, mark = start(), first + rng.randrange(300)
        sent = [client.publish("in/default", reading(i)) for i in range(first, first + 600)]
        while service.count() < mark:
            pass
        service.kill()
        sent[-1].wait_for_publish()
    service = start()
    wait_for(lambda: service.count() >= 2400, "the rest")
    assert (service.count(), service.count("late"), latest(service)) == (2400, 0, replayed(tmp_path, 2400))


def test_a_stop_while_the_connection_is_being_made_acknowledges_nothing(serve, broker):
    service, client = serve(broker=broker), broker.client()
    total = service.ask("simulate", "--seconds", "0.2")["accepted"] + 500  # a journal that takes a while to drain
    service.kill()
    for step in range(500):
        last = client.publish("in/d", reading(step))
    last.wait_for_publish()
    broker.process.send_signal(signal.SIGSTOP)
    try:
        service = serve(broker=broker, ready=False)
        time.sleep(0.1)
        service.process.terminate()
        time.sleep(0.3)
    finally:
        broker.process.send_signal(signal.SIGCONT)
    service.stop()
    service = serve(broker=broker)
    wait_for(lambda: service.count() == total, "what the broker kept")


def test_a_kill_during_a_checkpoint_or_a_recovery_loses_nothing(serve, tmp_path):
    total = 0
    while True:
        service, enough = serve(FORECAST), total + 60_000  # for a recovery of some seconds
        while total < enough:
            total += service.ask("simulate", "--devices", "10000", "--seconds", "0.4")["accepted"]
        asking = service.spawn("checkpoint")
        while asking.poll() is None and not list(model_folder(tmp_path).glob("checkpoint-*.tmp")):
            pass
        service.kill()
        asking.communicate()
        if list(model_folder(tmp_path).glob("checkpoint-*.tmp")):
            break  # or else the checkpoint was too quick this time
    rng = random.Random(4)
    for _ in range(3):
        service = serve(FORECAST, ready=False)
        assert service.get("/readyz") == (503, 'model "m" is recovering from its journal\n')
        time.sleep(rng.random() / 5)
        service.kill()
    service = serve(FORECAST + "[models.m.training]\nrehearsal = 1\n")
    assert service.count() == total
    wait_for(lambda: service.metric("checkpoints_total") == 1, "the checkpoint that ends a recovery")
    assert not list(model_folder(tmp_path).glob("*.tmp"))


def test_control_commands_are_journalled_and_results_not_published_twice(serve, broker):
    service, client = serve(broker=broker), broker.client("out/#")
    for device in ("kept", "forgotten"):
        client.publish(f"in/{device}", reading(0))
    client.take(2)
    service.run("reset", "--device", "forgotten")
    service.run("pause")
    service.kill()
    service = serve(broker=broker)
    assert (service.model()["devices"], service.model()["training"]) == (1, False)
    client.publish("in/marker", reading(0))
    assert client.take(1)[0]["device"] == "marker"


def harm(path, how, rng):
    data = bytearray(path.read_bytes())
    at = rng.randrange(len(data) // 4, len(data) * 3 // 4)
    data[at] ^= 0x10
    path.write_bytes(data if how == "flip" else data[:at])


@pytest.mark.parametrize("how", ["flip", "cut"])
@pytest.mark.parametrize("checkpoints", [1, 4])
def test_a_damaged_checkpoint_falls_back_with_the_journal(serve, tmp_path, how, checkpoints):
    service = serve(EXACT)
    for i in range(checkpoints):
        send(service, 100 * i, 100 * i + 100)
        newest = service.ask("checkpoint")["path"]
    total = 100 * checkpoints + 50
    send(service, total - 50, total)
    service.kill()
    harm(tmp_path / newest, how, random.Random(checkpoints))
    service = serve(EXACT)
    assert f"checkpoint-0000000{checkpoints} is damaged" in service.log()
    assert (service.count(), latest(service)) == (total, replayed(tmp_path, total))


@pytest.mark.parametrize("how", ["flip", "cut"])
def test_a_damaged_journal_gives_the_rest_and_says_what_it_lost(serve, tmp_path, how):
    service, began = serve(), time.monotonic()
    for first in range(0, 3000, 10):
        send(service, first, first + 10)
    service.run("resume")  # by which the last samples are known to have been answered
    service.kill()
    ticks = 1 + int(time.monotonic() - began)  # at most, of the records that look for silent devices
    harm(*model_folder(tmp_path).glob("journal-*/*.log"), how, random.Random(5))
    service = serve()
    lost = service.metric("journal_lost_total") - (how == "cut")
    assert 0 < lost < 250 and "has lost" in service.log()
    assert 2990 - 10 * lost <= service.count() <= 3000 - 10 * (lost - ticks)
    send(service, 3000, 3010)
    count = service.count()
    service.kill()
    assert serve().count() == count


def test_a_journal_is_read_by_name_after_the_inputs_change(serve):
    service = serve()
    send(service, 0, 5)
    service.kill()
    service = serve(FORECAST.replace('["a", "b"]', '["new", "b", "a"]').replace("in/", "other/"))
    wanted = reading(4)
    assert service.ask("predict")["inputs"] == {"new": None, "b": wanted["b"], "a": wanted["a"]}


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_another_network_is_refused_and_nothing_overwritten(serve, tmp_path, ending):
    service = serve()
    send(service, 0, 5)
    getattr(service, ending)()
    other = Service(tmp_path, FORECAST + "[models.m.network]\nhidden = 32\n")
    assert other.process.wait() == 2
    assert 'network.hidden was "64" and is now "32"' in other.log()
    assert serve().count() == 5


def test_two_processes_cannot_share_a_data_dir(serve, tmp_path):
    service = serve()
    (tmp_path / "rows.csv").write_text("time,id,a,b\n1,1,1,1\n")
    for command in (["serve"], ["replay", "rows.csv", "--save"]):
        assert "another process" in tidemill(*command, "--config", service.config, code=1, cwd=tmp_path).stderr


def test_without_a_journal_a_stop_keeps_all_and_an_old_journal_is_applied(serve, tmp_path):
    service = serve(EXACT, server='sync_interval = "0ms"')
    send(service, 0, 100)
    service.kill()
    service = serve(EXACT, server="journal = false")
    send(service, 100, 200)
    service.stop()
    service = serve(EXACT)
    assert latest(service) == replayed(tmp_path, 200)


def test_as_many_as_max_queued_can_be_sent_again(serve, tmp_path):
    total = 650_000  # with ids, which is more than a model with the usual queue ever remembers
    models = FORECAST.replace("inputs", "seasons = false\nblend = false\nnetwork.hidden = 4\ninputs")
    models += f"[models.m.batch]\nmax_queued = {total}\n"

    def send_rows(service, count):
        (tmp_path / "rows.csv").write_text("id,a,b\n" + "".join(f"{i},1,2\n" for i in range(count)))
        (tmp_path / "send.toml").write_text(models.replace('time = "time"\n', ""))
        return service.run("send", tmp_path / "rows.csv", "--config", tmp_path / "send.toml", "--output", "/dev/null")

    service = serve(models)
    service.run("pause")
    send_rows(service, total)
    service.run("checkpoint")
    service.kill()
    assert "0 accepted, 30 duplicate" in send_rows(serve(models), 30).stderr
