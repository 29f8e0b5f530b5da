"""The console's fleet, last week and incidents, in Chromium."""

import math
import random

import pytest
from browser import HOSTILE, click, line, shows
from incident_rig import COOL, HOT, Plant, limited, listed
from rig import FORECAST, json_lines, wait_for

DAY_AHEAD = FORECAST.replace("inputs =", "horizon = 36\nquantiles = [0.1, 0.25, 0.5, 0.75, 0.9]\ninputs =")
HOURS = 24 * 12


def hourly(device, noise_from):
    chance = random.Random(1)
    for hour in range(HOURS):
        value = 20 + 5 * math.sin(hour * math.pi / 12) + chance.gauss(0, 3 if hour >= noise_from else 0.2)
        yield {"device": device, "time_unix_nano": (480_000 + hour) * 3600 * 10**9, "values": [value, hour % 5]}


def names(page, expected):
    shown = "[...document.querySelectorAll('#fleet a')].map((each) => each.textContent)"
    wait_for(lambda: page.run(shown) == expected, f"the table to show {expected}")


def test_after_a_restart_a_shared_address_shows_the_week_and_the_whole_forecast(serve, page):
    service, past = serve(DAY_AHEAD), list(hourly("barn/south", HOURS))
    last = service.api.ingest([*hourly("wild", HOURS - 48), *past])[-1]
    service.stop()
    service = serve(DAY_AHEAD)
    page.open(f"http://{service.http}/#model=m&device=barn%2Fsouth&order=error")
    values = [each["values"][0] for each in past]
    assert line(page, "Actual", 168) == pytest.approx(values[-168:], abs=0.01)
    assert line(page, "Forecast", 36) == pytest.approx(last.forecast[:36])
    assert line(page, "Interval", 36) == pytest.approx(last.upper[:36])
    assert line(page, "Quantiles 0.25 to 0.75", 36) == pytest.approx(last.quantiles[3 * 36 : 4 * 36])
    assert line(page, "Same time yesterday", 36) == pytest.approx(values[-24:] + values[-24:-12], abs=0.01)
    bands = service.model()["recent"]["skill_by_step"]
    ratios = page.until(
        "(bars => bars.length && bars.map(({ratio}) => ratio))(Chart.getChart('steps').data.datasets[0].data)"
    )
    assert ratios == pytest.approx([band["skill"]["mae_ratio"] for band in bands])

    names(page, ["wild", "barn/south"])
    click(page, "#orders button", "Error vs usual")
    names(page, ["barn/south", "wild"])
    click(page, "#fleet a", "wild")
    click(page, "#spans button", "Two days")
    assert line(page, "Actual", 48)
    address = page.run("location.href")
    page.close_tab()

    page.open(address, width=380)
    shows(page, "trace-title", "a of wild")
    names(page, ["barn/south", "wild"])
    assert line(page, "Actual", 48)
    assert page.run("document.documentElement.scrollWidth") <= 380
    brightness = "parseInt(getComputedStyle(document.body).backgroundColor.slice(4))"
    assert page.run(brightness) > 200
    page.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": "dark"}])
    page.until(f"{brightness} < 50")


def test_the_table_has_pages_and_a_search(serve, page):
    service, devices = serve(limited()), [f"d{number:03}" for number in range(120)]
    Plant().send(service, COOL, *devices)
    page.open(f"http://{service.http}/#order=name")
    names(page, devices[:50])
    for button, first in (("Next", 50), ("Next", 100), ("Previous", 50)):
        click(page, "#fleet-card button", button)
        names(page, devices[first : first + 50])
    shows(page, "fleet-note", "51 to 100 of 120")
    page.enter("#search", "D11")
    names(page, devices[110:])
    page.run("location.hash = 'model=gone&device=d001'")
    shows(page, "state", "no model “gone”")


def test_an_incident_is_acknowledged_and_only_its_device_is_silenced(serve, page):
    service, plant, device = serve(limited()), Plant(), HOSTILE + "*[a]"
    plant.play(service, [("calm", COOL), (device, HOT)])
    page.open(f"http://{service.http}/")
    shows(page, "incidents", listed(service)[0]["summary"])
    shows(page, "open-count", "1")
    shows(page, "trace-title", device)
    page.until("Chart.getChart('trace').troubles?.[0]?.label === 'a limit'")

    click(page, "#incidents button", "Silence")
    page.enter("#silence-by", "<b>night shift")
    shows(page, "silences", "by <b>night shift")
    click(page, "#incidents button", "Acknowledge")
    shows(page, "incidents", "Acknowledged by <b>night shift")
    assert listed(service)[0]["acknowledged"]["by"] == "<b>night shift"
    plant.play(service, [(device, COOL), (device, HOT), (HOSTILE + "-a", HOT)])
    wait_for(lambda: len(listed(service)) == 3, "two more incidents")
    assert [each["silenced"] for each in listed(service)] == [False, True, False]

    count = "document.querySelectorAll('#incidents li').length"
    click(page, "#incident-filters button", "All")
    page.until(f"{count} === 3")
    click(page, "#incident-filters button", "This device")
    page.until(f"{count} === 2")
    click(page, "#silences button", "End")
    page.until("!document.querySelector('#silences li')")
    assert json_lines(service.run("silences", "--json").stdout) == []
    page.run("window.confirm = () => true")
    click(page, "#incidents button", "False alarm")
    shows(page, "incidents", "Marked false")
    assert page.run("document.querySelectorAll('img, b').length") == 0


def test_a_reader_is_told_that_acting_needs_another_role(serve, page, monkeypatch):
    monkeypatch.setenv("READER", "a-token-for-reading")
    service = serve(limited() + '[tokens.r]\nenv = "READER"\nroles = ["read", "ingest"]\n')
    batch = {"columns": ["a", "b"], "samples": [{"device": "d", "values": [HOT, 0]}]}
    service.api.call("Ingest", {"batch": batch}, token="a-token-for-reading")
    page.open(f"http://{service.http}/")
    page.until("!document.getElementById('sign-in').hidden")
    page.enter("#token", "a-token-for-reading")
    click(page, "#incidents button", "Acknowledge")
    shows(page, "action-problem", "respond")
