"""NATS servers on loopback, configured as `tidemill nats-config` says and with TLS and passwords; and workers."""

import json
import queue
import random
import re
import signal
import socket
import ssl
import subprocess
import threading
import time

import paho.mqtt.client as paho
from ahead_rig import with_ahead_topic
from nats_rig import NATS_SERVER
from rig import PATIENCE, TIDEMILL, Service, listening, tidemill, wait_for

PARTITIONS = 6
NATS_VERSION = tuple(map(int, re.findall(r"\d+", subprocess.check_output([NATS_SERVER, "-v"], text=True))[:2]))
USERS = "authorization { users = [{user: w, password: secret}, {user: device, password: secret}] }\n"
SMALL = "network = { hidden = 8 }\ntraining = { rehearsal = 1, rehearsal_buffer = 16 }\n"


def forecast(name, keys=SMALL):
    return f'[models.{name}]\ntask = "forecast"\nbackend = "cpu"\nthreads = 1\ninputs = ["a", "b"]\n{keys}'


def with_topics(name, qos=1, keys=SMALL):
    return (
        forecast(name, keys)
        + f'source = {{ topic = "{name}/+/{{device}}", time = "time", qos = {qos} }}\n'
        + f'output = {{ topic = "out/{name}/{{device}}", alert_topic = "alert/{{device}}", qos = {qos} }}\n'
    )


PUMPS = f"""
[models.pumps]
task = "classify"
backend = "cpu"
inputs = ["a", "b"]
label = "fault"
classes = ["ok", "leak"]
label_within = "10m"
source = {{ topic = "pumps/{{device}}/#", label_topic = "pumps/{{device}}/label" }}
output = {{ topic = "state/{{device}}", label_answer_topic = "answers/{{device}}" }}
{SMALL}"""

FLEET_AHEAD, OWN_AHEAD = with_ahead_topic("town", "prices"), with_ahead_topic("own", "prices/{device}")

LEVELS = (
    forecast("levels")
    + 'source = { topic = "levels/{device}/{field}/{device}", value = "v", time = "time" }\n'
    + 'output = { topic = "out/levels/{device}", qos = 1 }\n'
)

WILLS = (
    forecast("wills")
    + 'source = { topic = "wills/{device}/data", availability_topic = "wills/{device}/LWT" }\n'
    + 'output = { topic = "out/wills/{device}", qos = 1 }\n'
)

# Every model that is sent MQTT messages, since the servers are started once.
MAPPED = PUMPS + "".join(map(with_topics, ["talk", "topics", "sparse", "twice", "dots"])) + FLEET_AHEAD + OWN_AHEAD
MAPPED += LEVELS + WILLS


def partition_of(device):
    value = 2166136261
    for byte in device.replace(".", "//").encode():
        value = (value ^ byte) * 16777619 % 2**32
    return value % PARTITIONS


def certify(folder, name, *more):
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem", *more]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def free_ports():
    """For clients, routes and MQTT, as far apart as the usual ones, and below those that the system hands out."""
    while True:
        port = random.randrange(14000, 29000)
        if not any(listening(port + offset) for offset in (0, 2000, -2339)):
            return port


class Nats:
    def __init__(self, stack, folder, models=MAPPED, servers=3, users=USERS, max_payload="8MB"):
        self.stack, self.folder, self.processes = stack, folder, {}
        self.ports = [free_ports() for _ in range(servers)]
        certify(folder, "ca")
        for name in ("server", "worker"):
            certify(folder, name, "-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "subjectAltName=IP:127.0.0.1")
        (folder / "password").write_text("secret\n")
        urls = [f"tls://127.0.0.1:{port}" for port in self.ports]
        self.keys = {
            "urls": urls,
            "partitions": PARTITIONS,
            "replicas": servers,
            "username": "w",
            "password_file": f"{folder}/password",
        }
        files = {"ca": "ca.pem", "certificate": "worker.pem", "key": "worker.key"}
        self.keys |= {f"tls.{key}": str(folder / name) for key, name in files.items()}
        (folder / "all.toml").write_text(self.table() + models)
        access = users + (
            'tls { cert_file: "server.pem", key_file: "server.key", ca_file: "ca.pem", verify: true, timeout: 20 }\n'
        )
        for node in range(servers):
            printed = tidemill("nats-config", "--config", folder / "all.toml", "--node", str(node)).stdout
            assert "max_payload: 8MB" in printed
            printed = printed.replace("max_payload: 8MB", f"max_payload: {max_payload}")
            (folder / f"{node}.conf").write_text(printed + access)
            self.start(node)

    def table(self, **keys):
        given = (self.keys | keys).items()
        return "[cluster]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in given if value is not None)

    def start(self, node):
        command = [NATS_SERVER, "-c", f"{node}.conf", "-l", f"{node}.log"]
        self.processes[node] = self.stack.enter_context(subprocess.Popen(command, cwd=self.folder))
        self.stack.callback(self.processes[node].kill)
        wait_for(lambda: listening(self.ports[node]), "NATS")

    def leader_of(self, stream):
        """By the servers' logs, which each say when they have become one."""
        claims = [
            (line.split()[1:3], node)
            for node in range(3)
            for line in (self.folder / f"{node}.log").read_text().splitlines()
            if f"new stream leader for '$G > {stream}'" in line
        ]
        return max(claims)[1]

    def request(self, subject, payload=b""):
        """JetStream's answer, to a message that no worker would send."""
        context = ssl.create_default_context(cafile=self.folder / "ca.pem")
        context.load_cert_chain(self.folder / "worker.pem", self.folder / "worker.key")
        with socket.create_connection(("127.0.0.1", self.ports[0]), PATIENCE) as plain:
            with plain.makefile("rb") as greeting:
                greeting.readline()
            with context.wrap_socket(plain, server_hostname="127.0.0.1") as link, link.makefile("rb") as lines:
                link.sendall(b'CONNECT {"user":"w","pass":"secret"}\r\nSUB answer 1\r\n')
                link.sendall(f"PUB {subject} answer {len(payload)}\r\n".encode() + payload + b"\r\n")
                next(line for line in lines if line.startswith(b"MSG"))
                answer = json.loads(lines.readline())
        assert "error" not in answer, answer
        return answer

    def kill(self, node):
        self.processes[node].kill()
        self.processes[node].wait()


class Device:
    """An MQTT client that connects again, and sends again what was not acknowledged."""

    def __init__(self, stack, nats, node, *filters, qos=1):
        self.inbox, self.acknowledged, subscribed = queue.Queue(), 0, threading.Event()
        self.paho = paho.Client(paho.CallbackAPIVersion.VERSION2, f"device-{random.getrandbits(48)}")
        self.paho.username_pw_set("device", "secret")
        self.paho.reconnect_delay_set(0.2, 0.2)
        self.paho.on_message = lambda _, __, message: self.inbox.put(message)
        self.repeats, self.paho.on_log = 0, self.on_log
        self.paho.on_publish = self.on_publish

        def on_subscribe(_client, _data, _id, codes, _properties):
            self.granted = [code.value for code in codes]
            subscribed.set()

        self.paho.on_subscribe = on_subscribe
        self.paho.connect("127.0.0.1", nats.ports[node] - 2339)
        self.paho.loop_start()
        stack.callback(self.paho.loop_stop)
        stack.callback(self.paho.disconnect)
        wait_for(self.paho.is_connected, "the MQTT listener")
        if filters:
            self.paho.subscribe([(each, qos) for each in filters])
            assert subscribed.wait(PATIENCE)

    def on_log(self, _client, _data, _level, text):
        self.repeats += text.startswith("Sending PUBLISH (d1")

    def on_publish(self, *_):
        self.acknowledged += 1

    def publish(self, topic, payload, qos=1):
        self.paho.publish(topic, json.dumps(payload), qos)

    def take(self, count):
        messages = (self.inbox.get(timeout=PATIENCE) for _ in range(count))
        return [{"topic": message.topic, **json.loads(message.payload)} for message in messages]


class Worker(Service):
    def __init__(self, folder, text, *flags):
        folder.mkdir(exist_ok=True)
        self.folder, self.config, self.log_file = folder, folder / "tidemill.toml", folder / "log"
        self.opened_api, self.killed = None, False
        self.config.write_text(f'[server]\ngrpc = "127.0.0.1:0"\nhttp = "127.0.0.1:0"\n{text}')
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen(
                [TIDEMILL, "serve", "--config", self.config, *flags], cwd=folder, stderr=log
            )

    def models(self):
        return self.api.call("GetStatus", {}).models

    def ended(self):
        """Its exit code, for one that is to end by itself."""
        code = self.process.wait(PATIENCE)
        self.killed = True
        return code


class Workers:
    def __init__(self, stack, nats, folder, models, server="", set_up=True, **keys):
        self.stack, self.nats, self.folder, self.running = stack, nats, folder, {}
        self.server, self.keys, self.text = server, keys, models
        stack.callback(self.stop)
        if set_up:
            self.set_up()

    def set_up(self, code=0, **keys):
        (self.folder / "setup.toml").write_text(
            f"[server]\n{self.server}\n{self.nats.table(**self.keys | keys)}{self.text}"
        )
        return tidemill("nats-setup", "--config", self.folder / "setup.toml", code=code)

    def start(self, number, count, models=None, folder=None, listen=True, **keys):
        text = f"{self.server}\n{self.nats.table(**self.keys | keys)}{models or self.text}"
        worker = Worker(self.folder / (folder or f"w{number}"), text, "--worker", str(number), "--workers", str(count))
        self.stack.callback(worker.process.kill)
        self.stack.callback(self.stop)
        self.running[number] = worker
        if listen:
            worker.wait_until_listening()
        return worker

    def start_all(self, count):
        started = [self.start(number, count) for number in range(count)]
        self.wait_until_settled()
        return started

    def stop(self):
        alive = [worker for worker in self.running.values() if not worker.killed]
        self.running = {}
        for worker in alive:
            worker.process.send_signal(signal.SIGTERM)
        for worker in alive:
            worker.stop()

    def statuses(self):
        return [model for worker in self.running.values() if not worker.killed for model in worker.models()]

    def wait_until_settled(self):
        def settled():
            alive = [worker for worker in self.running.values() if not worker.killed]
            for worker in alive:
                assert worker.process.poll() is None, worker.log()
            parts = [model.cluster for model in self.statuses()]
            return all(worker.ready() for worker in alive) and all(
                part.workers == len(alive) and len(part.owned) == part.partitions // len(alive) and not part.awaited
                for part in parts
            )

        wait_for(lambda: settled() or time.sleep(0.1), "each worker to have its partitions")

    def total(self, model, outcome="accepted"):
        return sum(getattr(status.outcomes, outcome) for status in self.statuses() if status.name == model)
