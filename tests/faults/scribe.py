"""Starts and questions the guest in scribe.c, and takes stock of its family."""

import collections
import itertools
import os
import re

from harness import BUILD, PATIENCE
from puppet_host import descriptors
from soak.growth import LAYER

RING, SECTOR = 8, 512

_questions = itertools.count(1)


def start(home, image, *flags, **options):
    if not image.exists():
        image.write_bytes(bytes(RING * SECTOR))
    vm = home.run("-k", BUILD / "tests/faults/scribe.elf", "-m", 4, "-d", image, *flags, **options)
    vm.expect("ready\n")
    return vm


def store(vm, value, patience=PATIENCE):
    vm.send(f"{value}=")
    assert vm.expect(r"(stored|faults) \d+\n", patience)[0] == f"stored {value}\n"
    return value


def value_of(vm, patience=PATIENCE):
    """It is the same in RAM and on the disk."""
    question = next(_questions)
    vm.send(f"{question}?")
    faults, in_ram, on_disk = map(int, vm.expect(rf"state {question} (\d+) (\d+) (\d+)\n", patience).groups())
    assert (faults, in_ram) == (0, on_disk), f"{vm.name}: {faults} faults, {in_ram} in RAM, {on_disk} on disk"
    return in_ram


def holdings(pid):
    """Its descriptors by kind, but for disk layers, whose number rises and falls."""
    targets = [target for target in descriptors(pid).values() if not LAYER.search(target)]
    return collections.Counter(re.sub(r"\[\d+\]", "", target) for target in targets)


def layers_in_use(vm):
    """The VM closes the connection once it has sent them."""
    with vm.connect() as connection:
        count = vm._call(connection, {"op": "disk"})["layers"]
        while connection.recv(64):
            pass
    return count


def layers_held(pid):
    inodes = set()
    for fd, target in descriptors(pid).items():
        if LAYER.search(target):
            inodes.add(os.stat(f"/proc/{pid}/fd/{fd}").st_ino)
    return len(inodes)


def is_gone(pid):
    return not os.path.exists(f"/proc/{pid}")
