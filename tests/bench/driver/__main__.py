"""Measures modhost beside its peers on loopback, and prints a Markdown table."""

import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from http.client import HTTPException
from pathlib import Path

import calls
import footprint
import machine
import neighbour
import report
import scale
import setup
import storage
import web
from bench import Bench, Failure, note

# Each row, and the peers that it needs installed.
ROWS: dict[str, tuple[Callable[[Bench], list[report.Line]], list[str]]] = {
    "route": (calls.route, ["nginx", "wrk"]),
    "latency": (calls.latency, ["nginx", "wrk"]),
    "call": (calls.call, ["go"]),
    "point": (calls.point, ["go"]),
    "mcp": (calls.mcp, ["crate", "npm", "pypi"]),
    "body": (calls.body, ["nginx"]),
    "upload": (web.upload, ["nginx"]),
    "sockets": (web.sockets, []),
    "transaction": (storage.transaction, []),
    "listing": (storage.listing, []),
    "kill": (footprint.kill, []),
    "neighbour": (neighbour.beside_abuses, []),
    "memory": (footprint.memory, []),
    "scale": (scale.running, []),
    "idle": (scale.idle, []),
    "soak": (footprint.soak, []),
}


def main() -> int:
    options = setup.parse(list(ROWS))
    peers = [] if options.quick else sorted({peer for row in options.rows for peer in ROWS[row][1]})
    builds = setup.prepare(options, peers)
    print(machine.describe(options, builds, peers), report.HEAD, sep="\n\n", flush=True)
    failed = []
    for row in options.rows:
        start = time.monotonic()
        # The stack unwinds first, so that no process outlives its folder.
        with tempfile.TemporaryDirectory(prefix="bench-") as scratch, ExitStack() as stack:
            try:
                lines = ROWS[row][0](Bench(options, builds, Path(scratch), stack))
                print(*(line.render(row, judges=not options.quick) for line in lines), sep="\n", flush=True)
            except (Failure, OSError, HTTPException, subprocess.SubprocessError) as error:
                failed.append(row)
                print(report.failure(row), flush=True)
                note(f"{row}: {error}")
                for log in sorted(Path(scratch).glob("*/log")):
                    for line in log.read_text(errors="replace").splitlines()[-8:]:
                        note(f"  {log.parent.name}: {line}")
        note(f"{row} took {time.monotonic() - start:.1f} s")
    if failed:
        note(f"failed: {', '.join(failed)}")
    return 1 if failed else 0


def interrupt(number: int, _frame: object) -> None:
    # A second signal must not cut the cleaning up short.
    for each in STOPS:
        signal.signal(each, signal.SIG_IGN)
    sys.exit(128 + number)


STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

if __name__ == "__main__":
    for stop in STOPS:
        # So that `nohup` works.
        if signal.getsignal(stop) != signal.SIG_IGN:
            signal.signal(stop, interrupt)
    try:
        sys.exit(main())
    except (OSError, subprocess.SubprocessError) as problem:
        sys.exit(f"bench: {problem}")
