"""The benchmarks' table calls a figure what it is."""

from bench.table import Baseline, markdown, row


def test_few_samples_give_their_slowest_and_no_p99():
    table = markdown([row("start", range(1, 12), Baseline("floor", 4), 1.25)])
    header, _, line = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
    assert dict(zip(header, line, strict=True)) == {
        "Figure": "start",
        "Median": "6 ms",
        "Slowest": "11",
        "Baseline": "floor, 4",
        "Ratio": "1.50",
        "Target": "≤ 1.25, missed",
    }


def test_p99_is_given_from_a_hundred_samples_up():
    assert row("start", range(1, 100)).tail() == "99"
    assert row("start", range(1, 101)).tail() == "100 (p99 99)"
