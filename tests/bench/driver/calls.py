"""The rows that measure the speed of calls."""

import json
from collections.abc import Mapping, Sequence
from functools import partial

import hosts
import load
import peers
import processes
from bench import Bench, Build
from load import IN_FLIGHT, Endpoint
from report import Line, Target, against_fastest, at_least, at_most, compare

AXUM, NGINX, NODE = "axum in one process", "nginx → axum", "Node → forked child"
RUST_PROXY = "mcp-proxy, crates.io"
MEGABYTE = 1_000_000


def route(bench: Bench) -> list[Line]:
    sides = ours(bench)
    if bench.has_peers:
        sides |= {AXUM: peers.axum(bench), NGINX: peers.nginx(bench), NODE: peers.node(bench)[0]}
    for at in sides.values():
        load.run(bench, at)
    results = bench.rounds({name: partial(load.as_browser, bench, at) for name, at in sides.items()})
    targets = {AXUM: at_least(0.7), NGINX: at_least(1.25), NODE: None}
    return [
        *compare(bench, f"Requests a second, {IN_FLIGHT} connections", rates(results), targets),
        *compare(bench, "µs of CPU for each", costs(results), {AXUM: None, NGINX: at_most(0.75), NODE: None}),
    ]


def latency(bench: Bench) -> list[Line]:
    sides = ours_and_nginx(bench)
    results = bench.rounds({name: partial(load.as_browser, bench, at, 1) for name, at in sides.items()})
    lines = []
    for percentile in ("p50", "p99"):
        samples = {name: [getattr(one, percentile) for one in own] for name, own in results.items()}
        lines += compare(bench, f"{percentile} in µs, one connection", samples, {NGINX: at_most(1)})
    return lines


def body(bench: Bench) -> list[Line]:
    sides = ours_and_nginx(bench)
    size, connections = MEGABYTE // (10 if bench.options.quick else 1), 8
    lines = []
    for kind, path, target in (("raw", "/raw", at_least(0.9)), ("json", "/echo", at_least(0.75))):
        runs = {name: partial(load.run, bench, at, path, {kind: size}, connections) for name, at in sides.items()}
        measure = f"Echoes a second of {size / MEGABYTE:g} MB, {kind}, {connections} connections"
        results = bench.rounds(runs)
        lines += compare(bench, measure, rates(results), {NGINX: target})
        lines += compare(bench, "µs of CPU for each", costs(results), {NGINX: None})
    return lines


def call(bench: Bench) -> list[Line]:
    return from_application(bench, "Calls", bench.builds, {}, at_least(4))


def point(bench: Bench) -> list[Line]:
    fields = {"extends": {"echo": {}}, "command": ["env", "EXTENDS=1", "./server"]}
    return from_application(bench, "Runs of a point", bench.builds[:1], fields, at_least(3))


def from_application(
    bench: Bench, what: str, builds: Sequence[Build], fields: Mapping[str, object], target: Target
) -> list[Line]:
    def rate(command: processes.Command) -> float:
        seconds = bench.options.seconds
        words = [*command, IN_FLIGHT, bench.warm_up, seconds]
        return float(processes.output(words, bench.folder("call"), 2 * seconds + load.PATIENCE))

    def embedded(build: Build) -> float:
        root = bench.folder("root")
        calls = rate([build.embed, root, hosts.package(bench, hosts.MOD, fields, build.mod)])
        gaps: processes.Command = [build.host, "--root", root, "--json", "audit", "--action", "audit.gap"]
        hosts.require_whole_trail(json.loads(processes.output(gaps, bench.folder("audit"), load.PATIENCE)))
        return calls

    protocols = {"go-plugin, net/rpc": "netrpc", "go-plugin, gRPC": "grpc"}
    sides = {build.name: partial(embedded, build) for build in builds}
    if bench.has_peers:
        sides |= {name: partial(rate, [peers.GO_PLUGIN, protocol]) for name, protocol in protocols.items()}
    samples = bench.rounds(sides, warms=False)
    targets = against_fastest(samples, list(protocols), target)
    return compare(bench, f"{what} a second, {IN_FLIGHT} in flight", samples, targets)


def mcp(bench: Bench) -> list[Line]:
    def gateway(at: Endpoint, tool: str, path: str = "/mcp") -> partial[load.Result]:
        return partial(load.run, bench, at, path, {"mcp": tool})

    proxies = {"mcp-proxy, npm": peers.npm_proxy, "mcp-proxy, PyPI": peers.pypi_proxy}
    served = {build.name: hosts.with_mod(bench, build) for build in bench.builds}
    sides = {name: gateway(host.add_mcp_server(bench), "stdio__echo") for name, host in served.items()}
    if bench.has_peers:
        sides |= {name: gateway(start(bench), "echo") for name, start in proxies.items()}
        sides[RUST_PROXY] = gateway(peers.rust_proxy(bench), "stdio__echo", "/")
    results = bench.rounds(sides)
    for host in served.values():
        host.check_audit()
    targets = {RUST_PROXY: at_least(1.3), **dict.fromkeys(proxies)}
    return [
        *compare(bench, f"`tools/call` a second, {IN_FLIGHT} sessions", rates(results), targets),
        *compare(bench, "µs of CPU for each", costs(results), {RUST_PROXY: None}),
    ]


def ours(bench: Bench) -> dict[str, Endpoint]:
    return {build.name: hosts.with_mod(bench, build).routes for build in bench.builds}


def ours_and_nginx(bench: Bench) -> dict[str, Endpoint]:
    return ours(bench) | ({NGINX: peers.nginx(bench)} if bench.has_peers else {})


def rates(results: Mapping[str, list[load.Result]]) -> dict[str, list[float]]:
    return {name: [one.rate for one in own] for name, own in results.items()}


def costs(results: Mapping[str, list[load.Result]]) -> dict[str, list[float]]:
    return {name: [one.cpu for one in own] for name, own in results.items()}
