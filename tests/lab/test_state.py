"""Each piece of state that a clone inherits, shown by a scenario of the bare-metal guest in tests/state."""

import struct
import time

import pytest
from harness import Vm, receive
from state_guest import ask, start

pytestmark = pytest.mark.usefixtures("every_route")

GIB = 1 << 30
PAUSE, RESUME, STATE = 4, 5, 8


def after_fork(home, scenario, **machine):
    """The answer of a source, which its clone and its clone's clone must give too."""
    source = start(home, scenario, **machine)
    clone = source.fork()
    grandchild = clone.fork()
    expected = ask(source)
    assert ask(clone) == expected
    assert ask(grandchild) == expected
    return expected


def others_in_home(source):
    vms = source.home.list("--run", "--ended")
    return [Vm(source.home, vm["name"]) for vm in vms if vm["name"] != source.name]


def is_paused_after(connection, *messages):
    connection.sendall(b"".join(struct.pack("<II", message, 0) for message in (*messages, STATE)))
    return bool(struct.unpack("<I", receive(connection, 4))[0])


def test_cpuid(home):
    leaves = after_fork(home, "cpuid")
    assert struct.pack("<I", leaves["ab40000000"] & 0xFFFFFFFF) == b"KVMK"


def test_tsc(home):
    source = start(home, "tsc")
    clone = source.fork()
    times = [ask(vm)["time"] for vm in (source, clone, source)]
    assert times == sorted(times)


def test_kvmclock(home):
    source = start(home, "kvmclock")
    # The clock is carried by the host's wall time, so not exactly. One that restarted is a second behind.
    time.sleep(1)
    slack = 500_000_000
    at_fork = ask(source)["time"]
    clone = source.fork()
    before, in_clone, after = (ask(vm)["time"] for vm in (source, clone, source))
    assert max(at_fork, before - slack) <= in_clone <= after + slack


def test_pause_flag(home):
    source = start(home, "kvmclock")
    assert not ask(source)["was_stopped"]
    clone = source.fork()
    assert [ask(vm)["was_stopped"] for vm in (clone, source, clone, source)] == [1, 1, 0, 0]
    with source.connect() as connection:
        assert not is_paused_after(connection, PAUSE, RESUME)
    assert ask(source)["was_stopped"]


def test_mp_state(home):
    source = start(home, "mp_state", cpus=4)
    clone = source.fork()
    assert ask(source) == ask(clone) == {"started_before": 0, "started_after": 2}


def test_general_registers(home):
    held = {f"r{number:x}": number * 0x0101010101010101 for number in range(1, 14)}
    assert after_fork(home, "general") == held | {"direction": 1}


def test_segment_and_control_registers(home):
    chosen = {"cr2": 0x123456789000, "cr8": 9, "es": 0x2B, "fs": 0x23, "tr": 0x30, "ldt": 0x40}
    chosen |= {"fs_base": 0x111122223333, "gs_base": 0x444455556666, "efer": 0x501}
    assert after_fork(home, "system").items() >= chosen.items()


def test_vector_and_x87_registers(home):
    ymm = {f"ymm{word:x}": (word + 1) * 0x0100000000000001 for word in range(64)}
    assert after_fork(home, "vectors") == ymm | {"mxcsr": 0x5F80, "st0": 0x123456789ABCDEF}


def test_xcr0(home):
    assert after_fork(home, "xcr0") == {"xcr0": 7}


def test_debug_registers(home):
    addresses = {f"dr{n}": int(f"d{n}" * 4 + "00", 16) for n in range(4)}
    assert after_fork(home, "debug") == addresses | {"dr6": 0xFFFF0FF5, "dr7": 0xD5130400}


@pytest.mark.parametrize("mode", ["xapic", "x2apic"])
def test_lapic(home, mode):
    registers = {"tpr": 0x20, "spurious": 0x1FF, "timer": 0x10071, "error": 0x72, "divide": 8}
    interrupts = {"in_service": 1, "requested": 1, "taken_before_eoi": 0, "taken_after_eoi": 1}
    assert after_fork(home, mode) == registers | interrupts


def test_msrs(home):
    chosen = {0x176: 0x176000, 0x200: 0xE0000001, 0x277: 0x0407050600070106, 0xC0000082: 0x82000}
    chosen |= {0xC0000102: 0x102000, 0x4B564D01: 0x30001, 0x4B564D04: 0x31001}
    assert after_fork(home, "msrs").items() >= {f"msr{index:x}": v for index, v in chosen.items()}.items()


def test_tsc_deadline(home):
    assert after_fork(home, "far_deadline") == {"deadline": 1 << 44}


@pytest.mark.parametrize("scenario", ["deadline_timers", "countdown_timers"])
def test_timer_fires_whether_it_expires_before_or_after_the_fork(home, scenario):
    source = start(home, scenario)
    assert sorted(clone.wait() for clone in others_in_home(source)) == list(range(14, 29, 2))


@pytest.mark.parametrize("scenario", ["pending_nmi", "masked_nmi"])
def test_vcpu_events(home, scenario):
    assert after_fork(home, scenario) == {"in_handler": 1, "after_return": 2}


def test_vmgenid_bytes(home):
    source = start(home, "vmgenid")
    original = ask(source)
    clones = source.fork_many(2)
    ids = [ask(vm) for vm in (source, *clones, clones[0].fork())]
    assert ids[0] == original
    assert len({id[half] for id in ids for half in ("low", "high")}) == 8


@pytest.mark.parametrize("scenario", ["vmgenid", "vmgenid_masked"])
def test_vmgenid_interrupt(home, scenario):
    source = start(home, scenario)
    clone = source.fork()
    assert [ask(vm)["interrupts"] for vm in (source, clone, clone)] == [0, 1, 1]


def test_user_mode_port_io(home):
    assert after_fork(home, "user_ports") == {"ring": 3}


def test_no_device_access_is_lost_or_repeated(home):
    source = start(home, "scratch")
    for _ in range(30):
        clone = source.fork()
        assert ask(clone) == {"wrong": 0}
        clone.stop()
    assert ask(source) == {"wrong": 0}


def test_pause_reaches_a_guest_that_makes_no_exits(home):
    source = start(home, "spin", cpus=2)
    with source.connect() as connection:
        for turn in range(500):
            # A pause right behind a resume finds the vCPUs on their way into the guest.
            assert is_paused_after(connection, *[PAUSE, RESUME] * 3, PAUSE)
            if turn % 100 == 0:
                source.fork().expect("both spin")
            assert not is_paused_after(connection, RESUME)
            if turn % 100 == 50:
                source.fork().expect("both spin")


def test_32_vcpus_keep_their_identities(home):
    assert after_fork(home, "all_cpus", cpus=32) == {f"cpu{n:x}": n * 0x010101 for n in range(1, 32)}


def test_ram_above_4_gib_is_inherited_and_private(home):
    def counts(value):
        extent = {"start": 4 * GIB, "end": 5 * GIB + 3 * GIB // 4}
        return extent | dict.fromkeys(["below_hole", "above_hole", "top"], value)

    source = start(home, "high_ram", memory=5120)
    assert ask(source) == counts(1)
    clone = source.fork()
    assert [ask(vm) for vm in (clone, clone, source)] == [counts(2), counts(3), counts(2)]
