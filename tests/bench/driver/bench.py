"""What every row works with: its options, its folder, and interleaved rounds."""

import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

SOURCES = Path(__file__).resolve().parent.parent
REPOSITORY = SOURCES.parent.parent
PEERS = REPOSITORY / "target/bench"

Side = TypeVar("Side")
Sample = TypeVar("Sample")


class Failure(Exception):
    """The row has no figure."""


@dataclass(frozen=True)
class Options:
    rows: list[str]
    quick: bool
    rounds: int
    seconds: float
    soak: float
    running: list[int]
    idle: list[int]
    hosts: list[Path]
    programs: Path
    is_built: bool


@dataclass(frozen=True)
class Build:
    """One modhost under test."""

    name: str
    host: Path
    mod: Path
    embed: Path


@dataclass(frozen=True)
class Bench:
    options: Options
    builds: list[Build]
    scratch: Path
    # Ends the row's processes.
    stack: ExitStack

    @property
    def has_peers(self) -> bool:
        return not self.options.quick

    @property
    def warm_up(self) -> float:
        """Seconds that are not counted, before each measurement."""
        return self.options.seconds / 4

    def program(self, name: str) -> Path:
        return self.options.programs / f"bench-{name}"

    def folder(self, name: str) -> Path:
        return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.scratch))

    def rounds(self, sides: Mapping[Side, Callable[[], Sample]], warms: bool = True) -> dict[Side, list[Sample]]:
        """Each round starts one side later, so that none always goes first. A round before them warms up."""
        order = list(sides)
        if warms and not self.options.quick:
            for side in order:
                sides[side]()
        samples: dict[Side, list[Sample]] = {side: [] for side in order}
        for _ in range(self.options.rounds):
            for side in order:
                samples[side].append(sides[side]())
            order.append(order.pop(0))
        return samples


def note(text: str) -> None:
    print(f"bench: {text}", file=sys.stderr, flush=True)
