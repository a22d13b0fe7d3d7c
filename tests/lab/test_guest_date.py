"""The guest's date is the host's. A wrapped clock stands in for a host whose date jumps."""

import os
import struct
import time

import pytest
import state_guest
from daemon_guest import sh, start
from harness import BASE_IMAGE, BUILD, Home
from saved_guest import restore, save

DAY = 86400


class Clock:
    def __init__(self, folder):
        self.folder, self.lead = folder, 0
        (folder / "lead").write_bytes(bytes(16))
        os.mkfifo(folder / "steps")

    def set(self, lead, slept=0):
        self.lead = lead
        with open(self.folder / "lead", "r+b") as file:
            file.write(struct.pack("<qq", lead, slept))

    def announce(self):
        (self.folder / "steps").write_bytes(bytes(8))

    def assert_shown(self, vm):
        before = time.time()
        date = float(
            sh(vm, 'adjtimex | awk \'/tv_sec/ { s = $2 } /tv_usec/ { print s "." sprintf("%06d", $2) }\'')
        )
        assert before - 1 < date - self.lead < time.time() + 1


@pytest.fixture
def clock(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPPED_CLOCK", str(tmp_path))
    return Clock(tmp_path)


@pytest.fixture
def stepped(clock):
    with Home(BUILD / "tests/services/lkvm-stepped") as home:
        yield home


def boot(home, params=""):
    return start(home, "-i", BASE_IMAGE, "--network", "mode=none", "--no-confine", params=params)


def test_date_that_is_wrong_after_the_boot_is_right_once_the_agent_answers(stepped, clock):
    clock.set(10)
    vm = boot(stepped)
    clock.assert_shown(vm)
    clock.assert_shown(vm.fork())


def test_guests_follow_a_step_with_no_request(stepped, clock):
    vm = boot(stepped)
    goal = int(time.time()) + 300 * DAY
    sh(vm, f"until [ $(date +%s) -ge {goal} ]; do sleep 0.2; done; echo stepped", "--detach")
    clone = vm.fork()
    clock.set(300 * DAY)
    clock.announce()
    for each in (vm, clone):
        each.expect("stepped")
    clock.set(-DAY)
    clock.assert_shown(vm)


def test_date_that_the_guest_has_set_keeps_its_lead(stepped, clock):
    vm = boot(stepped, f'-- sh -c "date -s @{int(time.time()) + 10 * DAY}; echo set; exec sleep 999"')
    vm.expect("set")
    clock.set(DAY)
    assert round((int(sh(vm, "date +%s")) - time.time()) / DAY) == 11


def test_templates_tsc_goes_on_although_the_hosts_stood_still_in_a_suspend(stepped, clock, tmp_path):
    source = state_guest.start(stepped, "tsc", flags=["--no-confine"])
    template = source.template()
    clock.set(0, slept=DAY)
    for copy in (template.fork(), restore(stepped, save(template, tmp_path / "saved"), "--no-confine")):
        ahead = state_guest.ask(copy)["time"] - state_guest.ask(source)["time"]
        assert DAY * 10**8 < ahead < DAY * 10**10
