"""What a process and the home folder hold, and whether that grows."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

Sample = dict[str, int]

# A heap may gain a few pages at any time. One malloc lost for each of 10,000 clones is over 300 KiB.
MEMORY_SLACK_KIB = 64
# Pages that a heap gains after a fork are a mapping of their own.
MAPPING_SLACK, HEAP_STEP_KIB = 1, 128
# glibc does not free the 656-byte malloc caches of the threads that a fork leaves behind, here two vCPUs.
LOST_KIB_PER_LINK = 2 * 656 / 1024
# These two rise and fall by design, up to the limits in disks.md and commands.md of docs/reference/.
MOST_LAYERS, MOST_RECORDS = 22, 12_000
LAYER = re.compile(r"\.layer$|\.new$|/#\d+ \(deleted\)$")
MAPPING = re.compile(r"^Anonymous: +(\d+) kB$.*?^VmFlags:([^\n]*)", re.MULTILINE | re.DOTALL)


class Growth(NamedTuple):
    what: str
    warm: int  # the most during warm-up
    last: int
    most: int
    growth: int
    ok: bool


def sample_process(label: str, pid: int) -> Sample:
    """Guest RAM is left out of its memory: the guest decides how much of that is in use."""
    targets = []
    for fd in os.listdir(f"/proc/{pid}/fd"):
        with suppress(FileNotFoundError):
            targets.append(os.readlink(f"/proc/{pid}/fd/{fd}"))
    layers = [target for target in targets if LAYER.search(target)]
    mappings = MAPPING.findall(Path(f"/proc/{pid}/smaps").read_text())
    return {
        f"{label}: descriptors": len(targets) - len(layers),
        f"{label}: threads": len(os.listdir(f"/proc/{pid}/task")),
        f"{label}: mappings": len(mappings),
        f"{label}: memory, KiB": sum(int(kib) for kib, flags in mappings if "dd" not in flags.split()),
        f"{label}: disk layers": len(set(layers)),
    }


def sample_home(state: Path) -> Sample:
    names = os.listdir(state)
    records = sum(name.endswith(".record") for name in names)
    return {"home: records": records, "home: other files": len(names) - records}


def allowance(what: str, forks: int) -> float:
    lost_kib = forks * LOST_KIB_PER_LINK if what.startswith("link") else 0
    if what.endswith("KiB"):
        return MEMORY_SLACK_KIB + lost_kib
    return MAPPING_SLACK + lost_kib // HEAP_STEP_KIB if what.endswith("mappings") else 0


def judge(warm: Sequence[Sample], later: Sequence[Sample], forks: int) -> list[Growth]:
    """Growth is the least in the last quarter of `later` less the most in `warm`, so a peak is none."""
    rows = []
    for what in warm[0] if warm and later else ():
        before, values = max(sample[what] for sample in warm), [sample[what] for sample in later]
        growth = max(0, min(values[len(values) * 3 // 4 :]) - before)
        if what.endswith(("layers", "records")):
            ok = max(values) <= (MOST_LAYERS if what.endswith("layers") else MOST_RECORDS)
        else:
            ok = growth <= allowance(what, forks)
        rows.append(Growth(what, before, values[-1], max(values), growth, ok))
    return rows
