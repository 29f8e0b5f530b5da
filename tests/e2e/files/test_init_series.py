"""`init` keeps a file's series apart or says that it cannot, and reports what their readings show."""

import json
import math
import random
import tomllib

import pytest
from init_rig import as_csv, at, near, run
from init_rig import init as init
from rig import tidemill


def made_up(seed):
    """A table in a random shape, and the levels of its series."""
    draw = random.Random(seed)
    ids = draw.sample(["device", "sensor", "site", "unit_id", "channel", "Anlage", "k", "lieu"], draw.randint(0, 2))
    devices = [{}]
    for name in ids:
        words = draw.choice([[1, 2, 3], [17, 4002, 93], ["north", "south", "east"]])[: draw.randint(2, 3)]
        devices = [device | {name: word} for device in devices for word in words]
    quantities = ["temp", "flow", "co2"][: draw.randint(1, 3)]
    field = draw.choice([None, None, "tag", "_field", "name", "Kennung"])
    value, flagged = draw.choice(["value", "_value", "Wert", "x"]), draw.random() < 0.3
    good, bad = draw.choice([("Good", "Bad"), (192, 0), ("true", "false")])
    levels = draw.sample(range(10, 900, 5), len(devices) * len(quantities))
    left = iter(levels)
    senders = [(device, {name: next(left) for name in quantities}) for device in devices]
    if field:
        senders = [(keys | {field: name}, {value: level}) for keys, own in senders for name, level in own.items()]
    timing = draw.choice(["together", "in turn", "jittered", "at random"])
    rows = []
    for place, (keys, own) in enumerate(senders):
        for step in range(draw.randint(25, 40)):
            shift = {"together": 0, "in turn": 20 * place, "jittered": draw.uniform(0, 3)}.get(
                timing, draw.uniform(0, 590)
            )
            spoilt = flagged and step % 11 == 5
            values = {name: 0 if spoilt else near(level, step) for name, level in own.items()}
            quality = {"quality": bad if spoilt else good} if flagged else {}
            state = {"mode": "eco" if step < 12 else "comfort"} if seed % 3 == 0 else {}
            rows.append({"time": at(600 * step + shift), **keys, **values, **quality, **state})
    if order := draw.choice([0, 1, 1, -1]):
        rows.sort(key=lambda row: row["time"], reverse=order < 0)
    if counter := draw.choice([None, "entry_id", "lfd"]):
        rows = [row | {counter: 7000 + number} for number, row in enumerate(rows)]
    names = draw.sample(list(rows[0]), len(rows[0]))
    rows = [{name: row[name] for name in names} for row in rows]
    return as_csv(rows) if draw.random() < 0.7 else "".join(json.dumps(row) + "\n" for row in rows), levels


def test_series_in_any_shape_are_never_merged(init):
    asked = []
    for seed in [*range(40), 135, 142, 150]:
        text, levels = made_up(seed)
        model, said, read = init(text)
        if model:
            assert read == [[level] for level in sorted(levels)], (seed, said)
        else:
            assert "cannot tell" in said, (seed, said)
            asked.append(seed)
    assert len(asked) <= 4


STEPS = range(40)
INFLUX_HEAD = (
    "#group,false,false,true,false,false,true,true\n#datatype,string,long,dateTime,dateTime,double,string,string\n"
)
EXPORTS = {
    "home assistant": (
        "entity_id,state,last_changed\n"
        + "".join(
            f"{name},{(near(level, i) if i else 'unavailable') if level else 'home'},{at(540 * i + level)}\n"
            for name, level in (("person.ada", 0), ("sensor.temp", 20), ("sensor.co2", 640))
            for i in STEPS
        ),
        [20, 640],
        {"field": "entity_id", "value": "state", "time": "last_changed"},
        ["need --sort", "2 series", "only on change", 'not numbers: "person.ada"'],
    ),
    "influxdb": (
        "\n".join(
            f"{INFLUX_HEAD},result,table,_start,_time,_value,_field,loc\n"
            + "".join(f",,{level},{at(0)},{at(60 * i)},{near(level, i)},{field},{place}\n" for i in STEPS)
            for field, place, level in (("t", "shed", 18), ("t", "loft", 23), ("rh", "shed", 55))
        ),
        [18, 23, 55],
        {"device": "loc", "field": "_field", "value": "_value", "time": "_time"},
        ["3 series, in 2 devices and 2 inputs", "every 1m."],
    ),
    "historian": (
        "DateTime,TagName,Value,Quality,QualityDetail\n"
        + "".join(
            f"{at(10 * i)},{tag},{'0,1,24' if i == 7 else f'{near(level, i)},0,192'}\n"
            for i in STEPS
            for tag, level in (("FT101", 12), ("TT101", 81))
        ),
        [12, 81],
        {"field": "TagName", "value": "Value", "time": "DateTime", "quality": "Quality", "good": ["0"]},
        ["No sample is late"],
    ),
    "thingspeak": (
        "created_at,entry_id,field1,latitude,status\n"
        + "".join(f"{at(900 * i)},{i * i + 500},{near(21, i)},,\n" for i in STEPS),
        [21],
        {"time": "created_at"},
        ["every 15m.", "horizon = "],
    ),
    "thingspeak's json": (
        json.dumps(
            {
                "channel": {"id": 9, "created_at": at(-9000), "latitude": "40.4"},
                "feeds": [{"created_at": at(60 * i), "entry_id": i, "field1": str(near(21, i))} for i in STEPS],
            }
        ),
        [21],
        {"readings": "feeds", "time": "created_at"},
        [],
    ),
    "a flag that is true when bad": (
        "Tag,Timestamp,Value,Questionable\n"
        + "".join(f"T,{at(i)},{near(5, i) if i % 9 else 0},{i % 9 == 0}\n" for i in STEPS),
        [5],
        {"field": "Tag", "value": "Value", "time": "Timestamp", "quality": "Questionable", "good": ["False"]},
        [],
    ),
    "logger": (
        '"TOA5","Ridge","CR1000X","1001","Std.06","CPU:r.CR1X","2222","Hourly"\n"TIMESTAMP","RECORD","AirTC"\n'
        '"TS","RN","Deg C"\n"","","Avg"\n' + "".join(f'"{at(3600 * i)}",{50 + i},{near(7, i)}\n' for i in STEPS),
        [7],
        {"time": "TIMESTAMP"},
        ["skips 0"],
    ),
    "titles as wide as the data": (
        "Station,Ridge\nSerial,1001\nTime,Level\n,m\n" + "".join(f"{at(60 * i)},{near(3, i)}\n" for i in STEPS),
        [3],
        {"time": "Time"},
        ["skips 0"],
    ),
    "a date and a time under other names": (
        ";Date,Ora,Tagname,Value\n"
        + "".join(
            f"2026-03-02,10:{i:02}:00,{tag},{near(a, i)}\n" for i in STEPS for tag, a in (("Table/a", 4), ("b", 9))
        ),
        [4, 9],
        {"field": "Tagname", "value": "Value", "time": [";Date", "Ora"]},
        ["every 1m."],
    ),
    "a list of numbers": (
        "".join(json.dumps({"Time": at(i), "ENERGY": {"Power": [near(5, i), near(9, i)]}}) + "\n" for i in STEPS),
        [5, 9],
        {"time": "Time", "fields": {f"ENERGY_Power_{n}": f"/ENERGY/Power/{n}" for n in (0, 1)}},
        [],
    ),
    "one series after another, beyond the first rows": (
        "ts,wo,a\n"
        + "".join(
            f"{17 * 10**8 + i},{wo},{near(a, i)}\n" for wo, a, n in (("x", 1, 20_200), ("y", 5, 200)) for i in range(n)
        ),
        [1, 5],
        {"device": "wo", "time": "ts"},
        [],
    ),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_exports(init, name):
    text, levels, source, phrases = EXPORTS[name]
    model, said, read = init(text)
    assert read == [[level] for level in levels], said
    assert model["source"] == source
    assert not [phrase for phrase in phrases if phrase not in said], said


def test_more_series_than_inputs_become_devices(init):
    model, _, read = init(as_csv([{"ts": at(i), "tag": f"T{n}", "v": near(n, i)} for i in range(4) for n in range(40)]))
    assert model["source"]["device"] == "tag" and read == [[n] for n in range(40)]


@pytest.mark.parametrize("name", ["sensor", "Ort"])
def test_series_that_were_logged_in_turn(init, name):
    names = {"sensor": [1, 2], "Ort": ["x", "y"]}[name]
    rows = [{"ts": at(86400 * n + 60 * i), name: names[n], "a": near(9 * n, i)} for n in range(2) for i in STEPS]
    assert init(as_csv(rows))[2] == [[0], [9]]


@pytest.mark.parametrize("name", ["timeseries_id", "ts_name", "Description", "label"])
def test_a_name_of_series_may_sound_like_a_time_or_a_state(init, name):
    draw = random.Random(0)
    rows = [
        {"ts": at(60 * i + draw.uniform(0, 59)), name: "abc"[n], "value": near(9 + n, i)}
        for i in STEPS
        for n in range(3)
    ]
    assert init(as_csv(rows))[2] == [[9], [10], [11]]


@pytest.mark.parametrize("parts", [["", "ext"], ["", 1, 2], ["", "", "", "L1", "L2"]])
def test_a_key_that_only_some_series_have_is_asked_about(init, parts):
    senders = [("m" if part or len(parts) == 2 else f"d{n}", part) for n, part in enumerate(parts)]
    rows = [
        {"ts": at(60 * i + n), "device": device, "channel": part, "a": near(20 + n, i)}
        for i in STEPS
        for n, (device, part) in enumerate(senders)
    ]
    assert '--field "channel", and fill it in' in init(as_csv(rows))[1]


def test_marks_on_one_series_are_no_series(init):
    rows = [
        {"ts": at(600 * i), "value": near(20, i), "Estimated": "NY"[i % 17 == 5], "Approval": "AP"[i > 70]}
        | {"source": "manual" if i == 9 else "auto", "Marker": "" if i % 10 else "B"}
        for i in range(100)
    ]
    assert init(as_csv(rows))[0]["source"] == {"time": "ts"}


def test_devices_that_spoke_once(init):
    assert len(init(as_csv([{"ts": at(n * n), "mac": f"AA:{n}", "a": 20 + n / 7} for n in range(12)]))[2]) == 12


def test_states_are_no_series(init):
    draw = random.Random(0)
    rows = [
        {"ts": at(3600 * i), "Stunde": i % 24, "wd": draw.choice("NESW"), "Betrieb": "AB"[i // 30 % 2]}
        | {
            "running": i // 7 % 2,
            "stage": draw.randrange(4),
            "temp": round(20 + math.sin(i * math.pi / 12) + draw.random() / 9, 2),
        }
        for i in range(240)
    ]
    model, said, _ = init(as_csv(rows))
    assert model["inputs"] == ["running", "stage", "temp"] and "device" not in model["source"], said


@pytest.mark.parametrize("stagger", [0, 30])
def test_series_that_nothing_names_are_refused(init, stagger):
    text = as_csv([{"ts": at(60 * i + stagger * n), "a": near(a, i)} for i in STEPS for n, a in enumerate((20, 55))])
    model, said, _ = init(text)
    assert not model and "cannot tell the series apart" in said and "--merge" in said
    assert init(text, "--merge")[2] == [[20, 55]]


def test_a_doubtful_column_is_asked_about(init):
    draw = random.Random(0)
    rows = [{"ts": at(60 * i), "wo": draw.choice("xy"), "a": near(20, i), "b": near(3, i)} for i in range(80)]
    assert 'give --device "wo"' in init(as_csv(rows))[1]
    assert init(as_csv(rows), "--device", "wo")[2] == [[3], [3], [20], [20]]
    assert init(as_csv(rows), "--merge")[2] == [[3], [20]]
    assert init(as_csv(rows), "--field", "wo", "--ignore", "b")[0]["inputs"] == ["y", "x"]
    assert 'there is no "w"' in init(as_csv(rows), "--ignore", "w")[1]


def test_meters_and_angles_are_told_from_their_like(init):
    draw, total, rows = random.Random(0), 31_200, []
    for i in range(400):
        total += draw.random()
        swing = draw.gauss(0, 15)
        rows.append(
            {"ts": at(900 * i), "reg": round(total, 2), "energy_today": i % 96 * 0.3, "vane": round(swing % 360, 1)}
            | {"wind_dir": round(180 + swing), "energy": round(draw.random(), 2), "level": i % 50 * 1.5}
            | {"load": round(355 + draw.random(), 1) if i // 9 % 2 else 0, "bearing_temp": round(60 + swing, 1)}
        )
    model, said, _ = init(as_csv(rows))
    assert model["aggregate"] == {"reg": "delta", "energy_today": "delta"} and model["resample"] == "15m"
    assert model["cyclic"] == {"vane": 360, "wind_dir": 360} and "horizon = 96, which is 24h ahead" in said


@pytest.mark.parametrize("kind", ["deadband", "kettle", "polled"])
def test_only_reports_on_change_are_held(init, kind):
    draw, now, value, rows = random.Random(1), 0, 20.0, []
    for i in range(200):
        if kind == "kettle":
            value = round(2000 + draw.gauss(0, 9), 1) if i % 4 else 0
        else:
            value = round(value + (draw.choice([-0.5, 0.5]) if kind == "deadband" else draw.gauss(0, 0.5)), 1)
        rows.append({"ts": at(now), "a": value})
        now += 1 + draw.expovariate(1 / (20 if kind == "kettle" and value else 900))
    model, said, _ = init(as_csv(rows))
    assert model.get("aggregate") == (None if kind == "polled" else {"a": "hold"}), said


def test_a_pipe_is_tried_too():
    done = run("init", "-", text=EXPORTS["influxdb"][0])
    assert done.returncode == 0 and "3 series" in done.stderr


def test_a_file_of_which_few_rows_can_be_read_is_refused(tmp_path):
    rows = [f"{at(60 * step)},{near(20, step)}{'' if step else ',1234'}\n" for step in range(40)]
    (tmp_path / "logger.csv").write_text("time,temp,serial\n" + "".join(rows))
    assert "39 of the 40 rows cannot be read" in tidemill("init", tmp_path / "logger.csv", code=1).stderr


@pytest.mark.parametrize("whole", [at, lambda seconds: 1772409600 + seconds])
def test_a_whole_timestamp_comes_before_a_date_beside_a_time_of_day(whole):
    rows = [
        {"ts": whole(60 * step), "batch_date": "2026-01-19", "elapsed": f"0:{step:02}", "a": near(20, step)}
        for step in range(40)
    ]
    assert tomllib.loads(run("init", "-", text=as_csv(rows)).stdout)["models"]["sensors"]["source"]["time"] == "ts"
