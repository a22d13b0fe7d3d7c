"""The arm64 machine that `lkvm run` makes: its device tree, the kernels it takes, and how a guest ends it."""

import gzip
import lzma
import os
import struct
import subprocess

import pytest
from arm64_guest import DONE, ask, ask_all, start

SYSTEM_OFF, SYSTEM_RESET, SYSTEM_RESET2 = 0x84000008, 0x84000009, 0xC4000012
# mov x2, #0x9010000; mov w0, #2; mov w1, #7; ldr w0, [x2, #0x238]
DONE_7 = struct.pack("<4I", 0xD2A12022, 0x52800040, 0x528000E1, 0xB9423840)


def image(size=1 << 20, flags=0, text_offset=0):
    """An Image that branches over its header, and ends the VM with status 7."""
    header = struct.pack("<II6Q4sI", 0x14000010, 0, text_offset, size, flags, 0, 0, 0, b"ARMd", 0)
    return header + DONE_7 + bytes(range(256)) * 16


def zboot(compression, payload):
    return struct.pack("<4s4sII8x32s8x", b"MZ", b"zimg", 64, len(payload), compression) + payload + b"more"


def run(home, contents, *flags):
    (kernel := home.path / "kernel").write_bytes(contents)
    (initrd := home.path / "initrd").write_bytes(b"initrd")
    return home.lkvm(
        "run", "-k", kernel, "-i", initrd, "-m", 16, "--network", "mode=none", *flags, check=False
    )


def test_device_tree_has_no_warning(home):
    assert run(home, image(), "-c", 32, "-p", "one=two", "--dump-dtb", home.path / "dtb").returncode == 7
    dtc = subprocess.run(["dtc", "-I", "dtb", home.path / "dtb"], capture_output=True, text=True, check=True)
    assert dtc.stderr == ""
    assert dtc.stdout.count('enable-method = "psci"') == 32 and "cpu@10f {" in dtc.stdout
    assert ' one=two";' in dtc.stdout and "kaslr-seed = <0x00 0x00>" in dtc.stdout


KERNELS = {
    "gzip": gzip.compress(image()),
    "zboot": zboot(b"gzip", gzip.compress(image())),
    "offset": image(text_offset=0x80000),
}


@pytest.mark.parametrize("kind", KERNELS)
def test_kernel_boots(home, kind):
    assert run(home, KERNELS[kind]).returncode == 7


BAD_KERNELS = {
    "is truncated": gzip.compress(image())[:-20],
    "is damaged": gzip.compress(image())[:-8] + bytes(8),
    "compressed with xz": lzma.compress(image(), preset=0),
    "compressed with zstd": zboot(b"zstd", b"packed"),
    "is an x86-64 kernel": bytes(0x202) + b"HdrS" + bytes(4096),
    "is not an arm64 Image": b"#!/bin/sh\n",
    "is big-endian": image(flags=1),
    "raise --mem above 34": image(size=32 << 20),
    "outside RAM": image(text_offset=1 << 63),
    "is not an arm64 kernel": b"\x7fELF\x02" + bytes(13) + b"\x3e" + bytes(64),
}


@pytest.mark.long
@pytest.mark.parametrize("message", BAD_KERNELS)
def test_bad_kernel_is_named(home, message):
    result = run(home, BAD_KERNELS[message])
    assert result.returncode == 128 and message in result.stderr


@pytest.mark.long
@pytest.mark.parametrize(
    ("order", "flags", "status", "reason"),
    [
        (f"q{DONE | 5:x}", (), 5, "done"),
        (f"Z{SYSTEM_OFF:x}", (), 0, "power-off"),
        (f"Z{SYSTEM_RESET:x}", (), 0, "reset"),
        (f"Z{SYSTEM_RESET2:x}", (), 70, "panicked"),
        (f"Z{SYSTEM_RESET2:x}", ("-p", "reboot=warm"), 0, "reset"),
        ("!", (), 70, "panicked"),
        ("2", (), 71, "more than a plain load or store"),
    ],
)
def test_guest_ends_its_machine(home, order, flags, status, reason):
    clone = start(home, *flags, cpus=2).fork()
    clone.send(f"0{order}\n")
    assert clone.wait() == status and reason in clone.info()["reason"]


@pytest.mark.long
def test_32_vcpus_are_cloned(home):
    clone = start(home, cpus=32).fork()
    assert ask_all(clone, "0o0 0o10f 0O3 3S1 0o3") == [0, 1, 0, 0, 0]


@pytest.mark.long
def test_ram_beyond_32_bits(home):
    assert ask(start(home, "-m", "5G", cpus=1).fork(), "X", 9) == 9


@pytest.mark.long
def test_ram_is_whole_pages_of_the_host(home):
    result = run(home, image(), "-m", f"{16 * 1024 + 4}K")
    small = os.sysconf("SC_PAGE_SIZE") == 4096
    assert result.returncode == 7 if small else "size of RAM must be a multiple" in result.stderr


@pytest.mark.long
def test_debug_dumps_and_refuses_an_nmi(home):
    vm = start(home, cpus=2)
    dump = home.lkvm("debug", "-n", vm.name, "--dump").stdout
    assert "vCPU 1 (off)" in dump and "pc 00000000401" in dump
    assert "has no NMI" in home.lkvm("debug", "-n", vm.name, "--nmi", 0, check=False).stderr
