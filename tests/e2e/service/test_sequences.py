"""Windows, text, tokens and next_token, through a running service."""

import json
import math
import random
import re
import struct

import grpc
import pytest
from rig import FORECAST, ROOT, json_lines, tidemill

SMALL = "network = { hidden = 8, embedding = 4, vocabulary = 50 }\ntraining = { shed = false, windows_per_step = 8 }\n"
WINDOWS = """
[models.m]
task = "classify"
backend = "cpu"
sample = "sequence"
inputs = ["a", "b"]
label = "y"
classes = ["down", "up"]
max_steps = 20
source = { topic = "in/{device}", label_topic = "label/{device}", window = "x", id = "id" }
output = { topic = "out/{device}", label_answer_topic = "answer/{device}", qos = 1 }
network = { hidden = 8, bidirectional = true, dense = [8] }
training = { shed = false, learning_rate = 0.02 }
"""
TEXT = (
    """
[models.m]
task = "classify"
backend = "cpu"
text = "note"
label = "y"
classes = ["down", "up"]
source = { topic = "in/{device}", id = "id" }
output = { topic = "out/{device}", qos = 1 }
"""
    + SMALL
)
EVENTS = (
    """
[models.m]
task = "next_token"
backend = "cpu"
categories = ["event"]
context = 2
top_k = 2
source = { topic = "in/{device}", id = "id" }
output = { topic = "out/{device}", qos = 1 }
"""
    + SMALL
)
TOKENS = '[models.m]\ntask = "next_token"\nbackend = "cpu"\ntokens = "ids"\nlabel = "next"\n' + SMALL
CYCLE = ["open", "fill", "close", "drain"]


def ramp(number):
    """A window of its own length that goes up or down."""
    rng, y = random.Random(number), ["down", "up"][number % 2]
    slope = 0.25 if y == "up" else -0.25
    return {"id": str(number), "x": [[slope * i, rng.randrange(8) / 8] for i in range(rng.randrange(4, 20))], "y": y}


def ramps(numbers, field="values"):
    rows = map(ramp, numbers)
    samples = [{field: [value for step in row["x"] for value in step], "label_class": row["y"]} for row in rows]
    return {"columns": ["a", "b"], "samples": samples}


def note(number):
    rng = random.Random(number)
    words, y = rng.choices([f"w{i}" for i in range(80)], k=rng.randrange(1, 6)), rng.choice(["down", "up"])
    return {"id": str(number), "note": " ".join([*words, f"went {y}, é"]), "y": y}


def event(number):
    return {"id": str(number), "event": CYCLE[number % 4]}


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def answers(results):
    """Without what tells a message from a file's row."""
    return [{key: value for key, value in result.items() if key not in ("time", "topic")} for result in results]


def sent(service, path):
    return answers(json_lines(service.run("send", path, "--config", service.config).stdout))


def refusal(service, method, request):
    with pytest.raises(grpc.RpcError) as raised:
        service.api.call(method, request)
    return f"{raised.value.code().name}: {raised.value.details()}"


def test_windows_over_mqtt_take_labels_later(serve, broker):
    service, client = serve(WINDOWS, broker), broker.client("out/#", "answer/#")
    client.publish("in/d", {"id": "1", "x": [[1, 2], [3, None]]})
    client.publish("in/d", {"id": "2", "x": [[1, 2], [3]]})
    client.publish("in/d", {"id": "3", "x": [[1, 2]] * 21})
    client.publish("in/d", {"id": "4", "x": [1, 2]})
    client.publish("label/d", {"id": "1", "y": "up"})
    first, ragged, long, _, answer = client.take(5)
    assert first.keys() & {"inputs", "anomaly", "class", "probabilities"} == {"class", "probabilities"}
    assert "1 value in step 2" in ragged["reason"]
    assert "max_steps is 20; any padding counts" in long["reason"]
    assert (answer["outcome"], answer["samples"]) == ("matched", 1)
    assert service.ask("label", "--device", "d", "--id", "4", "--class", "down")["outcome"] == "matched"
    assert re.search(r"(up|down) \(\d+%\)", service.run("predict", "--device", "d").stdout)
    assert "no alerts" in service.run("watch", "--alerts", code=2).stderr


def test_send_gives_what_replay_does(serve, tmp_path):
    service, rows = serve(WINDOWS), write_rows(tmp_path / "rows.jsonl", map(ramp, range(300)))
    results = sent(service, rows)
    assert results == answers(json_lines(tidemill("replay", rows, "--config", service.config).stdout))
    assert sum(result["class"] == ramp(int(result["id"]))["y"] for result in results[-50:]) >= 48
    assert service.ask("predict", "--history", rows, "--config", service.config)["class"] == "up"
    assert json_lines(tidemill("decode", rows, "--config", service.config).stdout)[0]["steps"] == len(ramp(0)["x"])


def test_a_batch_is_answered_before_its_update(serve):
    service, losses = serve(WINDOWS), []
    for first in range(0, 640, 16):
        numbers = range(first, first + 16)
        before = service.api.call("PredictOnBatch", {"batch": ramps(numbers, "float_values")}).batch.results
        trained = service.api.call("TrainOnBatch", {"batch": ramps(numbers)})
        assert [each.probabilities for each in trained.batch.results] == [each.probabilities for each in before]
        losses.append(trained.loss)
    assert losses[-1] < losses[0] / 2
    assert (service.model()["steps"], service.model()["devices"]) == (40, 0)


def test_a_regression_with_no_label_yet_is_zero_in_a_batch_and_missing_elsewhere(serve):
    service = serve(WINDOWS.replace("classify", "regress").replace('classes = ["down", "up"]\n', ""))
    batch = {"columns": ["a", "b"], "samples": [{"values": [1, 2]}]}
    assert service.api.call("PredictOnBatch", {"batch": batch}).batch.results[0].prediction == [0]
    assert math.isnan(service.api.call("Ingest", {"batch": batch}).batch.results[0].prediction[0])


def test_a_batch_that_cannot_be_taken_says_why(serve):
    service = serve(WINDOWS + FORECAST.replace("models.m", "models.steps"))
    good = {"model": "m", **ramps([1])}
    for method, change, cause in [
        ("TrainOnBatch", {"samples": [{"values": [1, 2]}]}, "has no label"),
        ("TrainOnBatch", {"columns": ["a"]}, 'lacks "b"'),
        ("PredictOnBatch", {"samples": [{"values": [1, 2, 3]}]}, "not whole steps"),
        ("PredictOnBatch", {"samples": [{"values": [0] * 42}]}, "max_steps is 20; any padding counts"),
        ("PredictOnBatch", {"model": "steps"}, 'needs sample = "sequence"'),
    ]:
        assert re.match(f"INVALID_ARGUMENT: .*{cause}", refusal(service, method, {"batch": good | change}))
    assert "top_k is for next_token" in refusal(service, "PredictOnBatch", {"batch": good, "top_k": 3})


def field(number, data):
    """A length-delimited field of protobuf."""
    size, head = len(data), bytes([number << 3 | 2])
    while size >= 128:
        size, head = size >> 7, head + bytes([size & 127 | 128])
    return head + bytes([size]) + data


def test_a_service_of_sequences_takes_large_requests(serve):
    service = serve(
        '[models.m]\ntask = "regress"\nbackend = "cpu"\nsample = "sequence"\ninputs = 2000\nlabel = "y"\n'
        "network.hidden = 1\n"
    )
    names = b"".join(field(2, str(i).encode()) for i in range(2000)) + field(4, b"y")
    window = field(5, field(10, struct.pack("<f", 0.5) * (300 * 2000)) + field(6, struct.pack("<d", 1)))
    assert len(service.api.call("TrainOnBatch", field(1, names + window * 8)).batch.results) == 8  # 19 MB
    assert "samples and fields" in refusal(service, "Ingest", field(1, field(5, b"") * 9_000_000))
    assert refusal(service, "Ingest", bytes((128 << 20) + 1)).startswith("RESOURCE_EXHAUSTED")


def test_next_events_are_given_on_request(serve, tmp_path):
    service = serve(EVENTS)
    sent(service, write_rows(tmp_path / "rows.jsonl", map(event, range(1601))))
    assert service.model()["schema"]["task"] == "next_token"
    tokens = service.ask("predict", "--top-k", "3")["next_tokens"]
    assert (len(tokens), tokens[0]["token"]) == (3, "fill")
    assert "next: fill" in service.run("predict").stdout
    assert "no later labels" in service.run("label", "--id", "1", "--value", "1", code=2).stderr
    trace = json.loads(service.get("/live/trace?model=m&device=default&column=surprise")[1])["past"]
    assert trace[-1]["predicted"] == service.ask("predict")["loss"]


def test_token_ids_are_trained_in_batches(serve):
    service = serve(TOKENS.replace("shed = false", "learning_rate = 0.05"))
    batch = {"label_columns": ["next"], "samples": [{"tokens": [i, i + 1], "label_values": [i + 2]} for i in range(4)]}
    for _ in range(150):
        service.api.call("TrainOnBatch", {"batch": batch})
    results = service.api.call("PredictOnBatch", {"batch": batch, "top_k": 1}).batch.results
    assert [[token.id for token in result.next_tokens] for result in results] == [[2], [3], [4], [5]]
    assert "the limit is 1024" in refusal(service, "PredictOnBatch", {"batch": batch, "top_k": 1025})


@pytest.mark.parametrize(("config", "row"), [(TEXT, note), (EVENTS, event)], ids=["text", "next_token"])
def test_a_model_goes_on_exactly_after_a_kill(serve, broker, tmp_path, config, row):
    client, results = broker.client("out/#"), {}
    for first in range(0, 300, 100):
        service = serve(config, broker)
        for number in range(first, first + 100):
            client.publish("in/default", row(number))
            if number == 150:
                service.run("checkpoint")
        while str(first + 99) not in results:  # the last ones before a kill may come again
            (result,) = client.take(1)
            results.setdefault(result["id"], result)
        service.kill()
    undisturbed = serve(config, server='data_dir = "elsewhere"')
    assert answers(results.values()) == sent(undisturbed, write_rows(tmp_path / "rows.jsonl", map(row, range(300))))


@pytest.mark.parametrize("config", [WINDOWS, TEXT, EVENTS], ids=["windows", "text", "events"])
def test_a_fleet_can_be_simulated(serve, broker, config):
    service = serve(config.replace(', id = "id"', ""), broker)
    for via in ("grpc", "mqtt"):
        flags = ["--via", via, "--prefix", via, "--rate", "200", "--seconds", "0.1"]
        assert service.ask("simulate", "--config", service.config, *flags)["accepted"] == 20


def test_the_examples_read_what_they_show(serve, broker):
    text = "".join(
        (ROOT / f"deploy/examples/{name}.toml").read_text().replace('[mqtt]\nurl = "tcp://127.0.0.1:1883"\n', "")
        for name in ("sentiment", "log_events")
    )
    serve(text, broker)
    client = broker.client("tidemill/#")
    messages = re.findall(r"mosquitto_pub -t (\S+) -m '(.*)'", text)
    outcomes = []
    for topic, payload in messages:
        client.publish(topic, payload)
        outcomes.append(client.take(1)[0]["outcome"])
    assert outcomes == ["accepted", "accepted", "matched", "accepted", "accepted"]
