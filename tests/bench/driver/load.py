"""Runs the clients: bench-load, which checks every answer, and wrk, which is faster than any side."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass

import processes
from bench import PEERS, SOURCES, Bench, Failure

Work = Mapping[str, int | str]
SMALL: Work = {"json": 100}
IN_FLIGHT = 64
# Beyond a load's own length. The client gives up sooner.
PATIENCE = 180
WRK = PEERS / "wrk/usr/bin/wrk"
# What Chrome sends with a page's `fetch`, besides the host, the token and the body's type and length.
BROWSER = {
    "Accept": "*/*",
    "Accept-Encoding": "gzip, deflate, br, zstd",
    "Accept-Language": "en-GB,en-US;q=0.9,en;q=0.8",
    "Connection": "keep-alive",
    "Origin": "http://127.0.0.1:{port}",
    "Referer": "http://127.0.0.1:{port}/projects/17/board",
    "Sec-Fetch-Dest": "empty",
    "Sec-Fetch-Mode": "cors",
    "Sec-Fetch-Site": "same-origin",
    "User-Agent": "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
    "sec-ch-ua": '"Chromium";v="140", "Not=A?Brand";v="24", "Google Chrome";v="140"',
    "sec-ch-ua-mobile": "?0",
    "sec-ch-ua-platform": '"Linux"',
}


@dataclass(frozen=True)
class Endpoint:
    port: int
    # These and their descendants are all that serves it.
    children: tuple[processes.Child, ...]
    prefix: str = ""
    # Peers ignore it, but have as much to read.
    token: str = "x" * 64


@dataclass(frozen=True)
class Result:
    rate: float
    p50: float
    p99: float
    longest: float
    # Microseconds of CPU time for each call, in all of the side's processes.
    cpu: float


def command(bench: Bench, at: Endpoint, path: str, work: Work, connections: int, seconds: float) -> processes.Command:
    place = {"port": at.port, "path": at.prefix + path, "token": at.token}
    plan = {"work": work, "connections": connections, "warm_up": bench.warm_up, "seconds": seconds}
    return [bench.program("load"), json.dumps(place | plan)]


def run(bench: Bench, at: Endpoint, path: str = "/echo", work: Work = SMALL, connections: int = IN_FLIGHT) -> Result:
    totals, cpu = measure(bench, at, command(bench, at, path, work, connections, bench.options.seconds))
    return Result(totals["rate"], totals["p50"], totals["p99"], totals["longest"], cpu)


def as_browser(bench: Bench, at: Endpoint, connections: int = IN_FLIGHT) -> Result:
    """Echoes 100 bytes of JSON with wrk, which sees only each answer's status and length."""
    if not bench.has_peers:
        return run(bench, at, connections=connections)
    body = bench.scratch / "body.json"
    body.write_text(json.dumps({"text": "x" * 89}, separators=(",", ":")))
    headers = {name: value.format(port=at.port) for name, value in BROWSER.items()}
    headers |= {"Authorization": f"Bearer {at.token}", "Content-Type": "application/json"}
    totals, cpu = measure(
        bench,
        at,
        [
            *("env", f"LD_LIBRARY_PATH={':'.join(map(str, PEERS.glob('wrk/usr/lib/*-linux-gnu')))}", WRK),
            *("--threads=1", f"--connections={connections}", f"--duration={math.ceil(bench.options.seconds)}s"),
            *(f"--header={name}: {value}" for name, value in headers.items()),
            *("--script", SOURCES / "peers/wrk.lua", f"http://127.0.0.1:{at.port}{at.prefix}/echo", "--", body),
        ],
    )
    if totals["errors"] or totals["bytes"] < totals["calls"] * body.stat().st_size:
        raise Failure(f"wrk got wrong answers: {totals}")
    return Result(totals["calls"] / totals["micros"] * 1e6, totals["p50"], totals["p99"], totals["longest"], cpu)


def measure(bench: Bench, at: Endpoint, words: processes.Command) -> tuple[dict[str, float], float]:
    """The totals on the client's last line, and the side's CPU time for each call."""
    pids = [pid for child in at.children for pid in processes.family(child)]
    before = processes.cpu_seconds(pids)
    printed = processes.output(words, bench.folder("load"), 2 * bench.options.seconds + PATIENCE)
    totals: dict[str, float] = json.loads(printed.splitlines()[-1])
    return totals, (processes.cpu_seconds(pids) - before) / totals["calls"] * 1e6
