"""`lkvm cp` against a stand-in for the agent, which may try to write outside the destination."""

import errno
import os
import resource
import signal
import stat
import struct

import pytest
from mock_agent import (
    DATA,
    DONE,
    ENTRY,
    GET,
    MAX_FRAME,
    MODIFIED,
    PUT,
    VM_ENDED,
    MockVm,
    done,
    entry,
    error,
    file,
    folder,
    frame,
    link,
)
from puppet_guest import USAGE, assert_refused, refused


@pytest.fixture
def vm(home, tmp_path, monkeypatch):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/secret").write_text("the host's")
    monkeypatch.chdir(tmp_path)
    with MockVm(home) as vm:
        yield vm


def fetch(vm, *frames, source="/data", to="out", **options):
    call = vm.start("cp", f"vm:{source}", to, umask=0o022, **options)
    assert (call.kind, call.request) == (GET, source.encode())
    return call.finish(*frames)


def contents(top):
    return {
        str(path.relative_to(top)): (
            os.readlink(path) if path.is_symlink() else path.read_bytes() if path.is_file() else None
        )
        for path in top.rglob("*")
    }


def state(top):
    times = {path: (path.stat().st_mode, path.stat().st_mtime_ns) for path in [top, *top.rglob("*")]}
    return contents(top), times


def test_tree_arrives_with_times_and_safe_modes(vm, tmp_path):
    tree = [folder("", 0o3777), folder("a", 0o555), file("a/x", b"1", 0o6777), frame(DATA, b"2")]
    tree += [folder("ab"), file("ab/..empty", b""), link("l", "/etc"), file("a b\n", permissions=0o400)]
    assert fetch(vm, *tree, done()).returncode == 0
    out = tmp_path / "out"
    expected = {"a": None, "a/x": b"12", "ab": None, "ab/..empty": b"", "l": "/etc"}
    assert contents(out) == expected | {"a b\n": b"from the guest"}
    for path, mode in {"": 0o755, "a": 0o555, "a/x": 0o755, "ab": 0o755, "a b\n": 0o400}.items():
        found = (out / path).stat()
        assert (stat.S_IMODE(found.st_mode), found.st_mtime_ns) == (mode, MODIFIED * 10**9 + 5000)


@pytest.mark.parametrize(
    ("source", "to", "made"),
    [
        ("/data", "new", "new/x"),
        ("/data", "new/", "new/x"),
        ("/data", "old", "old/data/x"),
        ("data/", "old/", "old/data/x"),
        ("/data/.", "old", "old/x"),
        ("/data/..", "old", "old/x"),
        ("/", "old", "old/x"),
        ("/data", "./a:b", "a:b/x"),
    ],
)
def test_where_a_tree_goes(vm, tmp_path, source, to, made):
    (tmp_path / "old").mkdir(0o700)
    assert fetch(vm, folder("", 0o777), file("x"), done(), source=source, to=to).returncode == 0
    assert list(tmp_path.rglob("x")) == [tmp_path / made]
    assert stat.S_IMODE((tmp_path / "old").stat().st_mode) == 0o700


def test_deep_tree_needs_few_descriptors(vm, tmp_path):
    paths = ["/".join("d" * depth) for depth in range(200)]
    result = fetch(
        vm,
        *map(folder, paths),
        done(),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (16, 16)),
    )
    assert result.returncode == 0
    assert (tmp_path / "out" / paths[-1]).stat().st_mtime_ns // 10**9 == MODIFIED


ESCAPES = {
    "dots": lambda outside: [folder(""), file("../outside/secret")],
    "inner dots": lambda outside: [folder(""), folder("a"), file("a/../../outside/new")],
    "dots as a folder": lambda outside: [folder(""), folder("..", 0o777)],
    "absolute": lambda outside: [folder(""), file(f"{outside}/secret")],
    "named top": lambda outside: [file("../outside/secret")],
    "second top": lambda outside: [folder(""), file("")],
    "child of a file": lambda outside: [file(""), file("outside/secret")],
    "top link": lambda outside: [link("", outside), file("secret")],
    "through a link": lambda outside: [folder(""), link("l", outside), file("l/secret")],
    "through a relative link": lambda outside: [folder(""), link("l", ".."), folder("l/outside/new")],
    "link as a folder": lambda outside: [folder(""), link("l", outside), folder("l", 0o777), file("l/new")],
    "link with a slash": lambda outside: [folder(""), link("l", outside), folder("l/", 0o777)],
    "link with a dot": lambda outside: [folder(""), link("l", outside), folder("l/.", 0o777)],
    "link for a folder": lambda outside: [folder(""), folder("a", 0o777), link("a", outside), file("a/new")],
    "bytes for a link": lambda outside: [folder(""), link("l", f"{outside}/secret"), frame(DATA, b"x")],
    "device": lambda outside: [folder(""), entry(stat.S_IFCHR | 0o666, "null")],
    "link with no target": lambda outside: [folder(""), entry(stat.S_IFLNK, "l")],
    "zero in a path": lambda outside: [folder(""), file("a\0/../../outside/new")],
    "long path": lambda outside: [folder(""), file("a/" * 3000 + "x")],
    "short entry": lambda outside: [frame(ENTRY, b"abc")],
    "nothing": lambda outside: [],
}


@pytest.mark.parametrize("escape", ESCAPES)
def test_guest_cannot_leave_the_destination(vm, tmp_path, escape):
    outside = tmp_path / "outside"
    before = state(outside)
    assert_refused(fetch(vm, *ESCAPES[escape](outside), done()), "inside|link|in the way|no sense|over 4095")
    assert state(outside) == before
    assert {path.name for path in tmp_path.iterdir()} <= {"out", "outside"}


def test_links_already_there_are_replaced_or_refused(vm, tmp_path):
    outside, out = tmp_path / "outside", tmp_path / "out"
    out.mkdir()
    (out / "soft").symlink_to(outside / "secret")
    (out / "dangling").symlink_to(outside / "new")
    (out / "hard").hardlink_to(outside / "secret")
    (out / "data").symlink_to(outside)
    before = state(outside)
    names = ["soft", "dangling", "hard"]
    assert fetch(vm, folder(""), *map(file, names), done(), source="/.").returncode == 0
    assert contents(out) == dict.fromkeys(names, b"from the guest") | {"data": str(outside)}
    assert_refused(fetch(vm, folder(""), file("data/new"), done(), source="/."), "through a symbolic link")
    assert_refused(fetch(vm, folder(""), file("new"), done()), "out/data: a file or link is in the way")
    refused(vm.home, "cp", "vm:/new", "out/data", saying="symbolic link; .* add a slash")
    assert state(outside) == before
    assert fetch(vm, file(""), done(), source="/new", to="out/data/").returncode == 0
    assert (outside / "new").exists()


@pytest.mark.parametrize("cause", ["agent", "closed", "killed", "full"])
def test_failed_copy_leaves_the_old_file(vm, tmp_path, cause):
    def limit_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    before = contents(tmp_path)
    call = vm.start("cp", "vm:/data", "outside/secret", preexec_fn=limit_size if cause == "full" else None)
    call.send(file(""), *[frame(DATA, bytes(MAX_FRAME))] * 8)
    if cause == "killed":
        call.process.kill()
    result = call.finish(*[error(errno.EIO, b"bad disk")] * (cause == "agent"))
    if cause == "closed":
        assert_refused(result, "closed the connection early", VM_ENDED)
    elif cause != "killed":
        assert_refused(result, "'vm': bad disk" if cause == "agent" else "outside/secret: File too large")
    assert contents(tmp_path) == before


def test_destination_that_cannot_take_a_file(vm, tmp_path):
    os.mkfifo("fifo")
    assert_refused(fetch(vm, file(""), done(), to="fifo"), "special file is in the way")
    assert_refused(fetch(vm, file(""), done(), to="new/"), "no such folder")
    refused(vm.home, "cp", "vm:/data", "absent/new", saying="absent/new: No such file")
    assert {path.name for path in tmp_path.iterdir()} == {"fifo", "outside"}


def take_upload(call):
    entries = {}
    while (message := call.receive())[0] != DONE:
        kind, payload = message
        if kind == ENTRY:
            path, _, target = payload[16:].partition(b"\0")
            assert not path or os.path.dirname(path).decode() in entries
            last = entries[path.decode()] = [struct.unpack_from("<I", payload)[0], target]
        else:
            last[1] += payload
    return entries


@pytest.mark.parametrize(("source", "name"), [("in", "in"), ("in//", "in"), ("in/.", ""), ("alias", "alias")])
def test_tree_is_sent(vm, tmp_path, source, name):
    top, content = tmp_path / "in", os.urandom(3 * MAX_FRAME + 1)
    (top / "sub").mkdir(parents=True)
    (top / "sub/big").write_bytes(content)
    (top / "link").symlink_to("../outside")
    (tmp_path / "alias").symlink_to("in")
    os.mkfifo(top / "fifo")
    for path, mode in {"": 0o755, "sub": 0o2750, "sub/big": 0o4711}.items():
        (top / path).chmod(mode)
    call = vm.start("cp", source, "vm:/a:b")
    assert (call.kind, call.request) == (PUT, b"/a:b\0" + name.encode())
    assert take_upload(call) == {
        "": [stat.S_IFDIR | 0o755, b""],
        "sub": [stat.S_IFDIR | 0o750, b""],
        "sub/big": [stat.S_IFREG | 0o711, content],
        "link": [stat.S_IFLNK | 0o777, b"../outside"],
    }
    result = call.finish(done())
    assert result.returncode == 0
    assert "left out" in result.stderr and "fifo" in result.stderr


def test_upload_that_the_agent_gives_up_on(vm, tmp_path):
    with open("big", "wb") as big:
        big.truncate(64 << 20)
    call = vm.start("cp", "big", "vm:/")
    call.receive()
    assert_refused(call.finish(error(errno.ENOSPC, b"the disk is full")), "'vm': the disk is full")


def test_name_may_have_a_colon(home):
    with MockVm(home, "a:b") as vm:
        assert vm.start("cp", "a:b:/c:d", home.path).request == b"/c:d"


def test_source_that_cannot_be_sent(vm):
    os.mkfifo("fifo")
    refused(vm.home, "cp", "absent", "vm:/", saying="absent: No such file")
    refused(vm.home, "cp", "fifo", "vm:/", saying="neither a file nor a folder; .*exec -i")
    refused(vm.home, "cp", "outside", "nobody:/", saying="'nobody'; see lkvm list")


@pytest.mark.parametrize(
    "words", ["", "vm:/a", "a b", "vm:/a vm:/b", "vm: a", "a b vm:/", "vm:/a " + "x" * 4096], ids=range(7)
)
def test_bad_usage(home, words):
    refused(home, "cp", *words.split(), saying="; see lkvm help cp", status=USAGE)
