"""Each piece of an arm64 VM's state reaches its copy, by every route that makes one."""

import re
import time
from pathlib import Path

import pytest
from arm64_guest import (
    CHECKPOINT,
    FIRST_LPI,
    FORK,
    NO_INTERRUPT,
    REWIND,
    ROUTES,
    TIMER,
    VMGENID,
    answer,
    ask,
    ask_all,
    expected,
    observe,
    observe_copy,
    prepare,
    start,
)
from harness import Vm
from saved_guest import restore, save

SHORT_ROUTES = ("clone", "checkpoint")
HOST_FEATURES = re.search(r"Features\s*:(.*)", Path("/proc/cpuinfo").read_text())[1].split()
# A host without SVE has only the one kind of vector.
NARROW = ("--cpu-model", "sve128" if "sve" in HOST_FEATURES else "no-sve")


def test_guest_shows_what_it_has_set():
    seen = expected()
    assert seen["off"] == [0, 1, 1] and (seen["code"], seen["mapping"]) == (0x11, 1)
    assert seen["pending"] == [[3, FIRST_LPI], [TIMER, 56, FIRST_LPI + 1]]
    assert seen["active"] == [1, [2]]
    assert seen["messages"] == [[FIRST_LPI + 2], [FIRST_LPI + 3]]
    assert bool(seen["vector length"]) == ("sve" in HOST_FEATURES)
    for name in ("system", "vectors", "redistributor", "interface", *["keys"] * ("paca" in HOST_FEATURES)):
        assert seen[name][0] != seen[name][1], name


@pytest.mark.parametrize(
    "route", [pytest.param(name, marks=() if name in SHORT_ROUTES else pytest.mark.long) for name in ROUTES]
)
def test_copy_has_all_state(home, route):
    assert observe_copy(home, route) == expected()


@pytest.mark.long
def test_source_is_unchanged_by_forks(home):
    source = prepare(start(home))
    for _ in range(2):
        source.fork().stop()
    assert observe(source) == expected()


@pytest.mark.long
@pytest.mark.parametrize("route", ["clone", "file", "reset"])
def test_cpu_without_sve(home, route):
    seen = observe_copy(home, route, "--cpu-model", "no-sve")
    assert seen == expected("--cpu-model", "no-sve") and seen["vector length"] == 0


def test_vector_lengths(home):
    source = start(home, *NARROW, cpus=1)
    copies = source.fork(), restore(home, save(source, home.path / "saved"), "--name", "copy")
    assert [ask(vm, "b") for vm in (source, *copies)] == [16 * ("sve" in HOST_FEATURES)] * 3


@pytest.mark.long
@pytest.mark.usefixtures("every_route")
def test_counter_goes_on(home):
    source = start(home, cpus=1)
    clone = source.fork()
    counts = [ask(vm, "t") for vm in (source, clone, source)]
    assert counts == sorted(counts)


def test_counter_is_right_after_a_long_pause(home):
    """The source runs on as the reference, and the date is that of the host."""
    source = start(home, cpus=1)
    hz, clone = ask(source, "z"), source.fork(resettable=True)
    saved = save(source, home.path / "saved")
    time.sleep(2)
    clone.reset()
    for copy in (clone, restore(home, saved, "--name", "copy")):
        before, count, after = (ask(vm, "t") for vm in (source, copy, source))
        assert before - hz // 10 <= count <= after + hz // 10
        assert int(time.time()) <= ask(copy, "w") <= time.time()


@pytest.mark.long
@pytest.mark.usefixtures("every_route")
def test_timer_fires_at_its_deadline(home):
    source = start(home, cpus=1)
    deadline = ask(source, "T", 3000)
    number, count = ask_all(source.fork(), "0i2710 0t")
    assert number == TIMER and count >= deadline


@pytest.mark.long
def test_timer_fires_after_a_reset_in_its_handler(home):
    clone = start(home, cpus=1).fork(resettable=True)
    assert ask_all(clone, "0T1 0h3e8")[1] == TIMER
    clone.reset()
    assert ask_all(clone, "0T1 0i3e8")[1] == TIMER


@pytest.mark.long
@pytest.mark.parametrize("how", ["live", "live pool", "reset"])
def test_timer_fires_again_in_a_copy_made_in_its_handler(home, how):
    source = start(home, cpus=1)
    assert ask_all(source, "0T1 0h3e8")[1] == TIMER
    home.route = "live" if how == "reset" else how
    clone = source.fork(resettable=how == "reset")
    if how == "reset":
        clone.reset()
    assert ask_all(clone, f"0E{TIMER:x} 0i 0T1 0i3e8")[1::2] == [NO_INTERRUPT, TIMER]


@pytest.mark.long
def test_vcpu_that_was_off_can_be_turned_on(home):
    clone = start(home, cpus=2).fork()
    assert ask_all(clone, "0o1 0O1 1S5 0o1") == [1, 0, 0, 0]


def test_vmgenid(home):
    source = start(home, cpus=1)
    ask(source, "Q", VMGENID)
    clone = source.fork(resettable=True)
    ids = {ask(source, "g"), ask(clone, "g")}
    assert [ask(vm, "i") for vm in (source, clone, clone)] == [NO_INTERRUPT, VMGENID, NO_INTERRUPT]
    clone.reset()
    assert ask(clone, "i") == VMGENID and len(ids | {ask(clone, "g")}) == 3


def test_guest_forks_once(home):
    """Its request is an access in flight, which a clone must finish and not repeat."""
    source = start(home, "--max-clones", 3, cpus=1)
    assert ask(source, "q", FORK | 2) == 0
    clones = [Vm(home, vm["name"]) for vm in home.list() if vm["name"] != source.name]
    assert sorted(map(answer, clones)) == [1, 2]


@pytest.mark.long
def test_access_in_flight_completes_once(home):
    source = start(home, cpus=1)
    source.send("0a\n")
    source.expect("Counter")
    for _ in range(8):
        clone = source.fork()
        clone.expect("Counter")
        count = ask(clone, "t")
        assert int(re.findall(r"Counter (\d+)", clone.log())[-1]) == count
        clone.stop()


def test_guest_rewinds_itself(home):
    clone = start(home, cpus=1).fork(resettable=True)
    assert ask_all(clone, f"0X1 0q{CHECKPOINT:x} 0X2") == [1, 0, 2]
    assert [ask(clone, "q", REWIND), ask(clone, "x"), ask(clone, "q", REWIND)] == [1, 1, 2]


@pytest.mark.long
def test_reset_fetches_many_pages_of_any_size(home):
    source = start(home, cpus=1)
    assert ask(source, "W", 1) == 1024
    clone = source.fork(resettable=True)
    assert ask(clone, "W", 2) == 3 * 1024
    clone.reset()
    assert ask(clone, "W") == 1024
