"""Checks that our outputs, gradients and AdamW updates are those of torch.nn.LSTM from the same weights."""

from __future__ import annotations

import argparse
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from pathlib import Path

import torch
from torch.nn import functional
from torch.nn.utils import rnn

DRIVER = Path(__file__).resolve().parents[2] / "build" / "tests" / "bench" / "torch_parity_driver"
HUBER, SQUARED, CROSS_ENTROPY, LOGISTIC, SAMPLED_SOFTMAX = range(5)  # as tidemill::Loss
NONE, LAST, MAX = range(3)  # as tidemill::Pooling
LEARNING_RATE = 3e-3  # as in the driver
TOLERANCE = 1e-5  # of the largest number of a quantity
UPDATE_TOLERANCE = 1e-3  # an update is a small difference of single-precision weights, and Adam magnifies errors
WINDOW, WINDOWS, STEPS = 32, 8, 3
NEGATIVES = 12  # as in the driver


@dataclass(frozen=True)
class Shape:
    """In the order of tidemill::Network."""

    features: int
    tokens: int
    vocabulary: int  # small, so that each step uses every row: PyTorch's AdamW moves the others too
    embedding: int
    hidden: int
    layers: int
    outputs: int
    loss: int
    pooling: int = NONE
    bidirectional: int = 0
    dense: int = 0  # the width of one layer

    def arguments(self) -> list[str]:
        return [str(size) for size in astuple(self)]


SHAPES = (
    Shape(28, 0, 0, 0, 64, 1, 8, HUBER),
    Shape(5, 0, 0, 0, 100, 3, 1, SQUARED),
    Shape(3, 2, 7, 5, 17, 2, 6, CROSS_ENTROPY),
    Shape(0, 1, 7, 40, 32, 1, 1, LOGISTIC, MAX, bidirectional=1, dense=24),
    Shape(3, 2, 7, 5, 17, 2, 6, CROSS_ENTROPY, LAST, bidirectional=1),
    Shape(20, 0, 0, 0, 64, 2, 3, HUBER, MAX, dense=10),
    Shape(0, 1, 7, 8, 64, 1, 0, SAMPLED_SOFTMAX, LAST),
)
Quantities = list[tuple[str, torch.Tensor]]


def flat(tensors: Iterable[torch.Tensor]) -> torch.Tensor:
    return torch.cat([tensor.detach().flatten() for tensor in tensors]).double()


def random_targets(shape: Shape, *sizes: int) -> torch.Tensor:
    targets = 2 * torch.randn(*sizes, shape.outputs).double()
    return {CROSS_ENTROPY: targets.softmax(-1), LOGISTIC: targets.sigmoid()}.get(shape.loss, targets)


def total_loss(shape: Shape, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    if shape.loss == CROSS_ENTROPY:
        return functional.cross_entropy(outputs.flatten(0, -2), targets.flatten(0, -2), reduction="sum")
    if shape.loss == LOGISTIC:
        return functional.binary_cross_entropy_with_logits(outputs, targets, reduction="sum")
    if shape.loss == HUBER:
        return functional.huber_loss(outputs, targets, delta=2.0, reduction="sum")
    return functional.mse_loss(outputs, targets, reduction="sum") / 2


class Training:
    def __init__(self, weights: list[torch.Tensor]) -> None:
        self.weights = weights
        self.initial = flat(weights)
        self.optimizer = torch.optim.AdamW(weights, lr=LEARNING_RATE, weight_decay=0.1, eps=1e-4)

    def step(self, total: torch.Tensor) -> Quantities:
        loss = total / WINDOW
        self.optimizer.zero_grad()
        torch.autograd.backward(loss)
        norm = torch.nn.utils.clip_grad_norm_(self.weights, 1.0)
        gradient = flat(weight.grad for weight in self.weights if weight.grad is not None)
        self.optimizer.step()
        return [("loss", loss), ("norm", norm), ("gradient", gradient), ("update", flat(self.weights) - self.initial)]


def run_steps(shape: Shape) -> tuple[list[torch.Tensor], Quantities]:
    """Returns what the driver is to read and, with their names, the quantities that it should write."""
    torch.manual_seed(0)
    lstm = torch.nn.LSTM(shape.features + shape.tokens * shape.embedding, shape.hidden, shape.layers, batch_first=True)
    head = torch.nn.Linear(shape.hidden, shape.outputs)
    table = torch.randn(shape.vocabulary, shape.embedding, dtype=torch.float32).double().requires_grad_()
    training = Training([*lstm.double().parameters(), *head.double().parameters(), table])
    slots = torch.rand(WINDOWS, shape.layers, 2, shape.hidden).double() - 0.5
    state = tuple(part.contiguous() for part in slots.permute(2, 1, 0, 3))
    given, expected = [training.initial, slots], []
    for _ in range(STEPS):
        features = torch.randn(WINDOWS, WINDOW, shape.features).double()
        tokens = torch.randint(max(shape.vocabulary, 1), (WINDOWS, WINDOW, shape.tokens))
        targets = random_targets(shape, WINDOWS, WINDOW)
        outputs = head(lstm(torch.cat([features, table[tokens].flatten(2)], dim=2), state)[0])
        given += [features, tokens, targets]
        expected += [("predictions", outputs[0]), ("outputs", outputs)]
        expected += training.step(total_loss(shape, outputs, targets))
    return given, expected


def pooled(shape: Shape, lstm: torch.nn.LSTM, inputs: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
    """`inputs` are the sequences end to end."""
    steps, (final, _) = lstm(rnn.pack_sequence(list(torch.split(inputs, lengths.tolist())), enforce_sorted=False))
    if shape.pooling == LAST:
        return torch.cat(list(final[-1 - shape.bidirectional :]), dim=1)
    return rnn.pad_packed_sequence(steps, padding_value=-torch.inf)[0].max(0).values


def run_sequences(shape: Shape) -> tuple[list[torch.Tensor], Quantities]:
    """As run_steps, for a sequence network on packed sequences of random lengths."""
    torch.manual_seed(0)
    sampled = shape.loss == SAMPLED_SOFTMAX
    width = shape.features + shape.tokens * shape.embedding
    lstm = torch.nn.LSTM(width, shape.hidden, shape.layers, bidirectional=bool(shape.bidirectional))
    width = (1 + shape.bidirectional) * shape.hidden
    top = torch.nn.Sequential(*([torch.nn.Linear(width, shape.dense), torch.nn.ReLU()] if shape.dense else []))
    width = shape.dense or width
    if not sampled:
        top.append(torch.nn.Linear(width, shape.outputs))
    table = torch.randn(shape.vocabulary, shape.embedding).double().requires_grad_()
    scorers = torch.randn(shape.vocabulary if sampled else 0, width + 1).double().requires_grad_()
    training = Training([*lstm.double().parameters(), *top.double().parameters(), table, scorers])
    given, expected = [training.initial], []
    for _ in range(STEPS):
        lengths = torch.randint(1, WINDOW + 1, (WINDOWS,))
        features = torch.randn(int(lengths.sum()), shape.features).double()
        tokens = torch.randint(max(shape.vocabulary, 1), (len(features), shape.tokens))
        outputs = top(pooled(shape, lstm, torch.cat([features, table[tokens].flatten(1)], dim=1), lengths))
        given += [lengths, features, tokens]
        if sampled:
            following = torch.randint(shape.vocabulary, (WINDOWS, 1))
            negatives = torch.randperm(NEGATIVES) % shape.vocabulary
            scores = functional.linear(outputs, scorers[:, :-1], scorers[:, -1])
            scores = torch.cat([scores.gather(1, following), scores[:, negatives]], dim=1)
            given += [following, negatives]
            expected += [("predictions", scores), *training.step(-scores.log_softmax(1)[:, 0].sum())]
        else:
            given.append(random_targets(shape, WINDOWS))
            expected += [("predictions", outputs), ("outputs", outputs)]
            expected += training.step(total_loss(shape, outputs, given[-1]))
    return given, expected


def errors(driver: Path, backend: str, shape: Shape) -> dict[str, float]:
    """The worst error of each quantity over the steps, as a share of its largest number. NaN counts as infinite."""
    given, expected = run_steps(shape) if shape.pooling == NONE else run_sequences(shape)
    command = [str(driver), backend, *map(str, (WINDOW, WINDOWS, STEPS)), *shape.arguments()]
    done = subprocess.run(command, input=flat(given).float().numpy().tobytes(), stdout=subprocess.PIPE, check=True)
    written = torch.frombuffer(bytearray(done.stdout), dtype=torch.float32)
    worst: dict[str, float] = {}
    for (name, theirs), ours in zip(
        expected, torch.split(written, [part.numel() for _, part in expected]), strict=True
    ):
        error = (ours - flat([theirs])).abs().max() / flat([theirs]).abs().max()
        worst[name] = max(worst.get(name, 0), error.nan_to_num(nan=torch.inf).item())
    return worst


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--driver", type=Path, default=DRIVER)
    parser.add_argument("--backends", nargs="+", default=["reference", "cpu"])
    args = parser.parse_args()
    passed = True
    for backend in args.backends:
        for shape in SHAPES:
            worst = errors(args.driver, backend, shape)
            matches = all(
                error <= (UPDATE_TOLERANCE if name == "update" else TOLERANCE) for name, error in worst.items()
            )
            passed = passed and matches
            figures = ", ".join(f"{name} {error:.0e}" for name, error in worst.items())
            name = f"{'steps' if shape.pooling == NONE else 'sequences'}, hidden {shape.hidden} x {shape.layers}"
            print(f"{'ok' if matches else 'DIFFERS'}: {backend}, {name}: {figures}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
