"""The tests of a clone's state can fail: each goes red under a monitor that leaves out its restore step."""

import pytest
import test_state
from harness import BUILD, GuestError, Home
from state_guest import ask, start

# Each step of tests/state/forgetful.c, with the test that needs it and that test's arguments.
STEPS = [
    ("cpuid", "test_cpuid"),
    ("tsc", "test_tsc"),
    ("kvmclock", "test_kvmclock"),
    ("mp-state", "test_mp_state"),
    ("regs", "test_general_registers"),
    ("sregs", "test_segment_and_control_registers"),
    ("task-register", "test_user_mode_port_io"),
    ("xsave", "test_vector_and_x87_registers"),
    ("xcrs", "test_xcr0"),
    ("debugregs", "test_debug_registers"),
    ("lapic", "test_lapic xapic"),
    ("lapic", "test_lapic x2apic"),
    ("msrs", "test_msrs"),
    ("tsc-deadline", "test_tsc_deadline"),
    ("events", "test_vcpu_events pending_nmi"),
    ("events", "test_vcpu_events masked_nmi"),
    ("pause-flag", "test_pause_flag"),
    ("vmgenid-bytes", "test_vmgenid_bytes"),
    ("vmgenid-interrupt", "test_vmgenid_interrupt vmgenid"),
]


@pytest.fixture
def forgetful(tmp_path):
    with Home(program=BUILD / "tests/lkvm-forgetful") as home:
        (tmp_path / "forgotten").write_text("0")
        home.env["FORGOTTEN"] = str(tmp_path / "forgotten")
        yield home


@pytest.mark.parametrize(("step", "test"), STEPS)
def test_goes_red_without_its_step(forgetful, tmp_path, step, test):
    name, *arguments = test.split()
    forgetful.env["FORGET"] = step
    # A clone that dies takes its socket with it, hence the last two.
    with pytest.raises((AssertionError, GuestError, ConnectionError, FileNotFoundError)) as failure:
        getattr(test_state, name)(forgetful, *arguments)
    print(failure.exconly())
    assert (tmp_path / "forgotten").read_text() == "1", "the test failed before any step was left out"
    assert "timed out" not in str(failure.value)


@pytest.mark.parametrize("step", ["cpuid", "regs"])
def test_source_is_built_whole(forgetful, tmp_path, step):
    forgetful.env["FORGET"] = step
    assert ask(start(forgetful, "general")) and (tmp_path / "forgotten").read_text() == "0"


def test_stays_green_when_nothing_is_left_out(forgetful, tmp_path):
    forgetful.env["FORGET"] = "nothing"
    test_state.test_segment_and_control_registers(forgetful)
    test_state.test_vmgenid_bytes(forgetful)
    assert (tmp_path / "forgotten").read_text() == "0"
