"""The report as one HTML page, with its plots inside it."""

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

from paper import published
from paper.findings import Findings, Table
from paper.host import EMULATED
from paper.plan import Plan
from paper.samples import files_of

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 3rem }
img { max-width: 100% }
table { border-collapse: collapse; margin: 1.5rem 0; font-variant-numeric: tabular-nums }
caption { text-align: left; font-weight: 600 }
th, td { border-bottom: 1px solid #ccc; padding: .2rem .7rem; text-align: left }
.emulated { background: #fff4d6; padding: .6rem 1rem }
"""


@dataclass(frozen=True)
class Section:
    experiment: str
    host: dict[str, Any]
    plan: Plan
    findings: Findings
    png: bytes

    def setting(self) -> str:
        return f"{self.host['backend']}, {self.host['cpus']} CPUs, profile {self.plan.profile_name}"


def _tag(name: str, text: object) -> str:
    return f"<{name}>{escape(str(text))}</{name}>"


def _table(table: Table) -> str:
    rows = ["".join(_tag("th", cell) for cell in table.header)]
    rows += ["".join(_tag("td", cell) for cell in row) for row in table.rows]
    return (
        f"<table>{_tag('caption', table.title)}" + "".join(f"<tr>{row}</tr>\n" for row in rows) + "</table>"
    )


def _section(section: Section) -> Iterator[str]:
    found = section.findings
    yield _tag("h2", found.title)
    yield _tag("p", f"{found.method} Measured on {section.setting()}.")
    if section.host["backend"] == EMULATED:
        yield f'<p class="emulated"><b>Shaped by emulation.</b> {escape(found.emulation)}</p>'
    picture = base64.b64encode(section.png).decode()
    yield f'<img alt="Plot: {escape(found.title)}" src="data:image/png;base64,{picture}">'
    yield _table(found.summary())
    yield from (_tag("p", remark) for remark in found.remarks)
    yield from map(_table, found.tables)
    facts = [[name, str(value)] for name, value in (section.host | section.plan.origins).items()]
    record = _table(Table("", ["Item", "Value"], facts))
    yield f"<details><summary>Host and inputs</summary>{record}</details>"
    names = *files_of(section.experiment), f"{section.experiment}.json"
    yield "<p>Raw data: " + ", ".join(f'<a href="{name}">{name}</a>' for name in names) + "</p>"


def render(sections: Sequence[Section]) -> str:
    title = "The HyperFork paper's experiments"
    lines = [
        '<!DOCTYPE html>\n<html lang="en"><meta charset="utf-8">',
        f"{_tag('title', title)}<style>{STYLE}</style>{_tag('h1', title)}",
        _tag(
            "p",
            f"The paper's figures are from {published.CREDIT}. Each ratio of ours is between means from one "
            "run. Brackets and error bars are 95% confidence intervals; a single sample has none.",
        ),
        *(line for section in sections for line in _section(section)),
    ]
    return "\n".join(lines) + "\n</html>\n"
