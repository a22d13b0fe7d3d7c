"""What the 9P server refuses a client that does not play by the rules."""

# ruff: noqa: F811

import contextlib
import os
import random
import socket
import stat

import pytest
from share_client import ERROR, ROOT, TYPES, client, folder, pack, refusal, serving  # noqa: F401


def snapshot(top):
    paths = [os.path.join(place, name) for place, folders, files in os.walk(top) for name in folders + files]
    return {path: (*os.lstat(path)[:7], os.lstat(path).st_ctime_ns) for path in paths}


def naming_requests(client, folder_fid, name):
    """Every request that makes, moves or removes a name."""
    file = client.walk("file")
    return [
        ("create", "IsIII", client.walk(start=folder_fid), name, os.O_RDWR | os.O_TRUNC, 0o644, 0),
        ("mkdir", "IsII", folder_fid, name, 0o755, 0),
        ("symlink", "IssI", folder_fid, name, "target", 0),
        ("mknod", "IsIIII", folder_fid, name, stat.S_IFIFO, 0, 0, 0),
        ("link", "IIs", folder_fid, file, name),
        ("rename", "IIs", file, folder_fid, name),
        ("renameat", "IsIs", ROOT, "file", folder_fid, name),
        ("renameat", "IsIs", folder_fid, name, ROOT, "taken"),
        ("unlinkat", "IsI", folder_fid, name, 0),
    ]


def test_dot_dot_stops_at_the_top(client):
    assert client.stat(client.walk("sub", "..", "..", "..")) == client.stat(ROOT)
    with refusal("ENOENT"):
        client.walk("..", "secret")


@pytest.mark.parametrize("name", ["../secret", "{top}/secret", "sub/inner", "..", ".", "", "a\0b", "n" * 256])
def test_name_is_one_step(client, tmp_path, name):
    name, before = name.format(top=tmp_path), snapshot(tmp_path)
    walk = [] if name == ".." else [("walk", "IIHs", ROOT, 999, 1, name)]
    for request in naming_requests(client, ROOT, name) + walk:
        with refusal("EINVAL", "ENAMETOOLONG"):
            client.call(*request)
    assert snapshot(tmp_path) == before


def test_links_are_never_followed(client, folder, tmp_path):
    client.call("symlink", "IssI", ROOT, "up", "..", 0)
    client.call("symlink", "IssI", ROOT, "out", str(tmp_path / "secret"), 0)
    up, out, before = client.walk("up"), client.walk("out"), (tmp_path / "secret").stat()
    for request in [*naming_requests(client, up, "secret"), ("walk", "IIHs", up, 999, 1, "secret")]:
        with refusal("ENOTDIR"):
            client.call(*request)
    with refusal("ELOOP"):
        client.open("out")
    with refusal("ELOOP"):
        client.create("out", os.O_RDWR | os.O_TRUNC)
    for change in ({"size": 0}, {"mode": 0o777}):
        with refusal("EINVAL", "ENOTSUP"):
            client.change(out, **change)
    client.change(out, modified=1)
    client.call("link", "IIs", ROOT, out, "twin")
    assert (folder / "twin").is_symlink() and (folder / "out").lstat().st_mtime == 1
    assert (tmp_path / "secret").stat() == before


def test_known_folder_that_leaves_or_becomes_a_link_leads_nowhere(client, folder, tmp_path):
    sub, inner = client.walk("sub"), client.walk("sub", "inner")
    client.open("sub")
    (folder / "sub").rename(tmp_path / "moved")
    (folder / "sub").symlink_to("../moved")
    before = snapshot(tmp_path)
    walks = [("walk", "IIHs", sub, 999, 1, name) for name in ("inner", "..")]
    for request in [*naming_requests(client, sub, "inner"), *walks, ("open", "II", inner, 0)]:
        with refusal("ESTALE", "ENOTDIR"):
            client.call(*request)
    assert snapshot(tmp_path) == before


def test_special_files_are_neither_made_nor_opened(client, folder, monkeypatch):
    monkeypatch.chdir(folder)
    os.mkfifo("pipe")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    for name in ("pipe", "socket"):
        with refusal("EACCES"):
            client.open(name)
        with refusal("EACCES"):
            client.create(name)
        with refusal("EINVAL"):
            client.change(client.walk(name), size=0)
    for kind in (stat.S_IFCHR, stat.S_IFBLK):
        with refusal("EPERM"):
            client.call("mknod", "IsIIII", ROOT, "device", kind | 0o666, 1, 3, 0)


def test_no_set_id_file_is_made_or_rewritten(client, folder):
    client.create("made", mode=0o6755)
    client.call("mknod", "IsIIII", ROOT, "node", stat.S_IFREG | 0o6755, 0, 0, 0)
    client.change(client.walk("file"), mode=0o6755)
    for name in ("written", "cut"):
        (folder / name).touch()
        (folder / name).chmod(0o6755)
    client.open("written", flags=os.O_WRONLY)
    client.change(client.walk("cut"), size=1)
    for name in ("made", "node", "file", "written", "cut"):
        assert stat.S_IMODE((folder / name).stat().st_mode) == 0o755
    with refusal("ENOTSUP"):
        client.call("xattrcreate", "IsQI", client.walk("file"), "security.capability", 20, 0)


def test_state_folder_looks_empty_and_stays(client, folder):
    state, before = client.walk("state"), snapshot(folder)
    assert client.names(client.open("state")) == []
    for request in [
        *naming_requests(client, state, "vm.record"),
        ("walk", "IIHs", state, 999, 1, "vm.record"),
    ]:
        with refusal("ENOENT"):
            client.call(*request)
    with refusal("EPERM"):
        client.call("renameat", "IsIs", ROOT, "state", ROOT, "other")
    with refusal("EPERM"):
        client.change(state, mode=0o777)
    assert snapshot(folder) == before


def test_known_path_that_comes_to_cross_the_state_folder(client, folder):
    (folder / "sub/vm.record").touch()
    record = client.walk("sub", "vm.record")
    (folder / "sub").rename(folder / "old")
    (folder / "state").rename(folder / "sub")
    with refusal("ENOENT"):
        client.open(start=record)


def test_share_of_the_whole_host_has_no_proc(folder):
    with serving("/", folder / "state", "ro") as client:
        assert client.names(client.open("proc")) == []
        for name in ("self", str(client.pid)):
            with refusal("ENOENT"):
                client.walk("proc", name)
        with refusal("EACCES"):
            client.open("dev", "null")


def test_read_only_folder_cannot_be_changed(folder, tmp_path):
    before = snapshot(tmp_path)
    with serving(folder, folder / "state", "ro") as client:
        opened = client.open("file")
        requests = [
            *naming_requests(client, ROOT, "new"),
            *[("open", "II", client.walk("file"), flags) for flags in (1, 2, 3, os.O_TRUNC)],
            ("write", "IQIB", opened, 0, 1, 0),
            ("remove", "I", client.walk("file")),
        ]
        for one, request in ((one, request) for one in (client.fork(), client) for request in requests):
            with refusal("EROFS"):
                one.call(*request)
        for change in ("mode", "user", "size", "modified"):
            with refusal("EROFS"):
                client.change(opened, **{change: 1})
        assert client.read(opened) == b"file"
    assert snapshot(tmp_path) == before


def test_malformed_messages(client):
    assert client.exchange(b"\1") == pack("IBHI", 11, ERROR, 0, 71)
    assert client.exchange(pack("IBHI", 11, TYPES["statfs"], 0, ROOT), room=10) == b""
    assert client.exchange(pack("IBHI", 11, TYPES["statfs"], 0, ROOT), room=20)[4] == ERROR
    with refusal("EPROTO"):
        client.call("write", "IQI", client.create("new"), 0, 100, data=b"short")
    with refusal("EBADF"):
        client.call("walk", "IIH", client.walk(), ROOT, 0)
    with refusal("EINVAL"):
        client.walk(*[".."] * 17)
    assert client.call("version", "Is", 8192, "9P2000.u") == pack("Is", 8192, "unknown")
    with refusal("EPROTO"):
        client.stat(ROOT)


def test_random_requests_touch_nothing_outside(client, folder, tmp_path):
    """The server runs under sanitizers, and must hold no name once its client has gone."""
    dice, before = random.Random(1), (tmp_path / "secret").stat()
    layouts = {
        "walk": "FFHs", "open": "FI", "create": "FsIMI", "mkdir": "FsMI", "symlink": "FssI", "link": "FFs",
        "rename": "FFs", "renameat": "FsFs", "unlinkat": "FsI", "remove": "F", "clunk": "F", "read": "FQI",
        "write": "FQIQ", "readdir": "FQI", "getattr": "FQ", "readlink": "F", "attach": "FIssI",
    }  # fmt: skip
    values = {
        "F": range(8), "H": [0, 1], "I": [0, 2, 8, 0x200], "M": [0o755], "Q": [0, 9, 2**63],
        "s": ["a", "b", "c", "d", "sub", "file", "..", "secret", "../secret"],
    }  # fmt: skip
    served = set()
    for turn, (name, layout) in enumerate(dice.choices(list(layouts.items()), k=20000)):
        if turn % 200 == 0:
            client.start()
            for fid, known in enumerate([*sorted(os.listdir(folder)), ".."][:4], 1):
                client.call("walk", "IIHs", ROOT, fid, 1, known)
        fields = [dice.choice(values[kind]) for kind in layout]
        with contextlib.suppress(OSError):
            client.call(name, layout.replace("F", "I").replace("M", "I"), *fields)
            served.add(name)
    assert served == set(layouts)
    assert (tmp_path / "secret").stat() == before and sorted(os.listdir(tmp_path)) == ["secret", "shared"]
