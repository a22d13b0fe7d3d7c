"""Pools of live VMs, and the working sets of their clones."""

import contextlib
import os
import random
import re
import signal
import zlib
from pathlib import Path

import pytest
from harness import LKVM, GuestError, Vm
from puppet_guest import USAGE, answers, ask, clones_of, files, refused, start, until
from puppet_host import family, keeper_of, pid_of

MIB, PAGE = 1 << 20, 4096
MOUNT = "mount -t 9p -o trans=virtio"


@pytest.fixture
def source(home):
    vm = start(home, "-m", 64, "--pool", 2, name="source")
    vm.await_pool()
    assert ask(vm, "41vg", "value") == 41
    return vm


def parent(pid):
    """None for a process that has gone, as a waiting clone does when it is replaced."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def unnamed(vm):
    keeper = keeper_of(vm)
    return family(keeper) - {keeper} - {other["pid"] for other in vm.home.list("--no-usage")}


def follower_of(vm):
    (follower,) = (pid for pid in unnamed(vm) if parent(pid) == pid_of(vm))
    return follower


def pooled_fork(vm, **options):
    vm.await_pool()
    clone = vm.fork(**options)
    assert clone.report["pooled"]
    return clone


def test_each_clone_is_the_source_at_its_request(source):
    clones = []
    for value in range(5):
        assert ask(source, f"{value}vg", "value") == value
        clones.append(pooled_fork(source))
    assert [ask(clone, "g", "value") for clone in clones] == list(range(5))
    assert ask(clones[0], "9vg", "value") == 9 and ask(source, "g", "value") == 4
    assert clones[0].info()["source"] == "source" and "pool" not in clones[0].info()


def test_follower_makes_what_the_pool_lacks_and_the_guest_can_ask(source):
    clones = source.fork_many(5)
    assert [clone.report["pooled"] for clone in clones] == [True, True, False, False, False]
    assert {parent(pid_of(clone)) for clone in clones} != {pid_of(source)}
    assert [ask(clone, "g", "value") for clone in clones] == [41] * 5
    for clone in clones:
        clone.stop()
    source.await_pool()
    assert ask(source, "2f", "fork") == 0
    made = clones_of(source)
    assert sorted(int(clone.expect(r"fork (\d+)\n")[1]) for clone in made) == [1, 2]
    assert all(clone.info()["pooled"] for clone in made)


def test_fork_and_restore_give_pools_too(home, source):
    home.lkvm("fork", "-n", "source", "-d", "child", "--pool", 1)
    assert ask(child := Vm(home, "child"), "42vg", "value") == 42
    home.lkvm("save", "-n", "child", home.path / "saved")
    home.lkvm("restore", home.path / "saved", "--name", "restored", "--daemon", "--pool", 1)
    for value, vm in enumerate((child, Vm(home, "restored"), source.template().fork(pool=1))):
        vm.await_pool()
        assert ask(vm, f"{value}vg", "value") == ask(pooled_fork(vm), "g", "value") == value


def test_resettable_source_hands_over_what_a_reset_puts_back(source):
    worker = source.fork(resettable=True, pool=1)
    assert not worker.report["pooled"]
    worker.await_pool()
    assert ask(worker, "7vg", "value") == ask(pooled_fork(worker), "g", "value") == 7
    worker.reset()
    assert ask(pooled_fork(worker), "g", "value") == 41


def test_pool_comes_back_after_a_migration_that_fails_and_goes_with_one_that_works(home, source):
    assert home.lkvm("migrate", "-n", "source", "--", "head", "-c", 100, check=False).returncode
    assert ask(source, "42vg", "value") == ask(pooled_fork(source), "g", "value") == 42
    follower = follower_of(source)
    home.lkvm("migrate", "-n", "source", "--", LKVM, "restore", "-", "--name", "moved", "--pool", 1)
    until(lambda: not Path(f"/proc/{follower}").exists())
    assert ask(pooled_fork(Vm(home, "moved")), "g", "value") == 42


def test_source_that_outruns_its_pool_is_forked_plainly_until_it_has_a_new_one(source):
    def plain_fork():
        """Over 32 MiB ends a follower at any speed. On a slow host the next one may come before the fork."""
        source.await_pool()
        follower = follower_of(source)
        source.send("9000P")
        until(lambda: parent(follower) is None)
        clone = source.fork()
        source.expect("dirtied 9000")
        return None if clone.report["pooled"] else clone

    clone = until(plain_fork)
    assert parent(pid_of(clone)) == pid_of(source) and answers(clone)
    assert ask(pooled_fork(source), "g", "value") == 41


@pytest.mark.parametrize("victim", ["follower", "clone"])
def test_killed_part_of_a_pool_is_replaced_and_all_go_with_a_killed_source(home, source, victim):
    follower, keeper = follower_of(source), keeper_of(source)
    pid = follower if victim == "follower" else min(unnamed(source) - {follower})
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
    until(lambda: pid not in (left := unnamed(source)) and len(left) == 3)
    assert ask(clone := pooled_fork(source), "g", "value") == 41
    os.kill(pid_of(source), signal.SIGKILL)
    until(lambda: family(keeper) == {keeper, pid_of(clone)})
    assert answers(clone)


def test_pool_can_be_resized_and_bad_requests_change_nothing(home, source):
    before = files(home)
    refused(home, "fork", "-n", "source", "--pool", 513, saying="0 to 512", status=USAGE)
    refused(home, "fork", "-n", "source", "-d", "source", saying="taken")
    for request in ({"op": "pool"}, {"op": "pool", "size": -1}, {"op": "fork", "pool": 513}):
        with pytest.raises(GuestError, match="pool"):
            source.call(request)
    assert files(home) == before
    source.call({"op": "pool", "size": 0})
    until(lambda: not unnamed(source))
    assert "pool" not in source.info() and not source.fork().report["pooled"]
    with pytest.raises(GuestError, match="template"):
        source.template().call({"op": "pool", "size": 1})


def test_scattered_writes_cost_a_pool_only_their_pages_and_it_is_killed_first(source):
    assert ask(source, "60m", "dirtied") == 60
    pooled_fork(source).stop()
    source.await_pool()
    for pid in unnamed(source):
        assert private_pages(pid) < 30 * 512 / 4
        until(lambda pid=pid: int(Path(f"/proc/{pid}/oom_score_adj").read_text()) > 0)


def sums_of_ram(pid, mib):
    """One for each page."""
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        begin, end = (int(part, 16) for part in line.split()[0].split("-"))
        if end - begin == mib * MIB:
            with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
                memory.seek(begin)
                return [zlib.crc32(memory.read(PAGE)) for _ in range(mib * MIB // PAGE)]
    raise AssertionError("no mapping has the size of the RAM")


def test_all_of_ram_is_the_same_after_random_work_with_io(home):
    """The follower takes the very updates that the clone does, and unlike the clone it does not run on."""
    (shared := home.path / "shared").mkdir()
    (shared / "data").write_bytes(random.Random(1).randbytes(MIB))
    (disk := home.path / "disk").write_bytes(random.Random(2).randbytes(4 * MIB))
    devices = ("--rng", "--balloon", "-d", disk, "--9p", shared, "--network", "mode=user")
    source = home.boot("-m", 96, "-c", 2, *devices)
    source.sh(f"mkdir -p /mnt/s; {MOUNT} kvm_9p /mnt/s; exec 3<>/mnt/s/gone; rm /mnt/s/gone")
    source.call({"op": "pool", "size": 1})
    work = [
        "dd if=/dev/vda of=/tmp/a bs=64k skip={n} count=4 iflag=direct status=none",
        "dd if=/dev/hwrng of=/dev/vda bs=4k seek={n} count=2 oflag=direct status=none",
        "dd if=/mnt/s/data of=/tmp/b bs=16k skip={n} count=8 status=none",
        "ping -c 1 -W 60 192.168.33.1 >/dev/null",
        "echo {n} >&3",
    ]
    state = "md5sum /tmp/a /tmp/b; dd if=/dev/vda bs=256k count=1 iflag=direct status=none | md5sum"
    chance = random.Random(3)
    source.await_pool()
    follower = follower_of(source)
    for _ in range(2):
        source.sh("; ".join(step.format(n=chance.randrange(50)) for step in chance.sample(work * 2, 10)))
        expected = source.sh(state)
        source.sh("( (while [ ! -e /tmp/stop ]; do cat /mnt/s/data >/dev/null; done; rm /tmp/stop) & )")
        source.pause()
        clone = pooled_fork(source)
        assert clone.sh(f"touch /tmp/stop; echo more >&3 && {state}") == expected
        clone.stop()
        source.await_pool()
        theirs = sums_of_ram(pid_of(source), 96)
        for pid in unnamed(source):
            if pid == follower or parent(pid) == follower:
                assert [page for page, ours in enumerate(sums_of_ram(pid, 96)) if ours != theirs[page]] == []
        assert follower_of(source) == follower
        home.lkvm("resume", "-n", source.name)
        source.sh("touch /tmp/stop; while [ -e /tmp/stop ]; do sleep 0.1; done")


def nested_faults(vm, command, label):
    """Those that the guest takes to obey the command."""
    (folder,) = Path("/sys/kernel/debug/kvm").glob(f"{pid_of(vm)}-*")
    before = int((folder / "pf_taken").read_text())
    ask(vm, command, label)
    return int((folder / "pf_taken").read_text()) - before


def private_pages(pid):
    return int(re.search(r"Private_Dirty:\s*(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())[1]) // 4


@pytest.fixture
def filled(home, request):
    vm = start(home, "-m", 64, *getattr(request, "param", ()))
    ask(vm, "2000P", "dirtied")
    return vm


def teach(vm, command, label):
    """Returns once the clone has gone, and so has reported."""
    clone = vm.fork()
    ask(clone, command, label)
    clone.stop()
    until(lambda: not Path(f"/proc/{pid_of(clone)}").exists())


@pytest.mark.parametrize("filled", [(), ("--no-thp",)], indirect=True, ids=str)
def test_later_clones_start_with_the_pages_that_earlier_ones_wrote_and_read(filled):
    for _ in range(3):
        teach(filled, "300P2000S", "summed")
    clone = filled.fork()
    assert nested_faults(clone, "300P2000S", "summed") < 500
    assert nested_faults(clone.fork(), "300P", "dirtied") < 50


@pytest.mark.parametrize("filled", [("--no-working-set",)], indirect=True, ids=str)
def test_working_sets_can_be_turned_off(filled):
    teach(filled, "300P", "dirtied")
    assert nested_faults(filled.fork(), "300P", "dirtied") >= 300


def test_first_clone_of_a_clone_gains_from_what_that_has_touched(filled):
    ask(child := filled.fork(), "300P", "dirtied")
    assert nested_faults(child.fork(), "300P", "dirtied") < 50


def test_pages_that_clones_no_longer_use_are_dropped(filled):
    teach(filled, "2000P", "dirtied")
    busy = private_pages(pid_of(clone := filled.fork()))
    clone.stop()

    def has_shrunk():
        pages = private_pages(pid_of(clone := filled.fork()))
        clone.stop()
        return pages < busy - 1000

    until(has_shrunk)
