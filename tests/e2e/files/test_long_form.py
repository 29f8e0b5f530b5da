"""Long files, files out of order, files with nothing usable, and files that are not plain text."""

import gzip
import json
import os
import signal
import subprocess

import pytest
from rig import PATIENCE, TIDEMILL, json_lines, wait_for

MODEL = '[models.m]\ntask = "forecast"\nbackend = "cpu"\ninputs = ["a", "b"]\nnetwork = { hidden = 8 }\n'
WIDE = MODEL + 'source = { time = "t" }\n'
LONG = MODEL + 'history = { time = "t", field = "tag", value = "v" }\n'
START, STEPS = 1770000000, range(40)
ROWS = [f"{START + 60 * i},{i % 7},{i % 5}\n" for i in STEPS]
SERIES = {
    tag: "tag,t,v\n" + "".join(f"{tag},{START + 60 * i},{i % period}\n" for i in STEPS)
    for tag, period in (("a", 7), ("b", 5), ("other", 3))
}


def table(rows):
    return "t,a,b\n" + "".join(rows)


@pytest.fixture
def run(tmp_path):
    """Runs a command beside wide.csv, falling.csv and a long file for each series."""
    for name, text in (SERIES | {"wide": table(ROWS), "falling": table(ROWS[::-1])}).items():
        (tmp_path / f"{name}.csv").write_text(text)

    def command(*args, config=WIDE, stdin="", code=0):
        (tmp_path / "c.toml").write_text(config)
        words = [TIDEMILL, *args, *([] if args[0] == "init" else ["--config", "c.toml"])]
        done = subprocess.run(words, cwd=tmp_path, input=stdin, capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == code, done.stderr
        return done

    return command


def test_sorted_series_give_the_wide_files_results(run):
    wanted, files = run("replay", "wide.csv").stdout, ["b.csv", "other.csv", "a.csv"]
    done = run("replay", *files, "--sort", "--epochs", "2", config=LONG)
    assert done.stdout == wanted and "Epoch 2 of 2: 40 rows" in done.stderr
    assert '40 rows are skipped for naming none of the model\'s series: "other"' in done.stderr
    refused = run("replay", *files, config=LONG, code=1)
    assert "--sort" in refused.stderr and not refused.stdout
    assert "--sort" in run("replay", "-", config=LONG, stdin=SERIES["a"] + SERIES["b"], code=1).stderr
    assert "--sort" in run("decode", "-", config=LONG, stdin=SERIES["a"] + SERIES["b"]).stderr
    assert 'No row has a value for "b"' in run("replay", "a.csv", config=LONG).stderr


def test_labels_and_values_known_ahead_go_with_a_sort(run, tmp_path):
    (tmp_path / "labels.csv").write_text(f"t,y\n{START + 3600 * 90},9\n{START + 3600 * 40},5\n")
    values = {START + 3600 * i: i**3 % 101 for i in range(400)}
    (tmp_path / "ahead.csv").write_text("t,k\n" + "".join(f"{time},{k}\n" for time, k in values.items()))
    rows = [f"{time},{k},{k % 5}\n" for time, k in values.items()]
    (tmp_path / "wide.csv").write_text(table(rows))
    (tmp_path / "falling.csv").write_text(table(rows[::-1]))
    labelled = WIDE.replace("forecast", "regress") + 'label = "y"\nlabel_within = "30h"\n'
    known = WIDE + 'known_ahead = ["k"]\nresample = "1h"\n'
    for config, flags in ((labelled, ["--labels", "labels.csv"]), (known, ["--ahead", "ahead.csv"])):
        wanted = run("replay", "wide.csv", *flags, config=config).stdout
        assert wanted != run("replay", "wide.csv", config=config).stdout
        assert run("replay", "falling.csv", "--sort", *flags, config=config).stdout == wanted


def test_a_sort_goes_on_where_it_was_stopped(run, tmp_path):
    rows = [f"{START + 60 * i},{i % 7},{i % 5}\n" for i in range(3000)]
    (tmp_path / "many.csv").write_text(table(rows[::-1]))
    wanted = json_lines(run("replay", "many.csv", "--sort").stdout)
    words = ["replay", "many.csv", "--sort", "--save"]
    # Its results do not fit into the pipe, so it cannot end before the signal.
    with subprocess.Popen([TIDEMILL, *words, "--config", "c.toml"], cwd=tmp_path, stdout=subprocess.PIPE) as stopped:
        first = os.read(stopped.stdout.fileno(), 1)
        stopped.send_signal(signal.SIGINT)
        first += stopped.communicate(timeout=PATIENCE)[0]
    rest = run(*words)
    assert "Going on after row" in rest.stderr
    assert json_lines(first.decode() + rest.stdout) == wanted


def test_a_late_file_fails_and_saves_nothing(run):
    assert "--sort" in run("replay", "falling.csv", "--save", code=1).stderr
    assert "--sort" in run("replay", "-", "--save", stdin=table(ROWS[::-1]), code=1).stderr
    assert "40 accepted" in run("replay", "-", "--save", "--sort", stdin=table(ROWS[::-1])).stderr
    # What the model has had before is no fault of the file's order.
    run("replay", "-", "--save", stdin=table([*ROWS, f"{START + 9000},1,1\n"]))
    assert "`time`" in run("replay", "wide.csv", "--sort", config=MODEL, code=2).stderr


def test_send_sorts_and_sends_nothing_that_would_be_misread(run, serve, tmp_path):
    service = serve(LONG)
    send = ["send", "--server", service.grpc]
    units = "t,a,b\n" + "".join(f"{START + i},701 W,1.2 kW\n" for i in STEPS)
    (tmp_path / "units.csv").write_text(units)
    assert "701 W" in run(*send, "units.csv", code=1).stderr
    assert "--sort" in run(*send, "falling.csv", code=1).stderr
    assert "--sort" in run(*send, "a.csv", "b.csv", config=LONG, code=1).stderr
    assert "no row could be read" in run(*send, "other.csv", config=LONG, code=1).stderr
    assert not service.count()
    run(*send, "a.csv", "b.csv", "--sort", "--output", "sent.jsonl.gz", config=LONG)
    sent = json_lines(gzip.decompress((tmp_path / "sent.jsonl.gz").read_bytes()).decode())
    assert [(r["outcome"], r["inputs"]) for r in sent] == [("accepted", {"a": i % 7, "b": i % 5}) for i in STEPS]
    run(*send, "wide.csv")  # duplicates
    for command in (send, ["replay"]):
        assert "701 W" in run(*command, "-", stdin=units, code=1).stderr


def test_a_target_that_is_never_readable_fails_though_other_inputs_are(run, tmp_path):
    (tmp_path / "units.csv").write_text("t,a,b\n" + "".join(f"{START + i},701 W,{i}\n" for i in range(1500)))
    model = WIDE + 'targets = ["TARGET"]\n'
    assert "701 W" in run("replay", "units.csv", config=model.replace("TARGET", "a"), code=1).stderr
    text = (tmp_path / "units.csv").read_text()
    assert "701 W" in run("replay", "-", config=model.replace("TARGET", "a"), stdin=text, code=1).stderr
    assert 'No row has a value for "a"' in run("replay", "units.csv", config=model.replace("TARGET", "b")).stderr


def test_outputs_are_what_their_names_say(run, tmp_path):
    def unpacked(name):
        return gzip.decompress((tmp_path / name).read_bytes()).decode()

    wanted = run("replay", "wide.csv", "--output-format", "csv").stdout
    flags = ["--save", "--output", "out.csv.gz", "--incidents", "i.jsonl.gz", "--report", "r.html.gz"]
    broken = table(ROWS[:25]) + "b,a,t\n"
    (tmp_path / "long.csv").write_text(table([f"{START - 1200 + i},1,1\n" for i in range(1100)]) + broken)
    assert "saved up to row 1125" in run("replay", "long.csv", *flags, code=1).stderr
    text = (tmp_path / "long.csv").read_text().removesuffix("b,a,t\n")
    assert "Going on after row 1125" in run("replay", "-", *flags, stdin=text + "".join(ROWS[25:])).stderr
    lines = unpacked("out.csv.gz").splitlines()
    assert lines[0] == wanted.splitlines()[0] and len(lines) == 1 + 1100 + len(ROWS)
    assert (tmp_path / "i.jsonl.gz").read_bytes().startswith(b"\x1f\x8b") and "<html" in unpacked("r.html.gz")
    for name in ("x.parquet", "x.XLSX", "x.csv.zst"):
        assert "not written" in run("replay", "wide.csv", "--output", name, code=2).stderr
        assert not (tmp_path / name).exists()


def test_parquet_is_named_and_a_column_called_par1_is_not(run, tmp_path):
    (tmp_path / "x.parquet").write_bytes(b"PAR1\x15\x04\x15\x30\x15\x34\x4c\x00\xff\n" * 9 + b"PAR1")
    for command in ("init", "decode", "replay"):
        said = run(command, "x.parquet", code=1).stderr
        assert "Parquet" in said and "send_many" in said
    assert json_lines(run("decode", "-", stdin="PAR1,t,a,b\n9,1,2,3\n").stdout)[0]["inputs"] == {"a": 2, "b": 3}


def test_a_service_reads_values_by_topic_for_devices_of_two_levels(serve, broker):
    source = 'source = { topic = "N/{device}/x/{device}/{field}", value = "value" }\n'
    service = serve(MODEL + source + 'output = { topic = "out/{device}", qos = 1 }\n', broker)
    client = broker.client("out/#")
    for topic in ("N/site/x/0/serial", "N/site/x/0/b", "N/site/x/1/a"):
        client.publish(topic, json.dumps({"value": 81}))
    assert [(r["topic"], r["device"], r["inputs"]) for r in client.take(2)] == [
        ("out/site%2F0", "site/0", {"a": None, "b": 81}),
        ("out/site%2F1", "site/1", {"a": 81, "b": None}),
    ]
    wait_for(lambda: service.count() == 2, "the counts")
    assert not service.count("rejected")
