"""Starts the real executable and a real broker on loopback, and talks to them as any other program would."""

import getpass
import json
import math
import os
import queue
import re
import shutil
import signal
import socket
import subprocess
import threading
import time
import urllib.error
import urllib.request
from pathlib import Path

os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"  # children only exec

import grpc
import paho.mqtt.client as paho
from google.protobuf import descriptor_pool, message_factory
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

ROOT = Path(__file__).resolve().parents[2]
TIDEMILL = str(Path(os.environ.get("TIDEMILL", ROOT / "build/tidemill")).resolve())
PATIENCE = 60  # seconds; only a test that fails waits this long

FORECAST = """
[models.m]
task = "forecast"
backend = "cpu"
inputs = ["a", "b"]
[models.m.source]
topic = "in/{device}"
time = "time"
id = "id"
[models.m.output]
topic = "out/{device}"
alert_topic = "alert/{device}"
qos = 1
"""

LABELLED = """
[models.state]
task = "classify"
backend = "cpu"
inputs = ["a", "b"]
label = "fault"
classes = ["ok", "leak"]
label_within = "10m"
[models.state.source]
topic = "pumps/{device}/#"
label_topic = "pumps/{device}/label"
time = "time"
id = "id"
[models.state.output]
topic = "state/{device}"
label_answer_topic = "answers/{device}"

[models.life]
task = "regress"
backend = "cpu"
inputs = ["a", "b"]
categories = ["mode"]
label = ["hours", "wear"]
"""


def wait_for(condition, what):
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        if found := condition():
            return found
        time.sleep(0.02)
    raise AssertionError(f"gave up waiting for {what}")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def http_get(url, method="GET", token=None, tls=None):
    """The status and the text."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls))
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        with direct.open(urllib.request.Request(url, method=method, headers=headers), timeout=PATIENCE) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def tidemill(*args, code=0, cwd=None):
    done = subprocess.run(
        [TIDEMILL, *args], cwd=cwd, capture_output=True, text=True, errors="replace", timeout=PATIENCE
    )
    assert done.returncode == code, done.stderr
    return done


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def wave(step):
    return [20 + 5 * math.sin(step / 2), 3 + math.cos(step / 3)]


def reading(step, **more):
    a, b = wave(step)
    return {"time": 1_700_000_000 + 60 * step, "a": a, "b": b, **more}


def sample(step, device="d"):
    """As gRPC takes it."""
    return {"device": device, "time_unix_nano": reading(step)["time"] * 10**9, "values": wave(step)}


class Broker:
    def __init__(self, folder):
        self.folder, self.port, self.process, self.clients = folder, free_port(), None, []
        self.url = f"tcp://127.0.0.1:{self.port}"

    def start(self, settings="allow_anonymous true\nmax_queued_messages 0\nset_tcp_nodelay true\n", more=""):
        config = self.folder / "mosquitto.conf"
        config.write_text(f"user {getpass.getuser()}\nlistener {self.port} 127.0.0.1\nlog_type error\n{settings}{more}")
        self.process = subprocess.Popen([shutil.which("mosquitto") or "/usr/sbin/mosquitto", "-c", config])
        wait_for(lambda: listening(self.port), "the broker")
        return self

    def stop(self):
        while self.clients:
            self.clients.pop().close()
        if self.process:
            self.process.terminate()
            self.process.wait()

    def client(self, *filters, username=None):
        self.clients.append(MqttClient(self.port, filters, username))
        return self.clients[-1]


class MqttClient:
    def __init__(self, port, filters, username=None):
        self.inbox, subscribed = queue.Queue(), threading.Event()
        self.paho = paho.Client(paho.CallbackAPIVersion.VERSION2)
        self.paho.on_message = lambda _, __, message: self.inbox.put(message)
        self.paho.on_subscribe = lambda *_: subscribed.set()
        self.paho.username_pw_set(username)
        self.paho.connect("127.0.0.1", port)
        self.paho.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.paho.loop_start()
        self.paho.subscribe([(each, 1) for each in filters or ["unused"]])
        assert subscribed.wait(PATIENCE)

    def publish(self, topic, payload, qos=1, retain=False):
        return self.paho.publish(topic, json.dumps(payload) if isinstance(payload, dict) else payload, qos, retain)

    def take(self, count):
        """The next messages, each as its JSON with a "topic" added."""
        messages = (self.inbox.get(timeout=PATIENCE) for _ in range(count))
        return [{"topic": message.topic, **json.loads(message.payload)} for message in messages]

    def close(self):
        self.paho.disconnect()
        self.paho.loop_stop()


class Api:
    """A gRPC client that knows the service only through reflection, as grpcurl does."""

    def __init__(self, address):
        options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
        self.channel = grpc.insecure_channel(address, options)
        self.database = ProtoReflectionDescriptorDatabase(self.channel)
        self.pool = descriptor_pool.DescriptorPool(self.database)

    def message(self, name, **fields):
        return message_factory.GetMessageClass(self.pool.FindMessageTypeByName(f"tidemill.v1.{name}"))(**fields)

    def call(self, name, request, service="tidemill.v1.TidemillService", token=None):
        """A request is a dict of fields or raw bytes; for a stream, an iterable of them."""
        method = self.pool.FindServiceByName(service).methods_by_name[name]
        make = message_factory.GetMessageClass(method.input_type)
        kind = "_".join("stream" if each else "unary" for each in (method.client_streaming, method.server_streaming))
        stub = getattr(self.channel, kind)(
            f"/{service}/{name}",
            lambda fields: fields if isinstance(fields, bytes) else make(**fields).SerializeToString(),
            message_factory.GetMessageClass(method.output_type).FromString,
        )
        metadata = [("authorization", f"Bearer {token}")] if token else None
        return stub(iter(request) if method.client_streaming else request, timeout=PATIENCE, metadata=metadata)

    def ingest(self, samples, **batch):
        return list(self.call("Ingest", {"batch": {"columns": ["a", "b"], "samples": samples, **batch}}).batch.results)


class Service:
    def __init__(self, folder, text, http="127.0.0.1:0"):
        """`text` follows the addresses, so it may begin with more keys of [server]."""
        self.config, self.log_file, self.opened_api = folder / "tidemill.toml", folder / "log", None
        self.killed = False
        self.config.write_text(f'[server]\ngrpc = "127.0.0.1:0"\nhttp = "{http}"\n{text}')
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen([TIDEMILL, "serve", "--config", self.config], cwd=folder, stderr=log)

    def wait_until_listening(self):
        def addresses():
            assert self.process.poll() is None, self.log()
            return re.search(r"serving gRPC on (\S+) and HTTP on (\S+)\n", self.log())

        self.grpc, self.http = wait_for(addresses, "the service to listen").groups()

    def stop(self, how=signal.SIGTERM):
        """Exit code 0 also shows that no sanitizer found anything."""
        if self.opened_api:
            self.opened_api.channel.close()
        if self.killed:
            return
        self.process.send_signal(how)
        try:
            assert self.process.wait(PATIENCE) == 0, self.log()
        finally:
            self.process.kill()

    def kill(self):
        assert self.process.poll() is None, self.log()
        self.killed = True
        self.process.kill()
        self.process.wait()

    def model(self):
        return self.ask("status")["models"][0]

    @property
    def api(self):
        self.opened_api = self.opened_api or Api(self.grpc)
        return self.opened_api

    def log(self):
        return self.log_file.read_text()

    def get(self, path):
        return http_get(f"http://{self.http}{path}")

    def ready(self):
        return self.get("/readyz")[0] == 200

    def metric(self, name, **labels):
        """The sum of the series that have these labels, or None if there is none."""
        series = re.findall(rf"^tidemill_{name}(\{{.*\}})? (\S+)$", self.get("/metrics")[1], re.M)
        values = [float(value) for own, value in series if all(f'{k}="{v}"' in own for k, v in labels.items())]
        return sum(values) if values else None

    def count(self, outcome="accepted", **labels):
        return self.metric("samples_total", outcome=outcome, **labels)

    def run(self, *args, code=0):
        return tidemill(*args, "--server", self.grpc, code=code)

    def ask(self, *args):
        return json.loads(self.run(*args, "--json").stdout)

    def spawn(self, *args):
        pipe = subprocess.PIPE
        return subprocess.Popen([TIDEMILL, *args, "--server", self.grpc], stdout=pipe, stderr=pipe, text=True)
