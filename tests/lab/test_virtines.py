"""Virtines, through hyperfork.Function and the library's own calls."""

import contextlib
import ctypes
import errno
import fcntl
import functools
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import BUILD, PATIENCE

import hyperfork
from hyperfork import Function
from hyperfork import _virtine as c

PROBE = BUILD / "tests/virtine/probe-glibc"
DESCRIPTOR, ONCE = 3, 4


@pytest.fixture(scope="module", autouse=True)
def installed():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LKVM", str(BUILD / "lkvm"))
        yield


@pytest.fixture(scope="module", params=["glibc", "glibc-pie", "musl", "musl-pie"])
def program(request):
    return PROBE.with_name(f"probe-{request.param}")


@pytest.fixture(scope="module")
def probe(installed):
    with Function(PROBE, mem=32, env={"LAST": "1"}) as function:
        yield function


def vcpus():
    links = []
    for path in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            links.append(os.readlink(path))
    return sum("kvm-vcpu" in link for link in links)


def call_with(function, request, *grants):
    """The library's own call, since Function grants no descriptor and nothing for one use."""
    library, result = c.load(), c.Result()
    library.virtine_call(function._open.handle, request, len(request), c.policy(list(grants)), result)
    while library.virtine_resume(result) == c.INTERRUPTED:
        continue
    answer = result.output.value(), result.message.decode()
    library.virtine_release(result)
    return answer


def test_every_call_starts_from_the_snapshot(program, tmp_path):
    (tmp_path / "file").write_text("ab")
    with Function(program, [tmp_path / "file"], allow_read=tmp_path) as function:
        first = function("state")
        assert first.startswith(b"0 100 b 1 0 kkk 3 0x")
        for _ in range(3):
            assert function("remap") == b"0 k 0 0\n"
            assert function("state") == first


@pytest.mark.parametrize("number", [0x1122334455667788, 0x1122334455667789])
def test_a_secret_is_nowhere_in_the_next_call(program, number):
    secret = (~number % 2**64).to_bytes(8, "little")
    with Function(program, mem=4) as function:
        clean, before = function("secret_seek"), vcpus()
        shown = function(f"hide {number}")
        if number % 2:
            assert secret in shown[4224 : 2 * 4224]  # so the search does see the vector registers
            assert shown.count(secret) > 12000  # and the memory
        assert vcpus() == before  # the same VM serves the next call
        after = function("secret_seek")
    assert secret[3:] not in after
    assert after == clean


@pytest.mark.parametrize(
    ("request_", "number", "words"),
    [
        ("peek 0", signal.SIGSEGV, "read of 0 by"),
        ("poke 0x400000", signal.SIGSEGV, "write to 0x400000 by"),
        ("peek 0x100000000", signal.SIGSEGV, "read of 0x100000000"),
        ("peek 0x8000000000000000", signal.SIGSEGV, "general protection"),
        *((f"past_stack {9 + 4096 * page}", signal.SIGSEGV, "read of 0x2[34]") for page in range(4)),
        ("protect", signal.SIGSEGV, "write to"),
        ("jump", signal.SIGSEGV, "jump to"),
        ("overflow", signal.SIGSEGV, "stack overflow"),
        ("divide 0", signal.SIGFPE, "division error"),
        ("illegal", signal.SIGILL, "illegal instruction"),
        ("port", signal.SIGSEGV, "general protection"),
        ("read_cr3", signal.SIGSEGV, "general protection"),
        ("old_system_call", signal.SIGSEGV, "general protection"),
        ("abort", signal.SIGABRT, "signal 6"),
        ("raw 0x7600 0 4096 1", signal.SIGSEGV, "virtine_return was given 0x1000"),
    ],
)
def test_a_fault_names_its_address(probe, request_, number, words):
    with pytest.raises(hyperfork.Fault, match=words) as caught:
        probe(request_)
    assert caught.value.signal == number
    assert caught.value.address == 0 or f"{caught.value.address:#x}" in str(caught.value)
    assert probe("answer still here") == b"still here"


@pytest.mark.parametrize(
    ("request_", "kind", "words"),
    [
        ("connect_out", hyperfork.Denied, "^socket is denied"),
        ("cat /etc/passwd", hyperfork.Denied, "^openat is denied: /etc/passwd"),
        ("host unknown", hyperfork.Denied, "function unknown is not granted"),
        ("raw 62 1 0", hyperfork.Denied, "^kill is denied"),
        ("raw 9999", hyperfork.Denied, "^system call 9999 is denied"),
        ("allocate 40", hyperfork.MemoryLimit, "^mmap passes the memory limit.* 32 MiB"),
        ("thread", hyperfork.Unsupported, "^clone3? .*threads.*lkvm serve"),
        ("child", hyperfork.Unsupported, "^clone .*fork.*lkvm serve"),
        ("fail 7", hyperfork.ExitError, "status 7:\nit failed"),
    ],
)
def test_each_refusal_is_distinct_and_names_the_call(probe, request_, kind, words):
    with pytest.raises(kind, match=words):
        probe(request_)
    assert probe("answer still here") == b"still here"


def test_a_lenient_denial_is_an_error_for_the_program():
    assert Function(PROBE, lenient=True)("cat /etc/passwd /dev/null /etc/localtime") == b"-13\n-2\n"


@pytest.mark.parametrize("address", [0, 0x23FE000, 0x23FDFFF, 0x2400000, 2**47, 2**64 - 1])
def test_bad_pointers_are_refused(probe, address):
    # write, getrandom, clock_gettime, uname, fstat, writev and virtine_host
    for call in "1 1 {} 2", "318 {} 2 0", "228 0 {}", "63 {}", "5 1 {}", "20 1 {} 1", "0x7601 0x400001 {} 2":
        assert probe(f"raw {call.format(address)}") == b"-14\n", call
    assert probe("raw 318 0x400000 1 0") == b"-14\n"  # mapped, but not writable


def test_time_and_random_bytes_are_fresh(probe):
    answers = [probe("fresh").split() for _ in range(5)]
    assert len({bits for _, bits, _ in answers}) == 5
    assert abs(int(answers[-1][2]) - time.time()) < PATIENCE


def test_a_timeout_ends_a_loop_or_a_wait():
    function = Function(PROBE, timeout=4.5)
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGRTMAX - 4])
    cases = {
        "spin": "timed out after 4.5 s, at 0x4",
        "spin_in_calls": "timed out",
        "nap 99999": "nanosleep timed",
    }

    def expire(request):
        with pytest.raises(hyperfork.Timeout, match=cases[request]):
            function(request)
        assert signal.SIGRTMAX - 4 in signal.pthread_sigmask(signal.SIG_BLOCK, [])

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(expire, cases))
    signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    assert function("nap 1") == b"0\n"


def test_only_the_timeouts_signal_is_touched_and_only_if_it_is_free():
    def handled():
        return int(re.search(r"SigCgt:\s*(\w+)", Path("/proc/self/status").read_text())[1], 16)

    signal.signal(signal.SIGRTMAX - 4, signal.SIG_DFL)
    before = handled()
    Function(PROBE)("state")
    assert handled() == before
    Function(PROBE, timeout=PATIENCE)("state")
    assert handled() == before | 1 << signal.SIGRTMAX - 5
    signal.signal(signal.SIGRTMAX - 4, print)
    with pytest.raises(hyperfork.Error, match="choose another timeout_signal"):
        Function(PROBE, timeout=1)
    signal.signal(signal.SIGRTMAX - 4, signal.SIG_DFL)


def test_a_handler_runs_during_a_call_and_can_end_it(probe):
    seen = []

    def handle(*_):
        seen.append(1)
        if len(seen) == 1000:
            raise KeyboardInterrupt

    before = signal.signal(signal.SIGALRM, handle)
    signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
    try:
        assert probe("nap 500") == b"0\n"
        assert len(seen) > 1
        endless = functools.partial(Function, "/bin/busybox", ["awk", "BEGIN { while (1); }"])
        for step in functools.partial(probe, "spin"), functools.partial(probe, "spin_in_calls"), endless:
            with pytest.raises(KeyboardInterrupt):
                seen[:] = [1] * 990
                step()
        assert Function("/bin/busybox", ["awk", "BEGIN { while (n++ < 1e5); } 1"])("late\n") == b"late\n"
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def test_a_vm_that_has_grown_is_rebuilt():
    function = Function(PROBE, mem=64)
    assert [function("allocate 2") for _ in range(2)] == [b"2\n"] * 2
    before = vcpus()
    assert function("allocate 20") == b"2\n"
    assert vcpus() == before - 1
    assert function("allocate 2") == b"2\n"


def test_large_memory_is_reset_too():
    function = Function(PROBE, mem=32768)
    assert function("state") == function("state")


def test_threads_call_at_once_without_the_gil(probe):
    meeting = threading.Barrier(4, timeout=PATIENCE)
    function = Function(PROBE, functions={"meet": lambda _: b"%d" % (meeting.wait() * 0)})

    def work(index):
        assert function("host meet") == b"1 0\n"
        return [function(f"answer {index} {turn}") for turn in range(100)]

    with ThreadPoolExecutor(4) as threads:
        answers = list(threads.map(work, range(4)))
    assert answers == [[b"%d %d" % (index, turn) for turn in range(100)] for index in range(4)]


def test_a_newer_kernel_lets_threads_share_their_vms():
    code = """
import os, sys, threading, hyperfork
function, counts = hyperfork.Function(sys.argv[1]), set()
for _ in range(4):
    thread = threading.Thread(target=lambda: print(function("answer x").decode(), end=""))
    thread.start(), thread.join(), counts.add(len(os.listdir("/proc/self/fd")))
print(len(counts))
"""
    env = {
        **os.environ,
        "LD_PRELOAD": PROBE.with_name("newer_kernel.so"),
        "PYTHONPATH": BUILD.parent / "python",
    }
    assert subprocess.check_output([sys.executable, "-c", code, PROBE], env=env) == b"xxxx1\n"


def test_waits(probe):
    assert probe("waits") == b"2\n0\n-%d\n" % errno.ETIMEDOUT


def test_a_lock_lasts_for_its_call(tmp_path):
    def look(_):
        with contextlib.suppress(BlockingIOError):
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return None
        seen.append("locked")

    seen = []
    (tmp_path / "file").write_text("ab")
    function = Function(PROBE, [tmp_path / "file"], allow_read=tmp_path, functions={"look": look})
    with (tmp_path / "file").open("r+") as file:
        assert function("lock") == b"0\n0\n"
        look(None)
        assert seen == ["locked"]
        assert function("lock") == b"-%d\n0\n" % errno.EAGAIN


def test_a_move_makes_nothing_readable(probe, tmp_path):
    (tmp_path / "public").mkdir()
    (tmp_path / "secret").touch()
    grants = (
        c.Grant(c.FOLDER, c.WRITE, bytes(tmp_path)),
        c.Grant(c.FOLDER, c.READ, bytes(tmp_path / "public")),
    )
    assert "is denied" in call_with(probe, f"move {tmp_path}/secret {tmp_path}/public/s".encode(), *grants)[1]


def test_a_forked_child_makes_vms_of_its_own(probe):
    first = probe("state")
    if not (child := os.fork()):
        try:
            os._exit(probe("state") != first)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert probe("state") == first


def test_host_functions():
    def broken(_):
        raise LookupError("on the host")

    function = Function(PROBE, functions={"up": bytes.upper, "long": lambda data: data * 9, "broken": broken})
    assert function("host up long up") == b"5 ASKED\n-%d \n5 ASKED\n" % errno.ERANGE
    with pytest.raises(LookupError, match="on the host"):
        function("host broken")


def test_a_folders_grant_goes_no_further(tmp_path):
    inside = tmp_path / "in"
    (inside / "deep/er").mkdir(parents=True)
    (tmp_path / "inn").mkdir()
    for path in "in/file", "in/deep/file", "secret", "inn/secret":
        (tmp_path / path).write_text(f"{path}\n")
    for name, target in ("link", "deep/er"), ("out", "../secret"), ("whole", tmp_path / "secret"):
        (inside / name).symlink_to(target)
    os.mkfifo(inside / "fifo")
    function = Function(PROBE, allow_read=[inside, "/proc", "/dev"])
    asked = ["file", "deep/../file", "link/../file", "../in/.//file", "absent", "file/"]
    assert function(f"cat {' '.join(f'{inside}/{path}' for path in asked)}").split() == [
        *(b"in/file", b"in/file", b"in/deep/file", b"in/file", b"-2", b"-20")
    ]
    assert function(f"map_file {inside}/file") == b"in/file\n"
    escapes = "../secret", "../inn/secret", "out", "whole", "fifo", "link/../../../secret"
    for path in (
        *(inside / path for path in escapes),
        f"/proc/{os.getpid()}/mem",
        "/proc/self/environ",
        "/dev/kvm",
    ):
        with pytest.raises(hyperfork.Denied):
            function(f"cat {path}")


def test_grants_for_one_call_and_for_one_use(probe, tmp_path):
    (tmp_path / "file").write_text("text")
    folder = c.Grant(c.FOLDER, c.READ | ONCE, bytes(tmp_path))
    function = c.Grant(c.FUNCTION, ONCE, b"once", c.HostFunction(lambda *_: 0))
    for request, grant, output in (f"cat {tmp_path}/file", folder, b"text"), ("host once", function, b"0 \n"):
        for _ in range(2):
            assert call_with(probe, request.encode(), grant) == (output, "")
        assert "for one use" in call_with(probe, f"{request} {request.split()[1]}".encode(), grant)[1]
        assert "is denied" in call_with(probe, request.encode())[1]


def test_a_descriptors_grant(probe):
    ours, theirs = socket.socketpair()

    def echo(count, flags):
        return call_with(
            probe, b"echo %d" % count, c.Grant(DESCRIPTOR, flags, host_fd=theirs.fileno(), guest_fd=7)
        )

    with ours, theirs:
        ours.sendall(b"0123456789")
        assert echo(2, c.READ | c.WRITE) == (b"2\n2\n", "")
        assert ours.recv(9) == b"0123"
        assert echo(1, c.READ)[1] == "write is denied: descriptor 7 is not granted for writing"
        assert echo(1, c.READ | c.WRITE | ONCE)[1] == "write is denied: descriptor 7 is granted for one use"
        assert probe("echo 1") == b"-9\n"
        ours.close()
        before = signal.signal(signal.SIGPIPE, lambda *_: pytest.fail("the host got the guest's SIGPIPE"))
        assert "signal 13" in echo(1, c.READ | c.WRITE)[1]
        signal.signal(signal.SIGPIPE, before)


def test_output_has_a_limit():
    library, result = c.load(), c.Result()
    handle = library.virtine_open(bytes(PROBE), c.Options(output_limit=10000), result)
    assert library.virtine_call(handle, b"flood", 5, None, result) == c.MEMORY_LIMIT
    assert (result.output.size, result.system_call) == (8192, 1)
    library.virtine_release(result)
    library.virtine_close(handle)


def test_the_pool_is_bounded_and_closing_leaves_nothing(tmp_path):
    (tmp_path / "file").write_text("ab")
    library, results = c.load(), [c.Result() for _ in range(5)]
    folder = c.Grant(c.FOLDER, c.READ, bytes(tmp_path))
    arguments = (ctypes.c_char_p * 3)(b"probe", bytes(tmp_path / "file"))
    descriptors, before = os.listdir("/proc/self/fd"), vcpus()
    mappings = Path("/proc/self/maps").read_text().count("virtine")
    options = c.Options(arguments=arguments, policy=c.policy([folder]), pool=2)
    handle = library.virtine_open(bytes(PROBE), options, results[0])
    request = b"cat %s/file" % bytes(tmp_path)
    for result in results:
        assert library.virtine_call(handle, request, len(request), None, result) == 0
    assert vcpus() == before + 5
    for result in results:
        library.virtine_release(result)
    assert vcpus() == before + 2
    library.virtine_close(handle)
    assert os.listdir("/proc/self/fd") == descriptors
    assert Path("/proc/self/maps").read_text().count("virtine") == mappings


def test_a_program_that_never_reads_needs_a_snapshot_at_its_entry():
    with pytest.raises(hyperfork.BadProgram, match="status 0 before it read stdin"):
        Function("/bin/busybox", ["echo", "hello"])
    function = Function("/bin/busybox", ["echo", "hello"], at_entry=True)
    assert function() == function() == b"hello\n"


def test_large_input_and_output():
    data = os.urandom(3 << 20)
    assert Function("/bin/busybox", ["dd", "bs=1M"])(bytearray(data)) == data
