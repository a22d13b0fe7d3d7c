"""What a rewind, and a save and a load, do to the 9P server's fids."""

# ruff: noqa: F811

import contextlib
import os
import random
import resource
import shutil
import struct

import pytest
from puppet_host import capped
from share_client import ROOT, client, folder, refusal, serving  # noqa: F401

FILE, FOLDER, NAMED, OPEN = 8, 4, 1, 2


def descriptors(client):
    return len(os.listdir(f"/proc/{client.pid}/fd"))


def unlink(client, name):
    client.call("unlinkat", "IsI", ROOT, name, 0)


def rename(client, old, new):
    client.call("renameat", "IsIs", ROOT, old, ROOT, new)


def saved_fid(path, kind=FILE, place=OPEN, flags=os.O_RDONLY, number=1):
    return struct.pack("<IIBBII", number, 0, kind, place, flags, len(path)) + path.encode()


def saved(*fids, message_size=1 << 16):
    return struct.pack("<II", message_size, len(fids)) + b"".join(fids)


def test_fids_come_back_and_later_ones_go(client):
    opened, walked, folder_fid = client.open("file"), client.walk("file"), client.walk()
    before = descriptors(client)
    client.checkpoint()
    for _ in range(3):
        client.call("clunk", "I", opened)
        client.call("open", "II", walked, os.O_RDONLY)
        client.call("walk", "IIHs", folder_fid, folder_fid, 1, "sub")
        later = client.open("inner", start=folder_fid)
        client.rewind()
        assert client.read(opened) == b"file" and descriptors(client) == before
        assert client.stat(folder_fid) == client.stat(ROOT)
        for fid in (walked, later):
            with refusal("EBADF"):
                client.read(fid)


def test_a_new_session_is_undone(client):
    opened = client.open("file")
    client.checkpoint()
    client.call("version", "Is", 8192, "other")
    client.rewind()
    assert client.read(opened) == b"file"


def test_names_come_back_and_the_hosts_files_do_not(client, folder):
    opened, walked, inner = client.open("file"), client.walk("file"), client.walk("sub", "inner")
    client.checkpoint()
    client.write(client.create("draft"), b"replaced")
    rename(client, "draft", "file")
    rename(client, "sub", "moved")
    client.rewind()
    assert client.read(opened) == b"file" and (folder / "file").read_text() == "replaced"
    client.call("clunk", "I", opened)
    assert client.read(client.open(start=walked)) == b"replaced"
    with refusal("ENOENT"):
        client.stat(inner)
    (folder / "moved").rename(folder / "sub")
    assert client.stat(inner).size == len("sub/inner")


def test_an_unlinked_file_is_rewound(client):
    scratch = client.create("scratch")
    unlink(client, "scratch")
    for text in (b"one", b"two"):
        client.write(scratch, text)
        client.checkpoint()
        for _ in range(2):
            client.write(scratch, b"later")
            assert client.read(scratch) == b"later"
            client.rewind()
            assert client.read(scratch) == text


def test_a_fork_keeps_nothing_of_the_checkpoint(client):
    opened = client.open("file")
    client.checkpoint()
    client.call("clunk", "I", opened)
    clone = client.fork()
    clone.rewind()
    with refusal("EBADF"):
        clone.read(opened)


@pytest.mark.parametrize("seed", range(4))
def test_random_work_is_undone(client, seed):
    chance, fids = random.Random(seed), [ROOT]

    def act():
        fid, other, name, new = *chance.choices(fids, k=2), *chance.choices("abc", k=2)
        with contextlib.suppress(OSError):
            chance.choice(
                [
                    lambda: client.call("mkdir", "IsII", fid, name, 0o755, 0),
                    lambda: fids.append(client.walk(name, start=fid)),
                    lambda: fids.append(client.walk(name)),
                    lambda: client.call("renameat", "IsIs", fid, name, other, new),
                    lambda: client.call("unlinkat", "IsI", fid, name, 0x200),
                    lambda: fid and client.call("walk", "IIHs", fid, fid, 1, name),
                    lambda: fid and client.call("clunk", "I", fid),
                ]
            )()

    for _ in range(8):
        for _ in range(50):
            act()
        client.checkpoint()
        expected, known = client.save(), fids[:]
        for _ in range(2):
            for _ in range(50):
                act()
            client.rewind()
            fids[:] = known
            assert client.save() == expected


def test_fids_are_loaded_under_a_copy_of_the_folder(client, folder, tmp_path):
    log = client.create("log", os.O_WRONLY | os.O_APPEND | os.O_TRUNC)
    client.write(log, b"one")
    inner, listing = client.open("sub", "inner"), client.open("sub")
    hidden, gone = client.open("state"), client.walk("file")
    unlink(client, "file")
    (folder / "file").write_text("new")
    walked = client.walk("file")
    copy = shutil.copytree(folder, tmp_path / "copy")
    with serving(copy, copy / "state") as other:
        other.numbers = client.numbers
        other.load(client.save())
        assert other.save() == client.save()
        other.write(log, b"two")
        assert (other.read(inner), other.read(other.open(start=walked))) == (b"sub/inner", b"new")
        assert "inner" in other.names(listing) and other.names(hidden) == []
        with refusal("ENOENT"):
            other.stat(gone)
    assert ((folder / "log").read_text(), (copy / "log").read_text()) == ("one", "onetwo")


@pytest.mark.parametrize("change", ["guest deletes", "host deletes", "host replaces"])
def test_an_open_file_with_no_name_is_not_saved(client, folder, change):
    opened = client.open("file")
    if change == "guest deletes":
        unlink(client, "file")
    elif change == "host deletes":
        (folder / "file").unlink()
    else:
        (folder / "sub/inner").rename(folder / "file")
    with pytest.raises(ValueError, match="'file' open in the shared folder 'tag', but it was deleted"):
        client.save()
    assert client.read(opened) == b"file"
    client.call("clunk", "I", opened)
    client.save()


@pytest.mark.parametrize(
    ("state", "saying"),
    [
        (saved(saved_fid("missing", flags=os.O_RDWR)), "'missing'.*No such file"),
        (saved(saved_fid("sub")), "'sub'.*another kind of file"),
        (saved(saved_fid("link")), "'link'.*another kind of file"),
        (saved(saved_fid("link", kind=10)), "'link'.*symbolic links"),
        (saved(saved_fid("up/secret")), "'up/secret'.*Not a directory"),
        (saved(saved_fid("state/vm.record")), "'state/vm.record'.*No such file"),
        (saved(saved_fid("../secret")), "impossible name"),
        (saved(saved_fid("/file")), "impossible name"),
        (saved(saved_fid("x" * 256)), "impossible name"),
        (saved(saved_fid("")), "impossible name"),
        (saved(saved_fid("file"), saved_fid("file")), "impossible name"),
        (saved(saved_fid("file"), saved_fid("file/x", place=NAMED, number=2)), "impossible name"),
        (saved(saved_fid("file", flags=os.O_RDWR | os.O_TRUNC)), "impossible shared file"),
        (saved(saved_fid("new", flags=os.O_RDWR | os.O_CREAT)), "impossible shared file"),
        (saved(saved_fid("file"), message_size=1), "impossible 9P message size"),
        (saved(saved_fid("file"))[:-1], "ends too soon"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_load_opens_only_what_a_guest_could(client, folder, state, saying):
    (folder / "link").symlink_to("../secret")
    (folder / "up").symlink_to("..")
    with pytest.raises(ValueError, match=saying):
        client.load(state)
    assert (folder / "file").read_text() == "file"
    assert sorted(os.listdir(folder)) == ["file", "link", "state", "sub", "up"]


def test_a_load_writes_nothing_in_a_read_only_folder(folder):
    with serving(folder, folder / "state", "ro") as client:
        with pytest.raises(ValueError, match=r"'file'.*Read-only.*without ro"):
            client.load(saved(saved_fid("file", flags=os.O_WRONLY)))
        client.load(saved(saved_fid("file"), saved_fid("", FOLDER, number=2)))
        assert client.read(1) == b"file" and "sub" in client.names(2)


def test_open_files_past_the_limit_are_refused_until_a_rewind(client):
    resource.prlimit(client.pid, resource.RLIMIT_NOFILE, (128, 128))
    client.checkpoint()
    for _ in range(2):
        with capped(client.pid), refusal("ENFILE"):
            for _ in range(128):
                client.open("file")
        assert 90 < descriptors(client) <= 96
        client.rewind()
