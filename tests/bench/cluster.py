"""Benchmarks of a cluster: three NATS servers, the workers and the simulator, all on this machine."""

import json
import os
import random
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from running import TIDEMILL, VALUES, Row, Service, run_named

MQTT_OFFSET = 1883 - 4222
RATE, SECONDS, DEVICES = 10_000, 8, 240
FLEET = f"""
[models.m]
task = "forecast"
backend = "cpu"
threads = 1
inputs = {json.dumps([f"x{i}" for i in range(VALUES)])}
training = {{ rehearsal = 4, shed = false }}
"""
ADDRESSES = '[server]\ngrpc = "127.0.0.1:0"\nhttp = "127.0.0.1:0"\n'


def cpu_seconds(pids: list[int]) -> float:
    fields = [Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids]
    return sum(int(each[11]) + int(each[12]) for each in fields) / os.sysconf("SC_CLK_TCK")


class Cluster:
    def __init__(self, stack: ExitStack, models: str, workers: int, keys: str = "") -> None:
        self.nodes = [Service(stack) for _ in range(3)]
        self.port = random.randrange(14000, 29000)
        urls = json.dumps([f"nats://127.0.0.1:{self.port + node}" for node in range(3)])
        table = f"{models}[cluster]\nurls = {urls}\nworkers = {workers}\n{keys}"
        config = self.nodes[0].folder / "config.toml"
        config.write_text(table)
        self.servers = []
        for number, node in enumerate(self.nodes):
            printed = subprocess.check_output([TIDEMILL, "nats-config", "--config", config, "--node", str(number)])
            (node.folder / "nats.conf").write_bytes(printed)
            self.servers.append(node.start(shutil.which("nats-server") or "/usr/sbin/nats-server", "-c", "nats.conf"))
            stack.callback(self.servers[-1].kill)
        subprocess.run([TIDEMILL, "nats-setup", "--config", config], check=True, capture_output=True)
        self.workers = [Service(stack) for _ in range(workers)]
        for number, worker in enumerate(self.workers):
            worker.serve(f"{ADDRESSES}{table}worker = {number}\n")

    def leader_of(self, stream: str) -> int:
        pattern = rf"(\S+ \S+) \[INF\] JetStream cluster new stream leader for '\$G > {re.escape(stream)}'"
        claims = [(at, n) for n, node in enumerate(self.nodes) for at in re.findall(pattern, node.log.read_text())]
        return max(claims)[1]

    def accepted(self, model: int) -> int:
        return sum(worker.ask("status")["models"][model]["samples"] for worker in self.workers)


def feed(workers: list[Service], servers: list[int]) -> tuple[float, float, float]:
    """Microseconds of CPU for each sample in the workers and in NATS, and the error over the last value's."""
    groups = [worker.pid for worker in workers], servers
    before = [cpu_seconds(group) for group in groups]
    fleet = workers[0].ask("simulate", "--devices", DEVICES, "--seconds", SECONDS, "--rate", RATE)
    own, nats = (1e6 * (cpu_seconds(g) - b) / fleet["accepted"] for g, b in zip(groups, before, strict=True))
    models = [worker.model() for worker in workers]
    error = sum(model["samples"] * model["lifetime"]["error_ratio"] for model in models) / fleet["accepted"]
    return own, nats, error


def cost() -> list[Row]:
    with ExitStack() as stack:
        alone = Service(stack)
        alone.serve(ADDRESSES + FLEET)
        own, _, error_alone = feed([alone], [])
    rows = [Row("One process: CPU time for a sample", own, "µs")]
    for count in (1, 2, 4):
        with ExitStack() as stack:
            cluster = Cluster(stack, FLEET, count, 'partitions = 8\naveraging_interval = "500ms"\n')
            own, nats, error = feed(cluster.workers, [server.pid for server in cluster.servers])
            parts = [worker.model()["cluster"] for worker in cluster.workers]
        rounds = max(1, *(part["averaging_rounds"] for part in parts))
        traffic = sum(part["averaging_bytes_sent"] + part["averaging_bytes_received"] for part in parts)
        rows += [
            Row(f"Workers: {count}. Their CPU time for a sample", own, "µs"),
            Row("  That of the three NATS servers", nats, "µs"),
            Row("  Weights sent and received by all, in a round", traffic / rounds / 1000, "kB"),
            Row("  Error over one process's", error / error_alone, "times", at_most=1.05),
        ]
    return rows


def packet(kind: int, *fields: bytes) -> bytes:
    """Of MQTT, with fewer than 128 bytes."""
    return bytes([kind, sum(map(len, fields))]) + b"".join(fields)


def text(value: str) -> bytes:
    return len(value).to_bytes(2, "big") + value.encode()


def election() -> list[Row]:
    """A device publishes at QoS 1 while a server is killed that leads partitions, but not NATS's own MQTT stream."""
    kinds = {"direct": 0, "relayed": 1}
    models = "".join(
        f'[models.{name}]\ntask = "forecast"\nbackend = "cpu"\ninputs = ["x"]\ntraining = {{ rehearsal = 1 }}\n'
        f'source = {{ topic = "{name}/{{device}}", qos = {qos} }}\n'
        for name, qos in kinds.items()
    )
    with ExitStack() as stack:
        cluster = Cluster(stack, models, 1, "partitions = 8\n")
        safe = cluster.leader_of("$MQTT_msgs")
        leaders = {name: [cluster.leader_of(f"tidemill_{name}_{p}") for p in range(8)] for name in kinds}
        victim = max({0, 1, 2} - {safe}, key=lambda node: min(each.count(node) for each in leaders.values()))
        device = stack.enter_context(socket.create_connection(("127.0.0.1", cluster.port + safe + MQTT_OFFSET), 60))
        replies = stack.enter_context(device.makefile("rb"))
        device.sendall(packet(0x10, text("MQTT"), b"\4\2\0\0", text("bench")))
        replies.read(4)
        sent, began = 0, time.monotonic()
        while (elapsed := time.monotonic() - began) < 14:
            if elapsed > 1:
                cluster.servers[victim].kill()
            for name in kinds:
                device.sendall(packet(0x32, text(f"{name}/d{sent % 64}"), b"\0\1", b'{"x": 1}'))
                if replies.read(4) != b"\x40\2\0\1":
                    raise RuntimeError("NATS did not acknowledge a message")
            sent += 1
            time.sleep(max(0, began + sent / 200 - time.monotonic()))
        with suppress(RuntimeError):
            cluster.workers[0].wait_for(lambda: cluster.accepted(1) >= sent)
        direct, relayed = (sent - cluster.accepted(model) for model in range(2))
    return [
        Row("MQTT messages acknowledged, for each of two models", sent, "messages"),
        Row(f"Lost with qos = 0; {leaders['direct'].count(victim)} of 8 leaders were killed", direct, "messages"),
        Row(f"Lost with qos = 1; {leaders['relayed'].count(victim)} of 8 were", relayed, "messages", at_most=0),
    ]


if __name__ == "__main__":
    sys.exit(run_named(__doc__, cost, election))
