"""What the SDK does with bad input, a missing lkvm and a guest that answers nonsense. None needs KVM."""

import errno
import itertools
import os
import pickle
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from harness import BUILD, LKVM
from sdk.mock_vm import MockVm, error

import hyperfork
from hyperfork import _frames as wire
from hyperfork import _steps as steps


@pytest.fixture
def mock():
    with MockVm(Path.home(), "vm") as mock:
        yield mock


@pytest.fixture
def vm(mock):
    return hyperfork.attach("vm")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_is_typed_and_says_how_to_get_lkvm(source, tmp_path):
    site = BUILD / "tests/sdk" / source
    result = subprocess.run(
        [sys.executable, "-S", "-c", "import hyperfork; hyperfork.boot()"],
        env={"HOME": str(tmp_path), "PATH": str(tmp_path), "PYTHONPATH": str(site)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert "NotInstalled: lkvm is not on the PATH" in result.stderr and "make install" in result.stderr
    assert (site / "hyperfork/py.typed").exists() and (site / "tqdm").exists()


def test_wrong_lkvm_and_unknown_image_are_named(monkeypatch):
    monkeypatch.setenv("LKVM", "/absent")
    with pytest.raises(hyperfork.NotInstalled, match="LKVM is '/absent'"):
        hyperfork.boot()
    monkeypatch.setenv("LKVM", str(LKVM))
    with pytest.raises(hyperfork.NotInstalled, match="pyhton.cpio is missing .*base"):
        hyperfork.boot("pyhton")


def test_lkvms_own_complaint_is_passed_on(monkeypatch):
    monkeypatch.setenv("LKVM", str(LKVM))
    with pytest.raises(hyperfork.BootError, match="--no-such-flag"):
        hyperfork.boot(flags=["--no-such-flag"])
    assert not list(Path.home().glob(".lkvm/.py-*/*"))


@pytest.mark.parametrize(
    "call, kind, said",
    [
        (lambda vm: hyperfork.attach("other"), hyperfork.NoSuchVm, "lkvm list"),
        (lambda vm: hyperfork.attach("../vm"), ValueError, "no slash"),
        (lambda vm: hyperfork.boot(name=""), ValueError, "1 to 64 bytes"),
        (lambda vm: hyperfork.boot(disks="a.img"), TypeError, "lists"),
        (lambda vm: hyperfork.boot(disks=["a,direct"]), ValueError, "comma"),
        (lambda vm: hyperfork.boot(disks=[hyperfork.Disk("a", "w")]), ValueError, "'rw'"),
        (lambda vm: vm.fork(0), ValueError, "1 to 65536"),
        (lambda vm: vm.fork(10, name="x" * 62), ValueError, "1 to 64 bytes"),
        (lambda vm: vm.exec("ls -l"), TypeError, "list of words"),
        (lambda vm: vm.exec([]), ValueError, "empty"),
        (lambda vm: vm.exec(["a\0detach="]), ValueError, "zero byte"),
        (lambda vm: vm.exec(["a"], env={"A=B": ""}), ValueError, "'='"),
        (lambda vm: vm.exec(["a" * 300_000]), hyperfork.TooLarge, "256 KiB"),
        (lambda vm: vm.exec(["a"], timeout=-1), ValueError, "positive"),
        (lambda vm: vm.write_file("a", 5), TypeError, "bytes-like"),
        (lambda vm: vm.write_file("a", b"", mode=644_000), ValueError, "mode"),
        (lambda vm: vm.python(b"1"), TypeError, "str"),
        (lambda vm: vm.python("x", {"x": Path()}), TypeError, "PosixPath cannot go"),
        (lambda vm: vm.python("x", {"x y": 1}), ValueError, "identifier"),
        (lambda vm: vm.python("x", {"x": bytes(30 << 20)}), hyperfork.TooLarge, "use a file"),
        (lambda vm: vm.map(print, [1], concurrency=0), ValueError, "1 or more"),
    ],
)
def test_bad_input(vm, call, kind, said, monkeypatch):
    monkeypatch.setenv("LKVM", str(LKVM))
    with pytest.raises(kind, match=said):
        call(vm)


@pytest.mark.parametrize(
    "text",
    [
        b"",
        b"[" * 100_000,
        b"9" * 100_000,
        b"\xff",
        b"{}",
        b'{"tuple": 1}',
        b'{"dict": [[[], 1]]}',
        b'{"dict": [1]}',
        b'{"bytes": 1}',
        b'{"eval": "1"}',
        pickle.dumps(1),
    ],
    ids=lambda text: repr(text[:20]),
)
def test_malformed_value(vm, mock, text):
    mock.answer = [wire.frame(wire.VALUE, text), wire.done(wire.RETURNED)]
    with pytest.raises(hyperfork.ProtocolError, match="malformed"):
        vm.python("1")


@pytest.mark.parametrize(
    "answer, kind, said",
    [
        ([], hyperfork.ProtocolError, "hung up"),
        ([wire.frame(wire.DATA, b"abc")[:-1]], hyperfork.ProtocolError, "hung up"),
        ([struct.pack("<II", wire.DATA, 2**32 - 1)], hyperfork.ProtocolError, "4294967295 bytes"),
        ([wire.frame(99)], hyperfork.ProtocolError, "type 99"),
        ([wire.frame(wire.DONE)], hyperfork.ProtocolError, "type 21"),
        (itertools.repeat(wire.frame(wire.DATA, bytes(999))), hyperfork.TooLarge, "5000 bytes"),
        ([error(errno.ENOENT, b"a\x1b[2Jb")], hyperfork.GuestOSError, r"a\?\[2Jb"),
    ],
)
def test_nonsense_from_the_agent(vm, mock, answer, kind, said):
    mock.answer = answer
    with pytest.raises(kind, match=said):
        vm.exec(["a"], input=bytes(1 << 20), limit=5000)


def test_endless_empty_frames_do_not_outlast_the_timeout(vm, mock):
    mock.answer = itertools.repeat(wire.frame(wire.DATA) * 1000)
    with pytest.raises(hyperfork.Timeout):
        vm.exec(["a"], timeout=0.2)


def test_attached_vm_outlasts_its_block(mock):
    mock.answer = [wire.frame(wire.DATA, b"here"), wire.done(0)]
    with hyperfork.attach("vm") as vm:
        pass
    assert vm.exec(["a"]).stdout == b"here"
    assert os.path.exists(mock.folder / "vm.sock")


def test_first_interruption_waits_for_the_result_to_be_undone_and_the_second_does_not():
    def make():
        yield steps.Wait(0)
        yield steps.Wait(0)
        return "clone"

    def undo(result):
        undone.append(result)
        yield steps.Wait(0)

    undone = []
    once, twice = steps.uninterrupted(make(), undo), steps.uninterrupted(make(), undo)
    for operation in (once, twice):
        next(operation)
        operation.throw(KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        twice.throw(KeyboardInterrupt)
    assert undone == []
    with pytest.raises(KeyboardInterrupt):
        steps.run(once)
    assert undone == ["clone"]
