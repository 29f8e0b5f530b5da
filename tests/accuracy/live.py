"""Sends a fleet through Mosquitto to a service that is killed midway, and scores its forecasts beside a replay's."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

import replayed
from fleets import Case, Fleet, Forecasts, Score

sys.path.append(str(Path(__file__).resolve().parents[1] / "bench"))
from running import Service

TOLERANCE = 0.05
LEAST_SCORED = 0.8  # of the cases; a gap has no result, and a kill loses those that were waiting to be published
PATIENCE = 120  # seconds with no progress
# mosquitto_pub ends when it sees its last message's id acknowledged, and ids repeat after 65,535.
MESSAGES_A_CLIENT = 20_000


@dataclass(frozen=True)
class Comparison:
    fleet: str
    sent: int
    accepted: int
    killed_after: int  # results received
    seconds: float
    cases: int
    scored: int  # the cases whose results came; both scores are of these
    live: Score
    replay: Score

    @property
    def held(self) -> bool:
        close = all(live <= (1 + TOLERANCE) * replay for live, replay in zip(self.live, self.replay, strict=True))
        return close and self.accepted == self.sent and self.scored >= LEAST_SCORED * self.cases

    def __str__(self) -> str:
        error, loss = (live / replay - 1 for live, replay in zip(self.live, self.replay, strict=True))
        return (
            f"{self.fleet} over MQTT: {self.accepted:,} of {self.sent:,} samples accepted in {self.seconds:.1f} s, "
            f"with a kill after {self.killed_after:,} results; "
            f"{self.scored} of {self.cases} settled forecasts came\n"
            f"live {self.live}, replay {self.replay}: {error:+.1%} / {loss:+.1%}, "
            f"which {'meets' if self.held else 'MISSES'} the goal of at most {TOLERANCE:+.0%} with nothing lost"
        )


def wait_until(progress: Callable[[], int], goal: int, pause: float = 0.2) -> int:
    """Returns where `progress` then stands, which is short of `goal` if it has stalled."""
    reached, since = progress(), time.monotonic()
    while reached < goal and time.monotonic() - since < PATIENCE:
        time.sleep(pause)
        if (now := progress()) != reached:
            reached, since = now, time.monotonic()
    return reached


class Run:
    """A broker, a service and a subscriber that writes the results to a file. They end with `stack`."""

    def __init__(self, stack: ExitStack, fleet: Fleet) -> None:
        self.service = Service(stack)
        self.service.start_broker()
        port = self.service.broker_port
        self.broker = ["-h", "127.0.0.1", "-p", str(port)]
        self.config = (
            f'[server]\ngrpc = "127.0.0.1:0"\nhttp = "127.0.0.1:0"\n[mqtt]\nurl = "tcp://127.0.0.1:{port}"\n'
            f'{replayed.model_config(fleet)}topic = "in"\n[models.m.output]\ntopic = "out/{{device}}"\n'
        )
        self.service.serve(self.config)
        self.results = self.service.folder / "results.jsonl"
        with self.results.open("w") as file:
            subscriber = stack.enter_context(
                subprocess.Popen(["mosquitto_sub", *self.broker, "-t", "out/#"], stdout=file)
            )
        stack.callback(subscriber.terminate)
        self.service.wait_for(self.subscribed)
        self.unread, self.received = stack.enter_context(self.results.open("rb")), 0

    def subscribed(self) -> bool:
        self.publish(["{}"], "out")
        return self.results.stat().st_size > 0

    def publish(self, messages: Sequence[str], topic: str = "in") -> None:
        for first in range(0, len(messages), MESSAGES_A_CLIENT):
            lines = "".join(f"{message}\n" for message in messages[first : first + MESSAGES_A_CLIENT])
            command = ["mosquitto_pub", *self.broker, "-t", topic, "-q", "1", "-l"]
            subprocess.run(command, input=lines, text=True, check=True, timeout=PATIENCE)

    def answered(self) -> int:
        """Quicker than asking the service, so that the kill finds it at work."""
        self.received += self.unread.read().count(b"\n")
        return self.received

    def accepted(self) -> int:
        return int(self.service.model()["samples"])

    def forecasts(self, fleet: Fleet, cases: Sequence[Case]) -> Forecasts:
        """Stops the service, which first publishes what it holds."""
        self.service.process.terminate()
        self.service.process.wait()
        self.publish(['{"end": true}'], "out")
        self.service.wait_for(self.ended)
        wanted: dict[tuple[str, datetime], list[Case]] = {}
        for case in cases:
            wanted.setdefault((case.device, datetime.fromisoformat(fleet.times[case.origin])), []).append(case)
        made = {}
        with self.results.open(encoding="utf-8") as file:
            for result in map(json.loads, file):
                if "forecast" in result:  # a message that the broker delivers again is answered as a duplicate
                    for case in wanted.get((result["device"], datetime.fromisoformat(result["time"])), ()):
                        made[case] = replayed.quantiles_of(result, case.target)
        return made

    def ended(self) -> bool:
        with self.results.open("rb") as file:
            file.seek(max(0, self.results.stat().st_size - 64))
            return file.read().endswith(b'{"end": true}\n')


def compare(whole: Fleet) -> Comparison:
    """Neither side is given the values known ahead. A tenth of the samples are sent while the service is down."""
    fleet = replace(whole, layout=replace(whole.layout, known=()))
    # The service rejects a message that has no value, so a gap in the file is a device's silence.
    rows = (row for row in fleet.rows(fleet.targets) if any(row[name] is not None for name in fleet.targets))
    messages = [json.dumps(row) for row in rows]
    cases, twentieth = fleet.cases("settled"), len(messages) // 20
    with ExitStack() as stack:
        run, began = Run(stack, fleet), time.monotonic()
        with ThreadPoolExecutor(1) as pool:
            sending = pool.submit(run.publish, messages[: 11 * twentieth])
            killed_after = wait_until(run.answered, 9 * twentieth, pause=0.005)
            run.service.process.kill()
            run.service.process.wait()
            sending.result()
        run.publish(messages[11 * twentieth : 13 * twentieth])
        run.service.serve(run.config)
        run.publish(messages[13 * twentieth :])
        accepted = wait_until(run.accepted, len(messages))
        seconds = time.monotonic() - began
        made = run.forecasts(fleet, cases)
        if not made:
            raise RuntimeError(f"no forecast came from the service:\n{run.service.log.read_text()}")
    came = list(made)
    live, replay = (fleet.score(forecasts, came) for forecasts in (made, replayed.forecast(fleet, came)))
    return Comparison(fleet.name, len(messages), accepted, killed_after, seconds, len(cases), len(came), live, replay)
