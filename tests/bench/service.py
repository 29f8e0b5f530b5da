"""Benchmarks of the whole service, with the simulator on the same machine. TIDEMILL names the executable."""

import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from load import cpu_time
from load.mqtt import shares
from load.pytorch_peer import pytorch_rate
from load.replay import replay
from running import Row, Service, run_named, serving

MAX_DELAY_MS = 1.0  # the default
LARGE_FLEET, WINDOW = 100_000, 32
WORKERS_STAGES = ("staging", "copy", "launch", "compute", "scoring", "rehearsal", "checkpoint")


def under_load(service: Service, devices: int, seconds: float) -> tuple[float, float, float]:
    """The learnt rate, the worker's serial share meanwhile, and the µs of CPU a sample that go on all but learning."""
    before, threads, simulator = service.model(), cpu_time.by_thread(service.pid), cpu_time.of_children()
    fleet = service.ask("simulate", "--devices", devices, "--seconds", seconds)
    threads, simulator = cpu_time.by_thread(service.pid) - threads, cpu_time.of_children() - simulator
    after = service.model()
    learnt = min(fleet["accepted"], after["samples_trained"] - before["samples_trained"])
    busy = sum(after["stage_seconds"][stage] - before["stage_seconds"][stage] for stage in WORKERS_STAGES)
    serial = 1 - (after["parallel_seconds"] - before["parallel_seconds"]) / busy
    others = threads.total() - threads["worker"] - threads["team"] + simulator
    return learnt / fleet["seconds"], serial, others / 1000 / fleet["answered"]


def large_fleet_rate(service: Service, small_rate: float) -> float:
    """Answers a second for 100,000 devices, once each has filled its history.

    A device's samples are learnt a window at a time, and the fleet reports in turn, so it is timed over at least one
    window of every device. The service answers no faster than it learns.
    """
    while service.model()["samples"] < 2 * WINDOW * LARGE_FLEET:
        service.ask("simulate", "--devices", LARGE_FLEET, "--seconds", 3)
    fleet = service.ask("simulate", "--devices", LARGE_FLEET, "--seconds", 1.5 * WINDOW * LARGE_FLEET / small_rate)
    return float(fleet["accepted"] / fleet["seconds"])


def throughput(seconds: float = 4, rounds: int = 5) -> list[Row]:
    """From a cold start, 1,000 devices over gRPC with all defaults, beside the better of PyTorch's one and two threads.

    They take turns, so that a machine whose speed drifts treats all alike, and each figure is a median.
    """
    ours, unjournalled, theirs, errors = [], [], [], []
    for _ in range(rounds):
        with serving() as service:
            ours.append(under_load(service, 1000, seconds))
            errors.append(service.model()["recent"]["error_ratio"])
        with serving(server="journal = false\n") as service:
            unjournalled.append(under_load(service, 1000, seconds)[0])
        theirs.append(max(pytorch_rate(threads) for threads in (1, 2)))
    rate, serial, others = map(statistics.median, zip(*ours, strict=True))
    without, pytorch = map(statistics.median, (unjournalled, theirs))
    with serving(keys="threads = 1\n") as service:
        alone, serial_alone, _ = under_load(service, 1000, seconds)
    with serving() as service:
        large = large_fleet_rate(service, rate)
    return [
        Row("Service, 1,000 devices over gRPC, answered and learnt", rate, "samples/s"),
        Row("Its error over the last value's", max(errors), "", at_most=1),
        Row("The worker's time that its threads cannot share", 100 * serial, "%"),
        Row("The same with one thread, which then does all the work", 100 * serial_alone, "%", at_most=10),
        Row("Service with one thread, in one run", alone, "samples/s"),
        Row("CPU for a sample in the simulator, gRPC and the journal", others, "µs"),
        Row("Bare PyTorch loop", pytorch, "samples/s"),
        Row("Service over PyTorch", rate / pytorch, "times", at_least=1.5),
        Row("Service with no journal", without, "samples/s"),
        Row("With the journal over without", rate / without, "times", at_least=0.85),
        Row("Service, 100,000 devices", large, "samples/s"),
        Row("Over the rate at 1,000 devices", large / rate, "times", at_least=0.8),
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


def mqtt() -> list[Row]:
    """One JSON sample a message, with results published, at each QoS of the devices."""
    return [row for qos in (0, 1) for row in shares(qos, seconds=4, rounds=3)]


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
    """The memory and the checkpoints of 100,000 devices, once every device has filled its history."""
    with serving() as service:
        while service.model()["samples"] < 3 * WINDOW * LARGE_FLEET:
            service.ask("simulate", "--devices", LARGE_FLEET, "--seconds", 3)
        megabytes = service.megabytes("VmHWM")
        time.sleep(2)  # for the rehearsal that is owed
        return [Row("Peak memory of 100,000 devices", megabytes, "MB", at_most=1000), *checkpoint(service, LARGE_FLEET)]


if __name__ == "__main__":
    sys.exit(run_named(__doc__, throughput, latency, mqtt, replay, scale))
