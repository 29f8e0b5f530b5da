import itertools
import math
import signal
import time

import grpc
import pytest
from rig import FORECAST, LABELLED, PATIENCE, wait_for, wave

ACCEPTED, DUPLICATE, LATE, REJECTED = 1, 2, 3, 4
MATCHED, UNKNOWN, LABEL_REJECTED = 1, 3, 4
Code = grpc.StatusCode


def samples(steps, device="d"):
    return [{"device": device, "id": str(i), "time_unix_nano": (i + 1) * 10**9, "values": wave(i)} for i in steps]


def request(rows, **batch):
    return {"batch": {"columns": ["a", "b"], "samples": rows, **batch}}


def refusal(service, method, fields):
    with pytest.raises(grpc.RpcError) as caught:
        service.api.call(method, fields)
    return caught.value.code(), caught.value.details()


def test_reflection_describes_the_api_and_health(serve):
    api = serve().api
    assert {"tidemill.v1.TidemillService", "grpc.health.v1.Health"} <= set(api.database.get_services())
    for name in ("", "tidemill.v1.TidemillService"):
        assert api.call("Check", {"service": name}, "grpc.health.v1.Health").status == 1  # SERVING


def test_ingest_answers_each_sample_and_predict_repeats_the_last(serve):
    service = serve()
    results = service.api.ingest(samples(range(50)))
    assert [(r.id, r.outcome) for r in results] == [(str(i), ACCEPTED) for i in range(50)]
    last = results[-1]
    assert list(last.inputs) == wave(49)
    assert list(last.forecast_times_unix_nano) == [51 * 10**9]
    assert all(low <= mid <= high for low, mid, high in zip(last.lower, last.forecast, last.upper, strict=True))
    assert service.api.call("Predict", {"device": "d"}).result == last

    old = {"device": "d", "time_unix_nano": 10**9 + 5, "values": [1, 2]}
    assert [r.outcome for r in service.api.ingest([*samples([49]), old])] == [DUPLICATE, LATE]


def test_predict_from_history_changes_nothing(serve):
    service = serve()
    answer = service.api.call("Predict", {"device": "new", "history": request(samples(range(5)))["batch"]})
    assert list(answer.schema.targets) == ["a", "b"]
    assert list(answer.result.forecast) == pytest.approx(wave(4))  # an untrained model repeats the last value
    assert (service.count(), service.metric("devices")) == (0, 0)


def test_columns_are_matched_by_name(serve):
    [result] = serve().api.ingest([{"values": [2, 99, 1]}], columns=["b", "other", "a"])
    assert (result.device, list(result.inputs)) == ("default", [1, 2])


def test_a_bad_sample_harms_no_other(serve):
    service = serve()
    good = samples(range(300))
    bad = [{"device": "d", "values": [1]}, {"device": "x" * 257, "values": [1, 2]}]
    wild = [{"device": "w", "values": values} for values in ([math.nan, math.inf], [1, 2], [1e300, -1e300], [1, 2])]
    results = service.api.ingest([*good[:100], *bad, *wild, *good[100:]])
    assert [r.outcome for r in results] == [ACCEPTED] * 100 + [REJECTED] * 2 + [ACCEPTED] * 204
    assert results[100].reason == "it has 1 values, but `columns` names 2"
    assert "longer than 256 bytes" in results[101].reason
    assert all(map(math.isnan, results[102].inputs))
    assert list(results[-1].forecast) == pytest.approx(wave(300), abs=3)
    assert (service.count(), service.count("rejected")) == (304, 2)
    assert (service.metric("train_steps_skipped_total"), service.metric("divergences_total")) == (0, 0)


def test_a_refused_request_names_its_cause_and_is_counted(serve):
    service = serve()
    one = samples([0])
    not_utf8 = service.api.message("IngestRequest", **request(samples([0], "@@"))).SerializeToString()
    cases = [
        ("Ingest", request(one, model="x"), Code.NOT_FOUND, 'no model "x"; the service has "m"', "unknown_model"),
        ("Ingest", request(one, columns=["a", "c"]), Code.INVALID_ARGUMENT, '`columns` lacks "b"', "invalid"),
        ("Ingest", request(one, columns=["a", "b", "a"]), Code.INVALID_ARGUMENT, 'names "a" twice', "invalid"),
        ("Ingest", request([{}] * 16385), Code.INVALID_ARGUMENT, "at most 16384", "invalid"),
        ("Ingest", b"\xff\xff\xff", Code.INVALID_ARGUMENT, "not valid protobuf", "malformed"),
        ("Ingest", not_utf8.replace(b"@@", b"\xff\xfe"), Code.INVALID_ARGUMENT, "not UTF-8", "malformed"),
        ("Predict", {"device": "nobody"}, Code.NOT_FOUND, "nobody", "unknown_device"),
        ("Predict", {"history": request([{}] * 4097)["batch"]}, Code.INVALID_ARGUMENT, "limit is 4096", "invalid"),
        ("ResetDevice", {"device": "nobody"}, Code.NOT_FOUND, "nobody", "unknown_device"),
        ("AddLabels", {"labels": [{}]}, Code.INVALID_ARGUMENT, "takes no labels", "invalid"),
        ("GetStatus", {"model": "x"}, Code.NOT_FOUND, 'no model "x"', "unknown_model"),
        ("PauseTraining", {"model": "x"}, Code.NOT_FOUND, 'no model "x"', "unknown_model"),
    ]
    for method, fields, code, words, cause in cases:
        before = service.metric("request_errors_total", cause=cause)
        got, details = refusal(service, method, fields)
        assert got == code and words in details, details
        assert service.metric("request_errors_total", cause=cause) == before + 1
    assert refusal(service, "Ingest", bytes(17 << 20))[0] == Code.RESOURCE_EXHAUSTED
    with pytest.raises(grpc.RpcError, match='no model "x"'):
        next(service.api.call("Watch", {"model": "x"}))
    assert service.log().count("refused a gRPC request") < len(cases) / 2
    assert service.api.ingest(one)[0].outcome == ACCEPTED


def test_a_stream_whose_second_answer_is_ready_before_its_first_does_not_stall(serve):
    service, ended = serve(FORECAST + "[models.m.batch]\nmax_delay = '5ms'\n"), []

    def another():
        ended.append(list(service.api.call("IngestStream", [request(samples([0])), b"\xff"])))
        return len(ended) == 200

    # An answer that is held back leaves with gRPC's next ping, and those soon come seconds apart.
    wait_for(another, "200 streams to end")


def test_a_stream_survives_bad_batches_and_keeps_order_across_models(serve):
    slow = "[models.m.batch]\nmax_delay = '50ms'\n"
    service = serve(FORECAST + slow + LABELLED)
    requests = [
        request(samples([0]), model="m"),
        request(samples([1]), model="state"),
        request(samples([2]), model="nope"),
        b"\xff\xff\xff",
        request(samples([3]), model="m", columns=["a", "c"]),
        request([], model="m"),
        request(samples([4]), model="m"),
    ]
    responses = list(service.api.call("IngestStream", requests))
    assert [(r.batch.schema.model, bool(r.error), [(x.id, x.outcome) for x in r.batch.results]) for r in responses] == [
        ("m", False, [("0", ACCEPTED)]),
        ("state", False, [("1", ACCEPTED)]),
        ("", True, [("2", REJECTED)]),
        ("", True, []),
        ("m", True, [("3", REJECTED)]),
        ("m", False, []),
        ("m", False, [("4", ACCEPTED)]),
    ]
    assert service.count("rejected") == 1


def test_several_streams_through_a_tiny_queue_lose_nothing(serve):
    service = serve(FORECAST + "[models.m.batch]\nmax_size = 4\nmax_queued = 4\n")
    batches = [range(first, first + 10) for first in range(0, 300, 10)]
    streams = [service.api.call("IngestStream", [request(samples(b, device)) for b in batches]) for device in "wxyz"]
    for stream in streams:
        assert [(r.id, r.outcome) for each in stream for r in each.batch.results] == [
            (str(i), ACCEPTED) for i in range(300)
        ]


def settled(read):
    """What `read` gives once it has stopped changing."""
    seen = [None, read()]
    while seen[-1] != seen[-2]:
        time.sleep(0.5)
        seen.append(read())
    return seen[-1]


# Results are large and cost little: a late sample carries the forecast and teaches nothing.
WIDE = '[models.m]\ntask = "forecast"\nbackend = "cpu"\ninputs = ["a", "b"]\nhorizon = 256\nblend = false\n'


def test_a_client_that_does_not_read_is_not_read_either(serve):
    service = serve(WIDE)
    service.api.ingest(samples([0]))
    total = 200 * 100
    stream = service.api.call("IngestStream", [request(samples([0] * 100))] * 200)
    wait_for(lambda: service.count("duplicate"), "the first answers")
    assert settled(lambda: service.count("duplicate")) < total / 2
    assert service.api.ingest(samples([1], "other"))[0].outcome == ACCEPTED
    assert sum(len(response.batch.results) for response in stream) == total


def test_a_slow_watcher_loses_results_and_is_told_how_many(serve):
    service = serve(WIDE)
    watch = service.api.call("Watch", {})
    assert not next(watch).batch.results
    for _ in range(10):
        service.api.ingest(samples([0] * 1000))
    seen = skipped = 0
    while seen + skipped < 10_000:
        response = next(watch)
        seen, skipped = seen + len(response.batch.results), skipped + response.skipped
    assert seen + skipped == 10_000
    assert 0 < skipped == service.metric("watch_skipped_total")


def test_watch_filters_by_device_and_alert(serve):
    service = serve()
    of_one, alerts = service.api.call("Watch", {"devices": ["e"]}), service.api.call("Watch", {"alerts_only": True})
    next(of_one), next(alerts)
    spike = {**samples([1500])[0], "values": [900, 900]}
    results = service.api.ingest([*samples(range(1500)), spike, *samples([0], "e")])
    assert results[1500].alert
    assert [r.device for r in next(of_one).batch.results] == ["e"]
    assert list(next(alerts).batch.results) == [r for r in results if r.alert]


def test_a_cancelled_stream_leaves_the_service_working(serve):
    service = serve(FORECAST + "[models.m.batch]\nmax_size = 4\nmax_queued = 4\n")
    for device in "uvwxyz":
        stream = service.api.call(
            "IngestStream", (request(samples(range(i, i + 50), device)) for i in range(0, 999, 50))
        )
        next(stream)
        stream.cancel()
    wait_for(lambda: service.metric("queue_depth") == 0, "the queue to empty")
    assert service.api.ingest(samples([0]))[0].outcome == ACCEPTED


def test_labels_by_id_and_as_events(serve):
    service = serve(LABELLED)
    results = service.api.ingest(samples(range(5)), model="state")
    assert results[0].predicted_class in ("ok", "leak") and sum(results[0].probabilities) == pytest.approx(1)
    labels = [
        {"device": "d", "id": "0", "label_class": "ok"},
        {"device": "d", "time_unix_nano": 6 * 10**9, "label_class": "leak"},
        {"device": "nobody", "id": "0", "label_class": "ok"},
        {"device": "d", "id": "1", "label_class": "fire"},
    ]
    answers = service.api.call("AddLabels", {"model": "state", "labels": labels}).answers
    assert [(a.outcome, a.samples) for a in answers] == [(MATCHED, 1), (MATCHED, 4), (UNKNOWN, 0), (LABEL_REJECTED, 0)]
    assert '"fire" is not one of' in answers[3].reason
    assert service.metric("labels_total", model="state") == 4

    [result] = service.api.ingest([{**samples([0])[0], "categories": ["on"]}], model="life", category_columns=["mode"])
    assert len(result.prediction) == 2
    late = {"model": "life", "labels": [{"device": "d", "id": "0", "label_values": [0.5, 90]}]}
    assert 'lacks "hours"' in refusal(service, "AddLabels", late)[1]
    assert service.api.call("AddLabels", {**late, "label_columns": ["wear", "hours"]}).answers[0].outcome == MATCHED
    assert "name a model" in refusal(service, "Predict", {"device": "d"})[1]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_drains_the_queue_to_open_streams(serve, how):
    # Nothing but the stop closes this batch.
    service = serve(FORECAST + "[models.m.batch]\nmax_size = 4096\nmax_delay = '50s'\n")

    def held_open():
        yield from (request(samples(range(i, i + 100))) for i in range(0, 1000, 100))
        service.process.wait(PATIENCE)

    watch = service.api.call("Watch", {})
    next(watch)
    stream = service.api.call("IngestStream", held_open())
    wait_for(lambda: service.metric("queue_depth") == 1000, "the samples to queue")
    service.process.send_signal(how)
    for call in (stream, watch):
        results = itertools.chain.from_iterable(response.batch.results for response in call)
        assert [r.id for r in itertools.islice(results, 1000)] == [str(i) for i in range(1000)]
        with pytest.raises(grpc.RpcError, match="the service is stopping"):
            next(results)
    assert service.process.wait(PATIENCE) == 0


def test_a_client_that_never_reads_does_not_hold_up_the_stop(serve):
    service = serve(WIDE)
    calls = [service.api.call("Watch", {}), service.api.call("IngestStream", [request(samples([0] * 100))] * 200)]
    wait_for(lambda: service.count("duplicate") > 1000, "responses to pile up")
    service.process.terminate()
    assert service.process.wait(PATIENCE / 2) == 0
    for call in calls:
        call.cancel()
