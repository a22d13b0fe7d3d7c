"""The CPU state that a clone inherits also survives a save and a migration. See test_state.py."""

import struct

import pytest
import saved_format
from puppet_guest import refused
from saved_guest import migrate, restore, save
from state_guest import ask, start

SCENARIOS = dict.fromkeys(["cpuid", "general", "system", "vectors", "xcr0", "debug", "msrs"], 1)
SCENARIOS |= dict.fromkeys(["xapic", "x2apic", "far_deadline", "pending_nmi", "masked_nmi", "user_ports"], 1)
SCENARIOS |= {"mp_state": 4}
PLAN_LEAVES, LEAF_SIZE = 21, 28


@pytest.fixture
def home(module_home):
    yield module_home
    module_home.lkvm("stop", "--all")


def carried(vm):
    """A copy that has been through a file and then a stream."""
    return migrate(restore(vm.home, save(vm, vm.home.path / "vm")))


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_state_survives(home, scenario):
    source = start(home, scenario, cpus=SCENARIOS[scenario])
    assert ask(carried(source)) == ask(source)


def test_the_tsc_goes_on(home):
    source = start(home, "tsc")
    before = ask(source)["time"]
    copy = carried(source)
    assert before < ask(copy)["time"] < ask(source)["time"] + 10**9


def test_ram_above_4_gib_survives(home):
    source = start(home, "high_ram", memory=5120)
    assert ask(source)["top"] == 1
    assert ask(carried(source)) == ask(source)


def test_a_cpu_feature_that_the_host_lacks_is_named(home):
    """KVM offers no guest SMX."""
    sections = saved_format.read(save(start(home, "xcr0", memory=8), home.path / "vm"))
    plan, at = bytearray(sections["plan"]), PLAN_LEAVES
    while struct.unpack_from("<I", plan, at) != (1,):
        at += LEAF_SIZE
    plan[at + 20] |= 1 << 6
    file = saved_format.write(home.path / "other", sections | {"plan": bytes(plan)})
    refused(home, "restore", file, saying="features that this host lacks: smx;")
