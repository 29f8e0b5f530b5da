"""A service, and its broker, for a benchmark to work on; and a line of its report."""

import argparse
import json
import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
TIDEMILL = os.path.abspath(os.environ.get("TIDEMILL", ROOT / "build/tidemill"))
VALUES = 8


@dataclass
class Row:
    work: str
    value: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool:
        return (self.at_least is None or self.value >= self.at_least) and (
            self.at_most is None or self.value <= self.at_most
        )

    def __str__(self) -> str:
        verdict = "meets" if self.met else "MISSES"
        line = f"{self.work:<62}{self.value:>12,.{0 if self.value >= 100 else 2}f} {self.unit:<10}"
        if self.at_least is not None:
            line += f"{verdict} the goal of at least {self.at_least:g}"
        if self.at_most is not None:
            line += f"{verdict} the goal of at most {self.at_most:g}"
        return line.rstrip()


class Service:
    """Its processes end with `stack`."""

    def __init__(self, stack: ExitStack) -> None:
        self.stack = stack
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.log = self.folder / "log"

    def start(self, *command: str) -> "subprocess.Popen[bytes]":
        with self.log.open("a") as log:
            process = self.stack.enter_context(subprocess.Popen(command, cwd=self.folder, stderr=log))
        self.stack.callback(process.terminate)
        return process

    def wait_for(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + 60
        while not condition():
            if time.monotonic() > deadline:
                raise RuntimeError(f"the service is not ready:\n{self.log.read_text()}")
            time.sleep(0.02)

    def start_broker(self, port: int = 0) -> None:
        """By default on a free port."""
        if port == 0:
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", 0))
                port = probe.getsockname()[1]
        example = (ROOT / "deploy/examples/mosquitto.conf").read_text()
        (self.folder / "broker.conf").write_text(example.replace("listener 1883", f"listener {port}"))
        self.broker = self.start(shutil.which("mosquitto") or "/usr/sbin/mosquitto", "-c", "broker.conf")
        self.broker_port = port

    def restart_broker(self) -> None:
        self.broker.kill()
        self.broker.wait()
        time.sleep(0.2)
        self.start_broker(self.broker_port)
        self.wait_for(lambda: self.ask("status")["ready"])

    def serve(self, config: str) -> None:
        (self.folder / "config.toml").write_text(config)
        self.log.touch()
        earlier = self.log.read_text().count(" and HTTP on")
        self.process = self.start(TIDEMILL, "serve", "--config", "config.toml")
        self.pid = self.process.pid
        self.wait_for(lambda: self.log.read_text().count(" and HTTP on") > earlier)
        self.address = re.findall(r"serving gRPC on (\S+)", self.log.read_text())[-1]
        self.wait_for(lambda: self.ask("status")["ready"])

    def ask(self, *command: object) -> Any:
        line = [TIDEMILL, *map(str, command), "--server", self.address, "--json"]
        done = subprocess.run(line, check=False, capture_output=True, text=True)
        if done.returncode != 0:
            raise RuntimeError(done.stderr)
        return json.loads(done.stdout)

    def model(self) -> Any:
        return self.ask("status")["models"][0]

    def megabytes(self, field: str) -> float:
        """VmRSS is its memory now, and VmHWM the most so far."""
        return int(re.findall(rf"{field}:\s+(\d+)", Path(f"/proc/{self.pid}/status").read_text())[0]) * 1024 / 1e6


@contextmanager
def serving(mqtt: bool = False, keys: str = "", server: str = "") -> Iterator[Service]:
    """A fresh service with one forecasting model, on default settings but for `keys` of the model and of `server`."""
    with ExitStack() as stack:
        service = Service(stack)
        config = f'[server]\ngrpc = "127.0.0.1:0"\nhttp = "127.0.0.1:0"\n{server}'
        config += f'[models.m]\ntask = "forecast"\ninputs = {json.dumps([f"x{i}" for i in range(VALUES)])}\n{keys}'
        if mqtt:
            service.start_broker()
            config += '[models.m.source]\ntopic = "in/{device}"\n[models.m.output]\ntopic = "out/{device}"\n'
            config += f'[mqtt]\nurl = "tcp://127.0.0.1:{service.broker_port}"\n'
        service.serve(config)
        yield service


def run_named(description: str | None, *known: Callable[[], list[Row]]) -> int:
    """Reports the benchmarks that the command line names, or all. The exit code is 1 if a goal is missed."""
    benchmarks = {each.__name__: each for each in known}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", metavar="|".join(benchmarks))
    names = parser.parse_args().names or list(benchmarks)
    if unknown := set(names) - set(benchmarks):
        parser.error(f"there is no benchmark {min(unknown)}")
    rows = [row for name in names for row in benchmarks[name]()]
    print(*rows, sep="\n")
    return 0 if all(row.met for row in rows) else 1
