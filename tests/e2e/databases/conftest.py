import shutil
import subprocess

import pytest
from postgres_rig import Postgres


@pytest.fixture(scope="session")
def postgres_server():
    with Postgres("fsync=off", "ssl=on") as server:
        make = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -addext subjectAltName=IP:127.0.0.1"
        )
        for name in ("server", "stranger"):
            files = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.crt"]
            subprocess.run(make.split() + files, cwd=server.folder, check=True, capture_output=True)
        for name in ("server.key", "server.crt"):
            server.give(shutil.copy(server.folder / name, server.folder / "data"))
        yield server


@pytest.fixture
def postgres(postgres_server):
    """Running, and with no schema `tidemill`."""
    postgres_server.start()
    postgres_server.run("DROP SCHEMA IF EXISTS tidemill CASCADE")
    return postgres_server
