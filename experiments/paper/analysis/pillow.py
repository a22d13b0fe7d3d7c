"""Image processing."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING

from paper import published
from paper.analysis.charts import PAPER, bars, stacks
from paper.findings import PAGE_LABELS, Findings, Ratio, Table
from paper.plan import FORK_POINTS, Plan
from paper.samples import Batch, Step, Suite, column, distinct, load, where
from paper.stats import Estimate, mean, number, ratio

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CPU_TARGET = 0.70
BENCHMARK_TARGET = 1.05
CPU_PARTS = ("source", "launch", "set-up", "first pass", "later passes", "exit and helpers")


@dataclass(frozen=True)
class Series:
    """The samples of one fork point with one kind of page."""

    batches: list[Batch]
    steps: list[Step]

    def cpu(self) -> list[float]:
        return column(self.batches, "cpu_s")

    def memory(self) -> list[float]:
        return column(self.batches, "memory_mib")

    def benchmark(self) -> list[float]:
        """For each guest, the timed cases of all its passes."""
        totals: dict[tuple[int, int], float] = defaultdict(float)
        for row in self.steps:
            totals[row.round, row.guest] += row.benchmark_ms
        return list(totals.values())

    def setup(self) -> list[Step]:
        return where(self.steps, step="setup")

    def first(self) -> list[Step]:
        return where(self.steps, pass_number=1)

    def later(self) -> list[Step]:
        return [row for row in self.steps if row.pass_number > 1]

    def cpu_parts(self) -> list[float]:
        """The seconds of each of CPU_PARTS in the mean round."""
        groups = where(self.steps, step="launch"), self.setup(), self.first(), self.later()
        parts = [fmean(column(self.batches, "source_cpu_s"))]
        parts += [sum(column(rows, "cpu_s")) / len(self.batches) for rows in groups]
        return [*parts, fmean(self.cpu()) - sum(parts)]


def _load(folder: Path) -> dict[str, dict[str, Series]]:
    batches, steps = load(folder, Batch), load(folder, Step)
    return {
        pages: {
            point: Series(
                where(batches, pages=pages, fork_point=point), where(steps, pages=pages, fork_point=point)
            )
            for point in FORK_POINTS
        }
        for pages in distinct(batches, "pages")
    }


def _ratios(label: str, series: dict[str, Series], targeted: bool) -> list[Ratio]:
    measures = (
        ("cumulative CPU", Series.cpu, published.PILLOW_CPU_S, CPU_TARGET),
        ("benchmark time", Series.benchmark, published.PILLOW_BENCHMARK_MS, BENCHMARK_TARGET),
        ("peak memory", Series.memory, None, None),
    )
    return [
        Ratio(
            f"{name}, forked {FORK_POINTS[point]} / cold, {label}",
            ratio(samples(series[point]), samples(series["never"])),
            paper[point] / paper["never"] if paper else None,
            target if targeted and (point == "imports" or samples is Series.benchmark) else None,
        )
        for name, samples, paper, target in measures
        for point in list(FORK_POINTS)[1:]
    ]


def _remarks(label: str, series: dict[str, Series]) -> list[str]:
    cold, clone = series["never"], series["imports"]

    def extra(rows: Callable[[Series], list[Step]], name: str) -> str:
        difference = fmean(column(rows(clone), name)) - fmean(column(rows(cold), name))
        return f"{difference:+,.0f}"

    share = sum(cold.benchmark()) / 1000 / sum(cold.cpu())
    theirs = (
        published.PILLOW_BENCHMARK_MS["never"]
        / 1000
        * published.PILLOW_GUESTS
        / published.PILLOW_CPU_S["never"]
    )
    return [
        f"With {label}, a clone forked after the imports differs from a cold guest by "
        f"{extra(Series.first, 'benchmark_ms')} ms and {extra(Series.first, 'host_faults')} host page faults "
        f"in its first pass, and by {extra(Series.later, 'benchmark_ms')} ms and "
        f"{extra(Series.later, 'host_faults')} in each later one. Its untimed set-up differs by "
        f"{extra(Series.setup, 'host_faults')} faults.",
        f"With {label}, the benchmark is {share:.0%} of the cold guests' CPU time ({theirs:.0%} in the "
        "paper). Forking saves only the rest, so the smaller this share, the better the CPU ratio.",
    ]


def _suite_table(suites: list[Suite], pages: str) -> Table:
    header = ["Suite", "Cold, first pass", "Clone, first pass", "Cold, later", "Clone, later", "Checksum"]
    table = Table(
        f"Mean ms in each suite, cold and forked after the imports, {PAGE_LABELS[pages]}", header, []
    )
    for suite in distinct(suites, "suite"):
        rows = where(suites, pages=pages, suite=suite)
        times = [
            fmean(row.time_ms for row in where(rows, fork_point=point) if (row.pass_number == 1) == first)
            for first in (True, False)
            for point in ("never", "imports")
        ]
        table.rows.append([suite, *map(number, times), " ".join(distinct(rows, "checksum"))])
    return table


def findings(folder: Path, plan: Plan) -> Findings:
    profile, suites, source = plan.profile, load(folder, Suite), plan.origins.get("pillow-perf")
    found = Findings(
        "Image processing",
        f"{profile.pillow_guests} guests make {profile.pillow_passes} passes over the eleven suites of "
        f"{source or 'our Pillow workload'}, at {profile.pillow_size[0]}x{profile.pillow_size[1]}. "
        + (
            "It gives no images to compare. "
            if source
            else "Every guest's checksums matched a cold guest's. "
        )
        + f"CPU and memory include the source. The paper had {published.PILLOW_GUESTS} guests.",
        "Boots and page faults are far dearer than on hardware. Dear boots flatter the CPU ratio, and dear "
        "faults count against a clone's benchmark time.",
    )
    name = ["Pages", "Forked"]
    totals = Table(
        "Mean [95% CI]",
        [*name, "Benchmark, ms", "CPU, s", "Peak memory, MiB", "Paper: benchmark, ms", "Paper: CPU, s"],
        [],
    )
    cpu = Table("Where the CPU time goes: seconds for all guests", [*name, *CPU_PARTS], [])
    passes = Table(
        "Where the benchmark time goes: one pass of one guest, mean [95% CI]",
        [*name, "First, ms", "Later, ms", "First, host page faults", "Later, host page faults"],
        [],
    )
    for pages, series in _load(folder).items():
        label = PAGE_LABELS[pages]
        found.ratios += _ratios(label, series, targeted=pages == "huge")
        found.remarks += _remarks(label, series)
        for point, each in series.items():
            name = [label, FORK_POINTS[point]]
            ours = mean(each.benchmark()), mean(each.cpu()), mean(each.memory())
            paper = published.PILLOW_BENCHMARK_MS[point], published.PILLOW_CPU_S[point]
            totals.rows.append([*name, *map(str, ours + paper)])
            cpu.rows.append([*name, *(f"{part:.2f}" for part in each.cpu_parts())])
            fields, halves = ("benchmark_ms", "host_faults"), (each.first(), each.later())
            passes.rows.append(
                [*name, *(str(mean(column(rows, field))) for field in fields for rows in halves)]
            )
    found.tables = [
        totals,
        cpu,
        passes,
        *(_suite_table(suites, pages) for pages in distinct(suites, "pages")),
    ]
    return found


def plot(folder: Path, figure: "Figure") -> None:
    loaded = {PAGE_LABELS[pages]: series for pages, series in _load(folder).items()}
    figure.set_size_inches(12, 8)
    benchmark, cpu, memory, parts = figure.subplots(2, 2).flat
    groups = ["never", "after boot", "after the\ninterpreter", "after the\nimports"]
    panels = (
        (
            benchmark,
            "Benchmark time / cold",
            Series.benchmark,
            published.PILLOW_BENCHMARK_MS,
            BENCHMARK_TARGET,
        ),
        (cpu, "Cumulative host CPU / cold", Series.cpu, published.PILLOW_CPU_S, CPU_TARGET),
    )
    for axes, title, samples, paper, target in panels:
        ratios = {
            label: [
                ratio(samples(series[point]), samples(series["never"])) for point in list(FORK_POINTS)[1:]
            ]
            for label, series in loaded.items()
        }
        ratios[PAPER] = [Estimate(paper[point] / paper["never"], None) for point in list(FORK_POINTS)[1:]]
        axes.axhline(target, color="#d55e00", linestyle=":", zorder=0)
        bars(axes, f"{title} (dotted: target)", groups[1:], ratios)
    peaks = {label: [mean(each.memory()) for each in series.values()] for label, series in loaded.items()}
    bars(memory, "Peak host memory, MiB", groups, peaks)
    rows = {
        f"{point}, {label}": each.cpu_parts()
        for label, series in loaded.items()
        for point, each in series.items()
    }
    by_part = {part: [row[index] for row in rows.values()] for index, part in enumerate(CPU_PARTS)}
    stacks(parts, "Where the CPU time goes, s", list(rows), by_part)
