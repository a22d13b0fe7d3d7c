"""Today's SDK and lkvm with an older agent, and with an interpreter that an older SDK has started."""

import errno
import subprocess
import sys
from pathlib import Path

import pytest
from harness import LKVM, PATIENCE
from sdk.hosted_vm import OLDER, HostedVm
from sdk.lab import eventually

import hyperfork


@pytest.fixture
def older():
    with HostedVm(Path.home(), OLDER / "hyperfork-agent") as hosted:
        yield hosted


@pytest.fixture
def vm(older):
    return hyperfork.attach("vm")


def test_new_requests_say_that_the_image_needs_building(vm):
    for call, code in [
        (lambda: vm.spawn(["true"]), errno.EOPNOTSUPP),
        (vm.processes, errno.EOPNOTSUPP),
        (vm.listdir, errno.EOPNOTSUPP),
        (lambda: vm.stat("a"), errno.EOPNOTSUPP),
        (lambda: vm.remove("a"), errno.EOPNOTSUPP),
        (lambda: vm.mkdir("a"), errno.EOPNOTSUPP),
        (lambda: vm.write_file("absent/a", ""), errno.ENOENT),
    ]:
        with pytest.raises(hyperfork.GuestOSError, match="too old .*; build its image again") as caught:
            call()
        assert caught.value.errno == code


def test_all_else_works(vm, tmp_path):
    chunks = []
    vm.write_file("a", "text")
    vm.download("a", tmp_path)
    vm.upload(tmp_path, "tree")
    vm.exec(["cat", "tree/a"], on_stdout=chunks.append)
    assert vm.python("print(end='b'); display(1)", on_stdout=chunks.append).displays == [{"text/plain": "1"}]
    assert chunks == [b"text", "b"]


def test_older_interpreter_keeps_its_variables(vm, older):
    code = f"import hyperfork; hyperfork._interpreter.SOCKET = {older.interpreter!r}\n"
    code += "hyperfork.attach('vm').python('x = 7')"
    subprocess.run([sys.executable, "-B", "-c", code], cwd=OLDER / "python", check=True)
    assert "def serve(name" in vm.python("open('/proc/self/cmdline').read()").value
    chunks = []
    assert (vm.python("print(x); x", on_stdout=chunks.append).value, chunks) == (7, ["7\n"])
    with pytest.raises(hyperfork.Timeout):
        vm.python("while True: pass", timeout=0.2)
    with pytest.raises(hyperfork.InterpreterDied):
        vm.python("import os; os._exit(x)", timeout=PATIENCE)


def test_exec_detaches_but_cannot_tell_the_pid(older):
    def detach(*words):
        command = [LKVM, "exec", "-n", "vm", "--detach", *words]
        return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)

    refused = detach("--json", "echo", "refused")
    assert (refused.returncode, refused.stdout) == (126, "") and "build the image again" in refused.stderr
    assert detach("echo", "detached").returncode == 0
    eventually(lambda: older.console.read_text() == "detached\n")
