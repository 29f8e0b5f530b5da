"""Times training steps of sequence networks beside PyTorch, with a small vocabulary and a large one."""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from running import Row
from torch_parity import LAST, LOGISTIC, MAX, SAMPLED_SOFTMAX, Shape

DRIVER = Path(__file__).resolve().parents[2] / "build" / "tests" / "bench" / "sequence_steps_driver"
THREADS = (1, 2)
TEXT = Shape(0, 1, 100_000, 256, 128, 1, 1, LOGISTIC, MAX, bidirectional=1, dense=128)
NEXT_TOKEN = Shape(0, 1, 758_019, 8, 64, 1, 0, SAMPLED_SOFTMAX, LAST)
WIDE = Shape(2000, 0, 0, 0, 64, 1, 1, LOGISTIC, LAST)

# Takes some steps on fresh uniform random data, after a warm-up, and returns their median time in milliseconds.
Timer = Callable[[int], float]


@dataclass(frozen=True)
class Work:
    shape: Shape
    length: int
    windows: int
    rows: int = 0  # sequences that the step also answers
    drawn: int = 64  # candidates, and negatives


@dataclass(frozen=True)
class Side:
    name: str
    start: Callable[[int], Timer]  # given the threads
    steps: int  # timed in one round
    every: int = 1  # a slow side takes part in fewer rounds


def tidemill(stack: ExitStack, driver: Path, work: Work) -> Callable[[int], Timer]:
    def start(threads: int) -> Timer:
        sizes = (work.length, work.rows, work.windows, threads, work.drawn)
        command = [str(driver), "cpu", *map(str, sizes), *work.shape.arguments()]
        process = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )

        def timer(steps: int) -> float:
            assert process.stdout is not None
            print(steps, file=process.stdin, flush=True)
            return float(process.stdout.readline()) / 1e3

        return timer

    return start


def pytorch(work: Work, sparse: bool) -> Callable[[int], Timer]:
    """The same text model as people write it. Unlike ours, its step neither clips nor decays."""
    shape = work.shape
    table = torch.nn.Embedding(shape.vocabulary, shape.embedding, sparse=sparse)
    lstm = torch.nn.LSTM(shape.embedding, shape.hidden, bidirectional=True)
    head = torch.nn.Sequential(
        torch.nn.Linear(2 * shape.hidden, shape.dense), torch.nn.ReLU(), torch.nn.Linear(shape.dense, 1)
    )
    dense = [*lstm.parameters(), *head.parameters()]
    optimizers: list[torch.optim.Optimizer] = (
        [torch.optim.Adam(dense, fused=True), torch.optim.SparseAdam([table.weight])]
        if sparse
        else [torch.optim.Adam([*dense, table.weight])]
    )

    def step() -> float:
        tokens = torch.randint(shape.vocabulary, (work.length, work.windows))
        labels = torch.randint(2, (work.windows, 1)).float()
        began = time.perf_counter()
        logits = head(lstm(table(tokens))[0].max(0).values)
        for optimizer in optimizers:
            optimizer.zero_grad()
        torch.autograd.backward(torch.nn.functional.binary_cross_entropy_with_logits(logits, labels))
        for optimizer in optimizers:
            optimizer.step()
        return (time.perf_counter() - began) * 1e3

    def start(threads: int) -> Timer:
        def timer(steps: int) -> float:
            torch.set_num_threads(threads)
            warm_up = 1 + steps // 10
            return statistics.median([step() for _ in range(warm_up + steps)][warm_up:])

        return timer

    return start


def race(title: str, sides: Sequence[Side], rounds: int) -> list[list[float]]:
    """Prints each side's median of medians, and returns its times by round on the number of threads that suits it best.

    The sides take short turns, so that a machine whose speed drifts treats all alike.
    """
    timers = {(side, threads): side.start(threads) for threads in THREADS for side in sides}
    times: dict[tuple[Side, int], list[float]] = {key: [] for key in timers}
    for turn in range(rounds):
        for (side, threads), timer in timers.items():
            if turn % side.every == 0:
                times[side, threads].append(timer(side.steps))
    print(f"\n{title}: milliseconds on {' / '.join(map(str, THREADS))} threads")
    for side in sides:
        medians = " / ".join(f"{statistics.median(times[side, threads]):,.2f}" for threads in THREADS)
        print(f"  {side.name:<60}{medians}", flush=True)
    return [min((times[side, threads] for threads in THREADS), key=statistics.median) for side in sides]


def ratio(above: Sequence[float], below: Sequence[float]) -> float:
    """The median over the rounds."""
    return statistics.median(one / other for one, other in zip(above, below, strict=True))


def small_batch(stack: ExitStack, driver: Path, rounds: int) -> list[Row]:
    large = Work(TEXT, length=32, windows=8)
    small = replace(large, shape=replace(TEXT, vocabulary=1000))
    both = replace(large, rows=large.windows)
    sides = [
        Side("Tidemill, 1,000 words", tidemill(stack, driver, small), 10),
        Side("Tidemill, 100,000 words", tidemill(stack, driver, large), 10),
        Side("Tidemill, answering in a pass of its own as the service does", tidemill(stack, driver, both), 10),
        Side("PyTorch with sparse gradients, 100,000 words", pytorch(large, sparse=True), 8),
        Side("PyTorch's default, 1,000 words", pytorch(small, sparse=False), 8, every=5),
        Side("PyTorch's default, 100,000 words", pytorch(large, sparse=False), 2, every=5),
    ]
    ours_small, ours, answering, sparse, default_small, default = race("Text, 8 x 32 tokens", sides, 5 * rounds)
    return [
        Row("8 x 32: 100,000 words over 1,000", ratio(ours, ours_small), "times", at_most=1.25),
        Row("8 x 32: the same for PyTorch's default", ratio(default, default_small), "times"),
        Row("8 x 32: speed-up over PyTorch with sparse gradients", ratio(sparse, ours), "times", at_least=2),
        Row("8 x 32: the same with that pass", ratio(sparse, answering), "times"),
    ]


def large_batch(stack: ExitStack, driver: Path, rounds: int) -> list[Row]:
    work = Work(TEXT, length=200, windows=128)
    sides = [
        Side("Tidemill", tidemill(stack, driver, work), 1),
        Side("PyTorch with sparse gradients", pytorch(work, sparse=True), 1),
    ]
    ours, sparse = race("Text, 128 x 200 tokens, 100,000 words", sides, rounds)
    return [Row("128 x 200: speed-up over PyTorch with sparse gradients", ratio(sparse, ours), "times", at_least=1.5)]


def others(stack: ExitStack, driver: Path, rounds: int) -> list[Row]:
    works = [
        ("next of 758,019 words: 128 answered and learnt, 64 drawn", Work(NEXT_TOKEN, 2, 128, rows=128), 200),
        ("the same model: one row against 4,096 candidates", Work(NEXT_TOKEN, 2, 0, rows=1, drawn=4096), 100),
        ("text: 32 x 20 tokens answered and learnt", Work(TEXT, 20, 32, rows=32), 10),
        ("32 windows of 300 x 2,000 numbers, hidden 64", Work(WIDE, 300, 32), 1),
    ]
    sides = [Side(name, tidemill(stack, driver, work), steps) for name, work, steps in works]
    next_token = race("Tidemill alone", sides, rounds)[0]
    return [Row("Next token, in the back end alone", 128e3 / statistics.median(next_token), "samples/s")]


def main() -> int:
    parts = {"small": small_batch, "large": large_batch, "others": others}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--driver", type=Path, default=DRIVER)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    torch.set_flush_denormal(True)
    rows: list[Row] = []
    for part in args.only:
        with ExitStack() as stack:
            rows += parts[part](stack, args.driver, args.rounds)
    print("", *rows, sep="\n")
    return 0 if all(row.met for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
