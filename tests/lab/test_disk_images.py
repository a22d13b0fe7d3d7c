"""What becomes of the images that a first VM writes to. A boot is slow, so each test checks several disks."""

import os
import shutil
import signal
import time
from pathlib import Path

import pytest
from disk_images import GUEST, MIB, blank, checked_file, ext4, journal_of, sector, tool
from harness import BUILD, KERNEL, PATIENCE, GuestError, Home
from puppet_guest import FATAL


def boot(home, *specs):
    return home.boot("-m", 128, *(word for spec in specs for word in ("-d", spec)), image=GUEST)


def put(vm, disks, number, text):
    write = f"printf {text} | dd of=/dev/vd$disk seek={number} conv=sync,fsync status=none"
    vm.sh(f"(for disk in {' '.join(disks)}; do {write} || exit; done)")


def complaint(home, spec):
    """What `run` says of a disk. Past that, it fails for want of a kernel."""
    said = home.lkvm("run", "-d", spec, "-k", home.path / "no-kernel", check=False).stderr
    return "" if "no-kernel" in said else said


@pytest.fixture
def loop(tmp_path):
    device = tool("losetup", "--find", "--show", blank(tmp_path / "looped")).strip()
    yield device
    tool("losetup", "--detach", device)


@pytest.fixture
def small(tmp_path):
    folder = tmp_path / "small"
    folder.mkdir()
    tool("mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", folder)
    yield folder
    tool("umount", "--lazy", folder)


def test_writes_go_in_directly_until_a_fork_and_then_when_the_family_ends(loop, home, tmp_path):
    root, direct = ext4(tmp_path / "root"), blank(tmp_path / "direct")
    vm = boot(home, root, f"{direct},direct", f"{loop},direct")
    assert "root=/dev/vda rw" in vm.sh("cat /proc/cmdline")
    assert vm.sh("cat /sys/block/vda/queue/write_cache") == "write back"
    vm.sh("mkdir /m && mount /dev/vda /m && echo before >/m/file")
    vm.sh("dd if=/dev/urandom of=/dev/vdb bs=64k count=16 conv=fsync status=none")
    assert direct.stat().st_blocks * 512 >= MIB
    vm.sh("blkdiscard /dev/vdb")
    assert direct.stat().st_blocks == 0
    put(vm, "bc", 0, "early")
    assert sector(direct, 0) == sector(loop, 0) == b"early"

    clone = vm.fork()
    vm.template(pool=1)
    for each in (vm, clone):
        put(each, "bc", 1, each.name)
        each.sh(f"echo {each.name} >>/m/file && umount /m")
    vm.sh("printf unflushed | dd of=/dev/vdb seek=2 conv=sync oflag=direct status=none")
    vm.stop()
    assert vm.process.wait() == 0
    assert sector(direct, 1) == sector(loop, 1) == b""
    assert all("in use" in complaint(home, spec) for spec in (root, f"{root},cow", loop))
    home.lkvm("stop", "-n", clone.name, "--keep-disk", tmp_path / "kept")

    home.lkvm("stop", "--all")
    assert sector(direct, 1) == sector(loop, 1) == vm.name.encode() and sector(direct, 2) == b"unflushed"
    assert checked_file(root, "file") == f"before\n{vm.name}\n"
    assert checked_file(tmp_path / "kept", "file") == f"before\n{clone.name}\n"
    assert not journal_of(root).exists() and complaint(home, root) == complaint(home, loop) == ""


def test_a_block_device_that_is_held_as_a_mount_would_is_only_read(loop, home):
    with open(os.open(loop, os.O_RDONLY | os.O_EXCL)):
        assert "in use" in complaint(home, loop)
        assert complaint(home, f"{loop},cow") == ""


def test_run_returns_with_the_root_disk_merged(home, tmp_path):
    root = Path(shutil.copy(BUILD / "tests/images/base.ext4", tmp_path))
    script = "echo a >/file; echo @wait; read x; echo b >>/file"
    flags = ("-k", KERNEL, "-m", 128, "--network", "mode=none", "-d", root)
    vm = home.run(*flags, "-p", f'quiet -- sh -c "{script}"')
    vm.expect("@wait")
    vm.fork().stop()
    vm.send("\n")
    assert vm.process.wait() == 0
    assert not journal_of(root).exists() and checked_file(root, "file") == "a\nb\n"


def test_the_next_use_merges_after_everything_is_killed(loop, home, tmp_path):
    images = [blank(tmp_path / name) for name in "abc"]
    vm = boot(home, *images, loop)
    clone = vm.fork()
    put(vm, "abcd", 0, "old")
    vm.fork().end()
    put(vm, "abcd", 0, "flushed")
    put(clone, "abcd", 1, "clone")
    pid = vm.info()["pid"]
    keeper = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
    for process in (keeper, pid):
        os.kill(process, signal.SIGKILL)
    vm.wait()
    assert "in use" in complaint(home, images[0])
    os.kill(clone.report["pid"], signal.SIGKILL)
    clone.wait()

    assert {sector(image, 0) for image in (*images, loop)} == {b""}
    with Home() as other:
        for spec in (images[0], f"{images[1]},cow", f"{images[2]},ro", loop):
            assert complaint(other, spec) == ""
    assert {(sector(image, 0), sector(image, 1)) for image in (*images, loop)} == {(b"flushed", b"")}
    assert not list(tmp_path.glob("*.lkvm-journal"))


def test_a_full_host_disk_is_an_error_for_the_guest_and_loses_nothing(small, home):
    def overfill(vm):
        with pytest.raises(GuestError, match="I/O error|Input/output error"):
            vm.sh("dd if=/dev/urandom of=/dev/vda bs=64k seek=1 count=64 oflag=direct")
        assert "No space left on device" in vm.log()
        assert vm.sh("dd if=/dev/vda count=1 iflag=direct status=none | head -c 4") == "safe"

    image = blank(small / "image")
    home.env["TMPDIR"] = str(small)
    vm = boot(home, image)
    put(vm, "a", 0, "safe")
    overfill(vm)
    vm.sh("blkdiscard -o 65536 /dev/vda")
    clone = vm.fork()
    overfill(clone)
    assert "No space" in home.lkvm("export-disk", "-n", vm.name, small / "out", check=False).stderr
    assert not (small / "out").exists()
    clone.stop()
    deadline = time.monotonic() + PATIENCE
    while shutil.disk_usage(small).free < MIB:
        assert time.monotonic() < deadline
        time.sleep(0.05)

    put(vm, "a", 8, "late")
    overfill(vm)
    assert "not merged" in home.lkvm("stop", "-n", vm.name, check=False).stderr
    assert vm.process.wait() == FATAL
    assert "No space" in complaint(home, image)
    tool("mount", "-o", "remount,size=8m", small)
    assert complaint(home, image) == ""
    assert (sector(image, 0), sector(image, 8)) == (b"safe", b"late")
