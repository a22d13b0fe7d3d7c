"""WALI modules in an image: as programs, and across forks."""

import pytest
from harness import BUILD


@pytest.fixture(scope="module")
def source(module_home):
    return module_home.boot("-m", 256, image=BUILD / "tests/wali/guest.cpio")


def in_a_clone(source, *command):
    return source.home.lkvm("exec", "-n", source.name, "--fork", *command).stdout


def test_a_module_is_a_program(source):
    lines = in_a_clone(source, "--env", "A=b c", "--", "/app.wasm", "--help", "two words").splitlines()
    assert lines[:3] == ["/app.wasm", "--help", "two words"] and "A=b c" in lines


def test_a_module_starts_another_by_way_of_the_kernel(source):
    assert in_a_clone(source, "--", "/bin/processes", "execute_a_module") == "done"


def test_a_running_module_carries_on_in_each_clone(source):
    def count_to(vm, number):
        vm.sh(f'kill -USR1 $module; until [ "$(cat count)" = {number} ]; do sleep 0.1; done')

    parent = source.fork()
    parent.sh("cd /tmp; /app.wasm & module=$!; until grep -qs 0 count; do sleep 0.1; done")
    assert ".cwasm" in parent.sh("grep r-xp /proc/$module/maps")
    count_to(parent, 1)
    for _ in range(2):
        child = parent.fork()
        assert child.sh("cat count") == "1"
        count_to(child, 2)
        grandchild = child.fork()
        child.stop()
        count_to(grandchild, 3)
        grandchild.stop()
    count_to(parent, 2)
    parent.stop()
