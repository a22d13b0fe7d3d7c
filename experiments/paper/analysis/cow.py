"""Copy on write."""

from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from paper import published
from paper.analysis.charts import bars
from paper.findings import PAGE_LABELS, Findings, Ratio, Table
from paper.plan import Plan
from paper.samples import Write, column, distinct, load, where
from paper.stats import mean, number, ratio

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CASES = {"control": "no fork", "first": "clone, first pass", "second": "clone, second pass"}


def findings(folder: Path, plan: Plan) -> Findings:
    writes, profile = load(folder, Write), plan.profile
    found = Findings(
        "Copy on write",
        f"The guest writes b = {profile.cow_bytes} random bytes to each of p = {profile.cow_pages} pages. It "
        f"is forked n = {profile.cow_forks} times, and each clone writes them again, twice. The control is n "
        "passes in the same guest before any fork. The paper had b = 128 and n = 100.",
        "A nested page fault runs the host kernel's fault path on the emulated CPU, which slows it far more "
        "than the guest's loop. The first pass's ratio is higher than hardware would give.",
    )
    table = Table("One pass, mean [95% CI]", ["Pages", "Case", "Time, ms", "Host page faults"], [])
    for pages in distinct(writes, "pages"):
        label = PAGE_LABELS[pages]
        times = {case: column(where(writes, pages=pages, case=case), "write_ms") for case in CASES}
        for case, name in CASES.items():
            faults = column(where(writes, pages=pages, case=case), "host_faults")
            table.rows.append([label, name, str(mean(times[case])), str(mean(faults))])
        for case, paper in ("first", published.COW_RATIO), ("second", None):
            found.ratios.append(
                Ratio(f"{CASES[case]} / no fork, {label}", ratio(times[case], times["control"]), paper)
            )
        extra_us = (fmean(times["first"]) - fmean(times["control"])) * 1000 / profile.cow_pages
        found.remarks.append(
            f"With {label}, a clone's first write to a page costs {number(extra_us)} µs more."
        )
    found.remarks.append(
        "The first pass's ratio also depends on what random bytes cost to make. Ours come from xorshift and "
        "cost almost nothing, so the time for each page is the figure to carry to other workloads."
    )
    found.tables = [table]
    return found


def plot(folder: Path, figure: "Figure") -> None:
    writes = load(folder, Write)
    figure.set_size_inches(11, 4)
    panels = ("Time of a pass, ms", "write_ms"), ("Host page faults in a pass", "host_faults")
    for axes, (title, name) in zip(figure.subplots(1, 2), panels, strict=True):
        series = {
            PAGE_LABELS[pages]: [mean(column(where(writes, pages=pages, case=case), name)) for case in CASES]
            for pages in distinct(writes, "pages")
        }
        bars(axes, title, list(CASES.values()), series)
