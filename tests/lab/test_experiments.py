"""Runs the experiments' tiny profile, from the inputs that `make test-inputs` prepared."""

import json
import os
import subprocess
import sys
from importlib import import_module

import pytest
from harness import BUILD
from paper.guest.bench import SUITES
from paper.plan import EXPERIMENTS, FORK_POINTS, PAGE_FLAGS, Plan
from paper.samples import Batch, Boot, Clone, Cold, Step, Suite, Write, column, load, load_record, where


def measure(folder, guest, experiments=None):
    """Measures in a folder of its own, and returns the finished process."""
    prepared, inputs = BUILD / "tests/experiments" / guest / "inputs", folder / "inputs"
    inputs.mkdir()
    plan = json.loads((prepared / "plan.json").read_text())
    (inputs / "plan.json").write_text(json.dumps(plan | {"experiments": experiments or plan["experiments"]}))
    for name in "lkvm", *plan["origins"]:
        (inputs / name).symlink_to(prepared / name)
    argv = [sys.executable, "-m", "paper", "measure", folder]
    env = os.environ | {"PYTHONPATH": str(BUILD.parent / "experiments")}
    return subprocess.run(argv, env=env, capture_output=True, text=True, timeout=1200)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    finished = measure(folder, "own")
    assert finished.returncode == 0, finished.stderr
    return folder


@pytest.mark.parametrize("name", EXPERIMENTS)
@pytest.mark.long
def test_each_experiment_records_its_host_and_yields_figures(results, name):
    record = load_record(results, name)
    assert "KVM" in record["host"]["backend"]
    found = import_module(f"paper.analysis.{name}").findings(results, Plan.from_fields(record["plan"]))
    assert found.ratios and all(each.ours.value > 0 for each in found.ratios)


@pytest.mark.long
def test_start_times_clones_of_filled_guests(results):
    clones = load(results, Clone)
    assert [row.pages for row in clones] == ["huge", "huge", "4k", "4k"]
    assert all(row.filled >= 0.85 for row in clones)
    assert all(0 < row.fork_ms < row.start_ms and row.first_exit_ms < row.first_result_ms for row in clones)
    assert all(0 < row.user_space_ms < row.first_result_ms for row in load(results, Cold))


@pytest.mark.parametrize("pages", PAGE_FLAGS)
@pytest.mark.long
def test_only_a_clones_first_pass_faults_on_every_page(results, pages):
    count = load_record(results, "cow")["plan"]["profile"]["cow_pages"]
    writes = where(load(results, Write), pages=pages)
    assert len(writes) == 6
    assert all((row.host_faults >= count) == (row.case == "first") for row in writes)


@pytest.mark.long
def test_both_kernels_boot_under_both_monitors(results):
    boots = load(results, Boot)
    assert {(row.monitor, row.kernel) for row in boots} == {
        (monitor, kernel) for monitor in ("lkvm", "qemu") for kernel in ("kernel", "debian")
    }
    assert all(0 < row.monitor_ms < row.total_ms and 0 < row.kernel_ms < row.total_ms for row in boots)


@pytest.mark.parametrize("point", list(FORK_POINTS)[1:])
@pytest.mark.long
def test_clones_make_the_same_images_as_a_cold_guest(results, point):
    suites = load(results, Suite)
    cold = column(where(suites, fork_point="never", guest=1, pass_number=1), "checksum")
    assert len(set(cold)) == len(SUITES)
    assert column(where(suites, fork_point=point), "checksum") == cold * 4


@pytest.mark.parametrize("point", FORK_POINTS)
@pytest.mark.long
def test_cumulative_cpu_counts_every_vm_once(results, point):
    (batch,) = where(load(results, Batch), fork_point=point)
    each_vm = batch.source_cpu_s + sum(column(where(load(results, Step), fork_point=point), "cpu_s"))
    assert each_vm < batch.cpu_s < 1.5 * each_vm
    assert (batch.source_cpu_s > 0) == (point != "never")


@pytest.mark.long
def test_peak_memory_counts_shared_pages_once(results):
    cold, *forked = column(load(results, Batch), "memory_mib")
    assert all(0.4 * cold < each < cold for each in forked)


def test_an_image_that_our_builder_did_not_make(tmp_path):
    finished = measure(tmp_path, "foreign", ["cow", "start"])
    assert finished.returncode == 0, finished.stderr
    assert load_record(tmp_path, "start")["plan"]["origins"]["image"].endswith("busybox.cpio.gz")
    assert len(load(tmp_path, Clone)) == 4
    faults = column(where(load(tmp_path, Write), case="first"), "host_faults")
    assert len(faults) == 6 and min(faults) >= 300


def test_an_image_without_python_is_named(tmp_path):
    finished = measure(tmp_path, "foreign")
    assert finished.returncode == 2
    assert "pillow needs python3 with Pillow" in finished.stderr and "busybox.cpio.gz" in finished.stderr
    assert not list(tmp_path.glob("*.csv"))
