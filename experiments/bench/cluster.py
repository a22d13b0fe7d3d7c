"""`map` on one Ray node against `map` on this host, and the costs that bound a large cluster."""

import os
import random
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

from harness import GuestError
from local_nodes import local_nodes

import hyperfork

from .measure import now_ms, process_kib, progress
from .sdk import call, own_home
from .table import Baseline, Row, row

ITEMS_PER_CORE = 10
MANY = 100
RUNS_PER_MAP = 4
TIMEOUT = 900
WARM_UP = """
import time, numpy as np
data = np.arange(10**6)

def compute(rounds):
    for _ in range(rounds):
        sum(range(10000))

def rounds_per_second():
    rounds, end = 0, time.monotonic() + 3
    while time.monotonic() < end:
        compute(1)
        rounds += 1
    return rounds // 3
"""


def timed_map(source: Any, work: str, count: int) -> float:
    """`source` is a template or a cluster. Each item's answer differs, and is checked."""
    numbers = random.sample(range(10**6), count)
    start = now_ms()
    answers = source.map(lambda vm, n: vm.python(f"{work}; int(data[{n}])").value, numbers, progress=False)
    elapsed = now_ms() - start
    if answers != numbers:
        raise GuestError(f"map answered {answers} for {numbers}")
    return elapsed


def in_turns(label: str, runs: int, *measures: Callable[[], float]) -> list[list[float]]:
    times: list[list[float]] = [[] for _ in measures]
    for _ in progress(range(runs), label):
        for which in random.sample(range(len(measures)), len(measures)):
            times[which].append(measures[which]())
    return times


def compare_maps(label: str, work: str, cluster: Any, local: hyperfork.Vm, count: int, runs: int) -> Row:
    """The first map on each side starts Ray's workers and teaches the template its working set."""
    measures = [lambda source=source: timed_map(source, work, count) for source in (cluster, local)]
    there, here = (times[1:] for times in in_turns(label, 1 + max(runs // RUNS_PER_MAP, 1), *measures))
    return row(
        f"ray: map, {count} jobs that {label}", there, Baseline("local map", statistics.median(here)), 1.15
    )


def first_result(source: Any) -> float:
    start = now_ms()
    with source.fork() as clone:
        call(clone)
        elapsed = now_ms() - start
    time.sleep(0.5)  # for the pool
    return elapsed


def cpu_ms(pid: int) -> float:
    with open(f"/proc/{pid}/stat") as file:
        user, system = file.read().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) * 1000 / os.sysconf("SC_CLK_TCK")


def central_costs(cluster: Any, pids: dict[str, int]) -> Iterator[Row]:
    """What each item costs the processes of which a cluster has one, beyond what they use when idle."""

    def used() -> list[float]:
        return [cpu_ms(pid) for pid in pids.values()]

    start = used()
    elapsed = timed_map(cluster, "pass", MANY)
    busy = used()
    time.sleep(elapsed / 1000)
    for name, first, second, third in zip(pids, start, busy, used(), strict=True):
        yield row(
            f"ray: CPU time of the {name} for each item", [((second - first) - (third - second)) / MANY]
        )


def run(runs: int) -> Iterator[Row]:
    """Both templates come from one file, and Ray's daemons run during both sides' turns."""
    cores = len(os.sched_getaffinity(0))
    with own_home(), local_nodes() as nodes:
        file = os.path.expanduser("~/warm.vm")
        with hyperfork.boot("python", cpu_model="x86-64-v3") as vm:
            vm.python(WARM_UP)
            rounds = vm.python("rounds_per_second()").value
            vm.save(file)
        head = nodes.add(cores)
        nodes.connect()
        spread, resident = hyperfork.ray.spread, process_kib(os.getpid(), "status", "VmRSS")
        start, cpu = now_ms(), cpu_ms(os.getpid())
        with spread(file, pool=cores, memory=1, timeout=TIMEOUT) as cluster:
            elapsed, cpu = now_ms() - start, cpu_ms(os.getpid()) - cpu
            growth = (process_kib(os.getpid(), "status", "VmHWM") - resident) / 1024
            first = cluster.nodes()[0]["sent"] / 2**20
            yield row("ray: spread, with the start of the node's actor", [elapsed])
            yield row(
                "ray: sent by then", [first], Baseline("file", os.path.getsize(file) / 2**20), unit="MiB"
            )
            yield row("ray: CPU time of the driver by then", [cpu])
            yield row("ray: growth of the driver's memory", [growth], Baseline("sent", first), unit="MiB")
            with hyperfork.restore(file, template=True, pool=cores) as local:
                count = ITEMS_PER_CORE * cores
                yield compare_maps("sleep for 1 s", "time.sleep(1)", cluster, local, count, runs)
                yield compare_maps("compute for 1 s", f"compute({rounds})", cluster, local, count, runs)
                there, here = in_turns(
                    "forks", runs, lambda: first_result(cluster), lambda: first_result(local)
                )
                yield row("ray: fork and first result", there, Baseline("local", statistics.median(here)))
            gcs = head.processes.all_processes["gcs_server"][0].process
            yield from central_costs(cluster, {"driver": os.getpid(), "GCS": gcs.pid})
            sent = cluster.nodes()[0]["sent"] / 2**20
            yield row("ray: sent after all the items", [sent], Baseline("before any", first), 1, "MiB")
