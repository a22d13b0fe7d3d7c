"""The SDK's side of reset, save and restore, against a mock VM and a mock lkvm."""

import asyncio
import json
import math
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import LKVM, PATIENCE
from sdk.mock_vm import MockVm

import hyperfork
from hyperfork import _control, aio

MOCK_LKVM = """\
import json, sys
json.dump(sys.argv[1:], open(sys.argv[0] + ".arguments", "w"))
sys.exit("no room" if "full" in sys.argv else 0)
"""


@pytest.fixture
def mock():
    with MockVm(Path.home(), "vm") as mock:
        yield mock


@pytest.fixture(params=["blocking", "aio"])
def call(request, mock):
    """Calls a method of the mock's Vm, in either form of the SDK."""

    async def call_async(method, *args, **options):
        return await getattr(await aio.attach("vm"), method)(*args, **options)

    if request.param == "aio":
        return lambda *args, **options: asyncio.run(call_async(*args, **options))
    return lambda method, *args, **options: getattr(hyperfork.attach("vm"), method)(*args, **options)


@pytest.fixture
def arguments(tmp_path, monkeypatch):
    program = tmp_path / "lkvm"
    program.write_text(f"#!{sys.executable}\n{MOCK_LKVM}")
    program.chmod(0o755)
    monkeypatch.setenv("LKVM", str(program))
    return lambda: json.loads((tmp_path / "lkvm.arguments").read_text())


@pytest.mark.parametrize(
    "options, keys",
    [
        ({}, {}),
        ({"timeout": math.inf}, {}),
        ({"resettable": True, "timeout": 2}, {"resettable": True, "timeout": 2.0}),
        ({"resettable": "host", "count": 3}, {"resettable": "host", "count": 3}),
    ],
)
def test_fork_sends_only_what_was_asked_for(mock, call, options, keys):
    mock.reply = {"error": "no more"}
    with pytest.raises(hyperfork.Refused, match="no more"):
        call("fork", name="clone", **options)
    assert mock.requests == [{"op": "fork", "name": "clone", **keys}]


@pytest.mark.parametrize("options", [{"resettable": "yes"}, {"timeout": 0}, {"timeout": math.nan}])
def test_bad_fork_options_reach_no_vm(mock, call, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        call("fork", **options)
    assert mock.requests == []


def test_checkpoint_and_reset(mock, call):
    mock.reply = {"pages": 7, "pause_us": 1}
    assert (call("checkpoint"), call("reset")) == (None, 7)
    assert mock.requests == [{"op": "checkpoint"}, {"op": "reset"}]
    mock.reply = {"error": "'vm' is not resettable"}
    with pytest.raises(hyperfork.Refused, match="not resettable"):
        call("reset")


@pytest.mark.parametrize("method, argument", [("python", "1"), ("exec", ["true"]), ("read_file", "/a")])
def test_call_that_the_guests_own_rewind_cuts_short_says_so(mock, call, method, argument):
    def rewind():
        mock.generation += 1
        yield b""

    mock.answer = rewind()
    with pytest.raises(hyperfork.VmReset, match="'vm' was reset"):
        call(method, argument)
    with pytest.raises((hyperfork.InterpreterDied, hyperfork.ProtocolError)):
        call(method, argument)


def test_call_that_another_threads_reset_cuts_short_says_so(mock):
    vm, taken, was_reset = hyperfork.attach("vm"), threading.Event(), threading.Event()

    def stall():
        taken.set()
        was_reset.wait(PATIENCE)
        yield b""

    mock.answer, mock.reply = stall(), {"pages": 0}
    with ThreadPoolExecutor() as pool:
        running = pool.submit(vm.python, "1")
        assert taken.wait(PATIENCE)
        vm.reset()
        was_reset.set()
        assert isinstance(running.exception(), hyperfork.VmReset)


@pytest.mark.parametrize(
    "path, word", [("a b;$c", "a b;$c"), ("-", "./-"), ("--help", "./--help"), (Path("/x/é"), "/x/é")]
)
def test_path_to_save_to_stays_a_path(call, arguments, path, word):
    call("save", path)
    assert arguments() == ["save", "--name=vm", word]


def test_failed_save_gives_the_cause(call, arguments):
    with pytest.raises(hyperfork.Refused, match="no room"):
        call("save", "full")


def test_restore_passes_its_arguments_on(arguments):
    with pytest.raises(hyperfork.BootError, match="lkvm restore exited"):
        hyperfork.restore("-", name="-n", template=True, pool=2, flags=["-d", "x"])
    command, owner, *rest = arguments()
    assert (command, owner.partition("=")[0]) == ("restore", "--owner-fd")
    assert rest == ["--template", "--pool=2", "-d", "x", "--name=-n", "./-"]
    with pytest.raises(TypeError, match="lists"):
        hyperfork.restore("file", flags="-d x")


def test_restore_of_a_missing_file_names_it_and_leaves_nothing(monkeypatch):
    async def restore():
        await aio.restore("/absent.vm")

    monkeypatch.setenv("LKVM", str(LKVM))
    with pytest.raises(hyperfork.BootError, match="/absent.vm"):
        asyncio.run(restore())
    assert not list(Path.home().glob(".lkvm/*"))


def test_stop_does_not_kill_a_stranger_whose_pid_is_in_the_record(mock, monkeypatch):
    monkeypatch.setattr(_control, "STOP_PATIENCE", 0.01)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as stranger:
        with open(mock.folder / "vm.record", "r+b") as record:
            record.seek(20)
            record.write(struct.pack("<i", stranger.pid))
        with pytest.raises(hyperfork.Timeout):
            hyperfork.attach("vm").stop()
    assert stranger.returncode == 0
