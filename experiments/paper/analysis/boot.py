"""The monitor's share of a boot, and the kernel's."""

from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from paper import published
from paper.analysis.charts import margins, stacks
from paper.findings import Findings, Ratio, Table
from paper.plan import Plan
from paper.samples import Boot, column, load, where
from paper.stats import mean, ratio

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MONITORS = {"lkvm": "lkvm", "qemu": "QEMU microvm"}
KERNELS = {"kernel": "the chosen kernel", "debian": "Debian's kernel"}
PARTS = {
    "monitor_ms": "monitor's set-up",
    "early_ms": "firmware, decompression, early kernel",
    "kernel_ms": "kernel, by its own clock",
}


def _groups(boots: list[Boot]) -> dict[str, list[Boot]]:
    return {
        f"{KERNELS[kernel]}, {MONITORS[monitor]}": where(boots, monitor=monitor, kernel=kernel)
        for kernel in KERNELS
        for monitor in MONITORS
    }


def findings(folder: Path, plan: Plan) -> Findings:
    boots = load(folder, Boot)
    found = Findings(
        "Boot time, by monitor and kernel",
        f"The chosen kernel ({plan.origins['kernel']}) and Debian's cloud kernel each boot "
        f"{plan.profile.boot_runs} times under each monitor, with one vCPU and the same image. The paper's "
        f"boots took {published.BOOT_MS[0]} to {published.BOOT_MS[1]} ms.",
        "The monitors run on the emulated CPU too, and each exit to them is dear. That weighs most on QEMU, "
        "with its many libraries and its firmware.",
    )

    def total(monitor: str, kernel: str) -> list[float]:
        return column(where(boots, monitor=monitor, kernel=kernel), "total_ms")

    for monitor, name in MONITORS.items():
        estimate = ratio(total(monitor, "debian"), total(monitor, "kernel"))
        found.ratios.append(Ratio(f"Debian's kernel / the chosen kernel, under {name}", estimate))
    for kernel, name in KERNELS.items():
        estimate = ratio(total("qemu", kernel), total("lkvm", kernel))
        found.ratios.append(Ratio(f"QEMU microvm / lkvm, with {name}", estimate))
    for monitor, name in MONITORS.items():
        rows = where(boots, monitor=monitor, kernel="kernel")
        share = fmean(column(rows, "monitor_ms")) / fmean(column(rows, "total_ms"))
        found.remarks.append(
            f"Under {name}, {share:.0%} of the chosen kernel's boot is the monitor's set-up, so the time is "
            f"mostly {'the monitor' if share > 0.5 else 'the guest'}'s."
        )
    cells = [
        [name, *(str(mean(column(rows, part))) for part in (*PARTS, "total_ms"))]
        for name, rows in _groups(boots).items()
    ]
    found.tables = [Table("Mean times, ms [95% CI]", ["Boot", *PARTS.values(), "to user space"], cells)]
    return found


def plot(folder: Path, figure: "Figure") -> None:
    groups = _groups(load(folder, Boot))
    figure.set_size_inches(11, 4)
    axes = figure.subplots()
    parts = {label: [fmean(column(rows, part)) for rows in groups.values()] for part, label in PARTS.items()}
    stacks(axes, "Time to user space, ms", list(groups), parts)
    totals = [mean(column(rows, "total_ms")) for rows in groups.values()]
    axes.errorbar([each.value for each in totals], range(len(totals)), xerr=margins(totals), fmt="k|")
    axes.set_xlim(0, 1.05 * max(each.interval[1] if each.interval else each.value for each in totals))
