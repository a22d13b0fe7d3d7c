"""Output as it is written, and what is left of it when a call fails."""

import asyncio
import os
import pickle
import signal
import tracemalloc

import pytest
from harness import PATIENCE
from sdk.lab import eventually

import hyperfork
from hyperfork import _interpreter, _steps, aio

AWAIT_GO = "while not os.path.exists('go'): time.sleep(0.01)"


@pytest.fixture
def vm(hosted):
    vm = hyperfork.attach("vm")
    vm.python("import os, signal, subprocess, sys, time; kept = 42")
    return vm


@pytest.fixture
def expire(monkeypatch):
    """Gives a callback that makes the timeout PATIENCE run out, so that no test races with a clock."""
    expired, left = [], _steps.Deadline.left
    monkeypatch.setattr(
        _steps.Deadline, "left", lambda self: 0 if expired and self.timeout == PATIENCE else left(self)
    )
    monkeypatch.setattr(_interpreter, "LAST_OUTPUT_PATIENCE", PATIENCE + 1)
    return expired.append


def test_callbacks_get_output_while_the_work_still_runs(vm, hosted):
    def heard(chunk):
        chunks.append(chunk)
        (hosted.cwd / "go").touch()

    chunks = []
    result = vm.python(f"print('é', end='')\n{AWAIT_GO}\nprint('b', file=sys.stderr)", on_stdout=heard)
    assert (chunks, result.stdout, result.stderr) == (["é"], "é", "b\n")
    (hosted.cwd / "go").unlink()
    result = vm.exec(
        ["sh", "-c", "echo a >&2; until [ -e go ]; do sleep 0.01; done; echo b"], on_stderr=heard
    )
    assert (chunks[1:], result.stdout) == ([b"a\n"], b"b\n")


def test_character_that_is_split_between_writes_arrives_whole(vm):
    chunks = []
    vm.python(
        "for byte in '€€'.encode(): os.write(1, bytes([byte])); time.sleep(0.01)", on_stdout=chunks.append
    )
    assert "".join(chunks) == "€€"


@pytest.mark.parametrize("how", ["exec", "python"])
def test_stream_has_no_limit_and_takes_constant_memory(vm, how):
    def count(chunk):
        nonlocal total
        total += len(chunk)

    total, size = 0, 64 << 20
    tracemalloc.start()
    try:
        if how == "exec":
            result = vm.exec(["head", "-c", str(size), "/dev/zero"], limit=1, on_stdout=count)
        else:
            result = vm.python("for _ in range(1024): print('x' * 65535)", on_stdout=count)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (total, len(result.stdout)) == (size, 1 << 20) and peak < 8 << 20


def test_c_code_that_holds_the_gil_can_write_more_than_a_pipe_holds(vm):
    code = "import ctypes; ctypes.PyDLL(None).write(1, b'x' * 999999, 999999)"
    assert vm.python(code, timeout=PATIENCE).stdout == "x" * 999999


def test_output_between_calls_holds_nothing_up_and_comes_with_the_next(vm, hosted):
    script = "until [ -e go ]; do sleep 0.01; done; seq 100000; touch done"
    vm.python("child = subprocess.Popen(['sh', '-c', script])", {"script": script})
    (hosted.cwd / "go").touch()
    eventually((hosted.cwd / "done").exists)
    assert vm.python("print('end')").stdout.split() == [*map(str, range(1, 100001)), "end"]
    assert vm.python("").stdout == ""


def test_exception_in_a_callback_stops_the_work(vm):
    def refuse(_):
        raise LookupError

    with pytest.raises(LookupError):
        vm.python("while True: print('y')", on_stdout=refuse)
    assert vm.python("kept", timeout=PATIENCE).value == 42
    pids = []
    with pytest.raises(LookupError):
        vm.exec(["sh", "-c", "echo $$; exec sleep 999"], on_stdout=lambda pid: refuse(pids.append(int(pid))))
    assert not os.path.exists(f"/proc/{pids[0]}")


def test_only_asyncio_awaits_a_callback(vm):
    async def heard(chunk):
        await asyncio.sleep(0)
        chunks.append(chunk)

    async def main():
        async with aio.attach("vm") as guest:
            await guest.python("print('a', end='')", on_stdout=heard)
            await guest.exec(["echo", "b"], on_stdout=heard)

    chunks = []
    asyncio.run(main())
    assert chunks == ["a", b"b\n"]
    with pytest.raises(TypeError, match="hyperfork.aio"):
        vm.exec(["echo"], on_stdout=heard)
    with pytest.raises(TypeError, match="take a function"):
        vm.python("kept = 0", on_stdout=[])
    assert vm.python("kept").value == 42


def test_timeout_has_a_commands_output(vm, expire):
    with pytest.raises(hyperfork.Timeout) as caught:
        vm.exec(["sh", "-c", "echo step1; echo now >&2; sleep 999"], timeout=PATIENCE, on_stderr=expire)
    assert pickle.loads(pickle.dumps(caught.value)).result == hyperfork.ExecResult(137, b"step1\n", b"now\n")


@pytest.mark.parametrize("hang", ["time.sleep(999)", "os.system('sleep 999'); time.sleep(999)"])
def test_timeout_has_the_codes_output_and_says_where_it_was(vm, expire, hang):
    with pytest.raises(hyperfork.Timeout) as caught:
        vm.python(
            f"print('step1'); display(7); os.write(2, b'now'); {hang}", timeout=PATIENCE, on_stderr=expire
        )
    result = caught.value.result
    assert (result.stdout, result.displays) == ("step1\n", [{"text/plain": "7"}])
    assert hang in result.traceback
    assert vm.python("kept") == hyperfork.PythonResult(42, "", "", None)


def test_too_large_has_what_fitted(vm):
    with pytest.raises(hyperfork.TooLarge) as caught:
        vm.exec(["echo", "abcdef"], limit=3)
    assert caught.value.result.stdout == b"abc"


@pytest.mark.parametrize(
    "code, status, said",
    [
        ("import ctypes; ctypes.string_at(0)", 128 + signal.SIGSEGV, "Segmentation fault"),
        ("os.abort()", 128 + signal.SIGABRT, "Aborted"),
        ("os.kill(os.getpid(), 9)", 128 + signal.SIGKILL, "signal 9"),
        ("os._exit(3)", 3, "exited with 3"),
    ],
)
def test_death_is_named_and_has_the_output(vm, code, status, said):
    vm.python("import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))")
    with pytest.raises(hyperfork.InterpreterDied, match=said) as caught:
        vm.python(f"print('last words', end=''); {code}")
    died = pickle.loads(pickle.dumps(caught.value))
    assert (died.status, died.out_of_memory, died.result.stdout) == (status, False, "last words")
    assert "memory" not in str(died)
    assert ("<call 3>" in died.result.stderr) == (status - 128 in (signal.SIGSEGV, signal.SIGABRT))
    assert vm.python("'kept' in globals()").value is False


def test_interpreter_goes_with_its_relay(vm):
    with pytest.raises(hyperfork.InterpreterDied):
        vm.python("os.kill(os.getppid(), 9); time.sleep(999)", timeout=PATIENCE)


def test_program_that_outlives_the_interpreter_writes_to_the_console(vm, hosted):
    vm.python("_ = subprocess.Popen(['sh', '-c', 'until [ -e go ]; do sleep 0.01; done; echo alive'])")
    with pytest.raises(hyperfork.InterpreterDied):
        vm.python("os._exit(0)")
    (hosted.cwd / "go").touch()
    eventually(lambda: hosted.console.read_text() == "alive\n")


def test_source_is_in_neither_the_command_line_nor_the_environment(vm):
    assert len(vm.python("open('/proc/self/cmdline').read()").value) < 120
    assert "HYPERFORK" not in vm.python("os.system('env')").stdout


def test_sdk_error_in_a_callback_stops_the_work(vm):
    with pytest.raises(hyperfork.GuestOSError):
        vm.python("import time; print('a')\nwhile 1: time.sleep(0.01)", on_stdout=lambda _: vm.stat("absent"))
    assert vm.python("1", timeout=PATIENCE).value == 1


def test_callback_that_never_returns_is_cancelled_at_the_timeout(vm):
    async def call():
        await (await aio.attach("vm")).exec(["echo"], timeout=2, on_stdout=lambda _: asyncio.Event().wait())

    with pytest.raises(hyperfork.Timeout):
        asyncio.run(asyncio.wait_for(call(), PATIENCE))


def test_earlier_calls_neither_crowd_out_nor_unblock_this_ones_output(vm):
    vm.python("import os, subprocess; os.mkfifo('go'); os.set_blocking(1, False)")
    vm.python("writer = subprocess.Popen('cat go; head -c 20M /dev/zero; touch done', shell=True)")
    vm.exec(["sh", "-c", ": >go; until [ -e done ]; do sleep 0.1; done"], timeout=PATIENCE)
    result = vm.python("print('mine')")
    assert result.stdout.endswith("mine\n") and result.stderr == ""
