"""The parts of a report's section, which the page and the terminal both show."""

from dataclasses import dataclass, field
from typing import NamedTuple

from paper.stats import Estimate

PAGE_LABELS = {"huge": "huge pages", "4k": "4 KiB pages"}


class Ratio(NamedTuple):
    name: str
    ours: Estimate
    paper: float | None = None
    at_most: float | None = None

    def missed(self) -> bool:
        return self.at_most is not None and self.ours.value > self.at_most

    def verdict(self) -> str:
        if self.at_most is None:
            return ""
        low, high = self.ours.interval or (self.ours.value, self.ours.value)
        doubt = ", within the noise" if low <= self.at_most < high else ""
        return f"at most {self.at_most:.2f}: {'MISSED' if self.missed() else 'met'}{doubt}"


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


@dataclass
class Findings:
    title: str
    method: str
    emulation: str  # how an emulated CPU shapes the results
    ratios: list[Ratio] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)

    def summary(self) -> Table:
        rows = [
            [each.name, str(each.ours), "" if each.paper is None else f"{each.paper:.3g}", each.verdict()]
            for each in self.ratios
        ]
        return Table("Ratios", ["Ratio", "Ours [95% CI]", "Paper", "Target"], rows)
