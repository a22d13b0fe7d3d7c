"""Disks across forks. Each test works on a clone of one boot, whose images never change."""

import os
from pathlib import Path

import pytest
from disk_images import GUEST, MIB, blank, checked_file, ext4, sector, tool
from harness import GuestError
from puppet_host import capped, pid_of

MOUNT = "mkdir /m && mount /dev/vda /m"


@pytest.fixture(scope="module")
def images(module_home):
    """ext4, a blank disk for raw I/O, and a read-only one."""
    folder = module_home.path
    (folder / "ro").write_bytes(b"fixed".ljust(1024 + 100, b"\0"))
    return ext4(folder / "ext4"), blank(folder / "raw"), folder / "ro"


@pytest.fixture(scope="module")
def source(module_home, images):
    before = [image.read_bytes() for image in images]
    specs = f"{images[0]},cow", f"{images[1]},cow,direct", f"{images[2]},ro"
    vm = module_home.boot("-m", 128, *(word for spec in specs for word in ("-d", spec)), image=GUEST)
    vm.sh(MOUNT)
    vm.pause()
    yield vm
    vm.stop()
    assert [image.read_bytes() for image in images] == before


@pytest.fixture
def vm(source):
    vm = source.fork()
    yield vm
    source.home.lkvm("stop", "--all", "--except", source.name)


def put(vm, number, text):
    vm.sh(f"printf {text} | dd of=/dev/vdb seek={number} conv=sync oflag=direct status=none")


def get(vm, count):
    return vm.sh(f"dd if=/dev/vdb bs={512 * count} count=1 iflag=direct status=none | tr -d '\\0'")


def export(vm, path, index=0):
    vm.home.lkvm("export-disk", "-n", vm.name, "--index", index, path)
    return path


def disk_files(vm):
    """The images and layers that the VM has open, and whether it can write through each descriptor."""
    files = []
    for link in Path(f"/proc/{vm.report['pid']}/fd").iterdir():
        try:
            name, status = os.readlink(link), link.stat()
            flags = int((link.parent.with_name("fdinfo") / link.name).read_text().split()[3], 8)
        except FileNotFoundError:
            continue
        if not name.startswith("/memfd:") and status.st_size >= 8 * MIB:
            files.append((status.st_ino, bool(flags & os.O_ACCMODE)))
    return files


def test_source_and_eight_clones_write_one_path_at_once(vm, tmp_path):
    vm.sh("echo before >/m/inherited")
    vms = [vm, *vm.fork_many(8)]
    for each in vms:
        each.send(
            f"printf '%s\\n%200000s' {each.name} {each.name} >/m/file; mkdir /m/{each.name}; sync; "
            "echo 3 >/proc/sys/vm/drop_caches; head -1 /m/file; ls /m; umount /m; echo end $?\n"
        )
    for each in vms:
        said = each.expect(r"(?s)(.*)end 0\n")[1]
        assert sorted(said.split()) == sorted([each.name, "file", "inherited", "lost+found", each.name])
    for each in vms:
        image = export(each, tmp_path / each.name)
        assert checked_file(image, "file") == f"{each.name}\n{each.name:>200000}"
        image.unlink()


def test_forks_during_deep_queues_of_direct_io(vm, every_route):
    vm.send("churn /dev/vdb &\n")
    vm.expect("churning\n")
    child, sibling = vm.fork_many(2)
    for each in (child.fork(), sibling, child, vm):
        each.sh("kill $! && wait $!")


def test_sqlite_is_whole_after_forks_in_the_middle_of_transactions(vm, tmp_path):
    insert = "insert into t select randomblob(900) from generate_series(1, 20);"
    vm.sh("sqlite3 /m/db 'create table t(x); create index i on t(x)'; mkfifo /sql")
    vm.sh(f"sqlite3 -bail /m/db </sql & db=$!; yes '{insert}' >/sql & feed=$!")
    vm.sh("until [ $(stat -c %s /m/db) -gt 100000 ]; do :; done")
    clone = vm.fork()
    for each in (clone.fork(), clone, vm):
        each.sh("kill -9 $db; wait; sync; echo 3 >/proc/sys/vm/drop_caches")
        query = "pragma integrity_check; select count(*) % 20, count(*) > 0 from t"
        assert each.sh(f"sqlite3 /m/db '{query}' && umount /m") == "ok\n0|1"
        tool("e2fsck", "-fn", export(each, tmp_path / each.name))


def test_a_clone_can_write_to_nothing_that_another_vm_reads(vm, every_route):
    put(vm, 0, "a")
    clones = vm.fork_many(2)
    assert not any(writable for _, writable in disk_files(clones[0]))
    for each in (vm, *clones):
        put(each, 1, each.name)
    for each in clones:
        assert get(each, 2) == f"a{each.name}"
        own = {inode for inode, writable in disk_files(each) if writable}
        others = {inode for other in (vm, *clones) if other is not each for inode, _ in disk_files(other)}
        assert own and not own & others


def test_forks_without_writes_add_no_layer(vm):
    put(vm, 0, "a")
    vm.pause()
    before = disk_files(vm)
    for _ in range(3):
        vm.fork().end()
    assert disk_files(vm) == before


def test_a_source_that_writes_and_forks_keeps_few_layers(vm):
    kept = {}
    with capped(pid_of(vm)):
        for number in range(24):
            put(vm, number, "x")
            clone = vm.fork()
            if number % 10:
                clone.end()
            else:
                kept[number + 1] = clone
    assert len({inode for inode, _ in disk_files(vm)}) <= 14
    for count, each in {**kept, 24: vm}.items():
        assert get(each, 24) == "x" * count


def test_a_deep_chain_keeps_few_layers_and_outlives_its_ancestors(vm):
    letters = "abcdefghijklmnop"
    for number, letter in enumerate(letters):
        put(vm, number, letter)
        parent, vm = vm, vm.fork()
        parent.end()
    assert get(vm, len(letters)) == letters
    assert len({inode for inode, _ in disk_files(vm)}) <= 12


def test_a_killed_clones_layer_goes(vm):
    def used():
        status = os.statvfs(os.environ.get("TMPDIR", "/var/tmp"))
        return (status.f_blocks - status.f_bfree) * status.f_frsize

    vm.sh("dd if=/dev/zero of=/dev/vdb bs=1M count=8 oflag=direct status=none")
    before = used()
    os.kill(vm.report["pid"], 9)
    vm.wait()
    assert used() <= before - 7 * MIB


def test_a_read_only_disk(vm):
    assert vm.sh("cd /sys/block/vdc; cat ro size serial").split() == ["1", "2", "lkvm-2"]
    assert vm.sh("head -c 5 /dev/vdc") == "fixed"
    with pytest.raises(GuestError):
        vm.sh("echo x | dd of=/dev/vdc conv=fsync")


def test_discard_hides_inherited_data_from_the_clone_alone(vm, tmp_path):
    vm.sh("printf %65536s | tr ' ' y | dd of=/dev/vdb bs=64k conv=fsync status=none")
    clone = vm.fork()
    clone.sh("blkdiscard -o 512 /dev/vdb")
    assert get(clone, 2) == "y" * 512 and get(vm, 2) == "y" * 1024
    assert export(clone, tmp_path / "out", 1).stat().st_blocks * 512 <= 8192


def test_export_from_a_running_vm_and_a_template(vm, tmp_path):
    put(vm, 3, "first")
    template = vm.template()
    export(vm, tmp_path / "live", 1)
    put(vm, 3, "second")
    export(template, tmp_path / "frozen", 1)
    assert sector(tmp_path / "live", 3) == sector(tmp_path / "frozen", 3) == b"first"
    assert (tmp_path / "live").stat().st_size == 8 * MIB and get(vm, 4) == "second"
    with pytest.raises(GuestError, match="no disk 3"):
        export(vm, tmp_path / "none", 3)


def test_stop_keeps_disks_or_else_the_vm(vm, tmp_path):
    vm.sh("echo kept >/m/file && umount /m")
    failed = vm.home.lkvm("stop", "-n", vm.name, "--keep-disk", tmp_path / "missing/out", check=False)
    assert "cannot create" in failed.stderr
    put(vm, 0, "alive")
    vm.home.lkvm("stop", "-n", vm.name, "--keep-disk", tmp_path / "a", "--keep-disk", tmp_path / "b")
    assert vm.wait() == 0
    assert checked_file(tmp_path / "a", "file") == "kept\n" and sector(tmp_path / "b", 0) == b"alive"


def test_list_counts_a_layer_once_in_its_family(vm):
    def write(vm, mib):
        vm.sh(f"dd if=/dev/zero of=/dev/vdb bs=1M count={mib} oflag=direct conv=fsync status=none")

    write(vm, 2)
    before = vm.info()
    clone = vm.fork()
    write(clone, 1)
    after = clone.info()
    assert before["private_disk_kib"] >= 2048 and 1024 <= after["private_disk_kib"] < 2048
    assert after["shared_disk_kib"] >= 2048 > vm.info()["private_disk_kib"]
    assert 1024 <= after["family_total"]["disk_kib"] - before["family_total"]["disk_kib"] < 2048
