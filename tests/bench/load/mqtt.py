"""What a sample costs over MQTT, and whose cost that is: the service's, the broker's or the simulator's."""

import statistics
import subprocess
import time
from collections import defaultdict
from typing import Any

from running import ROOT, Row, Service, serving

from load import cpu_time

DEVICES, RATE = 1000, 5000
NO_REHEARSAL = "[models.m.training]\nrehearsal = 1\n"
THREADS = ("mqtt", "worker", "team", "delivery", "outbox")
UNITS = {"median": "ms", "p99": "ms", "rate": "samples/s"}
Figures = dict[str, float]


def offer(service: Service, qos: int, seconds: float, *flags: str, rate: int = RATE) -> Any:
    """With a `rate` of 0, as fast as they are answered."""
    load = ["--via", "mqtt", "--qos", qos, "--devices", DEVICES, "--seconds", seconds]
    load += ["--rate", rate] if rate else []
    fleet = service.ask("simulate", *load, "--warm-up", 0.5, *flags)
    if fleet["accepted"] != fleet["sent"]:
        raise RuntimeError(f"{fleet['accepted']} of {fleet['sent']} samples were accepted")
    return fleet


def latencies(fleet: Any) -> Figures:
    return {"median": fleet["latency_p50_ms"], "p99": fleet["latency_p99_ms"]}


def echoed(service: Service, qos: int, seconds: float) -> Figures:
    """Through the same broker, to a program that answers at once."""
    command = [str(ROOT / "build/tests/bench/mqtt_echo"), f"tcp://127.0.0.1:{service.broker_port}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as echo:
        if not (echo.stdout and echo.stdout.readline()):
            raise RuntimeError("the echo did not start")
        topics = ("--topic", "echo/in/{device}", "--result-topic", "echo/out/{device}")
        return latencies(offer(service, qos, seconds, *topics))


def served(service: Service, qos: int, seconds: float, rate: int = RATE) -> Figures:
    """Latencies in ms and CPU times in µs a sample, once every device has a window and no rehearsal is owed."""
    while service.model()["samples"] < 64 * DEVICES:
        service.ask("simulate", "--devices", DEVICES, "--seconds", 0.5)
    steps = -1
    while steps != (steps := service.model()["steps"]):
        time.sleep(0.2)
    ours, broker = cpu_time.by_thread(service.pid), cpu_time.by_thread(service.broker.pid)
    simulator = cpu_time.of_children()
    fleet = offer(service, qos, seconds, rate=rate)
    ours, broker = cpu_time.by_thread(service.pid) - ours, cpu_time.by_thread(service.broker.pid) - broker
    spent = {"service": ours.total(), "broker": broker.total(), "simulator": cpu_time.of_children() - simulator}
    spent |= {name: ours[name] for name in THREADS}
    each = {name: nanos / 1000 / fleet["sent"] for name, nanos in spent.items()}
    return latencies(fleet) | each | {"rate": fleet["samples_per_second"]}


def shares(qos: int, seconds: float, rounds: int) -> list[Row]:
    """Rehearsal fills idle time by design, so the service's own cost is that of a second service, which has none."""
    runs: defaultdict[str, list[Figures]] = defaultdict(list)
    for _ in range(rounds):
        with serving(mqtt=True) as service:
            runs["echo"].append(echoed(service, qos, seconds))
            runs["default"].append(served(service, qos, seconds))
        with serving(mqtt=True, keys=NO_REHEARSAL) as service:
            runs["own"].append(served(service, qos, seconds))
            runs["full"].append(served(service, qos, seconds / 2, rate=0))

    def row(work: str, run: str, figure: str, at_most: float | None = None) -> Row:
        value = statistics.median(each[figure] for each in runs[run])
        return Row(f"QoS {qos}: {work}", value, UNITS.get(figure, "µs"), at_most=at_most)

    return [
        row(f"{RATE:,} samples/s, median", "default", "median"),
        row("99th percentile", "default", "p99", at_most=6),
        row("an echo in place of the service, median", "echo", "median"),
        row("its 99th percentile", "echo", "p99"),
        row("CPU for a sample, of the service with rehearsal", "default", "service"),
        row("of the service without it", "own", "service", at_most=25),
        *(row(f"  in its thread `{name}`", "own", name) for name in THREADS),
        row("of the broker", "default", "broker"),
        row("of the simulator", "default", "simulator"),
        row("as fast as they are answered, without rehearsal", "full", "rate"),
        row("the service's CPU for a sample then", "full", "service", at_most=25),
    ]
