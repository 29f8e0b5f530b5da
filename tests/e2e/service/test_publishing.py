"""Which results reach a real broker, with which fields, and which of them it retains."""

import json

import pytest
from rig import FORECAST, LABELLED, PATIENCE, reading, tidemill, wait_for


def forecasting(model="", output=""):
    return FORECAST.replace("inputs =", f"horizon = 4\n{model}\ninputs =") + output + "\n"


def retained(broker, *filters):
    """What a new subscriber is given, by topic."""
    client, found = broker.client(*filters, "end"), {}
    client.publish("end", "")
    while (message := client.inbox.get(timeout=PATIENCE)).topic != "end":
        assert message.retain
        found[message.topic] = json.loads(message.payload)
    return found


def test_only_new_forecasts_are_published_with_the_chosen_fields(serve, broker):
    keys = 'publish = "forecasts"\nfields = ["id", "forecast.quantiles", "forecast_times"]'
    service = serve(forecasting("forecast_every = 4\nquantiles = [0.1, 0.9]", keys), broker)
    client, watch = broker.client("out/#"), service.api.call("Watch", {})
    next(watch)
    for step in range(40):
        for payload in (reading(step, id=step), reading(step, id=step), "Offline"):
            client.publish("in/d", payload)
    watched = []
    while len(watched) < 120:
        watched += next(watch).batch.results
    made = [result for result in watched[::3] if result.forecast]
    assert len(made) == 10
    published = client.take(len(made))
    assert [each["id"] for each in published] == [result.id for result in made]
    last = published[-1]
    assert list(last) == ["topic", "model", "device", "id", "outcome", "forecast", "forecast_times"]
    assert last["forecast"]["b"] == {"quantiles": {"0.1": made[-1].quantiles[8:12], "0.9": made[-1].quantiles[12:]}}
    assert service.ask("predict", "--device", "d")["forecast_times"][0] == last["forecast_times"][3]
    wait_for(lambda: service.metric("mqtt_outbox_depth") == 0, "the outbox to empty")
    wait_for(lambda: service.metric("mqtt_published_total") == 10 + service.metric("alerts_total"), "no others")
    assert retained(broker, "out/#") == {}
    assert "use --via grpc" in service.run("simulate", "--via", "mqtt", code=2).stderr
    assert service.ask("simulate", "--devices", "2", "--rate", "500", "--seconds", "0.1")["accepted"] > 0


def test_a_reading_that_closes_no_row_is_no_new_forecast(serve, broker):
    serve(forecasting('resample = "5m"', 'publish = "forecasts"\nfields = ["row", "forecast.value"]'), broker)
    client = broker.client("out/#")
    for step in range(21):
        client.publish("in/d", reading(step))
    published = client.take(4)
    assert len({each["row"]["time"] for each in published}) == 4
    assert all(list(each["forecast"]["a"]) == ["value"] for each in published)


@pytest.mark.parametrize("version", ["3.1.1", "5"])
def test_a_new_subscriber_gets_the_newest_forecast_and_no_alert(serve, broker, version):
    keys = 'retain = true\nfields = ["id", "forecast"]'
    serve(forecasting("forecast_every = 4", keys), broker, f'version = "{version}"')
    client, alerts = broker.client("out/#"), broker.client("alert/#")
    for step in range(602):
        client.publish("in/d", reading(step, id=step))
    client.publish("in/d", reading(602, a=1e4, b=1e4))
    client.publish("in/d", "Offline")
    results = client.take(604)
    assert results[-1]["outcome"] == "rejected" and results[-1]["reason"]
    assert alerts.take(1)[0]["anomaly"] > 0.5
    made = [result for result in results if "forecast" in result]
    assert 150 <= len(made) <= 151
    assert retained(broker, "out/#", "alert/#") == {made[-1].pop("topic"): made[-1]}


def test_another_task_retains_its_prediction_and_the_simulator_passes_over_it(serve, broker):
    keys = '[models.state.output]\nretain = true\nfields = "class"\n'
    service = serve(LABELLED.replace("[models.state.output]\n", keys), broker)
    for _ in range(2):
        report = service.ask(
            "simulate", "--model", "state", "--via", "mqtt", "--devices", "8", "--rate", "400", "--seconds", "0.1"
        )
        assert report["sent"] == report["answered"] == report["accepted"]
        kept = retained(broker, "state/#")
        assert [list(each) for each in kept.values()] == [["model", "device", "outcome", "class"]] * 8


def test_a_broker_that_retains_nothing_still_gets_the_results(serve, idle_broker):
    broker = idle_broker.start(more="retain_available false\n")
    service, client = serve(forecasting(output="retain = true"), broker, 'version = "5"'), broker.client("out/#")
    for step in range(3):
        client.publish("in/d", reading(step))
    assert all(result["forecast"] for result in client.take(3))
    assert "`retain` has no effect" in service.log()
    assert service.metric("mqtt_disconnects_total") == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (forecasting(output='publish = "new"'), 'one of "all", "forecasts"'),
        (forecasting(output="fields = []"), "names no field"),
        (forecasting(output='fields = ["forecast.quantiles"]'), 'have no "forecast.quantiles"'),
        (forecasting(output="retain = true").replace('topic = "out/{device}"\n', ""), "retain: needs `topic`"),
        (forecasting(output='retain = true\n[cluster]\nurls = ["nats://127.0.0.1:1"]'), "cannot go with [cluster]"),
        (LABELLED + '[models.life.output]\ntopic = "out"\npublish = "forecasts"\n', "publish: does not apply"),
    ],
)
def test_a_key_that_could_not_do_what_it_says_is_refused(tmp_path, text, cause):
    (tmp_path / "c.toml").write_text(text)
    (tmp_path / "rows.csv").write_text("time,id,a,b\n0,0,1,2\n")
    assert cause in tidemill("replay", "rows.csv", "--config", "c.toml", cwd=tmp_path, code=2).stderr
