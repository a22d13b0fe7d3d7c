"""`map` on one Ray node against `map` on this host, and the costs that bound a large cluster."""

import contextlib
import functools
import os
import random
import statistics
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any

from harness import GuestError
from local_nodes import local_nodes

import hyperfork

from .measure import now_ms, process_kib, progress
from .sdk import call, own_home
from .table import Baseline, Row, row

CORES = len(os.sched_getaffinity(0))
ITEMS = 10 * CORES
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


def maps(label: str, work: str, runs: int, *sources: Any) -> list[list[float]]:
    """Each source's first map is left out: it starts Ray's workers, and lets the template learn."""
    measures = [functools.partial(timed_map, source, work, ITEMS) for source in sources]
    return [times[1:] for times in in_turns(label, 1 + max(runs // RUNS_PER_MAP, 1), *measures)]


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


def timed_spread(file: str, exits: contextlib.ExitStack) -> Generator[Row, None, Any]:
    spread, resident = hyperfork.ray.spread, process_kib(os.getpid(), "status", "VmRSS")
    start, cpu = now_ms(), cpu_ms(os.getpid())
    cluster = exits.enter_context(spread(file, pool=CORES, memory=1, timeout=TIMEOUT))
    yield row("ray: spread, with the start of the node's actor", [now_ms() - start])
    yield row("ray: CPU time of the driver for that", [cpu_ms(os.getpid()) - cpu])
    sent, growth = sent_mib(cluster), (process_kib(os.getpid(), "status", "VmHWM") - resident) / 1024
    yield row("ray: sent by then", [sent], Baseline("file", os.path.getsize(file) / 2**20), unit="MiB")
    yield row("ray: growth of the driver's peak memory", [growth], Baseline("sent", sent), unit="MiB")
    return cluster


def sent_mib(cluster: Any) -> float:
    return float(cluster.nodes()[0]["sent"] / 2**20)


def run(runs: int) -> Iterator[Row]:
    """Both templates come from one file. Ray's daemons run during both sides' turns."""
    with own_home(), local_nodes() as nodes, contextlib.ExitStack() as exits:
        file = os.path.expanduser("~/warm.vm")
        with hyperfork.boot("python", cpu_model="x86-64-v3") as vm:
            vm.python(WARM_UP)
            computing = f"compute({vm.python('rounds_per_second()').value})"
            vm.save(file)
        local = exits.enter_context(hyperfork.restore(file, template=True, pool=CORES))
        (alone,) = maps("no Ray", computing, runs, local)
        head = nodes.add(CORES)
        nodes.connect()
        cluster = yield from timed_spread(file, exits)
        sent = Baseline("before any", sent_mib(cluster))
        for verb, work in (("sleep", "time.sleep(1)"), ("compute", computing)):
            there, here = maps(verb, work, runs, cluster, local)
            label = f"ray: map, {ITEMS} jobs that {verb} for 1 s"
            yield row(label, there, Baseline("local map", statistics.median(here)), 1.15)
        yield row("the same", there, Baseline("local map before Ray started", statistics.median(alone)), 1.15)
        there, here = in_turns("forks", runs, lambda: first_result(cluster), lambda: first_result(local))
        yield row("ray: fork and first result", there, Baseline("local", statistics.median(here)))
        gcs = head.processes.all_processes["gcs_server"][0].process
        yield from central_costs(cluster, {"driver": os.getpid(), "GCS": gcs.pid})
        yield row("ray: sent after all the items", [sent_mib(cluster)], sent, 1, "MiB")
