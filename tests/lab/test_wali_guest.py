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
    def count_to(vm, *numbers):
        for number in numbers:
            vm.sh(f'kill -USR1 $module; until [ "$(cat count)" = {number} ]; do sleep 0.1; done')

    parent = source.fork()
    parent.sh("cd /tmp; /app.wasm & module=$!; until grep -qs 0 count; do sleep 0.1; done")
    assert ".cwasm" in parent.sh("grep r-xp /proc/$module/maps")
    count_to(parent, 1)
    first, second = parent.fork_many(2)
    count_to(first, 2, 3)
    grandchild = first.fork()
    count_to(grandchild, 4)
    count_to(second, 2)
    assert [vm.sh("cat count") for vm in (parent, second, first, grandchild)] == ["1", "2", "3", "4"]
