"""The table. A figure is the median of the rounds, with their range; a ratio is taken within each round."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from bench import Bench

HEAD = "| Row | Measure | Of | Figure | Beside | Its figure | Ratio | Target | Met |\n" + "|---" * 9 + "|"

Samples = Sequence[float]


@dataclass(frozen=True)
class Target:
    """Bounds the ratio, or the figure where there is nothing beside it."""

    bound: float
    is_floor: bool

    def is_met(self, value: float) -> bool:
        return value >= self.bound if self.is_floor else value <= self.bound


def at_least(bound: float) -> Target:
    return Target(bound, is_floor=True)


def at_most(bound: float) -> Target:
    return Target(bound, is_floor=False)


@dataclass(frozen=True)
class Line:
    measure: str
    subject: str
    ours: Samples
    beside: str = ""
    theirs: Samples = ()
    target: Target | None = None

    def render(self, row: str, judges: bool) -> str:
        ratios = [ours / theirs for ours, theirs in zip(self.ours, self.theirs) if theirs > 0]
        judged = ratios if self.beside else self.ours
        goal = verdict = ""
        if self.target and judges:
            goal = f"{'≥' if self.target.is_floor else '≤'} {self.target.bound:g}{'×' if self.beside else ''}"
            # A cost of nothing, or less, is noise.
            if min([*self.ours, *self.theirs]) <= 0:
                verdict = "too noisy"
            else:
                verdict = "yes" if self.target.is_met(median(judged)) else "**no**"
        ours, theirs = spread(self.ours), spread(self.theirs)
        return cells(row, self.measure, self.subject, ours, self.beside, theirs, spread(ratios, "×"), goal, verdict)


def compare(
    bench: Bench,
    measure: str,
    samples: Mapping[str, Samples],
    peers: Mapping[str, Target | None],
    alone: Target | None = None,
) -> list[Line]:
    """Each build beside each peer that ran, and each later build beside the first."""
    lines = []
    first = bench.builds[0].name
    for name in (build.name for build in bench.builds):
        beside = [Line(measure, name, samples[name], p, samples[p], peers[p]) for p in peers if p in samples]
        if alone or not beside:
            lines.append(Line(measure, name, samples[name], target=alone))
        lines += beside
        if name != first:
            lines.append(Line(measure, name, samples[name], first, samples[first]))
    return lines


def against_fastest(samples: Mapping[str, Samples], peers: Sequence[str], target: Target) -> dict[str, Target | None]:
    fastest = max(peers, key=lambda peer: median(samples.get(peer, [0])))
    return {peer: target if peer == fastest else None for peer in peers}


def failure(row: str) -> str:
    return cells(row, "**failed**", *[""] * 7)


def cells(*texts: str) -> str:
    return f"| {' | '.join(texts)} |"


def spread(samples: Samples, unit: str = "") -> str:
    if not samples:
        return ""
    least, most = number(min(samples)), number(max(samples))
    return number(median(samples)) + unit + ("" if least == most else f" ({least}–{most})")


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
