"""Files that TensorFlow wrote (see make_tfrecords.py) give the same samples as the same data in JSON."""

import json
import subprocess
from pathlib import Path

import pytest
from rig import PATIENCE, TIDEMILL, json_lines, tidemill

FILES = Path(__file__).parent / "tfrecords"
STEPS = """
task = "classify"
inputs = ["a", "b"]
categories = ["mode"]
label = "name"
classes = ["ok", "leak"]
source = {{ device = "dev", time = "ts", id = "n", fields = {{ {} }} }}
"""
STEP_ROWS = [
    {"dev": f"pümp{i % 3}", "n": 2**60 + i, "ts": 1700000000123456789 + i * 10**9, "mode": i % 4}
    | {"a": i / 4, "b": -i, "name": ["ok", "leak"][i % 2]}
    for i in range(12)
]
SEQUENCE_ROWS = [
    {"a": [0], "b": [1], "note": "door", "ids": [300], "y": 0},
    {"a": [1, 3], "b": [2, 4], "note": "door öffnet", "ids": [300, 7], "y": 0.5},
    {"a": [2, 4, 6], "b": [3, 5, 7], "note": "door öffnet again", "ids": [300, 7, 0], "y": 1},
]
WINDOWS = 'sample = "sequence"\ninputs = ["a", "b"]\n'


@pytest.fixture
def run(tmp_path):
    def command(name, keys, *files, code=0):
        (tmp_path / "c.toml").write_text(f'[models.m]\nbackend = "cpu"\n{keys}')
        return tidemill(name, *map(str, files), "--config", "c.toml", cwd=tmp_path, code=code)

    for name, rows in ("steps.jsonl", STEP_ROWS), ("sequences.jsonl", SEQUENCE_ROWS):
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return command


@pytest.mark.parametrize("fields", ["", 'name = "index"', 'name = "hot"', 'a = "/pair/0", b = "/pair/1"'])
def test_steps(run, fields):
    wanted = run("decode", STEPS.format(""), "steps.jsonl").stdout
    assert len(json_lines(wanted)) == 12 and "skipped" not in wanted
    assert run("decode", STEPS.format(fields), FILES / "steps.tfrecord").stdout == wanted


def test_shards_may_be_empty_or_packed_and_a_pipe_is_known_by_its_content(run, tmp_path):
    wanted = run("replay", STEPS.format(""), "steps.jsonl").stdout
    assert run("replay", STEPS.format(""), *sorted(FILES.glob("steps.tfrecord-*"))).stdout == wanted
    line, data = [TIDEMILL, "replay", "-", "--config", "c.toml"], (FILES / "steps.tfrecord").read_bytes()
    assert subprocess.check_output(line, input=data, cwd=tmp_path, timeout=PATIENCE).decode() == wanted


@pytest.mark.parametrize(
    ("keys", "source"),
    [(WINDOWS, ""), ('tokens = "ids"\n', ""), ('text = "note"\n', ""), ('text = "note"\n', 'fields.note = "words"')]
    + [('text = "note"\n', 'fields.note = "latin"\nencoding = "latin1"')]
    + [(WINDOWS, f'window = "{name}"') for name in ("flat", "float32", "float64", "int32", "int64")],
)
def test_sequences(run, keys, source):
    keys += 'task = "regress"\nlabel = "y"\n'
    wanted = run("decode", keys, "sequences.jsonl").stdout
    assert len(set(wanted.splitlines())) == 3 and "skipped" not in wanted
    assert run("decode", f"{keys}[models.m.source]\n{source}", FILES / "sequences.tfrecords").stdout == wanted


def test_a_missing_token_is_left_out(run):
    keys = 'task = "regress"\nlabel = "y"\ntokens = "ids"\nsource.missing = ["7"]\n'
    wanted = run("decode", keys, "sequences.jsonl").stdout
    assert [row["tokens"] for row in json_lines(wanted)] == [[300], [300], [300, 0]]
    assert run("decode", keys, FILES / "sequences.tfrecords").stdout == wanted


def test_where_classes_are_numbers_a_number_is_a_name(run):
    keys = STEPS.replace('"ok", "leak"', '"1", "0"').format('name = "index"')
    labels = [row["label"] for row in json_lines(run("decode", keys, FILES / "steps.tfrecord").stdout)]
    assert "0" in str(labels[0]) and "1" in str(labels[1])


def test_a_bad_record_is_rejected_alone_with_its_cause(run):
    keys = WINDOWS + 'task = "classify"\nlabel = "y"\nclasses = ["ok", "leak"]\n'
    done = run("replay", keys + 'source = { window = "x", missing = ["-999.9", "-1"] }', FILES / "odd.tfrecord")
    *bad, good = json_lines(done.stdout)
    causes = ["absent", "not whole steps", "3 values in each step", "no number", "not of float32"]
    causes += ["not one of the classes", "single 1", "not a tf.train.Example", "SequenceExample"]
    for number, (result, cause) in enumerate(zip(bad, causes, strict=True), 1):
        assert result["reason"].startswith(f"record {number}: ") and cause in result["reason"]
    assert good["outcome"] == "accepted" and "Missing values: 1." in done.stderr


def test_a_file_that_will_not_do_says_why(run, tmp_path):
    keys, whole = STEPS.format(""), (FILES / "steps.tfrecord").read_bytes()
    (tmp_path / "cut.tfrecord").write_bytes(whole[:-9])
    done = run("replay", keys, "cut.tfrecord", code=1)
    assert len(json_lines(done.stdout)) == 11
    assert "cut.tfrecord: record 12, at byte " in done.stderr and "last 9 bytes" in done.stderr
    (tmp_path / "cut.gz").write_bytes((FILES / "steps.tfrecord-00002-of-00003").read_bytes()[:-30])
    assert "gzip data is cut short" in run("replay", keys, "cut.gz", code=1).stderr
    assert "other than gzip" in run("decode", keys, FILES / "zlib.tfrecord", code=1).stderr
    errors = run("decode", keys, FILES / "sequences.tfrecords", code=1).stderr
    assert 'no feature "dev"' in errors and '"flat"' in errors
    assert '"/pair/0"' in run("decode", STEPS.format('a = "pair"'), FILES / "steps.tfrecord").stdout.replace("\\", "")


def test_send_and_predict_read_them(serve, run):
    service = serve("[models.m]\n" + STEPS.format(""))
    remote = ["--server", service.grpc]
    sent = json_lines(run("send", STEPS.format(""), FILES / "steps.tfrecord", *remote).stdout)
    assert [(row["id"], row["outcome"]) for row in sent] == [(str(row["n"]), "accepted") for row in STEP_ROWS]
    history = ["--history", FILES / "steps.tfrecord", "--device", "pümp2", "--json"]
    assert json.loads(run("predict", STEPS.format(""), *history, *remote).stdout)["inputs"] == {"a": 2.75, "b": -11}
