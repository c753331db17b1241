"""The versions and the hardware that the figures belong to."""

import os
import platform
import re
import subprocess
from pathlib import Path

from bench import PEERS, REPOSITORY, Build, Options
from peers import NGINX

DEBIAN = {"wrk": ["wrk"], "go": ["golang-go", "golang-github-hashicorp-go-plugin-dev", "golang-google-grpc-dev"]}


def describe(options: Options, builds: list[Build], peers: list[str]) -> str:
    if options.quick:
        return "A check that modhost's side runs. The figures mean nothing."
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    gigabytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9
    axum = re.search(r'name = "axum"\nversion = "(.*)"', (REPOSITORY / "Cargo.lock").read_text())
    tools = [printed("rustc", "--version"), f"axum {axum[1] if axum else '?'}", f"Node {printed('node', '--version')}"]
    facts = [
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, shared with the load",
        f"{gigabytes:.0f} GB; Linux {platform.release()}; load average {os.getloadavg()[0]:.1f} at the start",
        f"Commit {printed('git', 'describe', '--always', '--dirty')}; {'; '.join(tools)}",
        *(f"{build.name}: {printed(build.host, '--version')}, {shown(build)}" for build in builds),
        *(version(peer) for peer in peers),
        f"{options.rounds} interleaved rounds of {options.seconds:g} s. Figures are medians (least–most)",
        "Ratios are taken within each round. A MB is 1,000,000 bytes",
    ]
    return "\n".join(f"- {fact}" for fact in facts)


def shown(build: Build) -> str:
    return ", ".join(f"`{os.path.relpath(path)}`" for path in (build.host, build.mod, build.embed))


def version(peer: str) -> str:
    if peer in DEBIAN:
        unpacked = (PEERS / peer / "packages").read_text().split()
        names = ", ".join(entry.replace("=", " ") for entry in unpacked if entry.partition("=")[0] in DEBIAN[peer])
        return f"From apt: {names}" + (" (these are old)" if peer == "go" else "")
    if peer == "nginx":
        said = subprocess.run([NGINX, "-v"], capture_output=True, text=True, check=True).stderr
        return said.strip().removeprefix("nginx version: ")
    pins = (PEERS / peer / "installed").read_text().removeprefix(str(PEERS / peer)).strip()
    if peer == "pypi":
        return f"From PyPI: {pins}, on {printed(PEERS / 'pypi/bin/python', '-V')}"
    return f"From {'npm' if peer == 'npm' else 'crates.io'}: {pins}"


def printed(*command: str | Path) -> str:
    try:
        return subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"
