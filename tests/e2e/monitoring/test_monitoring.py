"""Metrics, the dashboard and the alert rules, against a real Prometheus."""

import json
import math
import re
import subprocess
import time
import urllib.parse
from contextlib import ExitStack

import pytest
from nats_rig import nats_server
from rig import FORECAST, LABELLED, ROOT, Service, free_port, http_get, listening, sample, tidemill, wait_for

DASHBOARD = json.loads((ROOT / "deploy/grafana/tidemill.json").read_text())
RULES = ROOT / "deploy/prometheus/alerts.yml"
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
CLUSTER_PANELS = [panel for panel in PANELS if panel["fieldConfig"]["defaults"].get("noValue") == "No cluster"]
CLUSTER_METRICS = set(
    re.findall(
        r"`(tidemill_\w+)", (ROOT / "docs/reference/cluster.md").read_text().split("\n## Metrics")[1].split("\n## ")[0]
    )
)
PINNED = 'metric_devices = ["sim-0", "sim-1"]\n'
MODELS = (
    FORECAST.replace("inputs =", 'known_ahead = "price"\ninputs =')
    + PINNED
    + 'incident_topic = "incidents/{device}"\n'
    + LABELLED.replace("[models.state.output]\n", f"[models.state.output]\n{PINNED}")
    + f"[models.life.output]\n{PINNED}"
)


@pytest.fixture
def cards(tmp_path, monkeypatch):
    source = ROOT / "tests/deploy/nvml_stand_in.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", tmp_path / "libnvidia-ml.so.1", source], check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=":")


class Prometheus:
    def __init__(self, folder, *targets):
        self.port, self.moment = free_port(), ""
        scrape = {"job_name": "tidemill", "scrape_interval": "200ms", "static_configs": [{"targets": targets}]}
        (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape]}))
        flags = ["--storage.tsdb.path=tsdb", f"--web.listen-address=127.0.0.1:{self.port}", "--log.level=error"]
        self.process = subprocess.Popen(["prometheus", "--config.file=prometheus.yml", *flags], cwd=folder)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def query(self, expression):
        """Each series that has a finite value, as its labels and that value."""
        url = f"http://127.0.0.1:{self.port}/api/v1/query?query={urllib.parse.quote(expression)}&time={self.moment}"
        status, body = http_get(url) if listening(self.port) else (503, "")
        assert status in (200, 503), f"{expression}: {body}"
        found = json.loads(body)["data"]["result"] if status == 200 else []
        return [(each["metric"], float(each["value"][1])) for each in found if math.isfinite(float(each["value"][1]))]

    def by_model(self, expression):
        return {labels["model"]: value for labels, value in self.query(expression)}


@pytest.fixture
def watched(cards, serve, broker, tmp_path):
    """A service whose three models have each learnt from a fleet, and a Prometheus that has seen it happen."""
    absent = f'[sinks.db]\ntype = "postgres"\nurl = "postgresql:///x?host={tmp_path}"\nwrite = "actuals"\n'
    service = serve(MODELS + absent, broker)
    with Prometheus(tmp_path, service.http) as prometheus:
        wait_for(lambda: prometheus.query("tidemill_ready"), "the first scrape")
        for model in ("m", "state", "life"):
            service.ask("simulate", "--model", model, "--devices", "4", "--rate", "8000", "--seconds", "0.5")
        service.run("checkpoint", "--model", "m")
        # Queries ask about this one from now on, since a later scrape that is slow would empty their answers.
        prometheus.moment = wait_for(lambda: prometheus.query("timestamp(tidemill_checkpoint_bytes)"), "a scrape")[0][1]
        yield service, prometheus


@pytest.fixture
def watched_cluster(tmp_path):
    """Two workers that have shared a fleet and their weights, and a Prometheus that has seen it happen."""
    port, config = free_port(), tmp_path / "shared.toml"
    keys = 'replicas = 1\npartitions = 4\nworkers = 2\naveraging_interval = "200ms"'
    text = f'{FORECAST}{PINNED}[cluster]\nurls = ["nats://127.0.0.1:{port}"]\n{keys}\n'
    config.write_text(text)
    with ExitStack() as running:
        running.enter_context(nats_server(tmp_path, port, tidemill("nats-config", "--config", config).stdout))
        tidemill("nats-setup", "--config", config)
        workers = []
        for number in range(2):
            (folder := tmp_path / str(number)).mkdir()
            workers.append(Service(folder, f"{text}worker = {number}\n"))
            running.callback(workers[-1].stop)
            workers[-1].wait_until_listening()
        prometheus = running.enter_context(Prometheus(tmp_path, *(worker.http for worker in workers)))
        wait_for(lambda: prometheus.query("count(tidemill_partitions_owned == 2) == 2"), "the partitions to be shared")

        def averaged():
            workers[0].ask("simulate", "--devices", "16", "--rate", "4000", "--seconds", "0.5")
            return all(worker.metric("averaging_rounds_total") for worker in workers)

        wait_for(averaged, "averaging")
        # A moment whose latest scrapes are both of the end.
        both = f"count(timestamp(tidemill_ready) > {time.time()}) == 2"
        prometheus.moment = wait_for(lambda: prometheus.query(f"max(timestamp(tidemill_ready)) and {both}"), "scrapes")[
            0
        ][1]
        yield workers, prometheus


def filled(expression, values):
    """As Grafana would fill in its variables."""
    return re.sub(r"\$(\w+)", lambda name: values[name[1]], expression)


def clean_metrics(service):
    """Their names."""
    text = service.get("/metrics")[1]
    check = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True, text=True)
    assert (check.returncode, check.stdout + check.stderr) == (0, "")
    assert "nan" not in re.findall(r" (\S+)$", text.lower(), re.M)
    return set(re.findall(r"^# TYPE (\w+)", text, re.M))


def check_the_metrics(service, prometheus):
    exposed = clean_metrics(service)
    assert exposed == set(re.findall(r"^\| `(tidemill_\w+)", (ROOT / "docs/reference/metrics.md").read_text(), re.M))
    assert set(re.findall(r"tidemill_\w+", RULES.read_text())) <= exposed | CLUSTER_METRICS
    accepted = {model["name"]: model["samples"] for model in service.ask("status")["models"]}
    assert min(accepted.values()) > 0
    for count in ('samples_total{outcome="accepted"}', "latency_seconds_count", "batch_size_sum"):
        assert prometheus.by_model(f"tidemill_{count}") == accepted


def dashboard_choices(prometheus, model):
    """What the dashboard's own variables offer, once `model` is picked."""
    values = {"__rate_interval": "5m", "model": model}
    for variable in DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        offered = sorted({labels[label] for labels, _ in prometheus.query(filled(series, values))})
        assert offered or (model, label) == ("state", "column")
        assert label != "model" or model in offered
        values.setdefault(label, "|".join(offered if variable.get("multi") else offered[:1]))
    return values


def check_the_dashboard(prometheus):
    choices = [dashboard_choices(prometheus, model) for model in ("m", "state", "life")]
    assert choices[0]["device"] == "sim-0|sim-1"
    panels = [panel for panel in PANELS if panel not in CLUSTER_PANELS]
    assert panels
    for panel in panels:
        answered = [
            [bool(prometheus.query(filled(target["expr"], values))) for values in choices]
            for target in panel["targets"]
        ]
        assert all(map(any, answered)), f"a query of {panel['title']} has no answer for any task"
        assert any(forecast for forecast, *_ in answered), f"{panel['title']} is empty for a forecast"


def test_metrics_are_clean_and_documented_and_answer_every_query_of_the_dashboard(watched):
    service, prometheus = watched
    check_the_metrics(service, prometheus)
    check_the_dashboard(prometheus)


def test_the_dashboard_shows_several_workers_as_one_model(watched_cluster):
    workers, prometheus = watched_cluster
    documented = set(re.findall(r"^\| `(tidemill_\w+)", (ROOT / "docs/reference/metrics.md").read_text(), re.M))
    assert clean_metrics(workers[0]) - documented == CLUSTER_METRICS - documented
    values, shown = {**dashboard_choices(prometheus, "m"), "device": "sim-0"}, {}
    for panel in PANELS:
        for target in panel["targets"]:
            series = prometheus.query(filled(target["expr"], values))
            named = re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))
            legends = [tuple(labels[name] for name in named) for labels, _ in series]
            assert len(set(legends)) == len(legends), f"{panel['title']} has a line for each worker under one name"
            assert series or panel not in CLUSTER_PANELS, panel["title"]
            shown[panel["title"]] = [value for _, value in series]
    assert all(0 < worker.metric("devices") < 16 for worker in workers)
    figures = ("Devices", "Ready", "Workers", "Connected to NATS", "Partitions being read")
    assert [shown[title] for title in figures] == [[16], [1], [2], [1], [1]]
    assert len(shown["Lag by partition"]) == 4


def test_a_named_device_has_metrics_and_no_other(serve):
    name = 'a "b"\\\n{c}'
    service = serve(FORECAST + f"metric_devices = [{json.dumps(name)}, 'silent']\n")
    assert service.metric("last_sample_timestamp_seconds") is None
    began = time.time()
    *_, before, last, _ = service.api.ingest([sample(step, name) for step in range(100)] + [sample(0, "other")])
    service.api.ingest([sample(50, name)])  # a duplicate, which changes nothing
    assert began <= service.metric("last_sample_timestamp_seconds") <= time.time()
    shown = [service.metric(f"device_{each}", column="b") for each in ("actual", "forecast", "forecast_upper")]
    assert shown == pytest.approx([last.inputs[1], before.forecast[1], before.upper[1]], rel=1e-12)
    assert service.metric("device_forecast_lower", column="a") == pytest.approx(before.lower[0], rel=1e-12)
    assert service.metric("device_timestamp_seconds") == last.time_unix_nano / 1e9
    text = service.get("/metrics")[1]
    assert set(re.findall(r'device=("(?:[^"\\]|\\.)*")', text)) == {json.dumps(name)}
    assert subprocess.run(["promtool", "check", "metrics"], input=text, text=True).returncode == 0


def test_each_card_reports_what_it_can(cards, serve):
    service = serve()
    names = ("memory_used_bytes", "memory_total_bytes", "utilization_ratio")
    assert [service.metric(f"gpu_{name}", gpu=0) for name in names] == [1 << 30, 80 << 30, 0.4]
    assert [service.metric(f"gpu_{name}", gpu=1) for name in names] == [2 << 30, 80 << 30, None]


def test_every_alert_rule_fires_when_it_should_and_only_then():
    cases = ROOT / "tests/deploy/alerts_test.yml"
    for arguments in (["check", "config", RULES.parent / "prometheus.yml"], ["test", "rules", cases]):
        assert subprocess.run(["promtool", *arguments]).returncode == 0
    assert set(re.findall(r"alert: (\w+)", RULES.read_text())) == set(re.findall(r"Tidemill\w+", cases.read_text()))
