"""The Python client under backpressure and through outages."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from python_rig import start_again, tidemill
from rig import FORECAST, PATIENCE, reading, wait_for
from sequence_models import EVENTS

# Its last batch stays open, so those samples are in the journal and not answered.
HOLDING = FORECAST + '[models.m.batch]\nmax_size = 256\nmax_delay = "10s"\n'


def numbered(count, first=0):
    return np.array([[i, i % 7] for i in range(first, first + count)], float)


def numbers(results):
    return [result.inputs["a"] for result in results]


def test_samples_that_a_kill_left_unanswered_are_learnt_once(serve):
    service, results = serve(HOLDING), []
    with tidemill.Client(service.grpc) as client, client.stream(results.append) as stream:
        stream.send_many(numbered(300))  # with neither id nor time
        wait_for(lambda: client.status()["models"][0]["received"] == 300 and len(results) == 256, "the first batch")
        service.kill()
        stream.send_many(numbered(100, 300))
        start_again(service, FORECAST)
    assert numbers(results) == list(range(400))
    assert [result.outcome for result in results] == ["accepted"] * 256 + ["duplicate"] * 44 + ["accepted"] * 100
    assert service.model()["samples"] == 400


def test_events_that_share_a_time_are_learnt_once_after_a_kill(serve):
    service, results = serve(EVENTS + '[models.events.batch]\nmax_size = 256\nmax_delay = "10s"\n'), []
    with tidemill.Client(service.grpc) as client, client.stream(results.append) as stream:
        # Together, since one at a time they could use up the requests in flight before they filled a batch.
        stream.send_many([{"event": f"e{i % 3}", "time": reading(0)["time"]} for i in range(300)])
        wait_for(lambda: (now := service.model())["received"] == 300 and now["samples"] == 256, "the first batch")
        service.kill()
        start_again(service, EVENTS)
    assert stream.counts["duplicate"] >= 44 and len(results) == 300
    assert service.model()["samples"] == 300


def test_kills_and_a_stop_at_full_flow_lose_and_repeat_nothing(serve):
    service, results, count = serve(), [], 12_000
    with tidemill.Client(service.grpc) as client, client.stream(results.append, max_pending=1500) as stream:
        for i in range(count):
            stream.send(reading(i, a=i) if i % 2 else {"a": i}, device=i % 10)
            if i in (3000, 6000, 9000):
                service.process.send_signal(signal.SIGTERM if i == 6000 else signal.SIGKILL)
                start_again(service, FORECAST)
    assert numbers(results) == list(range(count))
    assert set(stream.counts) <= {"accepted", "duplicate"} and stream.counts.total() == count
    assert service.model()["samples"] == count


def test_calls_and_watches_wait_out_an_outage(serve):
    service = serve()
    with tidemill.Client(service.grpc) as client, ThreadPoolExecutor() as pool:
        client.send([0, 0], device="old")
        watch = client.watch("new")
        service.kill()
        watched = pool.submit(next, watch)
        sent, reset = pool.submit(client.send, [1, 2]), pool.submit(client.reset, "old")
        start_again(service, FORECAST)
        assert sent.result(PATIENCE).outcome == "accepted" and reset.exception(PATIENCE) is None
        wait_for(lambda: watch.reconnects == 1, "the watch")
        assert client.send([3, 4], device="new") == watched.result(PATIENCE)


def test_a_client_may_start_before_its_service(serve):
    service = serve()
    service.kill()
    with tidemill.Client(service.grpc) as client, ThreadPoolExecutor() as pool:
        waiting = pool.submit(client.wait_until_ready)
        start_again(service, FORECAST)
        waiting.result(PATIENCE)
        assert service.ready()


def test_a_long_outage_is_raised_with_the_results_so_far(serve):
    service = serve(HOLDING)
    with tidemill.Client(service.grpc, retry_for=0.1) as client, ThreadPoolExecutor() as pool:
        sending = pool.submit(client.send_many, numbered(300))
        wait_for(lambda: service.model()["samples"] == 256, "the first batch")
        service.kill()
        error = sending.exception(PATIENCE)
        assert isinstance(error, tidemill.UnavailableError) and numbers(error.results) == list(range(256))


def test_changed_columns_end_a_stream_with_the_cause(serve):
    service = serve()
    with tidemill.Client(service.grpc) as client:
        client.send([1, 2])
        service.kill()
        start_again(service, FORECAST.replace('"b"]', '"b", "c"]'))
        with pytest.raises(tidemill.RequestError, match='lacks "c"'):
            client.send_many([[1, 2]])


@pytest.mark.parametrize("slow", ["service", "on_result"])
def test_sending_waits_while_too_many_are_pending(serve, slow):
    service, go = serve(), threading.Event()
    with tidemill.Client(service.grpc) as client, ThreadPoolExecutor() as pool:
        stream = client.stream(lambda _: slow == "service" or go.wait(PATIENCE), max_pending=100)
        if slow == "service":
            service.process.send_signal(signal.SIGSTOP)
        try:
            sending = pool.submit(stream.send_many, numbered(1000))
            wait_for(lambda: stream.pending, "the first samples")
            with pytest.raises(TimeoutError):
                stream.flush(0.1)
            assert stream.pending == 100 and not sending.done()
        finally:
            service.process.send_signal(signal.SIGCONT)
            go.set()
    assert stream.counts == {"accepted": 1000}  # closing the client waited for them


def test_threads_share_a_stream_and_keep_their_order(serve):
    results = []
    with tidemill.Client(serve().grpc) as client, client.stream(results.append, max_pending=50) as stream:
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda device: [stream.send([i, 0], device=device) for i in range(300)], "wxyz"))
        stream.flush()
        for device in "wxyz":
            assert numbers(result for result in results if result.device == device) == list(range(300))
    with pytest.raises(ValueError, match="closed"):
        stream.send([1, 2])


def test_on_result_may_send_and_its_failure_reaches_the_sender(serve):
    with tidemill.Client(serve().grpc) as client:
        with client.stream(lambda r: r.inputs["a"] < 5 and chain.send([r.inputs["a"] + 1, 0]), max_pending=1) as chain:
            chain.send([1, 0])
        assert chain.counts == {"accepted": 5}
        with pytest.raises(ZeroDivisionError), client.stream(lambda r: 1 / (r.inputs["a"] - 3)) as stream:
            stream.send_many(numbered(10))
        assert stream.pending == 7
        with pytest.raises(RuntimeError, match="own stream"), client.stream(lambda _: stream.flush()) as stream:
            stream.send([1, 2])
    wait_for(lambda: not [each for each in threading.enumerate() if each.name == "tidemill-stream"], "its threads")


def test_batches_fit_a_model_with_many_outputs(serve):
    inputs = [f"x{i}" for i in range(17)]
    model = f'[models.m]\ntask = "forecast"\ninputs = {inputs}\nhorizon = 1024\nblend = false\nnetwork.hidden = 8\n'
    with tidemill.Client(serve(model + "training.rehearsal = 1").grpc) as client:
        assert {result.outcome for result in client.send_many(np.ones((250, 17)))} == {"accepted"}
