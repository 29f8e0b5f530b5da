"""Quantiles are the same numbers under the same names, however they are read."""

import csv
import pickle

import numpy as np
import pytest
from python_rig import tidemill
from rig import FORECAST, LABELLED, json_lines, reading

LEVELS = (0.001, 0.5, 0.9)
MODEL = FORECAST.replace("inputs =", f"horizon = 4\nquantiles = {list(LEVELS)}\nforecast_every = 3\ninputs =")


def test_objects_arrays_frames_and_commands_agree(serve):
    service = serve(MODEL)
    with tidemill.Client(service.grpc) as client:
        results = client.send_many([reading(step) for step in range(200)], device="d")
        client.pause()
        newest = client.predict("d")
    made = [number for number, result in enumerate(results) if result.forecast]
    assert set(np.diff(made)) == {3}
    last = results[made[-1]]
    assert made[-1] < 199 and newest.id == results[-1].id
    assert newest.forecast_times[0] == last.forecast_times[199 - made[-1]] and newest.forecast != last.forecast
    assert newest.to_dict() == service.ask("predict", "--device", "d")
    assert list(newest.to_dict()["forecast"]["a"]["quantiles"]) == ["0.001", "0.5", "0.9"]
    assert pickle.loads(pickle.dumps(last)) == last

    quantiles, values, frame = results.to_array("quantiles"), results.to_array(), results.to_frame()
    assert (quantiles.shape, values.shape) == ((200, 2, 3, 4), (200, 2, 4))
    assert np.isnan(np.delete(quantiles, made, axis=0)).all() and np.isfinite(quantiles[made[-1]]).all()
    assert (np.diff(quantiles[made[-1]], axis=1) > 0).all()
    assert quantiles[made[-1], 1].tolist() == [last.forecast["b"].quantiles[level] for level in LEVELS]
    assert results.to_array("upper")[made[-1], 1].tolist() == last.forecast["b"].upper
    np.testing.assert_array_equal(frame["forecast.b.quantiles.0.9.2"], quantiles[:, 1, 2, 1])
    np.testing.assert_array_equal(frame["forecast.a.value.4"], values[:, 0, 3])

    _, heading, *rows = (line.split() for line in service.run("predict", "--device", "d").stdout.splitlines())
    shown = [float(row[heading.index("q0.9")]) for row in rows]
    assert shown == pytest.approx(tidemill.Results([newest]).to_array("quantiles")[0, :, 2].ravel(), rel=1e-6)


def test_send_writes_the_same_quantiles_as_csv_and_json(serve, tmp_path):
    service = serve(MODEL + "[models.m.history]\ndevice = 'device'\ntime = 'time'\n")
    service.run("pause")
    for name in ("csv", "jsonl"):
        rows = "".join("{device},{time},{a},{b}\n".format(**reading(step, device=name)) for step in range(30))
        (tmp_path / "rows.csv").write_text("device,time,a,b\n" + rows)
        watcher = service.spawn("watch", "--json", "--count", "30")
        assert "watching" in watcher.stderr.readline()
        service.run("send", tmp_path / "rows.csv", "--config", service.config, "--output", tmp_path / f"out.{name}")
        watched, written = json_lines(watcher.communicate()[0]), (tmp_path / f"out.{name}").read_text()
        if name == "jsonl":
            assert json_lines(written) == watched
            continue
        cells = [row["forecast.b.quantiles.0.001.3"] for row in csv.DictReader(written.splitlines())]
        expected = [each["forecast"]["b"]["quantiles"]["0.001"][2] if "forecast" in each else None for each in watched]
        assert [float(cell) if cell else None for cell in cells] == expected
        assert any(expected) and not all(expected)


def test_an_array_that_the_results_cannot_fill_is_refused(serve):
    service = serve(FORECAST + LABELLED)
    with tidemill.Client(service.grpc, model="m") as plain, tidemill.Client(service.grpc, model="state") as other:
        forecasts, classes = plain.send_many([reading(0)]), other.send_many([reading(0)])
    assert forecasts[0].forecast["a"].quantiles == {}
    for results, part, cause in (
        (forecasts, "quantiles", "no `quantiles`"),
        (forecasts, "median", "no 'median'"),
        (classes, "value", "does not forecast"),
        (tidemill.Results(forecasts + classes), "value", "several models"),
    ):
        with pytest.raises(ValueError, match=cause):
            results.to_array(part)
