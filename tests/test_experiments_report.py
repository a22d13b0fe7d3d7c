"""The statistics and the report, from made-up samples whose figures are known."""

import random
from dataclasses import asdict

import pytest
from paper import samples, stats
from paper.__main__ import main
from paper.host import EMULATED
from paper.plan import EXPERIMENTS, FORK_POINTS, PAGE_FLAGS, PROFILES, Plan
from paper.samples import Batch, Boot, Clone, Cold, Step, Suite, Write

MARKUP = "<script>$x^{$</script>"


def save(folder, name, *tables, backend=EMULATED):
    plan = Plan("tiny", PROFILES["tiny"], [name], "suites", {"kernel": MARKUP}, {})
    samples.save(folder, name, tables, {"host": {"backend": backend, "cpus": 2}, "plan": asdict(plan)})


def save_cow(folder, **options):
    times = {"control": 2.0, "first": 6.0, "second": 2.0}
    writes = [Write(pages, case, times[case], 0) for pages in PAGE_FLAGS for case in times] * 2
    save(folder, "cow", writes, **options)


def save_pillow(folder):
    """Clones take 0.6 of the CPU time, and 220 ms for a cold guest's 200, all lost in the first pass."""
    batches, steps, suites = [], [], []
    for point in FORK_POINTS:
        cold = point == "never"
        batches.append(Batch("huge", point, 1, 2, 10.0 if cold else 6.0, 0.0 if cold else 2.0, 300.0, 5.0))
        for guest in 1, 2:
            steps.append(Step("huge", point, 1, guest, "setup", 0, 0, 0.1, 0 if cold else 900))
            for number, time, faults in (1, 100.0 if cold else 120.0, 5 if cold else 405), (2, 100.0, 0):
                steps.append(Step("huge", point, 1, guest, "pass", number, time, 1.0, faults))
                suites.append(Suite("huge", point, 1, guest, number, "blur", time, "ab"))
    save(folder, "pillow", batches, steps, suites)


def report(folder, capsys):
    """Returns what was printed, with single spaces, and the page."""
    assert main(["report", str(folder)]) == 0
    return " ".join(capsys.readouterr().out.split()), (folder / "report.html").read_text()


@pytest.mark.parametrize(("freedom", "tabulated"), [(1, 12.706), (2, 4.303), (9, 2.262), (120, 1.980)])
def test_t_quantiles_match_the_tables(freedom, tabulated):
    assert stats.t_quantile(freedom) == pytest.approx(tabulated, abs=0.001)


def test_intervals_cover_the_truth_95_times_in_100():
    generator = random.Random(1)

    def draw(centre, count):
        return [generator.gauss(centre, centre / 10) for _ in range(count)]

    means = [stats.mean(draw(30, 4)).interval for _ in range(2000)]
    ratios = [stats.ratio(draw(30, 5), draw(10, 9)).interval for _ in range(2000)]
    assert 0.93 < sum(low < 30 < high for low, high in means) / 2000 < 0.97
    assert 0.93 < sum(low < 3 < high for low, high in ratios) / 2000 < 0.97


def test_one_sample_has_no_interval():
    assert stats.mean([4.0]) == (4.0, None)
    assert stats.ratio([4.0], [1.0, 3.0]) == (2.0, None)


def test_the_report_has_every_experiment_beside_the_paper(tmp_path, capsys):
    save_cow(tmp_path)
    save_pillow(tmp_path)
    colds = [Cold(pages, 128, 1000.0, 2000.0) for pages in PAGE_FLAGS]
    clones = [Clone(pages, 128, 0.9, 1.0, 2.0, 10.0, 20.0, 100.0, 7) for pages in PAGE_FLAGS]
    save(tmp_path, "start", colds, clones)
    totals = {
        ("lkvm", "kernel"): 100,
        ("lkvm", "debian"): 400,
        ("qemu", "kernel"): 150,
        ("qemu", "debian"): 450,
    }
    save(tmp_path, "boot", [Boot(*key, 10, 20, total - 30, total) for key, total in totals.items()])
    printed, page = report(tmp_path, capsys)
    assert "start / cold boot, 128 MiB, huge pages 0.0100 0.00765" in printed
    assert "first result, clone / cold, 128 MiB, 4 KiB pages 0.0500" in printed
    assert "clone, first pass / no fork, huge pages 3.00 [3.00, 3.00] 1.28" in printed
    assert "Debian's kernel / the chosen kernel, under lkvm 4.00" in printed
    assert page.count("<img") == page.count("Shaped by emulation") == len(EXPERIMENTS)
    assert all((tmp_path / f"{name}.png").read_bytes().startswith(b"\x89PNG") for name in EXPERIMENTS)
    assert "Colavita, Gardner and Wilkening" in page
    assert "<script>" not in page and "&lt;script&gt;$x^{$" in page


def test_a_missed_target_comes_with_a_breakdown(tmp_path, capsys):
    save_pillow(tmp_path)
    printed, _ = report(tmp_path, capsys)
    assert "CPU, forked after the imports / cold, huge pages 0.600 0.698 at most 0.70: met" in printed
    assert "after the imports / cold, huge pages 1.10 [1.10, 1.10] 0.96 at most 1.05: MISSED" in printed
    assert "by +20 ms and +400 host page faults in its first pass, and by +0 ms" in printed
    assert "set-up differs by +900 faults" in printed
    assert "Where the benchmark time goes" in printed


def test_hardware_results_are_not_called_emulated(tmp_path, capsys):
    save_cow(tmp_path, backend="hardware KVM")
    _, page = report(tmp_path, capsys)
    assert "Measured on hardware KVM" in page and "emulation" not in page


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("cow.csv", "pages,case,write_ms,host_faults\nhuge,first,fast,0\n", "cow.csv, line 2"),
        ("cow.csv", "pages,case,write_ms,host_faults\nhuge,first,1,0\n", "cow in"),
        ("cow.csv", "", "cow.csv has no samples"),
        ("cow.json", "{", "cow.json is damaged"),
    ],
)
def test_damaged_results_are_named(tmp_path, capsys, name, text, message):
    save_cow(tmp_path)
    (tmp_path / name).write_text(text)
    assert main(["report", str(tmp_path)]) == 2
    assert message in capsys.readouterr().err


def test_a_report_needs_results(tmp_path, capsys):
    assert main(["report", str(tmp_path)]) == 2
    assert "has no results" in capsys.readouterr().err
