"""Makes a fixture of what this build stores: for each task a checkpoint, and a journal with every kind of record that
a user sends. Usage: make_stored.py tests/e2e/stored/vN"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

from rig import Service, sample

SMALL = """
backend = "cpu"
inputs = ["a", "b"]
categories = ["mode"]
network = { hidden = 3, vocabulary = 4, embedding = 2 }
training = { window = 4, windows_per_step = 2, rehearsal = 2, rehearsal_buffer = 4, shed = false }
"""
SEQUENCES = """
backend = "cpu"
network = { hidden = 3, vocabulary = 6, embedding = 2, bidirectional = true, dense = [2] }
training = { windows_per_step = 2, rehearsal = 2, rehearsal_buffer = 4, shed = false }
"""
MODELS = f"""[models.f]
task = "forecast"
targets = ["b"]
alerts.limits.a.max = 0
horizon = 2{SMALL}
[models.d]
task = "forecast"
horizon = 3
quantiles = [0.2, 0.8]
known_ahead = ["k"]{SMALL}
[models.c]
task = "classify"
label = "y"
classes = ["ok", "leak"]{SMALL}
[models.r]
task = "regress"
label = "y"{SMALL}
[models.s]
task = "classify"
text = "note"
inputs = ["a", "b"]
categories = ["mode"]
label = "y"
classes = ["ok", "leak"]{SEQUENCES}
[models.w]
task = "regress"
sample = "sequence"
inputs = ["a", "b"]
label = "y"{SEQUENCES}
[models.n]
task = "next_token"
text = "note"
context = 2{SEQUENCES}"""
LEAK, NUMBER = {"label_class": "leak"}, {"label_values": [2.5]}
LABELS = {"f": {}, "d": {}, "c": LEAK, "r": NUMBER, "s": LEAK, "w": NUMBER, "n": {}}


def feed(service, model, steps):
    rows = [
        {**sample(i, f"d{i % 3}"), "id": str(i), "categories": ["eco"], **(LABELS[model] if i % 2 else {})}
        for i in steps
    ]
    for i, row in zip(steps, rows, strict=True):
        row.update({"text": f"valve {i % 7}"} if model in "sn" else {"values": [i, 1, 2, -i]} if model == "w" else {})
    columns = {"category_columns": ["mode"], "label_columns": ["y"] if model in "rw" else []}
    if model == "d":
        known = [{**sample(i + 4, "d0" if i % 2 else ""), "values": [i % 5]} for i in steps]
        service.api.call("SetKnownAhead", {"model": model, "known_ahead": {"columns": ["k"], "rows": known}})
    service.api.ingest(rows, model=model, **columns)
    if model in "sw":
        batch = {"model": model, "columns": ["a", "b"], "samples": rows[1:2], **columns}
        service.api.call("TrainOnBatch", {"batch": batch})


def numbers_of(result):
    next_tokens = [each.probability for each in result.next_tokens]
    return [*result.forecast, *result.upper, *result.quantiles, *result.prediction, *result.probabilities, *next_tokens]


def incidents_of(service, model):
    lines = service.run("incidents", "--model", model, "--json").stdout.splitlines()
    return [json.loads(line)["incident"] for line in lines]


def main(out):
    with tempfile.TemporaryDirectory() as folder:
        service, expected = Service(Path(folder), MODELS), {}
        service.wait_until_listening()
        for model, label in LABELS.items():
            feed(service, model, range(60))
            service.run("checkpoint", "--model", model)
            feed(service, model, [60, 61, 61, 63, 64])
            if label:
                labels = [{"device": "d0", "id": "54", **label}]
                service.api.call("AddLabels", {"model": model, "label_columns": ["y"], "labels": labels})
            for command in (["reset", "--device", "d1"], ["pause"], ["resume"]):
                service.run(*command, "--model", model)
            incidents = incidents_of(service, model)
            if incidents:
                service.run("mark-false", incidents[0], "--model", model)
            status = service.ask("status", "--model", model)["models"][0]
            kept = ("devices", "steps", "outcomes", "labels", "waiting_samples", "samples_trained", "training")
            results = {d: service.api.call("Predict", {"model": model, "device": d}).result for d in ("d0", "d2")}
            expected[model] = {
                "status": {key: status[key] for key in kept},
                "incidents": incidents,
                "predictions": {device: numbers_of(result) for device, result in results.items()},
            }
        service.kill()
        shutil.copytree(Path(folder, "tidemill-data"), out / "data", ignore=shutil.ignore_patterns("LOG*", "LOCK"))
    (out / "models.toml").write_text(MODELS)
    (out / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
