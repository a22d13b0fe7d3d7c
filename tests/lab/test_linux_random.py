"""With our kernel, clones never draw equal random bytes, not even before they have reseeded."""

import time

import pytest
from harness import BUILD

CLONES = 6


def first_draws(home, **options):
    source = home.boot(image=BUILD / "tests/workloads.cpio", **options)
    source.send("random-drawer\n")
    source.expect("working\n")
    source.pause()
    time.sleep(3)
    clones = source.fork_many(CLONES // 2) + source.template(pool=1).fork_many(CLONES // 2)
    return [value for clone in clones for value in clone.expect(r"drew (\w+) (\S+)\n").groups()]


@pytest.mark.parametrize("params", ["", "clearcpuid=rdrand,rdseed"], ids=["rdrand", "no rdrand"])
def test_no_value_appears_twice(home, params):
    assert len(set(first_draws(home, params=params))) == 2 * CLONES


def test_values_repeat_with_vmgenid_but_without_our_patch(home):
    assert len(set(first_draws(home, kernel=BUILD / "tests/debian-cloud"))) < 2 * CLONES
