"""Draws start against RAM size and against clone count, from the benchmark's results."""

import json

from matplotlib.figure import Figure

from .measure import OUTPUT


def main() -> None:
    results = json.loads((OUTPUT / "results.json").read_text())
    curves: dict[str, list[tuple[float, float]]] = {}
    for row in results["rows"]:
        if row["curve"]:
            curves.setdefault(row["curve"], []).append((row["x"], row["median"]))
    if not curves:
        return
    figure = Figure(figsize=(10, 4), layout="constrained")
    by_size, by_count = figure.subplots(1, 2)
    for name, points in curves.items():
        axes, label = (by_count, "no working set, 256 MiB") if name == "crowd" else (by_size, name)
        axes.plot(*zip(*points, strict=True), "k--" if name == "floor file" else "o-", label=label)
    for axes, quantity in ((by_size, "guest RAM (MiB)"), (by_count, "live clones")):
        axes.set(xlabel=quantity, ylabel="median start (ms)", xlim=(0, None))
        axes.set_ylim(0, axes.get_ylim()[1] * 1.3)
        if axes.lines:
            axes.legend(ncols=2)
    figure.suptitle(results["backend"], fontsize="medium")
    figure.savefig(OUTPUT / "start.png", dpi=110)
    print(f"Plotted in {OUTPUT / 'start.png'}")


if __name__ == "__main__":
    main()
