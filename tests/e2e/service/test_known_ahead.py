"""Values known ahead over gRPC, MQTT and the command line. A what-if tells which values a model holds."""

import json
import math

import grpc
import pytest
from ahead_rig import (
    HORIZON,
    KEYS,
    MODEL,
    NOW,
    coming,
    coming_json,
    forecast,
    give,
    holds,
    load,
    prices,
    send_loads,
    teach,
    time_of,
    with_ahead_topic,
)
from rig import FORECAST, reading, tidemill, wait_for


def wait_for_rows(service, count, outcome="taken"):
    wait_for(lambda: service.metric("known_ahead_total", outcome=outcome) == count, f"{count} rows {outcome}")


def test_a_what_if_comes_before_a_devices_own_values_and_those_before_the_fleets(serve):
    service = teach(serve(MODEL), "de")
    cheap, dear, other = (forecast(service, what_if=coming(value)) for value in (0, 4, 2))
    assert all(low + 10 < high for low, high in zip(cheap, dear, strict=True))
    assert all(map(math.isfinite, forecast(service)))
    cheap_e = forecast(service, "e", what_if=coming(0))

    give(service, coming(0))
    assert forecast(service) == cheap
    give(service, coming(4, "d"))
    assert (forecast(service), forecast(service, "e")) == (dear, cheap_e)
    assert forecast(service, what_if=coming(2, "its device is not read")) == other
    give(service, coming(2, "d"))
    assert forecast(service) == other


def test_a_what_if_changes_nothing(serve):
    def run(name, asks):
        service = teach(serve(with_ahead_topic(name, "prices")))
        give(service, prices(range(NOW, NOW + 30)))
        results = []
        for hour in range(NOW, NOW + 20):
            if asks:
                history = {"columns": ["load"], "samples": [{"time_unix_nano": time_of(hour) * 10**9, "values": [1]}]}
                forecast(service, what_if=prices(range(hour, hour + 9), value=100))
                forecast(service, "stranger", what_if=coming(-100), history=history)
            results += map(str, send_loads(service, [hour]))
        status = service.model()
        service.stop()
        service.killed = True
        return results, [status[key] for key in ("devices", "steps", "known_ahead", "lifetime")]

    assert run("asked", True) == run("alone", False)


def test_a_bad_row_is_rejected_alone_and_a_bad_request_whole(serve):
    service = serve(MODEL)
    good = coming(1)["rows"][0]
    rows = [
        good,
        {"values": [1]},
        good | {"values": [1, 2]},
        good | {"values": [math.nan]},
        good | {"device": "x" * 300},
    ]
    response = give(service, {"columns": ["temp"], "rows": rows})
    causes = ("which time", "has 2 values", "a value for none", "longer than 256")
    assert (response.taken, [each.row for each in response.rejected]) == (1, [1, 2, 3, 4])
    assert all(cause in each.reason for cause, each in zip(causes, response.rejected, strict=True))
    assert service.model()["known_ahead"] == {"taken": 1, "rejected": 4}
    assert "1 rows taken, 4 rejected" in service.run("status").stdout

    for known, cause in (
        ({"columns": ["prize"], "rows": [good]}, '"prize"'),
        ({"columns": ["temp", "temp"], "rows": [good]}, "twice"),
        ({"rows": [good]}, "at least one"),
        ({"columns": ["temp"], "rows": [good] * 16385}, "the limit is 16384"),
    ):
        for call in (give, lambda service, known: forecast(service, what_if=known)):
            with pytest.raises(grpc.RpcError, match=cause) as failure:
                call(service, known)
            assert failure.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    with pytest.raises(grpc.RpcError, match="row 1 of `what_if`"):
        forecast(service, what_if={"columns": ["temp"], "rows": rows})


def test_a_model_without_the_key_says_so(serve, tmp_path):
    service = serve(FORECAST)
    (tmp_path / "p.csv").write_text("time,price\n0,1\n")
    for call in (lambda: give(service, coming(1)), lambda: forecast(service, what_if=coming(1))):
        with pytest.raises(grpc.RpcError, match="has no `known_ahead`"):
            call()
    assert "has no `known_ahead`" in service.run("ahead", tmp_path / "p.csv", "--config", service.config, code=2).stderr
    assert service.model()["known_ahead"] is None


def test_a_full_column_rejects_more_until_samples_have_passed_the_earliest(serve):
    service = serve(MODEL)
    assert give(service, prices(range(16384), "d")).taken == 16384
    [rejected] = give(service, prices([0, 16384], "d")).rejected
    assert rejected.row == 1 and "once its samples have passed" in rejected.reason
    with pytest.raises(grpc.RpcError) as failure:
        forecast(service)
    assert failure.value.code() == grpc.StatusCode.NOT_FOUND
    send_loads(service, range(50))
    assert give(service, prices([16384], "d")).taken == 1


def test_messages_give_a_devices_values_and_get_no_result(serve, broker):
    service, client = teach(serve(MODEL, broker), "de"), broker.client("out/#")
    dear, others = forecast(service, what_if=coming(4)), forecast(service, "e")
    older = [row | {"issued": time_of(0)} for row in coming_json(0)]
    newer = [row | {"issued": time_of(1), "price": "4", "summary": "windy"} for row in coming_json(4)]
    client.publish("m/prices/d", json.dumps(newer + older))
    wait_for_rows(service, NOW + 2 * HORIZON)
    assert (forecast(service), forecast(service, "e")) == (dear, others)

    broken = ["Offline", '{"price": 1}', '{"time": "soon", "price": 1}', '{"time": 1, "prize": 1}', b"\xff\xfe\x00"]
    for payload in ["", *broken]:
        client.publish("m/prices/d", payload)
    client.publish("m/prices/", coming_json(0)[0])
    wait_for_rows(service, len(broken) + 1, "rejected")
    reasons = " ".join(each["reason"] for each in service.model()["rejections"])
    assert all(cause in reasons for cause in ("which time", "soon", '"price", "temp"', "level for the device is empty"))
    assert "rejected values known ahead" in service.log()
    assert forecast(service) == dear

    client.publish("m/in/d", {"time": time_of(NOW), "load": load(NOW)})
    assert client.take(1)[0]["inputs"] == {"load": load(NOW)}
    assert service.count("rejected") == 0


def test_a_topic_with_no_device_is_the_fleets_even_within_the_samples_topics(serve, broker):
    model = with_ahead_topic("m", "in/prices").replace('time = "time" }\nout', 'fields = { price = "/eur/0" } }\nout')
    service = teach(serve(model, broker), "de")
    dear = [forecast(service, device, what_if=coming(4)) for device in "de"]
    client = broker.client()
    for hour in range(NOW, NOW + HORIZON):
        client.publish("m/in/prices", {"time": time_of(hour), "device": "exchange", "eur": [4]})
    wait_for_rows(service, NOW + HORIZON)
    assert [forecast(service, device) for device in "de"] == dear
    assert service.model()["devices"] == 2


@pytest.mark.parametrize("checkpoint", [False, True])
def test_values_outlast_a_kill(serve, broker, checkpoint):
    service = teach(serve(MODEL, broker), "def")
    give(service, coming(1))
    give(service, coming(2, "e"))
    if checkpoint:
        service.run("checkpoint")
    broker.client().publish("m/prices/f", json.dumps(coming_json(4)))
    wait_for_rows(service, NOW + 3 * HORIZON)
    before = [forecast(service, device) for device in "def"]
    service.kill()

    service = serve(MODEL, broker)
    assert [forecast(service, device) for device in "def"] == before
    assert service.model()["known_ahead"] == {"taken": NOW + 3 * HORIZON, "rejected": 0}


def test_stored_values_go_by_the_names_of_their_columns(serve):
    service = serve(MODEL)
    give(service, coming(3))
    give(service, coming(2, "e"))
    service.run("checkpoint")
    give(service, coming(4, "f"))
    service.kill()

    service = teach(serve(MODEL.replace('["price", "temp"]', '["wind", "price"]')), "def")
    assert all(holds(service, device, value) for device, value in zip("def", (3, 2, 4), strict=True))


def test_a_retained_message_counts_after_a_restart_only_if_it_was_missed(serve, broker):
    service, client = teach(serve(MODEL, broker), "de"), broker.client()
    client.publish("m/prices/d", json.dumps(coming_json(0)), retain=True)
    wait_for_rows(service, NOW + HORIZON)
    give(service, coming(4, "d"))
    service.kill()
    client.publish("m/prices/e", json.dumps(coming_json(3)), qos=0, retain=True)
    client.publish("elsewhere", "").wait_for_publish()

    service = serve(MODEL, broker)
    wait_for(lambda: service.metric("mqtt_received_total") == 2, "both retained messages")
    wait_for_rows(service, NOW + 3 * HORIZON)
    assert holds(service, "d", 4) and holds(service, "e", 3)


def retain(broker, value):
    """At QoS 0, so that a service that is down can get it only as the retained message."""
    client = broker.client()
    client.publish("m/prices/d", json.dumps(coming_json(value)), qos=0, retain=True)
    client.publish("elsewhere", "").wait_for_publish()


def restarted(serve, broker, model=MODEL, **options):
    """Once the retained message has been dealt with."""
    service = serve(model, broker, **options)
    wait_for(lambda: service.metric("mqtt_received_total") == 1, "the retained message")
    give(service, prices([0]))
    return service


def test_a_retained_message_that_returns_to_an_earlier_value_counts(serve, broker):
    service = teach(serve(MODEL, broker))
    for count, value in enumerate((1, 3), 1):
        retain(broker, value)
        wait_for_rows(service, NOW + count * HORIZON)
    service.kill()
    retain(broker, 1)
    assert holds(restarted(serve, broker), "d", 1)


def test_a_new_session_does_not_bring_back_an_old_retained_message(serve, broker):
    service = teach(serve(MODEL, broker, mqtt='session_expiry = "0s"'))
    retain(broker, 1)
    wait_for_rows(service, NOW + HORIZON)
    give(service, coming(3, "d"))
    service.kill()
    assert holds(restarted(serve, broker, mqtt='session_expiry = "0s"'), "d", 3)


@pytest.mark.parametrize("stored", [False, True])
def test_with_no_journal_a_retained_message_counts_again_only_if_it_was_lost(serve, broker, stored):
    service = teach(serve(MODEL, broker, server="journal = false"))
    service.run("checkpoint")
    retain(broker, 1)
    wait_for_rows(service, NOW + HORIZON)
    give(service, coming(3, "d"))
    if stored:
        service.run("checkpoint")
    service.kill()
    assert holds(restarted(serve, broker, server="journal = false"), "d", 3 if stored else 1)


def test_a_retained_message_counts_again_after_a_rollback(serve, broker):
    service = teach(serve(MODEL, broker))
    service.run("checkpoint")
    retain(broker, 1)
    wait_for_rows(service, NOW + HORIZON)
    service.run("rollback", "1")
    service.kill()
    assert holds(restarted(serve, broker), "d", 1)


def test_a_retained_message_that_was_unreadable_counts_once_the_configuration_is_mended(serve, broker):
    service = teach(serve(MODEL.replace('time = "time" }\nout', 'fields = { price = "eur" } }\nout'), broker))
    retain(broker, 1)
    wait_for_rows(service, HORIZON, "rejected")
    service.kill()
    assert holds(restarted(serve, broker), "d", 1)


def test_each_object_of_a_list_is_taken_or_rejected_unless_it_is_null(serve, broker):
    service = serve(MODEL, broker)
    values = [
        {"price": 1},
        {"price": None},
        {"price": "2 EUR"},
        {"prize": 1},
        {"price": 1, "temp": "mild"},
        {"temp": 1},
    ]
    rows = [{"time": time_of(hour)} | each for hour, each in enumerate(values)]
    broker.client().publish("m/prices/d", json.dumps(rows))
    wait_for_rows(service, 2)
    status = service.model()
    reasons = " ".join(each["reason"] for each in status["rejections"])
    assert status["known_ahead"] == {"taken": 2, "rejected": 3}
    assert all(cause in reasons for cause in ('"2 EUR"', '"mild"', "no usable value"))


def test_the_commands_refuse_what_they_would_misread_and_name_what_they_leave_out(serve, tmp_path):
    service, now = teach(serve(MODEL)), time_of(NOW)

    def run(args, text, code):
        (tmp_path / "p").write_text(text)
        return service.run(*args, tmp_path / "p", "--config", service.config, code=code).stderr

    what_if = ["predict", "--device", "d", "--what-if"]
    for args in (["ahead"], ["ahead", "--device", "d"], what_if):
        said = run(args, f"meter,time,price\nd,{now},1\ne,{now},2\n", 1)
        assert '"meter" is not used' in said and 'give "price" as 1 and 2' in said
        assert '"2.6 °C" on line 2' in run(args, f"time,price,temp\n{now},1,2.6 °C\n", 1)
    assert "which run from" in run(what_if, f"time,price\n{time_of(NOW - 2)},1\n{time_of(NOW - 1)},1\n", 2)
    assert service.model()["known_ahead"]["taken"] == NOW

    for args in (["ahead"], what_if):
        assert '"tmp" is not used' in run(args, f"time,price,tmp\n{now},1,2\n{now},1,3\n", 0)
        assert '"tmp" is not used' in run(args, json.dumps({"time": now, "Price": 1, "tmp": 2}), 0)
        assert '"temp" has no value' in run(args, f"time,price,temp\n{now},1,\n", 0)
        assert not run(args, f"Issued,time,price,temp\n{now - 2},{now},1,0\n{now - 1},{now},2,\n", 0)
    rows = (f"{device},{row['time']},{value}\n" for device, value in (("d", 3), ("", 0)) for row in coming_json(value))
    run(["ahead", "--device", "d"], "device,time,price\n" + "".join(rows), 0)
    assert holds(service, "d", 3)


def test_the_commands_send_files_and_ask_what_if(serve, tmp_path):
    service = teach(serve(MODEL), "de")

    def run(*args, text, code=0):
        (tmp_path / "p.csv").write_text(text)
        return service.run(*args, tmp_path / "p.csv", "--config", service.config, code=code)

    def table(*rows):
        lines = (f"{device},{row['time']},{value}\n" for device, value in rows for row in coming_json(value))
        return "device,time,price\n" + "".join(lines)

    def predicted(device):
        return service.ask("predict", "--device", device)["forecast"]

    mixed = table(("d", 4), ("", 1))
    supposed = [run("predict", "--json", "--device", device, "--what-if", text=mixed).stdout for device in "de"]
    supposed = [json.loads(each)["forecast"] for each in supposed]
    assert predicted("d") != supposed[0]
    assert run("ahead", text=mixed).stdout == "8 rows were taken, for 1 device and the whole fleet\n"
    assert [predicted(device) for device in "de"] == supposed
    assert run("ahead", "--device", "e", text=table(("", 0), ("d", 0))).stdout == "4 rows were taken, for 1 device\n"
    assert predicted("d") == supposed[0] and holds(service, "e", 0)

    taken = service.model()["known_ahead"]["taken"]
    for args, text, cause in (
        (["ahead"], table(("d", 1)) + "d,soon,1\n", "nothing was sent"),
        (["ahead"], "time,prize\n1,1\n", '"price"'),
        (["ahead"], "time,price\n1,n/a\n", "no row has a number"),
        (["ahead", "--device", "e"], table(("d", 1)), 'no rows of "e"'),
        (["ahead", "--device", "e"], "time,price\n" + "".join(f"{time_of(i)},1\n" for i in range(16385)), "16,384"),
        (["predict", "--device", "e", "--what-if"], table(("d", 1)), 'no rows of "e"'),
    ):
        assert cause in run(*args, text=text, code=1).stderr
    for hour in (NOW - 25, NOW + HORIZON):
        said = run("predict", "--device", "d", "--what-if", text=f"time,price\n{time_of(hour)},1\n", code=2).stderr
        assert "which run from 2023-11-27T11:00:00Z to 2023-11-27T14:00:00Z" in said
    assert service.model()["known_ahead"]["taken"] == taken


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (FORECAST.replace('id = "id"', 'ahead_topic = "w"'), "needs `known_ahead`"),
        (with_ahead_topic("m", "in/+"), "must differ from `topic`"),
        (with_ahead_topic("m", "prices/{field}"), "cannot have {field}"),
        (MODEL.replace("m/prices/{device}", "out/#"), "would come back in"),
        (f"[models.m]\n{KEYS.replace('temp', 'load')}", "also an input"),
    ],
)
def test_keys_that_could_not_work_are_refused(tmp_path, text, cause):
    (tmp_path / "c.toml").write_text(text)
    (tmp_path / "rows.jsonl").write_text(json.dumps(reading(0)))
    assert cause in tidemill("replay", "rows.jsonl", "--config", "c.toml", cwd=tmp_path, code=2).stderr
