"""Makes the sample of a new format version: make_sample.py FILE.xz. The old samples are never made again.

It needs KVM, and experiments/ and tests/ on PYTHONPATH. The puppet uses nothing but baseline x86-64, so the
file is then stripped of all that would tie it to this host's CPU.
"""

import lzma
import struct
import sys
from pathlib import Path

import saved_format
from harness import Home
from puppet_guest import answers, start, until
from saved_guest import DISK, FIXED_DISK, Queue, image, mark, save

CPUS, SLOTS = 2, 7
PLAN_TSC_RATE, LEAF_SIZE = 13, 28
VCPU_SIZE, VCPU_XSAVE, MSR_SIZE = 6180, 468, 13

# No vendor, 36 address bits, and in leaf 1: fpu pse tsc msr pae cx8 apic cmov fxsr sse sse2.
LEAVES = [
    (0, 1, 0),
    (1, 0x600, sum(1 << bit for bit in (0, 3, 4, 5, 6, 8, 9, 15, 24, 25, 26))),
    (0x80000000, 0x80000008, 0),
    (0x80000001, 0, 1 << 29),
    (0x80000008, 48 << 8 | 36, 0),
]
MTRR_DEFAULT_TYPE = 0x2FF


def portable_plan(plan):
    [count] = struct.unpack_from("<I", plan, PLAN_TSC_RATE + 4)
    leaves = b"".join(struct.pack("<7I", leaf, 0, 0, eax, 0, 0, edx) for leaf, eax, edx in LEAVES)
    devices = plan[PLAN_TSC_RATE + 8 + count * LEAF_SIZE :]
    return plan[:PLAN_TSC_RATE] + struct.pack("<II", 0, len(LEAVES)) + leaves + devices


def portable_state(state):
    """Of the XSAVE area only the x87 and SSE controls stay, and of the MSRs one that every CPU has."""
    at = 16 + 8 * CPUS
    parts = [state[:at]]
    for _ in range(CPUS):
        vcpu = bytearray(state[at : at + VCPU_SIZE])
        vcpu[VCPU_XSAVE + 28 : VCPU_XSAVE + 4096] = bytes(4096 - 28)
        [count] = struct.unpack_from("<I", state, at + VCPU_SIZE)
        at += VCPU_SIZE + 4
        msrs = struct.iter_unpack("<IQ?", state[at : at + count * MSR_SIZE])
        [kept] = (msr for msr in msrs if msr[0] == MTRR_DEFAULT_TYPE)
        parts += [vcpu, struct.pack("<IIQ?", 1, *kept)]
        at += count * MSR_SIZE
    return b"".join([*parts, state[at:]])


def main(output):
    with Home() as home:
        (shared := home.path / "shared").mkdir()
        disks = image(home.path / "disk", 1 << 20, [11, 12]), image(home.path / "fixed", 4096, [21])
        devices = "-d", disks[0], "-d", f"{disks[1]},ro", "--9p", f"{shared},host", "--balloon", "--rng"
        vm = start(home, "-c", CPUS, *devices)
        for slot in range(1, SLOTS + 1):
            Queue(slot).set_up(vm)
        mark(vm, 1)
        assert (DISK.read(vm, 1), FIXED_DISK.read(vm, 0)) == (12, 21)
        template = vm.template()
        assert answers(clone := template.fork())
        clone.stop()
        until(lambda: template.info()["template"]["working_set_kib"])
        sections = saved_format.read(file := save(template, home.path / "vm"))
        sections["plan"] = portable_plan(sections["plan"])
        sections["CPU and device state"] = portable_state(sections["CPU and device state"])
        output.write_bytes(lzma.compress(saved_format.write(file, sections).read_bytes()))


main(Path(sys.argv[1]))
