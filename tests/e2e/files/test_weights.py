"""`export` and `import`, beside real PyTorch and the format's own library."""

import json
import os
import platform
import subprocess
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
import safetensors
from numpy.testing import assert_allclose, assert_array_equal
from python_rig import tidemill as library
from rig import FORECAST, tidemill
from safetensors.numpy import load_file, save_file
from sequence_models import EVENTS, IDS, NEXT, STEP, TEXT, WINDOW, WORDS, ids, notes, windows

# PyPI's PyTorch brings gigabytes of CUDA with it, so this is Debian's.
TORCH_PYTHON = os.environ.get("TORCH_PYTHON", "/usr/bin/python3")


@pytest.fixture(scope="module")
def torch(tmp_path_factory):
    """Calls a function of torch_side.py."""
    if "TORCH_PYTHON" not in os.environ and platform.freedesktop_os_release()["ID"] != "debian":
        pytest.skip("set TORCH_PYTHON to a Python that has PyTorch")
    site = tmp_path_factory.mktemp("site")
    (site / "safetensors").symlink_to(Path(safetensors.__file__).parent)
    command, pipe = [TORCH_PYTHON, Path(__file__).with_name("torch_side.py")], subprocess.PIPE
    with subprocess.Popen(
        command, env=os.environ | {"PYTHONPATH": str(site)}, stdin=pipe, stdout=pipe, text=True
    ) as side:

        def call(name, **arguments):
            print(json.dumps([name, arguments], default=str), file=side.stdin, flush=True)
            return json.loads(side.stdout.readline())

        yield call


@pytest.fixture
def run(tmp_path):
    """Runs a command on `models`, with the data_dir of the test's service, and gives what it told."""

    def command(models, *args, code=0):
        (tmp_path / "offline.toml").write_text(models)
        return tidemill(*args, "--config", "offline.toml", cwd=tmp_path, code=code).stderr

    return command


def about(path):
    with safetensors.safe_open(path, "np") as file:
        return json.loads(file.metadata()["tidemill"])


def all_probabilities(top, names):
    """[n, len(names)], and 0 for a token that was not given."""
    rows = (dict(zip(*row, strict=True)) for row in zip(top.tokens.tolist(), top.probabilities, strict=True))
    return np.array([[row.get(name, 0) for name in names] for row in rows])


def test_exports_of_a_running_service_give_the_same_answers_in_pytorch(serve, run, torch, tmp_path):
    models = TEXT + IDS + WINDOW + NEXT + STEP
    service = serve(models)

    def taught(name, teach):
        client = library.Client(service.grpc, model=name)
        teach(client)
        client.pause()
        client.checkpoint()
        run(models, "export", "--model", name, "--output", name)
        return client

    def batches(data):
        return lambda client: [client.train_on_batch(*data(16, seed)) for seed in range(30)]

    def check(name, samples, ours, within):
        theirs = np.array(torch("run", path=tmp_path / name, samples=samples))
        assert np.ptp(theirs, axis=0).min() > 50 * within, "the answers are too alike to show anything"
        assert_allclose(ours, theirs, atol=within, rtol=0)

    texts = [*notes(8, 99)[0], "unheard pump"]
    with taught(
        "text", lambda client: client.send_many(notes(3000)[0], label=np.take(["bad", "good"], notes(3000)[1]))
    ) as client:
        check("text", texts, client.predict_on_batch(texts), 1e-5)
    with taught("ids", batches(ids)) as client:
        check("ids", ids(8, 99)[0], client.predict_on_batch(ids(8, 99)[0]), 1e-5)

    x = windows(8, 99)[0]
    with taught("window", batches(windows)) as client:
        odd = x.copy()
        odd[0, 2, 0], odd[1, -1, 1] = np.nan, 1e6
        check("window", odd.tolist(), client.predict_on_batch(odd), 1e-4)
    readings = windows(1, steps=2000)[0][0]
    with taught("step", lambda client: client.send_many(readings, label=readings[:, 1])) as client:
        ours = [[client.predict(history=each).prediction["next"]] for each in x]
        check("step", x.tolist(), ours, 1e-4)

    with taught("next", batches(lambda count, seed: notes(count, seed)[:1])) as client:
        words = about(tmp_path / "next")["words"]
        assert words[0] == "" and sorted(words[1:]) == sorted(WORDS)
        theirs = np.array(torch("run", path=tmp_path / "next", samples=texts))
        ours = all_probabilities(client.predict_on_batch(texts, top_k=40), words[1:])
        assert_allclose(ours, theirs[:, 1 : len(words)], atol=1e-5)
        assert_array_equal(client.predict_on_batch(texts, top_k=2).tokens, np.take(words[1:], np.argsort(-ours)[:, :2]))


SHAPE = {"text": False, "tokens": False, "categories": [], "hidden": 8, "layers": 1, "bidirectional": False}
SHAPE |= {"dense": [], "features": 0, "embedding": 5, "sample": "sequence", "task": "classify"}
SCALES = {"input.mean": [90_000_000, 12], "input.spread": [0.5, 3]}


def test_networks_from_pytorch_give_the_same_answers(serve, run, torch, tmp_path):
    models = TEXT + IDS + WINDOW + NEXT + STEP
    texts, lists, x = [*notes(8)[0], "unheard pump"], ids(8)[0], windows(8)[0]

    def imported(name, samples, shape, **options):
        answers = torch("make", path=tmp_path / name, about=SHAPE | shape, samples=samples, **options)
        run(models, "import", name, "--model", name)
        return np.array(answers)

    words = {"text": True, "vocabulary": 8, "words": ["<unknown>", *WORDS]}
    both = {"bidirectional": True}
    two_logits = words | both | {"layers": 2, "dense": [6], "outputs": 2, "pooling": "max"}
    text = imported("text", texts, two_logits, dtype="float16")
    kinds = imported(
        "ids", lists, both | {"tokens": True, "vocabulary": 40, "outputs": 3}, dtype="bfloat16", plain=True
    )
    numbers = {"task": "regress", "features": 2, "embedding": 0}
    scales = SCALES | {"input.clip": [1.5], "label.mean": [90_000_001, 12], "label.spread": [2, 3]}
    window = imported("window", x.tolist(), numbers | {"dense": [6, 5], "outputs": 2}, scales=scales, dtype="float64")
    scales = SCALES | {"input.step": [1, 6], "label.mean": [12], "label.spread": [3]}
    steps = numbers | {"sample": "step", "features": 7, "layers": 2, "outputs": 1}
    step = imported("step", x.tolist(), steps, scales=scales)
    following = imported("next", texts, words | {"task": "next_token", "context": 3, "outputs": 8, "pooling": "last"})

    service = serve(models)
    for name, samples, theirs in (("text", texts, text), ("ids", lists, kinds), ("window", x, window)):
        with library.Client(service.grpc, model=name) as client:
            assert np.ptp(theirs, axis=0).min() > 1e-3
            assert_allclose(client.predict_on_batch(samples), theirs, atol=1e-5, rtol=0)
    with library.Client(service.grpc, model="step") as client:
        assert_allclose([[client.predict(history=each).prediction["next"]] for each in x], step, atol=1e-4)
    with library.Client(service.grpc, model="next") as client:
        assert_allclose(all_probabilities(client.predict_on_batch(texts, top_k=8), WORDS), following[:, 1:], atol=1e-5)
        assert client.train_on_batch(["a new word"]).loss > 0


def test_a_bare_lstm_gets_a_new_head(run, torch, tmp_path):
    torch("bare", path=tmp_path / "bare", inputs=2, hidden=8)
    assert "start untrained" in run(WINDOW, "import", "bare")
    run(WINDOW, "export", "--output", "whole")
    whole = load_file(tmp_path / "whole")
    for name, tensor in load_file(tmp_path / "bare").items():
        assert_array_equal(whole[f"lstm.{name}"], tensor)
    assert whole["head.weight"].shape == (2, 5)


@pytest.fixture
def exported(serve, run, tmp_path):
    """A service with the model `ids`, and its export in the file "good"."""
    service = serve(IDS)
    with library.Client(service.grpc) as client:
        client.train_on_batch([[3, 0, 7], [5]], ["a", "b"])
        client.train_on_batch([[3, 0, 7], [5]], ["a", "b"])
        assert "`tidemill checkpoint`" in run(IDS, "export", "--output", "good", code=1)
        client.checkpoint()
        run(IDS, "export", "--output", "good")
        yield service, client


def test_import_loses_nothing(exported, run, tmp_path):
    service, client = exported
    before = client.predict_on_batch([[3, 7]])
    assert "`tidemill load`" in run(IDS, "import", "good", code=1)
    client.train_on_batch([[3, 7]], ["c"])
    after = client.predict_on_batch([[3, 7]])
    assert abs(after - before).max() > 1e-3

    run(IDS, "import", "good", "--output", "imported")
    undo = client.load(tmp_path / "imported")["undo_id"]
    assert_allclose(client.predict_on_batch([[3, 7]]), before, atol=1e-6)
    client.rollback(undo)
    assert_allclose(client.predict_on_batch([[3, 7]]), after, atol=1e-6)

    service.kill()
    state = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert "already has state" in run(IDS, "import", "good", code=1)
    assert "a file that is read" in run(IDS, "import", "good", "--output", "good", code=2)
    assert "a file that is read" in run(IDS, "export", "--output", "offline.toml", code=2)
    assert "not a plain file" in run(IDS, "export", "--output", ".", code=2)
    assert "cannot be standard output" in run(IDS, "export", "--output", "-", code=2)
    assert "cannot be standard output" in run(IDS, "import", "good", "--output", "-", code=2)
    assert "folder that exists" in run(IDS, "export", "--output", "no/such", code=2)
    assert "cannot use good" in run(IDS, "export", "--checkpoint", "good", "--output", "imported", code=1)
    assert state == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def test_a_damaged_or_mismatched_file_is_refused_with_the_cause(exported, run, tmp_path):
    good, bad = (tmp_path / "good").read_bytes(), tmp_path / "bad"
    tensors, settings = load_file(tmp_path / "good"), about(tmp_path / "good")

    def refusal(code, models=IDS):
        told = run(models, "import", "bad", "--output", "never", code=code)
        assert not (tmp_path / "never").exists()
        return told

    def headed(header, data=b""):
        text = json.dumps(header).encode()
        return len(text).to_bytes(8, "little") + text + data

    def entry(shape, *offsets):
        return {"dtype": "F32", "shape": shape, "data_offsets": offsets}

    for data, cause in [
        (b"", "cut short"),
        (good[:100], "within its header"),
        (good[:-1], "cut short, before the end of"),
        (good + b"\n", "after its last tensor"),
        (good[:8] + b"[" + good[9:], "not a JSON object"),
        (b"PK\x03\x04\x00\x00\x08\x08" + bytes(100), "rather than torch.save"),
        (headed({"head.bias": entry([2**40, 2**40], 0, 0)}), "do not fit its shape"),
        (headed({"head.bias": entry([-1], 4, 0)}), "lacks a valid"),
        (headed({"head.bias": entry([1], 0, 4), "head.weight": entry([1], 0, 4)}, bytes(4)), "overlap"),
        (headed({"__metadata__": {"tidemill": '{"version": 2}'}}), "version 2"),
    ]:
        bad.write_bytes(data)
        assert cause in refusal(1)

    for changed, stated, cause in [
        ({"head.bias": None}, {}, "no tensor head.bias"),
        ({"head.bias": np.zeros(4, "f4")}, {}, "head.bias is [4]; this model needs [3]"),
        ({"head.bias": np.full(3, np.inf, "f2")}, {}, "head.bias has a value that is not finite"),
        ({"head.bias": np.zeros(3, "i8")}, {}, '"I64"'),
        ({"fc.weight": np.zeros(3, "f4")}, {}, '"fc.weight"'),
        ({"lstm.bias_ih_l1": np.zeros(32, "f4")}, {}, '"lstm.bias_ih_l1"'),
        ({"bias_ih_l0": np.zeros(32, "f4")}, {}, "has both"),
        ({}, {"pooling": "max"}, 'pooling is "max" in the file and "last" in the configuration'),
        ({}, {"classes": ["b", "a", "c"]}, 'classes is ["b","a","c"] in the file'),
        ({}, {"padding": None}, "padding is null in the file and 0"),
        ({}, {"words": ["", 7]}, "word 1 is 7"),
    ]:
        kept = {name: tensor for name, tensor in (tensors | changed).items() if tensor is not None}
        save_file(kept, bad, {"tidemill": json.dumps(settings | stated)})
        assert cause in refusal(2)

    save_file(tensors, bad)
    assert "for ids, set `tokens`" in refusal(2, IDS.replace("tokens =", "text =").replace("padding = 0", ""))
    bad.unlink()
    assert "No such file" in refusal(2)


def read_word2vec(path):
    heading, *lines = path.read_text().splitlines()
    rows = {unquote(name): np.array(numbers, "f4") for name, *numbers in map(str.split, lines)}
    assert heading == f"{len(rows)} 5"
    return rows


def test_word2vec_has_the_ids_that_were_learnt(exported, run, tmp_path):
    run(IDS, "export", "--format", "word2vec", "--output", "ids.txt")
    rows = read_word2vec(tmp_path / "ids.txt")
    assert list(rows) == ["3", "5", "7"]
    assert_array_equal(list(rows.values()), load_file(tmp_path / "good")["embedding.weight"][[3, 5, 7]])


def test_word2vec_keeps_each_event_on_its_line(serve, run, tmp_path):
    events = ["door open", "door%20open", "two\nlines\r", "\ttab", "wide\u2028\u00a0\u0085space", 'a "quote"', "größe"]
    with library.Client(serve(EVENTS).grpc) as client:
        client.send_many(events * 20)
        client.checkpoint()
    run(EVENTS, "export", "--output", "weights")
    run(EVENTS, "export", "--format", "word2vec", "--output", "events.txt")
    rows = read_word2vec(tmp_path / "events.txt")
    assert list(rows) == about(tmp_path / "weights")["words"][1:] == events
    assert_array_equal(list(rows.values()), load_file(tmp_path / "weights")["embedding.weight"][1:8])


def test_a_forecaster_goes_out_and_in_again(run, tmp_path):
    rows = "".join(f"{60 * step},d{step % 2},{step % 7},{100 + step % 5}\n" for step in range(400))
    (tmp_path / "rows.csv").write_text("time,device,a,b\n" + rows)
    models = FORECAST + '[models.m.history]\ndevice = "device"\ntime = "time"\n'
    run(models, "replay", "rows.csv", "--save")
    told = run(models, "export", "--output", "first")
    assert "network alone" in told and "the devices' seasons" in told
    assert "no words" in run(models, "export", "--format", "word2vec", "--output", "none", code=2)
    assert "starts empty: a linear model and the devices' seasons" in run(
        models, "import", "first", "--output", "imported"
    )
    run(models, "export", "--checkpoint", "imported", "--output", "second")
    first, second = load_file(tmp_path / "first"), load_file(tmp_path / "second")
    assert about(tmp_path / "first")["devices"] == ["d0", "d1"]
    assert_allclose(first["device.mean"], [[3, 102]] * 2, atol=0.2)
    assert len(second) == 6
    for name, tensor in second.items():
        assert_array_equal(tensor, first[name])
    swapped = models.replace('["a", "b"]', '["b", "a"]')
    assert 'inputs is ["a","b"] in the file' in run(swapped, "import", "first", "--output", "never", code=2)
