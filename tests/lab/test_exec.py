"""`lkvm exec` and `lkvm cp` with the real agent. One guest serves both, since a boot is slow."""

import os
import pty
import signal
import subprocess
import termios

import pytest
from harness import PATIENCE
from mock_agent import CANNOT_RUN, NOT_FOUND, TIMEOUT, VM_ENDED
from puppet_guest import assert_refused, refused, states, until

PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


@pytest.fixture(scope="module")
def source(module_home):
    vm = module_home.boot()
    vm.sh("echo warm >/state")
    return vm


@pytest.fixture
def vm(source):
    clone = source.fork()
    yield clone
    source.home.lkvm("stop", "-n", clone.name, check=False)


def run(vm, *words, **options):
    return vm.home.lkvm("exec", "-n", vm.name, *words, check=False, **options)


def start(vm, script, *flags, **options):
    """Returns once the script has printed a line."""
    process = vm.home.spawn("exec", "-n", vm.name, *flags, "sh", "-c", script, **PIPES, **options)
    assert process.stdout.readline()
    return process


def sleepers(vm):
    return run(vm, "pidof", "sleep").stdout.split()


def test_streams_arguments_and_status(vm):
    script = 'printf "[%s]" "$@" "$A" "$PWD"; cat; echo apart >&2; exit 7'
    result = run(vm, "-i", "-e", "A=b c", "-w", "/tmp", "sh", "-c", script, "sh", "", "$(x) *", input="in")
    assert (result.returncode, result.stdout, result.stderr) == (7, "[][$(x) *][b c][/tmp]in", "apart\n")


def test_bulk_goes_through_both_ways_at_once(vm):
    content = os.urandom(2 << 20)
    process = vm.home.spawn("exec", "-n", vm.name, "-i", "cat", stdin=subprocess.PIPE, **PIPES)
    assert process.communicate(content, PATIENCE) == (content, b"")


def test_command_that_cannot_start(vm):
    assert_refused(run(vm, "absent"), "absent", NOT_FOUND)
    assert_refused(run(vm, "/state"), "/state", CANNOT_RUN)
    assert_refused(run(vm, "-w", "/nowhere", "true"), "/nowhere", NOT_FOUND)


def test_signal_reaches_the_command(vm):
    process = start(vm, "trap 'exit 42' TERM; echo; while :; do sleep 1; done")
    process.terminate()
    assert process.wait(PATIENCE) == 42


def test_command_that_reads_no_input_can_still_be_ended(vm):
    with open("/dev/zero", "rb") as zeros:
        process = start(vm, "echo; exec sleep 1000", "-i", stdin=zeros)

    def has_ended():
        process.terminate()
        return process.poll()

    assert until(has_ended) in (-signal.SIGTERM, 128 + signal.SIGTERM)
    until(lambda: not sleepers(vm))


def test_timeout_kills_the_command_and_detach_leaves_it(vm):
    assert_refused(run(vm, "--timeout", 1, "sh", "-c", "sleep 1000 & sleep 1000"), "--timeout", TIMEOUT)
    until(lambda: not sleepers(vm))
    assert run(vm, "--detach", "sh", "-c", "echo left running; exec sleep 1000").returncode == 0
    vm.expect("left running")
    until(lambda: sleepers(vm))


def test_terminal(vm):
    master, slave = pty.openpty()
    termios.tcsetwinsize(master, (31, 97))
    before = termios.tcgetattr(slave)
    script = "trap 'exit 9' INT; stty size; while :; do sleep 1; done"
    process = vm.home.spawn("exec", "-n", vm.name, "-it", "sh", "-c", script, stdin=slave, **PIPES)
    assert process.stdout.readline() == b"31 97\r\n"
    os.write(master, b"\3")
    assert process.wait(PATIENCE) == 9
    assert termios.tcgetattr(slave) == before
    os.close(master)
    os.close(slave)


@pytest.mark.parametrize("how", ["done", "killed"])
def test_vm_that_ends_first(vm, how):
    process = start(vm, "echo; sleep 1000")
    if how == "done":
        vm.send("/bin/done 3\n")
    else:
        os.kill(vm.report["pid"], signal.SIGKILL)
    assert process.wait(PATIENCE) == VM_ENDED
    assert f"ended first, with status {3 if how == 'done' else 137}".encode() in process.stderr.read()
    assert_refused(run(vm, "true"), "no live VM")


@pytest.mark.parametrize("origin", ["paused", "template", "pool"])
def test_fork_runs_in_a_clone_that_is_then_gone(vm, origin):
    if origin == "paused":
        vm.pause()
    target = vm if origin == "paused" else vm.template(pool=int(origin == "pool"))
    before = states(vm.home)
    assert_refused(run(target, "true"), "is paused|is a template")
    for _ in range(2):
        result = run(target, "--fork", "sh", "-c", "cat /state; echo changed >/state; exit 5")
        assert (result.returncode, result.stdout) == (5, "warm\n")
        assert states(vm.home) == before
    target.stop()


@pytest.mark.parametrize("ending", ["terminated", "killed", "timeout", "forked"])
def test_throwaway_clone_never_stays(source, ending):
    before = states(source.home)
    if ending == "timeout":
        assert run(source, "--fork", "--timeout", 0.001, "sleep", 1000).returncode == TIMEOUT
        assert run(source, "--fork", "--timeout", 1, "sleep", 1000).returncode == TIMEOUT
    elif ending == "forked":
        assert run(source, "--fork", "fork", 2).stdout == "0\n"
    else:
        process = start(source, "echo; sleep 1000", "--fork", start_new_session=True)
        assert len(states(source.home)) == len(before) + 1
        os.killpg(process.pid, signal.SIGKILL if ending == "killed" else signal.SIGTERM)
        process.communicate(timeout=PATIENCE)
    until(lambda: states(source.home) == before)


def describe(top):
    return {
        path.relative_to(top): (
            os.readlink(path)
            if path.is_symlink()
            else (path.stat().st_mode, path.stat().st_mtime_ns, path.is_file() and path.read_bytes())
        )
        for path in [top, *top.rglob("*")]
    }


def test_tree_comes_back_the_same_from_a_clone(vm, tmp_path):
    top = tmp_path / "tree"
    (top / "a b/empty").mkdir(parents=True)
    (top / "a b/big").write_bytes(os.urandom(1 << 20))
    (top / os.fsdecode(b"\xff\n")).touch(0o750)
    (top / "link").symlink_to("/etc")
    vm.home.lkvm("cp", top, f"{vm.name}:/tmp")
    clone = vm.fork()
    vm.home.lkvm("cp", f"{clone.name}:/tmp/tree", tmp_path / "back")
    clone.end()
    assert describe(tmp_path / "back") == describe(top)


def test_single_files_and_failures(vm, tmp_path):
    vm.sh("chmod 6755 /state; ln -s state /alias; mount -t tmpfs -o size=64k none /tmp")
    vm.home.lkvm("cp", f"{vm.name}:/alias", tmp_path)
    assert (tmp_path / "alias").read_text() == "warm\n"
    assert (tmp_path / "alias").lstat().st_mode & 0o7100 == 0o100
    vm.home.lkvm("cp", tmp_path / "alias", f"{vm.name}:/renamed")
    assert vm.sh("cat /renamed") == "warm"
    (tmp_path / "big").write_bytes(bytes(4 << 20))
    refused(vm.home, "cp", tmp_path / "big", f"{vm.name}:/tmp", saying="No space")
    refused(vm.home, "cp", f"{vm.name}:/absent", tmp_path, saying="/absent.*No such file")
    refused(vm.home, "cp", tmp_path / "big", f"{vm.name}:/absent/big", saying="No such file")
