"""A disk that is slow to sync holds up its own requests, and nothing else."""

import shutil

import pytest
from harness import BUILD, Home, Vm
from puppet_guest import until

WRITE = "( (echo {0} | dd of={1} conv=fsync 2>/dev/null && touch /{0}) & )"


class SlowHost:
    def __init__(self, home):
        self.home, self.marks = home, home.path / "marks"
        self.image, self.folder = home.path / "disk", home.path / "folder"
        self.marks.write_bytes(b"00")
        self.image.write_bytes(bytes(1 << 20))
        self.folder.mkdir()
        home.env["SLOW_SYNC"] = str(self.marks)

    def mark(self, marks):
        with self.marks.open("r+b") as file:
            file.write(marks)

    def stall(self, vm, word, file="/dev/vda"):
        """Returns while the guest's write of `word` waits for its flush."""
        self.mark(b"10")
        vm.sh(WRITE.format(word, file))
        until(lambda: self.marks.read_bytes() == b"11")
        vm.sh(f"test ! -e /{word}")


def await_write(vm, word):
    vm.sh(f"until test -e /{word}; do usleep 10000; done")


@pytest.fixture
def host():
    with Home(BUILD / "tests/disk/lkvm-slow") as home:
        host = SlowHost(home)
        yield host
        host.mark(b"00")


def test_guest_runs_and_stops_during_a_flush(host):
    vm = host.home.boot("-m", 128, "-d", host.image)
    host.stall(vm, "first")
    host.home.lkvm("stop", "-n", vm.name, "--force")
    assert host.image.read_bytes().startswith(b"first\n")


def test_copies_made_during_a_flush_finish_it_themselves(host):
    vm = host.home.boot("-m", 128, "-d", host.image)
    for word in ("image", "layer"):  # a fork has frozen the image by the second time
        host.stall(vm, word)
        clone = vm.fork()
        await_write(clone, word)
        assert clone.sh("dd if=/dev/vda bs=512 count=1 iflag=direct 2>/dev/null | head -n1") == word
        clone.stop()
        vm.sh(f"test ! -e /{word}")
        host.mark(b"00")
        await_write(vm, word)
    host.stall(vm, "saved")
    host.home.lkvm("save", "-n", vm.name, host.home.path / "file")
    host.home.lkvm("restore", host.home.path / "file", "--daemon", "--name", "copy")
    await_write(Vm(host.home, "copy"), "saved")
    stopping = host.home.spawn("stop", "-n", vm.name, "--force")
    host.mark(b"00")
    assert stopping.wait() == 0 and host.image.read_bytes().startswith(b"saved\n")


def test_guest_runs_during_a_synchronous_write_to_a_shared_file_which_is_made_once(host):
    vm = host.home.boot("-m", 128, "--9p", host.folder)
    vm.sh("mkdir -p /mnt && mount -t 9p -o trans=virtio kvm_9p /mnt")
    shutil.copy(BUILD / "tests/disk/append", host.folder)
    host.mark(b"10")
    vm.sh("cp /mnt/append / && ( (/append /mnt/log line && touch /line) & )")
    until(lambda: host.marks.read_bytes() == b"11")
    vm.sh("test ! -e /line")
    host.mark(b"00")
    await_write(vm, "line")
    assert (host.folder / "log").read_text() == "line"


def test_clone_is_reset_during_the_sync_of_a_shared_file(host):
    source = host.home.boot("-m", 128, "--9p", host.folder)
    source.sh("mkdir -p /mnt && mount -t 9p -o trans=virtio kvm_9p /mnt")
    clone = source.fork(resettable=True)
    host.stall(clone, "lost", "/mnt/file")
    clone.reset()
    clone.sh(WRITE.format("kept", "/mnt/other"))
    host.mark(b"00")
    await_write(clone, "kept")
    clone.sh("test ! -e /lost")
    assert (host.folder / "other").read_text() == "kept\n"
