"""Runs the prepared experiments where KVM is, and saves each one as it finishes."""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from harness import GuestError

from paper import boot, cow, host, pillow, samples, start
from paper.guests import Guests
from paper.plan import Plan

MEASURE: dict[str, Callable[[Guests], samples.Tables]] = {
    "pillow": pillow.measure,
    "cow": cow.measure,
    "boot": boot.measure,
    "start": start.measure,
}


def measure(folder: Path) -> bool:
    """Returns whether all succeeded. One that fails does not stop the rest."""
    plan, succeeded = Plan.load(folder / "inputs"), True
    for name in plan.experiments:
        samples.discard(folder, name)
    # The lab reads the checkout over 9p, which would count as boot time.
    with tempfile.TemporaryDirectory(prefix="experiments-") as local:
        shutil.copy(folder / "inputs/lkvm", local)
        for name in plan.origins.keys() - {"pillow-perf"}:
            shutil.copyfile(folder / "inputs" / name, Path(local, name))
        for name in plan.experiments:
            machine, began = host.describe(), time.monotonic()
            try:
                tables = MEASURE[name](Guests(plan, Path(local)))
            except (GuestError, OSError, subprocess.SubprocessError) as error:
                print(f"experiments: {name} failed: {error}", file=sys.stderr)
                succeeded = False
                continue
            seconds = round(time.monotonic() - began)
            samples.save(folder, name, tables, {"host": machine, "plan": asdict(plan), "seconds": seconds})
            print(f"{name}: done in {seconds} s", flush=True)
    return succeeded
