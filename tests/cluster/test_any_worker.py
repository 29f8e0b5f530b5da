import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from cluster_rig import NATS_SERVER, PARTITIONS, PUMPS, SMALL, Device, forecast, partition_of, with_topics
from rig import free_port, reading, sample, tidemill, wait_for

pytestmark = pytest.mark.cluster

# NATS hashes these for MQTT, and the workers for gRPC.
NAMES = [f"d{number}" for number in range(12)] + ["späť", "泵-7", "a%b", "x:y=z", "$sys"]
WINDOWS = f"""
[models.windows]
task = "regress"
sample = "sequence"
backend = "cpu"
inputs = ["a", "b"]
label = "y"
max_steps = 8
{SMALL}"""


@pytest.mark.threads
@pytest.mark.versions
def test_a_device_is_one_device_through_any_worker_and_either_transport(nats, workers):
    cluster = workers(with_topics("talk") + PUMPS + WINDOWS, averaging_interval="0s")
    a, b, c = cluster.start_all(3)
    device = Device(cluster.stack, nats, 0, "out/#", "state/#", "answers/#")
    watch = c.api.call("Watch", {"model": "talk"})
    next(watch)

    for number, name in enumerate(NAMES):
        device.publish(f"talk/site/{name}", reading(0), qos=number % 2)
    assert {(r["device"], r["outcome"]) for r in device.take(len(NAMES))} == {(name, "accepted") for name in NAMES}
    names = [*NAMES, "no topic. could/hold + this"]
    results = a.api.ingest([sample(step, name) for step in (0, 1) for name in names], model="talk")
    assert [(r.device, r.outcome) for r in results] == [(n, 2) for n in NAMES] + [(n, 1) for n in names[-1:] + names]

    watched = []
    while len(watched) < len(NAMES) + len(results):
        watched += next(watch).batch.results
    watch.cancel()
    assert {r.device for r in watched} == set(names)
    for worker in (a, b, c):
        for expected in results[len(names) :]:
            got = worker.api.call("Predict", {"model": "talk", "device": expected.device}).result
            assert str(got) == str(expected)
        own = worker.models()[0]
        assert own.devices == sum(partition_of(n) in {p.partition for p in own.cluster.owned} for n in names)
    for name in NAMES[:PARTITIONS]:
        b.run("reset", "--model", "talk", "--device", name)
        assert "has had no sample" in a.run("predict", "--model", "talk", "--device", name, code=1).stderr

    # Labels find their samples by the ids that were assigned, even after those have been read again.
    for name in NAMES:
        device.publish(f"pumps/{name}", {"a": 1, "b": 2})
    ids = {result["device"]: result["id"] for result in device.take(len(NAMES))}
    c.kill()
    c = cluster.start(2, 3)
    labels = [{"device": name, "id": ids[name], "label_class": "leak"} for name in NAMES[:8]]
    assert [answer.outcome for answer in b.api.call("AddLabels", {"model": "pumps", "labels": labels}).answers] == [
        1
    ] * 8
    for name in NAMES[8:]:
        device.publish(f"pumps/{name}/label", {"id": ids[name], "fault": "ok"})
    answers = {(answer["topic"].split("/")[0], answer["outcome"]) for answer in device.take(len(NAMES) - 8)}
    assert answers == {("answers", "matched")}  # and no result was published again

    # Alerts are published however their samples came.
    alerts = Device(cluster.stack, nats, 1, "alert/#", qos=0)
    calm = [sample(step, "v1.2") for step in range(600)]
    a.api.ingest([*calm, sample(600, "v1.2") | {"values": [1e4, 1e4]}], model="talk")
    assert alerts.take(1)[0]["topic"] == "alert/v1%2E2"

    batch = {"model": "windows", "columns": ["a", "b"], "label_columns": ["y"]}
    batch["samples"] = [{"values": [1, 2, 3, step], "label_values": [step]} for step in range(4)]
    cluster.wait_until_settled()
    assert len(b.api.call("TrainOnBatch", {"batch": batch}).batch.results) == 4
    assert [worker.models()[2].steps for worker in (a, b, c)] == [0, 1, 0]

    b.run("pause", "--model", "talk")
    assert [worker.models()[0].training for worker in (a, b, c)] == [False] * 3
    c.run("resume", "--model", "talk")
    assert [worker.models()[0].training for worker in (a, b, c)] == [True] * 3

    saved = a.ask("checkpoint", "--model", "talk")
    for command in (["rollback", str(saved["id"])], ["load", saved["path"]]):
        assert "a worker of a cluster cannot" in a.run(*command, "--model", "talk", code=1).stderr
    assert "worker 0 of 3; owns 2 of 6 partitions" in a.run("status").stdout
    assert a.metric("nats_connected") == 1


def test_a_request_larger_than_a_message_is_cut_to_fit(workers):
    inputs = [f"x{number}" for number in range(400)]
    model = f'[models.wide]\ntask = "regress"\nbackend = "cpu"\ninputs = {inputs}\nlabel = "y"\n{SMALL}'
    cluster = workers(model)
    (worker,) = cluster.start_all(1)
    samples = [{"device": "one", "id": str(number), "values": [number] * 400} for number in range(3000)]
    request = worker.api.message("IngestRequest", batch={"columns": inputs, "samples": samples}).SerializeToString()
    assert len(request) > 8 << 20
    assert [result.id for result in worker.api.call("Ingest", request).batch.results] == [s["id"] for s in samples]


def test_a_single_process_becomes_a_cluster_that_waits_for_its_setup(workers, tmp_path):
    in_pairs = forecast("seeded") + 'batch = { max_size = 2, max_delay = "60s" }\n'
    cluster = workers(in_pairs, set_up=False, averaging_interval="0s")
    (tmp_path / "alone.toml").write_text(forecast("seeded") + 'source = { device = "device" }\n')
    (tmp_path / "past.csv").write_text("device,a,b\n" + "".join(f"{name},1,2\n" for name in NAMES[:12]))
    for number in range(2):
        (tmp_path / f"w{number}").mkdir()
        tidemill("replay", "../past.csv", "--config", "../alone.toml", "--save", cwd=tmp_path / f"w{number}")
    first, second = cluster.start(0, 2), cluster.start(1, 2)
    wait_for(lambda: "run `tidemill nats-setup`" in first.get("/readyz")[1], "the worker to say what it waits for")
    with pytest.raises(grpc.RpcError, match="has not joined"):
        first.api.ingest([sample(0)])

    assert "made the stream tidemill_seeded_5" in cluster.set_up().stdout
    cluster.wait_until_settled()
    assert sum(status.devices for status in cluster.statuses()) == cluster.total("seeded") == 12

    # A sample that waits for its batch to fill shows as lag. A worker's own errands close a batch too, at any time.
    name = next(name for name in NAMES if partition_of(name) == 0)
    with ThreadPoolExecutor() as pool:
        sent = []

        def lags():
            if not sent or sent[-1].done():
                sent.append(pool.submit(second.api.ingest, [sample(len(sent), name)]))
            return first.metric("partition_lag", partition="0") == 1

        wait_for(lags, "the lag")
        wait_for(lambda: first.ask("checkpoint") and sent[-1].done(), "a checkpoint to close the batch")
    wait_for(lambda: first.metric("partition_lag", partition="0") == 0, "the lag to go")

    assert "stream" not in cluster.set_up().stdout
    assert "changed the stream tidemill_seeded_0" in cluster.set_up(retention="2d").stdout
    assert "was set up for 6" in cluster.set_up(code=2, partitions=8).stderr
    cluster.text += "source = { qos = 0 }\n"
    assert "`qos` is 0" in cluster.set_up(code=2).stderr
    cluster.text = in_pairs
    wrong = cluster.start(2, 3, listen=False, partitions=8)
    assert wrong.ended() == 2
    assert "was set up for 6" in wrong.log()

    cluster.start(1, 2, folder="twin")
    assert second.ended() == 1
    assert "another process now runs as worker 1" in second.log()


def test_wrong_credentials_are_refused_at_once(nats, workers, tmp_path):
    cluster = workers(forecast("m"), set_up=False)
    (tmp_path / "wrong").write_text("guess")
    for keys in (
        {"password_file": str(tmp_path / "wrong")},
        {"tls.ca": str(nats.folder / "worker.pem")},
        {"urls": [f"tls://localhost:{nats.ports[0]}"]},  # which the certificate does not name
    ):
        assert "check the credentials and the TLS settings" in cluster.set_up(code=1, **keys).stderr


def test_one_server_with_a_token(tmp_path):
    port = free_port()
    (tmp_path / "token").write_text("sesame\n")
    table = f'[cluster]\nurls = ["nats://127.0.0.1:{port}"]\npartitions = 2\ntoken_file = "token"\n'
    command = [NATS_SERVER, "-a", "127.0.0.1", "-p", str(port), "-js", "-sd", tmp_path, "--auth", "sesame", "-l", "log"]
    with subprocess.Popen(command, cwd=tmp_path) as server:
        try:
            for replicas, code, said in (3, 2, "set replicas = 1"), (1, 0, "is set up"):
                (tmp_path / "c.toml").write_text(f"{table}replicas = {replicas}\n{forecast('m')}")
                done = tidemill("nats-setup", "--config", "c.toml", code=code, cwd=tmp_path)
                assert said in done.stdout + done.stderr
        finally:
            server.kill()


@pytest.mark.parametrize(
    ("keys", "flags", "said"),
    [
        ('urls = ["tcp://host:1"]', [], "nats://HOST:PORT"),
        ('tls = { ca = "ca.pem" }', [], "must be tls://"),
        ("partitions = 257", [], "must be 1 to 256"),
        ('retention = "5m"', [], "twice `checkpoint_interval`"),
        ('username = "w"\ntoken_file = "t"', [], "only one of"),
        ("[mqtt]", [], "cannot go with [cluster]"),
        ("workers = 2", ["--worker", "2"], "this is worker 2, and `workers` is 2"),
        ("partitions = 2", ["--worker", "0", "--workers", "3"], "more workers than the 2 partitions"),
    ],
)
def test_mistakes_are_named(tmp_path, keys, flags, said):
    (tmp_path / "c.toml").write_text(f"{forecast('m')}[cluster]\n{keys}\n")
    assert said in tidemill("serve", "--config", "c.toml", *flags, code=2, cwd=tmp_path).stderr
