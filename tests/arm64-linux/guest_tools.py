"""The guest's programs find the monitor with nothing mounted, and touch no other machine."""

import subprocess

from harness import BUILD
from puppet_guest import clones_of, until


def test_done_needs_neither_dev_nor_sys(home):
    vm = home.boot()
    vm.sh("mkdir /bare && cp /bin/done /bare/")
    vm.send("chroot /bare /done 7\n")
    assert vm.wait() == 7


def test_fork_needs_root(home):
    vm = home.boot()
    vm.sh("echo guest:x:1000:1000::/:/bin/sh >>/etc/passwd")
    assert vm.sh("su guest -c /bin/fork; echo $?") == "fork: permission denied; run it as root\n1"
    assert vm.sh("fork") == "0"
    assert len(until(lambda: clones_of(vm))) == 1


def test_another_machine_is_named():
    result = subprocess.run([BUILD / "guest/overlay/bin/fork"], capture_output=True, text=True)
    assert result.returncode == 1
    assert "not a HyperFork guest" in result.stderr
