"""Starts and questions the guest in tests/puppet, and checks what lkvm says."""

import itertools
import re
import struct
import time

from harness import ARM64, BUILD, PATIENCE, Vm

PUPPET = BUILD / "tests/puppet.elf"
SMALL = ("-k", PUPPET, "-m", 8)
# Where RAM, the PCI devices' registers and their notification ports begin; see tests/arch/.
RAM, BARS, NOTIFY_PORTS = (0x40000000, 0x10000000, 0x3EFF1000) if ARM64 else (0, 0xD0000000, 0xC000)

FATAL, USAGE = 128, 129

_pings = itertools.count(1)


def start(home, *flags, **options):
    vm = home.run(*SMALL, *flags, **options)
    vm.expect("ready\n")
    return vm


def ask(vm, command, label):
    """Sends a command, and returns the number that the guest reports under the label."""
    vm.send(command)
    return int(vm.expect(rf"{label} (-?\d+)\n")[1])


def answers(vm):
    number = next(_pings)
    return ask(vm, f"{number}p", "pong") == number


def until(condition):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value


def states(home, *flags):
    return {vm["name"]: vm["state"] for vm in home.list(*flags)}


def clones_of(source):
    return [Vm(source.home, vm["name"]) for vm in source.home.list() if vm["source"] == source.name]


def files(home):
    """The sockets and records in the state folder."""
    return {path.name for path in home.state.iterdir() if path.suffix not in (".lineage", ".keeper")}


def message(kind, payload=b""):
    return struct.pack("<II", kind, len(payload)) + payload


def classic_fork(name=b"", detach=False):
    return message(9, struct.pack("<B3xI", detach, len(name)) + name)


def assert_refused(result, pattern, status=FATAL):
    """The command printed nothing but one line, which has the pattern."""
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    assert re.fullmatch(r"  (Fatal|Error): .*\n", result.stderr), result.stderr
    assert re.search(pattern, result.stderr), result.stderr


def refused(home, *arguments, saying, status=FATAL, **options):
    assert_refused(home.lkvm(*arguments, check=False, **options), saying, status)
