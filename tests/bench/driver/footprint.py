"""The rows that measure what a process costs: its restart, and its memory at rest and under long load."""

import json
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from http.client import HTTPConnection
from itertools import product
from statistics import median

import hosts
import load
import peers
import processes
from bench import Bench, Build, Failure, note
from report import Line, at_most, compare

PID = f"/api/mods/{hosts.MOD}/pid"
KINDS = {"Rss": "RSS", "Pss": "PSS", "Anonymous": "Anonymous memory"}
Weights = dict[tuple[str, str], float]


def kill(bench: Bench) -> list[Line]:
    times = 2 if bench.options.quick else 20

    def recover(served: hosts.Host) -> float:
        samples = []
        with served.connect() as connection:
            pid = served.ask_on(connection, PID)
            for _ in range(times):
                with served.mod_process(pid).killer() as strike:
                    time.sleep(0.02)
                    start, dead = time.perf_counter(), pid
                    strike()
                    while pid == dead:
                        pid = served.ask_on(connection, PID)
                    samples.append((time.perf_counter() - start) * 1e3)
        return median(samples)

    def spawn(build: Build) -> float:
        folder = bench.folder("spawn")
        return float(processes.output([bench.program("spawn"), build.mod, folder, times], folder, 60))

    # So that each kill is the first in its window, which restarts at once. Later ones back off on purpose.
    fields = {"restart": {"windowMs": 1}}
    sides = {build.name: partial(recover, hosts.with_mod(bench, build, fields)) for build in bench.builds}
    # It speaks the protocol, so a quick run checks it too.
    bare = "A bare spawn and handshake"
    sides[bare] = partial(spawn, bench.builds[0])
    return compare(bench, "ms from `kill -9` to an answer", bench.rounds(sides), {bare: at_most(3)})


def memory(bench: Bench) -> list[Line]:
    mod, warden, used_mod = "a mod", "its warden", "a mod after load"
    idle, keeper, used_host = "the idle host, with one mod", "its keeper", "the host after load"
    embedded = "an idle application with the minimal features and one mod"

    def weigh(parts: dict[str, int]) -> Weights:
        time.sleep(bench.options.seconds / 2)
        return {(part, kind): processes.megabytes([pid], kind) for part, pid in parts.items() for kind in KINDS}

    # Only one side is alive at a time, or PSS would be shared among them.
    def ours(build: Build) -> Weights:
        folder = bench.folder("modhost")
        with hosts.serving(build, folder) as served:
            served.install(hosts.package(bench, hosts.MOD, {}, build.mod))
        with hosts.serving(build, folder) as served:
            own = served.mod_process(served.ask(PID))
            parents = {warden: own.parent, keeper: served.parent_of(own.parent)}
            at_rest = weigh({mod: own.pid, idle: served.child.pid, **parents})
            load.run(bench, served.routes)
            weights = at_rest | weigh({used_mod: own.pid, used_host: served.child.pid})
        with processes.started([build.embed, folder / "root"], folder) as child:
            processes.wait_until(child, "the application called its mod", (folder / "idle").exists)
            return weights | weigh({embedded: child.pid})

    def forked() -> Weights:
        with ExitStack() as stack:
            at, parent = peers.node(replace(bench, stack=stack))
            # Once it has answered, it has finished starting.
            with closing(HTTPConnection("127.0.0.1", at.port, timeout=60)) as connection:
                connection.request("POST", "/echo", b"{}")
                if connection.getresponse().read() != b"{}":
                    raise Failure("Node gave a wrong answer")
            child = processes.descendants(parent)[0].pid
            at_rest = weigh({mod: child})
            load.run(bench, at)
            return at_rest | weigh({used_mod: child})

    node = "A forked Node child"
    sides = {build.name: partial(ours, build) for build in bench.builds}
    results = bench.rounds(sides | ({node: partial(forked)} if bench.has_peers else {}), warms=False)
    targets = {(mod, "Rss"): at_most(4), (idle, "Rss"): at_most(25), (embedded, "Rss"): at_most(12)}
    lines = []
    for key in product((mod, used_mod, warden, idle, used_host, keeper, embedded), KINDS):
        samples = {name: [one[key] for one in own] for name, own in results.items() if key in own[0]}
        lines += compare(bench, f"{KINDS[key[1]]} in MB of {key[0]}", samples, {node: None}, targets.get(key))
    return lines


def soak(bench: Bench) -> list[Line]:
    lines = []
    for build in bench.builds:
        with ExitStack() as stack:
            lines += soak_one(replace(bench, stack=stack), build)
    return lines


def soak_one(bench: Bench, build: Build) -> list[Line]:
    served = hosts.with_mod(bench, build)
    gateway = served.add_mcp_server(bench)
    seconds, count = bench.options.soak, 10 if bench.options.quick else 100
    mix: dict[str, tuple[load.Endpoint, str, load.Work, int]] = {
        "small JSON": (served.routes, "/echo", load.SMALL, 32),
        "64 kB raw": (served.routes, "/raw", {"raw": 64_000}, 2),
        "MCP": (gateway, "/mcp", {"mcp": "stdio__echo"}, 16),
    }
    commands = {name: load.command(bench, *plan, seconds) for name, plan in mix.items()}
    loads = {
        name: bench.stack.enter_context(processes.started(command, bench.folder("load"), captures=True))
        for name, command in commands.items()
    }
    pids = served.pids()
    parts = {"the host": pids[:1], "its other processes": pids[1:]}
    series: dict[str, list[float]] = {part: [] for part in parts}
    start = time.monotonic()
    for nth in range(1, count + 1):
        time.sleep(max(0, start + seconds * nth / count - time.monotonic()))
        if any(child.poll() for child in loads.values()):
            raise Failure("a load got a wrong answer")
        for part, own in parts.items():
            series[part].append(processes.megabytes(own, "Rss"))
        if nth % 10 == 0:
            note(f"soak: {series['the host'][-1]:.1f} MB in the host after {time.monotonic() - start:.0f} s")
    lines = []
    for name, child in loads.items():
        rate = json.loads(processes.result_of(child, load.PATIENCE))["rate"]
        lines.append(Line(f"Calls a second, {name}", build.name, [rate]))
    served.check_audit()
    # The first fifth is left out: buffers and caches fill in it.
    fifth = count // 5
    for part, samples in series.items():
        late, early = samples[-fifth:], samples[fifth : 2 * fifth]
        measure = f"RSS in MB of {part}, last fifth of {seconds:g} s"
        lines.append(Line(measure, build.name, late, "The second fifth", early, at_most(1.05)))
    return lines
