"""The rows that compare a host of many mods with a host of one. Each round starts each host afresh."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import hosts
import load
import processes
from bench import Bench, Build, Failure, note
from report import Line, at_least, at_most

INSTALLS_AT_ONCE = 8
# A thousand mods that start together share the cores.
TIMEOUTS = {"activateMs": hosts.PATIENCE * 1000, "holdMs": hosts.PATIENCE * 1000}
# How much more each further mod may cost than at the size before, for growth to count as linear.
LINEAR = at_most(1.25)


@dataclass(frozen=True)
class Sample:
    start: float
    pss: float
    host_rss: float
    rate: float
    processes: int


def running(bench: Bench) -> list[Line]:
    return measure(bench, bench.options.running, are_idle=False)


def idle(bench: Bench) -> list[Line]:
    """The mod whose route is measured is among them, and is the only one that runs."""
    return measure(bench, bench.options.idle, are_idle=True)


def measure(bench: Bench, sizes: list[int], are_idle: bool) -> list[Line]:
    sizes = [1, *sizes]
    sides = {
        (build, size): partial(sample, bench, build, fill(bench, build, size, are_idle), size, are_idle)
        for build in bench.builds
        for size in sizes
    }
    results = bench.rounds(sides, warms=False)
    return [line for b in bench.builds for line in table(b.name, {size: results[b, size] for size in sizes}, are_idle)]


def others(size: int) -> list[str]:
    return [f"mod-{nth}" for nth in range(1, size)]


def fill(bench: Bench, build: Build, size: int, are_idle: bool) -> Path:
    folder, start = bench.folder("modhost"), time.monotonic()
    with hosts.serving(build, folder) as served:

        def install(name: str) -> None:
            if are_idle:
                # Ten thousand copies of a program that does not run would only fill the disk.
                fields = {"command": [str(build.mod)], "timeouts": TIMEOUTS | {"idleMs": 1}}
                served.install(hosts.package(bench, name, fields))
            else:
                # A copy each, since different mods share no pages.
                served.install(hosts.package(bench, name, {"timeouts": TIMEOUTS}, build.mod))

        served.install(hosts.package(bench, hosts.MOD, {"timeouts": TIMEOUTS}, build.mod))
        pool = ThreadPoolExecutor(INSTALLS_AT_ONCE)
        try:
            for nth, _ in enumerate(pool.map(install, others(size)), 2):
                if nth % 500 == 0 or nth == size:
                    note(f"installed {nth} of {size} mods in {time.monotonic() - start:.1f} s")
        finally:
            pool.shutdown(cancel_futures=True)
    return folder


def sample(bench: Bench, build: Build, folder: Path, size: int, are_idle: bool) -> Sample:
    awake = [hosts.MOD, *([] if are_idle else others(size))]
    start = time.perf_counter()
    with hosts.serving(build, folder) as served:
        with served.connect() as connection:
            for name in awake:
                served.ask_on(connection, f"/api/mods/{name}/pid")
        elapsed = time.perf_counter() - start
        time.sleep(bench.options.seconds / 2)
        pids = served.pids()
        pss, host_rss = processes.megabytes(pids, "Pss"), processes.megabytes(pids[:1], "Rss")
        rate = load.run(bench, served.routes).rate
        # Last, since so long a list takes memory of its own.
        states = [mod["state"] for mod in served.ask("/api/v1/mods")["mods"]]
        if (states.count("running"), states.count("idle")) != (len(awake), size - len(awake)):
            raise Failure(f"the states of {size} mods are {dict(Counter(states))}")
        return Sample(elapsed * 1e3, pss, host_rss, rate, len(pids))


def table(name: str, results: dict[int, list[Sample]], are_idle: bool) -> list[Line]:
    def each(size: int, field: str) -> list[float]:
        return [getattr(one, field) for one in results[size]]

    def further(size: int, field: str) -> list[float]:
        return [(many - median(each(1, field))) / (size - 1) for many in each(size, field)]

    lines = []
    for before, size in zip([0, *results], results):
        subject = f"{name}, {size:,} {'mods' if size > 1 else 'mod'}"
        for field, measure in (("start", "ms until every running mod has answered"), ("pss", "PSS in MB, in all")):
            lines.append(Line(measure, subject, each(size, field)))
            if before > 1:
                ours, theirs = further(size, field), further(before, field)
                lines.append(Line("… for each further mod", subject, ours, f"{before:,} mods", theirs, LINEAR))
        lines.append(Line("RSS in MB of the host", subject, each(size, "host_rss")))
        counts = each(size, "processes")
        if size == 1:
            lines.append(Line("Processes", subject, counts))
            continue
        lines.append(
            Line("Processes", subject, counts, "1 mod", each(1, "processes"), at_most(1) if are_idle else None)
        )
        lines.append(Line("Requests a second", subject, each(size, "rate"), "1 mod", each(1, "rate"), at_least(0.9)))
    return lines
