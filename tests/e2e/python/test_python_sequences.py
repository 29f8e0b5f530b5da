"""Sequences through the Python client: in batches, and one by one."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from python_rig import PACKAGE, tidemill
from sequence_models import EVENTS, IDS, NEXT, STEP, TEXT, WINDOW, ids, notes, windows


@pytest.fixture
def connect(serve):
    clients = []

    def start(models, **options):
        start.service = serve(models)
        clients.append(tidemill.Client(start.service.grpc, **options))
        return clients[-1]

    yield start
    for client in clients:
        client.close()


def same(one, other):
    assert_allclose(one, other, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("models", "data", "outputs"),
    [(TEXT, notes, 2), (IDS, ids, 3), (WINDOW, windows, 2)],
    ids=["text", "ids", "window"],
)
def test_training_gives_the_predictions_from_before_its_update_and_learns(connect, models, data, outputs):
    client, losses = connect(models), []
    for seed in range(150):
        x, y = data(16, seed)
        before = client.predict_on_batch(x)
        predictions, loss = client.train_on_batch(x, y)
        assert predictions.shape == (16, outputs)
        assert_array_equal(predictions, before)
        if client.schema.classes:
            assert loss == pytest.approx(-np.log(predictions[range(16), y]).mean())
        losses.append(loss)
    assert np.mean(losses[-10:]) < np.mean(losses[1:11]) / 2
    model = client.status()["models"][0]
    assert (model["samples"], model["steps"], model["devices"]) == (2400, 150, 0)


def test_padding_of_ids_changes_nothing(connect):
    client = connect(IDS)
    lists, y = ids(12)
    client.train_on_batch(lists, y)
    saved, wanted = client.checkpoint()["id"], client.predict_on_batch(lists)
    client.train_on_batch(lists, y)
    learnt = client.predict_on_batch(lists)
    assert abs(learnt - wanted).max() > 1e-3

    lengths = [len(each) for each in lists]
    for x, options in [
        (np.array([each + [0] * (9 - len(each)) for each in lists], "i4"), {}),
        (np.array([[0] * (9 - len(each)) + each for each in lists], "f4"), {}),
        (np.array([each + [7] * (9 - len(each)) for each in lists]), {"lengths": np.array(lengths)}),
        (pd.Series([np.array(each) for each in lists]), {}),
        (pd.DataFrame({"ids": lists, "date": "yesterday"}), {}),
    ]:
        client.rollback(saved)
        same(client.train_on_batch(x, y, **options).predictions, wanted)
        same(client.predict_on_batch(lists), learnt)


def test_each_form_of_a_window_gives_the_same(connect):
    client = connect(WINDOW)
    for seed in range(5):
        client.train_on_batch(*windows(16, seed))
    client.pause()
    x = windows(3)[0]
    x[1, 2, 1] = np.nan
    wanted = client.predict_on_batch(x)
    assert abs(wanted - client.predict_on_batch(x.astype("f4"))).max() > 1e-3, "the meter's digits count"

    longer = np.concatenate([x, x], axis=1)
    frames = [pd.DataFrame(each, columns=["meter", "flow"])[["flow", "meter"]] for each in x]
    for form in (
        x.tolist(),
        [[[None if np.isnan(value) else str(value) for value in step] for step in each] for each in x],
        np.asfortranarray(x),
        x.astype(">f8"),
        np.ma.masked_equal(np.nan_to_num(x, nan=-1), -1),
        np.pad(x, ((0, 0), (2, 3), (0, 0)), constant_values=np.nan),
        frames,
        {"window": x},
        {"meter": x[:, :, 0], "flow": x[:, :, 1]},
        [{"meter": each[:, 0].tolist(), "flow": each[:, 1]} for each in x],
    ):
        same(client.predict_on_batch(form), wanted)
        same([list(result.prediction.values()) for result in client.send_many(form)], wanted)
    same(client.predict_on_batch(longer, lengths=[6, 6, 6]), wanted)
    same(client.predict_on_batch(longer, lengths=[6, 2, 0]), client.predict_on_batch([x[0], x[1, :2], []]))
    for result in (
        client.send(x[0], device="d", label=[1, 2]),
        client.send(frames[0]),
        client.send(x[0, :, ::-1], columns=["flow", "meter"]),
        client.send({"window": x[0].tolist(), "device": "d"}),
        client.predict(history=x[:1]),
    ):
        same(list(result.prediction.values()), wanted[0])
    narrow = np.arange(36).reshape(3, 6, 2)
    for kind in ("f2", "f4", "u1", "i8"):
        same(client.predict_on_batch(narrow.astype(kind)), client.predict_on_batch(narrow.astype("f8")))
    assert client.predict_on_batch(x[:0]).shape == (0, 2)


def test_each_form_of_a_class_gives_the_same(connect):
    client = connect(TEXT, sigmoid=True)
    texts, y = notes(16)
    for _ in range(5):
        client.train_on_batch(texts, y)
    client.pause()
    good = client.predict_on_batch(np.array(texts))
    assert good.shape == (16, 1)
    wanted = -np.log(np.where(y, good[:, 0], 1 - good[:, 0])).mean()
    names = pd.Series(np.take(["bad", "good"], y))
    column = np.array(y, "f4")[:, None]
    for form in (
        y,
        column,
        column > 0,
        np.eye(2)[y],
        names,
        list(names),
        names.to_frame("mood"),
        pd.get_dummies(names),
    ):
        assert client.train_on_batch(pd.Series(texts), form).loss == pytest.approx(wanted)
    assert client.train_on_batch(pd.DataFrame({"note": texts, "mood": names})).loss == pytest.approx(wanted)


def test_a_batch_that_cannot_be_read_is_refused_whole(serve):
    numbered = IDS.replace("models.ids", "models.numbered").replace('"a", "b", "c"', '"1", "2", "3"')
    service = serve(TEXT + IDS + WINDOW + NEXT + STEP + numbered)
    x, y = windows(2)
    for model, arguments, options, cause in [
        ("window", (x[0], y), {}, r"X is \[6, 2\], and must be \[n, steps, 2\]"),
        ("window", (x.transpose(0, 2, 1), y), {}, r"the window is \[2, 6\]"),
        ("window", ([[[1, 2], [3]]], y[:1]), {}, "step 1 of the window has 1 values"),
        ("window", ({"meter": [[1, 2]], "flow": [[3]]}, y[:1]), {}, "differ in length"),
        ("window", (x, y[:1]), {}, "Y has 1 rows, and X has 2"),
        ("window", (x, y[:, 0]), {}, "the label has 1 values"),
        ("window", (x, y), {"lengths": [6, 7]}, "`lengths` has 7"),
        ("window", (x,), {}, "has no label"),
        ("window", (np.zeros((2100, 4096, 2)), np.zeros((2100, 2))), {}, "the limit is 128"),
        ("ids", ([[1], [2.5]], [0, 1]), {}, "row 1.*whole numbers"),
        ("ids", ([1, 2], [0, 1]), {}, "must be a list"),
        ("ids", ([[2**40]], [0]), {}, "beyond any vocabulary"),
        ("ids", ([[1], [40]], [0, 1]), {}, "token 40"),
        ("ids", ([[1]], [3]), {}, "Y has 3"),
        ("ids", ([[1]], [[0.1, 0.9, 0]]), {}, "not one-hot"),
        ("ids", ([[1]], ["d"]), {}, "not one of the classes"),
        ("ids", ([], []), {}, "no sample"),
        ("numbered", ([[1]], [1]), {}, "a name or an index"),
        ("text", ("one text", [0]), {}, "is text"),
        ("text", ([[4, 2]], [0]), {}, "must be text"),
        ("text", (["hot"], [0]), {"lengths": [1]}, "windows and tokens"),
        ("next", (["hot"], [0]), {}, "takes no Y"),
        ("step", (x, y), {}, "step by step"),
    ]:
        errors = (ValueError, tidemill.RequestError)
        with tidemill.Client(service.grpc, model=model) as client, pytest.raises(errors, match=cause):
            client.train_on_batch(*arguments, **options)
    assert service.count() == 0


def test_more_than_one_request_holds(connect):
    client = connect(WINDOW.replace('["meter", "flow"]', "1000"))
    x = np.random.default_rng(0).standard_normal((10, 500, 1000))
    client.train_on_batch(x[:5], x[:5, -1, :2])  # 19 MiB
    client.pause()
    wanted = client.predict_on_batch(x)
    same(wanted[-1:], client.predict_on_batch(x[-1:]))
    same([list(result.prediction.values()) for result in client.send_many(x)], wanted)


def test_a_refusal_names_the_row_as_python_counts(connect):
    client = connect(IDS)
    x = [[1]] * 16390 + [[40]]  # more than one request holds
    with pytest.raises(tidemill.RequestError, match=r"^row 16390 of X: token 40"):
        client.predict_on_batch(x)
    with pytest.raises(tidemill.RequestError, match=r"^row 1 of X: token 40"):
        client.train_on_batch(x[-2:], [0, 1])
    with pytest.raises(tidemill.RequestError, match=r"^row 0 of X has no label"):
        client.train_on_batch(x[:2])
    with pytest.raises(tidemill.RequestError, match=r"^row 4999 of the history: token 40"):
        client.predict("b", history={"ids": x[-5000:], "device": ["a", "b"] * 2500})


@pytest.mark.parametrize(
    ("models", "key", "y"), [(TEXT, "note", [0, 1]), (EVENTS, "event", None)], ids=["text", "events"]
)
def test_strings_may_be_a_column_as_in_keras(connect, models, key, y):
    client, column = connect(models), [["hot"], ["näher"]]
    for _ in range(3):
        client.train_on_batch(np.array(column), y)
    client.pause()
    wanted = client.train_on_batch(["hot", "näher"], y).loss
    assert wanted != client.train_on_batch(["cold", "runs"], y).loss
    encoded = np.array([[text.encode()] for (text,) in column], dtype=object)  # what a tensor's numpy() gives
    for form in column, np.array(column), encoded, {key: np.array(column)}:
        assert client.train_on_batch(form, y).loss == wanted


def test_a_paused_model_answers_a_training_batch_and_next_tokens_need_top_k(connect):
    client = connect(NEXT)
    assert client.train_on_batch(["a b c"]).predictions.tokens.shape == (1, 0)
    client.pause()
    assert client.train_on_batch(["a b c"]).loss == client.train_on_batch(["a b c"]).loss > 0
    assert client.status()["models"][0]["steps"] == 1


def test_next_ids_from_a_labelled_context(connect):
    client = connect(NEXT.replace('text = "line"', 'tokens = "ids"\nlabel = "next"'))
    x = np.array([[start, start + 1] for start in range(8)] * 4)
    losses = [client.train_on_batch(x, x[:, 1] + 1).loss for _ in range(100)]
    assert losses[-1] < 0.5
    tokens, probabilities = client.predict_on_batch(x, top_k=3)
    assert tokens.shape == probabilities.shape == (32, 3)
    assert_array_equal(tokens[:, 0], x[:, 1] + 1)
    assert len(client.predict_on_batch(np.tile(x, (513, 1)), top_k=1).tokens) > 16384
    assert client.predict(history=[[0, 1]], top_k=1).next_tokens[0].token == 2
    with pytest.raises(ValueError, match="top_k"):
        client.predict_on_batch(x, top_k=0)


def test_results_are_the_commands_json(serve):
    service = serve(TEXT + IDS + WINDOW + NEXT + EVENTS)
    for model, data in {
        "text": notes(3)[0],
        "ids": ids(3)[0],
        "window": windows(3)[0],
        "next": notes(100)[0],
        "events": ["open", "close"] * 100,
    }.items():
        with tidemill.Client(service.grpc, model=model) as client:
            client.send_many(data, device="d")
            client.pause()
            with client.stream() as stream:
                stream.send(data[0], device="d")
            assert stream.counts == {"accepted": 1}
            result = client.predict("d")
            assert result.to_dict() == service.ask("predict", "--model", model, "--device", "d")
            assert pickle.loads(pickle.dumps(result)) == result
            assert client.status()["models"][0]["schema"]["max_steps"] == client.schema.max_steps
    frame = tidemill.Results([result]).to_frame()
    assert frame["next_tokens.token.1"][0] == result.next_tokens[0].token
    assert frame["next_tokens.probability.2"][0] == result.next_tokens[1].probability


def test_a_window_needs_no_numpy(connect):
    client = connect(WINDOW)
    client.train_on_batch(*windows(16))
    client.pause()
    window = windows(1)[0][0]
    columns = {"meter": window[:, 0].tolist(), "flow": window[:, 1].tolist()}
    code = f"""
import sys
sys.modules.update(numpy=None, pandas=None)
import tidemill
for result in tidemill.Client("{connect.service.grpc}").send_many([{window.tolist()}, {columns}]):
    print(*result.prediction.values())
"""
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=PACKAGE / "src", text=True)
    same(np.loadtxt(printed.splitlines()), client.predict_on_batch([window, window]))
