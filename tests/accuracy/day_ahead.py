"""The table of day-ahead scores: Tidemill's, the plain baselines' and perhaps Chronos-2's."""

from collections.abc import Callable, Sequence
from statistics import geometric_mean

import chronos_peer
import replayed
from fleets import Case, Fleet, Forecasts, Score

Forecaster = Callable[[Fleet, Sequence[Case]], Forecasts]


def baseline(days_back: int) -> Forecaster:
    return lambda fleet, cases: {case: fleet.baseline(case, days_back) for case in cases}


def scores(fleet: Fleet, ages: Sequence[str], forecaster: Forecaster) -> dict[str, Score]:
    cases = {age: fleet.cases(age) for age in ages}
    made = forecaster(fleet, list(dict.fromkeys(case for age in ages for case in cases[age])))
    return {age: fleet.score(made, cases[age]) for age in ages}


def report(fleets: Sequence[Fleet], ages: Sequence[str], chronos: bool) -> None:
    """Prints each fleet's lines as soon as they are known."""
    if not fleets:
        return
    forecasters: dict[str, Forecaster] = {"Tidemill": replayed.forecast}
    if chronos:
        forecasters["Chronos-2"] = chronos_peer.forecast
    forecasters |= {"last value": baseline(0), "yesterday": baseline(1), "last week": baseline(7)}

    def line(name: str, age: str, cells: Sequence[object]) -> None:
        print(f"{name:<16}{age:<9}" + "".join(f"{cell!s:<17}" for cell in cells).rstrip(), flush=True)

    print("\nA day ahead: absolute error / quantile loss, each over the absolute error of the same time yesterday")
    line("", "", list(forecasters))
    table = []  # [fleets, forecasters]
    for fleet in fleets:
        table.append([scores(fleet, ages, forecaster) for forecaster in forecasters.values()])
        for age in ages:
            line(fleet.name, age, [cell[age] for cell in table[-1]])
    for age in ages if len(fleets) > 1 else ():
        columns = ([cell[age] for cell in column] for column in zip(*table, strict=True))
        line("geometric mean", age, [Score(*map(geometric_mean, zip(*column, strict=True))) for column in columns])
