import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[1] / "e2e"))

from cluster_rig import Nats, Workers


def pytest_configure(config):
    config.addinivalue_line("markers", "cluster: runs against three NATS servers")


@pytest.fixture(scope="session")
def nats(tmp_path_factory):
    with ExitStack() as running:
        yield Nats(running, tmp_path_factory.mktemp("nats"))


@pytest.fixture
def workers(nats, tmp_path):
    """Sets models up in NATS, and gives what starts their workers. At the end of the test those must stop cleanly."""
    with ExitStack() as running:
        yield lambda models, **keys: Workers(running, nats, tmp_path, models, **keys)
