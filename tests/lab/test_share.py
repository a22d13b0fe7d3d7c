"""Shared folders under a Linux guest and its clones. tests/test_share*.py cover the protocol itself."""

import array
import os
import shutil
import stat
import subprocess

import pytest
from harness import BASE_IMAGE, BUILD, KERNEL, SHELL

FILES = 1500
MOUNT = "mount -t 9p -o trans=virtio,msize=512000"


@pytest.fixture(scope="module")
def folder(module_home):
    folder = module_home.path / "shared"
    (folder / "many").mkdir(parents=True)
    for number in range(FILES):
        os.mknod(folder / "many" / str(number))
    (folder / "text").write_text("first-second")
    (folder / "words").write_bytes(array.array("I", range(1 << 18)).tobytes())
    shutil.copy(BUILD / "tests/share-workload", folder / "workload")
    return folder


@pytest.fixture(scope="module")
def source(module_home, folder):
    vm = module_home.boot(
        "-m", 128, "--9p", folder, "--9p", f"{folder},viewed,ro", "--9p", f"{folder},cached"
    )
    vm.sh(
        f"mkdir /rw /ro /cached && {MOUNT} kvm_9p /rw && {MOUNT} viewed /ro && "
        f"{MOUNT},cache=loose cached /cached && cp /ro/workload /bin"
    )
    vm.pause()
    return vm


@pytest.fixture
def vm(source):
    clone = source.fork()
    yield clone
    source.home.lkvm("stop", "-n", clone.name, "--tree", check=False)


@pytest.mark.parametrize("mount", ["rw", "cached"])
def test_ordinary_use(vm, folder, mount):
    vm.sh(
        f"mkdir /{mount}/{mount} && cd /{mount}/{mount} && echo one >a && echo two >>a && ln a b && "
        "ln -s /etc/passwd link && mkdir d && mv a d && mv d e && chmod 4751 b && chown 5:6 e && "
        "cp ../words copy && cmp ../words copy && mkfifo pipe && touch gone && rm gone && "
        "! mknod disk b 8 0 && df . && sync"
    )
    made = folder / mount
    assert sorted(os.listdir(made)) == ["b", "copy", "e", "link", "pipe"]
    assert (made / "e/a").read_text() == "one\ntwo\n"
    assert (made / "copy").read_bytes() == (folder / "words").read_bytes()
    assert ((made / "b").stat().st_mode, (made / "b").stat().st_nlink) == (0o100751, 2)
    assert vm.sh("cat link") == vm.sh("cat /etc/passwd")


def test_monitor_refuses_writes_that_the_guests_mount_allows(vm, folder):
    said = vm.sh("cd /ro; echo x >text; rm text; mkdir new; chmod 0 text; mv text new; true")
    assert said.count("Read-only file system") == 5
    assert (folder / "text").read_text() == "first-second"


def test_device_in_the_folder_cannot_be_exposed(vm, folder):
    os.mknod(folder / "device", stat.S_IFCHR | 0o600, os.makedev(1, 3))
    said = vm.sh("cd /rw; chmod 666 device; chown 5 device; ln device twin; mv device moved; rm device")
    assert said.count("Operation not permitted") == 4


def test_clones_share_a_writable_folder(vm):
    clone = vm.fork()
    clone.sh("echo clone >>/rw/log")
    vm.sh("echo source >>/rw/log")
    assert clone.sh("cat /rw/log") == "clone\nsource"


def assert_each_continues_on_its_own(vm, path):
    vm.send(f"workload halfway {path}\n")
    vm.expect("halfway\n")
    family = [vm, *vm.fork_many(2)]
    for member in family:
        member.send(f"{member.name}\n")
    for member in family:
        member.expect("written\n")
        member.send("go\n")
    for member in family:
        result = member.expect("result (.*)\n")[1]
        assert result == f"second {FILES + 2} {sum(range(FILES))} before-{member.name}"


def test_open_file_unlinked_file_and_listing_continue(vm, every_route):
    assert_each_continues_on_its_own(vm, "/rw")


def test_forks_in_depth_during_heavy_io(vm, every_route):
    vm.send("workload churn /rw &\n")
    vm.expect("working\n")
    for _ in range(2):
        vm, parent = vm.fork(), vm
        parent.sh("kill $!; wait $!")
    vm.sh("kill $!; wait $!")


def test_many_opens_in_a_silent_clone_leave_no_descriptors_to_fork(vm):
    descriptors = f"/proc/{vm.report['pid']}/fd"
    vm.sh(":")
    before = len(os.listdir(descriptors))
    assert vm.sh("workload open /cached") == f"opened {FILES + 2}"
    assert len(os.listdir(descriptors)) <= before


def test_folder_as_the_root(home, folder):
    with BASE_IMAGE.open("rb") as archive:
        subprocess.run(
            ["cpio", "--quiet", "-id", "--no-absolute-filenames"], stdin=archive, cwd=folder, check=True
        )
    vm = home.run("-k", KERNEL, "-d", folder, "--network", "mode=none", "-p", f"quiet init=/init {SHELL}")
    vm.expect("@ready")
    vm.sh("echo kept >/note; PATH=$PATH:/")
    assert (folder / "note").read_text() == "kept\n"
    assert_each_continues_on_its_own(vm, "/")
