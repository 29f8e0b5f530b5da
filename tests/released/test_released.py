"""Every name of the last release still exists. make_baseline.py records them; `./dev lint` checks the gRPC API."""

import re
from collections.abc import Iterable
from pathlib import Path

from executable_names import flags, keys
from metric_names import metrics
from python_names import python_names
from rig import ROOT

BASELINE = Path(__file__).parent / "baseline"


def released(kind: str) -> set[str]:
    lines = set((BASELINE / f"{kind}.txt").read_text().splitlines())
    assert lines
    return lines


def assert_kept(kind: str, present: Iterable[str]) -> None:
    gone = sorted(released(kind) - set(present))
    assert not gone, "released, and now gone:\n" + "\n".join(gone)


def test_commands_and_flags() -> None:
    assert_kept("flags", flags())


def test_configuration_keys(tmp_path: Path) -> None:
    words = {word for line in released("keys") for word in re.findall(r"[a-z0-9_]+", line.partition(" = ")[0])}
    assert_kept("keys", keys(tmp_path, words))


def test_metrics_and_their_labels(tmp_path: Path) -> None:
    assert_kept("metrics", metrics(tmp_path))


def test_python_names_and_parameters() -> None:
    assert_kept("python", python_names(ROOT))
