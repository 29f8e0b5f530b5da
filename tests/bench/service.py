"""Benchmarks of the whole service, with the simulator on the same machine. TIDEMILL names the executable."""

import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from running import VALUES, Row, Service, run_named, serving

MAX_DELAY_MS = 1.0  # the default


def learnt_rate(service: Service, devices: int, seconds: float) -> float:
    """Samples a second that were both answered and learnt."""
    before = service.model()["samples_trained"]
    fleet = service.ask("simulate", "--devices", devices, "--seconds", seconds)
    return float(min(fleet["accepted"], service.model()["samples_trained"] - before) / fleet["seconds"])


def pytorch_rate(threads: int, seconds: float = 1.5) -> float:
    """Samples a second of a bare loop with no transport, blend, intervals, anomaly score or bookkeeping.

    For each 256 samples: scale them, take one LSTM step from their devices' carried state, and train once on 8 windows
    of 32, which learns each sample once. The network is the service's: 31 features, hidden 64, 8 outputs.
    """
    import torch

    batch, groups, window, hidden, features = 256, 4, 32, 64, 3 * VALUES + 7
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    lstm, head = torch.nn.LSTM(features, hidden), torch.nn.Linear(hidden, VALUES)
    parameters = [*lstm.parameters(), *head.parameters()]
    optimizer = torch.optim.AdamW(parameters, lr=3e-3, weight_decay=0.3, fused=True)

    # Devices come in fixed groups, so the loop pays for no look-up, gather or scatter.
    readings = torch.randn(64, batch, VALUES)
    last, mean = torch.zeros(2, groups, batch, VALUES)
    spread, step_size = torch.ones(2, groups, batch, VALUES)
    h, c = torch.zeros(2, groups, batch, hidden)
    history = torch.zeros(groups, window + 1, batch, features)
    windows = batch // window

    def step(number: int) -> None:
        group, turn = number % groups, number // groups
        with torch.no_grad():
            values = readings[number % len(readings)]
            change, level = values - last[group], values - mean[group]
            last[group] = values
            mean[group].add_(level, alpha=5e-4)
            spread[group].lerp_(level.abs(), 5e-4)
            step_size[group].lerp_(change.abs(), 5e-4)
            x = history[group, turn % (window + 1)]
            torch.div(level, spread[group], out=x[:, :VALUES])
            torch.div(change, step_size[group], out=x[:, VALUES : 2 * VALUES])
            x.clamp_(-8, 8)
            h[group], c[group] = torch.lstm_cell(x, (h[group], c[group]), *parameters[:4])
            torch.addcmul(values, head(h[group]), step_size[group])  # the forecast

        due = slice(turn % window * windows, (turn % window + 1) * windows)
        rows = history[group, :, due]
        outputs, _ = lstm(rows[:-1].contiguous(), (h[None, group, due], c[None, group, due]))
        loss = torch.nn.functional.huber_loss(head(outputs), rows[1:, :, VALUES : 2 * VALUES].clone(), delta=2.0)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
        optimizer.step()

    for number in range(200):
        step(number)
    steps, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        step(steps)
        steps += 1
    return steps * batch / elapsed


def throughput(seconds: float = 4, rounds: int = 5) -> list[Row]:
    """From a cold start, 1,000 devices over gRPC, beside the better of PyTorch's one and two threads.

    They take turns, so that a machine whose speed drifts treats all alike, and each figure is a median.
    """
    ours, unjournalled, theirs, errors = [], [], [], []
    for _ in range(rounds):
        with serving() as service:
            ours.append(learnt_rate(service, 1000, seconds))
            errors.append(service.model()["recent"]["error_ratio"])
        with serving(server="journal = false\n") as service:
            unjournalled.append(learnt_rate(service, 1000, seconds))
        theirs.append(max(pytorch_rate(threads) for threads in (1, 2)))
    rate, without, pytorch = map(statistics.median, (ours, unjournalled, theirs))
    return [
        Row("Service, 1,000 devices over gRPC, answered and learnt", rate, "samples/s"),
        Row("Its error over the last value's", max(errors), "", at_most=1),
        Row("Bare PyTorch loop", pytorch, "samples/s"),
        Row("Service over PyTorch", rate / pytorch, "times", at_least=1),
        Row("Service with no journal", without, "samples/s"),
        Row("With the journal over without", rate / without, "times", at_least=0.85),
    ]


def latency(seconds: float = 5) -> list[Row]:
    """From a sample's scheduled time to its answer, at 10,000 samples a second from 1,000 devices."""
    rows, warm_up = [], 4  # until every device has a window, so that training is under way
    for via, name, allowance in (("grpc", "gRPC", 3), ("mqtt", "MQTT at QoS 0", 5)):
        with serving(mqtt=via == "mqtt") as service:
            load = ("simulate", "--via", via, "--devices", 1000, "--rate", 10_000)
            fleet = service.ask(*load, "--seconds", warm_up + seconds, "--warm-up", warm_up)
        if fleet["accepted"] != fleet["sent"]:
            raise RuntimeError(f"over {name}, {fleet['accepted']} of {fleet['sent']} samples were accepted")
        work = f"10,000 samples/s over {name}"
        rows.append(Row(f"{work}, median", fleet["latency_p50_ms"], "ms"))
        rows.append(Row(f"{work}, 99th percentile", fleet["latency_p99_ms"], "ms", at_most=MAX_DELAY_MS + allowance))
    return rows


def checkpoint(service: Service, devices: int) -> list[Row]:
    """Latency at 10,000 samples a second, over a time that checkpoints fill from end to end."""
    with ThreadPoolExecutor(1) as pool:
        load = pool.submit(
            service.ask, "simulate", "--devices", devices, "--rate", 10_000, "--seconds", 8, "--warm-up", 1
        )
        while not load.done():
            service.ask("checkpoint")
    storage = service.model()["storage"]
    return [
        Row("A checkpoint of them", storage["checkpoint_bytes"] / 1e6, "MB"),
        Row("Time to write it", storage["checkpoint_seconds"], "s"),
        Row("Meanwhile, 10,000 samples/s, 99th percentile", load.result()["latency_p99_ms"], "ms", at_most=20),
        Row("Peak memory by then", service.megabytes("VmHWM"), "MB", at_most=1500),
    ]


def scale() -> list[Row]:
    """100,000 devices beside 1,000, once every device has filled its history.

    A device's samples are learnt a window at a time, and the fleet reports in turn, so the large fleet is timed over
    at least one window of every device. Both rates count answers, which the service gives no faster than it learns.
    """
    devices, window = 100_000, 32
    with serving() as service:
        service.ask("simulate", "--devices", 1000, "--seconds", 3)
        small = service.ask("simulate", "--devices", 1000, "--seconds", 10)["samples_per_second"]
    with serving() as service:
        while service.model()["samples"] < 2 * window * devices:
            service.ask("simulate", "--devices", devices, "--seconds", 3)
        fleet = service.ask("simulate", "--devices", devices, "--seconds", 1.5 * window * devices / small)
        large, megabytes = fleet["accepted"] / fleet["seconds"], service.megabytes("VmHWM")
        time.sleep(2)  # for the rehearsal that is owed
        during = checkpoint(service, devices)
    return [
        Row("Service, 100,000 devices over gRPC", large, "samples/s"),
        Row("Over the rate at 1,000 devices", large / small, "times", at_least=0.7),
        Row("Its peak memory", megabytes, "MB", at_most=1000),
        *during,
    ]


if __name__ == "__main__":
    sys.exit(run_named(__doc__, throughput, latency, scale))
