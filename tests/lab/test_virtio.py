"""PCI and the virtio transport, driven register by register through the puppet."""

import random
import struct

import pytest
from puppet_guest import answers, ask, start, until

ONE_DEVICE = ("--rng", "--no-vsock", "--network", "mode=none")
CONFIG_ADDRESS, CONFIG_DATA, SLOT_1 = 0xCF8, 0xCFC, 0x80000800
BAR, NOTIFY = 0xD0002000, 0xC010
STATUS, MSIX_TABLE, MSIX_PENDING = BAR + 20, BAR + 0x1000, BAR + 0x1800
NEEDS_RESET, FEATURES_OK = 0x40, 8
DESCRIPTORS, AVAILABLE, USED, BUFFER, TABLE = range(0x200000, 0x205000, 0x1000)
RAM_END = 8 << 20
NEXT, WRITE, INDIRECT = 1, 2, 4


def put(address, *words):
    return f"{address}A" + "".join(f"{word}W" for word in words)


def half(address, value):
    return f"{address}A{value}H"


def out(port, value):
    return f"{port}A{value}O"


def peek(vm, address):
    return ask(vm, f"{address}AR", "got")


def config(vm, address):
    return ask(vm, out(CONFIG_ADDRESS, address) + f"{CONFIG_DATA}AI", "got")


def descriptors(table, *entries):
    packed = b"".join(struct.pack("<QIHH", *entry) for entry in entries)
    return put(table, *struct.unpack(f"<{len(packed) // 4}I", packed))


def set_up(used=USED, version_1=1):
    """One queue of four entries, which interrupts through vector 1."""
    return "".join(
        [
            out(CONFIG_ADDRESS, SLOT_1 + 0x40) + out(CONFIG_DATA, 1 << 31),
            put(MSIX_TABLE + 16, 0xFEE00000, 0, 0x30, 0),
            f"{STATUS}A0B3B" + put(BAR + 8, 1, version_1) + f"{STATUS}A11B",
            half(BAR + 24, 4) + half(BAR + 26, 1) + put(BAR + 32, DESCRIPTORS, 0, AVAILABLE, 0, used, 0),
            put(AVAILABLE, 0) + half(BAR + 28, 1) + f"{STATUS}A15B",
        ]
    )


def offer(index=1, head=0):
    return put(AVAILABLE + 4, head) + half(AVAILABLE + 2, index) + out(NOTIFY, 0)


GOOD = descriptors(DESCRIPTORS, (BUFFER, 16, WRITE, 0))


def assert_served(vm, written=16):
    assert (peek(vm, USED) >> 16, peek(vm, USED + 8)) == (1, written)


@pytest.fixture(scope="module")
def driven(module_home):
    vm = start(module_home, *ONE_DEVICE)
    vm.send(set_up())
    assert peek(vm, STATUS) & 0xFF == 15
    return vm


@pytest.fixture
def vm(driven):
    clone = driven.fork()
    yield clone
    clone.home.lkvm("stop", "-n", clone.name, "--tree")


def test_bus_shows_a_bridge_and_the_device_and_sizes_its_bars(vm):
    assert config(vm, 0x80000008) >> 16 == 0x0600
    assert config(vm, SLOT_1) == 0x10441AF4
    assert [config(vm, address) for address in (SLOT_1 + 0x100, 0x80001000, 0x80010800)] == [0xFFFFFFFF] * 3
    vm.send(out(CONFIG_ADDRESS, SLOT_1 + 0x10) + out(CONFIG_DATA, 0xFFFFFFFF))
    assert config(vm, SLOT_1 + 0x10) == 0xFFFFE000
    vm.send(out(CONFIG_DATA, BAR + 0x10000))
    assert peek(vm, STATUS) == 0xFFFFFFFF
    assert peek(vm, STATUS + 0x10000) & 0xFF == 15


def test_chain_offered_before_a_fork_is_served_once_on_each_side(vm, every_route):
    vm.send(GOOD + half(AVAILABLE + 2, 1))
    assert answers(vm)
    family = [vm, *vm.fork_many(2)]
    for member in family:
        member.send(out(NOTIFY, 0) * 2)
        assert_served(member)
        until(lambda member=member: ask(member, "T", "interrupts") == 1)
    assert len({(peek(member, BUFFER), peek(member, BUFFER + 4)) for member in family}) == 3


def test_masked_interrupt_waits_across_a_fork(vm, every_route):
    vm.send(put(MSIX_TABLE + 28, 1) + GOOD + offer())
    assert peek(vm, MSIX_PENDING) == 2
    for member in (vm.fork(), vm):
        assert ask(member, "T", "interrupts") == 0
        member.send(put(MSIX_TABLE + 28, 0))
        assert peek(member, MSIX_PENDING) == 0
        until(lambda member=member: ask(member, "T", "interrupts") == 1)


def test_indirect_chain_with_an_empty_buffer(vm):
    pieces = descriptors(
        TABLE, (BUFFER, 3, WRITE | NEXT, 2), (RAM_END - 5, 5, WRITE, 0), (0, 0, WRITE | NEXT, 1)
    )
    vm.send(pieces + descriptors(DESCRIPTORS, (TABLE, 48, INDIRECT, 0)) + offer())
    assert_served(vm, 8)


def bad(*entries):
    return descriptors(DESCRIPTORS, *entries) + offer()


BAD_RINGS = {
    "past the end": (bad((RAM_END - 8, 16, WRITE, 0)), "a buffer is outside RAM"),
    "wrapping": (bad((2**64 - 8, 16, WRITE, 0)), "a buffer is outside RAM"),
    "loop": (bad((BUFFER, 1, WRITE | NEXT, 0)), "loops"),
    "empty loop": (bad((BUFFER, 0, NEXT, 0)), "loops"),
    "next": (bad((BUFFER, 1, WRITE | NEXT, 4)), "leaves its table"),
    "head": (GOOD + offer(head=4), "leaves its table"),
    "order": (bad((BUFFER, 1, WRITE | NEXT, 1), (BUFFER, 1, 0, 0)), "follows a writable one"),
    "nested": (bad((DESCRIPTORS, 16, INDIRECT, 0)), "is nested"),
    "long table": (bad((TABLE, 1025 * 16, INDIRECT, 0)), "too long"),
    "index": (GOOD + offer(index=5), "more chains"),
    "ring": (set_up(used=RAM_END - 8), "a ring is misaligned or outside RAM"),
    "odd ring": (set_up(used=USED + 1), "a ring is misaligned or outside RAM"),
}


@pytest.mark.parametrize(("commands", "saying"), BAD_RINGS.values(), ids=BAD_RINGS)
def test_bad_ring_breaks_only_the_device_until_a_reset(vm, commands, saying):
    vm.send(commands + out(NOTIFY, 0))
    vm.expect(f"The guest broke its entropy device: .*{saying}")
    assert peek(vm, STATUS) & NEEDS_RESET
    vm.send(set_up() + GOOD + offer())
    assert_served(vm)


def test_legacy_driver_is_turned_away(vm):
    vm.send(set_up(version_1=0) + GOOD + offer())
    assert not peek(vm, STATUS) & FEATURES_OK
    assert peek(vm, USED) == 0


def test_random_register_writes_leave_a_device_that_resets(vm):
    draw = random.Random(5)
    for _ in range(300):
        address = BAR + draw.choice([draw.randrange(64), draw.randrange(0x2000 - 4)])
        value = draw.choice([0, 1, 15, 0xFFFF, 0xFFFFFFFF, DESCRIPTORS])
        # Stray interrupts and rings over the puppet's own code would only end the guest.
        if not 32 <= address - BAR < 56 and not 0xFF8 <= address - BAR < 0x1060:
            vm.send(f"{address}A{value}{draw.choice('BHW')}" + out(NOTIFY, draw.randrange(8)))
    vm.send(set_up() + GOOD + offer())
    assert_served(vm)
