"""Makes arm64's sample of a new format version: make_sample.py FILE.xz. The old samples are never made again.

It needs experiments/ and tests/ on PYTHONPATH, and a CPU with no SVE or pointer authentication, such as the
lab's with LAB_MODEL=neoverse-n1. The file is then stripped of all that would tie it to that CPU.
"""

import lzma
import struct
import sys
from pathlib import Path

import arm64_saved
from arm64_guest import prepare, start
from arm64_saved import CONSTANT_SIZE, CONSTANTS, COUNTER_HZ, ICC_CTLR_IN_TAIL, PLAN, STATE
from harness import Home
from saved_guest import save

CPUS = 4
ID_BITS = 7 << 11

with Home() as home:
    file = save(prepare(start(home, "-m", 4, cpus=CPUS)), home.path / "saved")
    sections = arm64_saved.read(file)
    plan, state = sections[PLAN], sections[STATE]
    [count] = struct.unpack_from("<I", plan, CONSTANTS)
    plan[COUNTER_HZ : CONSTANTS + 4 + count * CONSTANT_SIZE] = bytes(8)
    for tail in arm64_saved.vcpu_tails(state, CPUS):
        [control] = struct.unpack_from("<Q", state, tail + ICC_CTLR_IN_TAIL)
        struct.pack_into("<Q", state, tail + ICC_CTLR_IN_TAIL, control & ~ID_BITS)
    Path(sys.argv[1]).write_bytes(lzma.compress(arm64_saved.write(file, sections).read_bytes(), preset=1))
