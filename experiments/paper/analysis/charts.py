"""What the plots share."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from paper.stats import Estimate, number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PAPER = "the paper"
COLOURS = {"huge pages": "#0072b2", "4 KiB pages": "#e69f00", PAPER: "#888888"}
SHADES = ("#0072b2", "#56b4e9", "#009e73", "#d55e00", "#e69f00", "#bbbbbb")


def margins(estimates: Sequence[Estimate]) -> list[list[float]]:
    """The intervals as matplotlib takes them: the distances below, and those above."""
    ends = [each.interval or (each.value, each.value) for each in estimates]
    pairs = list(zip(estimates, ends, strict=True))
    return [[each.value - low for each, (low, _) in pairs], [high - each.value for each, (_, high) in pairs]]


def bars(axes: "Axes", title: str, groups: Sequence[str], series: Mapping[str, Sequence[Estimate]]) -> None:
    width = 0.8 / len(series)
    for index, (label, estimates) in enumerate(series.items()):
        places = [group + width * (index + 0.5) - 0.4 for group in range(len(estimates))]
        values = [each.value for each in estimates]
        drawn = axes.bar(places, values, width, yerr=margins(estimates), label=label, color=COLOURS[label])
        axes.bar_label(drawn, [number(value) for value in values], fontsize=7, padding=2)
    axes.set_xticks(range(len(groups)), groups)
    axes.set_title(title)
    axes.margins(y=0.25)
    axes.set_ylim(bottom=0)
    axes.legend(ncols=len(series), fontsize=8, loc="upper center")


def stacks(axes: "Axes", title: str, groups: Sequence[str], parts: Mapping[str, Sequence[float]]) -> None:
    left = [0.0] * len(groups)
    for (label, values), colour in zip(parts.items(), SHADES, strict=False):
        axes.barh(groups, values, left=left, label=label, color=colour)
        left = [start + value for start, value in zip(left, values, strict=True)]
    axes.invert_yaxis()
    axes.set_xlim(0, max(left) * 1.05)
    axes.set_title(title)
    axes.legend(ncols=3, fontsize=8, loc="upper center", bbox_to_anchor=(0.5, -0.1))
