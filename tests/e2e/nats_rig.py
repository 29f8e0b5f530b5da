"""One NATS server on loopback, for tests that need a cluster to exist but do not break it."""

import os
import shutil
import subprocess
from contextlib import contextmanager

from rig import listening, wait_for

NATS_SERVER = os.environ.get("NATS_SERVER") or shutil.which("nats-server") or "/usr/sbin/nats-server"


@contextmanager
def nats_server(folder, port, shared, more=""):
    """`shared` is what `tidemill nats-config` printed."""
    (folder / "shared.conf").write_text(shared)
    own = f'listen: "127.0.0.1:{port}"\nserver_name: only\njetstream {{ store_dir: "{folder}/jetstream" }}\n'
    (folder / "nats.conf").write_text(f"{own}{more}\ninclude shared.conf\n")
    command = [NATS_SERVER, "-c", folder / "nats.conf"]
    with subprocess.Popen(command) as process:
        try:
            wait_for(lambda: process.poll() is not None or listening(port), "NATS")
            assert process.poll() is None
            yield
        finally:
            process.kill()
