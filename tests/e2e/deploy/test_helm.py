"""The Helm chart: against Helm, the schemas of Kubernetes, and the executable. No Kubernetes runs here."""

import json
import os
import re
import subprocess
import tomllib

import kubernetes_validate
import pytest
import yaml
from helm_rig import CHART, HELM, Pod, config_text, helm, render
from nats_rig import nats_server
from rig import FORECAST, ROOT, free_port, tidemill, wait_for

if not HELM:
    assert not os.environ.get("CI"), "CI must check the chart, and has no helm"
    pytest.skip("the chart is NOT checked: install helm, or micromamba for ./dev to do so", allow_module_level=True)

PAGE = (ROOT / "docs/how-to/kubernetes.md").read_text()
OPEN = "[server]\nallow_anonymous = true\n" + FORECAST
TOKENS = {"gateway": "g" * 32, "prometheus": "p" * 32}
GUARDED = f"""
[server.tls]
certificate = "/secrets/mill.tls/tls.crt"
key = "/secrets/mill.tls/tls.key"
https = true
[tokens]
gateway = {{ file = "/secrets/123/gateway", roles = ["ingest"] }}
prometheus = {{ file = '/secrets/123/prometheus', roles = ["read"] }}
{FORECAST}
"""
CLUSTER = """
[cluster]
urls = ["tls://localhost:4222"]
replicas = 1
partitions = 4
workers = 2
username = "tidemill"
password_file = "/secrets/nats/password"
tls = { ca = "/secrets/nats/ca.crt" }
"""
MONITORED = {
    "serviceMonitor": {
        "enabled": True,
        "labels": {"release": "monitoring"},
        "tokenSecret": {"name": "123", "key": "prometheus"},
        "tlsConfig": {"serverName": "localhost", "ca": {"secret": {"name": "mill.tls", "key": "tls.crt"}}},
    },
    "prometheusRule": {"enabled": True},
    "dashboard": {"enabled": True, "annotations": {"grafana_folder": "Plant"}},
}
TUNED = {
    "workers": 3,
    "gpu": {"enabled": True, "runtimeClassName": "nvidia"},
    "resources": {"limits": {"memory": "8Gi"}},
    "persistence": {"storageClassName": "fast", "size": "1.5Ti"},
    "listenAddress": "[::]",
    "service": {"type": "LoadBalancer", "grpcPort": 443, "annotations": {"a": "1"}},
    "startupSeconds": 7,
    "terminationGracePeriodSeconds": 1_000_000,
    "podDisruptionBudget": {"maxUnavailable": "34%"},
    "env": [{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}],
    "imagePullSecrets": [{"name": "pull"}],
    "podLabels": {"team": "true", "app.kubernetes.io/component": "other"},
    "podAnnotations": {"note": "a: b\n# c"},
    "serviceAccountName": "mill",
    "priorityClassName": "high",
    "nodeSelector": {"disk": "ssd"},
    "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
    "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}},
    "topologySpreadConstraints": [{"topologyKey": "zone", "maxSkew": 2, "whenUnsatisfiable": "DoNotSchedule"}],
}


def values(config=OPEN, **more):
    return {"image": {"repository": "tidemill"}, "config": config, **more}


CASES = {
    "smallest": values(),
    "no volume": values(GUARDED + CLUSTER, persistence={"enabled": False}),
    "everything": values(GUARDED + CLUSTER, **MONITORED, **TUNED),
}


@pytest.fixture(scope="module")
def secrets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout key -out crt"
    names = "-subj /CN=localhost -addext subjectAltName=DNS:localhost,IP:127.0.0.1"
    subprocess.run(f"{make} {names}".split(), cwd=folder, check=True, capture_output=True)
    certificate, key = (folder / "crt").read_text(), (folder / "key").read_text()
    return {
        "mill.tls": {"tls.crt": certificate, "tls.key": key},
        "123": TOKENS,
        "nats": {"password": "opensesame\n", "ca.crt": certificate},
    }


def validate(manifest):
    """Unknown fields are mistakes too."""
    if manifest["apiVersion"] == "monitoring.coreos.com/v1":
        from cloudcoil.models.prometheus_operator import v1  # takes seconds

        known = getattr(v1, manifest["kind"]).model_validate(manifest)
        assert known.model_dump(mode="json", by_alias=True, exclude_unset=True) == manifest
    else:
        for version in ("1.25", "1.37"):
            kubernetes_validate.validate(manifest, version, strict=True)


def pod_of(kinds, kind="StatefulSet"):
    return kinds[kind][0]["spec"]["template"]


def selects(selector, owner):
    return selector.items() <= owner["metadata"]["labels"].items()


@pytest.mark.parametrize("case", CASES)
def test_it_passes_lint_and_the_schemas(case):
    helm("lint", "--strict", CHART, values=CASES[case])
    for manifests in render(CASES[case]).values():
        for manifest in manifests:
            validate(manifest)
            assert manifest["metadata"]["namespace"] == "plant"


def test_the_schemas_notice_a_misspelt_field():
    kinds = render(CASES["everything"])
    pod_of(kinds)["spec"]["containers"][0]["readynessProbe"] = {}
    kinds["ServiceMonitor"][0]["spec"]["endpoints"][0]["relabellings"] = []
    with pytest.raises(kubernetes_validate.ValidationError, match="'readynessProbe' was unexpected"):
        validate(kinds["StatefulSet"][0])
    with pytest.raises(AssertionError):
        validate(kinds["ServiceMonitor"][0])


def test_the_parts_find_each_other_under_the_longest_name():
    kinds = render(CASES["everything"], release="a.b" + "c" * 50)
    workers, job = pod_of(kinds), pod_of(kinds, "Job")
    assert all(re.fullmatch(r"[a-z][-a-z0-9]{0,62}", each["metadata"]["name"]) for of in kinds.values() for each in of)
    selectors = [each["spec"]["selector"] for each in kinds["Service"]]
    selectors += [kinds[kind][0]["spec"]["selector"]["matchLabels"] for kind in ("StatefulSet", "PodDisruptionBudget")]
    assert [(selects(each, workers), selects(each, job)) for each in selectors] == [(True, False)] * 4
    ports = {port["name"] for port in workers["spec"]["containers"][0]["ports"]}
    assert {port["targetPort"] for each in kinds["Service"] for port in each["spec"]["ports"]} == ports
    # Each worker is scraped once, ready or not.
    monitor = kinds["ServiceMonitor"][0]["spec"]
    (scraped,) = [each for each in kinds["Service"] if selects(monitor["selector"]["matchLabels"], each)]
    assert scraped["metadata"]["name"] == kinds["StatefulSet"][0]["spec"]["serviceName"]
    assert scraped["spec"]["publishNotReadyAddresses"]


def test_one_instance_gets_nothing_of_a_cluster_and_no_privilege():
    kinds = render(values())
    assert set(kinds) == {"ConfigMap", "Service", "StatefulSet"}
    assert kinds["StatefulSet"][0]["spec"]["replicas"] == 1
    pod = pod_of(kinds)["spec"]
    (container,) = pod["containers"]
    assert container["securityContext"]["readOnlyRootFilesystem"] and "limits" not in container["resources"]
    user = pod["securityContext"]["runAsUser"]
    assert f"USER {user}:{pod['securityContext']['fsGroup']}\n" in (ROOT / "docker/Dockerfile").read_text()
    assert container["image"] == "tidemill:" + tidemill("--version").stdout.split()[1]


def test_each_worker_gets_one_card_and_the_job_none():
    kinds = render(CASES["everything"])
    assert kinds["StatefulSet"][0]["spec"]["replicas"] == tomllib.loads(config_text(kinds))["cluster"]["workers"] == 3
    worker, job = (pod_of(kinds, kind)["spec"]["containers"][0] for kind in ("StatefulSet", "Job"))
    assert worker["resources"]["limits"] == {"memory": "8Gi", "nvidia.com/gpu": 1}
    assert worker["image"].endswith("-cuda") and "nvidia.com/gpu" not in job["resources"]["limits"]
    assert [each["mountPath"] for each in job["volumeMounts"] if "secret" in each["name"]] == ["/secrets/nats"]


def test_only_a_real_change_restarts_the_workers_and_runs_the_job_again():
    def identity(config, **more):
        kinds = render(values(config, **more))
        return json.dumps(pod_of(kinds)), kinds["Job"][0]["metadata"]["name"]

    config = OPEN + CLUSTER
    before = identity(config)
    assert identity("\ufeff# As Windows saves it.\r\n" + config.replace("\n", "\r\n"), **MONITORED) == before
    for changed in (identity(config.replace('"b"]', '"c"]')), identity(config, workers=3)):
        assert changed[0] != before[0] and changed[1] != before[1]
    reloadable = config.replace("qos = 1", "qos = 0") + "[models.m.alerts]\nanomalies_per_month = 2\n"
    assert identity(reloadable)[0] == before[0]
    assert identity(reloadable, reload=False)[0] != identity(config, reload=False)[0]


def test_a_lone_instance_stays_in_its_service_while_unready():
    for given, stays in ((values(), True), (values(OPEN + CLUSTER, workers=2), False)):
        [clients] = [each["spec"] for each in render(given)["Service"] if "clusterIP" not in each["spec"]]
        assert clients.get("publishNotReadyAddresses", False) == stays


def test_a_release_may_start_with_a_digit():
    assert "name: t-1st-tidemill\n" in helm("template", "1st", CHART, values=values()).stdout


def test_a_configuration_keeps_its_meaning():
    odd = """
[models.odd]
task = "forecast"
inputs = ["a.b", "é \\"q\\" \\\\ {{ .Release.Name }}", "yes", "tab\\t"]
max_devices = 10_000_000
training = { learning_rate = 3e-5, clip = 1.0 }
source.fields = { "a.b" = "/secrets/Not a Secret" }
"""
    examples = [path.read_text() for path in sorted((ROOT / "deploy/examples").rglob("*.toml"))]
    for text in [odd, *examples]:
        text += '\n[tokens.any]\nenv = "TOKEN"\nroles = "read"\n'
        given, rendered = tomllib.loads(text), tomllib.loads(config_text(render(values(text))))
        for key in ("grpc", "http", "data_dir"):
            given.setdefault("server", {})[key] = rendered["server"][key]
        assert json.dumps(rendered, sort_keys=True) == json.dumps(given, sort_keys=True)  # where 1.0 is not 1


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"config": OPEN}, "image.repository is required"),
        (values(""), "--set-file config="),
        (values("tidemill.toml"), "config is not TOML"),
        (values("[server]\nallow_anonymous = true"), "no [models.NAME]"),
        (values(FORECAST), "allow_anonymous"),
        (values(workers=2), "several workers need [cluster]"),
        (values(OPEN + CLUSTER, workers=30), "more workers than `partitions`"),
        (values(OPEN + "[cluster]"), "needs `urls`"),
        (values(OPEN + CLUSTER + "worker = 0"), "remove `worker`"),
        (values(OPEN + CLUSTER.replace("/nats/password", "/password")), "/secrets/NAME/KEY"),
        (values(GUARDED, serviceMonitor={"enabled": True}), "tokenSecret"),
        (values(GUARDED, serviceMonitor={**MONITORED["serviceMonitor"], "tlsConfig": {}}), "tlsConfig"),
        (values(replicas=3), "replicas"),
        (values(gpu={"enable": True}), "enable"),
        (values(persistence={"size": "10GB"}), "size"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(given, cause):
    assert cause in helm("template", "mill", CHART, values=given, code=1).stderr


def test_a_packaged_chart_carries_the_dashboard_and_the_rules(tmp_path):
    helm("package", CHART, "--destination", tmp_path)
    kinds = render(CASES["everything"], chart=next(tmp_path.glob("*.tgz")))
    (board,) = [each for each in kinds["ConfigMap"] if selects({"grafana_dashboard": "1"}, each)]
    assert board["data"] == {"tidemill.json": (ROOT / "deploy/grafana/tidemill.json").read_text()}
    assert kinds["PrometheusRule"][0]["spec"] == yaml.safe_load((ROOT / "deploy/prometheus/alerts.yml").read_text())


def test_the_page_s_examples_render_and_it_names_every_value():
    single, cluster = re.findall(r"```toml\n(.*?)```", PAGE, re.S)
    monitoring = yaml.safe_load(re.findall(r"```yaml\n# values.yaml\n(.*?)```", PAGE, re.S)[0])
    assert "Job" not in render(values(single, **monitoring))
    assert "Job" in render(values(single + cluster))
    for name in yaml.safe_load((CHART / "values.yaml").read_text()):
        assert re.search(rf"`{name}[.`]", PAGE), name


def simulate(pod, secrets, folder):
    (folder / "ca").write_text(secrets["mill.tls"]["tls.crt"])
    (folder / "token").write_text(TOKENS["gateway"])
    access = ["--server", f"localhost:{pod.ports['grpc']}", "--ca", folder / "ca", "--token-file", folder / "token"]
    done = tidemill("simulate", *access, "--devices", "16", "--rate", "1000", "--seconds", "0.2", "--json")
    return json.loads(done.stdout)["answered"]


def accepted(pod, kinds, secrets):
    """As the ServiceMonitor would ask."""
    (endpoint,) = kinds["ServiceMonitor"][0]["spec"]["endpoints"]
    token = endpoint["authorization"]["credentials"]
    _, text = pod.get(endpoint["scheme"], endpoint["port"], "/metrics", secrets[token["name"]][token["key"]])
    return int(re.search(r'^tidemill_samples_total.*"accepted"} (\d+)$', text, re.M)[1])


def test_a_pod_serves_with_its_secrets_and_keeps_its_model_on_the_volume(secrets, tmp_path):
    kinds = render(values(GUARDED, **MONITORED))
    with Pod(kinds, "StatefulSet", tmp_path / "first", secrets).running() as pod:
        wait_for(lambda: pod.passes("readiness"), "readiness")
        answered = simulate(pod, secrets, tmp_path)
    (claim,) = kinds["StatefulSet"][0]["spec"]["volumeClaimTemplates"]
    (kept,) = [
        each["mountPath"][1:] for each in pod.container["volumeMounts"] if each["name"] == claim["metadata"]["name"]
    ]
    second = Pod(kinds, "StatefulSet", tmp_path / "second", secrets)
    (pod.root / kept).replace(second.root / kept)
    with second.running():
        wait_for(lambda: second.passes("readiness"), "readiness")
        assert accepted(second, kinds, secrets) == answered > 0


def test_a_pod_reloads_its_files_and_is_replaced_just_when_it_could_not(secrets, broker, tmp_path):
    secrets = secrets | {"123": TOKENS | {"admin": "a" * 32}}
    config = GUARDED.replace("[tokens]", '[tokens]\nadmin = { file = "/secrets/123/admin", roles = "admin" }')
    config += f'[mqtt]\nurl = "{broker.url}"\n'
    kinds = render(values(config))
    with Pod(kinds, "StatefulSet", tmp_path, secrets).running() as pod:
        access = ["--server", f"localhost:{pod.ports['grpc']}", "--ca", tmp_path / "secrets/mill.tls/tls.crt"]
        access += ["--token-file", tmp_path / "secrets/123/admin"]
        for old, new, replaced in [
            ("https = true", "https = false", True),
            ("https = true", 'https = true\nclient_ca = "/secrets/mill.tls/tls.crt"', True),
            ("[server.tls]", "[server]\nkeep_days = 9\n[server.tls]", True),
            ("[mqtt]", '[mqtt]\nversion = "5"', True),
            ("[mqtt]", '[mqtt]\nusername = "u"\npassword_file = "/secrets/123/gateway"', False),
            ("[server.tls]", "[server]\nallow_anonymous = true\n[incidents]\nmax_stored = 500\n[server.tls]", False),
            ("[server.tls]", '[server]\nhttp_api = "off"\n[server.tls]', False),
            ('roles = ["ingest"]', 'roles = ["read"]', False),
            ("[models.m]", "[models.m]\nhorizon = 3", False),
        ]:
            upgraded = render(values(config.replace(old, new)))
            assert (pod_of(upgraded) != pod_of(kinds)) == replaced, new
            (tmp_path / "next.toml").write_text(pod.moved(config_text(upgraded), None))
            said = tidemill("check", "--config", tmp_path / "next.toml", *access, code=int(replaced)).stdout
            assert "Compared with the running service" in said

        (tmp_path / "next.toml").replace(pod.args[2])
        wait_for(
            lambda: json.loads(tidemill("status", "--json", *access).stdout)["models"][0]["schema"]["horizon"] == 3,
            "the ConfigMap",
        )
        (tmp_path / "secrets/123/prometheus").write_text("n" * 32)
        wait_for(lambda: pod.get("https", "http", "/metrics", "n" * 32)[0] == 200, "the Secret")


def test_a_pod_whose_broker_is_away_is_unready_and_not_restarted(secrets, idle_broker, tmp_path):
    mqtt = f'[mqtt]\nurl = "{idle_broker.url}"\nusername = "u"\npassword_file = "/secrets/nats/password"\n'
    with Pod(render(values(OPEN + mqtt)), "StatefulSet", tmp_path / "pod", secrets).running() as pod:
        assert [pod.passes(probe) for probe in ("startup", "liveness", "readiness")] == [True, True, False]
        idle_broker.start()
        wait_for(lambda: pod.passes("readiness"), "readiness")


def test_workers_wait_for_the_job_and_then_share_a_fleet(secrets, tmp_path):
    port = free_port()
    kinds = render(values(GUARDED + CLUSTER.replace("4222", str(port)), **MONITORED))
    job = Pod(kinds, "Job", tmp_path / "job", secrets)
    first, second = (Pod(kinds, "StatefulSet", tmp_path / f"pod{number}", secrets, number) for number in range(2))
    tls = first.root / "secrets/mill.tls"
    access = f"""
        tls {{ cert_file: "{tls}/tls.crt", key_file: "{tls}/tls.key" }}
        authorization {{ user: tidemill, password: opensesame }}
    """
    shared = tidemill("nats-config", *first.args[1:3]).stdout
    with nats_server(tmp_path, port, shared, access), first.running(), second.running():
        assert [first.passes(probe) for probe in ("startup", "liveness", "readiness")] == [True, True, False]
        tidemill(*job.args)
        tidemill(*job.args)  # as after an upgrade
        wait_for(lambda: first.passes("readiness") and second.passes("readiness"), "readiness")
        answered = simulate(first, secrets, tmp_path)
        shares = [accepted(pod, kinds, secrets) for pod in (first, second)]
        assert sum(shares) == answered and min(shares) > 0
