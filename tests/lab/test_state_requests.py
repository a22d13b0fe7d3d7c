"""Forks and resets that the bare-metal guest of tests/state asks for itself."""

import pytest
from state_guest import answer, launch
from test_state import others_in_home


@pytest.mark.parametrize("attempt", range(3))
def test_two_vcpus_that_fork_at_once_make_four_vms(home, attempt):
    source = launch(home, "two_forks", cpus=2)
    home.lkvm("wait", "-n", source.name, "--tree")
    answers = [answer(vm) for vm in (source, *others_in_home(source))]
    assert sorted((each["first"], each["second"]) for each in answers) == [(0, 0), (0, 1), (1, 0), (1, 1)]


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("reset_control", 0),
        ("triple_fault reboot=triple", 0),
        ("triple_fault reboot=cold,t,", 0),
        ("triple_fault reboot=t reboot=k", 71),
        ("triple_fault -- reboot=t", 71),
        ("warm_triple_fault reboot=t,panic_warm", 70),
        ("warm_triple_fault reboot=panic_warm reboot=t,w", 0),
    ],
)
def test_reset_is_read_as_the_command_line_says(home, line, status):
    assert launch(home, line).wait() == status
