"""`lkvm save` and `lkvm restore`, mostly with the puppet and a disk."""

import contextlib
import fcntl
import json
import os
import signal
import socket
import struct
import subprocess
from pathlib import Path

import pytest
import saved_format
from disk_images import tool
from guest_date import assert_same_lag, date_lag
from harness import ARM64, PATIENCE, receive
from puppet_guest import RAM, answers, ask, message, refused, start, until
from puppet_host import family, keeper_of, pid_of
from saved_format import MIB, flip, spans
from saved_guest import BARE, DISK, FIXED_DISK, image, mark, marks, migrate, peek, put, restore, save

VMGENID, UNTOUCHED = RAM if ARM64 else 0xEF000, RAM + 0x700000


@pytest.fixture(scope="module")
def source(module_home):
    vm = start(module_home, *BARE, "-d", image(module_home.path / "disk", 64 * MIB, [11, 12]))
    DISK.set_up(vm)
    mark(vm, 1)
    return vm


@pytest.fixture
def vm(source):
    yield source.fork()
    source.home.lkvm("stop", "--all", "--except", source.name)


@pytest.fixture
def file(vm, tmp_path):
    return save(vm, tmp_path / "vm")


def test_restores_are_alike_and_apart_whatever_the_source_does(vm, file):
    mark(vm, 2)
    one, two = restore(vm.home, file), restore(vm.home, file, "--name", "two")
    assert two.name == "two"
    assert marks(one) == (1, 1)
    mark(one, 3)
    assert [marks(each) for each in (vm, one, two, one.fork())] == [(2, 2), (3, 3), (1, 1), (3, 3)]
    assert DISK.read(two, 1) == 12
    assert len({peek(each, VMGENID) for each in (vm, one, two)}) == 3
    assert str(file) in Path(f"/proc/{pid_of(one)}/maps").read_text()


def test_the_file_is_private_sparse_and_as_documented(file, tmp_path):
    assert file.stat().st_mode & 0o777 == 0o600
    assert file.stat().st_blocks * 512 < MIB
    assert list(tmp_path.iterdir()) == [file]
    assert saved_format.write(tmp_path / "again", saved_format.read(file)).read_bytes() == file.read_bytes()


def test_a_later_save_does_not_hurt_a_vm_that_came_from_the_file(vm, tmp_path):
    vm.send(put(UNTOUCHED, 41))
    mark(vm, 2)
    (link := tmp_path / "link").symlink_to(save(vm, tmp_path / "vm"))
    old = restore(vm.home, link)
    vm.send(put(UNTOUCHED, 42))
    mark(vm, 3)
    new = restore(vm.home, save(vm, link))
    assert [(peek(each, UNTOUCHED), *marks(each)) for each in (old, new)] == [(41, 2, 2), (42, 3, 3)]
    assert link.is_symlink()


def test_a_restored_vm_and_its_template_are_saved_with_what_they_wrote_to_a_hole(vm, file, tmp_path):
    first = restore(vm.home, file)
    first.send(put(UNTOUCHED, 41))
    mark(first, 2)
    for each in (first, first.template()):
        again = restore(vm.home, save(each, tmp_path / "again"))
        assert (peek(again, UNTOUCHED), DISK.read(again, 1), *marks(again)) == (41, 12, 2, 2)


def test_a_paused_vm_is_saved_and_stays_paused(vm, tmp_path):
    vm.pause()
    assert marks(restore(vm.home, save(vm, tmp_path / "vm"))) == (1, 1)
    assert vm.info()["state"] == "paused"


def test_a_template_keeps_its_working_set_through_the_file(vm, tmp_path):
    template = vm.template()
    clone = template.fork()
    mark(clone, 2)
    clone.stop()
    learnt = until(lambda: template.info()["template"]["working_set_kib"])
    file = save(template, tmp_path / "vm")
    assert spans(file)["working set"][1]
    again = restore(vm.home, file, "--template", "--pool", 2)
    status = again.info()["template"]
    assert (status["working_set_kib"], status["pool"]) == (learnt, 2)
    clone = again.fork()
    assert clone.report["pooled"]
    assert marks(clone) == marks(restore(vm.home, file)) == (1, 1)


def test_a_file_is_restored_from_a_pipe_and_in_the_foreground(vm, file):
    with subprocess.Popen(["cat", file], stdout=subprocess.PIPE) as cat:
        assert marks(restore(vm.home, "-", stdin=cat.stdout)) == (1, 1)
    result = vm.home.lkvm("restore", file, input="g7d", check=False)
    assert (result.returncode, result.stdout.splitlines()[0]) == (7, "value 1")


def test_a_taken_name_is_refused(vm, file):
    for flags in ((), ("--template",)):
        refused(vm.home, "restore", file, "--name", vm.name, *flags, saying="is taken")
    assert answers(vm)


def test_damage_in_each_section_of_a_new_file_is_refused(vm, tmp_path):
    for name in ("plan", "CPU and device state", "map of holes", "RAM", "disk 0"):
        file = save(vm, tmp_path / "vm")
        flip(file, spans(file)[name][0])
        refused(vm.home, "restore", file, saying=f"damaged in its {name};")


def test_only_verify_reads_the_ram_of_a_file_that_is_known_to_be_whole(vm, tmp_path):
    def bytes_read(*flags):
        script = '"$@" >/dev/null 2>&1; cat /proc/$$/io'
        argv = ["sh", "-c", script, "sh", vm.home.program, "restore", file, "--dev", "/dev/null", *flags]
        return int(subprocess.check_output(argv, env=vm.home.env).split()[1])

    assert ask(vm, "6m", "dirtied") == 6
    file = save(vm, tmp_path / "vm")
    assert bytes_read("--verify") - bytes_read() > MIB


def test_a_full_disk_leaves_the_old_file(vm, tmp_path):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", tmp_path], check=True)
    try:
        file = save(vm, tmp_path / "vm")
        mark(vm, 2)
        with open(tmp_path / "rest", "wb", buffering=0) as rest:
            rest.write(bytes(MIB))
        refused(vm.home, "save", "-n", vm.name, file, saying="No space left.*free some disk space")
        assert sorted(os.listdir(tmp_path)) == ["rest", "vm"]
        (copy := vm.home.path / "copy").write_bytes(file.read_bytes())
        assert marks(restore(vm.home, copy)) == (1, 1)
        assert marks(vm) == (2, 2)
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_what_is_no_file_is_not_replaced(vm, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    for path in (tmp_path, tmp_path / "fifo", f"{tmp_path}/new/"):
        refused(vm.home, "save", "-n", vm.name, path, saying="not a regular file")
    refused(vm.home, "save", "-n", vm.name, tmp_path / "no/vm", saying="cannot create .*No such file")


def reply(connection):
    return json.loads(receive(connection, struct.unpack("<II", receive(connection, 8))[1]))


def ask_to_save(connection):
    connection.sendall(message(256, b'{"op": "save"}'))
    return reply(connection)["pid"]


def test_the_request_needs_an_empty_file_and_its_copy_ends_with_its_client(vm, file):
    with vm.connect() as connection, open(file, "r+b") as used:
        ask_to_save(connection)
        socket.send_fds(connection, [b"\0"], [used.fileno()])
        assert "empty regular file" in reply(connection)["error"]
    with vm.connect() as connection:
        copy = ask_to_save(connection)
        assert copy in family(keeper_of(vm))
    until(lambda: copy not in family(keeper_of(vm)))
    assert answers(vm)


def test_saves_past_the_limit_are_refused_until_there_is_room(vm, tmp_path):
    with contextlib.ExitStack() as clients:
        copies = {ask_to_save(clients.enter_context(vm.connect())) for _ in range(32)}
        refused(vm.home, "save", "-n", vm.name, tmp_path / "vm", saying="32 saves under way")
        save(vm.fork(), tmp_path / "clone")
    until(lambda: not copies & family(keeper_of(vm)))
    save(vm, tmp_path / "vm")


def test_a_save_removes_only_the_drafts_of_dead_writers(vm, tmp_path):
    dead, live, new = (tmp_path / f".lkvm-save-{number:016x}" for number in range(3))
    other = tmp_path / ".lkvm-save-notes"
    for path in (dead, live, other):
        path.write_text("bytes")
    new.touch()
    with live.open() as writer:
        fcntl.flock(writer, fcntl.LOCK_EX)
        file = save(vm, tmp_path / "vm")
    assert set(tmp_path.iterdir()) == {live, new, other, file}


@pytest.fixture
def vast(module_home):
    """A read-only disk is read whole, and this one shows no holes, so that takes hours."""
    device = tool("losetup", "--find", "--show", image(module_home.path / "vast", 1 << 42)).strip()
    yield device
    tool("losetup", "--detach", device)


@pytest.mark.parametrize("victim", ["client", "copy"])
def test_a_killed_saver_leaves_the_old_file(vast, home, tmp_path, victim):
    vm = start(home, *BARE, "-d", f"{vast},ro")
    keeper = keeper_of(vm)
    before = until(lambda: len(members := family(keeper)) == 2 and members)
    (file := tmp_path / "vm").write_text("old")
    client = home.spawn("save", "-n", vm.name, file, stderr=subprocess.PIPE)
    [copy] = until(lambda: family(keeper) - before)
    os.kill(client.pid if victim == "client" else copy, signal.SIGKILL)
    assert client.wait(PATIENCE) != 0
    assert victim == "client" or b"was killed" in client.stderr.read()
    until(lambda: family(keeper) == before)
    assert (list(tmp_path.iterdir()), file.read_text()) == ([file], "old")
    assert answers(vm)


def test_a_read_only_disk_may_move_but_not_change(home, tmp_path):
    fixed = image(tmp_path / "fixed", MIB, [21])
    vm = start(home, *BARE, "-d", image(tmp_path / "disk", MIB), "-d", f"{fixed},ro")
    FIXED_DISK.set_up(vm)
    file = save(vm, tmp_path / "vm")
    vm.stop()
    moved = fixed.rename(tmp_path / "moved")
    refused(home, "restore", file, saying="fixed")
    again = restore(home, file, "-d", f"{moved},ro")
    assert FIXED_DISK.read(again, 0) == 21
    again.stop()
    flip(moved, MIB - 1)
    refused(home, "restore", file, "-d", f"{moved},ro", saying="moved")


def test_linux_comes_back_with_its_files_a_new_identity_and_the_date(home, tmp_path):
    (tmp_path / "shared").mkdir()
    share = ("--9p", f"{tmp_path / 'shared'},host")
    vm = home.boot("-m", 128, "-c", 2, "-d", image(tmp_path / "disk", MIB), *share, "--network", "mode=user")
    vm.sh("echo memory >/tmp/a; echo disk | dd of=/dev/vda conv=sync oflag=direct status=none")
    vm.sh("mkdir /h && mount -t 9p -o trans=virtio host /h && exec 5>/h/open")
    vm.sh("exec 6>/h/gone && rm /h/gone")
    refused(home, "save", "-n", vm.name, tmp_path / "vm", saying="gone")
    vm.sh("exec 6>&-")
    lag = date_lag(vm)
    file = save(vm, tmp_path / "vm")
    refused(home, "restore", file, saying="--9p")

    copies = [restore(home, file, *share), migrate(restore(home, file, *share), *share)]
    script = "cat /tmp/a; dd if=/dev/vda count=1 iflag=direct status=none | head -1; hostname"
    script += "; cat /proc/sys/kernel/random/uuid"
    uuids = set()
    for copy in copies:
        *texts, uuid = home.lkvm("exec", "-n", copy.name, "--", "sh", "-c", script).stdout.split()
        assert texts == ["memory", "disk", copy.name]
        assert_same_lag(copy, lag)
        uuids.add(uuid)
    assert len(uuids) == 2
    copies[1].sh("echo still >&5")
    assert (tmp_path / "shared/open").read_text() == "still\n"
