"""next_token with a vocabulary of 758,019: the service's speed beside PyTorch's, and exact perplexity on real text."""

import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import torch
from running import TIDEMILL, Row, Service
from safetensors.torch import load_file

WORDS, EMBEDDING, HIDDEN, CONTEXT = 758_019, 8, 64, 2
BATCH, NEGATIVES = 64, 64  # the defaults
FORTUNES = Path("/usr/share/games/fortunes")
CONFIG = f"""
[server]
grpc = "127.0.0.1:0"
http = "127.0.0.1:0"
[models.m]
task = "next_token"
sample = "step"
tokens = "token"
context = {CONTEXT}
network = {{ vocabulary = {WORDS}, embedding = {EMBEDDING}, hidden = {HIDDEN} }}
"""


def write_tokens(path: Path, tokens: list[int]) -> None:
    path.write_text("token\n" + "".join(f"{token}\n" for token in tokens))


def run(folder: Path, *command: str) -> None:
    subprocess.run([TIDEMILL, *command, "--config", "config.toml"], cwd=folder, check=True, capture_output=True)


def service_rate(samples: int = 500_000) -> float:
    """One token a sample over gRPC, from a cold start. Uniform tokens are the worst case for the caches."""
    with ExitStack() as stack:
        service = Service(stack)
        write_tokens(service.folder / "tokens.csv", random.Random(0).choices(range(WORDS), k=samples))
        service.serve(CONFIG)
        began = time.perf_counter()
        run(service.folder, "send", "tokens.csv", "--server", service.address, "--output", "/dev/null")
        seconds = time.perf_counter() - began
        return float(service.model()["samples_trained"] / seconds)


def pytorch_rate(sampled: bool, seconds: float = 2) -> float:
    """A bare training loop: a full softmax one sample at a time, or a sampled one in batches with sparse gradients."""
    batch = BATCH if sampled else 1
    embedding = torch.nn.Embedding(WORDS, EMBEDDING, sparse=sampled)
    output = torch.nn.Embedding(WORDS, HIDDEN + 1, sparse=sampled)
    lstm = torch.nn.LSTM(EMBEDDING, HIDDEN, batch_first=True)
    tables = [embedding.weight, output.weight]
    optimizers = [
        torch.optim.AdamW(lstm.parameters(), fused=True),
        torch.optim.SparseAdam(tables) if sampled else torch.optim.AdamW(tables, fused=True),
    ]

    def step() -> None:
        tokens = torch.randint(WORDS, (batch, CONTEXT + 1))
        top = torch.nn.functional.pad(lstm(embedding(tokens[:, :-1]))[0][:, -1], (0, 1), value=1)
        if sampled:
            rivals = top @ output(torch.randint(WORDS, (NEGATIVES,))).T
            scores = torch.cat([(top * output(tokens[:, -1])).sum(1, keepdim=True), rivals], 1)
            loss = -scores.log_softmax(1)[:, 0].mean()
        else:
            loss = torch.nn.functional.cross_entropy(top @ output.weight.T, tokens[:, -1])
        loss.backward()  # type: ignore[no-untyped-call]
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()

    step()
    steps, began = 0, time.perf_counter()
    while time.perf_counter() - began < seconds:
        step()
        steps += 1
    return batch * steps / (time.perf_counter() - began)


def real_text() -> list[int]:
    """The sayings of Debian's `fortunes`, shuffled, with each word given an id from anywhere in the vocabulary."""
    files = sorted(path for path in FORTUNES.iterdir() if not path.suffix)
    sayings = [saying for path in files for saying in path.read_text().lower().split("\n%\n")]
    chance = random.Random(0)
    chance.shuffle(sayings)
    words = re.findall(r"[a-z']+", " ".join(sayings))
    kinds = sorted(set(words))
    ids = dict(zip(kinds, chance.sample(range(WORDS), len(kinds)), strict=True))
    return [ids[word] for word in words]


def exact_perplexity(weights: dict[str, torch.Tensor], tokens: torch.Tensor) -> float:
    """Over the whole vocabulary. Rows of zeros score the same in every context, so they are summed once."""
    lstm = torch.nn.LSTM(EMBEDDING, HIDDEN, batch_first=True)
    lstm.load_state_dict({name[5:]: tensor for name, tensor in weights.items() if name.startswith("lstm.")})
    head, bias = weights["head.weight"], weights["head.bias"]
    trained = head.any(1)
    rest, rows, row_bias = bias[~trained].logsumexp(0), head[trained].T, bias[trained]
    surprises = []
    with torch.no_grad():
        for some in tokens.unfold(0, CONTEXT + 1, 1).split(512):
            top, actual = lstm(weights["embedding.weight"][some[:, :-1]])[0][:, -1], some[:, -1]
            total = torch.logaddexp((top @ rows + row_bias).logsumexp(1), rest)
            surprises.append(total - (top * head[actual]).sum(1) - bias[actual])
    return float(torch.cat(surprises).mean().exp())


def unigram_perplexity(taught: torch.Tensor, asked: torch.Tensor) -> float:
    """With whichever discount of each count, shared out among the unseen words, suits `asked` best."""
    counts = taught.bincount(minlength=WORDS).double()
    seen = int(counts.count_nonzero())
    shares = (
        torch.where(counts > 0, counts - discount, discount * seen / (WORDS - seen)) / len(taught)
        for discount in torch.linspace(0.05, 0.95, 19)
    )
    return min(float((-share[asked[CONTEXT:]].log().mean()).exp()) for share in shares)


def perplexities() -> tuple[float, float]:
    tokens = real_text()
    taught, asked = tokens[: len(tokens) * 19 // 20], torch.tensor(tokens[len(tokens) * 19 // 20 :])
    print(f"One pass over {len(taught):,} words of {len(set(taught)):,} kinds, then {len(asked):,} held out")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "config.toml").write_text(CONFIG)
        write_tokens(folder / "tokens.csv", taught)
        run(folder, "replay", "tokens.csv", "--save", "--output", "/dev/null")
        run(folder, "export", "--output", "model.safetensors")
        ours = exact_perplexity(load_file(folder / "model.safetensors"), asked)
    return ours, unigram_perplexity(torch.tensor(taught), asked)


def main() -> int:
    rates, sampled = zip(*((service_rate(), pytorch_rate(sampled=True)) for _ in range(3)), strict=True)
    ours, unigram = perplexities()
    rows = [
        Row("The service, answered and learnt (median of 3)", statistics.median(rates), "samples/s", at_least=50_000),
        Row("PyTorch's bare loop, sampled softmax and sparse gradients", statistics.median(sampled), "samples/s"),
        Row("PyTorch, full softmax, one sample at a time", pytorch_rate(sampled=False), "samples/s"),
        Row("Perplexity of a unigram model", unigram, ""),
        Row("Exact perplexity", ours, "", at_most=round(unigram)),
    ]
    print(*rows, sep="\n")
    return 0 if all(row.met for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
