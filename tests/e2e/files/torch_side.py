"""Run by a Python that has PyTorch: answers one JSON line of standard input after another, with the manual's code."""

import json
import re
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file

PAGE = (Path(__file__).resolve().parents[3] / "docs/how-to/weights.md").read_text()
manual = {}
exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.S)[:2]), manual)


def answer(network, scales, about, sample):
    if about["task"] == "regress" and about["sample"] == "sequence":
        return manual["regress"](network, scales, torch.tensor(sample, dtype=torch.float64))
    if about["task"] == "regress":
        values = torch.tensor(sample, dtype=torch.float64)
        level = (values - scales["input.mean"]) / scales["input.spread"]
        change = values.diff(dim=0, prepend=values[:1]) / scales["input.step"]
        features = torch.stack([level, change, torch.zeros_like(level)], dim=2).flatten(1)
        gaps = torch.zeros(len(values), 1)
        return scales["label.mean"] + scales["label.spread"] * network(torch.cat([features.float(), gaps], dim=1))
    if isinstance(sample, str):
        sample = [about["words"].index(word) if word in about["words"] else 0 for word in sample.split()]
    logits = network(ids=torch.tensor(sample[-about.get("context", len(sample)) :]))
    return (logits if len(logits) > 1 else torch.cat([torch.zeros(1), logits])).softmax(dim=0)


def run(path, samples):
    """The answers of an export."""
    network, scales, about = manual["load"](path)
    return [answer(network, scales, about, sample).tolist() for sample in samples]


def make(path, about, samples, scales=None, dtype="float32", plain=False):
    """Saves a new network, and gives its answers."""
    torch.manual_seed(1)
    network = manual["Network"](about)
    for weight in network.parameters():
        weight.uniform_(-0.8, 0.8)
    network.to(getattr(torch, dtype))
    scales = {name: torch.tensor(values, dtype=torch.float64) for name, values in (scales or {}).items()}
    if plain:
        save_file(network.state_dict(), path)
    else:
        manual["save"](network, path, scales, **about)
    return [answer(network.float(), scales, about, sample).tolist() for sample in samples]


def bare(path, inputs, hidden):
    save_file(torch.nn.LSTM(inputs, hidden).state_dict(), path)


torch.set_num_threads(1)
torch.set_grad_enabled(False)
for line in sys.stdin:
    name, arguments = json.loads(line)
    print(json.dumps({"run": run, "make": make, "bare": bare}[name](**arguments)), flush=True)
