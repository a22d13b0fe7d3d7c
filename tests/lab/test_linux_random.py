"""With our kernel, clones never draw equal random bytes, not even before they have reseeded."""

import time

import pytest
from daemon_guest import sh, start
from harness import BUILD

CLONES = 6
# After a pause, Debian's kernel would owe ordinary tasks a turn, and might reseed in it.
NEVER_PREEMPT = (
    "mount -t debugfs none /sys/kernel/debug && echo 0 >/sys/kernel/debug/sched/fair_server/cpu0/runtime"
    " && echo -1 >/proc/sys/kernel/sched_rt_runtime_us"
)


def first_draws(home, prepare=":", **options):
    source = home.boot(image=BUILD / "tests/workloads.cpio", **options)
    source.sh(prepare)
    source.send("random-drawer\n")
    source.expect("working\n")
    source.pause()
    time.sleep(3)
    clones = source.fork_many(CLONES // 2) + source.template(pool=1).fork_many(CLONES // 2)
    return [value for clone in clones for value in clone.expect(r"drew (\w+) (\S+) (\S+)\n").groups()]


@pytest.mark.parametrize("params", ["", "clearcpuid=rdrand,rdseed"], ids=["rdrand", "no rdrand"])
def test_no_value_appears_twice(home, params):
    assert len(set(first_draws(home, params=params))) == 3 * CLONES


@pytest.mark.long
def test_values_repeat_with_vmgenid_but_without_our_patch(home):
    assert len(set(first_draws(home, NEVER_PREEMPT, kernel=BUILD / "tests/debian-cloud"))) < 3 * CLONES


def test_agent_reseeds_a_kernel_that_has_no_vmgenid(home):
    source = start(home, "-i", "base", params="initcall_blacklist=vmgenid_plaform_driver_init")
    assert sh(source, "ls /sys/bus/platform/drivers | grep -c vmgenid || :") == "0"
    script = "head -c 16 /dev/urandom | md5sum | cut -c-32; cat /proc/sys/kernel/random/uuid"
    source.pause()
    assert len({value for clone in source.fork_many(3) for value in sh(clone, script).split()}) == 6
