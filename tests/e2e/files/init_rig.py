"""Made-up series for `init`. Each stays within 1 above a whole number of its own, by which it is known."""

import csv
import io
import math
import subprocess
import tomllib
from collections import defaultdict
from datetime import datetime, timedelta

import pytest
from rig import PATIENCE, TIDEMILL, json_lines, tidemill


def at(seconds):
    return f"{datetime(2026, 3, 2) + timedelta(seconds=round(seconds)):%Y-%m-%dT%H:%M:%SZ}"


def near(level, step):
    return round(level + 0.5 + 0.45 * math.sin(step / 3 + level), 3)


def as_csv(rows):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def levels_of(printed):
    found = defaultdict(set)
    for sample in json_lines(printed):
        for name, value in sample.get("inputs", {}).items():
            if value is not None:
                found[sample["device"], name].add(int(value))
    return sorted(map(sorted, found.values()))


def run(*args, text=None):
    return subprocess.run([TIDEMILL, *args], input=text, capture_output=True, text=True, timeout=PATIENCE)


@pytest.fixture
def init(tmp_path):
    """Gives the model, what was said, and the levels of each series that it reads."""

    def call(text, *flags):
        (tmp_path / "data").write_text(text)
        done = run("init", tmp_path / "data", *flags)
        if done.returncode:
            return None, done.stderr, None
        (tmp_path / "c.toml").write_text(done.stdout)
        read = tidemill("decode", "data", "--config", "c.toml", cwd=tmp_path).stdout
        return tomllib.loads(done.stdout)["models"]["sensors"], done.stderr, levels_of(read)

    return call
