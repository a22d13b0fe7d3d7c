"""Cold start against clone."""

from pathlib import Path
from statistics import fmean, median
from typing import TYPE_CHECKING

from paper import published
from paper.analysis.charts import COLOURS, PAPER, margins
from paper.findings import PAGE_LABELS, Findings, Ratio, Table
from paper.plan import Plan
from paper.samples import Clone, Cold, column, distinct, load, where
from paper.stats import mean, number, percentile, ratio

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _spread(samples: list[float]) -> str:
    p99 = f" (p99 {number(percentile(samples, 99))})" if len(samples) >= 100 else ""
    return f"{number(median(samples))} / {number(max(samples))}{p99}"


def findings(folder: Path, plan: Plan) -> Findings:
    colds, clones = load(folder, Cold), load(folder, Clone)
    found = Findings(
        "Cold start against clone",
        f"At each size, {plan.profile.start_boots} guests boot and run a job. The last fills its RAM and is "
        f"cloned {plan.profile.start_clones} times, with no pool, and each clone runs a job of its own.",
        "Booting, creating a VM and every page fault are emulated, each slower by a factor of its own. "
        "Compare how the times grow with RAM and between page sizes, not the milliseconds.",
    )
    header = ["Guest", "Cold: user space", "Cold: first result", "Start", "First exit", "First result"]
    means = Table("Mean times, ms [95% CI]", [*header, "Paper: boot", "Paper: fork"], [])
    spreads = Table("Median / slowest, ms", header, [])
    parts = Table(
        "Where a clone's time goes (means)",
        ["Guest", "Filled", "Pause, ms", "fork(2), ms", "Rest of start, ms", "Job, ms", "Host page faults"],
        [],
    )
    for pages in distinct(clones, "pages"):
        for size in distinct(clones, "memory_mib"):
            cold, warm = (
                where(colds, pages=pages, memory_mib=size),
                where(clones, pages=pages, memory_mib=size),
            )
            name, fork_ms = f"{size} MiB, {PAGE_LABELS[pages]}", published.FORK_MS.get(size)
            times = [column(cold, "user_space_ms"), column(cold, "first_result_ms")]
            times += [column(warm, each) for each in ("start_ms", "first_exit_ms", "first_result_ms")]
            boot, cold_result, start, _, result = times
            paper = ["{} to {}".format(*published.BOOT_MS), str(fork_ms)] if fork_ms else ["", ""]
            means.rows.append([name, *(str(mean(each)) for each in times), *paper])
            spreads.rows.append([name, *map(_spread, times)])
            pause, fork, faults = (
                fmean(column(warm, each)) for each in ("pause_ms", "fork_ms", "host_faults")
            )
            values = pause, fork, fmean(start) - fork, fmean(result) - fmean(start), faults
            parts.rows.append([name, f"{warm[0].filled:.0%}", *map(number, values)])
            theirs = fork_ms / fmean(published.BOOT_MS) if fork_ms else None
            found.ratios.append(Ratio(f"start / cold boot, {name}", ratio(start, boot), theirs))
            found.ratios.append(Ratio(f"first result, clone / cold, {name}", ratio(result, cold_result)))
    found.tables = [means, spreads, parts]
    found.remarks = ["The paper's ratios are to the middle of its range of boot times."]
    return found


def plot(folder: Path, figure: "Figure") -> None:
    colds, clones = load(folder, Cold), load(folder, Clone)
    sizes = distinct(clones, "memory_mib")
    figure.set_size_inches(11, 5)
    left, right = figure.subplots(1, 2, sharey=True)
    panels = (
        (left, "Boot to user space, and a clone's start", "user_space_ms", "start_ms"),
        (right, "First result", "first_result_ms", "first_result_ms"),
    )
    for axes, title, cold_field, clone_field in panels:
        for pages in distinct(clones, "pages"):
            label = PAGE_LABELS[pages]
            cold = [mean(column(where(colds, pages=pages, memory_mib=size), cold_field)) for size in sizes]
            warm = [mean(column(where(clones, pages=pages, memory_mib=size), clone_field)) for size in sizes]
            for kind, style, estimates in ("cold", "s--", cold), ("clone", "o-", warm):
                values, name = [each.value for each in estimates], f"{kind}, {label}"
                axes.errorbar(sizes, values, margins(estimates), fmt=style, color=COLOURS[label], label=name)
        axes.set(title=title, xlabel="RAM, MiB", yscale="log")
        axes.set_xscale("log", base=2)
        ticks = sorted({*sizes, *(published.FORK_MS if axes is left else ())})
        axes.set_xticks(ticks, list(map(str, ticks)), fontsize=8)
        axes.grid(alpha=0.3)
    theirs = list(published.FORK_MS)
    left.fill_between(theirs, *published.BOOT_MS, color=COLOURS[PAPER], alpha=0.5, label="the paper's boot")
    left.plot(theirs, list(published.FORK_MS.values()), "o-", color=COLOURS[PAPER], label="the paper's fork")
    left.set_ylabel("ms")
    figure.legend(*left.get_legend_handles_labels(), loc="outside lower center", ncols=3)
