"""The Python client as a new user meets it: through pip, and the examples of its page."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from python_rig import PACKAGE, tidemill
from rig import PATIENCE, ROOT, wait_for

PAGE = (ROOT / "docs/how-to/python.md").read_text()
CONFIG = re.findall(r"```toml\n(.*?)```", PAGE, re.S)[0]
KERAS, CALLBACK, KERAS_BATCHES, *EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE, re.S)


def aimed(code, service):
    return code.replace("127.0.0.1:50051", service.grpc)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["folder", "git"])
def test_pip_installs_a_package_that_needs_neither_numpy_nor_pandas(serve, tmp_path, source):
    repository, site = tmp_path / "repository", tmp_path / "site"
    for folder in ("client/python", "proto"):
        shutil.copytree(ROOT / folder, repository / folder, ignore=shutil.ignore_patterns("*.binpb", "__pycache__"))
    shutil.copy(ROOT / ".gitignore", repository)
    wanted = repository / "client/python"
    if source == "git":
        for command in ("init", "add .", "-c user.name=test -c user.email= -c commit.gpgsign=false commit -m test"):
            run("git", *command.split(), cwd=repository)
        wanted = f"git+{repository.as_uri()}#subdirectory=client/python"
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--check-build-dependencies")
    run(sys.executable, "-m", "pip", "install", *offline, "--target", site, wanted)

    assert (site / "tidemill/py.typed").exists()
    service = serve(CONFIG)
    [example] = re.findall(r"```python\n(.*?)```", (PACKAGE / "README.md").read_text(), re.S)
    code = f"import sys; sys.modules.update(numpy=None, pandas=None)\n{aimed(example, service)}print(tidemill.__file__)"
    printed = run(sys.executable, "-c", code, env=os.environ | {"PYTHONPATH": str(site)})
    assert printed.splitlines() == ["[58.2]", str(site / "tidemill/__init__.py")]


def test_the_pages_examples(serve, tmp_path, monkeypatch, capsys):
    service = serve(CONFIG)
    monkeypatch.chdir(tmp_path)  # a checkpoint's path is as the service sees it
    exec(aimed("\n".join(EXAMPLES), service), {})
    printed = capsys.readouterr().out
    for claim in re.findall(r"  # (\w+\(.*\))$", PAGE, re.M):
        assert claim in printed
    bearing, boiler, grid, health, log = sorted(service.ask("status")["models"], key=lambda model: model["name"])
    assert (boiler["samples"], health["labels"]["matched"]) == (1104, 2)
    assert (bearing["samples"], log["samples"]) == (641, 200)
    assert (grid["samples"], grid["known_ahead"]["taken"]) == (24, 48)
    assert tidemill.__version__ == service.ask("status")["version"]


@pytest.mark.parametrize("resampled", [False, True])
def test_the_callback_that_replaces_keras(serve, broker, resampled):
    assert "import keras" in KERAS and "keras.Sequential" in KERAS_BATCHES
    service = serve(CONFIG.replace("inputs =", 'resample = "1d"\ninputs =', 1) if resampled else CONFIG)
    publisher = broker.client()
    reading = {"ts": "2026-02-11T06:40:00Z", "temp": 58.2, "flow": 11.9}
    publisher.publish("plant/b7/data", reading, retain=True).wait_for_publish()
    code = aimed(CALLBACK, service).replace("1883", str(broker.port))
    environment = os.environ | {"PYTHONPATH": str(PACKAGE / "src")}
    with subprocess.Popen([sys.executable, "-u", "-c", code], env=environment, stdout=subprocess.PIPE) as program:
        try:
            wait_for(lambda: program.poll() is not None or service.count(model="boiler"), "the sample")
            if resampled:
                assert program.stdout.readline() == b"b7 accepted \n"
                publisher.publish("plant/b7/data", reading | {"ts": "2026-02-12T06:40:00Z"})
            assert program.stdout.readline() == b"b7 58.2\n"
        finally:
            program.kill()
