"""Receivers of incidents on loopback, and samples that open and resolve one."""

import json
import socket
import ssl
import subprocess
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from rig import free_port, http_get, json_lines, listening, wait_for

HOT, COOL = 95, 20


def limited(name="m", more=""):
    keys = 'task = "forecast"\nbackend = "cpu"\ninputs = ["a", "b"]\nnetwork = { hidden = 8 }\nseasons = false\n'
    return f"[models.{name}]\n{keys}alerts = {{ limits = {{ a = {{ max = 90 }} }} }}\n{more}"


def flashes(count, prefix="flash"):
    """Readings that open and resolve that many incidents. No device has enough of them to raise any other kind."""
    return [(f"{prefix}-{number}", value) for number in range(count) for value in (HOT, COOL)]


class Plant:
    """Each reading is a minute after its device's last."""

    def __init__(self, start=1_700_000_000):
        self.start, self.steps = start, {}

    def send(self, service, value, *devices):
        self.play(service, [(device, value) for device in devices])

    def play(self, service, readings):
        samples = []
        for device, value in readings:
            self.steps[device] = step = self.steps.get(device, 0) + 1
            samples.append(
                {"device": device, "time_unix_nano": (self.start + 60 * step) * 10**9, "values": [value, step]}
            )
        assert {result.outcome for result in service.api.ingest(samples)} == {1}


def listed(service, *flags):
    return json_lines(service.run("incidents", "--json", "--kind", "limit", *flags).stdout)


def states(service, *flags):
    return [(each["device"], each["state"]) for each in reversed(listed(service, *flags))]


def receiver(service, name="hook"):
    return next((each for each in service.model()["incidents"]["receivers"] if each["name"] == name), {})


def wait_until_delivered(service, count, name="hook"):
    def done():
        status = receiver(service, name)
        return (status.get("delivered"), status.get("waiting")) == (count, 0) or time.sleep(0.05)

    wait_for(done, f"{count} records to be delivered")


class Hook:
    """A webhook. `answer` gives the status for a record, or None to leave the request hanging."""

    def __init__(self, tls=None):
        self.taken, self.requests, self.answer, self.closing = [], [], lambda _: 200, threading.Event()
        hook = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self):
                record = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                status = hook.answer(record)
                hook.requests.append((self.path, self.headers))
                if status is None:
                    hook.closing.wait()
                    return
                if status == 200:
                    hook.taken.append(record)
                self.send_response(status)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.handle_error = lambda *_: None
        self.server.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.server.socket = tls.wrap_socket(self.server.socket, server_side=True, do_handshake_on_connect=False)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server.server_port}/in"
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.server.shutdown()
        with suppress(ssl.SSLError):
            self.server.server_close()

    def sink(self, name="hook", more=""):
        return f'[sinks.{name}]\ntype = "webhook"\nurl = "{self.url}"\n{more}\n'

    def story(self):
        """Each record's device and state, without repeats."""
        first = dict.fromkeys((each["incident"], each["device"], each["state"]) for each in list(self.taken))
        return [(device, state) for _, device, state in first]

    def wait_for(self, *story):
        wait_for(lambda: len(self.story()) >= len(story), f"the webhook to get {story}")
        assert self.story() == list(story)


class Alertmanager:
    """The real one, which tells `hook` of each alert by itself."""

    def __init__(self, folder, hook):
        self.folder, self.port, self.process = folder, free_port(), None
        self.url = f"http://127.0.0.1:{self.port}"
        route = {"receiver": "r", "group_by": ["..."], "group_wait": "0s", "group_interval": "200ms"}
        receivers = [{"name": "r", "webhook_configs": [{"url": hook.url}]}]
        (folder / "alertmanager.yml").write_text(json.dumps({"route": route, "receivers": receivers}))

    def __enter__(self):
        return self

    def start(self):
        flags = ["--config.file=alertmanager.yml", "--storage.path=alertmanager", "--log.level=error"]
        flags += [f"--web.listen-address=127.0.0.1:{self.port}", "--cluster.listen-address="]
        self.process = subprocess.Popen(["prometheus-alertmanager", *flags], cwd=self.folder)
        wait_for(lambda: listening(self.port) and http_get(f"{self.url}/-/ready")[0] == 200, "Alertmanager")

    def __exit__(self, *_):
        if self.process:
            self.process.kill()
            self.process.wait()

    kill = __exit__

    def firing(self):
        return {each["labels"]["device"]: each for each in json.loads(http_get(f"{self.url}/api/v2/alerts")[1])}
