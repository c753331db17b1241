"""A PostgreSQL server with its default durability, on a Unix socket alone."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import processes
from bench import Bench, Failure


def start(bench: Bench) -> str:
    """Returns the URL of an empty database, which lasts until the row ends."""
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: int(path.parent.name))
    if not found:
        raise Failure("PostgreSQL is not installed; tests/install installs it")
    folder = Path(bench.stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-postgres-")))
    as_owner: list[str] = []
    # It refuses to run as root.
    if os.geteuid() == 0:
        shutil.chown(folder, "nobody")
        as_owner = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
    data = folder / "data"
    initdb: processes.Command = [*as_owner, found[-1] / "initdb", "-D", data, "-U", "postgres", "--auth=trust"]
    subprocess.run([*map(str, initdb), "--encoding=UTF8", "--no-sync"], cwd=folder, capture_output=True, check=True)
    serve: processes.Command = [*as_owner, found[-1] / "postgres", "-D", data, "-h", "", "-k", folder]
    server = bench.stack.enter_context(processes.started(serve, folder))

    def is_ready() -> bool:
        return subprocess.run([found[-1] / "pg_isready", "-qh", folder], check=False).returncode == 0

    processes.wait_until(server, "PostgreSQL listened", is_ready, step=0.05)
    return f"postgres://postgres@localhost/postgres?host={folder}"
