"""With our kernel, clones never draw equal random bytes, not even before they have reseeded."""

import time

import pytest
from harness import BUILD

CLONES = 6


def first_draws(home, params):
    source = home.boot(image=BUILD / "tests/workloads.cpio", params=params)
    source.send("random-drawer\n")
    source.expect("working\n")
    source.pause()
    time.sleep(3)
    clones = source.fork_many(CLONES // 2) + source.template(pool=1).fork_many(CLONES // 2)
    return [value for clone in clones for value in clone.expect(r"drew (\w+) (\S+)\n").groups()]


@pytest.mark.parametrize("params", ["", "clearcpuid=rdrand,rdseed"], ids=["rdrand", "no rdrand"])
def test_no_value_appears_twice(home, params):
    assert len(set(first_draws(home, params))) == 2 * CLONES


def test_values_repeat_without_the_vmgenid_driver(home):
    assert len(set(first_draws(home, "initcall_blacklist=vmgenid_plaform_driver_init"))) < 2 * CLONES
