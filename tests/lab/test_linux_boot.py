"""Linux guests that need a boot of their own: other kernels, machines, parameters and images."""

import pytest
from harness import BASE_IMAGE, BUILD, KERNEL, PATIENCE, SHELL
from test_linux import (
    RESEEDED,
    assert_date_survives_pause_and_fork,
    assert_kernel_is_content,
    clones_of,
    frozen,
)

DEBIAN = BUILD / "tests/debian-cloud"
VMLINUX = BUILD / "guest/vmlinux"
PANIC = "echo c >/proc/sysrq-trigger"
ENDINGS = [("poweroff -f", 0), ("reboot -f", 0), (PANIC, 70)]


def assert_forks_both_ways(source):
    clone = source.fork()
    clone.send("i=$(fork); sleep 0.1; /bin/done 2$i\n")
    assert clone.wait() == 20
    assert [grandchild.wait() for grandchild in clones_of(clone)] == [21]


@pytest.fixture(scope="module")
def debian(module_home):
    return frozen(module_home.boot(kernel=DEBIAN))


def test_debians_kernel_forks(debian):
    assert_forks_both_ways(debian)
    source = debian.fork()
    clone = assert_date_survives_pause_and_fork(source)
    assert "cloud" in clone.sh("uname -r")
    assert_kernel_is_content(clone)
    debian.home.lkvm("stop", "-n", source.name, "--tree")


@pytest.mark.parametrize(("line", "status"), ENDINGS)
def test_debians_kernel_ends_the_vm(debian, line, status):
    clone = debian.fork()
    clone.send(f"{line}\n")
    assert clone.wait() == status


def test_debians_kernel_reboots_through_the_firmware_with_no_defaults(home):
    source = home.boot("--nodefaults", kernel=DEBIAN, params="console=ttyS0")
    source.send("reboot -f\n")
    assert source.process.wait(PATIENCE) == 0


def test_vmlinux_forks_and_its_panic_ends_run(home):
    source = home.boot(kernel=VMLINUX)
    assert_forks_both_ways(source)
    source.send(f"{PANIC}\n")
    assert source.process.wait(PATIENCE) == 70


def test_endings_need_no_default_parameters(home):
    source = home.boot("--nodefaults", params="console=ttyS0")
    for line, status in ENDINGS:
        clone = source.fork()
        clone.send(f"{line}\n")
        assert clone.wait() == status, line
    source.send("poweroff -f\n")
    assert source.process.wait(PATIENCE) == 0


@pytest.mark.long
def test_fork_during_early_boot(home):
    source = home.run("-k", KERNEL, "-i", BASE_IMAGE, "-c", 2, "-p", SHELL)
    family = [source, frozen(source.fork())]
    for stage in ("smp: Bringing up", "Serial: 8250"):
        source.expect(stage)
        family.append(frozen(source.fork()))
    for vm in family:
        home.lkvm("resume", "-n", vm.name)
        vm.send("sleep 0.1; echo $(nproc) CPUs up\n")
        assert vm.expect(r"(\d+) CPUs up")[1] == "2"
        assert_kernel_is_content(vm)
        vm.stop()


@pytest.mark.long
def test_no_kvmclock_forks_and_keeps_the_date(home):
    clone = assert_date_survives_pause_and_fork(home.boot("-c", 2, params="no-kvmclock"))
    assert "kvm-clock" not in clone.sh("cat /sys/devices/system/clocksource/*/available_clocksource")
    assert_kernel_is_content(clone)
    assert_forks_both_ways(clone)


def test_guest_without_vmgenid_driver_forks_and_fork_returns_reseeded(home):
    source = home.boot(params="initcall_blacklist=vmgenid_plaform_driver_init")
    source.sh("! ls /sys/bus/*/drivers | grep vmgenid")
    source.send("fork 3; read id </proc/sys/kernel/random/uuid; echo drew $id.\n")
    drawn = [source.expect(r"drew (\S+)\.")[1]]
    drawn += [clone.expect(r"drew (\S+)\.")[1] for clone in clones_of(source)]
    assert len(set(drawn)) == 4
    assert RESEEDED not in source.fork().sh("sleep 0.1; dmesg")


def test_guest_is_refused_past_max_clones(home):
    source = home.boot("--max-clones", 2)
    assert "too many live clones" in source.sh("! fork 3")
    assert not clones_of(source)
    first = source.fork()
    second = first.fork()
    assert "too many live clones" in second.sh("! fork")
    first.stop()
    second.send("echo index $(fork).\n")
    assert second.expect(r"index (\d*)\.")[1] == "0"


def test_largest_machine(home):
    """Starting every CPU is slow under emulation, so the clone starts only the last."""
    clone = home.boot("-c", 32, "-m", 4608, params="maxcpus=1").fork()
    assert clone.sh("cat /sys/devices/system/cpu/present") == "0-31"
    assert int(clone.sh("grep MemTotal /proc/meminfo").split()[1]) > 4 << 20
    clone.sh("echo 1 >/sys/devices/system/cpu/cpu31/online")
    grandchild = clone.fork()
    assert grandchild.sh("taskset -c 31 sh -c 'sleep 0.1; cut -d\\  -f39 /proc/self/stat'") == "31"
    assert_kernel_is_content(grandchild)


def test_python_fork_reseeds_random_and_numpy(home):
    program = [
        "print('started')",
        "import hyperfork_guest, numpy.random, random",
        "random.seed(1); numpy.random.seed(1)",
        "index = hyperfork_guest.fork(2)",
        "print('drew', index, random.random(), numpy.random.random())",
        "hyperfork_guest.done(index + 5)",
    ]
    parameters = f'quiet -- python3 -c "{"; ".join(program)}"'
    source = home.run("-k", KERNEL, "-i", BUILD / "guest/python.cpio", "-m", 384, "-p", parameters)
    source.expect("started")
    assert source.wait() == 5
    family = [source, *clones_of(source)]
    drawn = {vm.wait(): vm.expect(r"drew (\d) (\S+) (\S+)\s").groups() for vm in family}
    assert {status: each[0] for status, each in drawn.items()} == {5: "0", 6: "1", 7: "2"}
    assert drawn[5][1:] == ("0.13436424411240122", "0.417022004702574")
    assert len({number for each in drawn.values() for number in each[1:]}) == 6
