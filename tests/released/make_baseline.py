"""Records what a release offers, which later builds must keep. Run it once for each release, and never to mend a test.

Usage: TIDEMILL=ITS_EXECUTABLE .venv-test/bin/python tests/released/make_baseline.py ITS_CHECKOUT
"""

import re
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))

from executable_names import flags, keys
from metric_names import metrics
from python_names import python_names

BASELINE = Path(__file__).resolve().parent / "baseline"


def possible_keys(checkout: Path) -> set[str]:
    """The executable cannot list its keys, so it is asked about each word that the manual or the commands quote."""
    files = [*checkout.glob("docs/**/*.md"), *checkout.glob("server/app/**/*.cc")]
    return {word for file in files for word in re.findall(r'[`".]([a-z][a-z0-9_]*)[`"]', file.read_text())}


def main(checkout: Path) -> None:
    BASELINE.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        for name, lines in {
            "flags": flags(),
            "keys": keys(Path(folder), possible_keys(checkout)),
            "metrics": metrics(Path(folder)),
            "python": python_names(checkout),
        }.items():
            (BASELINE / f"{name}.txt").write_text("\n".join(sorted(set(lines))) + "\n")
    # For `buf breaking`: the descriptors of proto/, which python_names has had compiled.
    shutil.copyfile(checkout / "client/python/src/tidemill/api.binpb", BASELINE / "api.binpb")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve())
