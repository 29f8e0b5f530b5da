"""What forecasts cost a learner on one core, before results are encoded: samples a second, and bytes a device.

The fleets are made up. Settings are the defaults, with rehearsal shed as under load unless a line says otherwise.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass, replace
from functools import cache

from running import ROOT, VALUES, Row

DRIVER = ROOT / "build/tests/bench/forecast_driver"
MINUTES_A_DAY = 24 * 60


@dataclass(frozen=True)
class Work:
    """The driver's arguments, in their order."""

    signal: str
    devices: int
    values: int
    horizon: int
    spacing: int  # in seconds; with 0 the samples state no time
    history: int  # samples of each device before anything is measured
    timed: int  # samples in each of five rounds
    seasons: bool = True
    shed: bool = True

    def shrunk(self, factor: int) -> "Work":
        return replace(self, devices=max(2, self.devices // factor), timed=self.timed // factor)


@dataclass(frozen=True)
class Cost:
    rate: float
    resident: int  # bytes, with what the devices share
    seasonal: float  # the share of devices whose forecasts use their seasons


DAY_AHEAD = Work("daily", devices=200, values=1, horizon=96, spacing=900, history=14 * 96, timed=200 * 96)
# A round is a whole number of every device's training windows.
MINUTELY = Work("daily", devices=1000, values=VALUES, horizon=1, spacing=60, history=4 * MINUTES_A_DAY, timed=128_000)


@cache
def measure(work: Work) -> Cost:
    arguments = [str(int(each) if isinstance(each, bool) else each) for each in astuple(work)]
    return Cost(**json.loads(subprocess.run([DRIVER, *arguments], check=True, stdout=subprocess.PIPE).stdout))


def bytes_a_device(work: Work) -> float:
    """Of each further device, from the difference between two fleets."""
    fewer = replace(work, devices=max(1, work.devices // 5), timed=0)
    return (measure(work).resident - measure(fewer).resident) / (work.devices - fewer.devices)


def in_season(work: Work) -> Row:
    return Row("  Devices whose seasons are in use", 100 * measure(work).seasonal, "%", at_least=90)


def costs(name: str, work: Work) -> Iterator[Row]:
    yield Row(name, measure(work).rate, "samples/s")
    yield Row("  Each further device", bytes_a_device(work), "bytes")


def day_ahead(shrink: int) -> Iterator[Row]:
    """96 steps of one target at 15 minutes, made and learnt from, after a fortnight."""
    work = DAY_AHEAD.shrunk(shrink)
    yield Row("96-step forecasts, rehearsal shed", measure(work).rate, "a second", at_least=10_000)
    yield Row("96-step forecasts, full rehearsal", measure(replace(work, shed=False)).rate, "a second")
    yield in_season(work)


def memory(shrink: int) -> Iterator[Row]:
    """Such devices again, 5,000 of them."""
    work = replace(DAY_AHEAD, devices=5000).shrunk(shrink)
    name = f"Resident memory over {work.devices:,} devices of horizon 96"
    yield Row(name, measure(work).resident / work.devices, "bytes", at_most=20_000)
    yield Row("  Each further device", bytes_a_device(work), "bytes")
    yield Row("  Their forecasts", measure(work).rate, "a second")
    yield in_season(work)


def one_step(shrink: int) -> Iterator[Row]:
    """8 values and horizon 1, after four days of minutes, or as many samples."""
    daily = MINUTELY.shrunk(shrink)
    simulated = replace(daily, signal="simulated", spacing=0)
    yield from costs("The simulated fleet", simulated)
    yield from costs("The simulated fleet with seasons = false", replace(simulated, seasons=False))
    yield from costs("The simulated fleet, with times a minute apart", replace(simulated, spacing=60))
    yield from costs("8 values a minute with a daily cycle", daily)
    yield Row("  Over the simulated fleet's rate", measure(daily).rate / measure(simulated).rate, "times", at_least=0.5)
    yield in_season(daily)


def seasonless(shrink: int) -> Iterator[Row]:
    """8 values a minute that only drift."""
    on = replace(MINUTELY, signal="seasonless").shrunk(shrink)
    off = replace(on, seasons=False)
    yield from costs("8 values a minute with no season", on)
    yield from costs("The same with seasons = false", off)
    yield Row("The rate with seasons over that without", measure(on).rate / measure(off).rate, "times")


BENCHMARKS: dict[str, Callable[[int], Iterator[Row]]] = {
    "day-ahead": day_ahead,
    "memory": memory,
    "one-step": one_step,
    "seasonless": seasonless,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="|".join(BENCHMARKS))
    parser.add_argument("--shrink", type=int, default=1, metavar="N", help="for a quick trial, use 1/N of the devices")
    args, met = parser.parse_args(), True
    if unknown := set(args.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {min(unknown)}")
    if not 1 <= args.shrink <= 1000:
        parser.error("--shrink must be from 1 to 1000")
    for name in args.names or BENCHMARKS:
        for row in BENCHMARKS[name](args.shrink):
            print(row, flush=True)
            met &= row.met
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
