"""Saved arm64 VMs: the sample that every release has to restore, and files from other hosts."""

import lzma
import random
import struct
from pathlib import Path

import arm64_saved
import pytest
from arm64_guest import ask, ask_all, observe, prepare, start
from arm64_saved import COUNTER_HZ, FIRST_VCPU, PLAN, STATE, VECTOR_LENGTHS, system_register
from saved_guest import restore, save

SAMPLES = Path(__file__).parent.parent / "saved"
ISAR0, TPIDR_EL1 = system_register(3, 0, 0, 6, 0), system_register(3, 0, 13, 0, 4)
UNKNOWN = system_register(3, 0, 15, 9, 7)
CRC32, RESERVED_SHA1 = 0xF << 16, 0xF << 8


def unpack(sample, folder):
    (file := folder / "vm").write_bytes(lzma.decompress((SAMPLES / sample).read_bytes()))
    return file


def test_version_2_is_restored(home):
    assert observe(restore(home, unpack("version-2-arm64.xz", home.path))) == {
        "off": [0, 1, 1],
        "distributor": 2798227113,
        "code": 17,
        "mapping": 1,
        "vector length": 0,
        "system": [661546517, 2984718325],
        "vectors": [2471831986, 1797275335],
        "keys": [1260536103, 1260536103],
        "redistributor": [422678864, 3856765693],
        "interface": [3689728184, 405800726],
        "pending": [[3, 8192], [27, 56, 8193]],
        "active": [1, [2]],
        "messages": [[8194], [8195]],
    }


def test_vm_of_x86_is_refused_by_name(home):
    result = home.lkvm("restore", unpack("version-1.xz", home.path), check=False)
    assert result.returncode == 128 and "holds an x86-64 VM, and this host is arm64" in result.stderr


@pytest.fixture(scope="module")
def original(module_home):
    source = prepare(start(module_home, "-m", 4))
    file = save(source, module_home.path / "saved")
    source.stop()
    return file


def change_constant(register, change):
    def edit(sections):
        at = sections[PLAN].index(struct.pack("<Q", register)) + 8
        struct.pack_into("<Q", sections[PLAN], at, change(struct.unpack_from("<Q", sections[PLAN], at)[0]))

    return edit


def put(section, at, form, value):
    return lambda sections: struct.pack_into(form, sections[section], at, value)


def rename_register(old, new):
    def edit(sections):
        struct.pack_into("<Q", sections[STATE], sections[STATE].index(struct.pack("<Q", old)), new)

    return edit


def edited(original, home, edit):
    edit(sections := arm64_saved.read(original))
    return arm64_saved.write(home.path / "edited", sections)


REFUSALS = {
    "counter runs at 12345 Hz": put(PLAN, COUNTER_HZ, "<I", 12345),
    "SVE": put(PLAN, VECTOR_LENGTHS - 2, "<Q", 0x20001),  # 256 bits without 128, which no CPU offers
    "in system register S3_0_C0_C6_0": change_constant(ISAR0, lambda value: value | RESERVED_SHA1),
    "has set system register S3_0_C15_C9_7": rename_register(TPIDR_EL1, UNKNOWN),
    "impossible register": put(STATE, FIRST_VCPU + 4, "<Q", 0xF << 52),
    "impossible date": put(STATE, 8, "<q", -1),
}


@pytest.mark.long
@pytest.mark.parametrize("message", REFUSALS)
def test_what_this_host_cannot_give_is_named(home, original, message):
    result = home.lkvm("restore", edited(original, home, REFUSALS[message]), "--daemon", check=False)
    assert result.returncode == 128 and message in result.stderr


@pytest.mark.long
def test_lesser_cpu_is_kept_through_forks_and_resets(home, original):
    vm = restore(home, edited(original, home, change_constant(ISAR0, lambda value: value & ~CRC32)))
    clone = vm.fork(resettable=True)
    clone.reset()
    assert ask(start(home, cpus=1), "f") & CRC32
    assert [value & CRC32 for each in (vm, clone) for value in ask_all(each, "0f 1f")] == [0] * 4


@pytest.mark.long
def test_counter_does_not_go_back_on_a_host_whose_date_is_behind(home, original):
    [count] = struct.unpack_from("<Q", arm64_saved.read(original)[STATE])
    vm = restore(home, edited(original, home, put(STATE, 8, "<q", 2**63 - 1)))
    assert 0 <= ask(vm, "t") - count < 120 * ask(vm, "z")


@pytest.mark.long
@pytest.mark.parametrize("seed", range(12))
def test_damaged_state_is_refused_or_runs(home, original, seed):
    def damage(sections):
        generator, section = random.Random(seed), sections[(PLAN, STATE, STATE)[seed % 3]]
        for _ in range(4):
            section[generator.randrange(13, min(len(section), 2048))] = generator.randrange(256)

    result = home.lkvm("restore", edited(original, home, damage), "--template", "--daemon", check=False)
    assert result.returncode == 0 or (result.returncode == 128 and "Fatal: " in result.stderr)
