import math
import random
import time

import pytest
from cluster_rig import Worker, forecast, partition_of
from rig import json_lines, wait_for

pytestmark = pytest.mark.cluster


def write_fleet(path, devices, steps):
    """Noisy waves, cut off at a level, so that a linear forecast is not the best."""
    rng = random.Random(1)
    phases = [(rng.uniform(0, 7), rng.uniform(9, 14)) for _ in range(devices)]
    rows = [
        [min(math.sin(phase + 2 * math.pi * step / period + shift), 0.4) + rng.gauss(0, 0.05) for shift in (0, 1)]
        for step in range(steps)
        for phase, period in phases
    ]
    # The gap between samples is an input, so without times the pace of sending would change what is learnt.
    lines = (f"d{i % devices},{1_700_000_000 + i // devices * 60},{a},{b}\n" for i, (a, b) in enumerate(rows))
    path.write_text("device,time,a,b\n" + "".join(lines))
    return rows


def later_error(worker, path, rows, devices, rate):
    """The squared error of the last third's forecasts, over that of repeating the last value."""
    results = json_lines(worker.run("send", path, "--config", worker.config, "--rate", str(rate)).stdout)
    later = range(len(rows) * 2 // 3, len(rows) - devices)
    error = sum((results[i]["forecast"]["a"]["value"][0] - rows[i + devices][0]) ** 2 for i in later)
    return error / sum((rows[i][0] - rows[i + devices][0]) ** 2 for i in later)


def test_three_workers_forecast_as_well_as_one_process(workers, tmp_path):
    keys = 'network = { hidden = 16 }\ntraining = { shed = false }\nsource = { device = "device", time = "time" }\n'
    model, devices, path = forecast("fleet", keys), 36, tmp_path / "fleet.csv"
    rows = write_fleet(path, devices, 1400)
    cluster = workers(model, averaging_interval="200ms")
    alone = Worker(tmp_path / "alone", model)
    cluster.stack.callback(alone.stop)
    alone.wait_until_listening()
    of_one = later_error(alone, path, rows, devices, rate=10**6)
    of_three = later_error(cluster.start_all(3)[0], path, rows, devices, rate=8000)
    print(f"error ratio: {of_one:.4f} in one process, {of_three:.4f} in three workers")
    assert of_one < 0.3
    assert of_three < 1.05 * of_one
    assert all(status.cluster.averaging_rounds > 0 for status in cluster.statuses())


def signs(learning_rate):
    return f"""
[models.signs]
task = "classify"
backend = "cpu"
inputs = ["a", "b"]
label = "signs"
classes = ["same", "opposite"]
network = {{ hidden = 16 }}
training = {{ window = 4, rehearsal = 4, shed = false, weight_decay = 0, learning_rate = {learning_rate} }}
"""


def test_a_worker_learns_from_another_and_not_from_one_that_diverges(workers):
    cluster = workers(signs(0.01), averaging_interval="200ms")
    pupil, teacher, wild = cluster.start(0, 3), cluster.start(1, 3), cluster.start(2, 3, models=signs(1))
    cluster.wait_until_settled()
    rng = random.Random(1)

    def send(worker, labelled):
        """The share of right answers."""
        own = worker.models()[0].cluster.owned[0].partition
        device = next(name for name in map(str, range(99)) if partition_of(name) == own)
        points = [[rng.choice((-1, 1)) * rng.uniform(0.3, 1) for _ in "ab"] for _ in range(200)]
        truths = ["same" if a * b > 0 else "opposite" for a, b in points]
        samples = [
            {"device": device, "values": point, "label_class": truth if labelled else ""}
            for point, truth in zip(points, truths, strict=True)
        ]
        results = pupil.api.ingest(samples)
        return sum(r.predicted_class == truth for r, truth in zip(results, truths, strict=True)) / 200

    def lesson():
        time.sleep(0.05)
        send(teacher, labelled=True)
        send(wild, labelled=True)
        return send(pupil, labelled=False)

    assert send(pupil, labelled=False) < 0.7
    wait_for(lambda: lesson() > 0.95, "the pattern to reach the worker that has seen no label")
    assert sum(lesson() for _ in range(20)) / 20 > 0.9
    assert pupil.models()[0].steps == 0
    assert sum(status.cluster.averaging_refused for status in cluster.statuses()) > 0

    wild.kill()
    rounds = pupil.metric("averaging_rounds_total")
    wait_for(
        lambda: send(teacher, labelled=True) and pupil.metric("averaging_rounds_total") > rounds + 2, "more rounds"
    )
    assert pupil.metric("averaging_bytes_total", direction="received") > 0
