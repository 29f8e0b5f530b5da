"""Several shuffled epochs over large records in TFRecord shards, beside PyTorch. TIDEMILL names the executable.

A step is the time from one update to the next, with its reading, decoding and scaling. The files take 4.8 GB of the
temporary folder. They have just been written, so where memory allows both read them from the page cache.
"""

import argparse
import itertools
import multiprocessing
import os
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from running import TIDEMILL, Row

STEPS, INPUTS, HIDDEN, BATCH, SHARDS, SHUFFLE, EPOCHS = 300, 2000, 64, 32, 20, 100, 3
WARM_UP = 5  # steps
CONFIG = f"""
[models.m]
task = "regress"
backend = "cpu"
sample = "sequence"
inputs = {INPUTS}
label = "y"
source.window = "x"
network.hidden = {HIDDEN}
training = {{ windows_per_step = {BATCH}, rehearsal = 1 }}
"""
T = TypeVar("T")


def apart(function: Callable[..., T], *arguments: object) -> T:
    """In a process of its own, so that TensorFlow's threads and memory are gone when timing starts."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def write_shards(folder: Path, records: int) -> list[Path]:
    import tensorflow as tf

    draw = np.random.default_rng(0)
    noise = draw.standard_normal((STEPS + records, INPUTS), np.float32)
    paths = [folder / f"train.tfrecord-{shard:05}-of-{SHARDS:05}" for shard in range(SHARDS)]
    for shard, path in enumerate(paths):
        with tf.io.TFRecordWriter(str(path)) as writer:
            for record in range(shard, records, SHARDS):
                level = draw.normal()
                window = noise[record : record + STEPS] + np.float32(level)
                # Filling a FloatList number by number would take minutes, so it is parsed from its packed form.
                packed = tf.train.BytesList(value=[window.tobytes()]).SerializeToString()
                example = tf.train.Example()
                example.features.feature["y"].float_list.value.append(level)
                example.features.feature["x"].float_list.MergeFromString(packed)
                writer.write(example.SerializeToString())
    return paths


def update_times(folder: Path) -> list[float]:
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    points = EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload().Scalars("loss")
    if any(later.step != point.step + 1 for point, later in itertools.pairwise(points)):
        raise RuntimeError("some updates have no event")
    return [point.wall_time for point in points]


def run_tidemill(folder: Path, paths: list[Path]) -> float:
    """Gives its peak memory in MB."""
    (folder / "config.toml").write_text(CONFIG)
    flags = f"--config config.toml --epochs {EPOCHS} --shuffle {SHUFFLE} --tensorboard logs --output {os.devnull}"
    process = subprocess.Popen([TIDEMILL, "replay", *paths, *flags.split()], cwd=folder)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise RuntimeError("the replay failed")
    return usage.ru_maxrss * 1024 / 1e6


def run_pytorch(paths: list[Path], epochs: int) -> list[float]:
    """The times of its updates. It does less: no checksum, scaling or prediction apart from the training pass.

    One worker reads the shards in a random order through the same size of buffer. It takes each window's floats from
    where they lie in the record, with no protobuf parser.
    """
    import torch

    def windows(path: Path) -> Iterator[tuple[Any, Any]]:
        with path.open("rb") as file:
            while header := file.read(12):
                data = bytearray(struct.unpack("<Q", header[:8])[0] + 4)
                file.readinto(data)
                y_first = data[7:10] == b"\n\x01y"  # a map's entries come in any order
                x_end, y_end = (len(data) - 4, 20) if y_first else (len(data) - 4 - 15, len(data) - 4)
                x = np.frombuffer(data, np.float32, STEPS * INPUTS, x_end - 4 * STEPS * INPUTS)
                y = np.frombuffer(data, np.float32, 1, y_end - 4)
                if abs(x[:INPUTS].mean() - y[0]) > 0.5:
                    raise RuntimeError("a record is not laid out as expected")
                yield x.reshape(STEPS, INPUTS), y

    class Shuffled(torch.utils.data.IterableDataset):
        def __iter__(self) -> Iterator[tuple[Any, Any]]:
            draw = np.random.default_rng(torch.randint(2**31, ()).item())
            held = []
            for shard in draw.permutation(len(paths)):
                for sample in windows(paths[shard]):
                    held.append(sample)
                    if len(held) == SHUFFLE:
                        yield held.pop(draw.integers(len(held)))
            while held:
                yield held.pop(draw.integers(len(held)))

    torch.manual_seed(0)
    lstm, head = torch.nn.LSTM(INPUTS, HIDDEN, batch_first=True), torch.nn.Linear(HIDDEN, 1)
    parameters = [*lstm.parameters(), *head.parameters()]
    optimizer = torch.optim.AdamW(parameters, lr=2e-3, fused=True)
    loader = torch.utils.data.DataLoader(
        Shuffled(), BATCH, num_workers=1, persistent_workers=True, drop_last=True, multiprocessing_context="fork"
    )
    times = []
    for _ in range(epochs):
        for x, y in loader:
            optimizer.zero_grad()
            torch.nn.functional.huber_loss(head(lstm(x)[0][:, -1]), y).backward()
            torch.nn.utils.clip_grad_norm_(parameters, 1.0)
            optimizer.step()
            times.append(time.monotonic())
    return times


def time_bare_updates(count: int) -> list[float]:
    """The same update again and again, with no reading or scaling: how unevenly the machine itself runs."""
    from sequence_steps import DRIVER, WIDE, Work, tidemill

    with ExitStack() as stack:
        timer = tidemill(stack, DRIVER, Work(WIDE, STEPS, BATCH))(2)
        return list(itertools.accumulate(timer(1) / 1000 for _ in range(count)))


def describe(name: str, times: list[float], at_most: float | None = None) -> list[Row]:
    steps = [1000 * (later - earlier) for earlier, later in itertools.pairwise(times[WARM_UP - 1 :])]
    median, slowest = statistics.median(steps), max(steps)
    return [
        Row(f"{name}: median of {len(steps)} steps", median, "ms"),
        Row(
            f"Its slowest, step {WARM_UP + 1 + steps.index(slowest)}, over that",
            slowest / median,
            "times",
            None,
            at_most,
        ),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=2000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        paths = apart(write_shards, folder, options.records)
        os.sync()
        megabytes = run_tidemill(folder, paths)
        rows = describe(f"Replay, {EPOCHS} epochs", apart(update_times, folder / "logs/m"), at_most=1.5)
        rows.append(Row("Its peak memory", megabytes, "MB"))
        rows += describe("The update alone, with no reading", time_bare_updates(EPOCHS * options.records // BATCH))
        print(f"{options.records:,} records of {STEPS} x {INPUTS:,} floats, in batches of {BATCH}")
        print(*rows, sep="\n", flush=True)
        print(*describe("PyTorch, 2 epochs of a fifth of the shards", run_pytorch(paths[: SHARDS // 5], 2)), sep="\n")
    return 0 if all(row.met for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
