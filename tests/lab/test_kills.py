"""SIGKILL at seeded random moments of a fork or a save, for each process that takes part."""

import contextlib
import os
import random
import re
import signal
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from faults import scribe
from harness import PATIENCE, GuestError, Vm
from puppet_guest import until
from puppet_host import family, keeper_of, pid_of

ROUNDS = int(os.environ.get("KILL_ROUNDS", "3"))
DEVICES = ("--network", "mode=none")


@pytest.fixture
def dice(request):
    return random.Random(request.node.name)


def timed(action):
    start = time.monotonic()
    return action(), time.monotonic() - start


def kill_during(action, victims, span, dice):
    """The span is how long the action took before, so the moments fit any host. Returns None if it failed."""
    with ThreadPoolExecutor() as pool:
        outcome = pool.submit(action)
        time.sleep(dice.uniform(0, 1.2 * span))
        for pid in victims():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        with contextlib.suppress(GuestError, OSError):
            return outcome.result()
    assert not isinstance(outcome.exception(), TimeoutError)
    return None


def children(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def settled(home, keeper, spare=0):
    """The live VMs, once the family has no process but them, its keeper and a pool's members."""

    def look():
        vms = home.list("--run")
        return len(family(keeper) - {keeper, *(vm["pid"] for vm in vms)}) == spare and [vms]

    vms = [Vm(home, vm["name"], report=vm) for vm in until(look)[0]]
    until(lambda: {path.stem for path in home.state.glob("*sock")} == {vm.name for vm in vms})
    return vms


def check_and_end(vms, value):
    for vm in vms:
        assert scribe.value_of(vm) == value
        scribe.store(vm, value + 1)
        vm.end()


def assert_nothing_is_left(home, keeper):
    home.lkvm("stop", "--all")
    until(lambda: not family(keeper))
    assert {path.name.rpartition(".")[2] for path in home.state.iterdir()} <= {
        "record",
        "lineage",
        "verified",
    }
    assert not list(home.path.glob("*.lkvm-journal"))


def assert_flushed_data_is_whole(image, flushed):
    """The write that followed the last flush may be there too."""
    sectors = list(struct.iter_unpack("<I504xI", image.read_bytes()))
    newest = max(first for first, _ in sectors)
    assert newest in (flushed, flushed + 1)
    assert sorted(sectors) == [(value, value) for value in range(newest - scribe.RING + 1, newest + 1)]


@pytest.mark.parametrize("with_keeper", [False, True])
def test_source_is_killed_while_it_writes_and_forks(home, dice, with_keeper):
    image = home.path / "disk"
    for _ in range(ROUNDS):
        image.unlink(missing_ok=True)
        source = scribe.start(home, image, *DEVICES)
        pid, keeper = pid_of(source), keeper_of(source)
        source.send("*")
        source.expect(f"stored {scribe.RING}\n")
        bystander, span = timed(source.fork)
        value = scribe.value_of(bystander)
        victims = [keeper, pid] if with_keeper else [pid]
        kill_during(lambda source=source: source.fork_many(2), victims.copy, 2 * span, dice)
        source.process.wait(PATIENCE)
        flushed = int(re.findall(r"stored (\d+)\n", source.log())[-1])
        assert scribe.value_of(bystander) == value
        for clone in settled(home, keeper):
            assert scribe.value_of(clone) >= scribe.RING
            clone.end()
        until(lambda keeper=keeper: not family(keeper))
        if with_keeper:
            scribe.start(home, image, *DEVICES).stop()
        assert_flushed_data_is_whole(image, flushed)
        assert_nothing_is_left(home, keeper)


@pytest.fixture
def source(home):
    """It must outlast each test, and its image then have what it flushed."""
    source = scribe.start(home, home.path / "disk", *DEVICES)
    keeper = keeper_of(source)
    for value in range(1, scribe.RING + 1):
        scribe.store(source, value)
    yield source
    assert scribe.value_of(source) == scribe.RING
    assert_nothing_is_left(home, keeper)
    assert_flushed_data_is_whole(home.path / "disk", scribe.RING)


def clones(source, *others, spare=0):
    known = {vm.name for vm in (source, *others)}
    return [vm for vm in settled(source.home, keeper_of(source), spare) if vm.name not in known]


def test_template_is_killed_while_it_is_made(source, dice):
    template, span = timed(lambda: source.template(pool=2))
    template.end()
    pid = pid_of(source)
    for _ in range(ROUNDS):
        until(lambda: not clones(source))
        kill_during(lambda: source.template(pool=2), lambda: until(lambda: children(pid)), span, dice)
    assert not clones(source)


def test_template_is_killed_while_it_forks(source, dice):
    for _ in range(ROUNDS):
        template = source.template(pool=1)
        bystanders, span = timed(lambda template=template: template.fork_many(3))
        kill_during(lambda template=template: template.fork_many(3), [pid_of(template)].copy, span, dice)
        assert template.wait() == 128 + signal.SIGKILL
        survivors = clones(source)
        assert {vm.name for vm in bystanders} <= {vm.name for vm in survivors}
        check_and_end(survivors, scribe.RING)


def test_pool_member_is_killed_as_it_is_taken(source, dice):
    template = source.template(pool=2, working_set=False)
    first, span = timed(lambda: template.fork_many(2))
    check_and_end(first, scribe.RING)
    for _ in range(ROUNDS):
        until(
            lambda: not clones(source, template, spare=2) and template.info()["template"]["pool_ready"] == 2
        )
        victim = dice.choice(children(pid_of(template)))
        made = kill_during(lambda: template.fork_many(2), [victim].copy, span, dice)
        check_and_end([vm for vm in made or [] if pid_of(vm) != victim], scribe.RING)
        check_and_end([template.fork()], scribe.RING)
    until(lambda: not clones(source, template, spare=2))


@pytest.mark.parametrize("command", ["fork", "save"])
def test_client_is_killed(home, source, dice, command):
    file = home.path / "saved"
    words = (command, "-n", source.name, *(("--count", 2) if command == "fork" else (file,)))
    _, span = timed(lambda: home.lkvm(*words))
    before = sorted(os.listdir(home.path)), scribe.holdings(pid_of(source))
    for _ in range(ROUNDS):
        check_and_end(clones(source), scribe.RING)
        client = home.spawn(*words)
        time.sleep(dice.uniform(0, span))
        client.kill()
        client.wait()
        # Requests are served in the order of their connections.
        check_and_end([source.fork()], scribe.RING)
        assert len(clones(source)) in (0, 2)
    source.detach()
    until(lambda: not scribe.holdings(pid_of(source)) - before[1])
    assert sorted(os.listdir(home.path)) == before[0]
    if command == "save":
        home.lkvm("restore", file, "--name", "restored", "--daemon")
        assert scribe.value_of(Vm(home, "restored")) == scribe.RING
