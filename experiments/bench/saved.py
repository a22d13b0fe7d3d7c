"""Restoring from a file and migrating, each taking turns with QEMU's microvm."""

import contextlib
import random
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from harness import PATIENCE, GuestError, Home, Vm

from . import peer
from .measure import boot, filled, now_ms, progress, warm_job
from .table import Baseline, Row, row
from .templates import trained

MIB = 1024
SETTLING_SECONDS = 1

# By default QEMU caps its rate, and stops the guest once the rest would take 300 ms.
QEMU_TUNING = {"max-bandwidth": 1 << 40, "downtime-limit": 10}


def first_result(home: Home, file: Path) -> float:
    """A shell waits to run the command, so the time has all of lkvm's start, and none of Python's."""
    name, number = home.new_name(), random.randrange(10_000)
    script = 'echo; read -r _; exec "$0" restore "$1" --name "$2"'
    with subprocess.Popen(
        ["sh", "-c", script, home.program, file, name],
        env=home.env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        assert process.stdin and process.stdout
        process.stdout.readline()
        start = now_ms()
        process.stdin.write(b"\n%d\n" % number)
        process.stdin.flush()
        answer = process.stdout.readline()
        elapsed = now_ms() - start
        process.terminate()
        said = process.communicate(timeout=PATIENCE)[1]
    if not answer.endswith(b"=%d\n" % number**2):
        raise GuestError(f"{name} squared {number} to {answer!r}: {said!r}")
    time.sleep(SETTLING_SECONDS)
    return elapsed


def run_restore(runs: int) -> Iterator[Row]:
    with Home() as home, tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        source, file = filled(home, MIB), Path(folder, "vm")
        warm_job(source, 1)
        template, theirs, ours = trained(source, "template"), [], []
        source.stop()
        start = now_ms()
        home.lkvm("save", "-n", template.name, file, timeout=10 * PATIENCE)
        saving = now_ms() - start
        template.stop()
        for elapsed in peer.first_results(MIB, runs):
            theirs.append(elapsed)
            ours.append(first_result(home, file))
    yield row(f"save, {MIB} MiB filled", [saving])
    yield row(
        "restore: first result, busybox true", ours, Baseline("QEMU microvm", statistics.median(theirs)), 0.5
    )


def our_downtimes(home: Home) -> Iterator[float]:
    """Each runs from before the request to stop until the receiver's word that it runs."""
    vm = boot(home, MIB)
    while True:
        time.sleep(SETTLING_SECONDS)
        moved = home.lkvm("migrate", "-n", vm.name, "--", home.program, "restore", "-")
        vm, number = Vm(home, moved.stdout.strip()), random.randrange(10_000)
        if (answer := vm.sh(f"echo $(({number} * {number}))")) != str(number**2):
            raise GuestError(f"{vm.name} squared {number} to {answer}")
        yield float(re.findall(r"took ([\d.]+) ms", moved.stderr)[0])


def qemu_downtimes(runs: int, folder: str) -> Iterator[float]:
    """Each runs from the source's STOP event to the receiver's RESUME."""
    with contextlib.ExitStack() as current:
        source = current.enter_context(peer.launch(peer.MICROVM, MIB, "guest"))
        source.talk("", "(@ready)")
        for turn in progress(range(runs), "migrations"):
            with contextlib.ExitStack() as incoming:
                target = incoming.enter_context(peer.launch(peer.MICROVM, MIB, "guest", "-incoming", "defer"))
                target.command("migrate-incoming", uri=(uri := f"unix:{folder}/{turn}"))
                source.command("migrate-set-parameters", **QEMU_TUNING)
                time.sleep(SETTLING_SECONDS)
                source.command("migrate", uri=uri)
                resumed = target.await_event("RESUME")
                downtime = resumed - source.await_event("STOP")
                current.close()
                current.push(incoming.pop_all())
            source, number = target, random.randrange(10_000)
            source.talk(f"echo =$(({number} * {number}))\n", f"=({number**2})\n")
            yield downtime


def run_migrate(runs: int) -> Iterator[Row]:
    with Home() as home:
        theirs, ours = zip(
            *zip(qemu_downtimes(runs, str(home.path)), our_downtimes(home), strict=False), strict=True
        )
    yield row(
        f"migration: downtime, idle {MIB} MiB", ours, Baseline("QEMU microvm", statistics.median(theirs)), 1
    )
