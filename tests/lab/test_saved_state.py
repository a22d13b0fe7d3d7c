"""The CPU and the devices of a saved bare-metal guest: what comes back, and what is refused."""

import struct
import time

import pytest
import saved_format
import state_guest
from harness import Vm
from net_world import own_network, script
from puppet_guest import answers, refused, start, until
from saved_guest import restore, save

STATE = "CPU and device state"
TSC_RATE_AT, LEAVES_AT, LEAF = 13, 21, struct.Struct("<7I")
EAX, EBX, ECX = 3, 4, 5
MSRS_AT = 16 + 8 + 6180
SECOND = 10**9


def edited(path, section, edit):
    sections = saved_format.read(path)
    sections[section] = bytearray(sections[section])
    edit(sections[section])
    return saved_format.write(path.with_suffix(".edited"), sections)


def change(layout, at, how):
    return lambda data: struct.pack_into(layout, data, at, how(*struct.unpack_from(layout, data, at)))


def change_leaf(function, register, how):
    def edit(plan):
        at = LEAVES_AT
        while LEAF.unpack_from(plan, at)[:2] != (function, 0):
            at += LEAF.size
        change("<I", at + 4 * register, how)(plan)

    return edit


def add_msr(index, at_reset):
    def edit(state):
        change("<I", MSRS_AT, lambda count: count + 1)(state)
        state[MSRS_AT + 4 : MSRS_AT + 4] = struct.pack("<IQ?", index, 1, at_reset)

    return edit


@pytest.fixture(scope="module")
def file(module_home):
    vm = start(module_home)
    save(vm, module_home.path / "plain")
    vm.end()
    return module_home.path / "plain"


@pytest.mark.parametrize(
    "scenario",
    [
        "cpuid",
        "general",
        "system",
        "vectors",
        "debug",
        "x2apic",
        "msrs",
        "far_deadline",
        "pending_nmi",
        "mp_state",
    ],
)
def test_cpu_state_comes_back(module_home, tmp_path, scenario):
    source = state_guest.start(module_home, scenario, cpus=4 if scenario == "mp_state" else 1, memory=16)
    restored = restore(module_home, save(source, tmp_path / "saved"))
    assert state_guest.ask(restored) == state_guest.ask(source)
    module_home.lkvm("stop", "--all", check=False)


@pytest.mark.parametrize("clock", ["tsc", "kvmclock"])
@pytest.mark.parametrize("age", [100_000, -100_000])
def test_clocks_advance_by_the_time_since_and_never_go_back(module_home, tmp_path, clock, age):
    source = state_guest.start(module_home, clock, memory=16)
    began, before = time.time(), state_guest.ask(source)["time"]
    path = edited(save(source, tmp_path / "saved"), STATE, change("<q", 0, lambda wall: wall - age * SECOND))
    (khz,) = struct.unpack_from("<I", saved_format.read(path)["plan"], TSC_RATE_AT)
    restored = restore(module_home, path)
    for vm in (restored, restored.fork()):
        seconds = (state_guest.ask(vm)["time"] - before) / (khz * 1000 if clock == "tsc" else SECOND)
        assert 0 < seconds - max(age, 0) < time.time() - began + 1
        vm.end()
    source.end()


@pytest.mark.parametrize(
    ("section", "edit", "saying"),
    [
        (
            "plan",
            change_leaf(1, ECX, lambda bits: bits | 1 << 5 | 1 << 16),
            "lacks: vmx, CPUID 0x1.0 ECX bit 16;",
        ),
        ("plan", change_leaf(0, EBX, lambda _: int.from_bytes(b"Ot\nr", "little")), r"CPU is by Ot\?r"),
        ("plan", change_leaf(0x80000008, EAX, lambda sizes: sizes & ~0xFF | 63), "has 63 address bits"),
        ("plan", change("<I", TSC_RATE_AT, lambda _: 2**31), "impossible TSC rate"),
        ("plan", change("<I", 9, lambda _: 33), "impossible number of vCPUs"),
        (STATE, add_msr(0x12345, False), "MSR 0x12345"),
        (STATE, change("<H", -36 + 24 - 8, lambda _: 0), "impossible queue size"),
        (STATE, change("<H", -36 + 26 - 8, lambda _: 6), "impossible interrupt vector"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_this_host_cannot_run_is_named(module_home, file, section, edit, saying):
    refused(module_home, "restore", edited(file, section, edit), "--daemon", saying=saying)


@pytest.mark.parametrize(
    ("section", "edit"),
    [
        (STATE, add_msr(0x12345, True)),
        ("plan", change("<I", TSC_RATE_AT, lambda khz: khz + khz // 5000)),
        ("plan", change_leaf(1, ECX, lambda bits: bits & ~1)),
    ],
)
def test_harmless_differences_between_hosts_pass(module_home, file, section, edit):
    vm = restore(module_home, edited(file, section, edit))
    assert answers(vm)
    vm.end()


def test_another_tsc_rate_is_kept_or_refused(module_home, tmp_path):
    source = state_guest.start(module_home, "tsc", memory=16)
    path = edited(save(source, tmp_path / "saved"), "plan", change("<I", TSC_RATE_AT, lambda khz: khz // 2))
    (khz,) = struct.unpack_from("<I", saved_format.read(path)["plan"], TSC_RATE_AT)
    result = module_home.lkvm("restore", path, "--daemon", "--name", "slow", check=False)
    if result.returncode:
        assert f"TSC runs at {khz} kHz, and this host cannot scale" in result.stderr
    else:
        clone = Vm(module_home, "slow").fork()
        began, first = time.monotonic(), state_guest.ask(clone)["time"]
        time.sleep(1)
        assert 1 <= (state_guest.ask(clone)["time"] - first) / (khz * 1000) <= time.monotonic() - began


def test_a_folder_needs_its_flag(home, tmp_path):
    file = save(start(home, "--9p", f"{home.path},data,ro"), tmp_path / "saved")
    refused(home, "restore", file, saying=f"add --9p {home.path},data,ro\n")
    refused(home, "restore", file, "--9p", f"{tmp_path},other", saying="tag 'data', not 'other'")
    refused(home, "restore", file, "--9p", tmp_path, "--9p", home.path, saying="no shared folder for --9p")
    assert answers(restore(home, file, "--9p", tmp_path))


def test_a_closed_card_comes_back_as_it_was(home, tmp_path):
    first = save(
        start(home, "--network", "guest_ip=10.1.2.3,guest_mac=2:0:0:0:0:9,deny=8.0.0.0/8"), tmp_path / "a"
    )
    second = save(restore(home, first), tmp_path / "b")
    assert saved_format.read(first)["plan"] == saved_format.read(second)["plan"]
    for flag in ("mode=user,guest_ip=10.1.2.4", "mode=tap"):
        refused(
            home, "restore", first, "--network", flag, saying="like --network guest_ip=10.1.2.3,guest_mac"
        )
    refused(home, "restore", first, "--network", "mode=none", saying="cannot lose it")
    refused(home, "restore", first, *["--network", "deny=8.0.0.0/8"] * 2, saying="no card for --network")


@pytest.mark.parametrize("flag", ["forward=80", "allow=10.0.0.0/8", "mode=tap"])
def test_a_wider_network_needs_its_flag(home, tmp_path, flag):
    with own_network():
        source = start(home, "--network", flag)
        file = save(source, tmp_path / "saved")
        source.end()
        refused(home, "restore", file, saying=f"add --network {flag}\n")
        assert answers(restore(home, file, "--network", flag))


def test_a_fork_that_is_under_way_fails_in_the_restored_guest(home, tmp_path):
    hold, held = home.path / "hold", home.path / "held"
    wait = script(home.path / "wait", f"while [ -e {hold} ]; do : >{held}; sleep 0.1; done")
    with own_network():
        source = start(home, "--network", f"script={wait}")
        hold.touch()
        source.send("1f")
        until(held.exists)
        file = save(source, tmp_path / "saved")
        hold.unlink()
        source.expect("fork 0\n")
        restore(home, file, "--network", "mode=tap").expect("fork -5\n")
