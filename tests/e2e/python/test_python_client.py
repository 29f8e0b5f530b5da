"""The Python client's calls and results."""

import json
import pickle
import threading
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from python_rig import tidemill
from rig import FORECAST, LABELLED, free_port, reading, wave
from test_access import TOKENS, guarded, pem  # noqa: F401

MODELS = FORECAST.replace("inputs =", "horizon = 3\ninputs =") + LABELLED


def test_results_and_status_are_the_json_of_the_commands(serve):
    service = serve(MODELS)
    rows = [{**reading(i), "mode": "eco", "fault": ("ok", "leak")[i % 2], "hours": i, "wear": 0.5} for i in range(60)]
    last = {"a": 1.5, "mode": "eco", "time": "2024-01-01T00:00:00.123456780Z"}
    for model, key in (("m", "forecast"), ("state", "class"), ("life", "prediction")):
        with tidemill.Client(service.grpc, model=model) as client:
            for device, sent in (("new", [last]), ("d", [*rows, last])):
                client.resume()
                result = client.send_many(sent, device=device)[-1]
                client.pause()  # or rehearsal could move the figures between two questions
                printed = service.ask("predict", "--model", model, "--device", device)
                assert key in printed and printed["inputs"] == {"a": 1.5, "b": None}
                assert client.predict(device).to_dict() == printed
                assert list(client.predict(device).to_dict()) == list(printed)
                assert result.to_dict()[key] == printed[key]
            assert pickle.loads(pickle.dumps(result)) == result
            ours, theirs = client.status()["models"][0], service.ask("status", "--model", model)["models"][0]
            for status in (ours, theirs):
                status["stage_seconds"] = list(status["stage_seconds"])
                # The journal and checkpoints are written behind a paused model's back.
                assert "journal_bytes_written" in status.pop("storage")
            assert ours == theirs and ours["samples"] == 62


def test_every_outcome_is_the_json_that_watch_prints(serve):
    service = serve(FORECAST.replace("inputs =", "max_devices = 1\ninputs ="))
    with tidemill.Client(service.grpc) as client:
        client.send(reading(0))
        watcher = service.spawn("watch", "--json")
        assert "watching" in watcher.stderr.readline()
        results = client.send_many([reading(2), reading(2), reading(1), reading(3, device="one too many")])
        printed = [json.loads(watcher.stdout.readline()) for _ in results]
        watcher.kill()
        watcher.communicate()
    assert [result.to_dict() for result in results] == printed
    assert list(results.to_frame()["outcome"]) == ["accepted", "duplicate", "late", "rejected"]
    assert results[3].reason and results[3].forecast == {}


def test_attributes_and_frames(serve):
    with tidemill.Client(serve(MODELS).grpc, model="m") as client:
        times = [1_700_000_000_000_000_001 + 60 * 10**9 * i for i in range(50)]
        results = client.send_many([wave(i) for i in range(50)], time=times, device="007")
    last, frame = results[-1], results.to_frame()
    assert last.time == datetime(2023, 11, 14, 23, 2, 20, tzinfo=UTC) and last.time_ns == times[-1]
    assert last.forecast_times_ns == [times[-1] + 60 * 10**9 * step for step in (1, 2, 3)]
    assert last.forecast["b"].lower[2] < last.forecast["b"].value[2] < last.forecast["b"].upper[2] < 10
    assert (last.prediction, last.predicted_class, last.probabilities) == ({}, None, {})
    assert [time.value for time in frame["time"]] == times and set(frame["device"]) == {"007"}
    assert frame["forecast.b.upper.3"].iloc[-1] == last.forecast["b"].upper[2]
    assert frame["forecast_times.2"].iloc[-1].value == last.forecast_times_ns[1]
    assert pd.isna(frame["forecast_times.1"][0]) and np.isnan(frame["loss"][0])
    assert len(tidemill.Results().to_frame()["time"]) == 0


def test_predict_from_history_changes_nothing(serve):
    with tidemill.Client(serve().grpc) as client:
        rows = [reading(i, device=device) for i in range(4100) for device in "xy"]
        rows[-2]["a"] = 77.0
        assert client.predict("x", history=rows).inputs["a"] == 77
        assert client.predict(history=np.array([[1, 2], [3, 4]])).forecast["b"].value == [4]
        for arguments, cause in (({"history": rows[:2]}, "several devices"), ({"history": []}, "no rows")):
            with pytest.raises(ValueError, match=cause):
                client.predict(**arguments)
        with pytest.raises(tidemill.NotFoundError):
            client.predict("x")
        assert client.status()["models"][0]["samples"] == 0


def test_watch_filters_and_ends_from_another_thread(serve):
    with tidemill.Client(serve().grpc) as client:
        some, alerts = client.watch(["007", 8]), client.watch(alerts_only=True)
        sent = client.send_many([reading(0, device=device) for device in ("007", "7", "8")])
        assert [next(some), next(some)] == [sent[0], sent[2]]
        spike = client.send_many([*map(reading, range(1500)), reading(1500, a=900, b=900)])[-1]
        assert spike.alert and all(result.alert for result in iter(alerts.__next__, spike))
        threading.Timer(0.02, some.close).start()
        assert list(some) == []
    assert list(alerts) == []


def test_labels(serve):
    service = serve(LABELLED)
    with tidemill.Client(service.grpc, model="state") as client:
        first = client.send(wave(0), device="new")
        client.send_many(map(reading, range(5)), id=["007", "7", "a", "b", "c"])
        assert client.label("OK", device="new", id=first.id) == tidemill.LabelAnswer("matched", 1, "")
        answers = client.label_many(pd.DataFrame({"id": ["007", "007", "8", "7"], "fault": ["ok", "ok", "ok", None]}))
        assert [answer.outcome for answer in answers] == ["matched", "expired", "unknown", "rejected"]
        assert client.label("leak", time=reading(4)["time"]).samples == 4
        assert client.send_many(np.ones((2, 2)), label=np.array(["ok", "leak"]), device="x")[1].loss > 0
        assert len(client.label_many({"fault": ["ok"] * 8000, "id": range(8000)})) == 8000
        with pytest.raises(ValueError, match="not one of the classes"):
            client.label("flood", id="a")
    with tidemill.Client(service.grpc, model="life") as client:
        assert client.send([1, 2, "eco"], id=1).loss is None
        assert client.label({"wear": 0.5, "hours": 90}, id=1).outcome == "matched"
        for label in (np.array([[90, 0.5]]), pd.DataFrame({"wear": [0.5], "hours": [90]})):
            result = client.send_many([[1, 2, "eco"]], label=label)[0]
            assert result.loss is not None
        assert result.prediction["hours"] > 10 > result.prediction["wear"]


def test_administration(serve, tmp_path):
    service = serve()
    with tidemill.Client(service.grpc) as client:

        def model():
            return client.status()["models"][0]

        client.send_many(np.ones((300, 2)), device=range(300))
        saved = client.checkpoint()
        assert saved["bytes"] > 2**20 and client.checkpoints() == service.ask("checkpoints")["checkpoints"]
        copy = tmp_path / "copy"
        copy.write_bytes((tmp_path / saved["path"]).read_bytes())
        client.pause()
        assert not model()["training"]
        client.resume()
        assert model()["training"]
        for restore in (lambda: client.rollback(saved["id"]), lambda: client.load(copy)):
            client.reset(7)
            assert model()["devices"] == 299
            assert restore()["devices"] == model()["devices"] == 300
        with pytest.raises(tidemill.NotFoundError):
            client.rollback(999)
        with pytest.raises(tidemill.ServiceError) as refusal:
            client.load(service.config)
        assert refusal.value.code == "DATA_LOSS"
    with pytest.raises(ValueError, match="closed"):
        client.status()


def test_a_wrong_model_or_address_is_reported_at_once(serve):
    address = serve(LABELLED).grpc
    with tidemill.Client(address) as client, pytest.raises(tidemill.RequestError, match="state"):
        client.send([1, 2])
    with tidemill.Client(address, model="stat") as client, pytest.raises(tidemill.NotFoundError, match="stat"):
        client.stream()
    with tidemill.Client(nowhere := f"127.0.0.1:{free_port()}", retry_for=float("inf")) as client:
        for call in (client.status, lambda: client.wait_until_ready(0.1)):
            with pytest.raises(tidemill.UnavailableError, match=nowhere):
                call()


def test_tokens(guarded, monkeypatch):  # noqa: F811
    with tidemill.Client(guarded.grpc) as client, pytest.raises(tidemill.AccessError, match="needs a token"):
        client.status()
    with tidemill.Client(guarded.grpc, token=TOKENS["ingest"] + "\r\n") as client:
        assert client.send_many([[1, 2]])[0].outcome == "accepted"
        for call in (client.watch, client.predict, client.checkpoint):
            with pytest.raises(tidemill.AccessError, match="role"):
                call()
    monkeypatch.setenv("TIDEMILL_TOKEN", TOKENS["read"])
    with tidemill.Client(guarded.grpc) as client:
        assert client.predict().inputs == {"a": 1, "b": 2}
        with pytest.raises(tidemill.AccessError, match="role"):
            client.send_many([[1, 2]])
    with pytest.raises(ValueError, match=r"^a token must be ASCII characters with no space$"):
        tidemill.Client(guarded.grpc, token="two words")


@pytest.mark.parametrize("mutual", [False, True])
def test_tls(serve, pem, mutual):  # noqa: F811
    keys = f'certificate = "{pem}/here.crt"\nkey = "{pem}/here.key"\n'
    service = serve(server=f"[server.tls]\n{keys}" + (f'client_ca = "{pem}/ca.crt"' if mutual else ""))

    def gets_in(**options):
        with tidemill.Client(service.grpc, **options) as client:
            try:
                return client.send_many([[1, 2]])[0].outcome == "accepted"
            except tidemill.UnavailableError:
                return False

    assert gets_in(ca=pem / "ca.crt", certificate=pem / "client.crt", key=pem / "client.key")
    assert gets_in(ca=pem / "ca.crt") != mutual
    assert not any([gets_in(), gets_in(tls=True), gets_in(ca=pem / "stranger.crt")])
    for options, cause in (({"key": pem / "client.key"}, "together"), ({"ca": service.config}, "not a PEM")):
        with pytest.raises(ValueError, match=cause):
            gets_in(**options)
