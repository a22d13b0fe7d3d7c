"""The tests of an arm64 VM's state can fail: each goes red under a monitor that leaves out its step."""

import pytest
import test_arm64_state as state
from arm64_guest import expected, observe_copy
from harness import BUILD, GuestError, Home

# Each step of forgetful.c, with a route that needs it and what the guest then sees amiss.
DIFFERENCES = [
    ("system-register", "clone", "system"),
    ("wide-registers", "clone", "vectors"),
    ("keys", "clone", "keys"),
    ("timer", "clone", "pending"),
    ("mp-state", "clone", "off"),
    ("distributor", "clone", "distributor"),
    ("own-redistributor", "clone", "redistributor"),
    ("own-interface", "clone", "interface"),
    ("its-tables", "clone", "messages"),
    ("pending-tables", "clone", "pending"),
    ("its-pages", "checkpoint", "pending"),
]
RED_TESTS = [
    ("vector-lengths", state.test_vector_lengths),
    ("counter", state.test_counter_is_right_after_a_long_pause),
    ("counter", state.test_counter_goes_on),
    ("second-init", state.test_timer_fires_after_a_reset_in_its_handler),
    ("vmgenid-interrupt", state.test_vmgenid),
    ("last-access", state.test_guest_forks_once),
    ("its-reset", lambda home: state.test_copy_has_all_state(home, "reset")),
]


@pytest.fixture
def forgetful(tmp_path, step):
    (mark := tmp_path / "forgotten").write_text("0")
    with Home(program=BUILD / "tests/arm64/lkvm-forgetful") as home:
        home.env |= {"FORGET": step, "FORGOTTEN": str(mark)}
        yield home
    assert mark.read_text() == str(int(step != "nothing")), "whether a step was left out"


@pytest.mark.long
@pytest.mark.parametrize(("step", "route", "amiss"), DIFFERENCES)
def test_guest_sees_the_step_missing(forgetful, route, amiss):
    assert observe_copy(forgetful, route)[amiss] != expected()[amiss]


@pytest.mark.parametrize(
    ("step", "test"), [RED_TESTS[0], *(pytest.param(*case, marks=pytest.mark.long) for case in RED_TESTS[1:])]
)
def test_goes_red_without_its_step(forgetful, test):
    with pytest.raises((AssertionError, GuestError)) as failure:
        test(forgetful)
    print(failure.exconly())
    assert "timed out" not in str(failure.value)


@pytest.mark.long
@pytest.mark.parametrize("step", ["nothing"])
def test_stays_green_when_nothing_is_left_out(forgetful):
    assert observe_copy(forgetful, "checkpoint") == expected()
