"""The SDK's calls on files, with the agent on this machine, and with a guest that answers nonsense."""

import errno
import os
import stat
import subprocess
import tracemalloc
from pathlib import Path

import pytest
from mock_agent import done, entry, file, folder, link
from sdk.mock_vm import MockVm

import hyperfork
from hyperfork import _frames as wire


@pytest.fixture
def vm(hosted):
    return hyperfork.attach("vm")


def errno_of(call, *args, **options):
    with pytest.raises(hyperfork.GuestOSError) as caught:
        call(*args, **options)
    return caught.value.errno


def test_tree_goes_there_and_back_in_constant_memory(vm, hosted, tmp_path):
    tree, back = tmp_path / "tree", tmp_path / "new/back"
    (tree / "a b/empty").mkdir(parents=True)
    (tree / "a b/large").write_bytes(os.urandom(32 << 20))
    (tree / os.fsdecode(b"-\xff\n")).touch(0o700)
    os.utime(tree / "a b/large", ns=(5, 10**18 + 5))
    (tree / "link").symlink_to("/absent")
    os.mkfifo(tree / "pipe")
    tracemalloc.start()
    try:
        for _ in range(2):
            vm.upload(tree, "deep/down/tree")
            vm.download("deep/down/tree", back)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    (tree / "pipe").unlink()
    subprocess.run(["diff", "-r", "--no-dereference", tree, back], check=True)
    assert (back / "a b/large").stat().st_mtime_ns == 10**18 + 5 and peak < 8 << 20
    assert stat.S_IMODE((back / os.fsdecode(b"-\xff\n")).stat().st_mode) == 0o700


def test_file_goes_to_a_name_or_into_a_folder(vm, hosted, tmp_path):
    (tmp_path / "a").write_text("text")
    for destination in ("renamed", ".", "made/"):
        vm.upload(tmp_path / "a", destination)
        vm.download("renamed", f"{tmp_path}/out/{destination}".removesuffix("."))
    assert (vm.listdir(), vm.listdir("made")) == (["a", "made", "renamed"], ["a"])
    assert [path.read_text() for path in (tmp_path / "out").rglob("renamed")] == ["text"] * 2
    with pytest.raises(FileNotFoundError):
        vm.upload(tmp_path / "absent", "x")
    assert errno_of(vm.download, "absent", tmp_path / "never/made") == errno.ENOENT
    assert not (tmp_path / "never").exists()


def test_mkdir_stat_listdir_and_remove(vm, hosted):
    vm.mkdir("a//b/", mode=0o777)
    vm.mkdir("a/b")
    vm.write_file("a/c/d/é", "12345", mode=0o640)
    (hosted.cwd / "kept").mkdir()
    (hosted.cwd / "kept/file").touch()
    (hosted.cwd / "a/link").symlink_to("../kept")
    real = (hosted.cwd / "a/c/d/é").stat()
    expected = hyperfork.FileStat(real.st_mode, 5, pytest.approx(real.st_mtime), real.st_uid, real.st_gid)
    assert vm.stat("a/c/d/é") == expected and expected.is_file and vm.stat("a/b").mode == 0o40777
    assert vm.stat("a/link").is_dir and vm.stat("a/link", follow_symlinks=False).is_symlink
    assert vm.listdir(Path("a")) == ["b", "c", "link"]
    assert errno_of(vm.mkdir, "a", exist_ok=False) == errno.EEXIST
    assert errno_of(vm.mkdir, "x/y", parents=False) == errno_of(vm.stat, "x") == errno.ENOENT
    assert errno_of(vm.listdir, "kept/file") == errno.ENOTDIR
    assert errno_of(vm.remove, "a") == errno.ENOTEMPTY
    assert errno_of(vm.remove, "a/b/..", recursive=True) == errno.EINVAL
    vm.remove("a/b")
    vm.remove("a/", recursive=True)
    assert (vm.listdir(), vm.listdir("kept"), errno_of(vm.remove, "a")) == (["kept"], ["file"], errno.ENOENT)


def test_folder_with_more_names_than_a_frame_holds(vm, hosted):
    names = [f"{number:0200}" for number in range(2000)]
    (hosted.cwd / "many").mkdir()
    for name in names:
        (hosted.cwd / "many" / name).touch()
    assert vm.listdir("many") == names
    vm.remove("many", recursive=True)
    assert vm.listdir() == []


@pytest.fixture
def liar():
    with MockVm(Path.home(), "vm") as mock:
        yield mock


@pytest.mark.parametrize(
    "entries",
    [
        lambda outside: [folder(""), file("../outside/new")],
        lambda outside: [folder(""), file(f"{outside}/new")],
        lambda outside: [folder(""), link("a", outside), file("a/new")],
        lambda outside: [folder(""), link("a", outside), folder("a"), file("a/new")],
        lambda outside: [folder(""), file("planted/new")],
        lambda outside: [link("", outside), file("new")],
        lambda outside: [file(""), file("new")],
        lambda outside: [file("new")],
        lambda outside: [folder(""), folder("")],
        lambda outside: [folder(""), entry(stat.S_IFCHR, "a")],
        lambda outside: [folder(""), wire.frame(wire.DATA, b"a")],
        lambda outside: [wire.frame(wire.ENTRY, b"a")],
    ],
)
def test_download_writes_nothing_outside(liar, tmp_path, entries):
    outside, target = tmp_path / "outside", tmp_path / "target"
    outside.mkdir()
    target.mkdir()
    (target / "planted").symlink_to(outside)
    liar.answer = [*entries(outside), done()]
    with pytest.raises((hyperfork.ProtocolError, NotADirectoryError)):
        hyperfork.attach("vm").download("/tree", target)
    assert not list(outside.iterdir()) and sorted(tmp_path.iterdir()) == [outside, target]


def test_download_replaces_only_with_a_whole_file_and_never_through_a_link(liar, tmp_path):
    vm, target, secret = hyperfork.attach("vm"), tmp_path / "target", tmp_path / "secret"
    target.mkdir()
    secret.write_text("mine")
    (target / "a").symlink_to(secret)
    (target / "b").write_text("old")
    with pytest.raises(ValueError, match="symbolic link"):
        vm.download("/a", target / "a")
    liar.answer = [folder(""), file("a", b"new", 0o4755), file("b", bytes(9999)), done()]
    with pytest.raises(hyperfork.TooLarge):
        vm.download("/tree", target, limit=15000)
    assert {path.name: path.read_text() for path in target.iterdir()} == {"a": "new", "b": "old"}
    assert secret.read_text() == "mine" and not (target / "a").stat().st_mode & stat.S_ISUID


def test_listing_with_a_path_in_it_is_refused(liar):
    liar.answer = [wire.frame(wire.DATA, b"a\0../b\0"), done()]
    with pytest.raises(hyperfork.ProtocolError, match="no file can have"):
        hyperfork.attach("vm").listdir()
