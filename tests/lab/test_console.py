"""The serial console: on `lkvm run`'s streams, through `lkvm console`, and on --tty's ptys."""

import contextlib
import fcntl
import functools
import os
import re
import select
import signal
import subprocess
import termios

import pytest
from harness import PATIENCE, GuestError, Vm
from puppet_guest import SMALL, answers, classic_fork, files, refused, start, states, until
from puppet_host import Terminal, read_until

CTRL_A = b"\x01"


@pytest.fixture
def terminal():
    with contextlib.closing(Terminal()) as terminal:
        yield terminal


def run_on(terminal, home):
    vm = home.run(*SMALL, name="vm", **terminal.streams)
    terminal.expect(b"ready\r\n")
    return vm


def attach(terminal, home, name):
    console = home.spawn("console", "-n", name, stderr=subprocess.PIPE, **terminal.streams)
    assert b"Ctrl-A d detaches" in console.stderr.readline()
    until(lambda: not terminal.is_as_found())
    return console


def test_keys_reach_the_guest_unchanged_and_without_echo(home, terminal):
    run_on(terminal, home)
    terminal.type(b"8k\x03\x1a\x13\r\x7f" + CTRL_A + CTRL_A + CTRL_A + b"d" + b"x" + b"p")
    keys = b"".join(b"key %d\r\n" % key for key in b"\x03\x1a\x13\r\x7f\x01dx")
    assert terminal.expect(b"pong 0\r\n") == keys + b"pong 0\r\n"


@pytest.mark.parametrize(("keys", "status"), [(b"4d", 4), (b"t", 71), (CTRL_A + b"x", 0), (None, -15)])
def test_terminal_is_restored(home, terminal, keys, status):
    vm = run_on(terminal, home)
    assert not terminal.is_as_found()
    if keys:
        terminal.type(keys)
    else:
        vm.process.terminate()
    assert vm.process.wait(PATIENCE) == status
    assert terminal.is_as_found()
    assert files(home) == {"vm.record"}


def test_ctrl_a_x_ends_a_guest_that_reads_nothing(home, terminal):
    vm = run_on(terminal, home)
    terminal.type(b"h")
    terminal.expect(b"deaf")
    terminal.type(b"." * 400_000 + CTRL_A + b"x")
    assert vm.process.wait(PATIENCE) == 0


def test_background_job_leaves_its_terminal_alone(home, terminal):
    def become_a_background_job():
        os.setsid()
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        if job := os.fork():
            os.closerange(3, 1024)
            os._exit(os.waitstatus_to_exitcode(os.waitpid(job, os.WUNTRACED)[1]))
        os.setpgid(0, 0)

    vm = home.run(*SMALL, preexec_fn=become_a_background_job, **terminal.streams)
    terminal.expect(b"ready\r\n")
    assert terminal.is_as_found()
    vm.send("6d")
    assert vm.process.wait(PATIENCE) == 6


def test_pipe_carries_every_byte(home):
    data = (bytes(range(256)) + CTRL_A + b"x") * 8
    wanted = functools.reduce(lambda total, byte: (total * 31 + byte) % 2**32, data, 0)
    run = home.spawn("run", *SMALL, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert run.communicate(b"%dc%br" % (len(data), data), PATIENCE)[0] == b"ready\nhash %d\n" % wanted


def test_files(home):
    (home.path / "in").write_bytes(b"2w1pr" + bytes(1 << 20))
    with open(home.path / "in", "rb") as source, open(home.path / "out", "wb") as sink:
        assert home.spawn("run", *SMALL, stdin=source, stdout=sink).wait(PATIENCE) == 0
    assert (home.path / "out").read_text() == "ready\nline 0\nline 1\npong 1\n"


@pytest.mark.parametrize("closed", [1, 3])
def test_closed_streams(home, closed):
    run = home.spawn("run", *SMALL, "--name", "vm", preexec_fn=lambda: os.closerange(0, closed))
    until(lambda: "vm.record" in files(home) if home.state.exists() else False)
    vm = Vm(home, "vm")
    assert answers(vm)
    vm.send("2d")
    assert run.wait(PATIENCE) == 2


def test_stdout_that_nobody_reads_holds_up_no_guest_and_loses_nothing(home):
    vm = start(home, stdout=subprocess.PIPE)
    fcntl.fcntl(vm.process.stdout, fcntl.F_SETPIPE_SZ, 4096)
    vm.send("600wr")
    assert vm.wait() == 0
    lines = "".join(f"line {number}\n" for number in range(600))
    assert vm.process.communicate(timeout=PATIENCE)[0].decode() == f"ready\n{lines}"


def test_signal_ends_a_run_whose_terminal_is_stuck(home, terminal):
    vm = run_on(terminal, home)
    vm.process.send_signal(signal.SIGSTOP)
    with vm.connect() as connection:
        connection.sendall(classic_fork(b"/" * 64) * 1000 + classic_fork(b"last/"))
        vm.expect("last/")
    vm.process.send_signal(signal.SIGCONT)
    until(lambda: not select.select([], [terminal.device], [], 0)[1])
    vm.process.terminate()
    assert vm.process.wait(PATIENCE) == -signal.SIGTERM
    assert terminal.is_as_found()


def test_reader_that_leaves_ends_the_run(home):
    vm = start(home, stdout=subprocess.PIPE)
    read_until(vm.process.stdout.fileno(), b"ready\n")
    vm.process.stdout.close()
    vm.send("p")
    assert vm.process.wait(PATIENCE) == -signal.SIGPIPE
    assert states(home) == {}


def test_console_on_a_pipe_returns_the_clones_status(home):
    source = start(home)
    clone = source.fork(name="clone")
    assert answers(clone)
    result = home.lkvm("console", "-n", "clone", input="1p3d", check=False)
    assert (result.returncode, result.stdout) == (3, f"pong 1\nExit: {clone.report['pid']}\n")
    assert source.log() == "ready\n"
    refused(home, "console", "-n", "clone", saying="has ended; lkvm logs")


def test_console_on_a_terminal(home, terminal):
    clone = start(home, name="vm").fork(name="clone")
    console = attach(terminal, home, "clone")
    terminal.type(b"1p")
    terminal.expect(b"pong 1\r\n")
    terminal.type(b"2p" + CTRL_A + b"d")
    assert console.wait(PATIENCE) == 0
    assert terminal.is_as_found()
    clone.expect("pong 2\n")

    console = attach(terminal, home, "clone")
    console.terminate()
    assert console.wait(PATIENCE) == -signal.SIGTERM
    assert terminal.is_as_found()

    console = attach(terminal, home, "clone")
    terminal.type(CTRL_A + b"x")
    assert console.wait(PATIENCE) == 0
    assert terminal.is_as_found()
    assert states(home) == {"vm": "running"}


def test_consoles_are_limited_but_those_that_left_do_not_count(home):
    clone = start(home).fork(name="clone")
    clone.send("h" + "." * 1000)
    clone.expect("deaf")
    others = [Vm(home, "clone") for _ in range(31)]
    for other in others:
        other.send(".")
    with pytest.raises(GuestError, match="32 consoles are attached already"):
        Vm(home, "clone").send(".")
    others[0].detach()
    others[0].send(".")


def run_with_ptys(home, *units):
    flags = [f"--tty={unit}" for unit in units]
    run = home.spawn("run", *SMALL, "--name", "vm", *flags, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    said = read_until(run.stderr.fileno(), b"# lkvm run").decode()
    paths = dict(re.findall(r"  Info: Assigned terminal (\d) to pty (\S+)\n", said))
    return run, [os.open(paths[str(unit)], os.O_RDWR | os.O_NOCTTY) for unit in units]


def test_each_tty_gets_its_own_pty(home):
    run, ptys = run_with_ptys(home, 0, 1, 2, 3)
    assert read_until(ptys[0], b"\n") == b"ready\n"
    for unit in (1, 2, 3):
        os.write(ptys[0], b"%du%dl" % (unit, unit))
        assert read_until(ptys[unit], b"\n") == b"hello\n"
        os.write(ptys[unit], bytes([unit]))
        assert read_until(ptys[0], b"\n") == b"heard %d\n" % unit
    os.write(ptys[0], b"5d")
    assert re.fullmatch(rb"Exit: \d+\n", run.communicate(timeout=PATIENCE)[0])
    assert run.returncode == 5
    for pty in ptys:
        os.close(pty)
