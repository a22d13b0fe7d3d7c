"""Saves and restores VMs, and drives the puppet's virtio devices register by register."""

import struct

from harness import Vm
from puppet_guest import BARS, NOTIFY_PORTS, RAM, ask, until

BARE = ("--no-vsock", "--network", "mode=none")
NEXT, WRITABLE = 1, 2


def save(vm, path):
    vm.home.lkvm("save", "-n", vm.name, path)
    return path


def restore(home, path, *flags, **options):
    return Vm(home, home.lkvm("restore", path, "--daemon", *flags, **options).stdout.strip())


def migrate(vm, *flags, home=None):
    """Moves the VM by way of a command, to another home if one is given."""
    home = home or vm.home
    receiver = ("env", f"HOME={home.path}", home.program, "restore", "-", *flags)
    return Vm(home, vm.home.lkvm("migrate", "-n", vm.name, "--", *receiver).stdout.strip())


def put(address, *words):
    return f"{address}A" + "".join(f"{word}W" for word in words)


def peek(vm, address):
    return ask(vm, f"{address}AR", "got")


class Queue:
    """The first queue of the device in a PCI slot. It has four entries, and its own 64 KiB of RAM."""

    def __init__(self, slot):
        self.bar, self.notify = BARS + 0x2000 * slot, NOTIFY_PORTS + 0x10 * slot
        self.table = RAM + 0x300000 + 0x10000 * slot
        self.available, self.used, self.header, self.status, self.buffer = range(
            self.table + 0x1000, self.table + 0x6000, 0x1000
        )

    def set_up(self, vm):
        rings = put(self.bar + 32, self.table, 0, self.available, 0, self.used, 0)
        features = put(self.bar + 8, 1, 1) + f"{self.bar + 20}A11B"
        vm.send(features + f"{self.bar + 24}A4H{rings}{self.bar + 28}A1H{self.bar + 20}A15B")
        assert self.is_driven(vm)

    def is_driven(self, vm):
        return peek(vm, self.bar + 20) & 0xFF == 15

    def serve(self, vm, *buffers):
        """Offers a chain of (address, size, flags), and waits until it is used."""
        index = (peek(vm, self.available) >> 16) + 1
        chain = b"".join(struct.pack("<QIHH", *buffer, n + 1) for n, buffer in enumerate(buffers))
        words = struct.unpack(f"<{len(chain) // 4}I", chain)
        vm.send(put(self.table, *words) + f"{self.available + 2}A{index}H{self.notify}A0O")
        until(lambda: peek(vm, self.used) >> 16 == index)


class Disk(Queue):
    """Reads and writes the first word of a sector."""

    def _transfer(self, vm, writing, sector, word):
        vm.send(put(self.header, int(writing), 0, sector, 0) + put(self.status, 9) + put(self.buffer, word))
        data = self.buffer, 512, NEXT if writing else NEXT | WRITABLE
        self.serve(vm, (self.header, 16, NEXT), data, (self.status, 1, WRITABLE))
        assert peek(vm, self.status) == 0

    def write(self, vm, sector, word):
        self._transfer(vm, True, sector, word)

    def read(self, vm, sector):
        self._transfer(vm, False, sector, 0xBAD)
        return peek(vm, self.buffer)


DISK, FIXED_DISK = Disk(1), Disk(2)


def image(path, size, words=()):
    """A sparse disk whose first sectors begin with these words."""
    with open(path, "wb") as file:
        file.write(b"".join(struct.pack("<I508x", word) for word in words))
        file.truncate(size)
    return path


def mark(vm, number):
    """Leaves the number in the puppet's RAM and on its first disk."""
    vm.send(f"{number}v")
    DISK.write(vm, 5, number)


def marks(vm):
    return ask(vm, "g", "value"), DISK.read(vm, 5)
