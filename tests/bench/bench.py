"""Runs the benchmarks of docs/reference/performance.md, each in a process of its own. Run it on an idle machine."""

import argparse
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
PARTS: dict[str, list[str | Path]] = {
    "parity": [sys.executable, HERE / "torch_parity.py"],
    "steps": [sys.executable, HERE / "steps.py"],
    "sequences": [sys.executable, HERE / "sequence_steps.py"],
    "next-token": [sys.executable, HERE / "next_token.py"],
    "epochs": [sys.executable, HERE / "epochs.py"],
    "throughput": [sys.executable, HERE / "service.py", "throughput"],
    "latency": [sys.executable, HERE / "service.py", "latency"],
    "mqtt": [sys.executable, HERE / "service.py", "mqtt"],
    "replay": [sys.executable, HERE / "service.py", "replay"],
    "scale": [sys.executable, HERE / "service.py", "scale"],
    "fleet": [sys.executable, HERE / "fleet.py"],
    "forecasts": [sys.executable, HERE / "forecasts.py"],
    "cluster": [sys.executable, HERE / "cluster.py"],
    "databases": [sys.executable, HERE / "databases.py"],
    "keras": [sys.executable, HERE / "keras_loops.py"],
    "python": [sys.executable, HERE / "python_client.py"],
    "formats": [HERE.parents[1] / "build/tests/bench/formats_bench"],
    "picture": [sys.executable, HERE / "batch_sizes.py"],
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)} (default: all)")
    parts = parser.parse_args().parts or list(PARTS)
    if unknown := set(parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}")
    failed = []
    for part in parts:
        print(f"\n== {part}", flush=True)
        if subprocess.run(PARTS[part], check=False).returncode != 0:
            failed.append(part)
    if failed:
        print(f"\nFailed, or missed a goal: {', '.join(failed)}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
