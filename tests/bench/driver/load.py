"""Runs bench-load, the one client of every side."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

import processes
from bench import Bench

Work = Mapping[str, int | str]
SMALL: Work = {"json": 100}
IN_FLIGHT = 64
# Beyond a load's own length. The client gives up sooner.
PATIENCE = 180


@dataclass(frozen=True)
class Endpoint:
    port: int
    prefix: str = ""
    # Peers ignore it, but have as much to read.
    token: str = "x" * 64


@dataclass(frozen=True)
class Result:
    rate: float
    p50: float
    p99: float
    longest: float


def command(bench: Bench, at: Endpoint, path: str, work: Work, connections: int, seconds: float) -> processes.Command:
    place = {"port": at.port, "path": at.prefix + path, "token": at.token}
    plan = {"work": work, "connections": connections, "warm_up": bench.warm_up, "seconds": seconds}
    return [bench.program("load"), json.dumps(place | plan)]


def run(bench: Bench, at: Endpoint, path: str = "/echo", work: Work = SMALL, connections: int = IN_FLIGHT) -> Result:
    seconds = bench.options.seconds
    words = command(bench, at, path, work, connections, seconds)
    return Result(**json.loads(processes.output(words, bench.folder("load"), 2 * seconds + PATIENCE)))
