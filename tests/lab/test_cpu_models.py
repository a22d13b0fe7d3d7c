"""Which CPU a guest is given, on hosts that tests/hosts/other_cpu.c has KVM describe."""

import re

import pytest
from harness import BUILD, Home
from puppet_guest import SMALL, answers, refused, start
from saved_guest import restore, save

EAX, EBX, ECX, EDX = range(4)
# What Debian 12's own KVM offers on Sapphire Rapids: XTILE_CFG, and not XTILE_DATA.
AMX = "7.0.3+3400000 7.1.0+200000 d.0.0+20000 d.1.0+10 d.11.0+40 d.11.1+ac0 1d.0.0+1 1e.0.1+4010"
MPX_AND_CET = "7.0.1+4000 d.0.0+18 d.3.0+40 d.3.1+3c0 7.0.2+80 7.0.3+100000 d.1.2+1800 d.b.0+10"
UNKNOWN = "7.1.3+80000000 7.1.1+1 23.0.0+f 80000021.0.0+1000"
AVX512 = "7.0.1+d0030000 d.0.0+e0 d.5.0+40 d.5.1+440 d.6.0+200 d.6.1+480 d.7.0+400 d.7.1+680"
INVARIANT_TSC = "80000007.0.3+100"


@pytest.fixture
def other():
    with Home(BUILD / "tests/hosts/lkvm-other-cpu") as home:
        yield home


def given(home, host, *flags):
    """The guest's CPUID, by leaf and index."""
    home.env["OTHER_CPU"] = f"shown {host}"
    said = home.lkvm("run", *SMALL, *flags, input="0d").stdout
    leaves = [[int(word, 16) for word in line.split()] for line in re.findall(r"(?m)^leaf (.*)", said)]
    return {(leaf[0], leaf[1]): leaf[2:] for leaf in leaves}


@pytest.mark.parametrize("extra", [AMX, MPX_AND_CET, UNKNOWN], ids=["amx", "mpx and cet", "unknown"])
def test_what_cannot_be_carried_is_not_passed_on(other, extra):
    def nonzero(table):
        return {leaf: words for leaf, words in table.items() if any(words) and leaf != (7, 0)}

    plain, richer = given(other, ""), given(other, extra)
    assert nonzero(richer) == nonzero(plain) and richer[7, 0][1:] == plain[7, 0][1:]


def test_each_model_has_its_level_and_no_more(other):
    v2, v3, v4, host = (
        given(other, AVX512, "--cpu-model", name) for name in ("x86-64-v2", "x86-64-v3", "x86-64-v4", "host")
    )
    assert [table[1, 0][ECX] >> 20 & 1 for table in (v2, v3, v4, host)] == [1, 1, 1, 1]  # SSE4.2
    assert [table[7, 0][EBX] >> 5 & 1 for table in (v2, v3, v4, host)] == [0, 1, 1, 1]  # AVX2
    assert [table[7, 0][EBX] >> 16 & 1 for table in (v2, v3, v4, host)] == [0, 0, 1, 1]  # AVX-512
    assert [table[0xD, 0][EAX] for table in (v2, v3, v4)] == [0, 7, 0xE7]
    assert [table[0xD, 0][ECX] for table in (v3, v4)] == [0x340, 0xA80]
    assert v3[0x80000008, 0][EAX] == 48 << 8 | 39


def test_model_that_the_host_lacks_is_refused(other):
    other.env["OTHER_CPU"] = "7.0.1-20"
    refused(other, "run", *SMALL, "--cpu-model=x86-64-v3", saying="lacks avx2, which x86-64-v3 has")
    refused(other, "run", *SMALL, "--cpu-model=v3", saying="takes host, x86-64-v2", status=129)


def test_model_lets_a_saved_vm_move_to_a_lesser_host(other, tmp_path):
    whole = save(start(other), tmp_path / "whole")
    portable = save(start(other, "--cpu-model", "x86-64-v2"), tmp_path / "portable")
    other.env["OTHER_CPU"] = "7.0.1-fffffffd 7.0.2-ffffffff 7.0.3-ffffffff 1.0.2-76001000"
    assert answers(restore(other, portable))
    refused(other, "restore", whole, saying="host lacks: .*avx")


def test_linux_runs_and_forks_as_each_model(home):
    for model, flags in (("x86-64-v2", "sse4_2"), ("x86-64-v3", "sse4_2 avx2")):
        vm = home.boot("--cpu-model", model)
        assert vm.fork().sh("echo $(grep -m1 flags /proc/cpuinfo | grep -ow 'sse4_2\\|avx2\\|pku')") == flags
        assert vm.sh("dmesg | grep -c 'WARNING\\|unchecked MSR' || :") == "0"


@pytest.mark.parametrize(("host", "told"), [(INVARIANT_TSC, 0x100), (f"{INVARIANT_TSC} unstable", 0)])
def test_guest_is_told_of_an_invariant_tsc_only_if_the_host_trusts_it(other, host, told):
    assert given(other, host)[0x80000007, 0][EDX] == told


def test_signal_at_the_first_run_is_not_taken_for_lack_of_memory(other):
    other.env["OTHER_CPU"] = "signalled"
    assert answers(start(other).fork())


def test_doctor_names_the_kernel_to_install(other):
    other.env["OTHER_CPU"] = "old"
    result = other.lkvm("doctor", check=False)
    assert result.returncode == 128 and "Linux 6.0 or later: linux-generic-hwe-22.04" in result.stdout
