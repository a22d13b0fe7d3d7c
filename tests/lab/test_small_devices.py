"""--rng, --balloon, --console virtio and lkvm debug, in Linux."""

import re
import struct
from pathlib import Path

import pytest
from harness import BASE_IMAGE, KERNEL, receive
from puppet_guest import message, refused, start, until
from test_linux import assert_kernel_is_content, clone_for_one_test, frozen

DRAW = "head -c 4096 /dev/hwrng | tail -c 32 | md5sum"


@pytest.fixture(scope="module")
def source(module_home):
    return frozen(module_home.boot("--rng", "--balloon", "--console", "virtio"))


@pytest.fixture
def vm(source):
    yield from clone_for_one_test(source)


def total_mib(vm):
    return int(vm.sh("grep MemTotal /proc/meminfo").split()[1]) >> 10


def resident_mib(pid):
    return int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) >> 10


def stat(vm):
    heading, *lines = vm.home.lkvm("stat", "-m", "-n", vm.name).stdout.splitlines()
    assert heading == "*** Guest memory statistics ***" and len(lines) == 10
    return {label: int(value) for label, value in (line.split(": ") for line in lines)}


def test_every_queue_keeps_moving_through_forks(vm, every_route):
    vm.sh("( (while :; do head -c 65536 /dev/hwrng >/dev/null; echo -n ' '; done) & )")
    vm.home.lkvm("balloon", "-n", vm.name, "-i", 64)
    clone = vm.fork()
    family = [vm, clone, clone.fork()]
    assert len({member.sh(DRAW).split()[0] for member in family}) == 3
    for member in family:
        until(lambda member=member: stat(member)["Bytes in all"] < 192 << 20)
        assert member.sh("tty") == "/dev/hvc0"
        member.pause()


def test_balloon_takes_memory_and_gives_it_back(vm):
    before = total_mib(vm)
    vm.home.lkvm("balloon", "-n", vm.name, "--inflate", 32, "--deflate", 8)
    until(lambda: total_mib(vm) == before - 32)
    with vm.connect() as connection:
        connection.sendall(message(1, struct.pack("<i", -16)))
        until(lambda: total_mib(vm) == before - 16)
        connection.sendall(message(3))
        records = list(struct.iter_unpack("<HQ", receive(connection, 100)))
    assert [tag for tag, _ in records] == list(range(10)) and records[5][1] >> 20 == before - 16
    vm.home.lkvm("balloon", "-n", vm.name, "-d", 1000)
    until(lambda: total_mib(vm) == before)
    vm.pause()
    assert stat(vm)["Bytes in all"] >> 20 == before - 16


def test_free_pages_go_back_to_the_host_and_used_ones_stay(vm):
    pid = vm.info()["pid"]
    vm.sh("dd if=/dev/zero of=/dev/shm/big bs=1M count=80; cp /bin/busybox /dev/shm")
    full = resident_mib(pid)
    vm.sh("rm /dev/shm/big")
    until(lambda: resident_mib(pid) < full - 48)
    vm.sh("cmp /bin/busybox /dev/shm/busybox")
    assert_kernel_is_content(vm)


def test_virtio_console_keeps_input_sent_before_boot(home):
    lines = "".join(f"n=$((n + {number}))\n" for number in range(100))
    flags = ("-k", KERNEL, "-i", BASE_IMAGE, "--console", "virtio", "-p", "quiet", "--network", "mode=none")
    assert home.lkvm("run", *flags, input=lines + "exit $((n % 100))\n", check=False).returncode == 50


def test_dump_and_nmi_reach_linux(vm):
    dump = vm.home.lkvm("debug", "-n", vm.name, "--dump").stdout
    assert re.search(r"rip [0-9a-f]{16}.*Code:\n( [0-9a-f]{2}){8}.*Stack:.*level 4: ", dump, re.DOTALL)
    vm.home.lkvm("debug", "-n", vm.name, "--nmi", 0)
    vm.expect("NMI received")


def test_sysrq_reaches_linux(vm, home):
    for guest in (vm, home.boot()):
        guest.home.lkvm("debug", "-n", guest.name, "--sysrq", "c")
        assert guest.wait() == 70


def test_dump_shows_each_vcpu_and_kvmtools_message_gets_the_same(home):
    vm = start(home, "-c", 2)
    dump = home.lkvm("debug", "-d", "-n", vm.name).stdout
    assert re.findall(r"vCPU (\d)", dump) == ["0", "1"]
    vm.template()
    assert home.lkvm("debug", "-d", "--all").stdout.count("vCPU 0") == 1
    with vm.connect() as connection:
        connection.sendall(message(2, struct.pack("<IIB3x", 1, 0, 0)))
        assert connection.makefile().read().count("Registers:") == 2


def test_refusals_name_the_cause(home):
    plain, driverless = start(home).name, start(home, "--balloon")
    refused(home, "balloon", "-n", plain, "-i", 1, saying="start it with --balloon")
    refused(home, "stat", "-m", "-n", plain, saying="start it with --balloon")
    refused(home, "stat", "-m", "-n", driverless.name, saying="no balloon driver")
    refused(home, "stat", "-m", "-n", driverless.template().name, saying="is a template")
    refused(home, "debug", "-n", plain, "--nmi", 1, saying="no vCPU 1")
