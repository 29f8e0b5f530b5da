"""Renders the chart with the real Helm, and runs a rendered pod's command as an ordinary process."""

import json
import os
import shutil
import ssl
import subprocess
from contextlib import contextmanager

import yaml
from rig import PATIENCE, ROOT, TIDEMILL, free_port, http_get, listening, wait_for

CHART = ROOT / "deploy/helm/tidemill"
HELM = os.environ.get("HELM") or shutil.which("helm", path=ROOT / ".venv-helm/bin") or shutil.which("helm")


def helm(*args, values=None, code=0):
    """Warnings and errors are in `stderr`."""
    command = [HELM, *args, *(["--values", "-"] if values else [])]
    done = subprocess.run(command, input=json.dumps(values), capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == code, done.stdout + done.stderr
    return done


def render(values, release="mill", chart=CHART):
    """The objects of each kind, as lists."""
    kinds = {}
    for each in filter(None, yaml.safe_load_all(helm("template", release, chart, "-n", "plant", values=values).stdout)):
        kinds.setdefault(each["kind"], []).append(each)
    return kinds


def config_text(kinds):
    return next(each["data"]["tidemill.toml"] for each in kinds["ConfigMap"] if "tidemill.toml" in each["data"])


class Pod:
    """Only what the pod mounts is laid out, under `root`. The configuration's paths and ports are moved to match."""

    def __init__(self, kinds, kind, root, secrets, ordinal=None):
        self.root, spec = root, kinds[kind][0]["spec"]
        (self.container,) = spec["template"]["spec"]["containers"]
        self.ports = {port["name"]: free_port() for port in self.container.get("ports", [])}
        volumes = {each["name"]: each for each in spec["template"]["spec"]["volumes"]}
        volumes |= {each["metadata"]["name"]: {} for each in spec.get("volumeClaimTemplates", [])}
        maps = {each["metadata"]["name"]: each["data"] for each in kinds["ConfigMap"]}
        for mount in self.container["volumeMounts"]:
            volume, folder, files = volumes[mount["name"]], root / mount["mountPath"].lstrip("/"), {}
            if "secret" in volume:
                files = secrets[volume["secret"]["secretName"]]
            if "configMap" in volume:
                files = {name: self.moved(text, ordinal) for name, text in maps[volume["configMap"]["name"]].items()}
            folder.mkdir(parents=True, exist_ok=True)
            for name, text in files.items():
                (folder / name).write_text(text)
        self.args = [f"{root}{arg}" if arg.startswith("/") else arg for arg in self.container["args"]]

    def moved(self, config, ordinal):
        for port in self.container.get("ports", []):
            old = f'{port["name"]} = "0.0.0.0:{port["containerPort"]}"'
            assert old in config
            config = config.replace(old, f'{port["name"]} = "127.0.0.1:{self.ports[port["name"]]}"')
        if ordinal is not None:  # in place of the host name
            config = config.replace("[cluster]\n", f"[cluster]\nworker = {ordinal}\n")
        return config.replace('= "/', f'= "{self.root}/')

    @contextmanager
    def running(self):
        with subprocess.Popen([TIDEMILL, *self.args], cwd=self.root) as process:
            try:
                wait_for(lambda: process.poll() is not None or listening(self.ports["http"]), "the pod to listen")
                assert process.poll() is None
                yield self
                process.terminate()
                assert process.wait(PATIENCE) == 0
            finally:
                process.kill()

    def get(self, scheme, port, path, token=None):
        unchecked = ssl.create_default_context()  # as a kubelet's is
        unchecked.check_hostname, unchecked.verify_mode = False, ssl.CERT_NONE
        return http_get(f"{scheme.lower()}://127.0.0.1:{self.ports[port]}{path}", token=token, tls=unchecked)

    def passes(self, probe):
        return self.get(**self.container[f"{probe}Probe"]["httpGet"])[0] == 200
