"""`replay` with epochs, a shuffle and TensorBoard's events."""

import json
import math
import random
import re
import resource
import signal
import subprocess
from pathlib import Path

import pytest
from rig import PATIENCE, TIDEMILL, json_lines, tidemill, wait_for
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

HEAD = '[server]\ndata_dir = "data"\n[models.m]\nbackend = "cpu"\nnetwork.hidden = 8\n'
WINDOWS = 'task = "classify"\nsample = "sequence"\ninputs = ["x"]\nlabel = "y"\nclasses = ["low", "high"]\n'
WINDOWS += "training = { windows_per_step = 8, rehearsal = 1, learning_rate = 0.01 }\n"
WITH_IDS = WINDOWS + 'source = { id = "n", time = "n", time_unit = "s" }\n'
STEPS = 'task = "forecast"\ninputs = ["v"]\nsource = { device = "y", time = "n", time_unit = "s" }\n'
FILES = ["low.jsonl", "high.jsonl"]


@pytest.fixture
def replay(tmp_path):
    """With a file of 200 rows for each class."""
    draw = random.Random(1)
    for number, name in enumerate(["low", "high"]):
        rows = [
            {"n": 200 * number + i, "x": [draw.gauss(number, 1) for _ in range(6)], "y": name, "v": math.sin(i)}
            | {"note": "the door is open and the pump is off"}
            for i in range(200)
        ]
        (tmp_path / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    def run(keys, *flags, files=FILES, code=0):
        (tmp_path / "c.toml").write_text(HEAD + keys)
        return tidemill("replay", *files, "--config", "c.toml", *map(str, flags), cwd=tmp_path, code=code)

    return run


def losses(errors):
    return [float(loss) for loss in re.findall(r"^Epoch .*loss ([\d.e-]*\d)", errors, re.MULTILINE)]


def scalars(folder):
    events = EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload()
    return {tag: {point.step: point.value for point in events.Scalars(tag)} for tag in events.Tags()["scalars"]}


@pytest.mark.parametrize(("keys", "flags"), [(WITH_IDS, ["--shuffle", 20]), (STEPS, [])])
def test_later_epochs_are_learnt_and_only_the_first_is_written(replay, keys, flags):
    once, thrice = replay(keys, *flags), replay(keys, *flags, "--epochs", 3)
    assert thrice.stdout == once.stdout and len(json_lines(once.stdout)) == 400
    first, _, third = losses(thrice.stderr)
    assert third < first
    assert first == pytest.approx(
        sum(scored := [row["loss"] for row in json_lines(once.stdout) if row.get("loss") is not None]) / len(scored),
        rel=1e-3,
    )
    assert thrice.stderr.count("already learnt") == 2 and "400 accepted." in thrice.stderr


@pytest.mark.threads
def test_a_shuffle_mixes_sorted_files_by_the_seed_and_says_whose_each_result_is(replay):
    def ids(keys):
        return [row["id"] for row in json_lines(replay(keys, "--shuffle", 4).stdout)]

    order = ids(WINDOWS)
    assert sorted(order) == sorted(f"#{file}:{row}" for file in (1, 2) for row in range(1, 201))
    assert 30 < sum(name.startswith("#1") for name in order[:100]) < 70
    assert ids(WINDOWS) == order != ids(WINDOWS.replace("training = {", "training = { seed = 1,"))


def test_labels_of_a_file_are_given_in_each_epoch(replay, tmp_path):
    (tmp_path / "labels.csv").write_text("n,z\n" + "".join(f"{i},{'low' if i < 200 else 'high'}\n" for i in range(400)))
    keys = WINDOWS.replace('"y"', '"z"') + 'source.id = "n"\n'
    done = replay(keys, "--labels", "labels.csv", "--shuffle", 50, "--epochs", 3, "--tensorboard", "logs")
    assert "400 matched, 0 expired, 0 unknown" in done.stderr and len(losses(done.stderr)) == 3
    assert max(scalars(tmp_path / "logs/m")["loss"]) > 140


def test_what_cannot_work_is_refused_with_the_reason(replay, tmp_path):
    (tmp_path / "events.csv").write_text("time,y\n1700000000,low\n")
    (tmp_path / "ids.csv").write_text("id,y\n#1,low\n")
    for keys, flags, cause in [
        (STEPS, ["--shuffle", 9], "step by step"),
        (WINDOWS, ["-", "--epochs", 2], "standard input: a pipe can be read only once"),
        (WINDOWS, ["--shuffle", 9, "--label-delay", 1], "order of the rows"),
        (WINDOWS, ["--shuffle", 9, "--labels", "events.csv"], "holds events"),
        (WINDOWS, ["--epochs", 2, "--labels", "ids.csv"], "own ids"),
        ('task = "next_token"\ntext = "note"\n', ["--labels", "ids.csv"], "takes no labels"),
    ]:
        assert cause in replay(keys, *flags, code=2).stderr
    assert "TensorBoard's events" in replay(WINDOWS, "--tensorboard", "ids.csv", code=1).stderr
    assert "no row could be read" in replay(WINDOWS + "max_steps = 2", "--epochs", 10**6, code=1).stderr


def test_tensorboard_reads_a_point_for_each_update(replay, tmp_path):
    done = replay(WINDOWS, "--shuffle", 50, "--epochs", 2, "--tensorboard", "logs")
    curves, results = scalars(tmp_path / "logs/m"), json_lines(done.stdout)
    for tag in "loss", "batch_loss", "accuracy":
        assert list(curves[tag]) == list(range(1, 101))
    assert curves["batch_loss"][3] == pytest.approx(sum(row["loss"] for row in results[16:24]) / 8)
    assert list(curves["epoch_loss"].values()) == pytest.approx(losses(done.stderr), rel=1e-3)
    assert list(curves["epoch_accuracy"]) == [50, 100] and curves["epoch_accuracy"][100] > 0.8
    assert curves["error_ratio"][100] < 0.6


def test_next_token_has_a_summary_a_report_and_a_stored_model(replay, tmp_path):
    keys = 'task = "next_token"\ntext = "note"\n'
    done = replay(keys, "--epochs", 2, "--shuffle", 9, "--report", "report.html", "--save")
    ours, unigram = map(float, re.findall(r"of late ([\d.]+), against ([\d.]+)", done.stderr)[0])
    assert ours < unigram and 6 < unigram < 12  # seven words, two of them twice
    page = (tmp_path / "report.html").read_text()
    assert "Perplexity" in page and "Epoch 2 of 2" in page and "<svg" in page and "<h2>Device" not in page
    assert json_lines(replay(keys, "--save").stdout)[0]["model_step"] > json_lines(done.stdout)[-1]["model_step"]


def test_a_stored_model_keeps_the_devices_that_the_files_lack(replay):
    replay(STEPS, "--save", files=FILES[:1])
    replay(STEPS, "--save", "--epochs", 2, files=FILES[1:])
    assert "has had these rows" in replay(STEPS, "--save", files=FILES[:1], code=1).stderr


def test_an_interrupted_run_goes_on_in_its_epoch(replay, tmp_path):
    flags = ["--epochs", "150", "--shuffle", "30", "--output", "results"]
    whole = losses(replay(WITH_IDS, *flags).stderr)
    results = (tmp_path / "results").read_text()
    line = [TIDEMILL, "replay", *FILES, "--config", "c.toml", "--save", *flags]
    with subprocess.Popen(line, cwd=tmp_path, stderr=subprocess.PIPE, text=True, pipesize=4096) as process:
        next(said for said in process.stderr if said.startswith("Epoch 2 "))
        process.send_signal(signal.SIGINT)  # the rest of its lines do not fit in the pipe, so it has not ended
        assert "is saved up to row" in process.stderr.read()
    rest = losses(replay(WITH_IDS, "--save", *flags).stderr)[1:]
    assert 0 < len(rest) < 148 and rest == whole[-len(rest) :]
    assert (tmp_path / "results").read_text() == results


@pytest.fixture
def broken(replay, tmp_path):
    """Stops a shuffled replay at a file that is cut short. Gives a function that replays again."""
    whole = (Path(__file__).parent / "tfrecords/sequences.tfrecords").read_bytes()
    (tmp_path / "a.tfrecord").write_bytes(whole * 20)
    (tmp_path / "b.tfrecord").write_bytes((whole * 20)[:-9])

    def run(seed=0, buffer=4, code=1):
        keys = f'task = "regress"\nlabel = "y"\ntokens = "ids"\ntraining.seed = {seed}\n'
        return replay(keys, "--save", "--shuffle", buffer, files=["a.tfrecord", "b.tfrecord"], code=code)

    told = run().stderr
    assert "is saved up to row" in told and "goes on" not in told
    return run


def test_a_shuffle_starts_again_and_says_so_once_a_file_is_repaired(broken, tmp_path):
    assert "Going on after row" in broken().stderr
    (tmp_path / "b.tfrecord").write_bytes((tmp_path / "a.tfrecord").read_bytes())
    done = broken(code=0)
    assert "starts from the beginning" in done.stderr and len(json_lines(done.stdout)) == 120


@pytest.mark.parametrize("change", [{"seed": 1}, {"buffer": 5}])
def test_another_shuffle_does_not_go_on(broken, change):
    told = broken(**change).stderr
    assert "It starts from the beginning" in told and "Going on" not in told


def test_a_shuffle_does_not_go_on_past_rows_that_have_changed(replay, tmp_path):
    path, flags = tmp_path / FILES[0], ["--save", "--shuffle", "2", "--epochs", "1000", "--output", "results"]
    replay(WINDOWS)
    line = [TIDEMILL, "replay", *FILES, "--config", "c.toml", *flags]
    with subprocess.Popen(line, cwd=tmp_path, stderr=subprocess.PIPE, text=True, pipesize=4096) as process:
        next(said for said in process.stderr if said.startswith("Epoch 1 "))
        process.send_signal(signal.SIGINT)
        assert "the same command goes on" in process.stderr.read()
    rows = path.read_text().splitlines(keepends=True)
    path.write_text("".join(rows[:100] + rows[:99:-1]))
    assert "no longer tells which rows were learnt" in replay(WINDOWS, *flags, code=1).stderr


def test_an_epoch_that_accepts_nothing_has_no_score(replay):
    replay(STEPS, "--save")
    first, second = re.findall(r"^Epoch .* s, (.*)", replay(STEPS, "--save", "--epochs", 2).stderr, re.MULTILINE)
    assert first == "0 accepted." and second.startswith("400 accepted, loss ")


@pytest.mark.threads
def test_a_pipe_that_stays_open_is_answered_and_can_be_interrupted(tmp_path):
    (tmp_path / "c.toml").write_text(HEAD + 'task = "forecast"\ninputs = ["v"]\n')
    line, results = [TIDEMILL, "replay", "-", "--config", "c.toml", "--save", "--output", "out"], tmp_path / "out"
    with subprocess.Popen(line, cwd=tmp_path, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        print("v", *range(1500), sep="\n", file=process.stdin, flush=True)
        wait_for(lambda: results.exists() and results.read_text().count("\n") == 1500, "the results")
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 1 and "saved up to row 1500" in process.stderr.read()


def test_thousands_of_shards_need_few_descriptors(tmp_path):
    (tmp_path / "c.toml").write_text(HEAD + WINDOWS)
    for i in range(2000):
        (tmp_path / f"{i}.jsonl").write_text('{"x": [1, 2], "y": "low"}')
    line = [TIDEMILL, "replay", *(f"{i}.jsonl" for i in range(2000)), "--config", "c.toml", "--shuffle", "100"]
    results = subprocess.check_output(
        line, cwd=tmp_path, timeout=PATIENCE, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    )
    assert len(results.splitlines()) == 2000
