"""The 9P server's ordinary work, and what a fork does to it."""

# ruff: noqa: F811

import fcntl
import itertools
import os
import resource
import stat

import pytest
from puppet_host import capped
from share_client import ROOT, TYPES, client, folder, pack, refusal, serving  # noqa: F401


def test_files_are_made_with_the_guests_mode_and_changed(client, folder):
    fid = client.create("new \udcff", mode=0o664)
    client.write(fid, b"x" * 50000, 10)
    client.call("fsync", "II", fid, 0)
    assert client.read(fid, 8, 4) == b"\0\0xx"
    assert client.stat(fid).mode == stat.S_IFREG | 0o664
    client.change(fid, size=12, mode=0o400, modified=12345)
    made = (folder / "new \udcff").stat()
    assert client.stat(fid) == (made.st_ino, stat.S_IFREG | 0o400, 0, 0, 1, 12, 12345)


def test_guests_root_is_the_user_who_runs_the_monitor(folder):
    user = os.geteuid() or 65534
    os.chown(folder, user, -1)
    with serving(".", "state", cwd=folder, user=user) as client:
        fid = client.create("new")
        client.change(fid, user=0, group=0)
        assert (client.stat(fid).user, (folder / "new").stat().st_uid) == (0, user)
        client.change(fid, user=user + 1)
        assert (client.stat(fid).user, (folder / "new").stat().st_uid) == (user + 1, user)


def test_create_opens_a_file_that_exists_unless_exclusive(client, folder):
    assert client.read(client.create("file")) == b"file"
    with refusal("EEXIST"):
        client.create("file", os.O_RDWR | os.O_EXCL)
    client.create("file", os.O_WRONLY | os.O_TRUNC)
    assert (folder / "file").read_text() == ""


def test_names_are_made_moved_and_removed(client, folder):
    client.call("mkdir", "IsII", ROOT, "made", 0o775, 0)
    made = client.walk("made")
    client.call("symlink", "IssI", made, "link", "../nowhere", 0)
    client.call("mknod", "IsIIII", made, "pipe", stat.S_IFIFO | 0o644, 0, 0, 0)
    client.call("link", "IIs", made, client.walk("file"), "twin")
    client.call("rename", "IIs", client.walk("file"), made, "moved")
    assert client.call("readlink", "I", client.walk("made", "link")) == pack("s", "../nowhere")
    assert (folder / "made").stat().st_mode == stat.S_IFDIR | 0o775
    assert (folder / "made/twin").samefile(folder / "made/moved")
    client.call("remove", "I", client.walk("made", "pipe"))
    client.call("unlinkat", "IsI", made, "twin", 0)
    with refusal("ENOTEMPTY"):
        client.call("unlinkat", "IsI", ROOT, "made", 0x200)
    assert sorted(client.names(client.open("made"))) == [".", "..", "link", "moved"]


def test_fids_follow_a_renamed_folder(client):
    inner = client.walk("sub", "inner")
    client.call("renameat", "IsIs", ROOT, "sub", ROOT, "other")
    assert client.read(client.open(start=inner)) == b"sub/inner"


def test_replaced_file_is_the_old_one_only_while_open(client, folder):
    held, idle = client.walk("file"), client.walk("sub", "inner")
    client.open(start=held)
    for name in ("file", "sub/inner"):
        (folder / "next").write_text("newer text")
        (folder / "next").rename(folder / name)
    assert client.stat(held).size == len("file")
    assert client.read(client.open(start=idle)) == client.read(client.open("file")) == b"newer text"


def test_listing_misses_nothing_while_its_entries_are_removed(client, folder):
    for number in range(300):
        (folder / "sub" / ("n" * (number % 200) + str(number))).touch()
    sub = client.walk("sub")
    for name, _ in client.entries(client.open("sub")):
        if name not in (".", ".."):
            client.call("unlinkat", "IsI", sub, name, 0)
    assert os.listdir(folder / "sub") == []


def test_listing_continues_on_each_side_of_a_fork(client, folder):
    for number in range(1000):
        (folder / "sub" / str(number)).touch()
    fid = client.open("sub")
    whole = list(client.entries(fid))
    clone = client.fork()
    family = [client, clone, clone.fork()]
    for entries in itertools.zip_longest(whole[500:], *(one.entries(fid, whole[499][1]) for one in family)):
        assert len(set(entries)) == 1

    def positions():
        listing = [fd for fd in os.scandir(f"/proc/{client.pid}/fd") if os.readlink(fd).endswith("/sub")]
        return [open(f"/proc/{client.pid}/fdinfo/{fd.name}").readline() for fd in listing]  # noqa: SIM115

    before = positions()
    next(clone.entries(fid))
    assert positions() == before != []


def test_unlinked_file_is_each_sides_own_after_a_fork(client):
    fid, by_name, reader = client.create("scratch"), client.walk("scratch"), client.open("scratch")
    client.write(fid, b"before")
    client.write(fid, b"far", 1 << 40)
    client.call("unlinkat", "IsI", ROOT, "scratch", 0)
    before = client.stat(by_name)
    clone = client.fork()
    idle, grandchild = client.fork(), clone.fork()
    client.write(fid, b"SOU")
    clone.change(by_name, size=2)
    grandchild.write(grandchild.open(start=reader, flags=os.O_WRONLY), b"RE", 4)
    seen = [one.read(reader, count=6) for one in (client, clone, grandchild, idle)]
    assert seen == [b"SOUore", b"be", b"befoRE", b"before"]
    assert client.read(fid, 1 << 40) == b"far"
    assert client.stat(by_name)[:6] == before[:6] and before.links == 0


def test_named_file_is_shared_and_outlives_its_name_on_the_other_side(client):
    by_name, fid = client.walk("file"), client.open("file", flags=os.O_WRONLY | os.O_APPEND)
    clone = client.fork()
    client.write(fid, b" source")
    clone.write(fid, b" clone")
    assert client.read(client.open("file")) == b"file source clone"
    client.call("unlinkat", "IsI", ROOT, "file", 0)
    clone.change(by_name, size=1)
    assert clone.stat(by_name).size == 1


def test_lock_holds_nothing_on_the_host(client, folder):
    fid = client.open("file", flags=os.O_RDWR)
    assert client.call("lock", "IBIQQIs", fid, 1, 0, 0, 0, 7, "guest") == b"\0"
    assert client.fork().call("getlock", "IBQQIs", fid, 1, 3, 4, 7, "guest") == pack("BQQIs", 2, 3, 4, 7, "")
    with open(folder / "file", "r+") as file:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_names_cost_no_descriptors_and_a_new_session_closes_files(client):
    def count():
        return len(os.listdir(f"/proc/{client.pid}/fd"))

    before = count()
    for _ in range(200):
        client.walk("sub", "inner")
    fid = client.open("file")
    assert count() == before + 1
    client.start()
    assert count() == before
    with refusal("EBADF"):
        client.read(fid)


@pytest.mark.parametrize(
    ("limit", "code"), [(resource.RLIMIT_NOFILE, "ENFILE"), (resource.RLIMIT_FSIZE, "EFBIG")]
)
def test_host_limit_is_an_error_for_the_guest(client, limit, code):
    resource.prlimit(client.pid, limit, (64, 64))
    with refusal(code):
        for offset in range(65):
            client.write(client.open("file", flags=os.O_RDWR), b"x", offset)
    assert client.stat(client.walk("sub", "inner")).size == len("sub/inner")


def test_fids_past_the_limit_are_refused_until_there_is_room(client):
    most, batch = 1 << 20, 64
    head = pack("IIBHI", 64, 17, TYPES["walk"], 9, ROOT)
    with capped(client.pid, 512):
        for first in range(1, most, batch):
            fids = range(first, min(first + batch, most))
            for fid in fids:
                client.connection.send(head + fid.to_bytes(6, "little"))
            assert {client.connection.recv(64)[5] for _ in fids} == {TYPES["walk"] + 1}
        client.numbers = itertools.count(most)
        with refusal("ENFILE"):
            client.walk()
    client.call("clunk", "I", 1)
    assert client.stat(client.walk("file")).size == len("file")


def test_statfs_describes_the_hosts_file_system(client, folder):
    host = os.statvfs(folder)
    assert client.call("statfs", "I", ROOT)[4:16] == pack("IQ", host.f_frsize, host.f_blocks)
