"""The metrics of the executable that TIDEMILL names, from services that are set up to show all of them."""

import json
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

from nats_rig import nats_server
from rig import ROOT, Broker, Service, free_port, reading, tidemill, wait_for

FIXED_LABELS = {"cause", "direction", "outcome", "part", "stage", "task"}  # whose values are not the user's

TASKS = {"forecast": "", "regress": 'label = "wear"', "classify": 'label = "fault"\nclasses = ["ok", "leak"]'}
MODELS = "".join(
    f"""
[models.{task}]
task = "{task}"
backend = "cpu"
inputs = ["a", "b"]
network = {{ hidden = 4 }}
training = {{ rehearsal = 1 }}
source = {{ topic = "{task}/{{device}}", time = "time" }}
output = {{ metric_devices = ["default"] }}
{keys}
"""
    for task, keys in TASKS.items()
)


def _facts(text: str) -> Iterator[str]:
    for name, kind in re.findall(r"^# TYPE (\w+) (\w+)", text, re.M):
        yield f"{name} is a {kind}"
    for name, labels in re.findall(r"^(\w+)\{(.*)\}", text, re.M):
        for label, value in re.findall(r'(\w+)=("[^"]*")', labels):
            yield f"{name}{{{label}={value}}}" if label in FIXED_LABELS else f"{name}{{{label}}}"


def _after_learning(folder: Path, text: str) -> str:
    rows = (reading(step, wear=step % 7, fault="leak" if step // 100 % 2 else "ok") for step in range(1000))
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    service = Service(folder, text)
    try:
        service.wait_until_listening()
        wait_for(service.ready, "/readyz")
        for model in TASKS:
            service.run("send", folder / "rows.jsonl", "--config", service.config, "--model", model)
            service.run("checkpoint", "--model", model)
        return str(service.get("/metrics")[1])
    finally:
        service.stop()


def _with_broker_and_gpus(folder: Path) -> str:
    library = folder / "libnvidia-ml.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, ROOT / "tests/deploy/nvml_stand_in.c"], check=True)
    search = ":".join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
    with ExitStack() as running:
        broker = Broker(folder)
        running.callback(broker.stop)
        broker.start()
        running.enter_context(mock.patch.dict(os.environ, LD_LIBRARY_PATH=search))
        return _after_learning(folder, f'[mqtt]\nurl = "{broker.url}"\n{MODELS}')


def _in_a_cluster(folder: Path) -> str:
    port, config = free_port(), folder / "setup.toml"
    text = f'[cluster]\nurls = ["nats://127.0.0.1:{port}"]\nreplicas = 1\npartitions = 1\nworker = 0\n{MODELS}'
    config.write_text(text)
    with nats_server(folder, port, tidemill("nats-config", "--config", config).stdout):
        tidemill("nats-setup", "--config", config)
        return _after_learning(folder, text)


def metrics(folder: Path) -> Iterator[str]:
    """Such as `tidemill_loss is a gauge`, `tidemill_loss{model}` and `tidemill_samples_total{outcome="late"}`."""
    for name, scrape in (("single", _with_broker_and_gpus), ("cluster", _in_a_cluster)):
        (folder / name).mkdir()
        yield from _facts(scrape(folder / name))
