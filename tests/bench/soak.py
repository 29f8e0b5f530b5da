"""Keeps a service under churn, bad payloads, broker restarts, bursts and reloads, and checks its memory and counts."""

import argparse
import json
import random
import re
import statistics
import subprocess
import sys
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from running import TIDEMILL, VALUES, Row, Service, serving

ROUND_SECONDS = 5
# Devices that leave open `silent` incidents. This many fill the store within the first minute, as a long run would.
MAX_STORED = 500
BAD_PAYLOADS = ("", "Offline", "{", '{"x0": 1e999}', "[" * 500, '{"x0": "\udcff"}', '{"x1": 1e300, "x2": nan}')


def publish(service: Service, number: int) -> None:
    lines = [*BAD_PAYLOADS, *(json.dumps({f"x{i}": step + i for i in range(VALUES)}) for step in range(100))]
    command = ["mosquitto_pub", "-h", "127.0.0.1", "-p", str(service.broker_port), "-q", "1", "-t", f"in/odd-{number}"]
    subprocess.run([*command, "-l"], input="\n".join(lines).encode(errors="surrogateescape"), check=True, timeout=60)


class Receiver(BaseHTTPRequestHandler):
    """Takes whatever the webhook and the database sink send."""

    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


def start_sinks() -> str:
    """Gives their tables. The database's rows are thinned, since the receiver shares the cores."""
    receiver = ThreadingHTTPServer(("127.0.0.1", 0), Receiver)
    threading.Thread(target=receiver.serve_forever, daemon=True).start()
    url = f'url = "http://127.0.0.1:{receiver.server_port}"\n'
    database = 'type = "influx"\nwrite = ["forecasts"]\nforecast_every = "1h"\n'
    return f'[sinks.hook]\ntype = "webhook"\n{url}[sinks.db]\n{database}{url}'


def use_http(service: Service, number: int) -> None:
    address = re.findall(r" and HTTP on (\S+)", service.log.read_text())[-1]
    samples = json.dumps([{"device": f"web{number}-{i}", "x0": i} for i in range(20)]).encode()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for path, body in (("api/v1/models/m/samples", samples), ("api/v1/models/m/forecasts", None), ("metrics", None)):
        request = urllib.request.Request(f"http://{address}/{path}", body, {"Content-Type": "application/json"})
        with opener.open(request, timeout=60) as response:
            response.read()


def reopen_model(service: Service, number: int) -> None:
    path = service.folder / "config.toml"
    path.write_text(re.sub(r"max_devices = \d+", f"max_devices = {1_000_000 - number}", path.read_text()))
    assert service.ask("reload")["changes"]


def one_round(service: Service, number: int, chance: random.Random) -> None:
    """Every round has devices that never come again."""
    steady = ["simulate", "--server", service.address, "--via", "mqtt", "--qos", "1", "--rate", "500"]
    with subprocess.Popen(
        [TIDEMILL, *steady, "--seconds", str(ROUND_SECONDS - 1)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ):
        publish(service, number)
        use_http(service, number)
        service.ask("simulate", "--prefix", f"round{number}", "--devices", 500, "--rate", 2000, "--seconds", 2)
        if number % 3 == 0:
            service.ask("simulate", "--prefix", "burst", "--devices", 2000, "--seconds", 1, "--in-flight", 50_000)
    if chance.random() < 0.15:
        service.restart_broker()


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    deadline = time.monotonic() + 60 * parser.parse_args().minutes
    chance, memory = random.Random(0), list[float]()
    server = f'checkpoint_interval = "20s"\n[incidents]\nmax_stored = {MAX_STORED}\n{start_sinks()}'
    earlier = []  # the counts of storage, which a reload sets back to 0
    with serving(mqtt=True, keys='device_expiry = "20s"\nmax_devices = 1000000\n', server=server) as service:
        while time.monotonic() < deadline or len(memory) < 4:
            if len(memory) % 12 == 2:
                earlier.append(service.model()["storage"])
                reopen_model(service, len(memory))
            one_round(service, len(memory), chance)
            memory.append(service.megabytes("VmRSS"))
            if len(memory) % 12 == 0:
                print(f"round {len(memory)}: {memory[-1]:.0f} MB, {service.model()['devices']} devices", flush=True)
        time.sleep(3)
        status = service.ask("status")
    model, quarter = status["models"][0], len(memory) // 4
    early, late = statistics.median(memory[quarter : 2 * quarter]), statistics.median(memory[-quarter:])
    storage, receivers = [*earlier, model["storage"]], model["incidents"]["receivers"]
    rows = [
        Row("Samples received", model["received"], ""),
        Row("Of those, with no outcome", abs(model["received"] - sum(model["outcomes"].values())), "", at_most=0),
        Row("Rejected", model["outcomes"]["rejected"], "", at_least=len(memory)),
        Row("Devices expired", model["devices_expired"], "", at_least=1),
        Row("Incidents opened", model["incidents"]["opened"], "", at_least=MAX_STORED),
        Row("Incidents stored", model["incidents"]["stored"], "", at_most=MAX_STORED),
        Row("Their records delivered", sum(each["delivered"] for each in receivers), "", at_least=1),
        Row("Rows written to the database", status["sinks"][0]["written"], "", at_least=1),
        Row("Rows lost", status["sinks"][0]["lost"], "", at_most=0),
        Row("Connections to the broker lost", status["broker"]["disconnects"], "", at_least=1),
        Row("Checkpoints written", sum(each["checkpoints_written"] for each in storage), "", at_least=1),
        Row("Checkpoints failed", sum(each["checkpoint_failures"] for each in storage), "", at_most=0),
        Row("Memory in the second quarter, median", early, "MB"),
        Row("In the last quarter, over that", late / early, "times", at_most=1.1),
    ]
    print(*rows, sep="\n")
    return 0 if all(row.met for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
