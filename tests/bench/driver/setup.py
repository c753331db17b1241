"""The command line, and what must be built and installed for it."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from bench import REPOSITORY, SOURCES, Build, Options


def parse(rows: list[str]) -> Options:
    parser = argparse.ArgumentParser(
        prog="tests/bench/run",
        description="Measures modhost beside its peers. A wrong answer fails it; a missed target does not.",
    )
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help=f"{', '.join(rows)}; all by default")
    add("--rounds", type=int, metavar="N", help="7 by default")
    add("--seconds", type=float, metavar="S", help="for each side in a round; 1 by default")
    add("--soak", type=float, metavar="S", help="the length of soak; 600 by default")
    add("--mods", type=counts, metavar="N,N", help="the sizes of scale (10,100,1000) and idle (1000,10000)")
    add("--quick", action="store_true", help="only checks that modhost's side runs, on a debug build")
    add(
        "--modhost",
        type=Path,
        action="append",
        metavar="PATH",
        help="measures this binary, with the bench-mod and bench-embed beside it, if any; repeat it to compare",
    )
    add("--built", type=Path, metavar="DIR", help="builds nothing, and takes the programs from here")
    given = parser.parse_intermixed_args()
    if unknown := set(given.rows) - set(rows):
        parser.error(f"no row is named {', '.join(sorted(unknown))}")
    if any(number is not None and number <= 0 for number in (given.rounds, given.seconds, given.soak)):
        parser.error("--rounds, --seconds and --soak must be above 0")
    quick = given.quick
    target = REPOSITORY / os.environ.get("CARGO_TARGET_DIR", "target")
    return Options(
        rows=given.rows or rows,
        quick=quick,
        rounds=given.rounds or (1 if quick else 7),
        seconds=given.seconds or (0.1 if quick else 1),
        soak=given.soak or (0.5 if quick else 600),
        running=given.mods or ([2] if quick else [10, 100, 1000]),
        idle=given.mods or ([3] if quick else [1000, 10_000]),
        hosts=[path.resolve() for path in given.modhost or []],
        programs=(given.built or target / ("debug" if quick else "production")).resolve(),
        is_built=given.built is not None,
    )


def counts(text: str) -> list[int]:
    numbers = sorted({int(part) for part in text.split(",")})
    if numbers[0] < 2:
        raise argparse.ArgumentTypeError("the least is 2")
    return numbers


def prepare(options: Options, peers: list[str]) -> list[Build]:
    # The user's own configuration must not reach the hosts, and above all not their database.
    for name in [name for name in os.environ if name.startswith(("MODHOST_", "MCP_PROXY"))]:
        del os.environ[name]
    subprocess.run([SOURCES / "install", *peers], stdout=sys.stderr, check=True)
    if not options.is_built:
        cargo = ["cargo", "build", "--locked"]
        if options.quick:
            # Naming packages would change the dependencies' features, and build them again.
            subprocess.run([*cargo, "--workspace"], cwd=REPOSITORY, check=True)
        else:
            # Built apart, so that the application has only the minimal features.
            for package in ["modhost-bench", *([] if options.hosts else ["modhost"])]:
                subprocess.run([*cargo, "--profile=production", "--package", package], cwd=REPOSITORY, check=True)

    def beside(host: Path, name: str) -> Path:
        return host.with_name(name) if host.with_name(name).exists() else options.programs / name

    hosts = options.hosts or [options.programs / "modhost"]
    names = [f"modhost #{nth + 1}" for nth in range(len(hosts))] if len(hosts) > 1 else ["modhost"]
    return [
        Build(name, host, beside(host, "bench-mod"), beside(host, "bench-embed")) for name, host in zip(names, hosts)
    ]
