"""What a confined monitor can and cannot do, and what its keeper does for it. No KVM is needed."""

import contextlib
import errno
import fcntl
import mmap
import os
import resource
import signal
import socket
import stat
import struct
import subprocess
import termios
from pathlib import Path

import pytest
from harness import ARM64, BUILD, Vm
from prisoner import (
    ADD_FORWARD,
    AT_FDCWD,
    DIAL,
    FORWARD,
    NAT,
    PAGEMAP,
    REAPED,
    RECORD,
    TAP,
    filters,
    imprisoned,
    is_confined,
    status,
)
from puppet_guest import FATAL, USAGE, files, refused, until
from puppet_host import descriptors, family, process_state

DENIED, REFUSED = -errno.EACCES, -errno.EPERM
SECOND = 10**9
KVM_CREATE_DEVICE, KVM_IRQFD = 0xC00CAEE0, 0x4020AE76
CLONE_NEWUSER, X32_GETPID = 0x10000000, 0x40000000 | 39


@pytest.fixture
def prisoner(home):
    with imprisoned(home) as prisoner:
        yield prisoner


@pytest.fixture
def outsider():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        yield process.pid


def no_core():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def wait(home, name, *flags):
    result = home.lkvm("wait", "-n", name, *flags, check=False)
    return result.returncode, result.stderr


# Each would fail or do nothing if it were let through.
FORBIDDEN = [
    ("execve", "/nonexistent"),
    ("socket", socket.AF_UNIX, socket.SOCK_STREAM),
    ("socketpair", socket.AF_UNIX, socket.SOCK_DGRAM),
    ("connect", -1),
    ("bind", -1),
    ("sendto", -1, 0, 0, int(socket.MSG_FASTOPEN)),
    ("sendmsg", -1, 0, int(socket.MSG_FASTOPEN)),
    ("ptrace", -1),
    ("process_vm_readv", -1),
    ("io_uring_setup", 0),
    ("unshare", 0),
    ("setsid",),
    ("clone", CLONE_NEWUSER | 0x200),
    ("mmap", 0, 0, mmap.PROT_EXEC),
    ("ioctl", -1, termios.TIOCSTI),
    ("ioctl", -1, KVM_IRQFD),
    ("fcntl", -1, fcntl.F_SETOWN),
    ("prlimit64", 0, -1, "limits"),
    ("fchmodat", AT_FDCWD, "/nonexistent"),
    ("fsetxattr", -1),
    (X32_GETPID,),
]
if not ARM64:  # which makes its GIC with that ioctl, and has no chmod
    FORBIDDEN += [("ioctl", -1, KVM_CREATE_DEVICE), ("chmod", "/nonexistent")]


@pytest.mark.parametrize("call", FORBIDDEN, ids=str)
def test_forbidden_call_ends_the_vm_and_wait_says_so(home, call):
    with imprisoned(home, preexec_fn=no_core) as prisoner:
        assert prisoner(*call) is None
    code, said = wait(home, "vm")
    assert code == 128 + signal.SIGSYS and "'vm' was killed: its monitor made a forbidden system call" in said
    assert files(home) == {"vm.record"}


def test_no_file_that_was_not_given(home, prisoner, outsider):
    secret = home.path / "secret"
    secret.write_text("secret")
    others = [f"/proc/{outsider}/{name}" for name in ("mem", "environ", "cmdline", "fd/0")]
    own = [home.path, home.state / "vm.record", "/proc/self/mem", f"/proc/{prisoner.keeper.pid}/fd/0"]
    for path in (secret, "/etc/passwd", "/sys/kernel/uevent_seqnum", *own, *others):
        assert prisoner("openat", AT_FDCWD, path, os.O_RDONLY) == DENIED, path
    assert not prisoner.can_write(secret) and not prisoner.can_write(home.state / "other.record")
    assert prisoner("unlinkat", AT_FDCWD, secret) == DENIED
    assert prisoner("openat", AT_FDCWD, home.path, os.O_TMPFILE | os.O_RDWR, 0o600) == DENIED
    assert secret.read_text() == "secret"


def test_signals_stay_in_the_family(prisoner, outsider):
    assert prisoner("kill", outsider, 0) == prisoner("kill", prisoner.keeper.pid, 0) == REFUSED
    assert prisoner("kill", prisoner.pid, 0) == 0


def test_clone_is_confined_like_its_source(home, prisoner):
    clone = prisoner("fork", "clone")
    assert all(map(is_confined, (prisoner.keeper.pid, prisoner.pid, clone)))
    assert not prisoner.can_read("/etc/passwd")
    assert int(status(clone)["CapPrm"][0], 16) & ~0x100001B == 0


def test_no_confine(home):
    with imprisoned(home, "--no-confine") as prisoner:
        assert filters(prisoner.pid) == filters(prisoner.keeper.pid) == 0
        assert prisoner.can_read("/etc/passwd") and prisoner("socket", socket.AF_UNIX, socket.SOCK_STREAM) > 0


def test_shared_folders_are_granted_as_given(home):
    for name in ("open", "shut"):
        (home.path / name).mkdir()
        (home.path / name / "file").touch()
    (home.path / "open/link").symlink_to("/etc/passwd")
    with imprisoned(home, "--9p", "open,a", "--9p", "shut,b,ro") as prisoner:
        assert prisoner.can_read("shut/file") and prisoner.can_write("open/new")
        assert not prisoner.can_write("shut/file") and not prisoner.can_write("shut/new")
        assert not prisoner.can_read("open/link") and not prisoner.can_read("open/..")
        assert prisoner("mkdirat", AT_FDCWD, "open/sub", 0o700) == 0
        assert prisoner("renameat", AT_FDCWD, "open/file", AT_FDCWD, "open/sub/file") == 0
        assert prisoner("renameat", AT_FDCWD, "shut/file", AT_FDCWD, "open/taken") == DENIED


@pytest.fixture
def image(home):
    home.env["TMPDIR"] = str(home.path)
    (home.path / "image").write_bytes(bytes(1 << 20))
    return home.path / "image"


def test_disk_gets_its_folders_and_no_more(home, image):
    scratch = home.path / f"lkvm-{os.geteuid()}"
    with imprisoned(home, "-d", image) as prisoner:
        assert stat.S_IMODE(scratch.stat().st_mode) == 0o700
        assert prisoner("openat", AT_FDCWD, scratch, os.O_TMPFILE | os.O_RDWR, 0o600) > 0
        assert prisoner.can_write("image.lkvm-journal/1.new")
        assert prisoner("unlinkat", AT_FDCWD, "image.lkvm-journal/1.new") == 0
        assert not prisoner.can_read(image) and not prisoner.can_write("beside")
    assert set(home.path.iterdir()) == {image, scratch, home.state}


def test_scratch_folder_that_is_a_link_is_refused(home, image):
    (home.path / f"lkvm-{os.geteuid()}").symlink_to(home.path)
    argv = [BUILD / "tests/confine/prisoner", "--name", "vm", "-d", f"{image},cow"]
    result = subprocess.run(argv, env=home.env, input="", capture_output=True, text=True, check=False)
    assert result.returncode == FATAL and "not this user's folder; remove it, or set TMPDIR" in result.stderr


def test_files_are_private_whatever_the_umask(home):
    with imprisoned(home, umask=0) as prisoner:
        prisoner("fork", "clone")
        assert stat.S_IMODE(home.state.stat().st_mode) == 0o700
        assert [stat.S_IMODE(path.stat().st_mode) for path in home.state.iterdir()] == [0o600] * 8


def test_keeper_gives_only_the_senders_own(home, prisoner):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(home.state / "vm.vsock_5"))
        listener.listen()
        assert prisoner("ask", DIAL, 0, 5) > 0 and prisoner("ask", DIAL, 0, 6) == REFUSED
        clone = prisoner("fork", "clone")
        assert prisoner("ask", DIAL, 0, 5) == REFUSED
        record, pagemap = prisoner("ask", RECORD), prisoner("ask", PAGEMAP)
        assert descriptors(clone)[record] == str(home.state / "clone.record")
        assert descriptors(clone)[pagemap] == f"/proc/{clone}/pagemap"
        assert prisoner("write", record, "x", 1) == -errno.EBADF


def test_process_without_a_name_gets_nothing(prisoner):
    assert prisoner("fork", "vm") == REFUSED
    assert [prisoner("ask", kind) for kind in (RECORD, DIAL, FORWARD, NAT, TAP)] == [REFUSED] * 5


def test_peer_that_never_accepts_does_not_hold_up_the_keeper(home, prisoner):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(home.state / "vm.vsock_5"))
        listener.listen(1)
        assert [prisoner("ask", DIAL, 0, 5) > 0 for _ in range(4)] == [True, True, False, False]
        assert prisoner("fork", "clone") > 0


def test_keeper_refuses_what_the_flags_did_not_give(home):
    with imprisoned(home, "-n", "forward=80") as prisoner:
        for request in ((TAP, 0), (NAT, 1), (NAT, 99), (FORWARD, 0, 1), (FORWARD, 0, -1), (99,)):
            assert prisoner("ask", *request) == REFUSED, request
        assert prisoner("ask", FORWARD, 0, 0) > 0
        assert prisoner("ask", FORWARD, 0, 0) == prisoner("join", "second") == REFUSED


def test_monitor_gets_a_chosen_host_port_only_with_a_clients_permit(home):
    with imprisoned(home) as prisoner, socket.socket() as reserved, socket.socket(socket.AF_UNIX) as client:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        assert prisoner("ask", ADD_FORWARD, 0, port) == REFUSED
        client.connect(str(next(home.state.glob(".*.keeper"))))
        client.sendall(struct.pack("<IIQ", 5, 0, port))
        client.shutdown(socket.SHUT_WR)
        assert client.recv(1) == b""
        assert prisoner("close", prisoner("ask", ADD_FORWARD, 0, port)) == 0
        assert prisoner("ask", ADD_FORWARD, 0, port) == REFUSED
        assert [prisoner("ask", ADD_FORWARD, 0, 0) > 0 for _ in range(64)] == [True] * 63 + [False]


def test_keeper_outlasts_bad_messages(home, prisoner):
    line = prisoner("keeper")
    assert [prisoner("write", line, "x" * 1000, size) for size in (0, 1, 1000)] == [0, 1, 1000]
    assert prisoner("fork", "clone") > 0
    prisoner("ask", REAPED, prisoner.pid)
    assert files(home) == {
        f"{name}.{kind}" for name in ("vm", "clone") for kind in ("sock", "vsock", "record")
    }


def test_nat_is_confined_and_there_is_one_at_a_time(prisoner):
    def nats():
        others = family(prisoner.keeper.pid) - {prisoner.keeper.pid, prisoner.pid}
        return {pid for pid in others if filters(pid) == 2 and process_state(pid) != "Z"}

    assert prisoner("ask", NAT, 0) > 0
    (first,) = until(lambda: retry(nats))
    assert status(first)["Name"] == ["lkvm-nat"] and int(status(first)["CapPrm"][0], 16) == 0
    assert prisoner("ask", NAT, 0) > 0
    until(lambda: not Path(f"/proc/{first}").exists() and retry(nats))


def retry(look):
    """A process may go while it is being looked at."""
    try:
        return look()
    except OSError:
        return None


def test_timeout_ends_even_a_stopped_clone(home, prisoner):
    os.kill(prisoner("fork", "clone", 2 * SECOND), signal.SIGSTOP)
    assert wait(home, "clone") == (124, "  Error: 'clone' was killed: it ran past its --timeout\n")
    assert prisoner.answer() == 0 and prisoner("fork", "next") > 0


def test_timeout_is_reported_though_the_parent_is_stopped(home, prisoner):
    prisoner("fork", "clone", 2 * SECOND)
    os.kill(prisoner.pid, signal.SIGSTOP)
    try:
        assert wait(home, "clone")[0] == 124
    finally:
        os.kill(prisoner.pid, signal.SIGCONT)
    assert prisoner.answer() == 0 and prisoner("fork", "clone") > 0


def test_clone_cannot_outlive_its_time_by_forking(home, prisoner):
    prisoner("fork", "child", 3 * SECOND)
    assert prisoner("fork", "grandchild") > 0
    code, said = wait(home, "child", "--tree")
    assert code == 124 and said.count("--timeout") == 2 and "'grandchild'" in said


def test_a_vm_that_its_keeper_has_yet_to_release_is_listed(home):
    with imprisoned(home) as prisoner:
        prisoner.keeper.send_signal(signal.SIGSTOP)
        try:
            prisoner.keeper.stdin.write(b"end over\n")
            until(lambda: process_state(prisoner.pid) == "Z")
            lister = home.spawn("list", "--run", "--ended", stdout=subprocess.PIPE)
            with contextlib.suppress(subprocess.TimeoutExpired):
                lister.wait(0.5)
        finally:
            prisoner.keeper.send_signal(signal.SIGCONT)
        assert lister.stdout.read().endswith(b"ended 0 (over)\n")


def test_text_from_a_vm_stays_text(home):
    with imprisoned(home) as prisoner:
        prisoner("end", "é".encode() + b"\x1b[2J\xc2\x9b2J\xff\xe2\x82")
    assert Vm(home, "vm").info()["reason"] == "é?[2J??2J???"
    assert home.lkvm("list", "--ended").stdout.endswith("ended 0 (é?[2J??2J???)\n")


@pytest.mark.parametrize(
    ("flags", "saying", "code"),
    [
        (("--timeout", "0"), "seconds above 0", USAGE),
        (("--clone-memory", "64"), "goes with --cgroup", USAGE),
        (("--clone-cpu", "1"), "goes with --cgroup", USAGE),
        (("--cgroup", ".", "--clone-cpu", "nan"), "cores from 0.01", USAGE),
        (("--cgroup", ".", "--clone-memory", "lots"), "give --clone-memory a number", FATAL),
        (("--cgroup", ".", "--clone-memory", "64", "--hugetlbfs", "."), "cannot count", USAGE),
        (("--user", "no such user"), "has no user 'no such user'; give", FATAL),
        (("--user", "4294967295"), "has no user", FATAL),
        (("--user", "1234:"), "has no group ''; give", FATAL),
        (("--user", "root"), "giving up root", FATAL),
    ],
)
def test_bad_flag(home, flags, saying, code):
    refused(home, "run", "--dev", home.path / "absent", *flags, saying=saying, status=code)
