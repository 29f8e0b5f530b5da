"""Edits a running service's configuration, holds a reload up half way, and keeps a load going meanwhile."""

import json
import os
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from api_rig import HttpApi
from rig import PATIENCE, reading, sample, wait_for


def small(name, more=""):
    keys = 'task = "forecast"\nbackend = "cpu"\ninputs = ["a", "b"]\nnetwork = { hidden = 8 }\n'
    return f"[models.{name}]\n{keys}training = {{ rehearsal = 1 }}\n{more}\n"


def wired(name, more="", qos=0):
    topics = f'source = {{ topic = "{name}/{{device}}", time = "time", qos = {qos} }}\n'
    return small(name, f'{topics}output = {{ topic = "out/{name}/{{device}}", qos = 1 }}\n{more}')


def edit(service, old, new):
    """With an empty `old`, it appends."""
    text = service.config.read_text()
    assert old in text
    service.config.write_text(text.replace(old, new, 1) if old else text + new)


def reload(service, *flags, code=0):
    return json.loads(service.run("reload", "--json", *flags, code=code).stdout)


def changed(report):
    return {each["table"]: each["keys"] for each in report["changes"]}


def folder_of(service, model):
    return service.config.parent / "tidemill-data/models" / model


def make_gate(folder):
    """Opening the model of this folder will wait, at a pipe in the place of its journal's index."""
    (folder / "journal-00000001").mkdir(parents=True)
    os.mkfifo(folder / "journal-00000001/CURRENT")


@contextmanager
def at_gate(folder):
    """Waits until the service is opening that model, and keeps it there."""

    def opened():
        with suppress(OSError):
            return os.open(folder / "journal-00000001/CURRENT", os.O_WRONLY | os.O_NONBLOCK)

    descriptor = wait_for(opened, "the service to open the model")
    try:
        yield
    finally:
        os.close(descriptor)


@contextmanager
def uploading(service, model):
    """Keeps a checkpoint's upload open, so that a reload must wait for the model."""
    parts = queue.Queue()
    parts.put({"model": model, "data": b"x"})
    with ThreadPoolExecutor() as pool:
        pool.submit(service.api.call, "LoadCheckpoint", iter(parts.get, None))
        try:
            wait_for(lambda: list(folder_of(service, model).glob("upload*")), "the upload")
            yield
        finally:
            parts.put(None)


class Load:
    """Sends one device's readings to `model` in each way, at most MOST, until it is stopped."""

    MOST, WAYS = 5000, ("mqtt", "stream", "unary", "http")

    def __init__(self, service, client, model):
        self.service, self.client, self.model = service, client, model
        self.stopping, self.sent, self.errors = threading.Event(), {}, []
        self.batches, self.answers = [], []  # over gRPC, and over HTTP
        self.threads = [threading.Thread(target=self.run, args=(getattr(self, way),)) for way in self.WAYS]
        for thread in self.threads:
            thread.start()

    def run(self, way):
        try:
            way()
        except Exception as error:
            self.errors.append(error)

    def steps(self, way):
        for step in range(self.MOST):
            if self.stopping.is_set():
                return
            self.sent[way] = step + 1
            yield step
            time.sleep(0.01)

    def request(self, step, device):
        return {"batch": {"model": self.model, "columns": ["a", "b"], "samples": [sample(step, device)]}}

    def mqtt(self):
        for step in self.steps("mqtt"):
            self.client.publish(f"{self.model}/mqtt", reading(step), qos=0)

    def stream(self):
        for response in self.service.api.call(
            "IngestStream", (self.request(n, "stream") for n in self.steps("stream"))
        ):
            self.batches.append(response.batch)

    def unary(self):
        for step in self.steps("unary"):
            self.batches.append(self.service.api.call("Ingest", self.request(step, "unary")).batch)

    def http(self):
        for step in self.steps("http"):
            body = json.dumps(reading(step, device="http"))
            status, answer = HttpApi(self.service).send("POST", f"/models/{self.model}/samples", body)
            assert status == 200, answer
            self.answers += answer["results"]

    def advance(self, *ways):
        """Waits until each of these ways, or of all, has sent a few more."""
        before = {way: self.sent.get(way, 0) for way in ways or self.WAYS}
        wait_for(lambda: self.errors or all(self.sent.get(way, 0) > n + 5 for way, n in before.items()), "the load")
        assert not self.errors

    def stop(self):
        self.stopping.set()
        for thread in self.threads:
            thread.join(PATIENCE)
        assert not self.errors
