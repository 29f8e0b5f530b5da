"""A simulated fleet of pumps for deploy/examples/maintenance.toml. Run it to write pumps.csv and failures.csv here."""

import random
from pathlib import Path

START, STEP = 1_770_000_000, 120
WARNING = 20  # steps before a failure in which a pump shakes more and more


def reading(rng: random.Random, steps_left: int) -> str:
    """Vibration, current and mode. A boost shakes a healthy pump too."""
    boost = rng.random() < 0.1
    wear = max(0, 1 - steps_left / WARNING)
    vibration = 0.3 + 0.15 * boost + 0.4 * wear + rng.gauss(0, 0.04)
    return f"{vibration:.3f},{4 + boost + 0.5 * wear + rng.gauss(0, 0.2):.2f},{'boost' if boost else 'auto'}"


def write(folder: Path, lives: dict[str, tuple[int, int, list[int]]], by_device: bool = False) -> None:
    """Each pump has its first step, its last, and the steps at which it fails."""
    rng, rows = random.Random(1), []
    for pump, (first, last, failures) in lives.items():
        for step in range(first, last + 1):
            left = min((failure - step for failure in failures if failure >= step), default=WARNING)
            rows.append((step, f"{pump},{START + STEP * step},{step},{reading(rng, left)}\n"))
    if not by_device:
        rows.sort(key=lambda row: row[0])
    (folder / "pumps.csv").write_text("device,time,id,vibration,current,mode\n" + "".join(row for _, row in rows))
    events = [f"{pump},{START + STEP * step + 1},failing\n" for pump, life in lives.items() for step in life[2]]
    (folder / "failures.csv").write_text("device,time,state\n" + "".join(events))


def four_weeks() -> dict[str, tuple[int, int, list[int]]]:
    """Five pumps that fail 20 times each, and are repaired at once."""
    rng, steps = random.Random(2), 28 * 86400 // STEP
    return {f"p{pump}": (0, steps, [1000 * n + rng.randrange(100, 1000) for n in range(20)]) for pump in range(5)}


if __name__ == "__main__":
    write(Path(), four_weeks())
