"""Bad input that shows only once KVM is open: one line, a non-zero status, and the source runs on."""

import resource
import struct

import pytest
from harness import KERNEL, Vm
from puppet_guest import PUPPET, SMALL, answers, assert_refused, files, refused, start, until
from puppet_host import descriptors, family, keeper_of, limit_leaving, limited, pid_of

REMEDY = r"; .*(raise|free) "


def patched(path, offset, value):
    data = path.read_bytes()
    return data[:offset] + value + data[offset + len(value) :]


@pytest.mark.parametrize(
    ("content", "flags", "saying"),
    [
        (lambda: KERNEL.read_bytes()[:100_000], [], "truncated.*; build or copy"),
        (lambda: KERNEL.read_bytes()[:600], [], "truncated.*; build or copy"),
        (lambda: KERNEL.read_bytes()[:300], ["-p", "quiet"], "not a whole bzImage.*; check"),
        (lambda: PUPPET.read_bytes()[:4200], [], "truncated; build or copy"),
        (lambda: PUPPET.read_bytes()[:20], [], "truncated; build or copy"),
        (lambda: patched(PUPPET, 18, struct.pack("<H", 183)), [], "not an x86-64 kernel; give"),
        (lambda: patched(PUPPET, 24, bytes(8)), [], "starts outside.*; give"),
        (lambda: b"\x1f\x8b\x08" + bytes(99), [], "gzip; unpack"),
        (lambda: bytes(1 << 20), [], "at most 832 KiB; check"),
        (KERNEL.read_bytes, ["-m", 4], "does not fit in RAM; raise --mem"),
        (PUPPET.read_bytes, ["-p", "x" * 2048], "command line is over.*; shorten"),
    ],
)
def test_bad_kernel(home, content, flags, saying):
    (home.path / "kernel").write_bytes(content())
    refused(home, "run", "-k", home.path / "kernel", *flags, saying=saying)
    assert files(home) == set()


@pytest.mark.parametrize("mebibytes", [7, 9])
def test_initrd_that_does_not_fit(home, mebibytes):
    with open(home.path / "initrd", "wb") as initrd:
        initrd.truncate(mebibytes << 20)
    refused(home, "run", *SMALL, "-i", initrd.name, saying="initrd .* does not fit.*; raise --mem")


def test_ram_that_cannot_be_mapped(home):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (256 << 20, 256 << 20))

    refused(home, "run", *SMALL, "-m", 512, preexec_fn=limit, saying=f"512 MiB of RAM.*{REMEDY}")


def test_taken_name(home):
    source = start(home, name="vm")
    refused(home, "run", *SMALL, "--name", "vm", saying="'vm' is taken.*; stop it")
    refused(home, "fork", "-n", "vm", "-d", "vm", saying="'vm' is taken.*; stop it")
    assert files(home) == {"vm.sock", "vm.vsock", "vm.record"}
    assert answers(source)


@pytest.mark.parametrize("count", [1, 10])
def test_name_that_its_number_makes_too_long(home, count):
    source = start(home, name="vm")
    name = "n" * (64 - len(str(count)))
    refused(home, "fork", "-n", "vm", "-d", name, "--count", count, saying="over 64 bytes; choose")
    assert files(home) == {"vm.sock", "vm.vsock", "vm.record"}
    assert answers(source)


def fork_fails_cleanly(source, pid, kind, limit, count):
    """Returns False if the fork works under the limit."""
    home, keeper = source.home, keeper_of(source)
    with limited(pid, kind, limit):
        result = home.lkvm("fork", "-n", "vm", "-d", "clone", "--count", count, check=False)
    if result.returncode == 0:
        return False
    assert_refused(result, REMEDY)
    assert files(home) == {"vm.sock", "vm.vsock", "vm.record"}
    until(lambda: len(family(keeper)) == 2)
    assert answers(source)
    return True


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("victim", [pid_of, keeper_of])
def test_fork_runs_out_of_descriptors_at_each_step(home, victim, count):
    source = start(home, name="vm")
    pid, free = victim(source), 0
    # Idle consoles fill the gaps among the descriptors, as there are none in a process that has run out.
    consoles = [Vm(home, "vm") for _ in range(6)]
    for console in consoles:
        console.send("")
    while fork_fails_cleanly(source, pid, resource.RLIMIT_NOFILE, limit_leaving(pid, free), count):
        free += 1
    assert free > 1
    assert len(home.list()) == 1 + count


@pytest.mark.parametrize("count", [1, 3])
def test_clone_without_memory_and_a_retry(home, count):
    source = start(home, name="vm")
    pid = pid_of(source)
    assert answers(source)
    before = len(descriptors(pid))
    assert fork_fails_cleanly(source, pid, resource.RLIMIT_AS, 1 << 20, count)
    until(lambda: len(descriptors(pid)) <= before)
    assert all(map(answers, source.fork_many(count, name="clone")))


def test_keeper_without_descriptors_leaves_a_taken_name_alone(home):
    source = start(home, name="vm")
    keeper = keeper_of(source)
    source.fork(name="clone")
    for free in range(3):
        with limited(keeper, resource.RLIMIT_NOFILE, limit_leaving(keeper, free)):
            refused(home, "fork", "-n", "vm", "-d", "clone", saying=f"{REMEDY}|is taken")
        assert (home.state / "clone.sock").is_socket()


def test_run_runs_out_of_descriptors_at_each_step(home):
    for limit in range(4, 64):

        def lower(limit=limit):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))

        result = home.lkvm("run", *SMALL, input="r", preexec_fn=lower, check=False)
        if result.returncode == 0:
            break
        assert_refused(result, "; .*raise .*open files")
        assert not home.state.exists() or files(home) == set()
    assert result.stdout == "ready\n"
