"""The ports through which a guest forks and ends itself."""

import errno
import re
import subprocess
import time

import pytest
from harness import PATIENCE
from puppet_guest import SMALL, answers, ask, clones_of, files, start, states, until
from puppet_host import family, keeper_of, pid_of

FORK, DONE, TIMER_RESET = 0x10, 0x20, 0x30


def test_hyperforks_reset_fork_reset_done(home):
    program = bytes.fromhex(
        "ba3412 b030 ee  b010 ee  b030 ee"  # write 0x30, 0x10 and 0x30 to port 0x1234
        "ec baf803 ee"  # read it, and print that byte
        "ba3412 b020 ee"  # write 0x20
    )
    (home.path / "flat").write_bytes(program)
    run = home.spawn("run", "--name", "vm", "-m", 8, home.path / "flat", stdout=subprocess.PIPE)
    printed = run.communicate(timeout=PATIENCE)[0]
    assert home.lkvm("wait", "-n", "vm", "--tree").returncode == run.returncode == 0
    clone, source = home.list("--ended")
    assert re.fullmatch(rb"Counter 1: \d+\nCounter 2: \d+\n\x8b\nExit: %d\n" % source["pid"], printed)
    logged = home.lkvm("logs", "-n", clone["name"], encoding="latin-1").stdout
    assert re.fullmatch(rf"Counter 2: \d+\n\x8b\nExit: {clone['pid']}\n", logged)
    assert (clone["name"], clone["source"]) == (f"guest-{clone['pid']}", "vm")


def test_counter_is_the_microseconds_since_the_last_reset(home):
    vm = start(home)
    before_first = time.time()
    ask(vm, f"{TIMER_RESET}o", "Counter 1:")
    after_first = time.time()
    clone = vm.fork()
    before_second = time.time()
    seconds = ask(clone, f"{TIMER_RESET}o", "Counter 2:") / 1e6
    assert before_second - after_first <= seconds <= time.time() - before_first


@pytest.mark.parametrize("value", [DONE, 0, 0xFF])
def test_any_other_value_ends_that_vm_alone(home, value):
    source = start(home)
    clone = source.fork()
    clone.send(f"{value}o")
    assert (clone.wait(), clone.log()) == (0, f"Exit: {pid_of(clone)}\n")
    assert answers(source)


def test_clone_from_the_old_port_is_detached(home):
    source = start(home)
    assert ask(source, f"{FORK}o", "wrote") == FORK
    (clone,) = clones_of(source)
    clone.expect(f"wrote {FORK}\n")
    console = home.spawn("console", "-n", clone.name, stderr=subprocess.PIPE)
    assert b"takes no input" in console.stderr.readline()


def test_fork_request_numbers_the_clones(home):
    source = start(home)
    assert ask(source, "3f", "fork") == 0
    clones = clones_of(source)
    assert sorted(ask(clone, "", "fork") for clone in clones) == [1, 2, 3]
    assert len({ask(vm, "n", "seed") for vm in (source, *clones)}) == 4


def test_generation_and_name(home, every_route):
    source = start(home, name="source")
    child = source.fork(name="é")
    family = [source, child, child.fork(name="grandchild")]
    assert [ask(vm, "3a", "answer") for vm in family] == [0, 1, 2]
    assert [ask(vm, "4a", "answer").to_bytes(3, "little") for vm in family] == [b"sou", b"\xc3\xa9\0", b"gra"]


def test_requests_that_are_refused(home):
    vm = start(home, "--max-clones", 0, name="vm")
    assert ask(vm, "0a", "answer") == 0x4846_0002
    assert ask(vm, "99a", "answer") == -errno.EOPNOTSUPP
    assert ask(vm, "9a", "answer") == -errno.EINVAL
    assert ask(vm, "0f", "fork") == -errno.EINVAL
    assert ask(vm, "256d", "done") == -errno.EINVAL
    for count in (1, 2, 2**32 - 1):
        assert ask(vm, f"{count}f", "fork") == -errno.EDQUOT
    assert ask(vm, f"{FORK}o", "wrote") == FORK
    assert len(re.findall("Fork failed: .*--max-clones\n", vm.log())) == 4
    assert files(home) == {"vm.sock", "vm.vsock", "vm.record"}


@pytest.mark.parametrize("count", [1, 2])
def test_fork_bomb_is_bounded_and_stop_tree_ends_it(home, count):
    bystander, bomb = start(home, name="bystander"), start(home, "--max-clones", 4, name="bomb")
    keeper = keeper_of(bomb)
    bomb.send(f"{count}b")
    until(lambda: list(states(home).values()).count("running") == 6)
    bomb.expect("Fork failed: .*limit of 4")
    home.lkvm("stop", "-n", "bomb", "--tree")
    assert {name for name in files(home) if name.endswith(".sock")} == {"bystander.sock"}
    until(lambda: not family(keeper))
    assert len(home.list("--ended")) >= 5
    assert answers(bystander)


def test_stop_finishes_although_the_spared_vm_keeps_forking(home):
    bomb = start(home, "--max-clones", 8, name="bomb")
    bomb.send("1b")
    bomb.expect("Fork failed")
    home.lkvm("stop", "-n", "bomb", "--tree", "--except", "bomb")
    assert len(home.list("--ended")) >= 8
    assert states(home)["bomb"] == "running"


def test_run_returns_the_status_of_its_own_vm(home):
    assert home.lkvm("run", *SMALL, input="1f9d", check=False).returncode == 9
    assert list(states(home).values()) == ["running"]
