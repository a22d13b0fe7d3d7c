"""A real file system across resets, saves and restores that land in the middle of its writes."""

import hashlib
import resource

import pytest
from disk_images import GUEST, MIB, blank, checked_file, ext4, sector, tool
from harness import GuestError, Vm
from puppet_host import descriptors, limited

# Once /stop exists, it ends with /m/a and /m/b alike.
WRITER = (
    "(until [ -e /stop ]; do head -c 200000 /dev/urandom >/m/a; sync; echo wrote; cp /m/a /m/b; "
    "mkdir /m/d; rmdir /m/d; done) & writer=$!\n"
)
FINISH = "touch /stop; wait $writer; sync; echo 3 >/proc/sys/vm/drop_caches; cmp /m/a /m/b && umount /m"


@pytest.fixture(scope="module")
def source(module_home):
    root, raw = ext4(module_home.path / "ext4"), blank(module_home.path / "raw")
    vm = module_home.boot("-m", 128, "-d", f"{root},cow", "-d", f"{raw},cow", image=GUEST)
    vm.sh("mkdir /m && mount /dev/vda /m && echo kept >/m/kept")
    vm.pause()
    return vm


@pytest.fixture
def vm(source):
    yield source.fork(resettable=True)
    source.home.lkvm("stop", "--all", "--except", source.name)


def export(vm, folder, index=0):
    (path := folder / "export").unlink(missing_ok=True)
    vm.home.lkvm("export-disk", "-n", vm.name, "--index", index, path)
    return path


def digest(path):
    return hashlib.sha1(path.read_bytes()).digest()


def await_writes(vm):
    """Waits for a whole round."""
    vm.sh(":")
    vm.expect("(?s)wrote.*wrote\n")


def assert_ends_whole(vm, folder):
    vm.sh(FINISH)
    assert checked_file(export(vm, folder), "kept") == "kept\n"


def test_ext4_is_as_at_the_checkpoint_after_resets_amid_writes(vm, tmp_path):
    vm.send(WRITER)
    await_writes(vm)
    vm.pause()
    vm.checkpoint()
    expected = digest(export(vm, tmp_path))
    for round_ in range(3):
        vm.home.lkvm("resume", "-n", vm.name)
        vm.sh("rm /m/kept")
        await_writes(vm)
        vm.reset()
        await_writes(vm)
        vm.pause()
        if round_ == 1:
            clone = vm.fork()
            clone.pause()
            assert digest(export(vm, tmp_path)) != expected
        vm.reset()
        assert digest(export(vm, tmp_path)) == expected
    for each in (clone, vm):
        vm.home.lkvm("resume", "-n", each.name)
        assert_ends_whole(each, tmp_path)


def test_ext4_is_whole_in_a_file_that_was_saved_while_its_source_wrote_on(vm, tmp_path):
    vm.sh("printf second | dd of=/dev/vdb seek=5 conv=sync oflag=direct status=none")
    vm.send(WRITER)
    await_writes(vm)
    vm.home.lkvm("save", "-n", vm.name, saved := tmp_path / "saved")
    vm.sh("rm /m/kept")
    vm.sh(FINISH)
    tool("e2fsck", "-fn", export(vm, tmp_path))
    before = saved.stat().st_mtime_ns
    vm.home.lkvm("restore", saved, "--name", "back", "--daemon")
    restored = Vm(vm.home, "back")
    await_writes(restored)
    assert_ends_whole(restored, tmp_path)
    assert sector(raw := export(restored, tmp_path, 1), 5) == b"second" and raw.stat().st_size == 8 * MIB
    assert saved.stat().st_mtime_ns == before
    assert vm.call({"op": "disk", "index": 1}).keys() == {"size", "layers"}
    assert restored.call({"op": "disk", "index": 1}).keys() == {"start", "length", "layers"}


def test_resets_keep_no_descriptor(vm):
    counts = set()
    for _ in range(4):
        vm.sh("dd if=/dev/zero of=/dev/vdb count=1 conv=fsync status=none")
        vm.reset()
        vm.sh(":")
        counts.add(sum(name.endswith("(deleted)") for name in descriptors(vm.report["pid"]).values()))
    assert len(counts) == 1


def test_a_layer_that_the_host_refuses_is_an_io_error_with_its_cause(vm):
    write = "dd if=/dev/zero of=/dev/vdb count=1 conv=fsync status=none"
    with limited(vm.report["pid"], resource.RLIMIT_FSIZE, 4 * MIB), pytest.raises(GuestError):
        vm.sh(write)
    assert "a layer is as long as its disk" in vm.log()
    vm.sh(write)
