"""Means and their ratios, with 95% confidence intervals from Student's t distribution."""

import functools
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

CONFIDENCE = 0.95


def number(value: float) -> str:
    """Three significant digits, or all of the whole part."""
    places = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:,.{min(max(places, 0), 4)}f}"


class Estimate(NamedTuple):
    value: float
    interval: tuple[float, float] | None  # one sample gives none

    def __str__(self) -> str:
        if not self.interval:
            return number(self.value)
        return f"{number(self.value)} [{number(self.interval[0])}, {number(self.interval[1])}]"


@functools.cache
def t_quantile(freedom: int) -> float:
    """With t = sqrt(freedom) tan(angle), the density is in proportion to cos(angle) ** (freedom - 1)."""
    steps = 20_000
    step = math.pi / 2 / steps
    weights = [math.cos((index + 0.5) * step) ** (freedom - 1) for index in range(steps)]
    left, index = CONFIDENCE * sum(weights), 0
    while left > weights[index]:
        left -= weights[index]
        index += 1
    return math.sqrt(freedom) * math.tan((index + left / weights[index]) * step)


def _variance_of_mean(samples: Sequence[float]) -> float:
    return statistics.variance(samples) / len(samples)


def mean(samples: Sequence[float]) -> Estimate:
    """The samples are times or sizes, so the interval stops at 0."""
    value = statistics.fmean(samples)
    if len(samples) < 2:
        return Estimate(value, None)
    margin = t_quantile(len(samples) - 1) * math.sqrt(_variance_of_mean(samples))
    return Estimate(value, (max(value - margin, 0), value + margin))


def ratio(samples: Sequence[float], baseline: Sequence[float]) -> Estimate:
    """The ratio of two means. Its interval is Welch's, on the logarithm."""
    groups = samples, baseline
    value = statistics.fmean(samples) / statistics.fmean(baseline)
    if min(map(len, groups)) < 2:
        return Estimate(value, None)
    parts = [_variance_of_mean(group) / statistics.fmean(group) ** 2 for group in groups]
    if not any(parts):
        return Estimate(value, (value, value))
    freedom = sum(parts) ** 2 / sum(part**2 / (len(g) - 1) for part, g in zip(parts, groups, strict=True))
    factor = math.exp(t_quantile(int(freedom + 1e-9)) * math.sqrt(sum(parts)))
    return Estimate(value, (value / factor, value * factor))


def percentile(samples: Sequence[float], percent: int) -> float:
    """By nearest rank, so the 99th of under 100 samples is the largest."""
    return sorted(samples)[math.ceil(len(samples) * percent / 100) - 1]
