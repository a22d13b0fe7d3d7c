"""A running Linux guest, forked from the host and from inside. Each test works on a clone of one boot."""

import re
import time

import pytest
from guest_date import date_lag
from harness import BUILD, PATIENCE, GuestError, Vm

IMAGE = BUILD / "tests/workloads.cpio"
CLOCKSOURCE = "cat /sys/devices/system/clocksource/clocksource0/current_clocksource"
RESEEDED = "crng reseeded due to virtual machine fork"

any_route = pytest.mark.usefixtures("any_route")


def frozen(vm):
    """A paused source costs the other tests no CPU."""
    vm.home.lkvm("pause", "-n", vm.name)
    return vm


def clone_for_one_test(source):
    vm = source.fork()
    yield vm
    source.home.lkvm("stop", "-n", vm.name, "--tree", check=False)


@pytest.fixture(scope="module")
def one_cpu(module_home):
    return frozen(module_home.boot(image=IMAGE))


@pytest.fixture(scope="module")
def four_cpus(module_home):
    return frozen(module_home.boot("-c", 4, image=IMAGE))


@pytest.fixture
def vm(one_cpu):
    yield from clone_for_one_test(one_cpu)


@pytest.fixture
def smp(four_cpus):
    yield from clone_for_one_test(four_cpus)


def clones_of(source):
    vms = source.home.list("--run", "--ended")
    return [Vm(source.home, vm["name"]) for vm in vms if vm["source"] == source.name]


def assert_date_survives_pause_and_fork(source):
    """Linux counts timer ticks for much of its boot and loses some on a busy host. That lag must not grow."""
    least, most = date_lag(source)
    assert most > -1 and least < PATIENCE
    frozen(source)
    time.sleep(4)
    clone = source.fork()
    source.home.lkvm("resume", "-n", source.name)
    for vm in (clone, source):
        now_least, now_most = date_lag(vm)
        assert now_least < most + 1 and now_most > least - 1
    return clone


def assert_kernel_is_content(vm):
    assert not re.findall(r".*(?:WARNING:|BUG:|Call Trace|Bad FPU|unchecked MSR|unstable).*", vm.sh("dmesg"))
    assert vm.sh("cat /proc/sys/kernel/tainted") in ("0", "4")  # 4 is for the model of CPU


def start_workload(vm, program):
    vm.send(f"{program} &\n")
    vm.expect("working\n")


def finish_workload(vm):
    vm.sh("kill $!; wait $!")


def fork_during(vm, program, count):
    """Returns a clone's clone. The workload has ended well in it, in its source and in the other clones."""
    start_workload(vm, program)
    for _ in range(count):
        clone = vm.fork()
        finish_workload(clone)
        clone.stop()
    clone = vm.fork()
    finish_workload(vm)
    grandchild = clone.fork()
    clone.stop()
    finish_workload(grandchild)
    return grandchild


def assert_sleepers_wake(vm, cpus, forks):
    start_workload(vm, "sleeper")
    for turn in range(forks):
        time.sleep(turn * 0.037 % 0.1)
        clone = vm.fork(detach=True)
        # The first of two may have been on its way before the fork.
        clone.expect("(?s)" + "".join(f"(?=.*<{cpu}>.*<{cpu}>)" for cpu in range(cpus)))
        clone.stop()


@any_route
def test_sleeper_wakes_with_no_input(vm):
    assert_sleepers_wake(vm, cpus=1, forks=15)


@any_route
def test_sleeper_on_each_vcpu_wakes(smp):
    assert_sleepers_wake(smp, cpus=4, forks=10)


@any_route
def test_time_never_goes_back_while_hopping_cpus(smp):
    clocksource = smp.sh(CLOCKSOURCE)
    clone = fork_during(smp, "clock-hopper", 2)
    assert clone.sh(CLOCKSOURCE) == clocksource
    assert_kernel_is_content(clone)


@any_route
def test_vector_registers_survive_task_switching(smp):
    assert_kernel_is_content(fork_during(smp, "vector-holder", 2))


@any_route
def test_no_task_waits_for_ever_on_a_page(smp):
    clone = fork_during(smp, "page-toucher", 2)
    clone.sh("while grep -q '^State:.D' /proc/[0-9]*/status; do sleep 0.1; done")
    assert_kernel_is_content(clone)


@any_route
def test_source_answers_after_a_good_and_a_failed_fork(vm):
    clone = vm.fork()
    assert vm.sh("echo good") == "good"
    for options in ({"name": clone.name}, {"count": 5000}):
        with pytest.raises(GuestError):
            vm.fork_many(options.pop("count", None), **options)
        assert vm.sh("echo failed") == "failed"


@any_route
def test_date_agrees_with_the_host_after_a_pause_and_a_fork(vm):
    assert_date_survives_pause_and_fork(vm)


@any_route
def test_memory_is_private(vm):
    vm.sh("echo shared >/tmp/file")
    family = [vm, *vm.fork_many(2)]
    for member in family:
        member.sh(f"echo {member.name} >>/tmp/file")
    for member in family:
        assert member.sh("cat /tmp/file").split() == ["shared", member.name]


@any_route
def test_chain_of_clones_outlives_its_sources(vm):
    for depth in range(8):
        vm.sh(f"chain=${{chain}}{depth}")
        source, vm = vm, vm.fork()
        source.stop()
    assert vm.sh("sleep 0.1; echo $chain") == "01234567"
    assert_kernel_is_content(vm)


def test_host_fork_reseeds_through_vmgenid(vm):
    count = f"dmesg | grep -c '{RESEEDED}'"
    vm.sh(f"until [ $({count}) = 1 ]; do sleep 0.1; done")
    clone = vm.fork()
    clone.sh(f"until [ $({count}) = 2 ]; do sleep 0.1; done")
    assert vm.sh(count) == "1"


def test_guest_fork_numbers_its_clones_and_done_gives_their_status(vm):
    vm.send("i=$(fork 3); echo index $i.; [ $i = 0 ] || /bin/done $((i + 10))\n")
    vm.expect("index 0.")
    results = {clone.wait(): clone.expect(r"index (\d)\.")[1] for clone in clones_of(vm)}
    assert results == {11: "1", 12: "2", 13: "3"}
    assert vm.sh("echo alive") == "alive"


def test_fork_and_done_work_in_a_background_job(vm):
    vm.send("/bin/done 1$(fork) &\n")
    assert vm.wait() == 10
    assert [clone.wait() for clone in clones_of(vm)] == [11]


def test_shell_of_the_harness_outlives_its_background_job(vm):
    vm.sh("(sleep 1; (sleep 1; echo job ended) &) &")
    vm.expect("job ended")
    assert "alive" in vm.sh("echo alive")


def test_hyperforks_commands(vm):
    vm.send("/reset; /fork; /reset; /done\n")
    assert vm.wait() == 0
    (clone,) = clones_of(vm)
    assert clone.wait() == 0
    assert re.fullmatch(r"Counter 1: \d+\n0\nCounter 2: \d+\nExit: \d+\n", vm.log())
    assert re.fullmatch(r"1\nCounter 2: \d+\nExit: \d+\n", clone.log())


def test_program_written_for_hyperfork(vm):
    vm.send("classic\n")
    assert vm.wait() == 0
    (clone,) = clones_of(vm)
    assert clone.wait() == 0
    ending = r"signature 0x8b\nCounter 2: \d+\nExit: \d+\n"
    assert re.fullmatch(rf"Counter 1: \d+\n{ending}", vm.log())
    assert re.fullmatch(ending, clone.log())


def test_forks_from_two_cpus_make_four_vms(smp):
    smp.send(
        "for n in 1 2; do taskset $n fork >/tmp/$n & done; wait; /bin/done 1$(cat /tmp/1)$(cat /tmp/2)\n"
    )
    statuses, family = [], [smp]
    for member in family:
        statuses.append(member.wait())
        family += clones_of(member)
    assert sorted(statuses) == [100, 101, 110, 111]


@pytest.mark.parametrize(
    ("line", "status"), [("poweroff -f", 0), ("reboot -f", 0), ("echo c >/proc/sysrq-trigger", 70)]
)
def test_kernel_ends_a_clone_and_no_other(smp, line, status):
    clone = smp.fork()
    clone.send(f"{line}\n")
    assert clone.wait() == status
    assert smp.sh("echo alive") == "alive"


def test_killed_command_is_told_from_one_that_chose_the_status(vm):
    chooser = vm.fork()
    chooser.send("exit 143\n")
    vm.send("exec sh -c 'kill -TERM $$'\n")
    said = vm.home.lkvm("wait", "-n", vm.name, check=False)
    assert said.returncode == chooser.wait() == 143 and "killed by signal 15" in said.stderr
    assert (vm.info()["reason"], chooser.info()["reason"]) == ("its command was killed by signal 15", "done")
