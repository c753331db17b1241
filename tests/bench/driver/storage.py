"""The rows that measure mods' storage."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

import hosts
import load
import peers
import postgres
from bench import Bench, Build
from calls import rates
from load import IN_FLIGHT, Endpoint
from report import Line, at_least, at_most

OWN_SQLITE = "axum with its own SQLite"
# The most keys of one write.
BATCH = 10_000


def transaction(bench: Bench) -> list[Line]:
    lines = []
    for build in bench.builds:
        sides = {name: host.routes for name, host in on_each_database(bench, build).items()}
        peer = {OWN_SQLITE: peers.axum_with_sqlite(bench)} if bench.has_peers else {}
        for keys, what in ((IN_FLIGHT, "a key each"), (1, "one key")):
            runs = {
                name: partial(load.run, bench, at, "/count", {"count": keys}) for name, at in (sides | peer).items()
            }
            samples = rates(bench.rounds(runs))
            measure = f"Transactions a second, {IN_FLIGHT} connections, {what}"
            for nth, name in enumerate(sides):
                target = at_least(1) if keys > 1 and nth == 0 else None
                lines.append(Line(measure, name, samples[name], "".join(peer), samples.get(OWN_SQLITE, ()), target))
    return lines


def listing(bench: Bench) -> list[Line]:
    few, many = (200, 400) if bench.options.quick else (10_000, 1_000_000)
    lines = []
    for build in bench.builds:
        for name, host in on_each_database(bench, build).items():
            host.install(hosts.package(bench, "large", {}, build.mod))
            sides = {few: host.routes, many: Endpoint(host.port, (host.child,), "/api/mods/large", host.token)}
            for items, at in sides.items():
                for first in range(0, items, BATCH):
                    host.ask(f"{at.prefix}/fill", {"first": first, "count": min(BATCH, items)})
            runs = {items: partial(load.run, bench, at, "/list", {"list": items}, 1) for items, at in sides.items()}
            p50 = {items: [one.p50 for one in own] for items, own in bench.rounds(runs).items()}
            lines.append(Line(f"µs to list 100 keys of {many:,}", name, p50[many], f"of {few:,}", p50[few], at_most(2)))
            lines += beside_a_writer(bench, name, host, partial(host.ask, "/api/mods/large/fill"), min(BATCH, many))
    return lines


def beside_a_writer(bench: Bench, name: str, host: hosts.Host, fill: Callable[[object], int], keys: int) -> list[Line]:
    """What others wait while one mod makes the largest writes that it may, on four connections."""

    def operator() -> load.Result:
        took: list[float] = []
        end = time.monotonic() + bench.options.seconds
        while (start := time.monotonic()) < end or not took:
            host.ask("/api/v1/emit", {"name": "bench.tick", "payload": {}})
            took.append((time.monotonic() - start) * 1e6)
        took.sort()
        return load.Result(len(took) / bench.options.seconds, median(took), took[len(took) * 99 // 100], took[-1], 0)

    sides: dict[str, Callable[[], load.Result]] = {
        "another mod's route": partial(load.run, bench, host.routes, "/echo", load.SMALL, 1),
        "another mod's transaction": partial(load.run, bench, host.routes, "/count", {"count": 1}, 1),
        "an operator's change": operator,
    }
    alone = bench.rounds(sides)
    is_over = threading.Event()

    def write(first: int) -> None:
        while not is_over.is_set():
            fill({"first": first, "count": keys})

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, nth * keys) for nth in range(4)]
        try:
            beside = bench.rounds(sides)
        finally:
            is_over.set()
        for writer in writers:
            writer.result()
    lines = []
    for what in sides:
        for figure in ("p50", "longest"):
            ours, theirs = ([getattr(one, figure) / 1000 for one in own[what]] for own in (beside, alone))
            lines.append(Line(f"ms for {what} beside a heavy writer, {figure}", name, ours, "alone", theirs))
    return lines


def on_each_database(bench: Bench, build: Build) -> dict[str, hosts.Host]:
    found = {f"{build.name}, SQLite": hosts.with_mod(bench, build)}
    if bench.has_peers:
        config = f'database_url = "{postgres.start(bench)}"\n'
        found[f"{build.name}, PostgreSQL"] = hosts.with_mod(bench, build, {"dataFolder": "per-host"}, config)
    return found
