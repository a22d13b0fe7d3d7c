"""Checkpoints and resets of bare-metal guests. test_reset_linux.py has those of Linux."""

import json
import os
import signal
from pathlib import Path

import pytest
import state_guest
from harness import GuestError, Vm
from puppet_guest import ask, refused, start, states, until

CHECKPOINT, REWIND = 5, 6
ENOTRECOVERABLE = 131


def remembered(vm):
    return ask(vm, "g", "value")


def remember(vm, number):
    vm.send(f"{number}v")
    assert remembered(vm) == number


def children(pid):
    return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


@pytest.fixture(scope="module")
def source(module_home):
    vm = start(module_home, "-m", 256)
    remember(vm, 1)
    return vm


@pytest.fixture
def clone(source):
    yield source.fork(resettable=True)
    source.home.lkvm("stop", "--all", "--except", source.name)


@pytest.mark.parametrize(
    "scenario",
    [
        "system",
        "vectors",
        "xcr0",
        "debug",
        "xapic",
        "x2apic",
        "msrs",
        "far_deadline",
        "pending_nmi",
        "masked_nmi",
        "tlb",
        "mp_state",
    ],
)
def test_cpu_state_comes_back(home, scenario):
    source = state_guest.start(home, scenario, cpus=4 if scenario == "mp_state" else 1)
    clone = source.fork(resettable=True)
    expected = state_guest.ask(source)
    for _ in range(2):
        clone.send("!")
        clone.expect("scrambled\n")
        clone.reset()
    assert state_guest.ask(clone) == expected


@pytest.mark.parametrize("clock", ["tsc", "kvmclock"])
def test_clocks_run_on_even_if_the_guest_has_set_them(home, clock):
    source = state_guest.start(home, clock)
    clone = source.fork(resettable=True)
    before = state_guest.ask(clone)["time"]
    clone.send("!")
    clone.expect("scrambled\n")
    clone.reset()
    assert state_guest.ask(clone)["time"] > before


def test_each_reset_has_a_new_vmgenid_and_one_interrupt(home):
    clone = state_guest.start(home, "vmgenid").fork(resettable=True)
    seen = []
    for _ in range(3):
        seen.append(state_guest.ask(clone))
        clone.reset()
    assert len({id[half] for id in seen for half in ("low", "high")}) == 6
    assert [id["interrupts"] for id in seen] == [1, 1, 1]


def test_ram_above_4_gib_comes_back(home):
    clone = state_guest.start(home, "high_ram", memory=5120).fork(resettable=True)
    first = state_guest.ask(clone)
    assert state_guest.ask(clone) != first
    clone.reset()
    assert state_guest.ask(clone) == first


@pytest.mark.usefixtures("every_route")
def test_reset_goes_to_the_fork_and_then_to_the_checkpoint(source, clone):
    remember(clone, 2)
    source.home.lkvm("reset", "-n", clone.name)
    assert remembered(clone) == 1
    remember(clone, 3)
    source.home.lkvm("checkpoint", "-n", clone.name)
    for number in (4, 5):
        remember(clone, number)
        clone.reset()
        assert remembered(clone) == 3
    assert remembered(source) == 1
    assert "value 5" in clone.log()


def test_only_written_pages_are_copied(clone):
    def reset():
        return json.loads(clone.home.lkvm("reset", "-n", clone.name, "--json").stdout)["pages"]

    for pages in (200, 10, 0, 100):
        assert ask(clone, f"{pages}m", "dirtied") == pages
        assert pages <= reset() <= pages + 8


def test_forks_of_a_resettable_clone_are_on_their_own(source, clone):
    remember(clone, 2)
    plain, resettable = clone.fork(), clone.fork(resettable=True)
    remember(resettable, 3)
    clone.reset()
    resettable.reset()
    assert [remembered(vm) for vm in (clone, plain, resettable)] == [1, 2, 2]
    refused(source.home, "reset", "-n", plain.name, saying="not resettable.*--resettable")


def test_a_paused_clone_stays_paused(source, clone):
    remember(clone, 2)
    clone.pause()
    clone.reset()
    assert states(source.home)[clone.name] == "paused"
    source.home.lkvm("resume", "-n", clone.name)
    assert remembered(clone) == 1


def test_the_guest_sets_a_checkpoint_and_rewinds(clone):
    remember(clone, 2)
    assert ask(clone, f"{CHECKPOINT}a", "answer") == 0
    for count in (1, 2):
        remember(clone, 3)
        assert ask(clone, f"{REWIND}a", "answer") == count
        assert remembered(clone) == 2
    clone.reset()
    clone.expect("answer 3\n")


@pytest.mark.parametrize("resettable", [False, "host"])
def test_other_guests_may_do_neither(source, resettable):
    clone = source.fork(resettable=resettable)
    assert [ask(clone, f"{request}a", "answer") for request in (CHECKPOINT, REWIND)] == [-ENOTRECOVERABLE] * 2
    clone.end()


def test_bad_requests_name_their_cause(source, clone):
    refused(source.home, "checkpoint", "-n", source.name, saying="not resettable")
    refused(source.home, "reset", "-n", "nobody", saying="no live VM")
    with pytest.raises(GuestError, match="true, false or"):
        source.fork(resettable="yes")
    with pytest.raises(GuestError, match="no key but op"):
        clone.call({"op": "reset", "to": 1})


def test_the_frozen_child_ends_with_its_clone(clone):
    (child,) = children(clone.report["pid"])
    os.kill(clone.report["pid"], signal.SIGKILL)
    until(lambda: not Path(f"/proc/{child}").exists())
    assert Vm(clone.home, clone.name).wait() == 128 + signal.SIGKILL


def test_a_clone_outlives_its_frozen_child_and_refuses_a_reset(clone):
    (child,) = children(clone.report["pid"])
    os.kill(child, signal.SIGKILL)
    until(lambda: not Path(f"/proc/{child}").exists())
    remember(clone, 2)
    refused(clone.home, "reset", "-n", clone.name, saying="first checkpoint has ended")
    assert remembered(clone) == 2
