"""Data as Python programs hold it. What the client sent is read back from the service's results."""

import itertools
import random
from collections import namedtuple
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from python_rig import tidemill
from rig import FORECAST, Service

MODELS = (
    FORECAST
    + '[models.flag]\ntask = "classify"\ninputs = ["id"]\ncategories = "mode"\nlabel = "y"\nclasses = ["0", "1"]'
    + """
[models.own]
task = "forecast"
inputs = ["a"]
source = { device = ["site", "id"], time = "/meta/zeit", time_zone = "Europe/Rome" }
[models.parts]
task = "forecast"
inputs = ["a"]
source = { device = ["site", "device"], time = ["date", "time"], time_zone = "Europe/Rome" }
[models.plug]
task = "forecast"
inputs = ["a"]
source = { time = "Time", time_zone = "Europe/Rome" }
[models.logger]
task = "forecast"
inputs = ["a"]
source = { device = "station", time = "stamp", time_format = "%d/%m/%Y %H:%M" }
"""
)
NANOS = [1_700_000_000_123_456_789, 1_700_000_060_000_000_001]
TIMES = np.array(NANOS, "datetime64[ns]")
FRAME = pd.DataFrame({"b": [2, None], "note": "ignored", "a": [1.5, 3], "time": TIMES, "id": ["007", "7"]})
ARRAY = np.array([[1.5, 2], [3, np.nan]])
BESIDE = {"time": TIMES, "id": ["007", "7"]}
fresh = map("device {}".format, itertools.count())


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    service = Service(tmp_path_factory.mktemp("service"), MODELS)
    try:
        service.wait_until_listening()
        yield service.grpc
    finally:
        service.stop()


@pytest.fixture(scope="module")
def client(address):
    with tidemill.Client(address, model="m") as made:
        yield made


def read(results):
    return [(result.outcome, result.time_ns, result.id, result.inputs) for result in results]


EXPECTED = [("accepted", NANOS[0], "007", {"a": 1.5, "b": 2}), ("accepted", NANOS[1], "7", {"a": 3, "b": None})]
TABLES = {
    "frame": (FRAME, {}),
    "nullable": (FRAME.convert_dtypes(), {}),
    "text": (FRAME.astype(str), {}),
    "categorical": (FRAME.astype({"id": "category", "time": "category"}), {}),
    "zoned": (FRAME.assign(time=FRAME["time"].dt.tz_localize("UTC").dt.tz_convert("Asia/Kolkata")), {}),
    "index": (FRAME.set_index("time").rename_axis(None), {}),
    "two levels": (FRAME.rename(columns={"time": "ts"}).set_index(["id", "ts"]), {}),
    "capitals": (FRAME.rename(columns={"time": "Time"}), {}),
    "dicts with capitals": (FRAME.rename(columns={"time": "TIME "}).to_dict("records"), {}),
    "periods": (FRAME.set_index("time").rename_axis(None).to_period("ns"), {}),
    "text index": (FRAME.astype({"time": str}).set_index("time").rename_axis("timestamp"), {}),
    "unnamed text index": (FRAME.astype({"time": str}).set_index("time").rename_axis(None), {}),
    "text tuples": (list(FRAME.astype({"time": str}).set_index("time").itertuples()), {}),
    "time beside": (FRAME.rename(columns={"time": "ts"}), {"time": FRAME["time"]}),
    "dicts": (FRAME.to_dict("records"), {}),
    "tuples": (list(FRAME.set_index("time").itertuples()), {}),
    "series": ([row for _, row in FRAME.set_index("time").iterrows()], {}),
    "columns": ({"a": ARRAY[:, 0], "b": [2, None], "time": NANOS, "id": ("007", 7)}, {}),
    "structured": (FRAME.to_records(), {}),
    "records": (list(FRAME.to_records()), {}),
    "array": (ARRAY, BESIDE),
    "single precision": (ARRAY.astype(np.float32), BESIDE),
    "reordered": (ARRAY[:, ::-1], {"columns": ["b", "a"], **BESIDE}),
    "masked": (np.ma.masked_equal([[1.5, 2], [3, -200]], -200), BESIDE),
    "lists": ([[1.5, 2], (3, None)], BESIDE),
    "absent key": ([{"a": 1.5, "b": 2}, {"a": 3}], BESIDE),
}


@pytest.mark.parametrize("shape", TABLES)
def test_every_shape_of_table_gives_the_same_samples(client, shape):
    table, arguments = TABLES[shape]
    assert read(client.send_many(table, device=next(fresh), **arguments)) == EXPECTED


def test_the_device_is_found_in_any_letter_case(client):
    devices = [next(fresh), next(fresh)]
    assert [result.device for result in client.send_many(FRAME.assign(Device=devices))] == devices


def test_fields_name_the_datas_own_columns(address):
    names = {"a": "Temp", "time": "ts", "id": "n", "device": "station"}
    frame = FRAME.assign(device=next(fresh)).rename(columns=names)
    with tidemill.Client(address, model="m", fields=names) as client:
        assert read(client.send_many(frame)) == EXPECTED
        assert client.send(frame.to_dict("records")[1]).outcome == "duplicate"
        with pytest.raises(ValueError, match="no 'station'"):
            client.send_many(frame.drop(columns="station"))
    with tidemill.Client(address, model="m", fields={"tmie": "ts"}) as client, pytest.raises(ValueError, match="tmie"):
        client.send([1, 2])


@pytest.mark.filterwarnings("error")
def test_a_time_under_another_name_is_used_refused_or_warned_of(client):
    for key, value in (("ts", "2023-11-14T22:13:20Z"), ("Timestamp", 1_700_000_000_000), ("measured_at", 1.7e9)):
        assert client.send({"a": 1, key: value}, device=next(fresh)).time_ns == 17 * 10**17
        assert client.send_many([{"a": 1, key: value}], device=next(fresh))[0].time_ns == 17 * 10**17
        assert client.send({"a": 1, key: value}, device=next(fresh), time=5).time_ns == 5 * 10**9
    table = {"a": [1, 2], "b": [1, 2], "created_at": NANOS}
    assert [result.time_ns for result in client.send_many(table, device=next(fresh))] == NANOS
    for more in ({"ts": "14/11/2023 22:13"}, {"date": "2023-11-14"}, {"ts": 1_700_000_000, "timestamp": 1_600_000_000}):
        with pytest.raises(ValueError, match="the time\\? Pass it as `time`"):
            client.send({"a": 1, **more})
    for key, value in (("calibrated", "2023-11-14"), ("last_seen", 1_700_000_000), ("ts", 81_000)):
        with pytest.warns(UserWarning, match=f"'{key}' looks like a time"):
            assert client.send({"a": 1, key: value}, device=next(fresh)).time.year > 2023
    others = {"t": 21.5, "uptime": 500, "energy": 1_700_000_000, "firmware": "1.2.3", "tags": ["x"]}
    assert client.send({"a": 1, **others}, device=next(fresh)).outcome == "accepted"


def test_the_sources_own_keys_are_read_as_in_a_message(address):
    with tidemill.Client(address, model="own") as client:
        times = ["2023-11-14T23:13:20", "2023-11-14T22:13:21Z", 1_700_000_002]
        rows = [{"site": "x", "id": 7, "a": 1, "meta": {"zeit": time}} for time in times]
        for results, device in (
            (client.send_many(rows), "x/7"),
            (client.send_many(pd.DataFrame(rows).assign(id=8)), "x/8"),
        ):
            assert [(r.outcome, r.device, r.time_ns // 10**9 % 100_000) for r in results] == [
                ("accepted", device, second) for second in range(3)
            ]
        assert client.send(rows[0], device="named").device == "named"
    with tidemill.Client(address, model="logger") as client:
        assert client.send({"station": "s", "stamp": TIMES[0], "a": 1}).time_ns == NANOS[0]
        for stamp in ("01/02/2026 10:00", 260211064000):
            with pytest.raises(ValueError, match="does not apply the source's `time_format`"):
                client.send({"station": "s", "stamp": stamp, "a": 1})


def test_the_sources_keys_may_have_the_plain_names_among_them(address):
    with tidemill.Client(address, model="parts") as client:
        rows = [{"site": site, "device": 1, "date": "2023-11-14", "time": "23:13:20", "a": 1} for site in "wxyz"]
        results = [*client.send_many(rows[:2]), *client.send_many(pd.DataFrame(rows[2:]))]
        assert [(r.device, r.time_ns) for r in results] == [(f"{site}/1", 17 * 10**17) for site in "wxyz"]
        assert client.send({"device": "d", "time": TIMES[0], "a": 1}).device == "d"
    with tidemill.Client(address, model="plug") as client:
        assert client.send({"Time": "2023-11-14T23:13:20", "a": 1}).time_ns == 17 * 10**17


def test_predict_on_an_array_names_the_call_that_takes_one(client):
    for x in (ARRAY, ARRAY.tolist(), FRAME):
        with pytest.raises(ValueError, match="predict_on_batch"):
            client.predict(x)


def test_times_are_exact_in_every_spelling(client):
    draw = random.Random(0)
    for nanos in [0, -1, 2**63 - 1, *(draw.randrange(-(2**62), 2**63) for _ in range(50))]:
        stamp = pd.Timestamp(nanos)
        spellings = [stamp, np.datetime64(nanos, "ns"), stamp.isoformat(), f"{stamp}Z"]
        if abs(nanos) < 2**62:
            zoned = stamp.tz_localize("UTC").tz_convert(timezone(timedelta(minutes=draw.randrange(-700, 700))))
            spellings += [zoned, zoned.isoformat(), Decimal(nanos).scaleb(-9), f"{Decimal(nanos).scaleb(-9):f}"]
        results = client.send_many([[1, 2]] * len(spellings), time=spellings, device=next(fresh))
        assert {result.time_ns for result in results} == {nanos}
        assert pd.Timestamp(results[0].to_dict()["time"]).value == nanos
    for spelling, nanos in (
        (1_700_000_000.1, 1_700_000_000_100_000_000),
        (np.float64(1_700_000_000_100), 1_700_000_000_100_000_000),
        (np.int64(1_700_000_000_100_000), 1_700_000_000_100_000_000),
        (datetime(2023, 11, 14, 22, 13, 20, 1), 1_700_000_000_000_001_000),
        (datetime(2023, 11, 14, 22, 13, 20, tzinfo=UTC), 1_700_000_000_000_000_000),
        (pd.Timestamp("2023-11-14 22:13:20").as_unit("s"), 1_700_000_000_000_000_000),
        (date(1970, 1, 2), 86_400 * 10**9),
        (np.datetime64("1970-01-02"), 86_400 * 10**9),
    ):
        assert client.send([1, 2], time=spelling, device=next(fresh)).time_ns == nanos


def test_numbers_and_missing_values(client):
    missing = [None, np.nan, np.float32("nan"), -np.inf, pd.NA, pd.NaT, "", "nan", "unavailable"]
    numbers = [(True, 1), (np.False_, 0), ("ON", 1), (" 1.5 ", 1.5), (Decimal("0.25"), 0.25), (np.int8(-3), -3)]
    cases = [*numbers, (90_000_000.05, 90_000_000.05), *((each, None) for each in missing)]
    results = client.send_many([{"a": value} for value, _ in cases], device=next(fresh))
    assert [result.inputs["a"] for result in results] == [number for _, number in cases]
    assert client.send(namedtuple("Reading", "b a")(1, 2)).inputs == {"a": 2, "b": 1}
    assert client.send_many([]) == client.send_many(FRAME[:0]) == []


def test_names_stay_text(client):
    names = {
        "007": "007",
        " ü/#\n": " ü/#\n",
        8: "8",
        9.0: "9",
        np.uint64(2**63 + 1): str(2**63 + 1),
        np.str_("x"): "x",
    }
    results = client.send_many([[1, 2]] * len(names), device=names.keys(), id=names.keys())
    assert [(result.device, result.id) for result in results] == [(text, text) for text in names.values()]


def test_a_models_own_column_called_id_is_an_input_and_classes_may_be_numbers(address):
    with tidemill.Client(address, model="flag") as client:
        labels = [1, 0.0, True, np.float32(0), "1", None, np.nan, "NA"]
        results = client.send_many([{"id": 5, "mode": 3, "y": label} for label in labels])
        assert {(result.outcome, result.inputs["id"]) for result in results} == {("accepted", 5)}
        assert [result.loss is not None for result in results] == [True] * 5 + [False] * 3


@pytest.mark.parametrize(
    ("table", "arguments", "cause"),
    [
        (FRAME.drop(columns="b"), {}, "no column 'b'"),
        (pd.concat([FRAME, FRAME["a"]], axis=1), {}, "two columns 'a'"),
        (FRAME.rename(columns={"time": "ts"}), {}, "is the column 'ts' the time"),
        (FRAME.astype(str).rename(columns={"time": "Timestamp"}), {}, "is the column 'Timestamp' the time"),
        (FRAME.assign(Device="d", DEVICE="e"), {}, "Name one in `fields`"),
        (FRAME.assign(time=[TIMES[0], pd.NaT]), {}, "row 1.*time is missing"),
        (FRAME.assign(device=["d", None]), {}, "row 1.*device is missing"),
        (FRAME.assign(a=["1", "1,5"]), {}, "row 1.*'a' is '1,5'"),
        (FRAME.assign(a=TIMES), {}, "not a number"),
        (FRAME.assign(id=[1.0, 2.0**60]), {}, "lost digits"),
        (FRAME, {"device": "note"}, "not a column's name"),
        (FRAME, {"columns": ["b", "a"]}, "names its own columns"),
        (FRAME, {"label": 1}, "takes no labels"),
        (ARRAY, {"id": "same"}, "one value for each row"),
        (ARRAY, {"device": ["d"]}, "1 values for 2 rows"),
        (ARRAY, {"device": "é" * 129}, "256 bytes"),
        (ARRAY, {"time": "02/03/2026"}, "not a time"),
        (ARRAY, {"time": np.array(["3000", "3001"], "datetime64[Y]")}, "not a time"),
        (ARRAY, {"time": pd.to_timedelta([1, 2])}, "not a time"),
        (np.ones((2, 3)), {}, "3 values for the columns"),
        (np.ones((2, 2, 4)), {}, "not a number"),
        ({"a": 1, "b": 2}, {}, "goes to `send`"),
        ({"a": [1], "b": [2, 3]}, {}, "differ in length"),
        ([{"a": 1}, {"status": "Offline"}], {}, "row 1.*none of"),
        ([{1, 2}], {}, "is a set"),
        ('[{"a": 1}]', {}, "parse it"),
    ],
)
def test_bad_data_names_its_cause_and_sends_nothing(client, table, arguments, cause):
    before = client.status()["models"][0]["received"]
    with pytest.raises(ValueError, match=cause):
        client.send_many(table, **arguments)
    assert client.status()["models"][0]["received"] == before
