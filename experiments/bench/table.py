"""The one table that all benchmarks add to."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil


@dataclass
class Baseline:
    name: str
    value: float


@dataclass
class Row:
    figure: str
    unit: str
    median: float
    slowest: float
    p99: float | None  # only from 100 samples up, since with fewer it is the slowest
    samples: int
    baseline: Baseline | None
    ratio: float | None
    target: float | None
    curve: str = ""  # the line of a plot that this is a point of
    x: float = 0
    shown: bool = True

    def on(self, curve: str, x: float) -> "Row":
        self.curve, self.x = curve, x
        return self

    def tail(self) -> str:
        if self.p99 is not None:
            return f"{number(self.slowest)} (p99 {number(self.p99)})"
        return number(self.slowest) if self.samples > 1 else ""

    def cells(self) -> list[str]:
        verdict = ""
        if self.target is not None and self.ratio is not None:
            verdict = f"≤ {self.target:g}, {'met' if self.ratio <= self.target else 'missed'}"
        return [
            self.figure,
            f"{number(self.median)} {self.unit}".strip(),
            self.tail(),
            f"{self.baseline.name}, {number(self.baseline.value)}" if self.baseline else "",
            "" if self.ratio is None else f"{self.ratio:.2f}",
            verdict,
        ]


def number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def row(
    figure: str,
    samples: Sequence[float],
    baseline: Baseline | None = None,
    target: float | None = None,
    unit: str = "ms",
) -> Row:
    """`target` is the highest acceptable ratio of the median to the baseline."""
    median = statistics.median(samples)
    p99 = sorted(samples)[ceil(0.99 * len(samples)) - 1] if len(samples) >= 100 else None
    return Row(
        figure,
        unit,
        median,
        max(samples),
        p99,
        len(samples),
        baseline,
        median / baseline.value if baseline else None,
        target,
    )


def markdown(rows: Sequence[Row]) -> str:
    lines = [
        ["Figure", "Median", "Slowest", "Baseline", "Ratio", "Target"],
        *(row.cells() for row in rows if row.shown),
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
