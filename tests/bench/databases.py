"""How fast rows reach a PostgreSQL with its default settings, on the same machine. TIDEMILL names the executable."""

import sys
import time
from typing import Any

from running import ROOT, Row, Service, run_named, serving

sys.path.append(str(ROOT / "tests/e2e"))

from postgres_rig import Postgres

GOAL = 50_000
MODEL = "horizon = 24\nquantiles = [0.1, 0.5, 0.9]\n"


def sink(service: Service) -> Any:
    return service.ask("status")["sinks"][0]


def drain(service: Service) -> None:
    deadline = time.monotonic() + 300
    while sink(service)["waiting"] > 0:
        if time.monotonic() > deadline:
            raise RuntimeError(f"the sink does not catch up:\n{service.log.read_text()}")
        time.sleep(0.1)


def postgres() -> list[Row]:
    """1,000 devices of 8 values, so that a sample gives 192 rows of forecasts and 8 of actual values."""
    with Postgres() as server, serving(keys=MODEL + server.sink()) as service:
        server.start()
        service.wait_for(lambda: not sink(service)["failure"])
        began = time.monotonic()
        service.ask("simulate", "--devices", 1000, "--rate", 2000, "--seconds", 5)
        drain(service)
        live, seconds = sink(service)["written"], time.monotonic() - began

        server.stop()
        service.ask("simulate", "--devices", 1000, "--rate", 2000, "--seconds", 5)
        held = sink(service)
        server.start()
        service.wait_for(lambda: not sink(service)["failure"])
        left, began = sink(service)["waiting"], time.monotonic()
        drain(service)
        catching_up = left / (time.monotonic() - began)
        missing = live + held["waiting"] - server.count("forecasts") - server.count("actuals")
        return [
            Row("PostgreSQL, from the first sample to the last row", live / seconds, "rows/s", at_least=GOAL),
            Row("PostgreSQL, catching up after an outage", catching_up, "rows/s", at_least=GOAL),
            Row("The backlog, for each row", held["backlog_bytes"] / held["waiting"], "bytes"),
            Row("Rows that are not in the tables", missing + held["lost"], "rows", at_most=0),
            Row("The service's most memory", service.megabytes("VmHWM"), "MB"),
        ]


if __name__ == "__main__":
    sys.exit(run_named(__doc__, postgres))
