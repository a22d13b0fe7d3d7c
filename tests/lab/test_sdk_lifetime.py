"""No VM is left behind by a block, a `map` or a dead process, except those that are kept."""

import asyncio
import os
import signal
import subprocess
import sys
import threading

import pytest
from harness import BUILD
from sdk.lab import eventually, inside, live

import hyperfork
from hyperfork import aio

pytest_plugins = ["hyperfork.pytest_plugin"]

DISK = bytes(range(256)) * 4096


@pytest.fixture(scope="module")
def disk(tmp_path_factory):
    file = tmp_path_factory.mktemp("disk") / "a b.img"
    file.write_bytes(DISK)
    return file


@pytest.fixture(scope="module")
def booted(module_home, disk):
    with inside(module_home):
        vm = hyperfork.boot(name="booted", memory=128, network="mode=none", disks=[disk])
    with vm:
        yield vm
    assert not live(module_home) and disk.read_bytes() == DISK


@pytest.fixture
def hyperfork_source(booted, module_home):
    with inside(module_home):
        yield booted
    assert live(module_home) == {"booted"}


@pytest.fixture
def others(hyperfork_source, module_home):
    return lambda: live(module_home) - {"booted"}


def test_disk_is_copy_on_write_unless_told_otherwise(booted, disk):
    booted.exec(["dd", "of=/dev/vda", "conv=fsync"], input=b"changed")
    assert booted.exec(["head", "-c7", "/dev/vda"]).stdout == b"changed"
    assert disk.read_bytes() == DISK


def test_image_without_python_is_named_as_the_cause(hyperfork_vm):
    with pytest.raises(hyperfork.GuestOSError, match="an image with python3"):
        hyperfork_vm.python("1")


def test_block_ends_descendants_but_no_sibling(hyperfork_source, others):
    with hyperfork_source.fork() as sibling:
        with pytest.raises(KeyError), hyperfork_source.fork() as vm:
            middle = vm.fork()
            middle.exec(["fork", "2"])
            middle.template(pool=1).fork()
            middle.stop()
            assert len(others()) == 6
            raise KeyError
        assert others() == {sibling.name}


def test_block_ends_a_guest_that_keeps_forking(hyperfork_source, others):
    with hyperfork_source.fork() as vm:
        vm.exec(["sh", "-c", "(for i in 1 2 3 4; do fork; done) >/dev/null 2>&1 &"])
        eventually(lambda: len(others()) > 2)
    assert not others()


def test_kept_vms_outlast_the_block_but_their_clones_do_not(hyperfork_source, others):
    with hyperfork_source.fork() as vm:
        first, second, _ = vm.fork(3, name="job")
        first.write_file("/note", "first")
        first.fork()
        first.keep().fork()
        second.keep()
    assert others() == {"job-1", "job-2"}
    with hyperfork.attach("job-1") as one:
        clone = one.fork()
        with hyperfork.attach("job-1") as two:
            two.fork().fork()
        assert clone.read_file("/note") == b"first" and len(others()) == 3
    assert others() == {"job-1", "job-2"}
    one.stop()
    second.stop()


def test_old_handle_never_reaches_the_new_owner_of_its_name(hyperfork_source):
    old = hyperfork_source.fork(name="reused")
    old.stop()
    with hyperfork_source.fork(name="reused") as new:
        with pytest.raises(hyperfork.VmEnded):
            old.exec(["true"])
        with pytest.raises(hyperfork.BootError, match="taken"):
            hyperfork.boot(name="reused", memory=128, network="mode=none")
        old.stop(tree=True)
        assert new.exec(["echo", "alive"]).stdout == b"alive\n"


@pytest.mark.parametrize("failure", [ZeroDivisionError, KeyboardInterrupt])
def test_map_ends_its_clones_at_a_failure_or_ctrl_c(hyperfork_source, others, failure):
    began, both = [], threading.Barrier(2)

    def job(clone, n):
        began.append(n)
        both.wait()
        if n == 1 and failure is ZeroDivisionError:
            raise failure
        if n == 1:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        clone.exec(["sleep", "9999"])

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(failure):
            hyperfork_source.map(job, range(100), concurrency=2)
    finally:
        signal.signal(signal.SIGINT, before)
    assert sorted(began) == [0, 1] and not others()


def test_cancelled_fork_and_map_leave_nothing(hyperfork_source, others):
    async def cancel(awaitable, when):
        task = asyncio.ensure_future(awaitable)
        await when
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert not others()

    async def job(clone, _):
        began.set()
        await clone.exec(["sleep", "9999"])

    async def main():
        vm = await aio.attach("booted")
        await cancel(vm.fork(3), asyncio.sleep(0))
        await cancel(vm.map(job, range(100), concurrency=3), began.wait())

    began = asyncio.Event()
    asyncio.run(main())


def test_failed_boots_show_the_console_and_leave_nothing(hyperfork_source, others):
    with pytest.raises(hyperfork.BootError, match="(?s)status 70.*Kernel panic"):
        hyperfork.boot(None, memory=128, network="mode=none", params="root=/dev/absent")
    with pytest.raises(hyperfork.Timeout):
        hyperfork.boot(memory=128, network="mode=none", flags=["--no-vsock"], timeout=1)
    assert not others()


def python(script):
    return subprocess.Popen(
        [sys.executable, "-c", script],
        env={**os.environ, "PYTHONPATH": str(BUILD / "tests/sdk/wheel")},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )


SCRIPT = """
import sys, hyperfork
vm = {source}
vm.exec(["fork"])
template = vm.template(pool=1)
template.fork(name="kept").keep().fork()
template.fork().exec(["fork"])
print(flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize(
    "source, killed",
    [
        ('hyperfork.boot(memory=128, network="mode=none")', True),
        ('hyperfork.attach("booted").fork()', True),
        ('hyperfork.attach("booted").fork()', False),
    ],
    ids=["booted, killed", "attached, killed", "attached, exits"],
)
def test_process_leaves_only_what_it_kept(others, source, killed):
    with python(SCRIPT.format(source=source)) as process:
        assert process.stdout.readline() and len(others()) == 7
        if killed:
            os.killpg(process.pid, signal.SIGKILL)
    if killed:
        eventually(lambda: others() == {"kept"})
    assert others() == {"kept"}
    kept = hyperfork.attach("kept")
    assert kept.exec(["hostname"]).stdout == b"kept\n"
    kept.stop()


CHILD_SCRIPT = """
import asyncio, os, sys, time
from hyperfork import aio, attach

async def die_while_forking():
    asyncio.ensure_future((await aio.attach("parents")).fork(2, name="childs"))
    await asyncio.sleep(0)
    while not os.path.exists(os.environ["HOME"] + "/.lkvm/childs-2.record"):
        time.sleep(0.01)  # which keeps the reply unread
    os.kill(os.getpid(), 9)

with attach("booted").fork(name="parents"):
    if not os.fork():
        asyncio.run(die_while_forking())
    os.wait()
    print(flush=True)
    sys.stdin.read()
"""


def test_child_process_that_dies_during_a_fork_takes_only_its_own_clones(others):
    with python(CHILD_SCRIPT) as process:
        assert process.stdout.readline()
        assert hyperfork.attach("parents").info()["state"] == "running"
        eventually(lambda: others() == {"parents"})
