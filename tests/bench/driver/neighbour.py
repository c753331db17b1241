"""The row that measures a healthy mod beside each abuse. A call of that mod that fails, fails the row."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from threading import Event

import hosts
import load
import processes
from abuses import ABUSES, BAD, HUNG_HOOK, Scene
from bench import Bench, Build, Failure
from report import Line, at_most

CONNECTIONS = 8
LEAST_ROUNDS = 5
# What docs/limits.md derives from the default limits for one mod and the MCP gateway, leaving out connections.
MEMORY_MB = 3930
MEMORY_CAP_MB = 4000


def beside_abuses(bench: Bench) -> list[Line]:
    lines = []
    for build in bench.builds:
        for name in ABUSES:
            with ExitStack() as stack:
                worst_p99, peak = endure(replace(bench, stack=stack), build, name)
            subject = f"{build.name}: {name}"
            lines.append(
                Line("p99 in ms of a healthy mod, in its worst round", subject, [worst_p99], target=at_most(100))
            )
            lines.append(Line("Peak RSS in MB of the host", subject, [peak], target=at_most(MEMORY_MB)))
    return lines


def endure(bench: Bench, build: Build, name: str) -> tuple[float, float]:
    host = hosts.with_mod(bench, build)
    gateway = host.add_mcp_server(bench)
    scene = Scene(bench, host, host.ask("/api/v1/agents", {"id": BAD})["token"], bench.stack)
    scene.install(hooks=name == HUNG_HOOK)
    host.ask(f"/api/v1/agents/{BAD}/grant", {"mod": BAD})
    measure = partial(load.run, bench, host.routes, connections=CONNECTIONS)
    if name == HUNG_HOOK:
        measure = partial(load.run, bench, gateway, "/mcp", {"mcp": "stdio__echo"}, CONNECTIONS)
        # The first calls wait for the hook's own deadline.
        measure()
    rounds: list[float] = []
    has_ended = Event()
    with ThreadPoolExecutor(2) as pool:
        pool.submit(processes.kill_past, host.child, MEMORY_CAP_MB, has_ended)
        abuse = pool.submit(ABUSES[name], scene)
        try:
            while not abuse.done() or len(rounds) < (1 if bench.options.quick else LEAST_ROUNDS):
                rounds.append(measure().p99 / 1000)
        finally:
            has_ended.set()
        abuse.result()
    if host.child.poll() is not None:
        raise Failure(f"the host has ended beside: {name}")
    return max(rounds), processes.peak_megabytes(host.child.pid)
