"""Pages of a fleet of a million devices, and what they cost the samples. FLEET_DEVICES sets another number."""

import os
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

from running import Row, Service, run_named

DEVICES = int(os.environ.get("FLEET_DEVICES", "1000000"))
CONFIG = f"""
[server]
grpc = "127.0.0.1:0"
http = "127.0.0.1:0"
checkpoint_interval = "1h"
max_memory = "64GiB"  # the plan counts each device as fully grown, and these stay young
[models.m]
task = "forecast"
inputs = ["x"]
max_devices = {DEVICES + 1000}
network = {{ hidden = 8 }}
"""
QUERIES = [
    ("by name", ["--order", "name"]),
    ("by last seen", ["--order", "last_seen"]),
    ("by error", ["--order", "error"]),
    ("by error against the baseline", ["--order", "mae_ratio"]),
    ("by open incidents", ["--order", "open_incidents"]),
    ("by error, with a pattern", ["--order", "error", "--pattern", "*-*7*"]),
    ("by name, with a search", ["--search", "M-9"]),
]


def page_seconds(service: Service, *flags: str) -> float:
    """With the start of the command, and its JSON."""
    start = time.perf_counter()
    service.ask("devices", "--count", 1000, *flags)
    return time.perf_counter() - start


def pages_beside(service: Service, *simulate: object) -> tuple[float, Any]:
    """The median time of a page by error while samples come, and the simulation's report."""
    with ThreadPoolExecutor(1) as pool:
        sending, pages = pool.submit(service.ask, *simulate), []
        while not sending.done():
            pages.append(page_seconds(service, "--order", "error"))
    return statistics.median(pages), sending.result()


def fleet() -> list[Row]:
    with ExitStack() as stack:
        service = Service(stack)
        service.serve(CONFIG)
        # Until the devices have errors to be ordered by.
        while service.model()["samples"] < 12 * DEVICES or service.model()["devices"] < DEVICES:
            service.ask("simulate", "--devices", DEVICES, "--seconds", max(1, 20 * DEVICES / 1e6))
        rows = [Row("The service's memory", service.megabytes("VmRSS"), "MB")]
        for name, flags in QUERIES:
            seconds = statistics.median(page_seconds(service, *flags) for _ in range(3))
            rows.append(Row(f"A page of {DEVICES:,} devices {name}", seconds, "s", at_most=1))

        steady = ("simulate", "--prefix", "live", "--devices", 1000, "--rate", 10_000, "--seconds", 5, "--warm-up", 1)
        alone = service.ask(*steady)
        page, beside = pages_beside(service, *steady)
        flood = ("simulate", "--prefix", "live", "--devices", 1000, "--seconds", 5)
        flood_alone = service.ask(*flood)
        page_in_flood, flood_beside = pages_beside(service, *flood)
        service.process.kill()  # a last checkpoint would take gigabytes of the disk
    return [
        *rows,
        Row("A page by error, at 10,000 samples/s", page, "s", at_most=1),
        Row("99th percentile of their latency, with no pages", alone["latency_p99_ms"], "ms"),
        Row("The same while one page follows another", beside["latency_p99_ms"], "ms", at_most=50),
        Row("A page by error, at full load", page_in_flood, "s", at_most=1),
        Row("Samples at full load, with no pages", flood_alone["samples_per_second"], "samples/s"),
        Row("The same while one page follows another", flood_beside["samples_per_second"], "samples/s"),
    ]


if __name__ == "__main__":
    sys.exit(run_named(__doc__, fleet))
