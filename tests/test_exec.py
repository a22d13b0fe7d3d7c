"""`lkvm exec` against a stand-in for the agent, which may misbehave."""

import errno
import os
import pty
import signal
import struct
import termios

import pytest
from mock_agent import (
    CANNOT_RUN,
    DATA,
    DONE,
    EXEC,
    MAX_FRAME,
    NOT_FOUND,
    RESIZE,
    SIGNAL,
    STDERR,
    TIMEOUT,
    VM_ENDED,
    MockVm,
    done,
    error,
    frame,
)
from puppet_guest import FATAL, USAGE, assert_refused, refused, until

RUN = ("exec", "-n", "vm")
END_OF_INPUT = (DATA, b"")


@pytest.fixture
def vm(home):
    with MockVm(home) as vm:
        yield vm


@pytest.fixture
def terminal():
    master, slave = pty.openpty()
    termios.tcsetwinsize(master, (31, 97))
    yield master, slave
    os.close(master)
    os.close(slave)


def test_arguments_go_byte_for_byte(vm):
    words = ["ls", "-l", "", "a b\n$(c)", "--", os.fsdecode(b"\xff")]
    call = vm.start(*RUN, "-e", "A=b=c", "-e", "E=", "-w", "/a b", *words)
    records = [b"arg=" + os.fsencode(word) for word in words] + [b"env=A=b=c", b"env=E=", b"cwd=/a b", b""]
    assert (call.kind, call.request.split(b"\0")) == (EXEC, records)


def test_streams_stay_apart_and_the_status_is_the_commands(vm):
    call = vm.start(*RUN, "--", "job")
    result = call.finish(frame(DATA, b"a\0\xff"), frame(STDERR, b"b"), frame(DATA, b"c"), done(7))
    assert (result.returncode, result.stdout, result.stderr) == (7, "a\0\xffc", "b")


def test_status_too_large_is_not_success(vm):
    assert vm.start(*RUN, "job").finish(done(256)).returncode == 255


@pytest.mark.parametrize("passed", [False, True])
def test_stdin_is_read_only_with_i(vm, tmp_path, passed):
    content = os.urandom(1 << 20)
    (tmp_path / "input").write_bytes(content)
    with open(tmp_path / "input", "rb", buffering=0) as stdin:
        call = vm.start(*RUN, *["-i"] * passed, "job", stdin=stdin)
        heard = b"".join(payload for _, payload in iter(call.receive, END_OF_INPUT))
        assert call.finish(done()).returncode == 0
        assert (heard, stdin.tell()) == ((content, len(content)) if passed else (b"", 0))


def test_output_flows_while_input_is_stuck(vm, tmp_path):
    with open("/dev/zero", "rb") as zeros, open(tmp_path / "output", "wb") as output:
        call = vm.start(*RUN, "-i", "job", stdin=zeros, stdout=output)
    assert call.finish(*[frame(DATA, bytes(MAX_FRAME))] * 16, done(3)).returncode == 3
    assert (tmp_path / "output").stat().st_size == 16 * MAX_FRAME


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2"])
def test_signal_is_passed_on(vm, name):
    number = signal.Signals[name]
    call = vm.start(*RUN, "job", preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    assert call.receive() == END_OF_INPUT
    call.process.send_signal(number)
    assert call.receive() == (SIGNAL, struct.pack("<I", number))
    assert call.finish(done(9)).returncode == 9


@pytest.mark.parametrize(("stdin", "number"), [("/dev/zero", signal.SIGUSR1), ("/dev/null", signal.SIGTERM)])
def test_signal_that_is_stuck_or_repeated_ends_exec(vm, stdin, number):
    with open(stdin, "rb") as stream:
        call = vm.start(*RUN, "-i", "job", stdin=stream)
    call.receive()

    def has_ended():
        call.process.send_signal(number)
        return call.process.poll()

    assert until(has_ended) == -number


def test_closed_stdout_ends_exec_as_it_would_the_command(vm):
    call = vm.start(*RUN, "job")
    call.process.stdout.close()
    call.send(frame(DATA, b"unwanted"))
    assert call.process.wait() == -signal.SIGPIPE


def test_full_stdout_is_a_failure(vm):
    with open("/dev/full", "wb") as full:
        call = vm.start(*RUN, "job", stdout=full)
    assert_refused(call.finish(frame(DATA, b"x"), done()), "cannot write to stdout: No space")


@pytest.mark.parametrize("greeting", [b"", b"OK 1\n", b"OK 1\n" + done()[:5]])
def test_timeout_bounds_a_silent_agent(vm, greeting):
    call = vm.start(*RUN, "--timeout", "2.5", "job", greeting=greeting)
    assert_refused(call.result(), r"2\.5 s; raise --timeout", TIMEOUT)


def test_timeout_holds_while_nobody_reads_the_output(vm):
    call = vm.start(*RUN, "--timeout", "2.5", "job")
    call.send(*[frame(DATA, bytes(MAX_FRAME))] * 8)
    assert call.process.wait() == TIMEOUT


@pytest.mark.parametrize(
    ("answer", "saying", "status"),
    [
        (error(errno.ENOENT, b"no job"), "'vm': no job", NOT_FOUND),
        (error(errno.EACCES, b"one\n\x1b[2Jtwo"), r"one\?\?\[2Jtwo", CANNOT_RUN),
        (error(errno.ECONNRESET, b"%s" * 100_000), "%s%s", CANNOT_RUN),
        (b"", "closed the connection early", VM_ENDED),
        (frame(DATA, b"cut")[:-1], "closed the connection early", VM_ENDED),
        (frame(DONE), "makes no sense", FATAL),
        (frame(99), "makes no sense", FATAL),
        (struct.pack("<II", DATA, MAX_FRAME + 1), "makes no sense", FATAL),
    ],
    ids=range(8),
)
def test_answer_that_is_no_status(vm, answer, saying, status):
    assert_refused(vm.start(*RUN, "job").finish(answer), saying, status)


@pytest.mark.parametrize(("greeting", "saying"), [(b"", "not running; .*--daemon"), (b"x" * 99, "no sense")])
def test_no_agent(vm, greeting, saying):
    assert_refused(vm.start(*RUN, "job", greeting=greeting).finish(), saying)


def test_vm_that_cannot_run_a_command(home, vm):
    refused(home, "exec", "-n", "nobody", "job", saying="'nobody'; see lkvm list")
    refused(home, "exec", "-n", "nobody", "--fork", "job", saying="'nobody'; see lkvm list")
    refused(home, "exec", "-n", "../vm", "job", saying="has a slash")
    refused(home, *RUN, *["x" * 100_000] * 3, saying="over 256 KiB; pass")
    (home.state / "vm.vsock").unlink()
    refused(home, *RUN, "job", saying="--no-vsock")
    vm.paused = True
    refused(home, *RUN, "job", saying="paused; use lkvm resume")


@pytest.mark.parametrize("ending", ["status", "closed", "timeout"])
def test_terminal_is_raw_and_then_restored(home, vm, terminal, ending):
    master, slave = terminal
    before = termios.tcgetattr(slave)
    limit = ["--timeout", 3] * (ending == "timeout")
    call = vm.start(*RUN, "-it", *limit, "sh", stdin=slave, env={**home.env, "TERM": "vt52"})
    assert call.request == b"arg=sh\0tty=31,97\0env=TERM=vt52\0"
    if ending == "timeout":
        assert call.result().returncode == TIMEOUT
    else:
        until(lambda: not termios.tcgetattr(slave)[3] & termios.ICANON)
        os.write(master, b"\3")
        assert call.receive() == (DATA, b"\3")
        termios.tcsetwinsize(master, (50, 132))
        call.process.send_signal(signal.SIGWINCH)
        assert call.receive() == (RESIZE, struct.pack("<HH", 50, 132))
        call.finish(*[done()] * (ending == "status"))
    assert termios.tcgetattr(slave) == before


def test_streams_that_do_not_block(vm):
    reader, writer = os.pipe2(os.O_NONBLOCK)
    with open(writer, "wb", buffering=0) as stdin:
        call = vm.start(*RUN, "-i", "job", stdin=reader)
        os.close(reader)
        for word in (b"one", b"two"):
            stdin.write(word)
            assert call.receive() == (DATA, word)
    assert call.receive() == END_OF_INPUT


@pytest.mark.parametrize(
    ("words", "saying"),
    [
        ("job", "-n"),
        ("-n vm --", "give a command"),
        ("-n vm -e A job", "KEY=VALUE, not 'A'"),
        ("-n vm -e =b job", "KEY=VALUE"),
        ("-n vm --json job", "only with --detach"),
        ("-n vm --detach --fork job", "--detach goes with"),
        *[(f"-n vm --timeout={value} job", "seconds") for value in ("", "0", "-1", "nan", "1e99", "3m")],
    ],
)
def test_bad_usage(home, words, saying):
    refused(home, "exec", *words.split(), saying=f"{saying}.*; see lkvm help exec", status=USAGE)
