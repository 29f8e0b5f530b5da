"""A PostgreSQL server of one's own on loopback, for tests and benchmarks."""

import json
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, Self


def program(name: str) -> str:
    versions = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), key=lambda path: float(path.parts[-3]))
    return str(versions[-1]) if versions else name


class Postgres:
    """It trusts every role but `guarded`, which needs TLS and a password. `settings` are of postgresql.conf."""

    def __init__(self, *settings: str) -> None:
        self.folder, self.settings = Path(tempfile.mkdtemp()), list(settings)
        self.process: subprocess.Popen[bytes] | None = None
        self.account: dict[str, Any] = {}
        if os.geteuid() == 0:  # as which it refuses to run
            nobody = pwd.getpwnam("nobody")
            self.account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        self.give(self.folder)
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        make = [program("initdb"), "--no-sync", "--auth=trust", "--username=postgres", "-E", "UTF8", "--locale=C.UTF-8"]
        subprocess.run([*make, "data"], cwd=self.folder, check=True, stdout=subprocess.DEVNULL, **self.account)
        rules = [
            "hostssl all guarded 127.0.0.1/32 scram-sha-256",
            "host all guarded 127.0.0.1/32 reject",
            "host all all 127.0.0.1/32 trust",
        ]
        (self.folder / "data/pg_hba.conf").write_text("\n".join(rules) + "\n")

    def give(self, path: Path) -> None:
        if self.account:
            os.chown(path, self.account["user"], self.account["group"])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        shutil.rmtree(self.folder)

    def start(self) -> None:
        if self.process:
            return
        settings = [f"port={self.port}", "listen_addresses=127.0.0.1", "unix_socket_directories=", *self.settings]
        command = [program("postgres"), "-D", "data", *(f"--{each}" for each in settings)]
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, stderr=log, **self.account)
        deadline = time.monotonic() + 60
        while subprocess.run([program("pg_isready"), "-q", "-d", self.url()], check=False).returncode != 0:
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError((self.folder / "log").read_text())
            time.sleep(0.02)

    def stop(self) -> None:
        """It cuts its clients off."""
        if self.process:
            self.process.send_signal(signal.SIGINT)
            self.process.wait()
            self.process = None

    def url(self, user: str = "postgres") -> str:
        return f"postgresql://{user}@127.0.0.1:{self.port}/postgres"

    def psql(self, user: str = "postgres") -> list[str]:
        return [program("psql"), "-XqAt", "-v", "ON_ERROR_STOP=1", f"{self.url(user)}?client_encoding=UTF8"]

    def run(self, sql: str, user: str = "postgres") -> str:
        done = subprocess.run(self.psql(user), input=sql, capture_output=True, text=True, timeout=60, check=False)
        if done.returncode != 0:
            raise RuntimeError(f"{sql}\n{done.stderr}")
        return done.stdout

    def rows(self, query: str, user: str = "postgres") -> Any:
        """Each as a dict, with times in UTC."""
        return json.loads(self.run(f"SET timezone = UTC; SELECT coalesce(json_agg(q), '[]') FROM ({query}) q", user))

    def count(self, table: str) -> int:
        return int(self.run(f"SELECT count(*) FROM tidemill.{table}"))

    def sink(self, more: str = "", name: str = "db", user: str = "postgres") -> str:
        return f'[sinks.{name}]\ntype = "postgres"\nurl = "{self.url(user)}"\n{more}\n'
