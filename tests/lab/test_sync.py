"""Stopping loses no finished work."""

import socket
import subprocess

import pytest
from daemon_guest import sh, start
from harness import BUILD, KERNEL
from sdk.lab import inside

import hyperfork

IMAGE = BUILD / "tests/services/user.ext4"
# Nothing then reaches the disk unless it is asked for.
WRITE = "mount -o remount,commit=600 /; echo 0 >/proc/sys/vm/dirty_writeback_centisecs; echo kept >/root/f"


def kept(image):
    """The journal is replayed first, as at a boot."""
    subprocess.run(["/sbin/e2fsck", "-p", image], capture_output=True, check=False)
    argv = ["/sbin/debugfs", "-R", "cat /root/f", image]
    return subprocess.run(argv, capture_output=True, check=True).stdout == b"kept\n"


@pytest.fixture
def disk(tmp_path):
    subprocess.run(["cp", "--sparse=always", IMAGE, tmp_path / "disk"], check=True)
    return tmp_path / "disk"


@pytest.fixture(scope="module")
def source(module_home):
    vm = start(module_home, "-m", 128, "-d", f"{IMAGE},cow")
    sh(vm, WRITE, "-u", "root")
    vm.pause()
    return vm


@pytest.mark.parametrize("way", ["stop", "paused", "all", "force", "signal", "done", "sdk", "owner"])
def test_finished_writes_outlast_the_vm(home, disk, way):
    owner, keeper = socket.socketpair()
    with keeper:
        flags = ("-m", 128, "-d", disk, "-p", "quiet", "--owner-fd", keeper.fileno())
        vm = home.run("-k", KERNEL, *flags, pass_fds=[keeper.fileno()])
    vm.expect(r"\$ ")
    sh(vm, WRITE, "-u", "root")
    if way == "paused":
        vm.pause()
    if way == "signal":
        vm.process.terminate()
    elif way == "done":
        home.lkvm("exec", "-n", vm.name, "-u", "root", "/bin/done", check=False)
    elif way == "owner":
        owner.close()
    elif way == "sdk":
        with inside(home):
            hyperfork.attach(vm.name).stop()
    else:
        target = ["--all"] if way == "all" else ["-n", vm.name]
        assert home.lkvm("stop", *target, *(["--force"] if way == "force" else [])).stderr == ""
    vm.process.wait()
    owner.close()
    assert kept(disk) == (way != "force")


@pytest.mark.parametrize("force", [[], ["--force"]])
@pytest.mark.parametrize("command", [["export-disk"], ["stop", "--keep-disk"]])
def test_copy_of_a_clones_disk_has_its_finished_writes(source, tmp_path, command, force):
    clone = source.fork()
    source.home.lkvm(*command, tmp_path / "copy", "-n", clone.name, *force)
    source.home.lkvm("stop", "-n", clone.name, check=False)
    assert kept(tmp_path / "copy") == (not force)


def test_export_leaves_a_paused_vm_paused_and_says_what_is_missing(source, tmp_path):
    result = source.home.lkvm("export-disk", "--n", source.name, tmp_path / "copy")
    assert "is left out: it is paused" in result.stderr and source.info()["state"] == "paused"


@pytest.mark.long
def test_guest_that_never_answers_is_stopped_with_a_warning(home, disk):
    vm = start(home, "-m", 128, "-d", disk)
    sh(vm, "kill -STOP $(cut -d' ' -f4 /proc/$PPID/stat)", "-u", "root")
    assert "does not answer" in home.lkvm("stop", "-n", vm.name).stderr
    assert vm.info()["state"] == "ended"
