"""`replay --ahead`, with files as they come from weather services, exchanges and spreadsheets."""

import gzip
import json
import random
from datetime import UTC, datetime
from statistics import mean
from zoneinfo import ZoneInfo

import pytest
from ahead_rig import HISTORY, HORIZON, KEYS, NOW, forecast, give, load, price, prices, send_loads, time_of
from rig import json_lines, tidemill

MODEL = f"[models.m]\n{KEYS}{HISTORY}"
HOURS = range(NOW + HORIZON)


def table(heading, rows):
    return heading + "\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)


def loads(hours=range(NOW), device="d"):
    return table("device,time,load", ((device, time_of(hour), load(hour)) for hour in hours))


PLAIN = table("time,price", ((time_of(hour), price(hour)) for hour in HOURS))


@pytest.fixture
def replay(tmp_path):
    """Gives the results and standard error. Each of `ahead` is a file's contents."""

    def run(*ahead, samples=None, model=MODEL, flags=(), code=0):
        (tmp_path / "c.toml").write_text(model)
        (tmp_path / "loads.csv").write_text(samples or loads())
        for number, text in enumerate(ahead):
            (tmp_path / f"ahead{number}").write_bytes(text if isinstance(text, bytes) else text.encode())
            flags = [*flags, "--ahead", f"ahead{number}"]
        done = tidemill("replay", *flags, "loads.csv", "--config", "c.toml", cwd=tmp_path, code=code)
        return json_lines(done.stdout), done.stderr

    return run


def error(results, hours, step=1):
    """The mean absolute error of those results' forecasts, which were made at `hours`."""
    pairs = zip(results, hours, strict=True)
    return mean(abs(result["forecast"]["load"]["value"][step - 1] - load(hour + step)) for result, hour in pairs)


def test_the_values_make_the_forecasts_and_a_service_makes_the_same(replay, serve):
    (told, said), (blind, warned) = replay(PLAIN), replay()
    assert error(told[200:], range(200, NOW)) < 0.5 * error(blind[200:], range(200, NOW))
    assert "--ahead" not in said and 'no column "temp"' in said and "there is no --ahead" in warned
    service = serve(MODEL)
    give(service, prices(HOURS))
    assert list(send_loads(service, range(NOW))[-1].forecast) == told[-1]["forecast"]["load"]["value"]


def test_every_spelling_of_the_same_values_gives_the_same_results(replay):
    def iso(hour):
        return datetime.fromtimestamp(time_of(hour), ZoneInfo("Asia/Kolkata")).isoformat()

    shuffled = random.Random(1).sample(HOURS, len(HOURS))
    spreadsheet = "\ufeffTime;Note;Price\r\n" + "".join(
        f'{iso(hour)};"a;b";{str(price(hour)).replace(".", ",")}\r\n' for hour in shuffled
    )
    lines = "".join(json.dumps({"time": iso(hour), "price": price(hour), "temp": None}) + "\n" for hour in HOURS)
    own = table("device,time,price", (("d", time_of(hour), price(hour)) for hour in HOURS))
    wrong = table("time,price", ((time_of(hour), 99) for hour in HOURS))
    halves = [table("time,price", ((time_of(hour), price(hour)) for hour in HOURS[part::2])) for part in (0, 1)]
    expected = replay(PLAIN)[0]
    for files in ([spreadsheet], [lines], [own, wrong], halves, [PLAIN + f"{time_of(7)},n/a\n\n"]):
        results, said = replay(*files)
        assert results == expected and "--ahead" not in said, files[0][:50]
    results, said = replay(wrong, PLAIN)
    assert results == expected and "304 rows give other values" in said
    results, said = replay(PLAIN + "soon,1\n" * 7)
    assert results == expected and "7 rows are rejected in all" in said and '"soon"' in said


def test_local_times_run_through_the_hour_that_comes_twice(replay):
    hours, zone = range(-500, -300), ZoneInfo("Europe/Rome")
    clock = [datetime.fromtimestamp(time_of(hour), zone).strftime("%Y-%m-%d %H:%M") for hour in hours]
    assert len(set(clock)) == len(clock) - 1
    model = MODEL.replace('time = "time"', 'time = "time", time_zone = "Europe/Rome"')
    universal = [datetime.fromtimestamp(time_of(hour), UTC).isoformat() for hour in hours]
    first, second = (
        replay(table("time,price", zip(times, map(price, hours), strict=True)), samples=loads(hours), model=model)[0]
        for times in (clock, universal)
    )
    assert first == second


def test_no_row_is_seen_before_it_was_issued(replay):
    rows = [(time_of(hour - 2), time_of(hour), price(hour)) for hour in HOURS]
    guesses = [(time_of(hour - 9), time_of(hour), 2) for hour in HOURS]
    text = table("issued,time,price", rows + guesses)
    results = replay(text)[0]
    assert error(results[200:], range(200, NOW), 2) < 0.5 * error(results[200:], range(200, NOW), 3)
    changed = replay(text + table("", [(time_of(250) + 1, time_of(252), 40)]))[0]
    assert changed[:251] == results[:251] and changed[251] != results[251]

    by_device = loads() + loads(device="e").partition("\n")[2]
    assert "sort the samples by time" in replay(text, samples=by_device)[1]
    assert "--ahead" not in replay(PLAIN, samples=by_device)[1]


@pytest.mark.parametrize("first", [0, 30_000])
def test_a_device_may_have_more_values_than_a_model_keeps_and_gaps_in_its_samples(replay, first):
    hours = [*range(first, first + NOW), *range(first + 20_000, first + 20_100), *range(first + 35_000, first + 35_400)]
    text = table("device,time,price", (("d", time_of(hour), price(hour)) for hour in range(70_000)))
    results, said = replay(text, samples=loads(hours))
    assert "--ahead" not in said
    blind = replay(samples=loads(hours))[0]
    for part in (slice(200, NOW), slice(NOW + 20, NOW + 100), slice(-350, None)):
        assert error(results[part], hours[part]) < 0.5 * error(blind[part], hours[part])


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (f"device,time,price\nD,{time_of(0)},1\n", 'No sample is of any of the devices in --ahead, such as "D"'),
        (f"time,price\n{time_of(-9000)},1\n", "No sample is within the times"),
        ("\n".join(PLAIN.splitlines()[:101]), "Only 100 of 300 samples"),
        (f"time,price\n{time_of(0)},1\n{time_of(NOW)},1\n", ""),
    ],
)
def test_values_that_miss_the_samples_are_reported(replay, text, warning):
    results, said = replay(text)
    assert len(results) == NOW and (warning in said if warning else "--ahead" not in said)


def test_rows_that_were_issued_too_late_are_reported(replay):
    def said(issued):
        return replay(table("issued,time,price", ((time_of(issued), time_of(hour), 1) for hour in HOURS)))[1]

    assert "No row of --ahead was used" in said(NOW + 100)
    late = said(200)
    assert "200 of 304 rows were issued after" in late and "No row" not in late
    assert "issued" not in said(10)


def test_iso_times_are_read_whatever_the_samples_format_unless_they_could_be_mistaken(replay):
    def written(form, hour):
        return datetime.fromtimestamp(time_of(hour), UTC).strftime(form)

    def run(own, other, code=0):
        model = MODEL.replace('time = "time"', f'time = "time", time_format = "{own}"')
        samples = table("device,time,load", (("d", written(own, hour), load(hour)) for hour in range(NOW)))
        ahead = table("time,price", ((written(other, hour), price(hour)) for hour in HOURS))
        return replay(ahead, samples=samples, model=model, code=code)

    local = "%d/%m/%Y %H:%M"
    assert run(local, "%Y-%m-%dT%H:%M:%SZ")[0] == run(local, local)[0] == replay(PLAIN)[0]
    assert "does not fit time_format" in run("%Y-%d-%m %H:%M", "%Y-%m-%d %H:%M", code=1)[1]


def test_a_file_or_a_call_that_cannot_work_is_refused(replay):
    for text, cause in (
        ("time,prize\n1,1\n", '"price"'),
        ("when,price\n1,1\n", '"time"'),
        ('{"time": 1, "prize": 1}\n', '"price"'),
        ("time,price\n", "no row"),
        ("time,price\n1,n/a\n", "no row has a number"),
        ("time,price\nsoon,1\n", '"soon"'),
        (gzip.compress(PLAIN.encode())[:40], "ahead0"),
    ):
        results, said = replay(text, code=1)
        assert not results and "ahead0" in said and cause in said
    assert "has no `known_ahead`" in replay(PLAIN, model=MODEL.replace("known_ahead", "#"), code=2)[1]
    assert "have no times" in replay(PLAIN, model=MODEL.replace(HISTORY, ""), code=2)[1]
    assert "absent" in replay(flags=["--ahead", "absent"], code=2)[1]
    assert "ahead0" in replay(PLAIN, flags=["--output", "ahead0"], code=2)[1]


def test_a_saved_model_keeps_what_is_still_to_come(replay, serve):
    last = replay(PLAIN, flags=["--save", "--epochs", "2"])[0][-1]
    service = serve(MODEL)
    assert forecast(service) == forecast(service, what_if=prices(range(NOW, NOW + HORIZON)))
    assert error([last], [NOW - 1]) < 10 and forecast(service) != forecast(service, what_if=prices([NOW], value=9))
