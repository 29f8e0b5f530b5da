"""Prints made-up readings of a town's water districts as JSON Lines, for scripts/demo.sh.

`past` gives the three weeks up to a time at once. `live` goes on from there at an hour a second, with faults.
"""

import argparse
import itertools
import json
import math
import random
import time
from datetime import UTC, datetime, timedelta

STEP = timedelta(minutes=30)
STEPS_A_DAY = 48
PAST_STEPS = 21 * STEPS_A_DAY
SECONDS_A_STEP = 0.5

# Each district's usual flow in litres a second, and the share of it that goes to workplaces.
DISTRICTS = {
    "airport": (22, 0.6),
    "centre": (64, 0.5),
    "docks": (41, 0.9),
    "east-park": (28, 0.05),
    "hillside": (17, 0.0),
    "hospital": (12, 0.4),
    "market": (33, 0.7),
    "mill-lane": (19, 0.3),
    "north-end": (46, 0.1),
    "old-town": (37, 0.25),
    "riverside": (52, 0.15),
    "university": (26, 0.8),
}
# The first day's faults: the district, the kind, and the steps at which it begins and ends.
FIRST_FAULTS = [("riverside", "burst", 4, 60), ("docks", "frozen", 0, 90), ("hillside", "pump", 24, 44)]
STEPS_BETWEEN_FAULTS = 2 * STEPS_A_DAY


def peak(hour: float, at: float, width: float) -> float:
    return math.exp(-((((hour - at + 12) % 24 - 12) / width) ** 2))


def demand(moment: datetime, at_work: float) -> float:
    """As a share of the usual flow."""
    hour, weekend = moment.hour + moment.minute / 60, moment.weekday() >= 5
    homes = 0.35 + 1.2 * peak(hour, 9.5 if weekend else 7, 2) + 0.5 * peak(hour, 13, 3.5) + peak(hour, 19.5, 2.5)
    work = 0.4 + (0.3 if weekend else 1.7) * (peak(hour, 10, 2.8) + peak(hour, 15, 2.8))
    return (1 - at_work) * homes + at_work * work


def fault_of(district: str, step: int) -> str | None:
    """Steps count from the end of the past. After the first faults, one district at a time has one."""
    for name, kind, begins, ends in FIRST_FAULTS:
        if name == district and begins <= step < ends:
            return kind
    turn, into = divmod(step, STEPS_BETWEEN_FAULTS)
    chance = random.Random(turn)
    if turn < 1 or chance.choice(list(DISTRICTS)) != district or into > STEPS_A_DAY * 3 // 2:
        return None
    return chance.choice(["burst", "frozen", "pump"])


def reading(district: str, now: datetime, step: int) -> dict[str, object]:
    usual, at_work = DISTRICTS[district]
    moment, fault = now + step * STEP, fault_of(district, step)
    noise = random.Random(f"{district} {step}")
    weather = 1 + 0.03 * math.sin(step / 71 + usual) + 0.02 * math.sin(step / 19 + usual)
    share = demand(moment, at_work) * weather * noise.gauss(1, 0.03) + (0.6 if fault == "burst" else 0)
    pressure = 4.1 if fault == "frozen" else 4.6 - 0.3 * share - (2.3 if fault == "pump" else 0) + noise.gauss(0, 0.03)
    values = {"flow": round(usual * share, 2), "pressure": round(pressure, 3)}
    return {"district": district, "time": moment.isoformat(), **values}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["past", "live"])
    parser.add_argument("now", type=int, help="where the one ends and the other begins, in seconds since 1970")
    arguments = parser.parse_args()
    now = datetime.fromtimestamp(arguments.now - arguments.now % STEP.seconds, UTC)
    live = arguments.part == "live"
    for step in itertools.count() if live else range(-PAST_STEPS, 0):
        print("\n".join(json.dumps(reading(district, now, step)) for district in DISTRICTS), flush=True)
        if live:
            time.sleep(SECONDS_A_STEP)


if __name__ == "__main__":
    main()
