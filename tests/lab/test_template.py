"""Templates, their pools and their working sets."""

import json
import os
import re
import resource
import signal
from pathlib import Path

import pytest
from harness import GuestError, Vm
from puppet_guest import FATAL, USAGE, answers, ask, files, refused, start, states, until
from puppet_host import descriptors, family, keeper_of, limit_leaving, limited, pid_of


@pytest.fixture
def source(home):
    vm = start(home, "-m", 64, name="source")
    assert ask(vm, "41vg", "value") == 41
    return vm


def status(template):
    return template.info()["template"]


def await_full_pool(template):
    until(lambda: (now := status(template))["pool_ready"] == now["pool"])


def waiting_members(template):
    return family(keeper_of(template)) - {keeper_of(template)} - {vm["pid"] for vm in template.home.list()}


def test_template_keeps_the_moment_while_the_source_carries_on(home, source):
    assert home.lkvm("template", "-n", "source", "-d", "frozen").stdout == "frozen\n"
    assert ask(source, "42vg", "value") == 42
    assert states(home) == {"source": "running", "frozen": "template"}
    assert home.lkvm("fork", "-n", "frozen", "-d", "job", "--count", 2).stdout == "job-1\njob-2\n"
    assert ask(Vm(home, "job-1"), "7vg", "value") == 7
    assert ask(Vm(home, "job-2"), "g", "value") == 41
    assert Vm(home, "job-1").info()["source"] == "frozen"


def test_template_outlives_its_source_and_clones_outlive_it(home, source):
    keeper, template = keeper_of(source), source.template(pool=2)
    source.stop()
    clone = template.fork()
    template.stop()
    assert ask(clone.fork(), "g", "value") == ask(clone, "g", "value") == 41
    home.lkvm("stop", "-n", "source", "--tree")
    until(lambda: not family(keeper))
    assert not any(name.endswith(".sock") for name in files(home))


def test_template_of_a_paused_source_of_a_clone_and_of_a_template(home, source):
    source.pause()
    clone = source.template().fork()
    assert ask(clone, "43vg", "value") == 43
    assert ask(clone.template().template(pool=1).fork(), "g", "value") == 43
    assert states(home)["source"] == "paused"


@pytest.mark.parametrize("flags", [("-m", 4200), ("-m", "9220K"), ("--no-thp",), ("-c", 3)], ids=str)
def test_every_shape_of_machine_freezes(home, flags):
    source = start(home, *flags)
    assert ask(source, "5vg", "value") == 5
    template = source.template(pool=1)
    assert template.report["template"]["memory_kib"] <= 4096
    assert [ask(clone, "g", "value") for clone in template.fork_many(2)] == [5, 5]


def shared_kib():
    return int(re.search(r"Shmem:\s*(\d+)", Path("/proc/meminfo").read_text())[1])


def test_template_of_a_clone_leaves_the_first_templates_holes_empty(home):
    clone = start(home, "-m", 1024).template().fork()
    assert ask(clone, "7m", "dirtied") == 7
    before = shared_kib()
    assert clone.template().report["template"]["memory_kib"] == 5 * 2048
    assert shared_kib() - before < 256 * 1024


def test_pool_keeps_serving_while_a_new_working_set_replaces_its_members(source):
    template = source.template(pool=12)
    template.fork().end()
    until(lambda: status(template)["working_set_kib"])
    assert all(clone.report["pooled"] for clone in template.fork_many(8))
    await_full_pool(template)
    until(lambda: len(waiting_members(template)) == 12)


def test_template_never_runs(home, source):
    source.template("frozen")
    refused(home, "resume", "-n", "frozen", saying="template")
    refused(home, "console", "-n", "frozen", saying="template")
    home.lkvm("resume", "--all")
    assert states(home)["frozen"] == "template"


def test_bad_requests_leave_nothing(home, source):
    before = files(home)
    for flags, saying, code in [
        (("-n", "source"), "-d", USAGE),
        (("-n", "source", "-d", "t", "--pool", 513), "0 to 512", USAGE),
        (("-n", "source", "-d", "a/b"), "slash", FATAL),
        (("-n", "source", "-d", "source"), "taken", FATAL),
        (("-n", "nobody", "-d", "t"), "no live VM", FATAL),
    ]:
        refused(home, "template", *flags, saying=saying, status=code)
    for options in ({"pool": -1}, {"pool": "2"}, {"count": 2}):
        with pytest.raises(GuestError):
            source.template(**options)
    assert files(home) == before and answers(source)


def test_template_that_cannot_fill_its_pool_is_withdrawn(home, source):
    pid, before = pid_of(source), files(home)
    with limited(pid, resource.RLIMIT_NOFILE, limit_leaving(pid, 12)):
        refused(home, "template", "-n", "source", "-d", "t", "--pool", 40, saying="ulimit -n")
    until(lambda: family(keeper_of(source)) == {keeper_of(source), pid})
    assert files(home) == before
    assert answers(source.template("t", pool=2).fork())


def test_pool_serves_falls_back_and_refills(home, source):
    reply = json.loads(home.lkvm("template", "-n", "source", "-d", "t", "--pool", 2, "--json").stdout)
    assert (reply["name"], reply["template"]["pool_ready"]) == ("t", 2)
    template = Vm(home, "t", report=reply)
    members = waiting_members(template)
    assert states(home).keys() == {"source", "t"} and len(members) == 2
    clones = template.fork_many(5, name="job")
    assert [clone.name for clone in clones] == [f"job-{n}" for n in range(1, 6)]
    assert [clone.report["pooled"] for clone in clones] == [True, True, False, False, False]
    assert {clone.report["pid"] for clone in clones[:2]} == members
    assert all(answers(clone) for clone in clones)
    await_full_pool(template)


def test_refused_fork_from_a_pool_leaves_nothing(home):
    source = start(home, "--max-clones", 3, name="source")
    template = source.template(pool=2)
    before = files(home)
    refused(home, "fork", "-n", template.name, "-d", "source", saying="taken")
    refused(home, "fork", "-n", template.name, "--count", 3, saying="--max-clones")
    assert files(home) == before
    await_full_pool(template)
    assert all(clone.report["pooled"] and answers(clone) for clone in template.fork_many(2))


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_pool_replaces_a_killed_member_and_goes_with_a_killed_template(source, how):
    template = source.template(pool=2)
    victim = min(waiting_members(template))
    os.kill(victim, how)
    until(lambda: victim not in (members := waiting_members(template)) and len(members) == 2)
    await_full_pool(template)
    assert all(clone.report["pooled"] and answers(clone) for clone in template.fork_many(2))
    os.kill(pid_of(template), signal.SIGKILL)
    assert template.wait() == 128 + signal.SIGKILL
    until(lambda: not waiting_members(source))


def test_pooled_clone_holds_nothing_of_its_template_or_siblings(source):
    template = source.template(pool=3, working_set=False)
    clone = template.fork()
    others = [pid_of(template), *waiting_members(template)]
    shared = set(descriptors(pid_of(clone)).values()) & {
        to for pid in others for to in descriptors(pid).values()
    }
    line = {to for to in shared if to.startswith("socket:")}
    assert len(line) == 1 and {to for to in shared - line if "anon_inode" not in to} == {
        "/dev/kvm",
        "/dev/null",
    }


@pytest.mark.parametrize("pool", [0, 2])
def test_later_clones_start_with_the_pages_that_the_first_wrote(source, pool):
    template = source.template(pool=pool)
    while status(template)["learning"]:
        await_full_pool(template)
        clone = template.fork()
        assert ask(clone, "50m99vg", "value") == 99
        clone.stop()
    assert 50 * 4 <= status(template)["working_set_kib"] < 100 * 4
    await_full_pool(template)
    plain = source.template(pool=pool, working_set=False)
    warmed, cold = template.fork(), plain.fork()
    assert warmed.info()["private_kib"] > cold.info()["private_kib"] + 50 * 4 / 2
    assert ask(warmed, "g", "value") == 41
    assert (status(plain)["learning"], status(plain)["working_set_kib"]) == (False, 0)


def test_clone_that_lives_on_reports_its_pages_too(source):
    template = source.template()
    clone = template.fork()
    until(lambda: status(template)["working_set_kib"])
    assert answers(clone)


@pytest.mark.parametrize("kind", ["live", "template"])
def test_json_gives_phases_and_private_memory(home, source, kind):
    name = source.template(working_set=False).name if kind == "template" else "source"
    (report,) = json.loads(home.lkvm("fork", "-n", name, "--json").stdout)["clones"]
    clone = Vm(home, report["name"])
    assert 0 < report["private_kib"] < 8192 and clone.info()["phases_us"] == report["phases_us"]
    assert ask(clone, "50m", "dirtied") == 50
    assert clone.info()["private_kib"] >= report["private_kib"] + 50 * 4
