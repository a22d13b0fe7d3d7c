"""What the SDK does with bad input, a missing lkvm and a guest that answers nonsense. None needs KVM."""

import asyncio
import contextlib
import errno
import itertools
import json
import os
import pickle
import signal
import socket
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from harness import BUILD, LKVM
from sdk.mock_vm import MockVm, error

import hyperfork
from hyperfork import _agent, _answer, _boot, _channel, _machine, aio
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
def test_nonsense_from_the_agent(vm, mock, answer, kind, said, monkeypatch):
    monkeypatch.setattr(_agent, "KILL_PATIENCE", 0.1)
    mock.answer = answer
    with pytest.raises(kind, match=said):
        vm.exec(["a"], input=bytes(1 << 20), limit=5000)


def test_endless_empty_frames_do_not_outlast_the_timeout(vm, mock, monkeypatch):
    monkeypatch.setattr(_agent, "KILL_PATIENCE", 0.1)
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


def colliding_pairs(bits):
    """Fills the slots that CPython probes for the key 0, and then sets that key again and again."""
    slots = itertools.accumulate(
        range(1 << bits - 1), lambda slot, _: (5 * slot + 1) % (1 << bits), initial=0
    )
    first, *others = ([slot, 0] for slot in slots)
    return [[1 << bits, 0], *others, *[first] * (1 << bits)]


@pytest.mark.parametrize("bits, dicts", [(18, 1), (12, 400)])
def test_colliding_keys_are_given_up_on(vm, mock, monkeypatch, bits, dicts):
    monkeypatch.setattr(_answer, "DICT_PATIENCE", 0.2)
    text = b"[%b]" % b",".join([json.dumps({"dict": colliding_pairs(bits)}).encode()] * dicts)
    mock.answer = [*wire.frames(wire.VALUE, text), wire.done(wire.RETURNED)]
    with pytest.raises(hyperfork.ProtocolError, match="collide"):
        vm.python("1")


def test_boot_asks_again_when_a_ping_is_lost(mock, monkeypatch):
    monkeypatch.setattr(_boot, "FIRST_PING_PATIENCE", 0.01)
    mock.requests_to_lose, mock.answer = 2, [wire.done(1)]
    steps.run(_boot._await_agent(steps.run(_machine.attach("vm")).link, steps.Deadline(60)))
    assert mock.requests_to_lose == 0


@pytest.mark.parametrize(
    "script, bound, kind",
    [
        ("exec sleep 999", {"timeout": 0.2}, hyperfork.Timeout),
        ("echo hello >&2; exec sleep 999", {"limit": 1}, hyperfork.TooLarge),
    ],
)
def test_command_is_dead_when_exec_raises(vm, mock, monkeypatch, script, bound, kind):
    monkeypatch.setattr(_agent, "KILL_PATIENCE", 60)
    with pytest.raises(kind):
        vm.exec(["sh", "-c", script], **bound)
    assert [command.returncode for command in mock.commands] == [-signal.SIGKILL]


def test_command_is_dead_when_exec_is_cancelled_before_the_greeting(mock, monkeypatch):
    async def main():
        task = asyncio.ensure_future((await aio.attach("vm")).exec(["sleep", "999"]))
        await asyncio.sleep(0)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    monkeypatch.setattr(_agent, "KILL_PATIENCE", 60)
    asyncio.run(main())
    assert [command.returncode for command in mock.commands] == [-signal.SIGKILL]


def test_interrupted_read_loses_no_part_of_a_frame():
    ours, theirs = socket.socketpair()
    with theirs, _channel.Channel(ours, "vm", steps.Deadline(None)) as channel:
        frame, reading = wire.frame(wire.DATA, b"abc"), channel.read_frame()
        theirs.sendall(frame[:-1])
        next(reading)
        next(reading)
        reading.close()
        theirs.sendall(frame[-1:])
        assert steps.run(channel.read_frame()) == (wire.DATA, b"abc")


def test_keeper_hears_of_us_before_a_fork_of_a_vm_that_is_not_ours(mock):
    mock.reply = {"error": "as ordered"}
    vm = hyperfork.attach("vm")
    with pytest.raises(hyperfork.Refused):
        vm.fork()
    with socket.socket(socket.AF_UNIX) as keeper, contextlib.chdir(mock.folder):
        keeper.bind(".0000000000000001.keeper")
        keeper.listen()
        with pytest.raises(hyperfork.Refused):
            vm.fork()
        with keeper.accept()[0] as connection:
            said = struct.unpack("<IIQ", connection.recv(16))
    without_keeper, with_keeper = mock.requests
    assert "owner" not in without_keeper and said == (1, 0, with_keeper["owner"])
