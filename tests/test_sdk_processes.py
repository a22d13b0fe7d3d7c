"""Spawned processes, with the agent on this machine."""

import asyncio
import errno
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import PATIENCE
from sdk.lab import eventually

import hyperfork
from hyperfork import aio


@pytest.fixture
def vm(hosted):
    return hyperfork.attach("vm")


def until(process, text):
    seen = b""
    while text not in seen:
        seen += (more := process.read(timeout=PATIENCE))
        assert more, seen
    return seen


def test_input_output_and_status(vm, hosted):
    process = vm.spawn(["sh", "-c", 'echo $$ "$A" $PWD >&2; cat; exit 3'], env={"A": "é"}, cwd="/dev")
    assert process.read(stderr=True).decode() == f"{process.pid} é /dev\n"
    process.write("one")
    assert (process.read(), process.poll()) == (b"one", None)
    process.write(b"two")
    process.close_stdin()
    result = process.wait()
    assert (result.status, result.stdout, result.dropped) == (3, b"onetwo", 0) and process.wait() == result
    assert (process.read(), process.read(), process.poll()) == (b"two", b"", 3)
    process.kill()
    with pytest.raises(hyperfork.CommandError, match="sh exited with 3"):
        process.wait(check=True)
    with pytest.raises(hyperfork.GuestOSError, match="has ended") as caught:
        process.write("late")
    assert caught.value.errno == errno.EPIPE


def test_timeouts_leave_it_running_and_lose_nothing(vm):
    process = vm.spawn(["cat"])
    for call in (process.read, process.wait):
        with pytest.raises(hyperfork.Timeout):
            call(timeout=0.05)
    seen, expected = b"", b"".join(b"%d," % number for number in range(50))
    for number in range(50):
        process.write(b"%d," % number)
        try:
            seen += process.read(timeout=0.0001 * (number + 1))
        except hyperfork.Timeout:
            continue
    process.close_stdin()
    assert seen + b"".join(iter(process.read, b"")) == expected


def test_processes_are_found_again(vm):
    ended, running = vm.spawn(["echo", "a b", b"\xff"]), vm.spawn(["cat"], tty=True)
    ended.wait()
    other = hyperfork.attach("vm")
    assert [(one.pid, one.argv, one.tty, one.status) for one in other.processes(ended=True)] == [
        (ended.pid, ["echo", "a b", "\udcff"], False, 0),
        (running.pid, ["cat"], True, None),
    ]
    (found,) = other.processes()
    found.kill(signal.SIGTERM)
    assert running.wait().status == 128 + signal.SIGTERM and other.processes() == []


def test_pythons_own_prompt_on_a_terminal(vm):
    python = vm.spawn(["python3", "-q"], tty=True, size=(30, 100), env={"PYTHON_BASIC_REPL": "1"})
    until(python, b">>> ")
    python.write("import os, time; print(tuple(os.get_terminal_size()), os.environ['TERM'])\n")
    until(python, b"(100, 30) xterm")
    python.resize(40, 120)
    python.write("print(tuple(os.get_terminal_size())); [time.sleep(0.01) for _ in iter(int, 1)]\n")
    until(python, b"(120, 40)")
    python.write(b"\x03")
    until(python, b"KeyboardInterrupt\r\n>>> ")
    python.write("exit(4)\n")
    assert python.wait(timeout=PATIENCE).status == 4


def test_end_of_file_on_a_terminal(vm):
    process = vm.spawn(["wc", "-c"], tty=True)
    process.write("abc")
    process.close_stdin()
    assert process.wait(timeout=PATIENCE).stdout == b"abc3\r\n"


def test_kill_passes_input_that_is_not_read_and_reaches_all_that_it_started(vm):
    process = vm.spawn(["sh", "-c", "setsid sleep 999 & echo $!; exec sleep 999"])
    child = int(process.read())
    with pytest.raises(hyperfork.Timeout):
        process.write(bytes(8 << 20), timeout=0.2)
    with ThreadPoolExecutor() as pool:
        writing, waiting = pool.submit(process.write, bytes(8 << 20)), pool.submit(process.wait)
        process.kill()
        assert waiting.result().status == 137 and writing.exception().errno == errno.EPIPE
    eventually(lambda: not os.path.exists(f"/proc/{child}"))


def test_reader_gets_more_than_the_guest_keeps(vm):
    data, chunks = os.urandom(20 << 20), []
    process = vm.spawn(["cat"])
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(process.wait, on_stdout=chunks.append)
        process.write(data[:1])
        eventually(lambda: chunks)
        process.write(data[1:])
        process.close_stdin()
        assert waiting.result().status == 0
    assert b"".join(chunks) == data


def test_output_that_nobody_reads_loses_its_start_and_says_so(vm):
    process = vm.spawn(["sh", "-c", "head -c 10M /dev/zero; echo end"])
    eventually(lambda: process.poll() == 0)
    result = process.wait()
    assert (len(result.stdout), result.stdout[-4:], result.dropped) == (4 << 20, b"end\n", (6 << 20) + 4)
    assert process.read() and process.dropped == result.dropped


def test_oldest_ended_processes_are_forgotten(vm):
    running = vm.spawn(["cat"])
    ended = [vm.spawn(["true"])]
    for _ in range(15):
        ended[-1].wait()
        ended.append(vm.spawn(["head", "-c", "2500K", "/dev/zero"]))
    eventually(lambda: ended[0].pid not in [one.pid for one in vm.processes(ended=True)])
    with pytest.raises(hyperfork.GuestOSError, match="ended long ago") as caught:
        ended[0].wait()
    assert (caught.value.errno, ended[-1].wait().status, running.poll()) == (errno.ESRCH, 0, None)


def test_process_whose_supervisor_was_killed_is_not_listed_for_ever(vm):
    process = vm.spawn(["cat"])
    os.kill(int(Path(f"/proc/{process.pid}/stat").read_text().split()[3]), signal.SIGKILL)
    eventually(lambda: vm.processes(ended=True) == [])


def test_asyncio_form(vm):
    async def main():
        async with aio.attach("vm") as guest:
            process = await guest.spawn(["cat"])
            reading = asyncio.ensure_future(process.read())
            (found,) = await guest.processes()
            await found.write("a")
            first = await reading
            await process.kill()
            return first, (await found.wait()).status

    assert asyncio.run(main()) == (b"a", 137)


@pytest.mark.parametrize(
    "call, kind, said",
    [
        (lambda vm: vm.spawn(["absent"]), hyperfork.GuestOSError, "cannot run absent"),
        (lambda vm: vm.spawn("cat"), TypeError, "list of words"),
        (lambda vm: vm.spawn(["cat"], size=(1, 1)), ValueError, "tty=True"),
        (lambda vm: vm.spawn(["cat"], tty=True, size=(0, 1)), ValueError, "1 to 65535"),
        (lambda vm: vm.spawn(["true"]).resize(1, 1), ValueError, "no terminal"),
        (lambda vm: vm.spawn(["true"]).kill(99), ValueError, "from 1 to 64"),
    ],
)
def test_bad_input(vm, call, kind, said):
    with pytest.raises(kind, match=said):
        call(vm)
