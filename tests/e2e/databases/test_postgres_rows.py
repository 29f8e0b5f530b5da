"""What a real PostgreSQL is given, and the dashboard on it."""

import csv
import json
import re
from datetime import datetime

import pytest
from database_rig import ODD, START, drained, forecaster, minutes, sink
from incident_rig import COOL, HOT, Plant, limited, listed, wait_until_delivered
from rig import LABELLED, ROOT, json_lines, tidemill, wait_for

DASHBOARD = json.loads((ROOT / "deploy/grafana/forecasts.json").read_text())


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


def test_a_history_that_is_sent_lands_as_its_results_say_and_names_stay_text(postgres, serve, tmp_path):
    schema, inputs = 'odd "schema"; --', ["a", 'b\'s "b"']
    model = forecaster('quantiles = [0.1, 0.9]\nsource = { device = "device", time = "time" }')
    service = serve(model.replace('["a", "b"]', json.dumps(inputs)) + postgres.sink(f"schema = {json.dumps(schema)}"))
    rows = [[device, START + 60 * step, step / 3, "" if step == 4 else -step] for step in range(9) for device in ODD]
    with (tmp_path / "history.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["device", "time", *inputs], *rows, rows[-1], [ODD[0], START - 60, 1, 1]])
    results = json_lines(service.run("send", tmp_path / "history.csv", "--config", service.config).stdout)
    assert [each["outcome"] for each in results[-3:]] == ["accepted", "duplicate", "late"]

    actuals, forecasts = {}, {}
    for result in results[:-2]:
        key = (result["device"], seconds(result["time"]))
        actuals |= {
            (*key, name): (value, result["anomaly"]) for name, value in result["inputs"].items() if value is not None
        }
        for step, time in enumerate(result["forecast_times"]):
            for target, each in result["forecast"].items():
                quantiles = {level: values[step] for level, values in each["quantiles"].items()}
                band = [each[part][step] for part in ("value", "lower", "upper")]
                forecasts[*key, target, seconds(time)] = (step + 1, *band, quantiles)
    assert (len(actuals), len(forecasts)) == (17 * len(ODD), 8 * 6 * len(ODD))
    assert drained(service)["written"] == len(actuals) + len(forecasts)
    quoted = '"' + schema.replace('"', '""') + '"'
    assert actuals == {
        (row["device"], seconds(row["time"]), row["input"]): (row["value"], row["anomaly"])
        for row in postgres.rows(f"SELECT * FROM {quoted}.actuals WHERE model = 'm'")
    }
    assert forecasts == {
        (row["device"], seconds(row["issued"]), row["target"], seconds(row["time"])): tuple(
            row[column] for column in ("step", "value", "lower", "upper", "quantiles")
        )
        for row in postgres.rows(f"SELECT * FROM {quoted}.forecasts")
    }
    assert f"sink db: {len(actuals) + len(forecasts)} rows written, 0 waiting" in service.run("status").stdout


def test_samples_that_share_the_time_of_their_message_keep_a_row_each_in_order(postgres, serve):
    service = serve(forecaster() + postgres.sink())
    service.api.ingest([{"device": device, "values": [1, step]} for step in range(50) for device in "de"])
    drained(service)
    rows = postgres.rows("SELECT value FROM tidemill.actuals WHERE input = 'b' ORDER BY device, time")
    assert [row["value"] for row in rows] == [*range(50)] * 2


def test_the_manual_has_the_columns_that_are_made(postgres, serve):
    serve(forecaster() + postgres.sink())
    query = "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = 'tidemill'"
    made = {tuple(row.values()) for row in wait_for(lambda: postgres.rows(query), "the tables")}
    sections = re.findall(r"^### `(\w+)`\n(.*?)(?=^#)", (ROOT / "docs/how-to/databases.md").read_text(), re.M | re.S)
    cells = [(table, cell) for table, text in sections for cell in re.findall(r"^\| (`.*?) \|", text, re.M)]
    assert made == {(table, column) for table, cell in cells for column in re.findall(r"`(\w+)`", cell)}


def test_resampled_rows_are_written_and_one_forecast_of_each_local_period(postgres, serve):
    model = forecaster('resample = "5m"\nsource = { time_zone = "Asia/Kolkata" }')
    only_actuals = postgres.sink('write = "actuals"\nschema = "only_actuals"', "actuals")
    service = serve(model + postgres.sink('forecast_every = "1h"') + only_actuals)
    hour = START - START % 3600
    service.api.ingest(minutes(range(121), ["d", "e"], hour))
    drained(service), drained(service, "actuals")
    rows = postgres.rows("SELECT * FROM tidemill.actuals WHERE device = 'd' AND input = 'b' ORDER BY time")
    assert [(seconds(row["time"]) - hour, row["value"]) for row in rows] == [(300 * n, 5 * n + 2) for n in range(24)]
    for device in "de":
        rows = postgres.rows(f"SELECT * FROM tidemill.forecasts WHERE step = 1 AND device = '{device}' ORDER BY time")
        assert all(row["issued"] == row["time"] for row in rows)
        first, *later = sorted({(seconds(row["issued"]) - hour) / 60 for row in rows})
        assert first <= 10 and later == [30, 90]
    assert sink(service, "actuals")["written"] == postgres.count("actuals")


def test_other_kinds_of_model_write_their_predictions(postgres, serve):
    events = '[models.events]\ntask = "next_token"\nbackend = "cpu"\ncategories = ["event"]\ntop_k = 2\n'
    service = serve(LABELLED + events + forecaster() + postgres.sink('models = ["state", "life", "events"]'))
    service.api.ingest(minutes(range(3)), model="m")
    (state,) = service.api.ingest([{**minutes([0])[0], "id": "nul\0"}], model="state")
    labelled = [{**each, "categories": ["on"], "label_values": [5, 6]} for each in minutes(range(3))]
    *_, life = service.api.ingest(labelled, model="life", category_columns=["mode"], label_columns=["hours", "wear"])
    happened = [{"device": "d", "categories": [event]} for event in ["open", "shut"] * 50]
    *_, last = service.api.ingest(happened, model="events", columns=[], category_columns=["event"])
    drained(service)

    def written(model, id):
        rows = postgres.rows(f"SELECT * FROM tidemill.predictions WHERE model = '{model}' AND id = '{id}'")
        return {row["output"]: (row["value"], row["chosen"]) for row in rows}

    classes = zip(["ok", "leak"], state.probabilities, strict=True)
    assert written("state", "nul%00") == {name: (value, name == state.predicted_class) for name, value in classes}
    assert written("life", life.id) == {"hours": (life.prediction[0], None), "wear": (life.prediction[1], None)}
    tokens = {each.word: (each.probability, rank == 0) for rank, each in enumerate(last.next_tokens)}
    assert tokens and written("events", last.id) == tokens
    assert (postgres.count("actuals"), postgres.count("forecasts")) == (8, 0)


def test_incidents_are_one_row_each_silenced_or_not_and_outlast_a_kill(postgres, serve):
    config, plant = (
        limited() + postgres.sink('write = "incidents"') + postgres.sink('write = "actuals"', "other"),
        Plant(),
    )
    service = serve(config)
    service.run("silence", "quiet*", "--for", "1h")
    plant.send(service, HOT, ODD[0], "quiet", "false")
    wait_until_delivered(service, 3, "db")
    assert postgres.count("incidents WHERE state = 'open' AND resolved IS NULL") == 3
    postgres.stop()
    plant.send(service, COOL, "quiet")
    ids = {each["device"]: each["incident"] for each in listed(service)}
    service.run("mark-false", ids["false"])
    service.kill()
    postgres.start()
    service = serve(config)
    wait_until_delivered(service, 5, "db")
    rows = {row["device"]: row for row in postgres.rows("SELECT * FROM tidemill.incidents")}
    assert {device: row["incident"] for device, row in rows.items()} == ids
    assert [rows[device]["state"] for device in (ODD[0], "quiet", "false")] == ["open", "resolved", "resolved"]
    quiet = rows["quiet"]
    assert (quiet["kind"], quiet["input"], quiet["value"], quiet["upper"]) == ("limit", "a", HOT, 90)
    assert seconds(quiet["resolved"]) - seconds(quiet["opened"]) == 60
    assert "95" in quiet["summary"] and quiet["resolution"] not in (None, quiet["summary"])
    assert [each["name"] for each in service.model()["incidents"]["receivers"]] == ["db"]


def as_grafana_sends(sql, values):
    sql = re.sub(r"\$\{(\w+):sqlstring\}", lambda name: "'" + values[name[1]].replace("'", "''") + "'", sql)
    sql = re.sub(r"\$__timeFilter\((\w+)\)", r"\1 BETWEEN $__timeFrom() AND $__timeTo()", sql)
    return sql.replace("$__timeFrom()", "'2023-11-14T22:20:00Z'").replace("$__timeTo()", "'2023-11-15T00:00:00Z'")


def test_the_compose_profile_feeds_every_query_of_the_dashboard_for_every_name(postgres, serve, tmp_path):
    postgres.run((ROOT / "docker/postgres.sql").read_text())
    commented = (ROOT / "docker/tidemill.toml").read_text().split("these lines.\n")[1]
    table = commented.replace("# ", "").replace("postgresql://tidemill@postgres/tidemill", postgres.url("tidemill"))
    service = serve(forecaster("quantiles = [0.1, 0.9]\nalerts = { limits = { b = { max = 15 } } }") + table)
    results = service.api.ingest(minutes(range(20), ODD))
    drained(service, "postgres")
    wait_for(lambda: postgres.count("incidents WHERE kind = 'limit'") == len(ODD), "the incidents")
    with pytest.raises(RuntimeError, match="permission denied"):
        postgres.run("DELETE FROM tidemill.actuals", "grafana")

    def ask(sql, values):
        return postgres.rows(as_grafana_sends(sql, values), "grafana")

    def offered(name, values):
        (variable,) = [each for each in DASHBOARD["templating"]["list"] if each["name"] == name]
        return {row["__text"]: row["__value"] for row in ask(variable["query"], values)}

    values = {"steps": "2", "model": offered("model", {})["m"]}
    devices = offered("device", values)
    assert set(devices) == set(ODD)
    for number, device in enumerate(ODD):
        values["device"] = devices[device]
        values["target"] = offered("target", values)["b"]
        answers = [[ask(each["rawSql"], values) for each in panel["targets"]] for panel in DASHBOARD["panels"]]
        (actual, newest), (_, past), (quantiles,), (scores,), (errors,), (incidents,) = answers
        own = results[number :: len(ODD)]
        assert [row["actual"] for row in actual] == list(range(6, 20))
        assert [row["forecast"] for row in newest] == list(own[-1].forecast[3:])
        assert [row["forecast"] for row in past] == [*(each.forecast[4] for each in own[4:]), own[-1].forecast[5]]
        assert sorted(row["metric"] for row in quantiles) == ["0.1"] * 3 + ["0.9"] * 3
        assert len(scores) == 14
        assert [(row["step"], row["forecasts"]) for row in errors] == [(1, 14), (2, 14), (3, 14)]
        missed = [abs(step - own[step - 1].forecast[3]) for step in range(6, 20)]
        assert errors[0]["mean absolute error"] == pytest.approx(sum(missed) / 14)
        assert [row["input"] for row in incidents if row["kind"] == "limit"] == ["b"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('type = "postgres"\nurl = "http://HERE"', "must begin with postgresql://"),
        ('type = "postgres"\nurl = "postgresql://me:secret@HERE/x"', "must not hold a password"),
        ('type = "postgres"\nurl = "postgresql://HERE/x?password=secret"', "must not hold a password"),
        ('type = "postgres"\nurl = "postgresql://HERE/x?secret=1"', "its URL is not"),
        ('type = "postgres"\nurl = "postgresql://HERE/x"\npassword_file = "absent"', 'cannot read "absent"'),
        ('type = "postgres"\nurl = "postgresql://HERE/x"\ntls = {}', "tls.ca: is required"),
        ('type = "postgres"\nurl = "postgresql://HERE/x"\ntoken_file = "t"', "is not for"),
        ('type = "postgres"\nurl = "postgresql://HERE/x"\nwrite = ["forecast"]', "must be some of"),
        ('type = "postgres"\nurl = "postgresql://HERE/x"\nmax_backlog = "1KiB"', "1MiB"),
        ('type = "influx"\nurl = "http://HERE"\nschema = "s"', "is only for"),
        ('type = "influx"\nurl = "http://HERE"\ndatabase = "d"\nbucket = "b"', "cannot go with `database`"),
        ('type = "influx"\nurl = "http://HERE/write?precision=s"', "must not set `precision`"),
        ('type = "webhook"\nurl = "http://HERE"\nwrite = "incidents"', "is only for"),
    ],
)
def test_a_mistake_in_a_sink_stops_the_start_and_shows_no_secret(postgres_server, tmp_path, keys, message):
    keys = keys.replace("HERE", f"127.0.0.1:{postgres_server.port}")
    (tmp_path / "c.toml").write_text(
        f'[server]\ngrpc = "127.0.0.1:0"\nhttp = "127.0.0.1:0"\n{forecaster()}[sinks.db]\n{keys}'
    )
    said = tidemill("serve", "--config", "c.toml", code=2, cwd=tmp_path).stderr
    assert message in said and "secret" not in said


def test_libpq_is_needed_only_with_a_sink_and_the_error_names_its_package(postgres, serve, tmp_path, monkeypatch):
    (tmp_path / "libpq.so.5").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=":")
    service = serve(forecaster())
    service.stop()
    service.config.write_text(service.config.read_text() + postgres.sink())
    assert "install the package libpq5" in tidemill("serve", "--config", service.config, code=2, cwd=tmp_path).stderr
