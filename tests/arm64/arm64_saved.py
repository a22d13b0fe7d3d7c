"""The arm64 parts of a saved file, as docs/internals/saved-state.md gives them."""

import struct

import saved_format

PLAN, STATE = saved_format.SECTIONS[:2]
EM_AARCH64 = 183
# Offsets in the plan, and the sizes of an ID register's entry and of parts of the state.
VECTOR_LENGTHS, COUNTER_HZ, CONSTANTS, CONSTANT_SIZE = 15, 79, 83, 16
FIRST_VCPU, VCPU_TAIL_SIZE, ICC_CTLR_IN_TAIL = 16 + 55 * 8, 4 + 64 + 31 * 8, 4 + 64 + 17 * 8


def system_register(op0, op1, crn, crm, op2):
    return 0x6030000000130000 | op0 << 14 | op1 << 11 | crn << 7 | crm << 3 | op2


def read(path):
    return {name: bytearray(data) for name, data in saved_format.read(path).items()}


def write(path, sections):
    return saved_format.write(path, sections, version=2, machine=EM_AARCH64)


def vcpu_tails(state, cpus):
    """Where each vCPU's list of registers ends."""
    at = FIRST_VCPU
    for _ in range(cpus):
        [count], at = struct.unpack_from("<I", state, at), at + 4
        for _ in range(count):
            at += 9 + (1 << (struct.unpack_from("<Q", state, at)[0] >> 52 & 0xF))
        yield at
        at += VCPU_TAIL_SIZE
