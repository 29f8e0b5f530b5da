"""Files and messages as they really come, through `decode`, `replay` and `send`."""

import csv
import gzip
import json
import re
import subprocess
from datetime import UTC, datetime, timedelta
from html.parser import HTMLParser
from zoneinfo import ZoneInfo

import pytest
from rig import FORECAST, LABELLED, PATIENCE, ROOT, TIDEMILL, json_lines, reading, tidemill

MODEL = '[models.m]\ntask = "forecast"\nbackend = "cpu"\ninputs = ["a", "b"]\n[models.m.source]\n'
KEYS = 'device = "dev"\ntime = "time"\n'
ROWS = [
    {"dev": "Süd", "time": "2026-01-01T00:00:00Z", "a": 1.5, "b": None},
    {"dev": "007", "time": "2026-01-01T00:01:00Z", "a": -2, "b": 3},
]
WANTED = [{"device": row["dev"], "time": row["time"], "inputs": {"a": row["a"], "b": row["b"]}} for row in ROWS]
CSV = "dev,time,a,b\nSüd,2026-01-01 00:00,1.5,\n007,2026-01-01 00:01,-2,3\n"
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


@pytest.fixture
def run(tmp_path):
    def command(*args, config=MODEL + KEYS, stdin=b"", code=0):
        (tmp_path / "c.toml").write_text(config)
        words = [TIDEMILL, *args, "--config", "c.toml"]
        done = subprocess.run(words, cwd=tmp_path, input=stdin, capture_output=True, timeout=PATIENCE)
        assert done.returncode == code, done.stderr
        return done.stdout.decode(), done.stderr.decode()

    return command


SAVED = {
    "a.tsv": CSV.replace(",", "\t").encode(),
    "padded.csv": CSV.replace("Süd", "Süd\0\0").encode(),
    "a.csv.gz": gzip.compress(CSV.encode()),
    "joined.gz": gzip.compress(CSV.encode()[:20]) + gzip.compress(CSV.encode()[20:]),
    "blocks.gz": gzip.compress(CSV.encode()) + bytes(100_000),
    "a.jsonl": JSONL.encode(),
    "a.jsonl.gz": gzip.compress(JSONL.encode()),
    "windows.ndjson": ("\ufeff" + JSONL.replace("\n", "\r\n\r\n{}\r\n")).encode(),
    "keys.jsonl": JSONL.replace('"a"', '"A "').replace('"time"', '"Time"').encode(),
    "list.json": json.dumps(ROWS).encode(),
    "indented.json": json.dumps(ROWS, indent=2).encode(),
    "jq.txt": "".join(json.dumps(row | {"note": '}"\\'}, indent=2) for row in ROWS).encode(),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_and_a_pipe_give_the_same_rows_however_they_were_saved(run, tmp_path, name):
    (tmp_path / name).write_bytes(SAVED[name])
    for out, errors in (run("decode", name), run("decode", "-", stdin=SAVED[name])):
        assert (json_lines(out), errors) == (WANTED, "")


@pytest.mark.parametrize("text", [CSV, JSONL])
def test_another_encoding_is_named_and_then_read(run, tmp_path, text):
    name = "a.csv" if text == CSV else "a.jsonl"
    (tmp_path / name).write_bytes(text.encode("utf-16"))
    assert "set encoding" in run("decode", name, code=1)[1]
    for encoding in ("utf-16", "latin1"):
        out, _ = run("decode", "-", config=f'{MODEL}{KEYS}encoding = "{encoding}"', stdin=text.encode(encoding))
        assert json_lines(out) == WANTED


@pytest.mark.threads
def test_files_of_many_chunks(run):
    rows = [{"dev": "é€" * (i % 9 + 1), "time": 1_700_000_000 + i, "a": i} for i in range(9000)]
    packed = gzip.compress(json.dumps(rows, ensure_ascii=False).encode("gb18030"))
    config = f'{MODEL}{KEYS}encoding = "gb18030"'
    out, errors = run("decode", "-", config=config, stdin=packed)
    assert [(row["device"], row["inputs"]["a"]) for row in json_lines(out)] == [(r["dev"], r["a"]) for r in rows]
    assert 'there is no key "b"' in errors

    cut, errors = run("decode", "-", config=config, stdin=packed[:-200], code=1)
    assert "gzip data is cut short" in errors and out.startswith(cut) and len(cut) > len(out) / 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (JSONL.replace('"a"', '"x"').replace('"b"', '"y"'), 'no key "a", "b". The keys found are "dev", "time", "x"'),
        (JSONL.replace("2026-01-01T", "01/02/2026 "), "set time_format"),
        (JSONL.replace('"', "'"), "line 1: the row is not valid JSON"),
        ("", "it is empty"),
    ],
)
def test_a_json_file_that_would_be_misread_is_refused(run, text, cause):
    assert cause in run("decode", "-", stdin=text.encode(), code=1)[1]


def test_a_bad_json_row_gives_its_line_and_costs_no_other(run):
    text = '{"dev": "d", "a"\n\n' + JSONL.replace("1.5", '"1,5"') + '{"dev": "d", "time": 1700000000}'
    out, errors = run("decode", "-", stdin=text.encode())
    broken, odd, second, empty = json_lines(out)
    assert broken["skipped"].startswith("line 1: ") and second == WANTED[1]
    assert odd["inputs"] == empty["inputs"] == {"a": None, "b": None} and '"1,5" on line 3' in errors


def test_an_object_that_is_cut_short_in_a_list_costs_no_other(run):
    whole = json.dumps(ROWS[1])
    for length in range(1, len(whole)):
        text = f"[\n{whole},\n{whole[:length]}\n{whole},\n{whole[:length]}\n{whole}\n]\n"
        rows = json_lines(run("decode", "-", stdin=text.encode())[0])
        assert rows[::2] == [WANTED[1]] * 3, text
        assert [row["skipped"][:7] for row in rows[1::2]] == ["line 3:", "line 5:"], text
    text = f'[\n{whole},\n{{"x": [1,\n{whole},\n{whole}\n]\n'
    assert "ends inside the object that starts on line 3" in run("decode", "-", stdin=text.encode(), code=1)[1]
    text = f'[\n{whole[:-1]}, "x":\n{{"y": [\n{{}},\n{{}}]}}}}\n]\n'
    assert json_lines(run("decode", "-", stdin=text.encode())[0]) == [WANTED[1]]


@pytest.mark.parametrize(
    ("spelling", "warning"), [('"a": [1]', '"[...]" on line 2'), ('"A": 1', '"A", first on line 2, is not read as "a"')]
)
def test_a_value_that_a_later_json_row_hides_brings_a_warning(run, spelling, warning):
    out, errors = run("decode", "-", stdin=JSONL.replace('"a": -2', spelling).encode())
    assert json_lines(out)[1]["inputs"] == {"a": None, "b": 3} and warning in errors


def test_history_names_an_archives_own_columns(run, tmp_path):
    live = MODEL + 'topic = "in/{device}"\ntime = "/meta/ts"\nfields = { a = "/x/a" }\n'
    (tmp_path / "a.csv").write_text(CSV.replace(",a,", ",Temp C,"))
    assert "[models.NAME.history]" in run("decode", "a.csv", config=live, code=1)[1]
    both = f'{live}[models.m.history]\n{KEYS}fields = {{ a = "Temp C" }}'
    results = json_lines(run("replay", "a.csv", config=both)[0])
    assert [{key: result[key] for key in WANTED[0]} for result in results] == WANTED
    message = json.dumps({"topic": "in/d", "payload": '{"x": {"a": 4}}'}).encode()
    assert json.loads(run("decode", config=both, stdin=message)[0])["inputs"] == {"a": 4, "b": None}


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ('fields = { c = "x" }', "none of the model's inputs"),
        ('time = "/a~b"', "not a JSON pointer"),
        ('encoding = "klingon"', "iconv -l"),
        ('topic = "in/{field}"', "needs `value` for a JSON payload"),
        ('topic = "in/{field}"\nformat = "senml"', 'only with format = "scalar" or "json"'),
        ('field = "tag"', "needs `value`"),
        ('value = "v"', "needs `field`"),
        ('good = ["0"]', "needs `quality`"),
        ('format = "scalar"\ntopic = "in/{device}"', "needs {field}"),
        ('[models.m.history]\ntopic = "in"', 'unknown key "topic"'),
    ],
)
def test_mistakes_in_a_source(run, keys, cause):
    assert cause in run("decode", config=MODEL + keys, code=2)[1]


def test_decode_says_why_a_message_is_skipped(run):
    lines = [
        {"topic": "in/d", "payload_hex": '{"a": 1, "dev": "é"}'.encode("latin1").hex()},
        {"topic": "in/d", "payload": '{"a": 1, "dev": "é"}'},
        {"topic": "other", "payload": "{}"},
        {"topic": "in/d", "payload": None},
        {"topic": "in/d", "payload_hex": "7"},
        {"a": 1},
    ]
    config = MODEL + 'topic = "in/+"\ndevice = "dev"\nencoding = "latin1"'
    as_hex, as_text, *skipped = json_lines(
        run("decode", config=config, stdin="\n".join(map(json.dumps, lines)).encode())[0]
    )
    assert as_hex == as_text == {"device": "é", "time": None, "inputs": {"a": 1, "b": None}, "topic": "in/d"}
    for line, cause in zip(
        skipped, ["does not match", "not a JSON object", "hexadecimal", "mosquitto_sub"], strict=True
    ):
        assert cause in line["skipped"]


def test_the_repeated_hour_is_the_same_live_and_over_two_files(serve, broker, run, tmp_path):
    change, rome = datetime(2025, 10, 26, 1, tzinfo=UTC), ZoneInfo("Europe/Rome")
    taken = [
        (device, change + timedelta(minutes=m)) for m in range(-180, 180) for device in (10, 17, 60) if m % device == 0
    ]
    rows = [{"dev": device, "time": f"{time.astimezone(rome):%F %T}", "a": 1, "b": 2} for device, time in taken]
    wanted = [(str(device), f"{time:%FT%TZ}", "accepted") for device, time in taken]
    config = f'{MODEL}{KEYS}time_zone = "Europe/Rome"\ntopic = "in"\n[models.m.output]\ntopic = "out"\nqos = 1\n'

    split = taken.index((10, change))
    for name, part in (("first", rows[:split]), ("second", rows[split:])):
        (tmp_path / name).write_text("\n".join(map(json.dumps, part)))
    replayed = json_lines(run("replay", "first", "second", config=config)[0])
    serve(config, broker)
    client = broker.client("out")
    for row in rows:
        client.publish("in", row)
    for results in (replayed, client.take(len(rows))):
        assert [(r["device"], r["time"], r["outcome"]) for r in results] == wanted


def write_waves(path, steps, **more):
    path.write_text("".join(json.dumps(reading(step, id=f"={step}", **more)) + "\n" for step in steps))


def test_csv_output_has_what_the_json_has(serve, run, tmp_path):
    write_waves(tmp_path / "rows", range(40))
    results = json_lines(run("replay", "rows", config=FORECAST)[0])
    run("replay", "rows", "--output", "out.csv", config=FORECAST)
    text = (tmp_path / "out.csv").read_text()
    assert text == run("replay", "rows", "--output-format", "csv", config=FORECAST)[0]
    assert [
        (row["id"], row["time"], float(row["forecast.b.value.1"])) for row in csv.DictReader(text.splitlines())
    ] == [("'" + r["id"], r["time"], r["forecast"]["b"]["value"][0]) for r in results]
    service = serve()
    service.run("send", tmp_path / "rows", "--config", service.config, "--output", tmp_path / "sent.csv")
    sent = (tmp_path / "sent.csv").read_text().splitlines()
    assert [line.split(",")[:5] for line in sent] == [line.split(",")[:5] for line in text.splitlines()]


def test_a_stopped_replay_continues_its_csv(run, tmp_path):
    write_waves(tmp_path / "rows", range(3000))
    rows, flags = (tmp_path / "rows").read_bytes(), ["--save", "--output", "out.csv"]
    whole = run("replay", "rows", "--output-format", "csv", config=FORECAST)[0]
    assert (
        "saved up to row" in run("replay", "-", *flags, config=FORECAST, stdin=gzip.compress(rows)[:-9000], code=1)[1]
    )
    assert "Going on after row" in run("replay", "rows", *flags, config=FORECAST)[1]
    assert (tmp_path / "out.csv").read_text() == whole


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.heights = set(), {}
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "path":
            named = dict(attributes)
            self.heights[named["class"]] = [float(y) for y in re.findall(r" ([\d.]+)", named["d"])]


def test_a_report_draws_forecasts_against_what_came(run, tmp_path):
    write_waves(tmp_path / "rows", range(2000), dev="<script>x</script>")
    config = FORECAST.replace('id = "id"', 'device = "dev"')
    assert run("replay", "rows", "--report", "r.html", config=config)[0] == run("replay", "rows", config=config)[0]
    text = (tmp_path / "r.html").read_text()
    page = Page(text)
    assert "script" not in page.tags and "&lt;script&gt;" in text and "Learning curve" in text and "http:" not in text
    actual, predicted = page.heights["actual"], page.heights["predicted"]  # of the last chart
    assert len(actual) == 120 and max(actual) - min(actual) > 150
    assert max(abs(a - p) for a, p in zip(actual, predicted, strict=True)) < 10  # a step is up to 28
    for path, cause in (("rows", "would overwrite"), ("absent/r.html", "cannot write the report")):
        assert cause in run("replay", "rows", "--report", path, config=config, code=2)[1]


def test_resampled_rows_are_what_is_drawn_and_tabled(run, tmp_path):
    (tmp_path / "rows").write_text("time,a,b\n" + "".join(f"{1_800_000_000 + 20 * i},{i},\n" for i in range(31)))
    config = MODEL.replace("inputs", 'resample = "1m"\ninputs') + 'time = "time"'
    out, _ = run("replay", "rows", "--output-format", "csv", "--report", "r.html", config=config)
    closed = [row["row.inputs.a"] for row in csv.DictReader(out.splitlines()) if row["row.time"]]
    assert closed == [str(3 * minute + 1) for minute in range(10)]
    assert len(Page((tmp_path / "r.html").read_text()).heights["actual"]) == 10


def test_a_report_draws_classes(run, tmp_path):
    write_waves(tmp_path / "rows", range(100), fault="leak")
    run("replay", "rows", "--model", "state", "--report", "r.html", config=LABELLED)
    page = Page((tmp_path / "r.html").read_text())
    assert len(page.heights["actual"]) == 100 and page.heights["predicted"][-1] < page.heights["predicted"][0]


T = "2026-01-15T08:00:00"
# For each example: a topic and its payload, a status message under the same filter, and what is read.
DEVICES = {
    "tasmota": (
        "tele/attic/SENSOR",
        {"Time": T, "BME280": {"Temperature": 9.5, "Humidity": 64}},
        ("tele/attic/SENSOR", {"Time": T, "Switch1": "ON"}),
        ("attic", "2026-01-15T07:00:00Z", [9.5, 64]),
    ),
    "zigbee2mqtt": (
        "zigbee2mqtt/ground/kitchen",
        {"temperature": 21.3, "humidity": 48, "linkquality": 9},
        ("zigbee2mqtt/bridge/state", {"state": "online"}),
        ("ground/kitchen", None, [21.3, 48]),
    ),
    "shelly": (
        "s/events/rpc",
        {"src": "s-77", "params": {"ts": 1768464000.25, "switch:0": {"apower": 85.4}}},
        ("s/events/rpc", {"src": "s-77", "params": {"ts": 1768464001, "wifi": {"rssi": -60}}}),
        ("s-77", f"{T}.25Z", [85.4, None]),
    ),
    "esphome": (
        "green/binary_sensor/vent/state",
        "ON",
        ("green/sensor/uptime/state", "71"),
        ("green", None, [None, None, 1]),
    ),
    "things-stack": (
        "v3/farm@ttn/devices/bed4/up",
        {"received_at": f"{T}.123456789Z", "uplink_message": {"decoded_payload": {"moisture": 31.5}}},
        ("v3/farm@ttn/devices/bed4/up", {"uplink_message": {"f_cnt": 13}}),
        ("bed4", f"{T}.123456789Z", [31.5, None]),
    ),
    "thingsboard": (
        "telemetry/p2",
        [{"ts": 1768464000000, "values": {"flow": 7.5, "pressure": 2}}],
        ("telemetry/p2", {"firmware": "1.2"}),
        ("p2", f"{T}Z", [7.5, 2]),
    ),
    "rtl_433": (
        "rtl_433/pi/events",
        {"time": "2026-01-15 08:00:00", "model": "Acurite-Tower", "id": 44, "channel": "A", "temperature_C": 3.2},
        ("rtl_433/pi/events", {"model": "Doorbell", "id": 7}),
        ("Acurite-Tower/A/44", f"{T}Z", [3.2, None]),
    ),
}


# Sparkplug's needs a session, and is tried in test_sparkplug.py.
EXAMPLES = sorted(path for path in (ROOT / "deploy/examples/devices").glob("*.toml") if path.stem != "sparkplug")


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda p: p.stem)
def test_each_devices_example_answers_its_messages(serve, broker, example):
    topic, payload, status, (device, time, values) = DEVICES[example.stem]
    service = serve(example.read_text().replace("tcp://127.0.0.1:1883", broker.url))
    client = broker.client("tidemill/#")
    client.publish(*status)
    client.publish(topic, payload if isinstance(payload, str) else json.dumps(payload))
    while (result := client.take(1)[0])["outcome"] == "rejected":
        pass
    assert (result["outcome"], result["device"], list(result["inputs"].values())) == ("accepted", device, values)
    assert time in (None, result["time"])
    assert (service.count(), service.count("rejected")) == (1, 1)


def test_the_simulator_refuses_a_shape_that_it_cannot_write(serve, broker):
    service = serve(FORECAST.replace('"in/{device}"', '"in/{device}/{field}"\nformat = "scalar"'), broker)
    assert "--via grpc" in tidemill("simulate", "--via", "mqtt", "--server", service.grpc, code=2).stderr


LONG_HEADER = f"dev,time,a,b,{'x' * 1000}\n"


@pytest.mark.parametrize(
    ("name", "start", "filler"),
    [
        ("a.csv.gz", "", " " * 999 + "\n"),
        ("a.csv.gz", CSV, ", ,\t" + " " * 999 + "\r\n"),
        ("a.csv.gz", "", LONG_HEADER),
        ("a.jsonl.gz", JSONL, "\n"),
    ],
    ids=["before the header", "after rows", "headers", "json"],
)
def test_gigabytes_without_a_row_end_in_an_error(run, tmp_path, name, start, filler):
    member = gzip.compress((filler * (2**22 // len(filler))).encode())
    (tmp_path / name).write_bytes(gzip.compress(start.encode()) + member * 1000)
    assert "64 MiB are only blank lines or repeated headers" in run("replay", name, code=1)[1]


@pytest.mark.parametrize(
    ("header", "cause"),
    [("dev,time,a,b" + ",x" * 65_533, "more than 65,536 cells"), ('"dev,time,a,b', "does not end with one")],
    ids=["wide", "quote"],
)
def test_a_header_that_cannot_be_split_is_no_missing_column(run, tmp_path, header, cause):
    (tmp_path / "a.csv").write_text(f"{header}\nd,2026-01-01 00:00,1,2\n")
    error = run("replay", "a.csv", code=1)[1]
    assert "line 1 cannot be read as the header" in error and cause in error
    if "cells" in cause:
        assert cause in tidemill("init", tmp_path / "a.csv", code=1).stderr
