"""Draws the plots, writes the page and prints the figures, for each experiment that has results."""

from collections.abc import Iterator
from pathlib import Path

from matplotlib.figure import Figure

from paper import page, published, samples
from paper.analysis import boot, cow, pillow, start
from paper.findings import Table
from paper.plan import Plan, UsageError

ANALYSES = {"start": start, "cow": cow, "boot": boot, "pillow": pillow}


def _sections(folder: Path) -> Iterator[page.Section]:
    for name, analysis in ANALYSES.items():
        if not (record := samples.load_record(folder, name)):
            continue
        try:
            plan = Plan.from_fields(record["plan"])
            found = analysis.findings(folder, plan)
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise UsageError(
                f"the results of {name} in {folder} are incomplete ({error!r}); run it again"
            ) from error
        figure, picture = Figure(layout="constrained"), folder / f"{name}.png"
        analysis.plot(folder, figure)
        figure.suptitle(f"{found.title}: {record['host']['backend']}", fontweight="bold")
        figure.savefig(picture, dpi=110)
        yield page.Section(name, record["host"], plan, found, picture.read_bytes())


def _print(table: Table) -> None:
    rows = [table.header, *table.rows]
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    for row in rows:
        print("  " + "  ".join(map(str.ljust, row, widths)).rstrip())


def report(folder: Path) -> None:
    if not (sections := list(_sections(folder))):
        raise UsageError(f"{folder} has no results; run make experiments")
    (folder / "report.html").write_text(page.render(sections), errors="replace")
    for section in sections:
        found = section.findings
        print(f"\n{found.title} ({section.setting()})")
        _print(found.summary())
        print("".join(f"  {remark}\n" for remark in found.remarks), end="")
        if any(each.missed() for each in found.ratios):
            for table in found.tables:
                print(f"\n  {table.title}")
                _print(table)
    print(f"\nThe paper is {published.CREDIT}.\nThe report is {folder / 'report.html'}.")
