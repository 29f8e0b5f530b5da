"""Starting, idling, the version, the examples and the demo."""

import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from rig import FORECAST, PATIENCE, ROOT, TIDEMILL, http_get, tidemill


@pytest.mark.parametrize(("taken", "name"), [("grpc", "gRPC"), ("http", "HTTP")])
def test_the_port_of_another_service_is_refused(serve, tmp_path, taken, name):
    first = serve()
    ports = {"grpc": "127.0.0.1:0", "http": "127.0.0.1:0", taken: getattr(first, taken)}
    config = tmp_path / "second.toml"
    config.write_text('[server]\ngrpc = "{grpc}"\nhttp = "{http}"\ndata_dir = "other"\n'.format(**ports) + FORECAST)
    refusal = tidemill("serve", "--config", config, code=1, cwd=tmp_path).stderr
    assert f"{name} on {ports[taken]}: the port is in use" in refusal
    assert first.ask("status")["ready"]


def test_results_that_would_come_back_as_samples_are_refused(tmp_path, idle_broker):
    config = tmp_path / "loop.toml"
    config.write_text(f'[mqtt]\nurl = "{idle_broker.url}"\n' + FORECAST.replace("out/{device}", "in/{device}"))
    assert "in/{device}" in tidemill("serve", "--config", config, code=2).stderr


def context_switches(pid):
    """By thread name."""
    counts = {}
    for status in Path(f"/proc/{pid}/task").glob("*/status"):
        try:
            text = status.read_text()
        except OSError:  # the thread has ended
            continue
        name = text.split()[1]
        counts[name] = counts.get(name, 0) + sum(map(int, re.findall(r"ctxt_switches:\s+(\d+)", text)))
    return counts


def test_an_idle_service_sleeps(serve, broker):
    service = serve(broker=broker)
    service.ask("simulate", "--seconds", "0.1", "--rate", "100")
    service.run("pause")  # after which no rehearsal is under way
    time.sleep(0.2)
    before, start = context_switches(service.process.pid), time.monotonic()
    time.sleep(2)
    after, seconds = context_switches(service.process.pid), time.monotonic() - start
    assert (after["worker"], after["delivery"]) == (before["worker"], before["delivery"])
    # The timers of gRPC and MQTT wake each of their threads about once a second. Polling would take hundreds.
    assert (sum(after.values()) - sum(before.values())) / seconds < 100


def test_http_serves_only_what_it_should(serve):
    service = serve()
    assert (service.get("/healthz"), service.get("/readyz")) == ((200, "ok\n"), (200, "ready\n"))
    assert service.get("/other")[0] == 404
    assert http_get(f"http://{service.http}/metrics", "POST")[0] == 405
    assert service.count() == 0
    assert service.metric("error_ratio") is None and service.metric("mqtt_connected") is None


def test_the_version_names_the_commit_and_the_back_ends(tmp_path):
    version, commit, back_ends = tidemill("--version").stdout.splitlines()
    assert version == "tidemill " + re.search(r"tidemill VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
    assert re.fullmatch(r"commit: [0-9a-f]{12,}(-dirty)?" if (ROOT / ".git").exists() else r"commit: \S+", commit)
    assert re.fullmatch(r"back ends: cpu \(.+\), (cuda, )?reference", back_ends)
    assert ("cuda" in back_ends) == Path(TIDEMILL).with_name("libtidemill_cuda.so").exists()
    alone = shutil.copy(TIDEMILL, tmp_path)
    assert "cuda" not in subprocess.run([alone, "--version"], capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("example", sorted((ROOT / "deploy/examples").glob("*.toml")), ids=lambda path: path.name)
def test_an_example_serves_a_fleet(serve, broker, example):
    text = re.sub(r"^\[server\]\n(.+\n)+", "", example.read_text(), flags=re.M)
    service = serve(text.replace("tcp://127.0.0.1:1883", broker.url))
    for model in service.ask("status")["models"]:
        report = service.ask("simulate", "--model", model["name"], "--rate", "200", "--seconds", "0.1")
        assert report["accepted"] == 20


def group_members(group):
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, _, own_group = stat.read_text().rpartition(")")[2].split()[:3]
        except OSError:
            continue
        if int(own_group) == group and state != "Z":
            found.append(stat.parent.name)
    return found


@pytest.mark.parametrize("ending", ["time", "interrupt"])
def test_the_demo_opens_an_incident_and_leaves_nothing_running(ending):
    command = [ROOT / "scripts/demo.sh", "--seconds", "4" if ending == "time" else str(PATIENCE)]
    demo = subprocess.Popen(
        command,
        cwd=ROOT,
        env={**os.environ, "TIDEMILL": TIDEMILL},
        stdout=subprocess.PIPE,
        text=True,
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # as under a terminal
    )
    try:
        page = next(found[1] for line in demo.stdout if (found := re.search(r"Watch it at (\S+)", line)))
        assert "<title>Tidemill" in http_get(page)[1]
        if ending == "interrupt":
            assert next(line for line in demo.stdout if line.startswith("riverside, open: flow"))
            os.killpg(demo.pid, signal.SIGINT)
        rest = demo.stdout.read()
        assert demo.wait(PATIENCE) == 0
        assert not group_members(demo.pid)
        if ending == "time":
            assert re.search(r"connected; [1-9][\d,]* received", rest) and re.search(r"devices +12;", rest)
    finally:
        if group_members(demo.pid):
            os.killpg(demo.pid, signal.SIGKILL)
